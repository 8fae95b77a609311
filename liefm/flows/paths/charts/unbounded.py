"""The charts of spaces of negative curvature, which normal coordinates cover whole."""

import torch
from torch import Tensor

from liefm.flows.paths.charts.base import Chart, bounded
from liefm.geometry import half_plane
from liefm.spaces import SPD, Hyperbolic
from liefm.spaces.hyperbolic import boosted


class HalfPlaneChart(Chart):
    width = 0.5

    def ruler(self, x: Tensor) -> Tensor:
        return x[..., 1:]

    def features(self, x: Tensor) -> Tensor:
        """Normal coordinates, as x and y themselves grow exponentially with distance."""
        return half_plane.log(half_plane._origin(x), x)

    def from_features(self, x: Tensor) -> Tensor:
        return half_plane.exp(half_plane._origin(x), x)

    def point(self, v: Tensor) -> Tensor:
        return super().point(bounded(v))


class HyperbolicChart(Chart):
    """An anchor is the point that a boost takes the base point to, as a column."""

    space: Hyperbolic

    def still(self) -> Tensor:
        return self.anchor(self.space._origin(torch.zeros((), device="cpu")))

    def anchor(self, centre: Tensor) -> Tensor:
        return centre.unsqueeze(-1)

    def point(self, v: Tensor) -> Tensor:
        return super().point(bounded(v))

    def log_volume(self, v: Tensor) -> Tensor:
        return self.space._log_exp_volume(v)

    def moved(self, g: Tensor, x: Tensor) -> Tensor:
        return boosted(x, g[..., 0])

    def seen_from(self, g: Tensor, x: Tensor) -> Tensor:
        return boosted(x, g[..., 0], back=True)


class DefiniteChart(Chart):
    space: SPD

    def log_volume(self, v: Tensor) -> Tensor:
        return self.space._log_exp_volume(v)
