"""Rotations of the plane. The coordinate is the angle."""

from liefm.formulas.functions import atan2, cos, require_angle, sin
from liefm.formulas.group import group_shapes
from liefm.formulas.linalg import Matrix, Vector, select, unit
from liefm.formulas.rotations import RotationMatrices
from liefm.formulas.scalar import Real


class SO2(RotationMatrices):
    name = "so2"
    shapes = group_shapes(n=2, dim=1, point=2) | {"moments": (9,)}

    def hat(self, v: Vector) -> Matrix:
        return [[0.0, -v[0]], [v[0], 0.0]]

    def vee(self, X: Matrix) -> Vector:
        return [0.5 * (X[1][0] - X[0][1])]

    def exp(self, v: Vector) -> Matrix:
        require_angle(v[0])
        return [[cos(v[0]), -sin(v[0])], [sin(v[0]), cos(v[0])]]

    def exp_volume(self, v: Vector) -> Real:
        return 1.0

    def adjoint(self, g: Matrix) -> Matrix:
        return [[1.0]]

    def right_jacobian(self, v: Vector) -> Matrix:
        return [[1.0]]

    def inverse_right_jacobian(self, v: Vector) -> Matrix:
        return [[1.0]]

    def log(self, g: Matrix) -> Vector:
        return [atan2(g[1][0] - g[0][1], g[0][0] + g[1][1])]

    def angle(self, g: Matrix) -> Real:
        return abs(self.log(g)[0])

    def normalize(self, m: Matrix) -> Matrix:
        c, s = m[0][0] + m[1][1], m[1][0] - m[0][1]
        # If both vanish, every rotation is equally near.
        c, s = unit(select(abs(c) + abs(s) > 0.0, [c, s], [1.0, 0.0]))
        return [[c, -s], [s, c]]
