"""Angles, and tori of them."""

import math

import torch
from torch import Tensor

from liefm.checks import check_count, check_tensor
from liefm.geometry.base import Size, Space, Time, batch_size
from liefm.geometry.groups import so2
from liefm.geometry.products import Power


class Circle(Space):
    """One angle in radians. A point is a number, so its shape is ()."""

    name, shape, dim = "circle", (), 1

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        """Whether each angle is finite."""
        return x.isfinite()

    def normalize(self, x: Tensor) -> Tensor:
        """The same angles in [-pi, pi]. Those that are there already keep every digit."""
        exact = x.double() if x.device.type in ("cpu", "cuda") else x
        return (
            (exact - 2 * math.pi * (exact / (2 * math.pi)).round())
            .to(x.dtype)
            .clamp(-math.pi, math.pi)
        )

    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        """The shorter arc between x and y."""
        return self.normalize(y - x).abs()


class Torus(Power):
    """n angles in radians, as (..., n). Any real number is an angle, and results lie in [-pi, pi].

    Densities are against Lebesgue measure in radians, whose total is `volume`.

    >>> angles = liefm.torus(2)
    >>> angles.difference(torch.tensor([3.0, 0.0]), torch.tensor([-3.0, 1.0]))
    tensor([0.2832, 1.0000])
    """

    def __init__(self, n: int) -> None:
        super().__init__(Circle(), check_count("torus", "n", n))
        self.name = f"torus({self.count})"

    @property
    def volume(self) -> float:
        """(2 pi)^n."""
        return (2 * math.pi) ** self.count

    def _checked(self, call: str, name: str, x: Tensor) -> Tensor:
        return check_tensor(f"{self.name}.{call}", name, x, self.shape)

    def resized(self, count: int) -> "Torus":
        """The torus of `count` angles."""
        return Torus(count)

    def difference(self, x: Tensor, y: Tensor) -> Tensor:
        """(..., n): the smallest turns that take x to y."""
        x, y = self._checked("difference", "x", x), self._checked("difference", "y", y)
        return self.normalize(y - x)

    def retract(self, x: Tensor, v: Tensor, h: Time = 1.0) -> Tensor:
        """`x + h v`, wrapped. `h` is a number, or has the batch's shape."""
        x, v = self._checked("retract", "x", x), self._checked("retract", "v", v)
        return self.normalize(x + v * (h.unsqueeze(-1) if isinstance(h, Tensor) else h))

    def mean(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """The intrinsic mean along the last batch dimension: (..., N, n) -> (..., n)."""
        rotations = so2.exp(self.normalize(self._checked("mean", "x", x)).unsqueeze(-1))
        return so2.log(Power(so2, self.count).mean(rotations, weights)).squeeze(-1)

    def parallel_transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """v itself, in the batch's shape, as a torus is flat."""
        return torch.broadcast_tensors(x, y, v)[2].clone()

    def uniform(
        self,
        size: Size = (),
        *,
        generator: torch.Generator | None = None,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
    ) -> Tensor:
        """(*size, n) uniformly distributed angles."""
        shape = (*batch_size(f"{self.name}.uniform", size), self.count)
        return so2.log(so2.uniform(shape, generator=generator, dtype=dtype, device=device))[..., 0]


def torus(n: int) -> Torus:
    """The space of n angles in radians, with points (..., n).

    >>> liefm.torus(3).normalize(torch.tensor([0.5, 4.0, -7.0]))
    tensor([ 0.5000, -2.2832, -0.7168])
    """
    return Torus(n)
