"""Right Jacobians where `ad^3 = -q ad`, as in SO(3) and SL(2). Each is `I + a ad + b ad^2`."""

from liefm.formulas.functions import exp_limit, require_squared_angle, stumpff, stumpff_slope
from liefm.formulas.linalg import Matrix, matmul
from liefm.formulas.scalar import Real, require


def quadratic(m: Matrix, a: Real, b: Real, diagonal: Real = 1.0) -> Matrix:
    """`diagonal I + a m + b m^2`."""
    return [
        [diagonal * float(i == j) + a * m[i][j] + b * x for j, x in enumerate(row)]
        for i, row in enumerate(matmul(m, m))
    ]


def _require_range(q: Real, signed: bool) -> None:
    require_squared_angle(q)
    if signed:
        require(q > -(exp_limit(q) ** 2))


def of_exp(q: Real, signed: bool = False) -> tuple[Real, Real]:
    """(a, b) for `(1 - exp(-ad)) / ad`."""
    _require_range(q, signed)
    return -stumpff(q, 2, signed), stumpff(q, 3, signed)


def of_log(q: Real, signed: bool = False) -> tuple[Real, Real]:
    """(a, b) for its inverse: b is `(1 - (t/2) cot(t/2)) / t^2` with `t^2 = q`."""
    _require_range(0.25 * q if signed else q, signed)
    c1, c2, c3 = (stumpff(0.25 * q, k, signed) for k in (1, 2, 3))
    return 0.5, 0.25 * (c2 - c3) / c1


def slopes_of_exp(q: Real) -> tuple[Real, Real]:
    """The derivatives of `of_exp` in q."""
    return -stumpff_slope(q, 2, False), stumpff_slope(q, 3, False)


def slopes_of_log(q: Real) -> tuple[Real, Real]:
    d1, d2, d3 = (stumpff_slope(0.25 * q, k, False) for k in (1, 2, 3))
    return 0.0, (0.0625 * (d2 - d3) - 0.25 * of_log(q)[1] * d1) / stumpff(0.25 * q, 1, False)
