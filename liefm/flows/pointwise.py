"""A flow's field and curves in the data's own units, whatever its frame does to the states."""

from dataclasses import dataclass
from numbers import Real

import torch
from torch import Tensor

from liefm.flows.checks import placeholder
from liefm.flows.conditions import Conditions
from liefm.flows.field import VectorField
from liefm.geometry import Group, HomogeneousSpace, Power, Product, Space, Torus
from liefm.geometry.base import Time

# In float64, a central difference over this time is right to about 1e-8.
_MOMENT = 1e-4


@dataclass(frozen=True)
class Corruption:
    """Noise `x0`, the point `xt` at time `t` on its way to the data, and the `velocity` there."""

    x0: Tensor
    xt: Tensor
    t: Tensor
    velocity: Tensor


def require_point_states(call: str, field: VectorField) -> None:
    if not field.path.states_are_points():
        raise ValueError(
            f'{call}: with method "{field.method}", the state is not a point of {field.space.name}. '
            "Use the default method"
        )


def _step(space: Space, x: Tensor, y: Tensor) -> Tensor:
    """What `retract` takes to move x to a nearby y. A product's lie side by side."""
    if isinstance(space, Torus):
        return space.difference(x, y)
    if isinstance(space, Power):
        return _step(space.factor, x, y)
    if isinstance(space, Product):
        parts = zip(space.factors, space.unpack(x), space.unpack(y), strict=True)
        return torch.cat([_step(*part).flatten(x.dim() - 1) for part in parts], -1)
    if isinstance(space, Group):
        return space.difference(x, y)
    return space.generator(x, space.log(x, y)) if isinstance(space, HomogeneousSpace) else y - x


def velocity_of(field: VectorField, states: Tensor, directions: Tensor) -> Tensor:
    """The velocity of the points whose states move along a solver's `directions`."""
    path, states, directions = field.path, field.exact(states), field.exact(directions)
    here = path.decode(states)
    ahead, behind = (
        _step(field.space, here, path.decode(path.move(states, directions, h)))
        for h in (_MOMENT, -_MOMENT)
    )
    return (ahead - behind) / (2 * _MOMENT)


def states_of(field: VectorField, points: Tensor, conditions: Conditions) -> Tensor:
    """The states of (N, *shape) points, whose masked copies may hold anything."""
    if conditions.mask is not None:
        points = conditions.hide(field.exact(points), placeholder(field))
    return field.encode(points)


def moving_shape(field: VectorField) -> tuple[int, ...]:
    """The shape in which users give and get what is on its way: a point's, or else a state's."""
    return field.space.shape if field.path.states_are_points() else (field.path.size,)


def moving_states(field: VectorField, rows: Tensor, conditions: Conditions) -> Tensor:
    """The states of rows in `moving_shape`."""
    return (
        states_of(field, rows, conditions)
        if field.path.states_are_points()
        else field.rounded(rows)
    )


def times_of(call: str, field: VectorField, t: Time, batch: torch.Size) -> Tensor:
    """One time for each point of the batch, flattened."""
    if not isinstance(t, Tensor | Real):
        raise TypeError(f"{call}: t must be a float or a tensor, got {type(t).__name__}")
    t = field.rounded(t) if isinstance(t, Tensor) else field.placement.new_full((), float(t))
    if t.shape != batch[: t.dim()] and t.numel() != 1:
        raise ValueError(
            f"{call}: t must be one time, or have shape {tuple(batch)}, got {tuple(t.shape)}"
        )
    t = t.view(()) if t.numel() == 1 else t
    return t[(..., *[None] * (len(batch) - t.dim()))].expand(batch).reshape(-1)


def like_points(x: Tensor, given: Tensor, batch: torch.Size) -> Tensor:
    """Rows in the batch's shape, on the device of the `given` points and at least as precise."""
    x = x.to(torch.promote_types(given.dtype, torch.float32)).to(given.device)
    return x.reshape(*batch, *x.shape[1:])
