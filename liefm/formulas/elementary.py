"""Elementary functions on their whole range, for the bodies of fused functions.

Those in `functions.py` hold only on the ranges that the formulas need. These follow
PyTorch at NaN, at infinity, and in the derivative that they choose at a kink. A truth value is
the number 0 or 1.
"""

import math
from decimal import Decimal
from typing import Any

from liefm.formulas import functions, series
from liefm.formulas.scalar import (
    Real,
    Scalar,
    both,
    finite,
    precision,
    primitive,
    sqrt,
    where,
)


def flag(condition: Real) -> Real:
    return where(condition, 1.0, 0.0)


def equal(a: Real, b: Real) -> Real:
    return both(a <= b, b <= a)


def nonzero(x: Real) -> Real:
    if not isinstance(x, Scalar):
        return float(x != 0)
    is_flag = x.op == "where" and x is flag(x.args[0])
    return x if is_flag else where(abs(x) <= 0.0, 0.0, 1.0)


def keeping_nan(x: Real, result: Real) -> Real:
    return where(x <= x, result, x)


def _with_sign_of(x: Real, size: Real) -> Real:
    return where(x < 0.0, -size, size)


def is_negative(x: Real) -> Real:
    """True for -0 too."""
    return 1.0 / x + x < 0.0


def sign(x: Real) -> Real:
    return where(x < 0.0, -1.0, flag(x > 0.0))


@primitive(lambda x: [sign(x)])
def absolute(x: Real) -> Real:
    return abs(x)


def maximum(a: Real, b: Real) -> Real:
    return where(a < b, b, where(b < a, a, 0.5 * a + 0.5 * b))


def minimum(a: Real, b: Real) -> Real:
    return -maximum(-a, -b)


def clamp(x: Real, low: Real | None = None, high: Real | None = None) -> Real:
    x = x if low is None else where(x < low, low, x)
    return x if high is None else where(x > high, high, x)


def norm_root(q: Real) -> Real:
    """`sqrt(q)`, with derivative 0 at 0."""
    return where(q <= 0.0, 0.0, sqrt(where(q <= 0.0, 1.0, q)))


@primitive(lambda x: ())
def nearest(x: Real) -> Real:
    """Every number from 1 / eps up is whole, so adding that rounds to even."""
    whole = 1.0 / precision(x).eps
    return where(abs(x) < whole, _with_sign_of(x, (abs(x) + whole) - whole), x)


def floor(x: Real) -> Real:
    return nearest(x) - flag(nearest(x) > x)


def trunc(x: Real) -> Real:
    return _with_sign_of(x, floor(abs(x)))


def _exp_slope(x: Real) -> list[Real]:
    return [exp(x)]


@primitive(_exp_slope)
def exp(x: Real) -> Real:
    inside = abs(x) <= functions.exp_limit(x)
    y = functions.exp(where(inside, x, 0.5 * x))
    return where(inside, y, keeping_nan(x, y * y))


@primitive(_exp_slope)
def expm1(x: Real) -> Real:
    tail = functions.polynomial(x, functions.coefficients(series.exp, x, -0.7, 0.7)[1:])
    return where(abs(x) < 0.7, x * tail, exp(x) - 1.0)


@primitive(lambda x: [1.0 / x])
def log(x: Real) -> Real:
    tiny, huge = x < 1e-30, x > 1e30
    y = functions.ln(x * where(tiny, 2.0**60, where(huge, 2.0**-60, 1.0)))
    y = y + where(tiny, -60 * math.log(2), where(huge, 60 * math.log(2), 0.0))
    return where(x > 0.0, where(x < math.inf, y, x), where(x >= 0.0, -math.inf, math.nan))


@primitive(lambda x: [1.0 / (1.0 + x)])
def log1p(x: Real) -> Real:
    rounded = 1.0 + x
    lost = (x - (rounded - 1.0)) / rounded
    return log(rounded) + where(finite(lost), lost, 0.0)


def _pow_slopes(x: Real, y: Real) -> list[Real]:
    return [
        where(abs(y) <= 0.0, 0.0, y * real_power(x, y - 1.0)),
        where(both(abs(x) <= 0.0, y >= 0.0), 0.0, real_power(x, y) * log(x)),
    ]


@primitive(_pow_slopes)
def real_power(x: Real, y: Real) -> Real:
    whole, even = equal(nearest(y), y), equal(nearest(0.5 * y), 0.5 * y)
    sign_if_negative = where(even, 1.0, where(whole, -1.0, math.nan))
    return where(abs(y) <= 0.0, 1.0, exp(y * log(abs(x))) * where(x < 0.0, sign_if_negative, 1.0))


