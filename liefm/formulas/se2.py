"""Rigid motions of the plane. Coordinates are (x, y, angle)."""

from collections.abc import Callable

from liefm.formulas import series
from liefm.formulas.affine import Affine
from liefm.formulas.functions import fitted, stumpff
from liefm.formulas.group import group_shapes
from liefm.formulas.linalg import Matrix, Vector
from liefm.formulas.rotations import half_angle_sinc_squared
from liefm.formulas.scalar import Real
from liefm.formulas.se3 import SE3
from liefm.formulas.so2 import SO2


def _times(real: Real, imaginary: Real, u: Vector) -> Vector:
    return [real * u[0] - imaginary * u[1], imaginary * u[0] + real * u[1]]


def _in_the_plane(jacobian: Callable[[Vector], Matrix], v: Vector) -> Matrix:
    """A Jacobian of SE(3), for motions in the xy plane. Tracing drops the terms that are 0."""
    spatial = jacobian([v[0], v[1], 0.0, 0.0, 0.0, v[2]])
    return [[spatial[i][j] for j in (0, 1, 5)] for i in (0, 1, 5)]


class SE2(Affine):
    name = "se2"
    shapes = group_shapes(n=3, dim=3, point=2) | {"rotation": (2, 2)}
    linear = SO2()

    def translation(self, w: Vector, u: Vector) -> Vector:
        q = w[0] * w[0]
        return _times(stumpff(q, 1, False), w[0] * stumpff(q, 2, False), u)

    def inverse_translation(self, w: Vector, t: Vector) -> Vector:
        q = w[0] * w[0]
        return _times(1.0 - q * fitted(series.inverse_jacobian, q, 0.0, 10.0), -0.5 * w[0], t)

    def exp_volume(self, v: Vector) -> Real:
        return half_angle_sinc_squared(v[2:])

    def right_jacobian(self, v: Vector) -> Matrix:
        return _in_the_plane(SE3().right_jacobian, v)

    def inverse_right_jacobian(self, v: Vector) -> Matrix:
        return _in_the_plane(SE3().inverse_right_jacobian, v)
