"""Rigid motions of the plane. Coordinates are (x, y, angle)."""

from liefm.formulas import series
from liefm.formulas.functions import fitted, stumpff
from liefm.formulas.group import group_shapes
from liefm.formulas.linalg import Vector
from liefm.formulas.rigid import Rigid
from liefm.formulas.scalar import Real
from liefm.formulas.so2 import SO2


def _times(real: Real, imaginary: Real, u: Vector) -> Vector:
    return [real * u[0] - imaginary * u[1], imaginary * u[0] + real * u[1]]


class SE2(Rigid):
    name = "se2"
    shapes = group_shapes(n=3, dim=3, point=2)
    rotations = SO2()

    def jacobian(self, w: Vector, u: Vector) -> Vector:
        q = w[0] * w[0]
        return _times(stumpff(q, 1, False), w[0] * stumpff(q, 2, False), u)

    def inverse_jacobian(self, w: Vector, t: Vector) -> Vector:
        q = w[0] * w[0]
        return _times(1.0 - q * fitted(series.inverse_jacobian, q, 0.0, 10.0), -0.5 * w[0], t)
