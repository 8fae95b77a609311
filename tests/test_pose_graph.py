"""The Gauss-Newton example, on a generated graph, against SciPy's least squares."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

EXAMPLE = Path(__file__).parents[1] / "examples" / "pose_graph.py"


def hat(w):
    return np.cross(np.eye(3), w)


def exp(v):
    return expm(np.block([[hat(v[3:]), v[:3, None]], [np.zeros((1, 4))]]))


def log(g):
    w = Rotation.from_matrix(g[:3, :3]).as_rotvec()
    jacobian = expm(np.block([[hat(w), np.eye(3)], [np.zeros((3, 6))]]))[:3, 3:]
    return np.r_[np.linalg.solve(jacobian, g[:3, 3]), w]


def words(*numbers):
    return " ".join(f"{x:.17g}" for x in np.concatenate(numbers))


def test_the_example_finds_the_optimum(tmp_path):
    random, count = np.random.default_rng(0), 5
    truth = [exp(random.normal(size=6)) for _ in range(count)]
    start = [truth[0], *(g @ exp(0.2 * random.normal(size=6)) for g in truth[1:])]
    edges = [
        (i, j, np.linalg.solve(truth[i], truth[j]) @ exp(0.05 * random.normal(size=6)))
        for i in range(count)
        for j in ((i + 1) % count, (i + 2) % count)
    ]
    weight = 10 * np.eye(6) + random.normal(size=(6, 6))
    information = (weight.T @ weight)[np.triu_indices(6)]

    def pose(g):
        return words(g[:3, 3], Rotation.from_matrix(g[:3, :3]).as_quat())

    lines = [f"VERTEX_SE3:QUAT {100 + k} {pose(g)}" for k, g in enumerate(start)]
    lines += [
        f"EDGE_SE3:QUAT {100 + i} {100 + j} {pose(z)} {words(information)}" for i, j, z in edges
    ]
    (tmp_path / "graph.g2o").write_text("\n".join(lines))

    def moved(x):
        return [truth[0], *(g @ exp(v) for g, v in zip(truth[1:], x.reshape(-1, 6), strict=True))]

    def residuals(x):
        T = moved(x)
        return np.concatenate([weight @ log(np.linalg.solve(T[i] @ z, T[j])) for i, j, z in edges])

    best = least_squares(residuals, np.zeros(6 * (count - 1)))
    poses, history = runpy.run_path(str(EXAMPLE))["solve"](tmp_path / "graph.g2o")
    assert history[0] > 10 * history[-1]
    assert history[-1] == pytest.approx(2 * best.cost, rel=1e-6)
    np.testing.assert_allclose(poses, moved(best.x), atol=1e-4)
