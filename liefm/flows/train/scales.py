"""Finds a data set's finest detail, and how to smooth it."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from liefm.flows.conditions import Conditions
from liefm.flows.field import VectorField

_NEIGHBOUR = 8
_MOST_FOR_A_TREE = 32  # features; beyond, a tree visits every point anyway
_DETAIL = 1 / 8  # of the way to that neighbour, where points are densest: the narrowest kernel
_FINEST = 1e-5  # float32 times and states resolve little more
LOW_DIMENSION = 6  # above it, neighbours say little about detail


def some_rows(count: int, most: int) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(0), device="cpu")[:most]


def _features(field: VectorField, states: Tensor, conditions: Conditions) -> Tensor:
    return conditions.hide(field.path.observe(states)).flatten(1).cpu().double()


def _neighbours(features: Tensor) -> Tensor:
    """The row of each row's eighth nearest other point. Repeated points count once."""
    from scipy.spatial import KDTree

    distinct, rows = np.unique(features.numpy(), axis=0, return_index=True)
    rank = min(_NEIGHBOUR + 1, len(distinct))
    if features.shape[1] > _MOST_FOR_A_TREE:
        others = torch.from_numpy(distinct)
        ranked = [torch.cdist(part, others).kthvalue(rank)[1] for part in features.split(256)]
        return torch.from_numpy(rows)[torch.cat(ranked)]
    found = KDTree(distinct).query(features.numpy(), [rank])[1]
    return torch.from_numpy(rows[found[:, 0]])


def noise_moments(field: VectorField) -> tuple[Tensor, Tensor]:
    """The mean and the width of each feature that the network reads at t = 0."""
    shape = (max(256, 4096 // math.prod(field.copies)), *field.copies, field.path.draws)
    draws = torch.randn(shape, generator=torch.Generator().manual_seed(0), device="cpu")
    noise = _features(field, field.path.noise(draws.to(field.like)), Conditions())
    # An entry that barely moves, such as a diagonal one near the identity, is not magnified.
    width = noise.std(0)
    return noise.mean(0), width.clamp(min=field.path.narrowest() / 2).where(width > 0, 1.0)


def detail(field: VectorField, states: Tensor, mask: Tensor | None, scale: Tensor) -> float:
    """The data's finest detail, in features divided by `scale`."""
    count = len(states) if field.space.dim <= LOW_DIMENSION else 2048
    hidden = Conditions(mask=None if mask is None else mask[:count])
    features = _features(field, states[:count], hidden) / scale
    features = features[features.isfinite().all(1)]
    distances = (features - features[_neighbours(features)]).norm(dim=1)
    return float((_DETAIL * distances.quantile(0.05)).clamp(_FINEST, 0.1))


@dataclass(frozen=True)
class Smoothing:
    """A kernel estimate to train on in place of few points, which a network would memorise.

    Each point's kernel is a mixture of normals: `widths` is (components, points).
    """

    widths: Tensor
    weights: Tensor

    def __call__(self, field: VectorField, states: Tensor, rows: Tensor) -> Tensor:
        width = self.widths[torch.multinomial(self.weights, len(rows), replacement=True), rows]
        z = states.new_empty(*states.shape[:-1], field.path.outputs).normal_()
        return field.path.perturb(states, z * width.view(-1, *[1] * (z.dim() - 1)))


@torch.no_grad()
def smoothing(field: VectorField, states: Tensor, strength: float) -> Smoothing:
    """Weights widths, fixed and local, by leave-one-out likelihood, then scales them by `strength`."""

    def distance(x0: Tensor, x1: Tensor) -> Tensor:
        return field.path.offset(x0, x1).flatten(-1 - len(field.copies)).norm(dim=-1)

    nearby = _neighbours(_features(field, states, Conditions()) / noise_moments(field)[1])
    octaves = 2.0 ** torch.arange(-3, 4).to(states)
    local = octaves.unsqueeze(1) * distance(states, states[nearby])
    floor = max(float(local[0].quantile(0.05)), _FINEST)
    fixed = torch.logspace(math.log10(floor), 0.0, 10).to(states)
    widths = torch.cat([local, fixed.unsqueeze(1).expand(-1, len(states))]).clamp(floor, 2.0)

    scores = []
    for held in some_rows(len(states), max(512, 2**24 // len(states))).split(
        max(1, 2**19 // len(states))
    ):
        squares = distance(states[held].unsqueeze(1), states).square().nan_to_num(math.inf)
        squares[torch.arange(len(held)), held] = math.inf
        terms = (
            (squares / (-2 * w * w) - field.space.dim * w.log()).clamp(min=-40.0) for w in widths
        )
        scores.append(torch.stack([term.logsumexp(1) for term in terms], 1))
    score, weights = torch.cat(scores), states.new_ones(len(widths))
    for _ in range(100):  # expectation-maximisation
        weights = (score + weights.log()).softmax(1).mean(0)
    return Smoothing(widths * strength, weights)
