"""What a matrix group must define, and the ops that follow from it."""

from abc import ABC, abstractmethod
from typing import Any

from liefm.formulas.domain import ROUGHLY, Checked
from liefm.formulas.family import op
from liefm.formulas.functions import require_squared_angle, stumpff
from liefm.formulas.linalg import (
    Matrix,
    Vector,
    determinant,
    dot,
    matmul,
    matvec,
    scale,
    squared_norm,
    transpose,
)
from liefm.formulas.scalar import Real, both, require


class Group(Checked, ABC):
    """`shapes` names "element", "algebra", "tangent", "point" and "matrix" (any square one)."""

    @abstractmethod
    @op("tangent -> algebra")
    def hat(self, v: Vector) -> Matrix: ...

    @abstractmethod
    @op("algebra -> tangent")
    def vee(self, X: Matrix) -> Vector:
        """The coordinates of the algebra element nearest to X."""

    @abstractmethod
    @op("tangent -> element")
    def exp(self, v: Vector) -> Matrix: ...

    @abstractmethod
    @op("tangent -> scalar")
    def exp_volume(self, v: Vector) -> Real:
        """The Jacobian determinant of `exp`, from Lebesgue measure to Haar measure."""

    @abstractmethod
    @op("element -> tangent")
    def log(self, g: Matrix) -> Vector: ...

    @abstractmethod
    @op("element -> element")
    def inverse(self, g: Matrix) -> Matrix: ...

    @abstractmethod
    @op("matrix -> element")
    def normalize(self, m: Matrix) -> Matrix: ...

    @abstractmethod
    def defects(self, g: Matrix) -> Vector:
        """Numbers that are all 0 exactly when g, of positive determinant, is in the group."""

    @abstractmethod
    def near(self, g: Matrix) -> Real:
        """Whether g lies within about 5% of the group. Every op asks, so it must be cheap."""

    def check_operand(self, kind: str, value: Any) -> None:
        if kind == "element":
            require(self.near(value))

    def oriented(self, g: Matrix) -> Real:
        return determinant(g) > 0.0

    def between(self, g0: Matrix, g1: Matrix) -> Matrix:
        return self.compose(self.inverse(g0), g1)

    @op("element element -> element")
    def compose(self, g: Matrix, h: Matrix) -> Matrix:
        return matmul(g, h)

    @op("element point -> point")
    def act(self, g: Matrix, x: Vector) -> Vector:
        return matvec(g, x)

    @op("element scalar -> mask", differentiable=False)
    def contains(self, g: Matrix, atol: Real) -> Real:
        return both(self.oriented(g), *(abs(d) <= atol for d in self.defects(g)))

    @op("element tangent scalar -> element")
    def retract(self, g: Matrix, v: Vector, h: Real) -> Matrix:
        return self.compose(g, self.exp(scale(h, v)))

    @op("element element -> tangent")
    def difference(self, g0: Matrix, g1: Matrix) -> Vector:
        return self.log(self.between(g0, g1))

    @op("element element scalar -> element tangent")
    def interpolate(self, g0: Matrix, g1: Matrix, t: Real) -> tuple[Matrix, Vector]:
        d = self.difference(g0, g1)
        return self.retract(g0, d, t), d


class Rotations(Group):
    """A special orthogonal group."""

    @abstractmethod
    def angle(self, g: Matrix) -> Real:
        """The angle that g turns by, in [0, pi]."""

    def inverse(self, g: Matrix) -> Matrix:
        return transpose(g)

    def defects(self, g: Matrix) -> Vector:
        gram = matmul(g, transpose(g))
        return [gram[i][j] - float(i == j) for i in range(len(g)) for j in range(i + 1)]

    def near(self, g: Matrix) -> Real:
        """For singular values 1 + e_i, `excess` is twice the sum of the e_i^2, to second order.

        Its only other zero is at determinant 0.
        """
        n, det = len(g), determinant(g)
        excess = squared_norm(g) + det * (det - 4.0) + (3 - n)
        return both(det > 0.5, excess < 2 * n * ROUGHLY**2)

    @op("element element -> scalar")
    def distance(self, g0: Matrix, g1: Matrix) -> Real:
        return self.angle(self.between(g0, g1))


def half_angle_sinc_squared(w: Vector) -> Real:
    """`(sin(t/2) / (t/2))^2` with `t = |w|`: how `exp` scales area in a plane that turns by t."""
    require_squared_angle(dot(w, w))
    sinc = stumpff(0.25 * dot(w, w), 1, False)
    return sinc * sinc


def group_shapes(n: int, dim: int, point: int) -> dict[str, tuple[int, ...]]:
    square = dict.fromkeys(("element", "algebra", "matrix"), (n, n))
    return {**square, "tangent": (dim,), "point": (point,)}
