"""Solves a pose graph by Gauss-Newton: python examples/pose_graph.py GRAPH.g2o"""

import sys
from pathlib import Path

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu

import liefm
from liefm import se3, so3


@liefm.fuse(se3, se3, se3, (6, 6))
def residual(Z, Ti, Tj, weight):
    return weight @ se3.difference(Z, se3.compose(se3.inverse(Ti), Tj))


def read_edges(path):
    """Each edge's two vertices, its measured pose, and the square root of its information."""
    lines = [line.split() for line in Path(path).read_text().splitlines()]
    ids = [int(words[1]) for words in lines if words[:1] == ["VERTEX_SE3:QUAT"]]
    index = {name: k for k, name in enumerate(ids)}
    edges = [words[1:] for words in lines if words[:1] == ["EDGE_SE3:QUAT"]]
    ends = torch.tensor([[index[int(name)] for name in edge[:2]] for edge in edges])
    numbers = torch.from_numpy(np.array(edges, float))
    Z = se3.from_parts(so3.from_quaternion(numbers[:, 5:9], order="xyzw"), numbers[:, 2:5])
    information, (row, column) = numbers.new_empty(len(edges), 6, 6), torch.triu_indices(6, 6)
    information[:, row, column] = information[:, column, row] = numbers[:, 9:]
    return ends, Z, torch.linalg.cholesky(information, upper=True)


def solve(path, iterations=30):
    """The poses, with the first held fixed, and chi-squared before each step."""
    T, (ends, Z, weight) = liefm.data.read(path, se3, dtype=torch.float64), read_edges(path)
    history = []
    for _ in range(iterations):
        Ti, Tj = liefm.at(T, ends[:, 0]), liefm.at(T, ends[:, 1])
        r, both = residual.jacobians(Z, Ti, Tj, weight, argnums=(1, 2))
        history.append(r.square().sum().item())
        if len(history) > 1 and abs(history[-2] - history[-1]) <= 1e-9 * history[-1]:
            break
        blocks, starts = torch.stack(both, 1).flatten(0, 1).numpy(), 2 * np.arange(len(Z) + 1)
        J = sparse.bsr_array((blocks, ends.flatten().numpy(), starts), (6 * len(Z), 6 * len(T)))
        J = J.tocsc()[:, 6:]
        # The matrix is positive definite, so it needs no pivots, which would fill it in.
        factors = splu((J.T @ J).tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        step = factors.solve(-J.T @ r.flatten().numpy())
        T[1:] = se3.retract(T[1:], torch.from_numpy(step).view(-1, 6))
    return T, history


if __name__ == "__main__":
    print("chi-squared:", *(f"{value:,.2f}" for value in solve(sys.argv[1])[1]), sep="\n")
