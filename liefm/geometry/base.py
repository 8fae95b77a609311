"""What every space, group and homogeneous space offers.

The elementwise ops are declared in `ops`. This is what is built on them. All calls take any leading
batch shape, and broadcast it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from liefm.checks import FLOATS, check_tensor
from liefm.geometry import averages
from liefm.geometry.ops import GroupOps, SpaceOps
from liefm.geometry.ops import Time as Time

Size = int | Sequence[int]


# Half of a dtype's digits, and room in float64 for what was computed in float32.
_TOLERANCES: dict[object, float] = {d: max(torch.finfo(d).eps ** 0.5, 1e-5) for d in FLOATS}


# How far from the space a point that was rounded, say to two decimals, may lie.
ROUNDED = 0.02


def default_tolerance(x: object) -> float:
    return _TOLERANCES.get(getattr(x, "dtype", None), 0.0)


def batch_size(call: str, size: Any) -> tuple[int, ...]:
    """A count or a shape, of any kind of integer, as a shape."""
    is_shape = isinstance(size, Iterable) and getattr(size, "shape", None) != ()
    sizes: list[Any] = list(size) if is_shape else [size]
    if not all(isinstance(n, Integral | Tensor | torch.SymInt) for n in sizes):
        raise TypeError(f"{call}: size must be a whole number or a shape, got {size!r}")
    if any(n < 0 for n in sizes):
        raise ValueError(f"{call}: size cannot be negative, got {size!r}")
    return tuple(int(n) if isinstance(n, Integral | Tensor) else n for n in sizes)


def _floating(call: str, dtype: torch.dtype | None) -> torch.dtype:
    if dtype is not None and dtype not in FLOATS:
        raise TypeError(f"{call}: dtype must be floating-point, got {dtype}")
    return dtype or torch.get_default_dtype()


class Space(ABC):
    """A set of points of shape `shape`, with `dim` degrees of freedom.

    Points are plain tensors. Every call takes any leading batch shape, written `...`, and
    broadcasts it.

    Attributes:
        name: What messages and saved models call the space.
        shape: The shape of one point.
        dim: The number of degrees of freedom.
    """

    name: str
    shape: tuple[int, ...]
    dim: int

    @abstractmethod
    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        """Which of x (..., *shape) are within `atol` of the space, as a boolean mask (...)."""

    def normalize(self, x: Tensor) -> Tensor:
        """Puts a rounded or drifted point (..., *shape) back on the space."""
        return x

    def pairwise_distance(self, x: Tensor, y: Tensor) -> Tensor:
        """The `distance` (..., N, M) of each of x (..., N, *shape) to each of y (..., M, *shape)."""
        rank = len(self.shape)
        for name, points in (("x", x), ("y", y)):
            if (
                check_tensor(f"{self.name}.pairwise_distance", name, points, self.shape).dim()
                == rank
            ):
                raise ValueError(f"{self.name}.pairwise_distance: {name} must be a batch of points")
        return self.distance(x.unsqueeze(-rank - 1), y.unsqueeze(-rank - 2))

    def __repr__(self) -> str:
        return self.name

    if TYPE_CHECKING:

        def __getattr__(self, op: str) -> Callable[..., Any]: ...


class HomogeneousSpace(Space):
    """A space on which `group` can take any point to any other.

    Attributes:
        group: The group that acts on the space. A group acts on itself.
        compact: Whether the space is bounded, so that `uniform` works.
        volume: A compact space's total of the invariant measure, which densities are against.
    """

    group: Group
    compact: bool
    volume: float | None = None
    _normals: int  # how many numbers `_uniform` takes

    def _shape_of(self, kind: str) -> tuple[int, ...]:
        """That of one operand of a kind, for the ops that run as plain PyTorch."""
        if kind in ("element", "algebra", "matrix"):
            return self.group.shape
        if kind == "tangent":
            return (self.group.dim,)
        return {"scalar": (), "coordinates": (self.dim,)}.get(kind, self.shape)

    @abstractmethod
    def from_coordinates(self, v: Tensor) -> Tensor:
        """The points (..., *shape) that have the normal coordinates v (..., dim)."""

    @abstractmethod
    def to_coordinates(self, x: Tensor) -> Tensor:
        """The shortest coordinates (..., dim) that `from_coordinates` takes to x (..., *shape)."""

    def mean(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """The intrinsic mean along the last batch dimension: (..., N, *shape) -> (..., *shape).

        Seen from it, the points' logarithms average to 0. `weights` is (..., N), and not negative.
        For points that are spread over a whole compact space, it is one of several such means.

        Example:
            >>> turns = so3.exp(torch.tensor([[0.0, 0.0, 0.2], [0.0, 0.0, 0.8]]))
            >>> so3.log(so3.mean(turns))
            tensor([0.0000, 0.0000, 0.5000])
        """
        call, rank = f"{self.name}.mean", len(self.shape)
        averages.check_points(call, "x", x, self.shape)
        points = x.to(torch.promote_types(x.dtype, torch.float32))
        weights = averages.shares(call, weights, points, self.shape)
        start = self._rough_mean(points.detach(), weights.detach())
        start = start.where(start.isfinite(), points.detach().select(-rank - 1, 0))
        return self._mean_from(start, points, weights).to(x.dtype)

    def _mean_from(self, start: Tensor, x: Tensor, weights: Tensor) -> Tensor:
        return averages.newton(self._improved, start, x, weights)

    def _rough_mean(self, x: Tensor, weights: Tensor) -> Tensor:
        """Only a starting point, so it may take a matrix product, which autocast can round."""
        total = weights.unsqueeze(-2) @ x.flatten(-len(self.shape))
        return self.normalize(total.to(x.dtype).view(*total.shape[:-2], *self.shape))

    @abstractmethod
    def _improved(self, mean: Tensor, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The mean after a step of Newton's method or, if `_mean_from` takes one, of another; and
        that step in natural units."""

    def uniform(
        self,
        size: Size = (),
        *,
        generator: torch.Generator | None = None,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
    ) -> Tensor:
        """Uniformly distributed points (*size, *shape). The space must be `compact`.

        `size` is a count or a batch shape. The device is by default the generator's.

        Example:
            >>> so3.uniform((8, 128)).shape
            torch.Size([8, 128, 3, 3])
        """
        if not self.compact:
            raise ValueError(
                f"{self.name}.uniform: the space is unbounded, so it has no uniform law"
            )
        call = f"{self.name}.uniform"
        dtype, batch = _floating(call, dtype), batch_size(call, size)
        z = torch.randn(
            (*batch, self._normals),
            generator=generator,
            dtype=torch.promote_types(dtype, torch.float32),
            device=generator.device if device is None and generator else device,
        )
        return self._uniform(z).to(dtype)

    def _uniform(self, z: Tensor) -> Tensor:
        """Uniform points of a compact space, from (..., _normals) standard normal numbers."""
        raise NotImplementedError


