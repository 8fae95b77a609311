"""SO(3) as unit quaternions, and SE(3) as a translation and a quaternion, in either order of w.

q and -q are one rotation. Products and exponentials keep their sign, and logarithms ignore it.
"""

from collections.abc import Sequence
from typing import TypeVar

from liefm.formulas import euler, quaternion
from liefm.formulas.domain import ROUGHLY
from liefm.formulas.family import op
from liefm.formulas.functions import atan2, kinked_sqrt, require_squared_angle, stumpff
from liefm.formulas.group import ALGEBRA_OPS, Element, group_shapes
from liefm.formulas.linalg import Matrix, Vector, add, cross, dot, scale, unit
from liefm.formulas.rotations import SpatialRotations
from liefm.formulas.scalar import Real, require
from liefm.formulas.se3 import SE3
from liefm.formulas.so3 import SO3

T = TypeVar("T")
ORDERS = ("xyzw", "wxyz")


class Quaternions(SpatialRotations):
    shapes = group_shapes(n=3, dim=3, point=3, element=(4,)) | {"angles": (3,), "sequence": ()}
    borrowed = dict.fromkeys(ALGEBRA_OPS, SO3.name)

    def __init__(self, order: str) -> None:
        self.name, self.order = f"so3_{order}", order

    def quaternion(self, g: Sequence[T]) -> list[T]:
        """g as (w, x, y, z). `element` is the way back."""
        return [g[self.order.index(part)] for part in "wxyz"]

    def element(self, q: Sequence[T]) -> list[T]:
        return [q["wxyz".index(part)] for part in self.order]

    def from_angles(self, angles: Vector, sequence: Real) -> Vector:
        return self.element(euler.to_quaternion(angles, sequence))

    def as_matrix(self, g: Vector) -> Matrix:
        return quaternion.to_matrix(self.quaternion(g))

    def exp(self, v: Vector) -> Vector:
        require_squared_angle(dot(v, v))
        q = 0.25 * dot(v, v)
        return self.element([stumpff(q, 0, False), *scale(0.5 * stumpff(q, 1, False), v)])

    def log(self, g: Vector) -> Vector:
        return quaternion.to_rotation_vector(self.quaternion(g))

    def angle(self, g: Vector) -> Real:
        w, *axis = self.quaternion(g)
        return 2.0 * atan2(kinked_sqrt(dot(axis, axis)), abs(w))

    def inverse(self, g: Vector) -> Vector:
        w, *axis = self.quaternion(g)
        return self.element([w, *scale(-1.0, axis)])

    def compose(self, g: Vector, h: Vector) -> Vector:
        return self.element(quaternion.product(self.quaternion(g), self.quaternion(h)))

    def act(self, g: Vector, x: Vector) -> Vector:
        w, *axis = self.quaternion(g)
        once = scale(2.0 / dot(g, g), cross(axis, x))
        return add(x, add(scale(w, once), cross(axis, once)))

    def normalize(self, m: Vector) -> Vector:
        return unit(m)

    def restored(self, g: Vector) -> Vector:
        return add(g, scale(0.5 - 0.5 * dot(g, g), g))

    def oriented(self, g: Vector) -> Real:
        return dot(g, g) > 0.0

    def defects(self, g: Vector) -> Vector:
        return [0.5 * dot(g, g) - 0.5]

    def near(self, g: Vector) -> Real:
        return abs(dot(g, g) - 1.0) < 2 * ROUGHLY


class Poses(SE3):
    shapes = group_shapes(n=4, dim=6, point=3, element=(7,)) | {"rotation": (4,), "pose": (4, 4)}
    borrowed = dict.fromkeys(ALGEBRA_OPS, SE3.name)

    def __init__(self, order: str) -> None:
        self.name, self.rotations = f"se3_{order}", Quaternions(order)
        self.linear = self.rotations

    def from_parts(self, R: Element, t: Vector) -> Vector:
        return [*t, *R]

    def to_parts(self, g: Vector) -> tuple[Vector, Vector]:
        return g[3:], g[:3]

    def last_row_errors(self, g: Vector) -> Vector:
        return []

    @op("element -> pose")
    def to_matrix(self, g: Vector) -> Matrix:
        return self.as_matrix(g)

    @op("pose -> element")
    def from_matrix(self, m: Matrix) -> Vector:
        require(SE3().near(m))
        r, t = SE3().to_parts(m)
        return self.from_parts(self.rotations.element(SO3().to_wxyz(r)), t)
