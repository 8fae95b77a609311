"""Cayley's coordinates on compact spaces of any dimension.

Unlike normal coordinates they need no geodesic, and they map all of R^dim onto all of the space but
a set of measure 0. So a normal law in them never wraps, and has a density in closed form.
"""

import math

import torch
from torch import Tensor

from liefm.flows.paths.charts.base import Chart, length
from liefm.flows.paths.wrapping import normal_log_prob
from liefm.spaces.linalg import eye, from_skew, polar, to_skew
from liefm.spaces.sized import Sized
from liefm.spaces.turns import carried, turns_to


def _inverse(m: Tensor) -> Tensor:
    return 1 / m if m.shape[-1] == 1 else torch.linalg.inv_ex(m)[0]


class CayleyChart(Chart):
    """k columns in R^n, as `(I - X / 2)^-1 (I + X / 2)` applied to the first k axes, where
    `X = [[A, -B^T], [B, 0]]`. With k = n it is the chart of SO(n).

    The coordinates are those of the antisymmetric A, and then the entries of B.
    """

    space: Sized

    def __init__(self, space: Sized) -> None:
        super().__init__(space)
        self.n, self.k = (*space.shape, 1)[:2]
        # An angle adds up n coordinates, and an entry of a uniform point is about 1 / sqrt(n).
        self.magnified = min(self.magnified, 0.5 / math.sqrt(self.n))
        self.broadest = min(1.0, math.sqrt(3 / self.n))

    def _blocks(self, v: Tensor) -> tuple[Tensor, Tensor]:
        """B, and the k x k matrix `K = I - A / 2 + B^T B / 4`."""
        spin, across = v.split([self.k * (self.k - 1) // 2, (self.n - self.k) * self.k], -1)
        b = across.unflatten(-1, (self.n - self.k, self.k))
        return b, eye(b) - to_skew(spin, self.k) / 2 + b.mT @ b / 4

    def point(self, v: Tensor) -> Tensor:
        b, block = self._blocks(v)
        inverse = _inverse(block)
        return torch.cat([2 * inverse - eye(b), b @ inverse], -2)

    def coordinates(self, x: Tensor) -> Tensor:
        block = 2 * _inverse(eye(x) + x[..., : self.k, :])
        return torch.cat([-2 * from_skew(block), (x[..., self.k :, :] @ block).flatten(-2)], -1)

    def log_volume(self, v: Tensor) -> Tensor:
        return (1 - self.n) * torch.linalg.slogdet(self._blocks(v)[1])[1]

    def angles(self, v: Tensor) -> Tensor:
        size = length(v)
        return v * (2 * (size / 2).atan() / size)

    def normal(self, v: Tensor) -> Tensor:
        with torch.autocast(v.device.type, enabled=False):
            return self.point(v)

    def normal_log_prob(self, x: Tensor, width: Tensor, widths_in_use: Tensor) -> Tensor:
        v = self.coordinates(x)
        return (normal_log_prob(v, width) - self.log_volume(v)).nan_to_num(
            -math.inf, neginf=-math.inf
        )

    def scatter_log_prob(self, x: Tensor, scale: Tensor) -> Tensor:
        return x.new_full(x.shape[: -len(self.space.shape)], -self.space.log_volume)

    def frame_divergence(self, v: Tensor) -> float:
        return 0.0


class ColumnsChart(CayleyChart):
    """For k < n. An anchor is the k turns that make a rotation, and not its n x n matrix."""

    def still(self) -> Tensor:
        return torch.eye(self.n, self.k, device="cpu")

    def anchor(self, centre: Tensor) -> Tensor:
        return turns_to(centre)

    def moved(self, g: Tensor, x: Tensor) -> Tensor:
        return carried(x, g)

    def seen_from(self, g: Tensor, x: Tensor) -> Tensor:
        return carried(x, g, back=True)


def _column(x: Tensor) -> Tensor:
    """A sphere's point, with the base point's axis first."""
    return x.roll(1, -1).unsqueeze(-1)


def _vector(column: Tensor) -> Tensor:
    return column[..., 0].roll(-1, -1)


class SphereChart(ColumnsChart):
    """With one column, this is the stereographic projection."""

    def anchor(self, centre: Tensor) -> Tensor:
        return _column(centre)

    def point(self, v: Tensor) -> Tensor:
        return _vector(super().point(v))

    def coordinates(self, x: Tensor) -> Tensor:
        return super().coordinates(_column(x))

    def moved(self, g: Tensor, x: Tensor) -> Tensor:
        return _vector(super().moved(g, _column(x)))

    def seen_from(self, g: Tensor, x: Tensor) -> Tensor:
        return _vector(super().seen_from(g, _column(x)))


class GrassmannChart(ColumnsChart):
    """The span of `[[I], [B]]`, whose coordinates B are the same for every basis."""

    def _across(self, v: Tensor) -> Tensor:
        return v.unflatten(-1, (self.n - self.k, self.k))

    def anchor(self, centre: Tensor) -> Tensor:
        return super().anchor(centre @ polar(centre[..., : self.k, :]).mT)

    def point(self, v: Tensor) -> Tensor:
        b = self._across(v)
        return self.space.normalize(torch.cat([eye(b).expand(*b.shape[:-2], -1, -1), b], -2))

    def coordinates(self, x: Tensor) -> Tensor:
        return (x[..., self.k :, :] @ _inverse(x[..., : self.k, :])).flatten(-2)

    def log_volume(self, v: Tensor) -> Tensor:
        b = self._across(v)
        return -self.n / 2 * torch.linalg.slogdet(eye(b) + b.mT @ b)[1]
