"""Fixed-step solvers, for states that are vectors or that a group moves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from liefm.checks import check_count, check_tensor
from liefm.geometry.base import HomogeneousSpace, Time

Field = Callable[[Tensor, Any], Tensor]
Move = Callable[[Tensor, Tensor, Any], Tensor]  # (state, direction, step length)


def _euler(field: Field, move: Move, x: Tensor, times: Sequence[Time], dt: Time) -> Tensor:
    return move(x, field(x, times[0]), dt)


def _midpoint(field: Field, move: Move, x: Tensor, times: Sequence[Time], dt: Time) -> Tensor:
    return move(x, field(move(x, field(x, times[0]), dt / 2), times[1]), dt)


def _rk4(field: Field, move: Move, x: Tensor, times: Sequence[Time], dt: Time) -> Tensor:
    """The commutator-free scheme of Celledoni, Marthinsen and Owren: on vectors, classical RK4."""
    k1 = field(x, times[0])
    second = move(x, k1, dt / 2)
    k2 = field(second, times[1])
    k3 = field(move(x, k2, dt / 2), times[2])
    k4 = field(move(second, k3 - k1 / 2, dt), times[3])
    middle = 2 * (k2 + k3)
    return move(move(x, 3 * k1 + middle - k4, dt / 12), 3 * k4 + middle - k1, dt / 12)


def _rk4_halfway(move: Move, x: Tensor, slopes: Sequence[Tensor], dt: Time) -> Tensor:
    """RK4's dense output at half a step, split like the step itself to stand in for a commutator."""
    k1, k2, k3, k4 = slopes
    middle = 4 * (k2 + k3)
    return move(move(x, 7 * k1 + middle - 3 * k4, dt / 48), 3 * k1 + middle + k4, dt / 48)


@dataclass(frozen=True)
class Scheme:
    """`step` calls the field once at each of `nodes`.

    To integrate a number along the way, `weights` takes it at the stages. Where there is `halfway`,
    Simpson's rule takes it there and at the ends, which the steps share: half as often as the stages.
    """

    step: Callable[[Field, Move, Tensor, Sequence[Time], Time], Tensor]
    order: int
    nodes: tuple[float, ...]
    weights: tuple[float, ...] = ()
    halfway: Callable[[Move, Tensor, Sequence[Tensor], Time], Tensor] | None = None

    def stage_times(self, start: Any, end: Any) -> list[Any]:
        return [
            start if c == 0 else end if c == 1 else start + c * (end - start) for c in self.nodes
        ]

    def all_stage_times(self, times: Sequence[float]) -> list[float]:
        return [t for ends in pairwise(times) for t in self.stage_times(*ends)]

    def solve(self, field: Field, move: Move, x: Tensor, times: Sequence[Time]) -> Tensor:
        for start, end in pairwise(times):
            x = self.step(field, move, x, self.stage_times(start, end), end - start)
        return x


SCHEMES = {
    "euler": Scheme(_euler, 1, (0.0,), (1.0,)),
    "midpoint": Scheme(_midpoint, 2, (0.0, 0.5), (0.0, 1.0)),
    "rk4": Scheme(_rk4, 4, (0.0, 0.5, 0.5, 1.0), halfway=_rk4_halfway),
}


def scheme(call: str, name: str) -> Scheme:
    if name not in SCHEMES:
        raise ValueError(f"{call}: the solver must be one of {', '.join(SCHEMES)}, got {name!r}")
    return SCHEMES[name]


def add_scaled(x: Tensor, v: Tensor, h: Time) -> Tensor:
    """`x + h v` in one kernel."""
    return torch.addcmul(x, v, h) if isinstance(h, Tensor) else torch.add(x, v, alpha=h)


def _prepare(
    call: str, field: Field, x: Tensor, group: HomogeneousSpace | None
) -> tuple[Field, Move]:
    """The user's field, given tensor times and checked, and the update for its kind of state."""
    if group is not None and not isinstance(group, HomogeneousSpace):
        raise TypeError(f"{call}: group must be a group such as liefm.so3, got {group!r}")
    check_tensor(call, "x", x, group.shape if group else ())
    batch = x.shape[: x.dim() - len(group.shape)] if group else x.shape
    expected = (*batch, group.group.dim) if group else tuple(x.shape)
    time_dtype = torch.promote_types(x.dtype, torch.float32)

    def checked(state: Tensor, t: Time) -> Tensor:
        v = field(state, t if isinstance(t, Tensor) else state.new_full((), t, dtype=time_dtype))
        shape = tuple(check_tensor(call, "the field's result", v, ()).shape)
        fits = all(a in (1, b) for a, b in zip(reversed(shape), reversed(expected), strict=False))
        if len(shape) > len(expected) or not fits:
            raise ValueError(f"{call}: the field must give shape {expected}, got {shape}")
        return v

    def move(state: Tensor, v: Tensor, h: Time) -> Tensor:
        if isinstance(h, Tensor):  # one step length a row
            h = h[(..., *[None] * (len(batch) - h.dim()))] if h.dim() else h
        return group.retract(state, v, h) if group else add_scaled(state, v, h).to(state.dtype)

    return checked, move


def midpoint_step(
    field: Field, x: Tensor, t: Time, dt: Time, group: HomogeneousSpace | None = None
) -> Tensor:
    """The state at `t + dt`, by one explicit midpoint step from x at time t. It has x's shape.

    `field` and `group` are as in `integrate`. `t` and `dt` are floats, or tensors (B,) with a time
    for each row of x.
    """
    return _midpoint(*_prepare("midpoint_step", field, x, group), x, (t, t + dt / 2), dt)


def integrate(
    field: Field,
    x0: Tensor,
    *,
    steps: int,
    method: str = "midpoint",
    t0: Time = 0.0,
    t1: Time = 1.0,
    group: HomogeneousSpace | None = None,
) -> Tensor:
    """Solves an ODE in equal steps, and returns the state at `t1`, in the shape of x0.

    Args:
        field: The velocity, called as `field(x, t)` with a 0-dim t.
        x0: The state at `t0`: any tensor or, with a `group`, its elements (..., *shape).
        steps: How many steps to take.
        method: "euler", "midpoint" or "rk4".
        t0: The first time.
        t1: The last time, which may be the earlier one.
        group: If given, the field gives what `group.retract` takes, which on a group is body-frame
            coordinates (..., dim). The state then stays on the group.

    Example:
        >>> spin = torch.tensor([0.0, 0.0, 1.0])
        >>> so3.log(liefm.integrate(lambda g, t: t * spin, so3.identity(), steps=4, group=so3))
        tensor([0.0000, 0.0000, 0.5000])
    """
    check_count("integrate", "steps", steps)
    times = [t0 + (t1 - t0) * (i / steps) for i in range(steps)]
    return scheme("integrate", method).solve(
        *_prepare("integrate", field, x0, group), x0, [*times, t1]
    )
