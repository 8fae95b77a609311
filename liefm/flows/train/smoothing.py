"""A kernel estimate to train on in place of few points, which a network would memorise."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from liefm.flows.conditions import Conditions
from liefm.flows.field import VectorField
from liefm.flows.paths.base import Path
from liefm.flows.train import scales

_SHAPING = 8  # neighbours for each dimension, whose spread gives a kernel its shape
_MOST_PULL = 2.0  # in kernel widths: how far a kernel moves uphill
_THINNEST = 0.01  # a kernel's least width, beside its greatest


@dataclass(frozen=True)
class Kernels:
    """The normal kernels that a batch was drawn from, one for each state.

    A state lies `width * shape @ (z + pull)` from its centre, and `inverse` undoes `shape`.
    """

    centres: Tensor
    width: Tensor
    inverse: Tensor | None
    pull: Tensor | float

    def _log_prob(self, path: Path, x1: Tensor) -> Tensor:
        z = path.offset(self.centres, x1) / self.width
        z = z if self.inverse is None else (self.inverse * z.unsqueeze(-2)).sum(-1)
        return (z - self.pull).square().sum(-1) / -2

    def steadied(self, path: Path, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """`path.interpolate`, with a target that has the same mean and far less variance.

        Another pair passes the same state at the same time, the other way. The target is the mean
        of the two velocities, weighted by how likely each end is. Once less noise remains than a
        kernel is wide they nearly cancel, where one alone would be pure noise to learn.
        """
        x, v = path.interpolate(x0, x1, t)
        odds = self._log_prob(path, x1) - self._log_prob(
            path, path.perturb(x, (t - 1)[:, None] * v)
        )
        return x, v * (odds / 2).tanh().nan_to_num(1.0).unsqueeze(-1)


@dataclass(frozen=True)
class Smoothing:
    """Each point's kernel is a mixture of normals: `widths` is (components, points).

    `shapes` (points, n, n) stretches them, or is None where they are round. A kernel's variance
    spreads the data, and moving it by half that variance times the log-density's slope, `uphill`,
    takes the spreading back. `mirrors` says whether `Kernels.steadied` holds for the flow.
    """

    widths: Tensor
    weights: Tensor
    shapes: Tensor | None
    inverses: Tensor | None
    uphill: Tensor | None
    mirrors: bool

    def __call__(self, path: Path, states: Tensor, rows: Tensor) -> tuple[Tensor, Kernels | None]:
        """A draw from the kernels of these rows, whose `states` they are."""
        share = states.new_empty(len(rows)).uniform_()
        component = torch.bucketize(share, self.weights[:-1].cumsum(0))
        width = self.widths[component, rows].unsqueeze(1)
        step = states.new_empty(len(states), path.outputs).normal_()
        kernels = Kernels(states, width, None, 0.0)
        if self.shapes is not None and self.inverses is not None and self.uphill is not None:
            pull = (width * self.uphill[rows] / 2).renorm(2, 0, _MOST_PULL)
            step = (self.shapes[rows] * (step + pull).unsqueeze(-2)).sum(-1)
            kernels = replace(kernels, inverse=self.inverses[rows], pull=pull)
        return path.perturb(states, step * width), kernels if self.mirrors else None


def _mirrors(field: VectorField, states: Tensor) -> bool:
    """Whether a curve run the other way is a curve too, as a geodesic is on a symmetric space, and
    starts from noise that is just as likely. Both are found by trial."""
    path, x1 = field.path, states[scales.some_rows(len(states), 256)]
    if field.has_given_noise or not field._is_plain or field.options["coupling"] == "ot":
        return False
    z = torch.randn(len(x1), path.normals, generator=torch.Generator().manual_seed(0), device="cpu")
    x0, t = path.start(z.to(x1)), torch.linspace(0.1, 0.9, len(x1)).to(x1)
    x, v = path.interpolate(x0, x1, t)
    start, end = (path.perturb(x, share[:, None] * v) for share in (t, t - 1))
    try:
        alike = (path.start_log_prob(start) - path.start_log_prob(x0)).abs() < 1e-3
    except ValueError:  # a space of the user's own need not know its volume
        return False
    opposite = (path.interpolate(start, end, t)[1] + v).norm(dim=1) < 1e-2
    return bool((alike & opposite).float().mean() > 0.98)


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
    return Smoothing(widths * strength, weights, shapes, inverses, uphill, _mirrors(field, states))
