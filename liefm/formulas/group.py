"""What a matrix group must define, and the ops that follow from it."""

from abc import ABC, abstractmethod

from liefm.formulas.family import Family, op
from liefm.formulas.functions import stumpff
from liefm.formulas.linalg import Matrix, Vector, determinant, dot, matmul, matvec, scale, transpose
from liefm.formulas.scalar import Real, both, finite, require


class Group(Family, ABC):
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
    def principal_log(self, g: Matrix) -> Vector: ...

    @abstractmethod
    @op("element -> element")
    def inverse(self, g: Matrix) -> Matrix: ...

    @abstractmethod
    @op("matrix -> element")
    def normalize(self, m: Matrix) -> Matrix: ...

    @abstractmethod
    def defects(self, g: Matrix) -> Vector:
        """Numbers that are all 0 exactly when g, of positive determinant, is in the group."""

    def oriented(self, g: Matrix) -> Real:
        return determinant(g) > 0.0

    def between(self, g0: Matrix, g1: Matrix) -> Matrix:
        require(self.oriented(g0), self.oriented(g1))
        return self.compose(self.inverse(g0), g1)

    @op("element -> tangent")
    def log(self, g: Matrix) -> Vector:
        require(self.oriented(g))
        return self.principal_log(g)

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
        require(self.oriented(g))
        return self.compose(g, self.exp(scale(h, v)))

    @op("element element -> tangent")
    def difference(self, g0: Matrix, g1: Matrix) -> Vector:
        return self.principal_log(self.between(g0, g1))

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

    @op("element element -> scalar")
    def distance(self, g0: Matrix, g1: Matrix) -> Real:
        return self.angle(self.between(g0, g1))


def half_angle_sinc_squared(w: Vector) -> Real:
    """`(sin(t/2) / (t/2))^2` with `t = |w|`: how `exp` scales area in a plane that turns by t."""
    require(finite(dot(w, w)))
    sinc = stumpff(0.25 * dot(w, w), 1, False)
    return sinc * sinc


def group_shapes(n: int, dim: int, point: int) -> dict[str, tuple[int, ...]]:
    square = dict.fromkeys(("element", "algebra", "matrix"), (n, n))
    return {**square, "tangent": (dim,), "point": (point,)}
