"""ATen's elementwise operations as scalar code, by ATen's names and with its arguments."""

import math
from collections.abc import Callable
from typing import Any

from liefm.formulas import elementary as f
from liefm.formulas.scalar import Real, Scalar, apply, precision, sqrt, where


def choose(truth: Real, a: Real, b: Real) -> Real:
    """The user's own `where`, which may discard the result of a bad input to a liefm call."""
    return apply("choose", truth > 0.0, a, b)


def _divide(a: Real, b: Real, rounding_mode: str | None = None) -> Real:
    return {"floor": f.floor, "trunc": f.trunc}[rounding_mode](a / b) if rounding_mode else a / b


def _nan_to_num(x: Real, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Real:
    largest = (4 - 2 * precision(x).eps) * precision(x).huge
    x = where(x < math.inf, x, f.keeping_nan(x, largest if posinf is None else posinf))
    x = where(x > -math.inf, x, f.keeping_nan(x, -largest if neginf is None else neginf))
    return choose(f.flag(x <= x), x, nan or 0.0)


LOSSES: dict[str, Callable[..., Real]] = {
    "mse_loss": lambda error: error * error,
    "huber_loss": lambda error, delta=1.0: f.huber(error, delta),
    "smooth_l1_loss": lambda e, beta=1.0: f.huber(e, beta) / beta if beta else f.absolute(e),
}

_SAME_NAMES = """exp expm1 log log1p sin cos asin acos atan2 tanh asinh sinc sigmoid erf elu gelu sqrt
    sign floor trunc maximum minimum clamp"""

ELEMENTWISE: dict[str, Callable[..., Real]] = {
    **{name: getattr(f, name) for name in _SAME_NAMES.split()},
    "add": lambda a, b, alpha=1.0: a + alpha * b,
    "sub": lambda a, b, alpha=1.0: a - alpha * b,
    "rsub": lambda a, b, alpha=1.0: b - alpha * a,
    "mul": lambda a, b: a * b,
    "div": _divide,
    "floor_divide": lambda a, b: f.floor(a / b),
    "remainder": lambda a, b: a - b * f.floor(a / b),
    "fmod": lambda a, b: a - b * f.trunc(a / b),
    "addcmul": lambda x, a, b, value=1.0: x + value * a * b,
    "addcdiv": lambda x, a, b, value=1.0: x + value * a / b,
    "lerp": lambda a, b, t: a + t * (b - a),
    "fmax": lambda a, b: where(a <= a, where(b <= b, f.maximum(a, b), a), b),
    "fmin": lambda a, b: where(a <= a, where(b <= b, f.minimum(a, b), a), b),
    "heaviside": lambda x, at_zero: where(abs(x) <= 0.0, at_zero, f.flag(x > 0.0)),
    "signbit": lambda x: f.flag(f.is_negative(x)),
    "neg": lambda x: -x,
    "abs": f.absolute,
    "sgn": f.sign,
    "copysign": lambda a, b: (
        f.absolute(a)
        * (where(f.is_negative(b), -1.0, 1.0) if isinstance(b, Scalar) else math.copysign(1, b))
    ),
    "reciprocal": lambda x: 1.0 / x,
    "rsqrt": lambda x: 1.0 / sqrt(x),
    "pow": f.power,
    "hypot": lambda a, b: f.norm_root(a * a + b * b),
    "round": lambda x, decimals=0: f.nearest(x * 10.0**decimals) / 10.0**decimals,
    "ceil": lambda x: -f.floor(-x),
    "frac": lambda x: x - f.trunc(x),
    "clamp_min": f.clamp,
    "clamp_max": lambda x, high: f.clamp(x, None, high),
    "exp2": lambda x: f.exp(math.log(2) * x),
    "log2": lambda x: f.log(x) / math.log(2),
    "log10": lambda x: f.log(x) / math.log(10),
    "xlogy": lambda a, b: a * f.log(where(abs(a) <= 0.0, 1.0, b)),
    "logaddexp": lambda a, b: f.maximum(a, b) + f.softplus(-f.absolute(a - b)),
    "logit": lambda x, eps=None: f.log((p := f.clamp(x, eps, eps and 1 - eps)) / (1.0 - p)),
    "tan": lambda x: f.sin(x) / f.cos(x),
    "atan": lambda x: f.atan2(x, 1.0),
    # By halves, as exp(x) overflows before either of these does.
    "sinh": lambda x: (f.expm1(x / 2) - f.expm1(-x / 2)) * 0.5 * (f.exp(x / 2) + f.exp(-x / 2)),
    "cosh": lambda x: 0.5 * f.exp(x / 2) * f.exp(x / 2) + 0.5 * f.exp(-x / 2) * f.exp(-x / 2),
    "acosh": lambda x: f.log1p(x - 1.0 + sqrt(x - 1.0) * sqrt(x + 1.0)),
    "atanh": lambda x: 0.5 * (f.log1p(x) - f.log1p(-x)),
    "deg2rad": lambda x: math.pi / 180 * x,
    "rad2deg": lambda x: 180 / math.pi * x,
    "relu": lambda x: where(x <= 0.0, 0.0, x),
    "threshold": lambda x, limit, value: where(x <= limit, value, x),
    "leaky_relu": lambda x, slope=0.01: where(x > 0.0, x, slope * x),
    "_prelu_kernel": lambda x, slope: where(x > 0.0, x, slope * x),
    "hardshrink": lambda x, limit=0.5: where(abs(x) <= limit, 0.0, x),
    "softshrink": lambda x, limit=0.5: x - f.clamp(x, -limit, limit),
    "hardtanh": lambda x, low=-1.0, high=1.0: where(x <= low, low, where(x >= high, high, x)),
    "hardsigmoid": lambda x: f.clamp(x + 3.0, 0.0, 6.0) / 6.0,
    "hardswish": lambda x: x * f.clamp(x + 3.0, 0.0, 6.0) / 6.0,
    "celu": lambda x, alpha=1.0: f.elu(x, alpha, 1.0, 1 / alpha),
    "silu": lambda x: x * f.sigmoid(x),
    "mish": lambda x: x * f.tanh(f.softplus(x)),
    "softplus": lambda x, beta=1.0, limit=20.0: where(
        beta * x > limit, x, f.softplus(beta * x) / beta
    ),
    "log_sigmoid_forward": lambda x: -f.softplus(-x),
    "lt": lambda a, b: f.flag(a < b),
    "le": lambda a, b: f.flag(a <= b),
    "gt": lambda a, b: f.flag(a > b),
    "ge": lambda a, b: f.flag(a >= b),
    "eq": lambda a, b: f.flag(f.equal(a, b)),
    "ne": lambda a, b: 1.0 - f.flag(f.equal(a, b)),
    "isnan": lambda x: choose(f.flag(x <= x), 0.0, 1.0),
    "isinf": lambda x: f.flag(abs(x) >= math.inf),
    "nan_to_num": _nan_to_num,
    "logical_not": lambda x: 1.0 - f.nonzero(x),
    "logical_and": lambda a, b: f.nonzero(a) * f.nonzero(b),
    "logical_or": lambda a, b: f.nonzero(a) + f.nonzero(b),
    "logical_xor": lambda a, b: f.nonzero(a) - f.nonzero(b),
    "where": choose,
    "masked_fill": lambda x, mask, value: choose(mask, value, x),
    "copy": lambda old, new, non_blocking=False: new,
    "fill": lambda old, new: new,
    "zero": lambda old: 0.0,
    "clone": lambda x: x,
    "_to_copy": lambda x, non_blocking=False: x,
}
