"""Steering that changes the velocity: by the context, or by the gradient of a user's function."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from liefm.flows.conditions import Conditions
from liefm.flows.dropout import null_context
from liefm.flows.field import VectorField
from liefm.flows.paths.choice import is_flat
from liefm.flows.paths.frame import is_on
from liefm.flows.sample.steering import Output, Steering, Tile

# The push is divided by the curve's progress, but by no less than this. From normal noise, the
# endpoint's slope starts at 0 and makes up for a small divisor. From other noise it does not.
_LEAST_PROGRESS, _LEAST_PROGRESS_IF_NOT_NORMAL = 0.05, 0.5


class Guidance(Steering):
    """Classifier-free guidance, for a flow that was trained with `context_dropout`.

    The velocity is `without + weight * (with - without)`, with the context and without it.

    Args:
        weight: 1 is no guidance, 0 ignores the context, and more than 1 sharpens its effect.

    Example:
        >>> flow, labels = liefm.Flow(sphere, context=1), torch.rand(64, 1)
        >>> _ = liefm.fit(flow, sphere.uniform(64), 2, context=labels, context_dropout=0.1)
        >>> flow.sample(5, context=labels[:2], steer=liefm.Guidance(2.0)).shape
        torch.Size([2, 5, 3])
    """

    def __init__(self, weight: float) -> None:
        self._weight = float(weight)
        if not math.isfinite(self._weight):
            raise ValueError(f"Guidance: weight must be finite, got {weight}")

    def _check(self, field: VectorField, conditions: Conditions) -> None:
        if conditions.context is None:
            raise ValueError("sample: Guidance needs a context")
        if not is_on(field.learned_null) or is_on(field.was_rectified):
            raise ValueError("sample: Guidance needs a flow that was trained with context_dropout")

    def _output(self, output: Output, tile: Tile) -> Output:
        def guided(x: Tensor, t: float, conditions: Conditions) -> Tensor:
            untold = Conditions(null_context(tile.field, conditions.context), conditions.mask)
            return output(x, t, untold).lerp(output(x, t, conditions), self._weight)

        return guided


class Tilt(Steering):
    """Guidance by a function's gradient, toward the flow's density times `exp(function(points))`.

    The function is applied to the data points that the flow heads for. That is exact for a linear
    function of normal data, and otherwise an approximation: scale the function to suit.

    Args:
        function: Maps (B, *shape) points, in the data's units, to (B,) differentiable values.
        *given: Tensors with a row for each condition. The function gets each point's row of them.

    Example:
        >>> northward = liefm.Tilt(lambda points: 5 * points[:, 2])
        >>> liefm.Flow(sphere).sample(5, steps=4, steer=northward).shape
        torch.Size([5, 3])
    """

    _needs_gradient = True

    def __init__(self, function: Callable[..., Tensor], *given: Tensor) -> None:
        if not callable(function):
            raise TypeError(f"Tilt: function must be callable, got {type(function).__name__}")
        self._function, self._given = function, Conditions(list(given))

    def _check(self, field: VectorField, conditions: Conditions) -> int | None:
        return self._given.check("Tilt", field.space).count

    def _output(self, output: Output, tile: Tile) -> Output:
        field, path = tile.field, tile.field.path
        given, dtype = self._given.take(tile.owners).tensors(), field.point_dtype
        normal = is_flat(field.space) and not field.has_given_noise
        least = _LEAST_PROGRESS if normal else _LEAST_PROGRESS_IF_NOT_NORMAL

        def tilted(x: Tensor, t: float, conditions: Conditions) -> Tensor:
            share, time = field.remaining(t)
            with torch.enable_grad():
                nudge = x.new_zeros(len(x), path.outputs, requires_grad=True)
                moved = path.perturb(x, nudge)
                velocity = output(moved, t, conditions)
                points = path.decode(path.perturb(moved, velocity * time)).to(dtype)
                slope = _slope(self._function(points, *given), nudge)
            # Along straight lines from normal noise, this turns a change of score into one of velocity.
            gain = share**2 / (time * (1 - share).clamp(min=least)).clamp(min=1e-30)
            push = conditions.hide(path.centred_output(gain * slope, conditions.mask))
            return velocity.detach() + push

        return tilted


def _slope(values: object, nudge: Tensor) -> Tensor:
    if (
        not isinstance(values, Tensor)
        or values.shape != nudge.shape[:1]
        or not values.requires_grad
    ):
        got = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
        raise ValueError(
            f"Tilt: the function must give one differentiable value for each of its {len(nudge)} "
            f"points, got {got}"
        )
    (slope,) = torch.autograd.grad(values.sum(), nudge)
    if not slope.isfinite().all():
        raise ValueError("Tilt: the function's gradient was not finite at some point")
    return slope
