"""Power series in 60-digit arithmetic, and the polynomials that stand in for them in a kernel."""

from collections.abc import Callable
from decimal import Decimal, localcontext
from functools import cache
from math import factorial

Series = Callable[[Decimal], Decimal]

_DIGITS = 60
_NODES = 40
_PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494")


def _sum(first: Decimal, ratio: Callable[[int], Decimal]) -> Decimal:
    total = term = first
    n = 1
    while abs(term) > Decimal("1e-50"):
        term *= ratio(n)
        total += term
        n += 1
    return total


@cache
def stumpff(k: int) -> Series:
    """`c_k(q)`, the sum of `(-q)^n / (k + 2n)!`."""
    first = factorial(k)
    return lambda q: _sum(Decimal(1) / first, lambda n: -q / ((k + 2 * n) * (k + 2 * n - 1)))


def exp(x: Decimal) -> Decimal:
    return x.exp()


def atanc(z: Decimal) -> Decimal:
    """`atan(sqrt z) / sqrt z`, by Euler's series, which holds for all z > -1/2."""
    return _sum(1 / (1 + z), lambda n: z / (1 + z) * (2 * n) / (2 * n + 1))


def angle_over_sine(e: Decimal) -> Decimal:
    """`t / sin t` where `cos t = 1 + e`, continued to `t / sinh t` for e > 0."""
    return 2 / (2 + e) * atanc(-e / (2 + e))


def angle_over_sine_about_half(e: Decimal) -> Decimal:
    """`t / sin t` where `cos t = 1/2 + e`."""
    return angle_over_sine(e - Decimal("0.5"))


def inverse_jacobian(q: Decimal) -> Decimal:
    """`(1 - (t/2) cot(t/2)) / t^2` where `q = t^2`."""
    return (stumpff(3)(q) - 2 * stumpff(4)(q)) / (2 * stumpff(2)(q))


@cache
def fit(f: Series, low: float, high: float, eps: float) -> tuple[float, ...]:
    """Coefficients, constant first, of a polynomial exact at 0 and within `eps` of f and f'.

    It is the truncated Chebyshev series of `(f(x) - f(0)) / x` on [low, high].
    """
    with localcontext(prec=_DIGITS):
        middle, radius = (Decimal(high) + Decimal(low)) / 2, (Decimal(high) - Decimal(low)) / 2
        nodes = [stumpff(0)((_PI * (2 * j + 1) / (2 * _NODES)) ** 2) for j in range(_NODES)]
        constant = f(Decimal(0))
        values = [(f(x) - constant) / x for x in (middle + radius * u for u in nodes)]

        # T_n and T_(n-1), both at the nodes and as polynomials in x.
        at, at_before = [Decimal(1)] * _NODES, nodes
        poly, poly_before = [Decimal(1)], [-middle / radius, 1 / radius]
        total: list[Decimal] = []
        for n in range(_NODES):
            weight = sum(v * t for v, t in zip(values, at, strict=True)) * (2 if n else 1)
            weight = Decimal(weight) / _NODES
            if n > 1 and abs(weight) * n * n < Decimal(eps) * abs(constant):
                return (float(constant), *map(float, total))
            total = [a + weight * b for a, b in zip([*total, Decimal(0)], poly, strict=True)]
            at, at_before = (
                [2 * u * a - b for u, a, b in zip(nodes, at, at_before, strict=True)],
                at,
            )
            padded = [*poly_before, Decimal(0), Decimal(0)]
            terms = zip([Decimal(0), *poly], [*poly, Decimal(0)], padded, strict=False)
            poly, poly_before = [2 * (up - middle * p) / radius - b for up, p, b in terms], poly
    raise ValueError(f"no polynomial of degree {_NODES} fits {f.__name__} on [{low}, {high}]")
