"""Densities by the instantaneous change of variables."""

import math
import warnings
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from liefm.flows.conditions import Conditions
from liefm.flows.field import Network, VectorField
from liefm.flows.fused import LinearisedNetwork, can_fuse
from liefm.flows.solvers import SCHEMES, Scheme
from liefm.geometry.base import HomogeneousSpace

_TILE = 384  # a wide layer's input, output and slopes then stay in L2
_FIRST_STEPS, _MOST_STEPS = 16, 1024
# Halving RK4's step divides its error by about 16, so this change leaves well under 0.01 nats.
_SETTLED = 0.02


def require_density(call: str, field: VectorField) -> None:
    reason = field.path.why_no_density()
    if not reason and field.path.wraps and not isinstance(field.space, HomogeneousSpace):
        reason = 'in a product or power, method "coordinates" has no density: use method="group"'
    if not reason and field.distilled:
        reason = "a distilled flow is a map, not an ODE, so it has no density"
    if reason:
        raise ValueError(f"{call}: {reason}")


def _probes(field: VectorField, x: Tensor, random: Tensor | None) -> Sequence[Tensor]:
    """Directions p such that the sum of `p' J p` is the trace of J, or estimates it."""
    if random is not None:
        return random.unbind()
    if not field.copies and (basis := field.path.basis(x.detach())) is not None:
        return basis.unbind(-2)
    shape = (*field.copies, field.path.directions)
    eye = torch.eye(math.prod(shape), dtype=x.dtype, device=x.device)
    return eye.view(-1, 1, *shape).expand(-1, len(x), *shape).unbind()


def _direction_and_divergence(
    field: VectorField,
    network: Network,
    x: Tensor,
    t: float,
    conditions: Conditions,
    random: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """The group's own motions keep the measure, so the divergence is a trace along them."""
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad():
        nudge = x.new_zeros(*x.shape[:-1], field.path.directions, requires_grad=True)
        v = field.direction(network, field.path.move(x, nudge, 1.0), t, conditions)
    divergence = v.new_zeros(v.shape[:-1]) + field.path.frame_divergence(v)
    for probe in _probes(field, x, random) if v.requires_grad else ():
        (row,) = torch.autograd.grad(
            v, nudge, probe, retain_graph=True, create_graph=differentiable, materialize_grads=True
        )
        divergence = divergence + (row * probe).sum(-1)
    return v if differentiable else v.detach(), field.total(divergence, conditions)


def transport(
    field: VectorField,
    x: Tensor,
    conditions: Conditions,
    scheme: Scheme,
    times: Sequence[float],
    random: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The state at the last time, and the integral of the divergence on the way there."""
    network: Network = field.call_model
    if can_fuse(field.model, field.like) and not torch.is_grad_enabled():
        field.model.check_context(conditions.context)
        network = LinearisedNetwork(field.model, scheme.all_stage_times(times), len(x))
    integral = x.new_zeros(len(x))
    weights = (w * (end - start) for start, end in pairwise(times) for w in scheme.weights)

    def direction(state: Tensor, t: float) -> Tensor:
        nonlocal integral
        if not (weight := next(weights)):
            return field.direction(network, state, t, conditions)
        v, divergence = _direction_and_divergence(field, network, state, t, conditions, random)
        integral = integral + weight * divergence
        return v

    return scheme.solve(direction, field.path.move, x, times), integral


def noise_log_prob(field: VectorField, x: Tensor, conditions: Conditions) -> Tensor:
    return field.total(field.path.noise_log_prob(x), conditions)


def _fixed_steps(
    field: VectorField,
    points: Tensor,
    conditions: Conditions,
    random: Tensor | None,
    scheme: Scheme,
    steps: int,
) -> Tensor:
    def state_log_prob(x: Tensor) -> Tensor:
        start, integral = transport(field, x, conditions, scheme, field.grid(steps)[::-1], random)
        return noise_log_prob(field, start, conditions) + integral

    if not field.path.wraps:
        return state_log_prob(field.path.encode(points))
    return field.path.point_log_prob(
        lambda copies: torch.stack([state_log_prob(x) for x in copies]), points
    )


def _refined(
    field: VectorField, points: Tensor, conditions: Conditions, random: Tensor | None
) -> Tensor:
    """Doubles the steps of each point until its value settles."""
    steps, rows = _FIRST_STEPS, torch.arange(len(points), device=points.device)
    result = _fixed_steps(field, points, conditions, random, SCHEMES["rk4"], steps)
    while len(rows) and steps < _MOST_STEPS:
        steps *= 2
        probes = None if random is None else random[:, rows]
        finer = _fixed_steps(
            field, points[rows], conditions.take(rows), probes, SCHEMES["rk4"], steps
        )
        coarser = result[rows]
        result = result.index_put((rows,), finer)
        rows = rows[~(((finer - coarser).abs() <= _SETTLED) | (finer == coarser))]
    if len(rows):
        message = (
            f"log_prob: {len(rows)} points had not settled after {steps} steps, and are inexact"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    return result


def log_prob(
    field: VectorField,
    points: Tensor,
    conditions: Conditions,
    each: int,
    scheme: Scheme,
    steps: int | None,
    probes: int | None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """The log-density of (N, *shape) points, of which `each` in a row share a condition."""
    tile = _TILE if points.is_cpu else 32 * _TILE
    parts = [points.new_empty(0)]
    for start in range(0, len(points), tile):
        some = points[start : start + tile]
        shared = conditions.span(start, start + len(some), each)
        random = None
        if probes:
            shape = (probes, len(some), *field.copies, field.path.directions)
            signs = torch.randint(2, shape, generator=generator, device="cpu").to(points) * 2 - 1
            random = signs / math.sqrt(probes)
        if steps is None:
            parts.append(_refined(field, some, shared, random))
        else:
            parts.append(_fixed_steps(field, some, shared, random, scheme, steps))
    return torch.cat(parts)
