"""Steering that adds fresh noise to finished samples, and solves again from there.

Noise puts a sample of the data among the states of an earlier time, and the flow takes those back
to the data. So such a round keeps the distribution, on any space, and needs no score.
"""

import numpy as np
import torch
from torch import Tensor

from liefm.checks import check_count, check_tensor
from liefm.flows.checks import placeholder
from liefm.flows.conditions import Conditions, where_rows
from liefm.flows.field import VectorField
from liefm.flows.sample.steering import Correction, F, Steering, Tile, require_independent_noise
from liefm.geometry import Euclidean
from liefm.geometry.base import ROUNDED

_MOST_ROUNDS = 10_000
_ROUNDING = 1e-6
# How far a held part may be pushed off its own curve, in widths of the remaining noise.
_LEASH = 4.0


def _checked_rounds(name: str, rounds: int, least: int) -> int:
    if (rounds := check_count(name, "rounds", rounds, least)) > _MOST_ROUNDS:
        raise ValueError(f"{name}: rounds must be at most {_MOST_ROUNDS}, got {rounds}")
    return rounds


class Stochastic(Steering):
    """A stochastic sampler: each round takes the samples back to t = 1 - `noise`, and solves again.

    It keeps the flow's distribution, and forgets errors made early in the solve.

    Args:
        rounds: How many times.
        noise: How far back, between 0 and 1.

    Example:
        >>> liefm.Flow(so3).sample(5, 4, seed=0, steer=liefm.Stochastic()).shape
        torch.Size([5, 3, 3])
    """

    def __init__(self, rounds: int = 2, noise: float = 0.5) -> None:
        self._rounds, self._noise = _checked_rounds("Stochastic", rounds, 1), float(noise)
        if not 0 < self._noise <= 1:
            raise ValueError(f"Stochastic: noise must lie in (0, 1], got {noise}")

    def _check(self, field: VectorField, conditions: Conditions) -> None:
        require_independent_noise("Stochastic", field)

    def _restarts(self, field: VectorField) -> list[float]:
        return [1 - self._noise] * self._rounds


class Hold(Steering):
    """Holds a part of each sample at given values, and draws the rest given that part.

    The part is whole copies of a power, whole factors of a product, or coordinates of a Euclidean
    space. Rounds of ever smaller noise then mix the rest, which approaches its true conditional law.
    Modes of that law which lie far apart need many rounds to get their right weights.

    Args:
        points: One point, or one for each condition. NaN marks what is free.
        where: If given, marks with True what is held, along the leading dimensions of `points`. One
            row of marks serves all the conditions.
        rounds: More come nearer to the conditional law. Each costs up to one solve.

    Example:
        >>> chain, motif = liefm.Flow(liefm.Power(so3, 4)), so3.uniform(4)
        >>> hold = liefm.Hold(motif, torch.tensor([True, True, False, False]), rounds=2)
        >>> torch.allclose(chain.sample(3, 4, steer=hold)[:, :2], motif[:2], atol=1e-6)
        True
    """

    def __init__(self, points: Tensor, where: Tensor | None = None, rounds: int = 16) -> None:
        self._points = check_tensor("Hold", "points", points, ()).detach()
        self._rounds = _checked_rounds("Hold", rounds, 0)
        self._where = None if where is None else torch.as_tensor(where)

    def _sized(self, flow: F) -> F:
        return flow.sized_for(self._points)

    def _rows(self, field: VectorField) -> Tensor:
        """(conditions or 1, *shape) points, with NaN where they are free."""
        points, where = field.exact(self._points), self._where
        if where is not None:
            if where.dim() == 1 and points.dim() > len(field.space.shape):
                where = where.expand(len(points), -1)
            if where.dtype != torch.bool or where.shape != points.shape[: where.dim()]:
                raise ValueError(
                    f"Hold: where must be boolean, with leading dimensions of {tuple(points.shape)}, "
                    f"got {where.dtype} of shape {tuple(where.shape)}"
                )
            points = where_rows(where, points, torch.nan)
        return points.reshape(-1, *field.space.shape)

    def _check(self, field: VectorField, conditions: Conditions) -> int | None:
        require_independent_noise("Hold", field)
        space, path = field.space, field.path
        batch = check_tensor("Hold", "points", self._points, space.shape).shape[: -len(space.shape)]
        if len(batch) > 1:
            raise ValueError(
                f"Hold: points must be one point, or one for each condition, got {batch}"
            )
        given = self._rows(field)
        if not isinstance(space, Euclidean):
            # NaN spreads over a factor or a copy, so what comes back is what can be held.
            whole = path.decode(path.encode(path.tidy(given)))
            filled = given.where(~given.isnan(), placeholder(field))
            torn = (whole.isnan() & ~given.isnan()).any()
            if torn or not space.contains(filled, ROUNDED).all():
                raise ValueError(
                    f"Hold: what is held must be whole factors or copies of {space.name}"
                )
        elif given.isinf().any():
            raise ValueError("Hold: what is held must be finite")
        return batch[0] if batch else None

    def _restarts(self, field: VectorField) -> list[float]:
        return np.linspace(0.3, 0.9, self._rounds).tolist()

    def _given(self, tile: Tile) -> Tensor:
        given = self._rows(tile.field)
        tidy = tile.field.path.tidy(given)  # values that are on the space already keep every digit
        given = tidy.where((tidy - given).abs() > _ROUNDING, given)
        return (
            given.expand(len(tile.owners), *given.shape[1:])
            if len(given) == 1
            else given[tile.owners]
        )

    def _anchor(self, tile: Tile) -> Tensor:
        return tile.field.encode(self._given(tile))

    def _correction(self, tile: Tile, noise: Tensor, latest: Tensor) -> Correction:
        """Moves the held part by as much as the network's endpoint misses the given values.

        On its own curve it would be taken for noisy, and count for too little. Once the endpoint
        hits those values, the free part's velocity is the conditional one, exactly so for normal data.
        """
        field, path = tile.field, tile.field.path
        end = field.encode(path.tidy(self._finish(tile, path.decode(latest))))
        flat = isinstance(field.space, Euclidean)
        held = ~(self._given(tile) if flat else self._anchor(tile)).isnan().to(end.device)
        projection = _projection(path.frames()[0].mix, held, end) if flat else None

        def corrected(x: Tensor, velocity: Tensor, t: float) -> Tensor:
            share, time = field.remaining(t)
            miss = path.offset(path.perturb(x, velocity * time), end)
            curve = path.interpolate(noise, end, x.new_full((1,), t))[0]
            push = (path.offset(curve, x) + miss).nan_to_num(0.0)
            wanted = path.perturb(curve, push.clamp(-_LEASH * share, _LEASH * share))
            if projection is None:
                return wanted.where(held, x)
            return x + (projection * (wanted - x).unsqueeze(-2)).sum(-1)

        return corrected

    def _finish(self, tile: Tile, points: Tensor) -> Tensor:
        given = self._given(tile)
        return points.where(given.isnan(), given)


def _projection(mix: Tensor | None, held: Tensor, placement: Tensor) -> Tensor | None:
    """Where a frame mixes coordinates, the shortest move of a state that sets the held ones.

    Setting them and leaving the others would be a slanted move, and bias the rounds.
    """
    if mix is None:
        return None
    columns = torch.linalg.inv(mix) * held.to(mix.device).unsqueeze(-2)
    return (columns @ torch.linalg.pinv(columns)).to(placement.dtype).to(placement.device)
