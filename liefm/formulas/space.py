"""What a homogeneous space G/H must define. `liefm.geometry.ops` says what each op means."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from liefm.formulas.domain import ROUGHLY, Checked
from liefm.formulas.family import op
from liefm.formulas.functions import kinked_sqrt, stumpff
from liefm.formulas.group import Group
from liefm.formulas.linalg import Matrix, Vector, dot, entries, scale, select, solve_packed
from liefm.formulas.scalar import Real, maximum, require

# From far off a full Newton step can overshoot. These are its limits without and with compactness.
LONGEST_STEPS = (2.0, 0.5)


class Space(Checked, ABC):
    """`shapes` names "element" (of the group), "tangent" (its coordinates), "point" and "velocity"."""

    group: ClassVar[Group]
    curvature: ClassVar[float]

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
    @op("point point velocity -> velocity")
    def parallel_transport(self, x: Vector, y: Vector, v: Vector) -> Vector: ...

    @abstractmethod
    @op("point scalar -> mask", differentiable=False, called="contains")
    def contains(self, x: Vector, atol: Real) -> Real: ...

    @abstractmethod
    @op("point tangent -> velocity")
    def velocity(self, x: Vector, xi: Vector) -> Vector: ...

    @abstractmethod
    @op("point velocity -> tangent")
    def generator(self, x: Vector, v: Vector) -> Vector: ...

    def ruler(self, x: Vector) -> Real:
        """How long, in coordinates, a unit velocity at x is."""
        return 1.0

    @op("point point scalar -> equations", called="mean")
    def pull(self, mean: Vector, x: Vector, weight: Real) -> Vector:
        """One point's terms in Newton's method for the mean: `log(mean, x)`, and the Hessian of
        half the squared distance t. That is 1 along the geodesic and `t cot t` across it."""
        v = self.log(mean, x)
        u, curvature = scale(1.0 / self.ruler(mean), v), self.curvature
        q = curvature * dot(u, u)
        c1, c2, c3 = (stumpff(q, k, curvature < 0) for k in (1, 2, 3))
        # At the sphere's antipode the distance has no Hessian.
        excess = (c2 - c3) / maximum(c1, 1e-3)
        hessian = [
            [
                (1.0 - q * excess) * float(i == j) + curvature * excess * a * b
                for j, b in enumerate(u)
            ]
            for i, a in enumerate(u)
        ]
        return scale(weight, [*v, *entries(hessian)])

    @op("point equations -> point scalar", called="mean")
    def balance(self, mean: Vector, pulls: Vector) -> tuple[Vector, Real]:
        """The mean after Newton's step for the sum of all `pull`s, and that step's length."""
        pull = pulls[: len(mean)]
        step = solve_packed(pulls, len(mean))
        # On a sphere far points curve the cost downward, and the step may then climb.
        step = select(dot(step, pull) >= 0.0, step, pull)
        unit = scale(1.0 / self.ruler(mean), step)
        length = kinked_sqrt(dot(unit, unit))
        longest = LONGEST_STEPS[self.curvature > 0]
        return self.exp(mean, scale(longest / maximum(length, longest), step)), length

    @op("point tangent scalar -> point")
    def retract(self, x: Vector, xi: Vector, h: Real = 1.0) -> Vector:
        return self.act(self.group.exp(scale(h, xi)), x)
