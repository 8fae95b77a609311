"""Rotations up to a finite symmetry: crystal orientations, and the poses of symmetric objects."""

import math
import re
from functools import cache
from typing import Any

import torch
from torch import Tensor

from liefm.checks import check_tensor
from liefm.geometry.base import CosetSpace, Time
from liefm.geometry.rotations import so3

_MOST_FOLDS = 1000


class Modulo(CosetSpace):
    """Rotations (..., 3, 3), where g and `g s` are one point for each s in `symmetries`.

    `so3.modulo(name)` makes one. A distance is the least angle between representatives, which
    crystallographers call the disorientation. A velocity at x is a (..., 3, 3) matrix `hat(xi) x`.
    The group `so3` acts on the left, and the base point is the identity.

    Attributes:
        symmetry: The finite group's name.
        symmetries: Its rotations, as (count, 3, 3) in float64.
    """

    group, shape, dim, compact = so3, (3, 3), 3, True
    base: Any = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))
    _normals = so3._normals

    def __init__(self, symmetry: str) -> None:
        from scipy.spatial.transform import Rotation

        self.symmetry, self.name = symmetry, f"so3.modulo({symmetry!r})"
        self.symmetries = torch.from_numpy(Rotation.create_group(symmetry).as_matrix())
        self.volume = 8 * math.pi**2 / len(self.symmetries)

    def __reduce__(self) -> tuple[Any, ...]:
        return modulo, (self.symmetry,)

    def _origin(self, like: Tensor) -> Tensor:
        return torch.eye(3, dtype=like.dtype, device=like.device)

    def _uniform(self, z: Tensor) -> Tensor:
        return so3._uniform(z)

    def _checked(self, call: str, **operands: Tensor) -> None:
        for name, x in operands.items():
            check_tensor(f"{self.name}.{call}", name, x, self.shape)

    def _nearest(self, between: Tensor) -> Tensor:
        """The s for which `between s` has the largest trace, and so the least angle."""
        symmetries = self.symmetries.to(between.device)
        traces = between.detach().double().flatten(-2) @ symmetries.mT.flatten(1).T
        return symmetries.to(between.dtype)[traces.argmax(-1)]

    def closest(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        """The representative (..., 3, 3) of x that is nearest to the rotation y.

        With no y it is the one of least angle, which lies in the fundamental zone.
        """
        self._checked("closest", x=x, **({} if y is None else {"y": y}))
        return so3.compose(x, self._nearest(x if y is None else so3.compose(so3.inverse(y), x)))

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        """(..., 3, 3) -> a boolean mask (...) of the rotations."""
        self._checked("contains", x=x)
        return so3.contains(x, atol)

    def normalize(self, x: Tensor) -> Tensor:
        """(..., 3, 3) -> (..., 3, 3): the nearest rotation."""
        return so3.normalize(x)

    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        """The least angle (...) between the representatives of two points (..., 3, 3)."""
        self._checked("distance", x=x, y=y)
        return so3.distance(x, self.closest(y, x))

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """The velocity (..., 3, 3) at x that reaches y's closest representative at time 1."""
        self._checked("log", x=x, y=y)
        return self.velocity(x, so3.log(so3.compose(self.closest(y, x), so3.inverse(x))))

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """Where the geodesic from x with velocity v is at time 1. Both are (..., 3, 3)."""
        return self.retract(x, self.generator(x, v))

    def parallel_transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """The velocity v at x, carried to y along the geodesic. All are (..., 3, 3)."""
        half = so3.exp(0.5 * self.generator(x, self.log(x, y)))
        return self.velocity(y, so3.act(half, self.generator(x, v)))

    def velocity(self, x: Tensor, xi: Tensor) -> Tensor:
        """`hat(xi) x`, for rotation vectors xi (..., 3)."""
        self._checked("velocity", x=x)
        # Sums of products, as autocast would round a matrix product.
        return (so3.hat(xi).unsqueeze(-2) * so3.inverse(x).unsqueeze(-3)).sum(-1)

    def generator(self, x: Tensor, v: Tensor) -> Tensor:
        """The rotation vector (..., 3) that gives x the velocity v. It is the same for `x s`."""
        self._checked("generator", x=x, v=v)
        return so3.vee((v.unsqueeze(-1) * so3.inverse(x).unsqueeze(-3)).sum(-2))

    def retract(self, x: Tensor, xi: Tensor, h: Time = 1.0) -> Tensor:
        """`exp(h xi) x`, for xi (..., 3). h is a float, or one for each point."""
        return so3.inverse(so3.retract(so3.inverse(x), -xi, h))

    def act(self, g: Tensor, x: Tensor) -> Tensor:
        """`g x`, for rotations (..., 3, 3)."""
        return so3.compose(g, x)

    def lift(self, x: Tensor) -> Tensor:
        """(..., 3, 3) -> (..., 3, 3): the representative in the fundamental zone."""
        return self.closest(x)

    def project(self, g: Tensor) -> Tensor:
        """A rotation (..., 3, 3) stands for its own point, so this is g."""
        return check_tensor(f"{self.name}.project", "g", g, self.shape)

    def from_coordinates(self, v: Tensor) -> Tensor:
        """(..., 3) -> (..., 3, 3): `so3.exp`."""
        return so3.exp(v)

    def to_coordinates(self, x: Tensor) -> Tensor:
        """(..., 3, 3) -> (..., 3): the shortest rotation vector of the point."""
        return so3.log(self.closest(x))

    def frame(self, x: Tensor) -> Tensor:
        """(..., 3, 3) -> (..., 3, 3, 3): the velocities of turns about the three fixed axes."""
        return self.velocity(x.unsqueeze(-3), self._origin(x))

    def exp_volume(self, v: Tensor) -> Tensor:
        """(..., 3) -> (...): the Jacobian determinant of `from_coordinates`."""
        return so3.exp_volume(v)

    def _rough_mean(self, x: Tensor, weights: Tensor) -> Tensor:
        """The best of a few of the points, as the cost has many local minima."""
        few = x[..., :: -(-x.shape[-3] // 16), :, :]
        costs = (self.pairwise_distance(few, x).square() * weights.unsqueeze(-2)).sum(-1)
        few = few.expand(*costs.shape, 3, 3)
        return few.take_along_dim(costs.argmin(-1)[..., None, None, None], -3).squeeze(-3)

    def _improved(self, mean: Tensor, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        return so3._improved(mean, self.closest(x, mean.unsqueeze(-3)), weights)


_made = cache(Modulo)


def modulo(name: str) -> Modulo:
    found = re.fullmatch("[TOI]|[CD]([1-9][0-9]{0,3})", name) if isinstance(name, str) else None
    if not found or int(found[1] or 1) > _MOST_FOLDS:
        raise ValueError(
            'so3.modulo: name must be "T", "O" (cubic) or "I", or "Cn" or "Dn" with n from 1 to '
            f'{_MOST_FOLDS}, such as "D6" (hexagonal), got {name!r}'
        )
    return _made(name)
