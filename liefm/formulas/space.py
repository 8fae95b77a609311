"""What a homogeneous space G/H must define."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from liefm.formulas.domain import ROUGHLY, Checked
from liefm.formulas.family import op
from liefm.formulas.group import Group
from liefm.formulas.linalg import Matrix, Vector, scale
from liefm.formulas.scalar import Real, require


class Space(Checked, ABC):
    """`shapes` names "element" (of the group), "tangent" (its coordinates), "point" and "velocity"."""

    group: ClassVar[Group]

    def check_operand(self, kind: str, value: Any) -> None:
        if kind == "point":
            require(self.contains(value, ROUGHLY))
        else:
            self.group.check_operand(kind, value)

    @abstractmethod
    @op("point -> element")
    def lift(self, x: Vector) -> Matrix: ...

    @abstractmethod
    @op("element -> point")
    def project(self, g: Matrix) -> Vector: ...

    @abstractmethod
    @op("element point -> point")
    def act(self, g: Matrix, x: Vector) -> Vector: ...

    @abstractmethod
    @op("point point -> scalar")
    def distance(self, x: Vector, y: Vector) -> Real: ...

    @abstractmethod
    @op("point velocity -> point")
    def exp(self, x: Vector, v: Vector) -> Vector: ...

    @abstractmethod
    @op("point point -> velocity")
    def log(self, x: Vector, y: Vector) -> Vector: ...

    @abstractmethod
    @op("point scalar -> mask", differentiable=False)
    def contains(self, x: Vector, atol: Real) -> Real: ...

    @abstractmethod
    @op("point tangent -> velocity")
    def velocity(self, x: Vector, xi: Vector) -> Vector:
        """The derivative of `exp(t xi) x` at t = 0."""

    @abstractmethod
    @op("point velocity -> tangent")
    def generator(self, x: Vector, v: Vector) -> Vector:
        """The horizontal algebra element that gives x the velocity v."""

    @op("point tangent scalar -> point")
    def retract(self, x: Vector, xi: Vector, h: Real) -> Vector:
        return self.act(self.group.exp(scale(h, xi)), x)
