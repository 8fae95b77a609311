"""Small vectors and matrices, as lists of scalars and lists of rows."""

from collections.abc import Sequence
from functools import reduce

from liefm.formulas.functions import leading_digits, product_difference
from liefm.formulas.scalar import (
    Real,
    exponent,
    maximum,
    minimum,
    power_of_two,
    precision,
    require,
    sqrt,
    where,
)

Vector = Sequence[Real]
Matrix = Sequence[Vector]


def add(u: Vector, v: Vector) -> Vector:
    return [a + b for a, b in zip(u, v, strict=True)]


def subtract(u: Vector, v: Vector) -> Vector:
    return [a - b for a, b in zip(u, v, strict=True)]


def scale(s: Real, v: Vector) -> Vector:
    return [s * a for a in v]


def select(condition: Real, u: Vector, v: Vector) -> Vector:
    return [where(condition, a, b) for a, b in zip(u, v, strict=True)]


def dot(u: Vector, v: Vector) -> Real:
    return sum(a * b for a, b in zip(u, v, strict=True))


def cross(u: Vector, v: Vector) -> Vector:
    return [u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]


def exact_cross(u: Vector, v: Vector) -> Vector:
    """A cross product that keeps its digits for nearly parallel vectors."""
    return [product_difference(u[i], v[j], u[j], v[i]) for i, j in ((1, 2), (2, 0), (0, 1))]


def balancing_factor(v: Vector) -> Real:
    """The power of two that brings the largest entry near 1, so that squares stay in range."""
    largest = reduce(maximum, map(abs, v))
    largest = where(largest > 0.0, minimum(largest, precision(largest).huge), 1.0)
    return power_of_two(-exponent(largest))


def balanced(v: Vector) -> Vector:
    return scale(balancing_factor(v), v)


def unit(v: Vector) -> Vector:
    """The direction of a vector of any size but 0."""
    v = balanced(v)
    require(dot(v, v) > 0.0)
    return scale(1.0 / sqrt(dot(v, v)), v)


def transpose(m: Matrix) -> Matrix:
    return [list(column) for column in zip(*m, strict=True)]


def scaled(s: Real, m: Matrix) -> Matrix:
    return [scale(s, row) for row in m]


def skew(v: Vector) -> Matrix:
    """The matrix of `cross(v, .)`."""
    x, y, z = v
    return [[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]]


def block_triangular(a: Matrix, b: Matrix, d: Matrix) -> Matrix:
    """[[a, b], [0, d]]."""
    top = [[*left, *right] for left, right in zip(a, b, strict=True)]
    return [*top, *([*[0.0] * len(a), *row] for row in d)]


def matvec(m: Matrix, v: Vector) -> Vector:
    return [dot(row, v) for row in m]


def matmul(a: Matrix, b: Matrix) -> Matrix:
    return [matvec(transpose(b), row) for row in a]


def trace(m: Matrix) -> Real:
    return sum(row[i] for i, row in enumerate(m))


def determinant(m: Matrix) -> Real:
    if len(m) == 2:
        return product_difference(m[0][0], m[1][1], m[0][1], m[1][0])
    return dot(m[0], cross(m[1], m[2]))


def solve(m: Matrix, v: Vector) -> Vector:
    """By elimination with no pivoting, for a matrix whose leading blocks are far from singular."""
    if not v:
        return []
    row = scale(1.0 / m[0][0], [*m[0][1:], v[0]])
    rest = [subtract([*r[1:], x], scale(r[0], row)) for r, x in zip(m[1:], v[1:], strict=True)]
    tail = solve([r[:-1] for r in rest], [r[-1] for r in rest])
    return [row[-1] - dot(row[:-1], tail), *tail]


def solve_packed(equations: Vector, n: int) -> Vector:
    """`solve`, where the vector and then the matrix's rows stand in one list."""
    return solve([equations[n * i : n * (i + 1)] for i in range(1, n + 1)], equations[:n])


def cofactors(m: Matrix) -> Matrix:
    """Those of a 3 x 3 matrix. They keep their digits near rank 1, on any hardware, since the
    entries' leading halves multiply exactly."""
    half = precision(*entries(m)).mantissa // 2 + 1
    high = [[leading_digits(x, half) for x in row] for row in m]
    low = [subtract(a, b) for a, b in zip(m, high, strict=True)]
    return [
        add(cross(high[i], high[j]), add(cross(high[i], low[j]), cross(low[i], m[j])))
        for i, j in ((1, 2), (2, 0), (0, 1))
    ]


def squared_norm(m: Matrix) -> Real:
    return dot(entries(m), entries(m))


def entries(m: Matrix) -> Vector:
    return [x for row in m for x in row]


def flattened(value: Matrix | Vector | Real) -> Vector:
    return (
        [x for part in value for x in flattened(part)] if isinstance(value, Sequence) else [value]
    )