class Group(GroupOps, HomogeneousSpace):
    """A Lie group. Elements are (..., *shape), and tangents are coordinates (..., dim).

    Attributes:
        angular: For each coordinate, whether it turns, and so stays bounded.
    """

    angular: tuple[bool, ...]
    _translations = 0  # how many of the first coordinates are a pose's translation part

    @property
    def group(self) -> Group:  # type: ignore[override]
        return self

    def identity(
        self,
        size: Size = (),
        *,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
    ) -> Tensor:
        """A new tensor (*size, *shape) of identity elements. `size` is a count or a batch shape."""
        batch = batch_size(f"{self.name}.identity", size)
        one = self._identity(_floating(f"{self.name}.identity", dtype), device)
        return one.expand(batch + self.shape).clone() if batch else one

    def _identity(self, dtype: torch.dtype, device: torch.device | str | None) -> Tensor:
        return torch.eye(self.shape[0], dtype=dtype, device=device)

    def right_jacobian(self, v: Tensor, inverse: bool = False) -> Tensor:
        """The matrices J (..., dim, dim) with `exp(v + d) = exp(v) exp(J d)` to first order in d.

        J turns a change of the coordinates v (..., dim) into a motion in the element's own frame.
        With `inverse`, the result is the inverse of J, which is the Jacobian of `log`.
        """
        return self._jacobian(v, 1.0, inverse)

    def left_jacobian(self, v: Tensor, inverse: bool = False) -> Tensor:
        """The matrices J (..., dim, dim) with `exp(v + d) = exp(J d) exp(v)` to first order in d.

        J turns a change of the coordinates v (..., dim) into a motion in the world's frame.
        With `inverse`, the result is the inverse of J, which is the Jacobian of `log`.
        """
        return self._jacobian(v, -1.0, inverse)

    @abstractmethod
    def _jacobian(self, v: Tensor, side: float, inverse: bool) -> Tensor:
        """The right Jacobian at `side v`, or its inverse."""

    def cumulative(self, g: Tensor) -> Tensor:
        """The running products `g0, g0 g1, g0 g1 g2, ...` of a sequence (..., N, *shape).

        Each is put back on the group, so rounding does not build up in a long sequence.

        Example:
            >>> steps = se2.exp(torch.tensor([1.0, 0.0, 0.0]).expand(3, 3))
            >>> se2.cumulative(steps)[:, 0, 2]
            tensor([1., 2., 3.])
        """
        averages.check_points(call := f"{self.name}.cumulative", "g", g, self.shape)
        return self._scan(g, call, None)

    def chain(self, g: Tensor, parents: Sequence[int] | Tensor) -> Tensor:
        """Forward kinematics: the products down a tree of N nodes, (..., N, *shape).

        Node j becomes `result[parents[j]] g[j]`. A root's parent is -1, and the nodes may come in
        any order.

        Example:
            >>> bones = se2.exp(torch.tensor([1.0, 0.0, 0.0]).expand(4, 3))
            >>> se2.chain(bones, parents=[-1, 0, 1, 1])[:, 0, 2]
            tensor([1., 2., 3., 3.])
        """
        averages.check_points(call := f"{self.name}.chain", "g", g, self.shape)
        if parents is None:
            raise TypeError(f"{call}: parents must be one list of whole numbers, got None")
        return self._scan(g, call, parents)

    @abstractmethod
    def _scan(self, g: Tensor, call: str, parents: Any) -> Tensor:
        """`chain`, or `cumulative` if `parents` is None."""

    def from_coordinates(self, v: Tensor) -> Tensor:
        """The same as `exp`, under a name that every space has: (..., dim) -> (..., *shape)."""
        return self.exp(v)

    def to_coordinates(self, x: Tensor) -> Tensor:
        """The same as `log`, under a name that every space has: (..., *shape) -> (..., dim)."""
        return self.log(x)

    def distance(self, g0: Tensor, g1: Tensor) -> Tensor:
        """The length (...) of `difference(g0, g1)`, for elements (..., *shape).

        For rotations it is the angle between them, in [0, pi]. For poses its square adds squared
        lengths to squared radians. Where it is 0, so is its gradient.
        """
        return torch.linalg.vector_norm(self.difference(g0, g1), dim=-1)

    def lift(self, x: Tensor) -> Tensor:
        """x itself. With this and `project`, code for homogeneous spaces also runs on a group."""
        return check_tensor(f"{self.name}.lift", "x", x, self.shape)

    def project(self, g: Tensor) -> Tensor:
        """g itself. With this and `lift`, code for homogeneous spaces also runs on a group."""
        return check_tensor(f"{self.name}.project", "g", g, self.shape)


