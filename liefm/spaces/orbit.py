"""The ops of a quotient G/H of any dimension, declared once. A space gives their mathematics."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from liefm.geometry.averages import weighted_sum
from liefm.geometry.base import CosetSpace, Time
from liefm.geometry.guard import guarded
from liefm.spaces.classical import Classical
from liefm.spaces.linalg import LARGEST_FUSED_SVD, expm
from liefm.spaces.sized import Sized, operation


class Orbit(Sized, CosetSpace):
    """The orbit of a base point under a group of `_order` x `_order` matrices, which acts linearly.

    Only an op that takes or gives a group or algebra element builds one. A subclass defines the
    private method of each op, and `_origin`, `_defect`, `_group`, `_tangent` and `_coordinates`.
    """

    _order: int
    _is_small: bool
    _steepest_curvature = 0.0  # the size of the most negative one

    @cached_property
    def group(self) -> Classical:  # type: ignore[override]
        """The group that moves the points."""
        return self._group()

    @property
    def base(self) -> Any:  # type: ignore[override]
        """The base point's entries."""
        return tuple(self._origin(torch.zeros((), device="cpu")).tolist())

    def _fuses(self, kinds: set[str]) -> bool:
        has_group = not kinds.isdisjoint(("element", "tangent"))
        return self._is_small and not (has_group and self._order > LARGEST_FUSED_SVD)

    def _example(self, kind: str, like: Tensor) -> Tensor:
        if kind in ("point", "vector"):
            return self._origin(like)
        if kind == "element":
            return self.group._example(kind, like)
        return like.new_zeros(self._shape_of(kind))

    def _admits(self, kind: str, x: Tensor) -> Tensor | bool:
        if kind == "element":
            return self.group._admits(kind, x)
        return kind != "point" or self._is_near(x)

    def _act(self, g: Tensor, x: Tensor) -> Tensor:
        return g @ x if len(self.shape) == 2 else (g @ x.unsqueeze(-1)).squeeze(-1)

    def _velocity(self, x: Tensor, X: Tensor) -> Tensor:
        return self._act(X, x)

    def _improved(self, mean: Tensor, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """A gradient step. Negative curvature stiffens the cost by `t coth t`, and shortens it."""
        pull = weighted_sum(self.log(mean.unsqueeze(1), x), weights, len(self.shape))
        if self._steepest_curvature:
            t = self.distance(mean.detach().unsqueeze(1), x.detach()).clamp(min=1e-6)
            t = t * self._steepest_curvature**0.5
            stiffness = weighted_sum(t / t.tanh(), weights.detach(), 0)
            pull = pull * (2 / (1 + stiffness)).view(-1, *[1] * len(self.shape))
        better = self.normalize(self.exp(mean, pull))
        moved = (better - mean).detach().flatten(1).norm(dim=1)
        return better, moved / mean.detach().flatten(1).norm(dim=1)

    @operation("vector -> point")
    def normalize(self, x: Tensor) -> Tensor:
        """(..., *shape) -> (..., *shape): puts a rounded or drifted point back on the space."""
        return self._normalize(x)

    @operation("point velocity -> point")
    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """Where the geodesic from x with velocity v is at time 1. Both are (..., *shape).

        The part of v that is not tangent is ignored.
        """
        return self._exp(x, v)

    @operation("point point -> velocity")
    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """The velocity (..., *shape) at x of the shortest geodesic that reaches y at time 1."""
        return self._log(x, y)

    @operation("point point -> scalar")
    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        """The length (...) of the shortest geodesic between points (..., *shape)."""
        return self._distance(x, y)

    @operation("point point velocity -> velocity")
    def parallel_transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """The velocity v at x, carried to y along the geodesic. All are (..., *shape)."""
        return self._transport(x, y, v)

    @operation("point -> element")
    def lift(self, x: Tensor) -> Tensor:
        """(..., *shape) -> (..., *group.shape): an element that takes the base point to x."""
        return self._lift(x)

    @operation("element -> point")
    def project(self, g: Tensor) -> Tensor:
        """(..., *group.shape) -> (..., *shape): where g takes the base point."""
        return self._act(g, self._origin(g))

    @operation("element point -> point")
    def act(self, g: Tensor, x: Tensor) -> Tensor:
        """Where the element g (..., *group.shape) takes the point x (..., *shape)."""
        return self._act(g, x)

    @operation("point tangent -> velocity")
    def velocity(self, x: Tensor, xi: Tensor) -> Tensor:
        """The derivative (..., *shape) of `exp(t xi) x` at t = 0, for xi (..., group.dim)."""
        return self._velocity(x, self.group._hat(xi))

    @operation("point velocity -> tangent")
    def generator(self, x: Tensor, v: Tensor) -> Tensor:
        """The horizontal algebra element (..., group.dim) that gives x the velocity v."""
        return self.group._vee(self._generator(x, v))

    @operation("point tangent scalar -> point")
    def retract(self, x: Tensor, xi: Tensor, h: Time = 1.0) -> Tensor:
        """`exp(h xi) x`, for xi (..., group.dim). h is a float, or one for each point."""
        return self._act(expm(self.group._hat(h.unsqueeze(-1) * xi)), x)  # type: ignore[union-attr]

    @operation("coordinates -> point")
    def from_coordinates(self, v: Tensor) -> Tensor:
        """(..., dim) -> (..., *shape): `exp` at the base point, of orthonormal coordinates."""
        return self._exp(self._origin(v), self._tangent(v))

    @operation("point -> coordinates")
    def to_coordinates(self, x: Tensor) -> Tensor:
        """(..., *shape) -> (..., dim): the inverse of `from_coordinates`."""
        return self._coordinates(self._log(self._origin(x), x))

    @guarded("point")
    def frame(self, x: Tensor) -> Tensor:
        """(..., *shape) -> (..., dim, *shape): orthonormal velocities at x."""
        at_base = self._tangent(torch.eye(self.dim, dtype=x.dtype, device=x.device))
        return self._act(self._lift(x).unsqueeze(-3), at_base)

    @guarded("coordinates")
    def exp_volume(self, v: Tensor) -> Tensor:
        """(..., dim) -> (...): the Jacobian determinant of `from_coordinates`, which is 1 at 0."""
        return self._log_exp_volume(v).exp()