def power(x: Any, y: Any) -> Real:
    if isinstance(y, Scalar) and y.op == "constant":
        y = y.args[0]
    if isinstance(y, Scalar) or abs(y) > 64 or (y % 1 and abs(y) != 0.5):
        tape = (x if isinstance(x, Scalar) else y).tape
        return real_power(tape.apply("add", x, 0.0), tape.apply("add", y, 0.0))
    if y < 0:
        return 1.0 / power(x, -y)
    if y <= 1:
        return 1.0 if y == 0 else x if y == 1 else sqrt(x)
    half = power(x, y // 2)
    return half * half * (x if y % 2 else 1.0)


def _of_angle(x: Real, result: Real) -> Real:
    """Past this size, taking whole turns out of an angle would cost its last digits."""
    return where(abs(x) < (2e5 if precision(x).bits == 32 else 1e12), result, math.nan)


def _sin_slope(x: Real) -> list[Real]:
    return [cos(x)]


@primitive(_sin_slope)
def sin(x: Real) -> Real:
    return _of_angle(x, functions.sin(x))


@primitive(lambda x: [-sin(x)])
def cos(x: Real) -> Real:
    return _of_angle(x, functions.cos(x))


def atan2(y: Real, x: Real) -> Real:
    size = abs(x) + abs(y)
    angle = functions.atan2(where(size <= 0.0, 0.0, y), where(size <= 0.0, 1.0, x))
    return keeping_nan(size, angle)


def _other_side(x: Real) -> Real:
    return sqrt((1.0 - x) * (1.0 + x))


@primitive(lambda x: [1.0 / _other_side(x)])
def asin(x: Real) -> Real:
    return atan2(x, _other_side(x))


@primitive(lambda x: [-1.0 / _other_side(x)])
def acos(x: Real) -> Real:
    return atan2(_other_side(x), x)


def _tanh_slope(x: Real) -> list[Real]:
    return [1.0 - tanh(x) * tanh(x)]


@primitive(_tanh_slope)
def tanh(x: Real) -> Real:
    shrunk = expm1(-2.0 * abs(x))
    return _with_sign_of(x, -shrunk / (shrunk + 2.0))


@primitive(lambda x: [1.0 / sqrt(x * x + 1.0)])
def asinh(x: Real) -> Real:
    a, large = abs(x), abs(x) > 1e9
    y = log1p(where(large, a - 1.0, a + a * a / (1.0 + sqrt(1.0 + a * a))))
    return _with_sign_of(x, y + where(large, math.log(2), 0.0))


def _sigmoid_slope(x: Real) -> list[Real]:
    return [sigmoid(x) * sigmoid(-x)]


@primitive(_sigmoid_slope)
def sigmoid(x: Real) -> Real:
    small = exp(-abs(x))
    return where(x < 0.0, small, 1.0) / (1.0 + small)


@primitive(lambda x: [sigmoid(x)])
def softplus(x: Real) -> Real:
    return clamp(x, 0.0) + log1p(exp(-abs(x)))


def _scaled_erfc(t: Decimal) -> Decimal:
    """`exp(x^2) erfc(x)` at `x = 4t / (1 - t)`, which a polynomial in t fits well."""
    x = 4 * t / (1 - t)
    total, term = Decimal(0), x
    for n in range(1, 250):
        total, term = total + term, term * 2 * x * x / (2 * n + 1)
    return (x * x).exp() - total * Decimal("1.1283791670955125738961589031215451716881012586580")


@primitive(lambda x: [2 / math.sqrt(math.pi) * exp(-x * x)])
def erf(x: Real) -> Real:
    a = clamp(abs(x), None, 6.0)
    t, shrunk = a / (a + 4.0), expm1(-a * a)
    tail = functions.polynomial(t, functions.coefficients(_scaled_erfc, t, 0.0, 0.6)[1:])
    return _with_sign_of(x, -shrunk - (shrunk + 1.0) * t * tail)


def gelu(x: Real, approximate: str = "none") -> Real:
    if approximate == "tanh":
        return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    return 0.5 * x * (1.0 + erf(math.sqrt(0.5) * x))


def elu(x: Real, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Real:
    return scale * where(x > 0.0, x, alpha * expm1(input_scale * where(x > 0.0, 0.0, x)))


def sinc(x: Real) -> Real:
    return _of_angle(x, functions.stumpff(math.pi**2 * x * x, 1, False))


def huber(error: Real, delta: float) -> Real:
    return where(abs(error) < delta, 0.5 * error * error, delta * (absolute(error) - 0.5 * delta))
