"""Euler angles, against SciPy."""

import math

import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

from liefm import so3
from liefm.formulas.euler import SEQUENCES
from liefm.kernels import backend

pytestmark = pytest.mark.filterwarnings("ignore:Gimbal lock")
GAPS = [0, 1e-15, 1e-12, 1e-9, 1e-7, 1e-6, 1e-5, 1e-3, 0.1]


def around_both_locks(sequence):
    ends = (0, math.pi) if sequence[0] == sequence[2] else (-math.pi / 2, math.pi / 2)
    middle = [ends[0] + gap for gap in GAPS] + [ends[1] - gap for gap in GAPS]
    angles = (2 * torch.rand(3 * len(middle), 3, dtype=torch.float64) - 1) * math.pi
    angles[:, 1] = torch.tensor(middle * 3, dtype=torch.float64)
    return angles


def matrices(sequence, angles):
    return torch.from_numpy(Rotation.from_euler(sequence, angles.cpu().double()).as_matrix())


def test_all_24_sequences_at_and_near_gimbal_lock(dtype, device):
    assert len(SEQUENCES) == 24
    eps = torch.finfo(dtype).eps
    # The interpreter is slow. These few take both sides of every choice in the kernel.
    few = backend.current() == "triton"
    for sequence in ("xyz", "YXY", "zyx", "ZXY") if few else SEQUENCES:
        angles = around_both_locks(sequence).to(device, dtype)
        want = matrices(sequence, angles)
        assert (so3.from_euler(angles, sequence).cpu() - want).abs().max() < 6 * eps
        back = so3.to_euler(want.to(device, dtype), sequence).cpu()
        assert (matrices(sequence, back) - want).abs().max() < 14 * eps
        locked = torch.from_numpy(Rotation.from_matrix(want).as_euler(sequence))[:: len(GAPS)]
        assert_close(back[:: len(GAPS)].double(), locked, atol=20 * eps, rtol=0)


@pytest.mark.parametrize("sequence", SEQUENCES)
def test_ranges_and_quaternions(sequence):
    rotations = Rotation.random(200, random_state=0)
    want = torch.from_numpy(rotations.as_euler(sequence))
    assert_close(so3.to_euler(torch.from_numpy(rotations.as_matrix()), sequence), want)
    for order in ("xyzw", "wxyz"):
        group = so3.quaternions(order)
        q = Rotation.from_euler(sequence, want).as_quat()[:, ["xyzw".index(c) for c in order]]
        assert_close(group.from_euler(want, sequence), torch.from_numpy(q))
        assert_close(group.to_euler(-torch.from_numpy(q), sequence), want)


def test_small_angles_keep_their_digits_and_gradients_are_finite_at_the_lock():
    angles = torch.tensor([1e-10, -2e-10, 3e-10])
    assert_close(so3.to_euler(so3.from_euler(angles, "xyz"), "xyz"), angles, rtol=1e-6, atol=0)
    for sequence in ("xyz", "ZXZ"):
        angles = around_both_locks(sequence).float().requires_grad_()
        so3.to_euler(so3.from_euler(angles, sequence), sequence).sum().backward()
        assert angles.grad.isfinite().all()


@pytest.mark.parametrize("sequence", ["xxy", "xYz", "xy", "", None, ["x", "y", "z"]])
def test_a_bad_sequence(sequence):
    with pytest.raises(ValueError, match=r"so3.from_euler: sequence must be three axes"):
        so3.from_euler(torch.zeros(3), sequence)
