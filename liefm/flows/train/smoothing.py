"""A kernel estimate to train on in place of few points, which a network would memorise."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from liefm.flows.conditions import Conditions
from liefm.flows.field import VectorField
from liefm.flows.train import scales

_SHAPING = 8  # neighbours for each dimension, whose spread gives a kernel its shape
_MOST_PULL = 2.0  # in kernel widths: how far a kernel moves uphill
_THINNEST = 0.01  # a kernel's least width, beside its greatest


@dataclass(frozen=True)
class Smoothing:
    """Each point's kernel is a mixture of normals: `widths` is (components, points).

    `shapes` (points, n, n) stretches them, or is None where they are round. A kernel's variance
    spreads the data, and moving it by half that variance times the log-density's slope, `uphill`,
    takes the spreading back.
    """

    widths: Tensor
    weights: Tensor
    shapes: Tensor | None
    uphill: Tensor | None

    def __call__(self, field: VectorField, states: Tensor, rows: Tensor) -> Tensor:
        width = self.widths[torch.multinomial(self.weights, len(rows), replacement=True), rows]
        step, width = (
            states.new_empty(len(states), field.path.outputs).normal_(),
            width.unsqueeze(1),
        )
        if self.shapes is not None and self.uphill is not None:
            pull = (width * self.uphill[rows] / 2).renorm(2, 0, _MOST_PULL)
            step = (self.shapes[rows] @ (step + pull).unsqueeze(-1)).squeeze(-1)
        return field.path.perturb(states, step * width)


def is_shaped(dim: int) -> bool:
    """On a surface, round kernels serve. In many dimensions, neighbours say too little."""
    return 2 < dim <= scales.LOW_DIMENSION


def _shapes(field: VectorField, states: Tensor, nearby: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each point, a matrix that stretches a ball as its neighbours lie and keeps its volume,
    that matrix's inverse, and the log-density's slope along its columns.

    A round kernel would blur thin data by much more than its thickness.
    """
    means, covariances = [], []
    for x, rows in zip(states.split(4096), nearby.split(4096), strict=True):
        offsets = field.path.offset(x.unsqueeze(1), states[rows]).nan_to_num(0.0).cpu()
        means.append(offsets.mean(1, keepdim=True))
        covariances.append((offsets - means[-1]).mT @ (offsets - means[-1]) / rows.shape[1])
    variances, axes = torch.linalg.eigh(torch.cat(covariances))
    widths = variances.maximum(_THINNEST**2 * variances[:, -1:]).clamp(min=scales.FINEST**2).sqrt()
    # The smallest are left out where velocities have more numbers than the space has dimensions.
    size = widths[:, -field.space.dim :].log().mean(1, keepdim=True).exp()
    stretch = (widths / size).unsqueeze(1)
    # Neighbours lie, on average, their covariance times that slope away.
    uphill = (torch.cat(means) @ (axes / stretch))[:, 0] / size**2
    return (axes * stretch).to(states), (axes / stretch).mT.to(states), uphill.to(states)


@torch.no_grad()
def kernel_estimate(field: VectorField, states: Tensor, strength: float) -> Smoothing:
    """Weights widths, fixed and local, by leave-one-out likelihood, then scales them by `strength`."""
    dim, shapes, inverses, uphill = field.space.dim, None, None, None
    shaped = is_shaped(dim)
    features = scales.features_of(field, states, Conditions()) / scales.noise_moments(field)[1]
    nearby = scales.neighbours(features, _SHAPING * dim if shaped else scales.NEIGHBOUR)
    if shaped:
        shapes, inverses, uphill = _shapes(field, states, nearby)

    def distances(others: Tensor) -> Tensor:
        """(points, k): how far (points or 1, k, ...) others are, as each point's kernel sees it."""
        offsets = field.path.offset(states.unsqueeze(1), others)
        return (offsets if inverses is None else offsets @ inverses.mT).norm(dim=-1)

    octaves = 2.0 ** torch.arange(-3, 4).to(states)
    local = octaves.unsqueeze(1) * distances(states[nearby[:, scales.NEIGHBOUR - 1, None]])[:, 0]
    floor = max(float(local[0].quantile(0.05)), scales.FINEST)
    fixed = torch.logspace(math.log10(floor), 0.0, 10).to(states)
    widths = torch.cat([local, fixed.unsqueeze(1).expand(-1, len(states))]).clamp(floor, 2.0)

    scores, scored = [], scales.some_rows(len(states), max(512, 2**24 // len(states)))
    for held in scored.split(max(1, 2**19 // len(states))):
        squares = distances(states[held].unsqueeze(0)).T.square().nan_to_num(math.inf).contiguous()
        squares[torch.arange(len(held)), held] = math.inf
        terms = ((squares / (-2 * w * w) - dim * w.log()).clamp(min=-40.0) for w in widths)
        scores.append(torch.stack([term.logsumexp(1) for term in terms], 1))
    score, weights = torch.cat(scores), states.new_ones(len(widths))
    for _ in range(100):  # expectation-maximisation
        weights = (score + weights.log()).softmax(1).mean(0)
    return Smoothing(widths * strength, weights, shapes, uphill)
