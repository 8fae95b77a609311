"""What a group must define, and the ops that follow from it.

`liefm.geometry.ops` says what each op means.
"""

from abc import ABC, abstractmethod
from typing import Any, TypeAlias

from liefm.formulas.domain import Checked
from liefm.formulas.family import Shape, op
from liefm.formulas.linalg import (
    Matrix,
    Vector,
    determinant,
    entries,
    matmul,
    matvec,
    scale,
    solve_packed,
)
from liefm.formulas.scalar import Real, both, require

# A matrix, or in the quaternion groups a vector.
Element: TypeAlias = Any

# The ops that take and give no element, so that every form of a group can share them.
ALGEBRA_OPS = ("hat", "vee", "exp_volume", "exp_jacobian", "log_jacobian")


class Group(Checked, ABC):
    """Elements are matrices, unless a subclass says otherwise. `group_shapes` lists the kinds."""

    @abstractmethod
    @op("tangent -> algebra")
    def hat(self, v: Vector) -> Matrix: ...

    @abstractmethod
    @op("algebra -> tangent")
    def vee(self, X: Matrix) -> Vector: ...

    @abstractmethod
    @op("tangent -> element")
    def exp(self, v: Vector) -> Element: ...

    @abstractmethod
    @op("element -> tangent")
    def log(self, g: Element) -> Vector: ...

    @abstractmethod
    @op("tangent -> scalar")
    def exp_volume(self, v: Vector) -> Real: ...

    @abstractmethod
    @op("element -> element")
    def inverse(self, g: Element) -> Element: ...

    @abstractmethod
    @op("element -> linear")
    def adjoint(self, g: Element) -> Matrix: ...

    @abstractmethod
    @op("matrix -> element")
    def normalize(self, m: Element) -> Element: ...

    @abstractmethod
    def right_jacobian(self, v: Vector) -> Matrix:
        """The J for which `exp(v + d) = exp(v) exp(J d)` to first order."""

    @abstractmethod
    def inverse_right_jacobian(self, v: Vector) -> Matrix: ...

    @abstractmethod
    def defects(self, g: Element) -> Vector:
        """Numbers that are all 0 exactly when g, if it is `oriented`, is in the group."""

    @abstractmethod
    def near(self, g: Element) -> Real:
        """Whether g lies within about 5% of the group. Every op asks, so it must be cheap."""

    @abstractmethod
    def restored(self, g: Element) -> Element:
        """One Newton step of `normalize`, which is enough to undo rounding."""

    def check_operand(self, kind: str, value: Any) -> None:
        if kind == "element":
            require(self.near(value))

    def oriented(self, g: Element) -> Real:
        return determinant(g) > 0.0

    def as_matrix(self, g: Element) -> Matrix:
        return g

    def between(self, g0: Element, g1: Element) -> Element:
        return self.compose(self.inverse(g0), g1)

    @op("element element -> element")
    def compose(self, g: Element, h: Element) -> Element:
        return matmul(g, h)

    @op("element point -> point")
    def act(self, g: Element, x: Vector) -> Vector:
        return matvec(g, x)

    @op("element scalar -> mask", differentiable=False, called="contains")
    def contains(self, g: Element, atol: Real) -> Real:
        return both(self.oriented(g), *(abs(d) <= atol for d in self.defects(g)))

    @op("element tangent scalar -> element")
    def retract(self, g: Element, v: Vector, h: Real = 1.0) -> Element:
        return self.compose(g, self.exp(scale(h, v)))

    @op("element element -> tangent")
    def difference(self, g0: Element, g1: Element) -> Vector:
        return self.log(self.between(g0, g1))

    @op("element element scalar -> element tangent")
    def interpolate(self, g0: Element, g1: Element, t: Real) -> tuple[Element, Vector]:
        d = self.difference(g0, g1)
        return self.retract(g0, d, t), d

    @op("tangent scalar -> linear", called="left_or_right_jacobian")
    def exp_jacobian(self, v: Vector, side: Real) -> Matrix:
        """`side` is 1 for the right Jacobian and -1 for the left, so one kernel serves both."""
        return self.right_jacobian(scale(side, v))

    @op("tangent scalar -> linear", called="left_or_right_jacobian")
    def log_jacobian(self, v: Vector, side: Real) -> Matrix:
        return self.inverse_right_jacobian(scale(side, v))

    @op("element element scalar -> equations", called="mean")
    def pull(self, mean: Element, g: Element, weight: Real) -> Vector:
        """One element's terms in Newton's method for the mean: where it lies as the mean sees it,
        and minus the derivative of that as the mean moves."""
        d = self.difference(mean, g)
        return scale(weight, [*d, *entries(self.inverse_right_jacobian(scale(-1.0, d)))])

    @op("element equations -> element tangent", called="mean")
    def balance(self, mean: Element, pulls: Vector) -> tuple[Element, Vector]:
        """The mean after Newton's step for the sum of all `pull`s, and that step."""
        step = solve_packed(pulls, *self.shapes["tangent"])
        return self.retract(mean, step), step

    @op("element element tangent -> tangent")
    def parallel_transport(self, g0: Element, g1: Element, v: Vector) -> Vector:
        return matvec(self.adjoint(self.exp(scale(-0.5, self.difference(g0, g1)))), v)

    @op("product element -> element", called="chain")
    def accumulate(self, total: Element, g: Element) -> Element:
        """One step of a running product, which stays on the group however long it runs."""
        return self.restored(self.compose(total, g))


def group_shapes(n: int, dim: int, point: int, element: Shape = ()) -> dict[str, Shape]:
    """A "matrix" is anything of an element's shape, and a "product" an element that needs no check."""
    return dict.fromkeys(("element", "matrix", "product"), element or (n, n)) | {
        "algebra": (n, n),
        "tangent": (dim,),
        "point": (point,),
        "linear": (dim, dim),
        "equations": (dim + dim * dim,),
    }
