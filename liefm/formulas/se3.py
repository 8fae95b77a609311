"""Rigid motions of space. Coordinates are the translation part, then the rotation vector."""

from liefm.formulas import series
from liefm.formulas.functions import fitted, stumpff
from liefm.formulas.group import group_shapes
from liefm.formulas.linalg import Vector, add, cross, dot, scale
from liefm.formulas.rigid import Rigid
from liefm.formulas.scalar import Real
from liefm.formulas.so3 import SO3


def _quadratic(a: Real, b: Real, w: Vector, u: Vector) -> Vector:
    """`(I + a K + b K^2) u` with `K = hat(w)`."""
    turned = cross(w, u)
    return add(add(u, scale(a, turned)), scale(b, cross(w, turned)))


class SE3(Rigid):
    name = "se3"
    shapes = group_shapes(n=4, dim=6, point=3)
    rotations = SO3()

    def jacobian(self, w: Vector, u: Vector) -> Vector:
        q = dot(w, w)
        return _quadratic(stumpff(q, 2, False), stumpff(q, 3, False), w, u)

    def inverse_jacobian(self, w: Vector, t: Vector) -> Vector:
        return _quadratic(-0.5, fitted(series.inverse_jacobian, dot(w, w), 0.0, 10.0), w, t)
