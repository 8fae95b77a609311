"""What every space, group and homogeneous space offers.

The elementwise ops are declared once, in `liefm.formulas`. This is what is built on them. All calls
take any leading batch shape, and broadcast it.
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

Time = float | Tensor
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
    """A set of points of shape `shape`, with `dim` degrees of freedom."""

    name: str
    shape: tuple[int, ...]
    dim: int

    @abstractmethod
    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        """A boolean mask of the batch's shape. `atol` defaults to half of the dtype's digits."""

    def normalize(self, x: Tensor) -> Tensor:
        """Puts a rounded or drifted point back on the space."""
        return x

    def pairwise_distance(self, x: Tensor, y: Tensor) -> Tensor:
        """(..., N, *shape) and (..., M, *shape) -> (..., N, M)."""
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

    Densities are against the invariant measure. If the space is `compact`, `volume` is its total.
    """

    group: Group
    compact: bool
    volume: float | None = None
    _normals: int  # how many numbers `_uniform` takes

    @abstractmethod
    def from_coordinates(self, v: Tensor) -> Tensor:
        """The exponential at the base point, of (..., dim) orthonormal coordinates."""

    @abstractmethod
    def to_coordinates(self, x: Tensor) -> Tensor:
        """The principal inverse of `from_coordinates`."""

    def mean(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """The intrinsic mean along the last batch dimension: (..., N, *shape) -> (..., *shape).

        Seen from it, the points' logarithms average to 0. `weights` is (..., N), and not negative.
        """
        call, rank = f"{self.name}.mean", len(self.shape)
        averages.check_points(call, "x", x, self.shape)
        points = x.to(torch.promote_types(x.dtype, torch.float32))
        weights = averages.shares(call, weights, points, self.shape)
        start = self._rough_mean(points.detach(), weights.detach())
        start = start.where(start.isfinite(), points.detach().select(-rank - 1, 0))
        return averages.newton(self._improved, start, points, weights).to(x.dtype)

    def _rough_mean(self, x: Tensor, weights: Tensor) -> Tensor:
        """Only a starting point, so it may take a matrix product, which autocast can round."""
        total = weights.unsqueeze(-2) @ x.flatten(-len(self.shape))
        return self.normalize(total.to(x.dtype).view(*total.shape[:-2], *self.shape))

    @abstractmethod
    def _improved(self, mean: Tensor, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The mean after a step of Newton's method, and that step in natural units."""

    def uniform(
        self,
        size: Size = (),
        *,
        generator: torch.Generator | None = None,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
    ) -> Tensor:
        """Uniformly distributed points of a compact space, on the generator's device by default."""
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


class Group(HomogeneousSpace):
    """A Lie group, with the ops of `liefm.formulas.group`. Tangents are coordinates (..., dim).

    `angular` marks the coordinates that turn, and so stay bounded.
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
        """A new tensor of identity elements, with the batch shape `size`."""
        batch = batch_size(f"{self.name}.identity", size)
        one = self._identity(_floating(f"{self.name}.identity", dtype), device)
        return one.expand(batch + self.shape).clone() if batch else one

    def _identity(self, dtype: torch.dtype, device: torch.device | str | None) -> Tensor:
        return torch.eye(self.shape[0], dtype=dtype, device=device)

    def right_jacobian(self, v: Tensor, inverse: bool = False) -> Tensor:
        """(..., dim, dim): J with `exp(v + d) = exp(v) exp(J d)` to first order, or its inverse."""
        return self._jacobian(v, 1.0, inverse)

    def left_jacobian(self, v: Tensor, inverse: bool = False) -> Tensor:
        """(..., dim, dim): J with `exp(v + d) = exp(J d) exp(v)` to first order, or its inverse."""
        return self._jacobian(v, -1.0, inverse)

    @abstractmethod
    def _jacobian(self, v: Tensor, side: float, inverse: bool) -> Tensor:
        """The right Jacobian at `side v`, or its inverse."""

    def cumulative(self, g: Tensor) -> Tensor:
        """`g0, g0 g1, g0 g1 g2, ...` along the last batch dimension, kept on the group."""
        averages.check_points(call := f"{self.name}.cumulative", "g", g, self.shape)
        return self._scan(g, call, None)

    def chain(self, g: Tensor, parents: Sequence[int] | Tensor) -> Tensor:
        """Forward kinematics: node j of the last batch dimension becomes `result[parents[j]] g[j]`.

        A root's parent is -1. The nodes may come in any order.
        """
        averages.check_points(call := f"{self.name}.chain", "g", g, self.shape)
        if parents is None:
            raise TypeError(f"{call}: parents must be one list of whole numbers, got None")
        return self._scan(g, call, parents)

    @abstractmethod
    def _scan(self, g: Tensor, call: str, parents: Any) -> Tensor:
        """`chain`, or `cumulative` if `parents` is None."""

    def from_coordinates(self, v: Tensor) -> Tensor:
        return self.exp(v)

    def to_coordinates(self, x: Tensor) -> Tensor:
        return self.log(x)

    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        """The length of the coordinates that take x to y."""
        return torch.linalg.vector_norm(self.difference(x, y), dim=-1)

    def lift(self, x: Tensor) -> Tensor:
        return check_tensor(f"{self.name}.lift", "x", x, self.shape)

    def project(self, g: Tensor) -> Tensor:
        return check_tensor(f"{self.name}.project", "g", g, self.shape)


class CosetSpace(HomogeneousSpace):
    """G/H with H compact, with the ops of `liefm.formulas.space`.

    A velocity is a tangent vector, in the coordinates of the points.
    """

    base: tuple[float, ...]

    @abstractmethod
    def exp_volume(self, v: Tensor) -> Tensor:
        """The Jacobian determinant of `from_coordinates`. The measure makes it 1 at 0."""

    @abstractmethod
    def frame(self, x: Tensor) -> Tensor:
        """(..., dim, *shape): orthonormal velocities at x."""

    def from_coordinates(self, v: Tensor) -> Tensor:
        origin = self._origin(v)  # sums of products, as autocast would round a matrix product
        return self.exp(origin, (v.unsqueeze(-1) * self.frame(origin)).sum(-2))

    def to_coordinates(self, x: Tensor) -> Tensor:
        origin = self._origin(x)
        return (self.log(origin, x).unsqueeze(-2) * self.frame(origin)).sum(-1)

    def _origin(self, like: Tensor) -> Tensor:
        """The base point. It is filled in on the device, as a copy would stop a graph capture."""
        return torch.stack([like.new_full((), x) for x in self.base])
