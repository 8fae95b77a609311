import math
import os

import numpy as np
import pytest
import torch
from flows import small
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

import liefm
from liefm import half_plane, se2, se3, so3, sphere
from liefm.geometry import BUILT_IN


@pytest.mark.parametrize("space", [*BUILT_IN.values(), liefm.torus(2)], ids=str)
@pytest.mark.parametrize("name", ["out.npy", "out.CSV"])
def test_what_is_written_reads_back(space, name, tmp_path):
    points = small(space).sample(50, 1, 0)
    liefm.data.write(tmp_path / name, space, points.split(16), 50)
    assert_close(liefm.data.read(tmp_path / name, space), points)


@pytest.mark.parametrize(
    ("name", "format"),
    [("a.tum", None), ("a.txt", "tum"), ("a.csv", "quaternion"), ("a.npy", "quaternion")],
)
def test_poses_as_position_and_quaternion(name, format, tmp_path):
    poses, path = se3.exp(torch.randn(5, 6, dtype=torch.float64)), tmp_path / name
    poses[:, :3, 3] += 5.4e6
    liefm.data.write(path, se3, poses.split(2), 5, format=format)
    if name == "a.npy":
        rows = np.load(path)
    else:
        rows = np.loadtxt(path, delimiter="," if name == "a.csv" else " ", skiprows=1)
        assert_close(liefm.data.read(path, se3), poses, rtol=0, atol=1e-14)
    assert rows[:, :-7].tolist() == (
        [[]] * 5 if format == "quaternion" else [[i] for i in range(5)]
    )
    assert rows[:, -7:-4].tolist() == poses[:, :3, 3].tolist()
    assert_close(torch.tensor(Rotation.from_quat(rows[:, -4:]).as_matrix()), poses[:, :3, :3])


def test_latitude_and_longitude(tmp_path):
    liefm.data.write(tmp_path / "a.csv", sphere, torch.eye(3), format="latlon")
    assert (tmp_path / "a.csv").read_text() == "lat,lon\n0,0\n0,90\n90,0\n"
    with pytest.raises(ValueError, match="sphere has no format 'quaternion'"):
        liefm.data.write(tmp_path / "a.csv", sphere, torch.eye(3), format="quaternion")


@pytest.mark.parametrize(
    ("space", "point"),
    [
        (sphere, [0, 0, 2.0]),
        (sphere, [0, math.nan, 1]),
        (half_plane, [math.inf, 1]),
        (half_plane, [0, -1.0]),
        (so3, [[1.0, 0, 0], [0, 1, 0], [0, 0, -1]]),
        (se2, [[1, 0, math.inf], [0, 1, 0], [0, 0, 1]]),
    ],
    ids=str,
)
def test_nothing_off_the_space_is_written(space, point, tmp_path):
    good = small(space).sample(3, 1, 0)
    with pytest.raises(ValueError, match="not written: point 3 is not finite, or not on"):
        liefm.data.write(tmp_path / "a.npy", space, [good, torch.tensor([point])], 4)
    assert not os.listdir(tmp_path)


def test_rounded_points_are_put_on_the_space(tmp_path):
    liefm.data.write(tmp_path / "a.npy", sphere, torch.tensor([[0, 0, 1.01]]).bfloat16())
    assert np.load(tmp_path / "a.npy").tolist() == [[0, 0, pytest.approx(1)]]
