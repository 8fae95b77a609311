"""Elementary functions from arithmetic alone, so that every back end computes the same thing."""

from math import factorial, log, pi
from math import sqrt as root

from liefm.formulas import series
from liefm.formulas.scalar import (
    Real,
    clamp,
    detach,
    exponent,
    fma,
    maximum,
    minimum,
    power_of_two,
    precision,
    primitive,
    require,
    sqrt,
    where,
)

# Each constant as a head with trailing zeros, whose small multiples are exact, and the rest.
_PI = (3.140625, 9.67502593994140625e-4, 1.5099579909783765e-7)
_LN2 = (0.693359375, -2.1219444005469057e-4)

# Below this |q| the closed forms of the Stumpff functions cancel, and the series take over.
SERIES_RANGE = 2.0


def _polynomial_slope(x: Real, coefficients: tuple[float, ...]) -> list[Real]:
    return [polynomial(x, tuple(n * a for n, a in enumerate(coefficients))[1:])]


@primitive(_polynomial_slope)
def polynomial(x: Real, coefficients: tuple[float, ...]) -> Real:
    # On a GPU each pair costs one more instruction, which float32 kernels cannot always spare.
    if len(coefficients) < (12 if precision(x).bits == 32 else 9):
        return _by_horner(x, coefficients)
    # Each of Horner's steps waits for the one before it, so taking terms in pairs halves the wait.
    # Pairing neighbours, and not all even and all odd terms, keeps an alternating series accurate.
    total: Real = 0.0
    for n in reversed(range(1, len(coefficients), 2)):
        total = total * (x * x) + _by_horner(x, coefficients[n : n + 2])
    return coefficients[0] + x * total


def _by_horner(x: Real, coefficients: tuple[float, ...]) -> Real:
    total: Real = 0.0
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def coefficients(f: series.Series, x: Real, low: float, high: float) -> tuple[float, ...]:
    return series.fit(f, low, high, precision(x).eps)


def fitted(f: series.Series, x: Real, low: float, high: float) -> Real:
    """f(x) for x in [low, high], to the working precision."""
    return polynomial(x, coefficients(f, x, low, high))


def _nearest_integer(x: Real) -> Real:
    shift = 1.5 / precision(x).eps
    return (x + shift) - shift


def _reduce(x: Real, parts: tuple[float, ...]) -> tuple[Real, Real]:
    """(k, r) with `x = k c + r` and |r| about c/2 at most, where c is the sum of the parts."""
    k = _nearest_integer(x * (1 / sum(parts)))
    for part in parts:
        x = x - k * part
    return k, x


def _half_turns(x: Real) -> tuple[Real, Real]:
    """(sign, r) with `sin x = sign sin r` and `cos x = sign cos r`."""
    k, r = _reduce(x, _PI)
    odd = k - 2.0 * _nearest_integer(0.5 * k)
    # The clamp acts only once x is too large to name an angle. It keeps sin^2 + cos^2 = 1.
    return where(abs(odd) > 0.5, -1.0, 1.0), clamp(r, -1.6, 1.6)


def require_angle(x: Real) -> None:
    """Past this size, taking whole turns out of an angle would cost its last digits."""
    require(abs(x) < (2e5 if precision(x).bits == 32 else 1e12))


def require_squared_angle(q: Real) -> None:
    """An angle that is a square root has been rounded, by 0.002 rad in float32 at this limit."""
    require(q < (2e4 if precision(q).bits == 32 else 2e9) ** 2)


def leading_digits(x: Real, dropped: int) -> Real:
    """x without its last bits, and with no derivative. A fused multiply-add cannot change it."""
    shifted = 2.0**dropped * x
    return detach((x + shifted) - shifted)


def _sin_slope(x: Real) -> list[Real]:
    return [cos(x)]


@primitive(_sin_slope)
def sin(x: Real) -> Real:
    sign, r = _half_turns(x)
    tail = polynomial(r * r, coefficients(series.stumpff(1), r, 0.0, 2.56)[1:])
    return sign * (r + r * (r * r) * tail)


@primitive(lambda x: [-sin(x)])
def cos(x: Real) -> Real:
    sign, r = _half_turns(x)
    return sign * fitted(series.stumpff(0), r * r, 0.0, 2.56)


