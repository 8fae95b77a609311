"""The angle of IGSO(3), the heat kernel on SO(3) at time sigma^2, by inverting its distribution.

The angle's density is `w sin(w/2) exp(-w^2 / (2 sigma^2))`, folded into [0, pi]. Its Fourier
transform is known, so it has a cosine series on [0, L] for any L that holds its mass. Choosing
`L = min(pi, 7 sigma)` makes 16 terms enough for every sigma; L = pi gives the textbook series.
"""

from math import pi

from liefm.formulas import series
from liefm.formulas.functions import cos, exp, fitted, sin
from liefm.formulas.linalg import Vector
from liefm.formulas.scalar import Real, clamp, maximum, minimum, precision, where

_WIDTHS = 7.0
_TERMS = 16
_UNIFORM_FROM = 7.0  # beyond this sigma the density is uniform to float64 precision


def _cosine_series(sigma: Real) -> Vector:
    """a_1, a_2, ...: the density of `x = pi w / L` is `(1 + sum a_m cos(m x)) / pi`."""
    step = maximum(sigma, pi / _WIDTHS)  # sigma times the first frequency
    terms = []
    for m in range(1, _TERMS + 1):
        s = m * step
        # exp(-s^2/2) (cosh y - s^2 sinh(y) / y), in a form for small y and one that cannot overflow.
        y = 0.5 * s * sigma
        up, down = exp(y - 0.5 * s * s), exp(-y - 0.5 * s * s)
        odd = where(
            y < 1.0,
            exp(-0.5 * s * s) * fitted(series.stumpff(1), -minimum(y * y, 1.0), -1.0, 0.0),
            0.5 * (up - down) / maximum(y, 1.0),
        )
        terms.append(up + down - 2.0 * s * s * odd)
    return terms


def _clenshaw(terms: Vector, cosine: Real) -> tuple[Real, Real]:
    last: Real = 0.0
    before: Real = 0.0
    for term in reversed(terms):
        last, before = 2.0 * cosine * last + (term - before), last
    return last, before


def angle(quantile: Real, sigma: Real) -> Real:
    density = _cosine_series(minimum(sigma, _UNIFORM_FROM))
    integral = [a * (1 / m) for m, a in enumerate(density, 1)]

    def excess(x: Real) -> Real:
        return x + sin(x) * _clenshaw(integral, cos(x))[0] - pi * quantile

    # Bisection, whose first step is at x = pi/2, and then Newton's method inside the bracket.
    x = where(pi / 2 + _clenshaw(integral, 0.0)[0] < pi * quantile, 0.75 * pi, 0.25 * pi)
    width = pi / 8
    for _ in range(7):
        x = x + where(excess(x) < 0.0, width, -width)
        width /= 2
    low, high = x - 2 * width, x + 2 * width
    for _ in range(2 if precision(x).bits == 32 else 4):
        last, before = _clenshaw(density, cos(x))
        x = clamp(x - excess(x) / maximum(1.0 + cos(x) * last - before, 1e-12), low, high)
    return x * minimum(1.0, sigma * (_WIDTHS / pi))
