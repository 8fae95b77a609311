"""Rotations of space. Coordinates are the rotation vector."""

from math import sqrt as root

from liefm.formulas import euler, igso3, quaternion
from liefm.formulas.family import op
from liefm.formulas.functions import (
    atan2,
    kinked_sqrt,
    require_squared_angle,
    stumpff,
)
from liefm.formulas.group import group_shapes
from liefm.formulas.linalg import (
    Matrix,
    Vector,
    add,
    balanced,
    balancing_factor,
    cofactors,
    cross,
    dot,
    entries,
    exact_cross,
    matmul,
    matvec,
    scale,
    scaled,
    squared_norm,
    trace,
    transpose,
    unit,
)
from liefm.formulas.rotations import RotationMatrices, SpatialRotations
from liefm.formulas.scalar import Real, both, converged, detach, precision, require, sqrt, where


def stiffness(s: Matrix) -> Matrix:
    """Minus the Hessian of `<s, exp(v)>` at v = 0."""
    return [
        [float(i == j) * trace(s) - 0.5 * (s[i][j] + s[j][i]) for j in range(3)] for i in range(3)
    ]


class SO3(RotationMatrices, SpatialRotations):
    name = "so3"
    shapes = group_shapes(n=3, dim=3, point=3)
    shapes |= {"quaternion": (4,), "6d": (6,), "angles": (3,), "sequence": (), "moments": (16,)}

    def from_angles(self, angles: Vector, sequence: Real) -> Matrix:
        return euler.to_matrix(angles, sequence)

    def exp(self, v: Vector) -> Matrix:
        """Rodrigues: `I + c_1 K + c_2 K^2` with `K = hat(v)`."""
        x, y, z = v
        q = dot(v, v)
        require_squared_angle(q)
        c2 = stumpff(q, 2, False)
        sx, sy, sz = scale(stumpff(q, 1, False), v)
        xy, xz, yz = c2 * x * y, c2 * x * z, c2 * y * z
        return [
            [1.0 - c2 * (y * y + z * z), xy - sz, xz + sy],
            [xy + sz, 1.0 - c2 * (x * x + z * z), yz - sx],
            [xz - sy, yz + sx, 1.0 - c2 * (x * x + y * y)],
        ]

    def log(self, g: Matrix) -> Vector:
        return quaternion.to_rotation_vector(quaternion.from_matrix(g))

    def angle(self, g: Matrix) -> Real:
        axis = self.vee(g)
        return atan2(kinked_sqrt(dot(axis, axis)), 0.5 * trace(g) - 0.5)

    def normalize(self, m: Matrix) -> Matrix:
        """The nearest rotation: the top eigenvector of Davenport's matrix, then Newton steps.

        The steps carry the derivative. They converge cubically, so two make it exact to order 8.
        """
        m = self._better_conditioned(scaled(balancing_factor(entries(m)), m))
        fixed = [[detach(x) for x in row] for row in m]
        bound = root(3) * sqrt(squared_norm(fixed) + 1e-6)
        g = quaternion.to_matrix(
            quaternion.dominant_eigenvector(quaternion.davenport(fixed, bound))
        )
        g = [[converged(x) for x in row] for row in self._improved(g, m)]
        return self._improved(g, m)

    def _improved(self, g: Matrix, m: Matrix) -> Matrix:
        return matmul(g, quaternion.to_matrix([1.0, *self._newton_step(matmul(transpose(g), m))]))

    def _better_conditioned(self, m: Matrix) -> Matrix:
        """`m + c cof(m)`, which has the same nearest rotation and is further from rank 1.

        That rotation depends on the sums s_i + s_j of m's signed singular values. Each is
        multiplied by 1 + c s_k, which is at least 1/2, and up to `gain` for the smallest sum.
        """
        gain = 2.0**8 if precision(*entries(m)).bits == 32 else 2.0**20
        extra, size = cofactors(m), squared_norm(m) + 1e-6
        c = detach(sqrt(size / (4.0 * squared_norm(extra) + size * size * gain**-2)))
        return [add(row, scale(c, more)) for row, more in zip(m, extra, strict=True)]

    def _newton_step(self, s: Matrix) -> Vector:
        """Half the turn that maximises `<s, R>` to second order, or 0 where it is not unique."""
        h = stiffness(s)
        adjugate = [cross(h[1], h[2]), cross(h[2], h[0]), cross(h[0], h[1])]
        det = dot(h[0], adjugate[0])
        floor = 256 * precision(det).eps * trace(s)
        unique = both(trace(adjugate) > floor, det > floor * trace(adjugate))
        return scale(
            where(unique, 1.0, 0.0) / where(unique, det, 1.0), matvec(adjugate, self.vee(s))
        )

    @op("quaternion -> element", called="from_quaternion")
    def from_wxyz(self, q: Vector) -> Matrix:
        require(sum(map(abs, q)) > 0.0)
        return quaternion.to_matrix(balanced(q))

    @op("quaternion -> element", called="from_quaternion")
    def from_xyzw(self, q: Vector) -> Matrix:
        return self.from_wxyz([q[3], *q[:3]])

    @op("element -> quaternion", called="to_quaternion")
    def to_wxyz(self, g: Matrix) -> Vector:
        q = quaternion.from_matrix(g)
        return scale(where(q[0] < 0.0, -1.0, 1.0) / sqrt(dot(q, q)), q)

    @op("element -> quaternion", called="to_quaternion")
    def to_xyzw(self, g: Matrix) -> Vector:
        w, x, y, z = self.to_wxyz(g)
        return [x, y, z, w]

    @op("6d -> element")
    def from_6d(self, x: Vector) -> Matrix:
        # Cross products stay orthogonal when the rows nearly align.
        first, third = unit(x[:3]), unit(exact_cross(balanced(x[:3]), balanced(x[3:])))
        return [first, cross(third, first), third]

    @op("matrix -> 6d")
    def to_6d(self, g: Matrix) -> Vector:
        return [*g[0], *g[1]]

    @op("point scalar scalar -> element", differentiable=False, called="igso3")
    def igso3(self, axis: Vector, quantile: Real, sigma: Real) -> Matrix:
        require(sigma >= 0.0)
        return self.exp(scale(igso3.angle(quantile, sigma), unit(axis)))