def exp_limit(x: Real) -> float:
    """The largest argument that `exp` takes."""
    return log(precision(x).huge)


def _exp_slope(x: Real) -> list[Real]:
    return [exp(x)]


@primitive(_exp_slope)
def exp(x: Real) -> Real:
    k, r = _reduce(clamp(x, -exp_limit(x), exp_limit(x)), _LN2)
    return fitted(series.exp, r, -0.35, 0.35) * power_of_two(k)


@primitive(lambda x: [1.0 / x])
def ln(x: Real) -> Real:
    k = exponent(x * root(2))
    m = x * power_of_two(-k)
    t = (m - 1.0) / (m + 1.0)
    return k * log(2) + 2.0 * t * fitted(series.atanc, -t * t, -0.03, 0.0)


@primitive(lambda y, x: [x / (x * x + y * y), -y / (x * x + y * y)])
def atan2(y: Real, x: Real) -> Real:
    """The angle of (x, y), which is not (0, 0)."""
    small, large = minimum(abs(x), abs(y)), maximum(abs(x), abs(y))
    diagonal = small > (root(2) - 1) * large
    t = where(diagonal, small - large, small) / where(diagonal, small + large, large)
    angle = where(diagonal, pi / 4, 0.0) + t * fitted(series.atanc, t * t, 0.0, 0.172)
    angle = where(abs(y) > abs(x), pi / 2 - angle, angle)
    angle = where(x < 0.0, pi - angle, angle)
    return where(y < 0.0, -angle, angle)


@primitive(lambda a, b, c, d: [b, a, -d, -c])
def product_difference(a: Real, b: Real, c: Real, d: Real) -> Real:
    """`a b - c d` without cancellation, by Kahan's method."""
    rounded = c * d
    return fma(a, b, -rounded) + fma(-c, d, rounded)


def kinked_sqrt(q: Real) -> Real:
    """`sqrt(q)`, with derivative 0 at 0, as a norm has."""
    return where(q > 0.0, sqrt(where(q > 0.0, q, 1.0)), 0.0)


def stumpff_slope(q: Real, k: int, signed: bool) -> Real:
    return 0.5 * (k * stumpff(q, k + 2, signed) - stumpff(q, k + 1, signed))


@primitive(lambda q, k, signed: [stumpff_slope(q, k, signed)])
def stumpff(q: Real, k: int, signed: bool) -> Real:
    """`c_k(q)`: `cos t`, `sin t / t`, `(1 - cos t) / t^2`, ... of `t = sqrt q`, smooth through 0.

    With `signed`, q may be negative, which gives the hyperbolic functions.
    """
    size = abs(q) if signed else q
    small = size < SERIES_RANGE
    t = sqrt(where(small, 1.0, size))
    closed = sin(t) if k % 2 else cos(t)
    if signed:
        up = exp(where(q < 0.0, t, 0.0))
        closed = where(q < 0.0, 0.5 * (up - 1.0 / up if k % 2 else up + 1.0 / up), closed)
    if k % 2:
        closed = closed / t
    for j in range(k % 2, k, 2):
        closed = (1 / factorial(j) - closed) / where(small, 1.0, q)
    low = -SERIES_RANGE if signed else 0.0
    return where(small, fitted(series.stumpff(k), where(small, q, 0.0), low, SERIES_RANGE), closed)


def angle_over_sine(cosine: Real, sine_squared: Real) -> Real:
    """`t / sin t` for t in [0, pi), smooth at 0. `sine_squared` is read only for t above pi/3."""
    near = cosine > 0.5
    sine = sqrt(where(near, 1.0, sine_squared))
    return where(near, _near_zero(cosine - 1.0), atan2(sine, cosine) / sine)


def distance_over_sinh(excess: Real) -> Real:
    """`t / sinh t` where `cosh t = 1 + excess`, smooth at 0."""
    near = excess < 0.5
    far = where(near, 1.0, excess)
    sinh = sqrt(far) * sqrt(far + 2.0)
    return where(near, _near_zero(excess), ln(far + 1.0 + sinh) / sinh)


def _near_zero(excess: Real) -> Real:
    return fitted(series.angle_over_sine, where(abs(excess) <= 0.5, excess, 0.0), -0.5, 0.5)
