"""Rigid motions of space. Coordinates are the translation part, then the rotation vector."""

from liefm.formulas import jacobians, series
from liefm.formulas.affine import Affine
from liefm.formulas.functions import fitted, stumpff
from liefm.formulas.group import Group, group_shapes
from liefm.formulas.linalg import (
    Matrix,
    Vector,
    add,
    block_triangular,
    cross,
    dot,
    matmul,
    scale,
    skew,
)
from liefm.formulas.rotations import half_angle_sinc_squared
from liefm.formulas.scalar import Real
from liefm.formulas.so3 import SO3


def turned(a: Real, b: Real, w: Vector, u: Vector, diagonal: Real = 1.0) -> Vector:
    """`(diagonal I + a K + b K^2) u` with `K = hat(w)`."""
    once = cross(w, u)
    return add(add(scale(diagonal, u), scale(a, once)), scale(b, cross(w, once)))


def _jacobian(v: Vector, weights: tuple[Real, Real], slopes: tuple[Real, Real]) -> Matrix:
    """[[J, D], [0, J]], where J(w) is the rotation's Jacobian and D its derivative along u."""
    (u, w), (a, b) = (v[:3], v[3:]), weights
    mixed, along = matmul(skew(w), skew(u)), 2.0 * dot(w, u)
    rest = jacobians.quadratic(skew(w), along * slopes[0], along * slopes[1], 0.0)
    derivative = [
        [a * x + b * (mixed[i][j] + mixed[j][i]) + rest[i][j] for j, x in enumerate(row)]
        for i, row in enumerate(skew(u))
    ]
    diagonal = jacobians.quadratic(skew(w), a, b)
    return block_triangular(diagonal, derivative, diagonal)


class SE3(Affine):
    name = "se3"
    shapes = group_shapes(n=4, dim=6, point=3) | {"rotation": (3, 3)}
    linear: Group = SO3()

    def translation(self, w: Vector, u: Vector) -> Vector:
        q = dot(w, w)
        return turned(stumpff(q, 2, False), stumpff(q, 3, False), w, u)

    def inverse_translation(self, w: Vector, t: Vector) -> Vector:
        return turned(-0.5, fitted(series.inverse_jacobian, dot(w, w), 0.0, 10.0), w, t)

    def exp_volume(self, v: Vector) -> Real:
        return half_angle_sinc_squared(v[3:]) * half_angle_sinc_squared(v[3:])

    def right_jacobian(self, v: Vector) -> Matrix:
        q = dot(v[3:], v[3:])
        return _jacobian(v, jacobians.of_exp(q), jacobians.slopes_of_exp(q))

    def inverse_right_jacobian(self, v: Vector) -> Matrix:
        q = dot(v[3:], v[3:])
        return _jacobian(v, jacobians.of_log(q), jacobians.slopes_of_log(q))
