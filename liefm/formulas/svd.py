"""The singular value decomposition of a small square matrix, by two-sided Jacobi rotations."""

from itertools import combinations

from liefm.formulas.linalg import (
    Matrix,
    Vector,
    add,
    balancing_factor,
    entries,
    scale,
    scaled,
    select,
    subtract,
    transpose,
)
from liefm.formulas.scalar import Real, precision, require, sqrt, where

# For each size, in float32 and in float64. A kernel cannot stop when it has converged.
_SWEEPS = {1: (0, 0), 2: (1, 1), 3: (5, 6), 4: (6, 8)}
LARGEST = max(_SWEEPS)


def _tangent_of_half(y: Real, x: Real, negligible: Real) -> Real:
    """`tan(a / 2)` for the a within a quarter turn that has `tan a = y / x`."""
    turns = abs(y) > negligible
    size = sqrt(x * x + y * y)
    return where(turns, y, 0.0) / where(turns, x + where(x < 0.0, -size, size), 1.0)


def _turn(rows: list[Vector], i: int, j: int, cos: Real, sin: Real) -> None:
    a, b = rows[i], rows[j]
    rows[i], rows[j] = add(scale(cos, a), scale(sin, b)), subtract(scale(cos, b), scale(sin, a))


def _clear(m: Matrix, left: list[Vector], right: list[Vector], i: int, j: int) -> Matrix:
    """m with its entries (i, j) and (j, i) turned to 0. The turns are added to the axes.

    A 2 x 2 block is a scaled rotation plus a scaled reflection. Its axes lie at half the sum and
    half the difference of their angles.
    """
    a, b, c, d = m[i][i], m[i][j], m[j][i], m[j][j]
    eps = precision(a).eps
    negligible = eps / 4 * (abs(a) + abs(d)) + eps * eps
    p, q = _tangent_of_half(c - b, a + d, negligible), _tangent_of_half(c + b, a - d, negligible)
    unit = 1.0 / sqrt((1.0 + p * p) * (1.0 + q * q))
    for axes, sign in ((left, p), (right, -p)):
        rows, cos, sin = list(m), unit * (1.0 - sign * q), unit * (q + sign)
        _turn(rows, i, j, cos, sin)
        _turn(axes, i, j, cos, sin)
        m = transpose(rows)
    return [[0.0 if {r, k} == {i, j} else x for k, x in enumerate(row)] for r, row in enumerate(m)]


def svd(m: Matrix) -> tuple[Matrix, Vector, Matrix]:
    """Orthogonal U and V and descending s >= 0, with `m = U diag(s) V^T`."""
    n, factor = len(m), balancing_factor(entries(m))
    m, eps = scaled(factor, m), precision(factor).eps
    left: list[Vector] = [[float(i == j) for j in range(n)] for i in range(n)]
    right, pairs = list(left), list(combinations(range(n), 2))
    for i, j in pairs * _SWEEPS[n][precision(factor).bits == 64]:
        m = _clear(m, left, right, i, j)
    require(*(abs(m[i][j]) + abs(m[j][i]) < 1e3 * eps for i, j in pairs[:-1]))
    terms: list[Vector] = [
        [abs(m[i][i]) / factor, *scale(where(m[i][i] < 0.0, -1.0, 1.0), left[i]), *right[i]]
        for i in range(n)
    ]
    for i, j in pairs:
        a, b = terms[i], terms[j]
        terms[i], terms[j] = select(a[0] < b[0], b, a), select(a[0] < b[0], a, b)
    rows = transpose(terms)
    return rows[1 : n + 1], rows[0], rows[n + 1 :]
