"""Densities by the instantaneous change of variables."""

import math
import warnings
from dataclasses import dataclass

import torch
from torch import Tensor

from liefm.flows.conditions import Conditions
from liefm.flows.density.divergence import DivergenceSolver
from liefm.flows.field import VectorField
from liefm.geometry.base import HomogeneousSpace
from liefm.solvers import SCHEMES, Scheme

_TILE = 384  # a wide layer's input, output and slopes then stay in L2
_TILE_WIDTH = 1024  # a wider network gets fewer rows, so that memory stays bounded
_TILES = 32  # refined together, so that the few points that need many steps share their calls
_FIRST_STEPS = 16
# The change in nats, on doubling to this many steps, that leaves an error under 0.01. Doubling
# divides RK4's error by 16 only once the steps resolve the field, which a trained one makes rough.
_SETTLED = {32: 0.004, 64: 0.008, 128: 0.016, 256: 0.04, 512: 0.04, 1024: 0.04}


def require_density(call: str, field: VectorField) -> None:
    reason = field.path.why_no_density()
    if not reason and field.path.wraps and not isinstance(field.space, HomogeneousSpace):
        reason = 'in a product or power, method "coordinates" has no density: use method="group"'
    if not reason and field.distilled:
        reason = "a distilled flow is a map, not an ODE, so it has no density"
    if reason:
        raise ValueError(f"{call}: {reason}")


def noise_log_prob(field: VectorField, x: Tensor, conditions: Conditions) -> Tensor:
    return field.path.start_log_prob(x, conditions.mask)


def log_jacobian(field: VectorField, points: Tensor, conditions: Conditions) -> Tensor:
    return field.rounded(field.path.log_jacobian(points, conditions.mask))


@dataclass(frozen=True)
class _Block:
    """The points from index `first` on, and any `signs` (probes, points, ...) for their divergence."""

    field: VectorField
    points: Tensor
    first: int
    conditions: Conditions
    per_condition: int
    signs: Tensor | None

    def solve(self, rows: Tensor, scheme: Scheme, steps: int, stops: int) -> Tensor:
        """(stops, rows): the log-density at that many times on each path, starting with the point's."""
        tile = min(_tile(self.field, self.conditions), len(rows))
        transport = DivergenceSolver(self.field, scheme, self.field.grid(steps)[::-1], tile)
        return torch.cat([self._solve_tile(transport, some, stops) for some in rows.split(tile)], 1)

    def _solve_tile(self, transport: DivergenceSolver, rows: Tensor, stops: int) -> Tensor:
        field, points = self.field, self.points[rows]
        conditions, random = self.conditions.of_points(self.first + rows, self.per_condition), None
        if self.signs is not None:
            random = self.signs[:, rows].to(field.placement) / math.sqrt(len(self.signs))

        def along_path(x: Tensor) -> Tensor:
            noise, integrals = transport(field.rounded(x), conditions, random)
            marked = integrals[: -1 : (len(integrals) - 1) // stops]
            return noise_log_prob(field, noise, conditions) + integrals[-1] - marked

        if not field.path.wraps:
            return along_path(field.path.encode(points)) + log_jacobian(field, points, conditions)
        values = field.path.wrapped_log_prob(
            lambda copies: torch.stack([along_path(x[0]) for x in copies]),
            points.expand(stops, *points.shape),
        )
        return field.rounded(values)

    def refine(self, rows: Tensor) -> Tensor:
        """Doubles the steps of each point until its log-density settles all along its path.

        At the point alone, two rough values often agree by chance.
        """
        coarser = self.solve(rows, SCHEMES["rk4"], _FIRST_STEPS, _FIRST_STEPS)
        result = coarser[0]
        for steps, change in _SETTLED.items():
            finer = self.solve(rows, SCHEMES["rk4"], steps, _FIRST_STEPS)
            result = result.index_put((rows,), finer[0])
            moving = ~(((finer - coarser).abs() <= change) | (finer == coarser)).all(0).cpu()
            rows, coarser = rows[moving], finer[:, moving]
            if not len(rows):
                return result
        message = (
            f"log_prob: {len(rows)} points had not settled after {steps} steps, and are inexact"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=4)
        return result


def _tile(field: VectorField, conditions: Conditions) -> int:
    rows = _TILE if field.placement.is_cpu else 32 * _TILE
    return max(1, min(rows, rows * _TILE_WIDTH // field.row_width(conditions.context)))


def log_prob(
    field: VectorField,
    points: Tensor,
    conditions: Conditions,
    per_condition: int,
    scheme: Scheme,
    steps: int | None,
    probes: int | None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """The log-density of (N, *shape) points, of which `per_condition` in a row share a condition."""
    size, parts = _TILES * _tile(field, conditions), [field.placement.new_empty(0)]
    for first in range(0, len(points), size):
        some, signs = points[first : first + size], None
        if probes:
            shape = (probes, len(some), field.path.directions)
            signs = (
                torch.randint(2, shape, generator=generator, dtype=torch.int8, device="cpu") * 2 - 1
            )
        block = _Block(field, some, first, conditions, per_condition, signs)
        rows = torch.arange(len(some), device="cpu")
        parts.append(
            block.refine(rows) if steps is None else block.solve(rows, scheme, steps, 1)[0]
        )
    return torch.cat(parts)
