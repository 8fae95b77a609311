"""Other libraries as clients and as second opinions."""

import os
import pickle

import numpy as np
import pytest
import torch
from flows import blobs
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

import liefm
from liefm import so3
from liefm.geometry import BUILT_IN, Group


@pytest.mark.parametrize("space", BUILT_IN.values(), ids=str)
def test_flow_matching_runs_on_our_manifolds(space):
    pytest.importorskip("flow_matching")
    from flow_matching.path import GeodesicProbPath
    from flow_matching.path.scheduler import CondOTScheduler
    from flow_matching.solver import RiemannianODESolver
    from flow_matching.utils.manifolds import Manifold

    manifold = pickle.loads(pickle.dumps(liefm.interop.as_manifold(space)))
    assert isinstance(manifold, Manifold)
    a, b = (space.normalize(blobs(space, 8, 0.3, 0.3).double()) for _ in range(2))
    x0, x1, t = a.flatten(1), b.flatten(1), torch.linspace(0, 0.9, 8, dtype=torch.float64)
    sample = GeodesicProbPath(CondOTScheduler(), manifold).sample(x0, x1, t)
    want = (
        space.interpolate(a, b, t)[0]
        if isinstance(space, Group)
        else space.exp(a, t[:, None] * space.log(a, b))
    )
    assert_close(sample.x_t, want.flatten(1))
    assert_close(sample.dx_t, manifold.logmap(sample.x_t, x1) / (1 - t[:, None]))

    solver = RiemannianODESolver(manifold, lambda x, t: manifold.logmap(x, x1) / (1 - t))
    end = solver.sample(x0, step_size=0.02, method="midpoint", time_grid=torch.tensor([0.0, 0.9]))
    assert_close(end[-1], want[-1].flatten(), atol=1e-3, rtol=0)


@pytest.fixture
def rotations():
    """Rounded ones, many near a half turn, or those of the pose file that LIEFM_TEST_POSES names."""
    if path := os.environ.get("LIEFM_TEST_POSES"):
        return Rotation.from_quat(np.loadtxt(path)[:, 4:])
    q = Rotation.random(2000, random_state=0).as_quat() * (
        [1, 1, 1, 1e-2] ** (np.arange(2000) % 2)[:, None]
    )
    return Rotation.from_quat(q.round(4) + 5e-5)


def test_agreement_with_scipy(rotations):
    g = so3.from_quaternion(torch.from_numpy(rotations.as_quat()), order="xyzw")
    pairs = [
        (g, rotations.as_matrix()),
        (so3.to_quaternion(g, order="xyzw"), rotations.as_quat(canonical=True)),
        (so3.distance(g[:-1], g[1:]), (rotations[:-1].inv() * rotations[1:]).magnitude()),
        (so3.act(g, g[0, 0]), rotations.apply(g[0, 0].numpy())),
    ]
    clear = rotations.magnitude() < np.pi - 1e-9  # exactly at pi, either sign is right
    for got, want in [
        *pairs[:1],
        *pairs[2:],
        *((a[clear], b[clear]) for a, b in [pairs[1], (so3.log(g), rotations.as_rotvec())]),
    ]:
        assert_close(got, torch.from_numpy(want), atol=4e-15, rtol=0)


def test_agreement_with_roma(rotations):
    roma = pytest.importorskip("roma")
    g = torch.from_numpy(rotations.as_matrix())
    noisy, v = g + 0.1 * torch.randn_like(g), roma.rotmat_to_rotvec(g)
    assert_close(so3.exp(v), roma.rotvec_to_rotmat(v))
    assert_close(so3.difference(g[:-1], g[1:]), roma.rotmat_to_rotvec(g[:-1].mT @ g[1:]))
    assert_close(so3.nearest(noisy), roma.special_procrustes(noisy))
    assert_close(so3.from_6d(so3.to_6d(noisy)), roma.special_gramschmidt(noisy[:, :2].mT).mT)