class CosetSpace(SpaceOps, HomogeneousSpace):
    """A space G/H, where H is the compact part of the group G that leaves the base point fixed.

    A velocity is a tangent vector, with the shape and the coordinates of a point.

    Attributes:
        base: The base point's entries.
    """

    base: tuple[float, ...]

    @abstractmethod
    def exp_volume(self, v: Tensor) -> Tensor:
        """How much `from_coordinates` stretches volume at v: (..., dim) -> (...). It is 1 at 0."""

    @abstractmethod
    def frame(self, x: Tensor) -> Tensor:
        """An orthonormal basis (..., dim, *shape) of the velocities at the points x (..., *shape)."""

    def from_coordinates(self, v: Tensor) -> Tensor:
        """`exp` at the base point, of the velocity with coordinates v (..., dim) in its `frame`."""
        origin = self._origin(v)  # sums of products, as autocast would round a matrix product
        return self.exp(origin, (v.unsqueeze(-1) * self.frame(origin)).sum(-2))

    def to_coordinates(self, x: Tensor) -> Tensor:
        """`log` at the base point, as coordinates (..., dim) in its `frame`."""
        origin = self._origin(x)
        return (self.log(origin, x).unsqueeze(-2) * self.frame(origin)).sum(-1)

    def _origin(self, like: Tensor) -> Tensor:
        """The base point. It is filled in on the device, as a copy would stop a graph capture."""
        return torch.stack([like.new_full((), x) for x in self.base])
