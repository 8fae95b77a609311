"""The formulas' functions of numbers, as ops on tensors that a fused function may call too."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from liefm.formulas import functions
from liefm.formulas.family import Formula, Shape
from liefm.formulas.scalar import Real, require
from liefm.kernels.autograd import wrap


def as_op(
    name: str, function: Callable[..., Any], inputs: list[Shape], outputs: list[Shape]
) -> Callable[..., Any]:
    """A formula as a function of tensors, which is compiled at its first call."""
    takes, gives = (
        tuple(f"{side} {i}" for i in range(len(shapes)))
        for side, shapes in (("input", inputs), ("output", outputs))
    )
    shapes = dict(zip(takes + gives, inputs + outputs, strict=True))
    return wrap(Formula(f"spaces_{name}", name, function, takes, takes, gives, shapes, True, False))


def _cos_and_sinc(q: Real) -> tuple[Real, Real]:
    functions.require_squared_angle(q)
    require(q > -(functions.exp_limit(q) ** 2))
    return functions.stumpff(q, 0, True), functions.stumpff(q, 1, True)


def _one_if(flag: Real) -> Real:
    require(flag > 0.0)
    return 1.0


# `cos t` and `sin t / t` of `q = t^2`, smooth through 0. A negative q gives cosh and sinh.
cos_and_sinc = as_op("cos_and_sinc", _cos_and_sinc, [()], [(), ()])
# `t / sin t`, from `cos t` and `sin^2 t`.
angle_over_sine = as_op("angle_over_sine", functions.angle_over_sine, [(), ()], [()])
# `t / sinh t`, from `cosh t - 1`.
distance_over_sinh = as_op("distance_over_sinh", functions.distance_over_sinh, [()], [()])
_one_if_positive = as_op("one_if", _one_if, [()], [()])


def required(good: Tensor, result: Tensor) -> Tensor:
    """In a fused function: the result, of an element that counts as bad input unless it is `good`."""
    return result * _one_if_positive(good.to(result.dtype))
