"""Quaternions (w, x, y, z), and the 4 x 4 matrix that links them to 3 x 3 matrices."""

from liefm.formulas import series
from liefm.formulas.functions import coefficients, polynomial
from liefm.formulas.linalg import Matrix, Vector, add, cross, dot, scale, scaled, select, trace
from liefm.formulas.scalar import Real, precision, sqrt, where


def product(p: Vector, q: Vector) -> Vector:
    """Hamilton's."""
    vector = add(add(scale(p[0], q[1:]), scale(q[0], p[1:])), cross(p[1:], q[1:]))
    return [p[0] * q[0] - dot(p[1:], q[1:]), *vector]


def to_rotation_vector(q: Vector) -> Vector:
    """`4 atan|p| p / |p|` of the modified Rodrigues parameters p: smooth from 0 to pi.

    q may have either sign, and any moderate length.
    """
    w, length = q[0], sqrt(dot(q, q))
    p = [u / (w + where(w < 0.0, -length, length)) for u in q[1:]]
    z = dot(p, p)
    # The leading 1 of atan|p| / |p| is added last, which saves a rounding near pi.
    excess = z * polynomial(z, coefficients(series.atanc, z, 0.0, 1.0)[1:])
    return [4.0 * (u + u * excess) for u in p]


def to_scaled_matrix(q: Vector) -> Matrix:
    """The matrix of `x -> q x q*`: q's rotation, times its squared length."""
    w, x, y, z = q
    return [
        [(w * w + x * x) - (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
        [2 * (x * y + w * z), (w * w + y * y) - (x * x + z * z), 2 * (y * z - w * x)],
        [2 * (x * z - w * y), 2 * (y * z + w * x), (w * w + z * z) - (x * x + y * y)],
    ]


def to_matrix(q: Vector) -> Matrix:
    """The rotation of a quaternion of any moderate length."""
    w, x, y, z = q
    return scaled(1.0 / ((w * w + x * x) + (y * y + z * z)), to_scaled_matrix(q))


def davenport(m: Matrix, shift: Real) -> Matrix:
    """The symmetric K with `q' K q = shift + <m, to_matrix(q)>` for unit q.

    For a rotation, with shift 1, it is `4 q q'`.
    """
    (a, b, c), (d, e, f), (g, h, i) = m
    return [
        [(shift + i) + (a + e), h - f, c - g, d - b],
        [h - f, (shift - i) + (a - e), b + d, c + g],
        [c - g, b + d, (shift - i) - (a - e), f + h],
        [d - b, c + g, f + h, (shift + i) - (a + e)],
    ]


def pivot_row(k: Matrix) -> Vector:
    """The row with the largest diagonal entry: of `q q'`, the best-conditioned multiple of q."""

    def larger(a: tuple[Real, Vector], b: tuple[Real, Vector]) -> tuple[Real, Vector]:
        first = a[0] >= b[0]
        return where(first, a[0], b[0]), select(first, a[1], b[1])

    w, x, y, z = ((row[i], row) for i, row in enumerate(k))
    return larger(larger(w, x), larger(y, z))[1]


def from_matrix(g: Matrix) -> Vector:
    """A multiple of the quaternion of g, of either sign and of length 2 to 4."""
    return pivot_row(davenport(g, 1.0))


def dominant_eigenvector(k: Matrix) -> Vector:
    """A multiple of the top eigenvector of a positive semi-definite K, by repeated squaring.

    n squarings separate eigenvalues that differ by a relative 2^-n, with no branch and no root.
    """
    for n in range(20 if precision(k[0][0]).bits == 32 else 40):
        if n % 4 == 0:
            k = [scale(1.0 / trace(k), row) for row in k]
        k = [[dot(a, b) for b in k] for a in k]
    return scale(1.0 / trace(k), pivot_row(k))
