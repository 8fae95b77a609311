"""Finds a data set's finest detail, from the distances between neighbours."""

import numpy as np
import torch
from torch import Tensor

from liefm.flows.conditions import Conditions
from liefm.flows.field import VectorField

NEIGHBOUR = 8
_MOST_FOR_A_TREE = 32  # features; beyond, a tree visits every point anyway
_DETAIL = 1 / 8  # of the way to that neighbour, where points are densest: the narrowest kernel
FINEST = 1e-5  # float32 times and states resolve little more
LOW_DIMENSION = 6  # above it, neighbours say little about detail


def some_rows(count: int, most: int) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(0), device="cpu")[:most]


def features_of(field: VectorField, states: Tensor, conditions: Conditions) -> Tensor:
    return conditions.hide(field.path.observe(states)).cpu().double()


def neighbours(features: Tensor, count: int = NEIGHBOUR) -> Tensor:
    """(rows, count): each row's nearest other rows, in order. Repeated points count once, and where
    there are too few, the farthest is repeated."""
    from scipy.spatial import KDTree

    distinct, rows = np.unique(features.numpy(), axis=0, return_index=True)
    ranks = np.arange(1, count + 1).clip(max=len(distinct) - 1)
    if features.shape[1] <= _MOST_FOR_A_TREE:
        return torch.from_numpy(rows[KDTree(distinct).query(features.numpy(), ranks + 1)[1]])
    others = torch.from_numpy(distinct)
    found = [
        torch.cdist(part, others).topk(ranks[-1] + 1, largest=False)[1][:, ranks]
        for part in features.split(256)
    ]
    return torch.from_numpy(rows)[torch.cat(found)]


def noise_moments(field: VectorField) -> tuple[Tensor, Tensor]:
    """The mean and the width of each feature that the network reads at t = 0."""
    shape = (max(256, 4096 // field.path.copies), field.path.normals)
    draws = torch.randn(shape, generator=torch.Generator().manual_seed(0), device="cpu")
    noise = features_of(field, field.path.noise(draws.to(field.placement)), Conditions())
    # An entry that barely moves, such as a diagonal one near the identity, is not magnified.
    width = noise.std(0)
    return noise.mean(0), width.clamp(min=field.path.narrowest() / 2).where(width > 0, 1.0)


def detail(field: VectorField, states: Tensor, mask: Tensor | None, scale: Tensor) -> float:
    """The data's finest detail, in features divided by `scale`."""
    count = len(states) if field.space.dim <= LOW_DIMENSION else 2048
    hidden = Conditions(mask=None if mask is None else mask[:count])
    features = features_of(field, states[:count], hidden) / scale
    features = features[features.isfinite().all(1)]
    distances = (features - features[neighbours(features)[:, -1]]).norm(dim=1)
    return float((_DETAIL * distances.quantile(0.05)).clamp(FINEST, 0.1))
