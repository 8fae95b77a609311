"""Determinants, solutions and Cholesky factors of any small matrix, with no branch."""

from liefm.formulas import linalg
from liefm.formulas.linalg import Matrix, Vector, dot, scale, select, subtract
from liefm.formulas.scalar import Real, sqrt, where


def _eliminate(rows: list[Vector]) -> Real:
    """Makes the leading square upper triangular, with partial pivoting, and gives its determinant."""
    product: Real = 1.0
    for i in range(len(rows)):
        for j in range(i + 1, len(rows)):
            a, b = rows[i], rows[j]
            swap = abs(b[i]) > abs(a[i])
            rows[i], rows[j] = select(swap, b, a), select(swap, a, b)
            product = where(swap, -product, product)
        pivot = rows[i][i]
        product, inverse = product * pivot, 1.0 / where(abs(pivot) <= 0.0, 1.0, pivot)
        for j in range(i + 1, len(rows)):
            rows[j] = subtract(rows[j], scale(rows[j][i] * inverse, rows[i]))
    return product


def determinant(m: Matrix) -> Real:
    if len(m) == 3:
        return dot(m[0], linalg.exact_cross(m[1], m[2]))
    return linalg.determinant(m) if len(m) == 2 else _eliminate(list(m))


def solution(a: Matrix, b: Matrix) -> Matrix:
    """The x for which `a x = b`."""
    rows: list[Vector] = [[*left, *right] for left, right in zip(a, b, strict=True)]
    _eliminate(rows)
    n, x = len(rows), list[Vector]()
    for i in reversed(range(n)):
        rest = rows[i][n:]
        for weight, known in zip(rows[i][i + 1 : n], x, strict=True):
            rest = subtract(rest, scale(weight, known))
        x.insert(0, scale(1.0 / rows[i][i], rest))
    return x


def cholesky(a: Matrix) -> Matrix:
    """The lower factor, from a's lower triangle."""
    factor: list[list[Real]] = [[0.0] * len(a) for _ in a]
    for i, row in enumerate(factor):
        for j in range(i + 1):
            rest = a[i][j] - dot(row[:j], factor[j][:j])
            row[j] = sqrt(rest) if i == j else rest / factor[j][j]
    return factor
