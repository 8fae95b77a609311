"""The charts of rigid motions and of similarities."""

import math

import torch
from torch import Tensor

from liefm.flows.paths.charts.base import Chart, bounded
from liefm.flows.paths.wrapping import normal_log_prob
from liefm.geometry.poses import Motions


class RigidChart(Chart):
    """The translation itself, and then the rotation's logarithm."""

    width, flat = 1.0, True

    def __init__(self, space: Motions) -> None:
        super().__init__(space)
        self.rotations, self.n = Chart(space.rotations), space.shape[0] - 1
        self.turning, self.true_turns, self.pose = space.angular, True, space.from_parts

    def coordinates(self, x: Tensor) -> Tensor:
        n = self.n
        return torch.cat([x[..., :n, n], self.rotations.coordinates(x[..., :n, :n])], -1)

    def point(self, v: Tensor) -> Tensor:
        return self.pose(self.rotations.point(v[..., self.n :]), v[..., : self.n])

    def log_volume(self, v: Tensor) -> Tensor:
        return self.rotations.log_volume(v[..., self.n :])

    def moved(self, g: Tensor, x: Tensor) -> Tensor:
        """Turns the rotation alone, so that the translation keeps its axes and their scales."""
        n = self.n
        rotation = g[..., :n, :n] @ x[..., :n, :n]
        return self.pose(rotation, x[..., :n, n] + g[..., :n, n])

    def seen_from(self, g: Tensor, x: Tensor) -> Tensor:
        n = self.n
        return self.moved(self.pose(g[..., :n, :n].mT, -g[..., :n, n]), x)

    def centre(self, points: Tensor) -> Tensor:
        """The middle rotation alone, as a frame's shift takes the translation."""
        rotation = self.rotations.centre(points[..., : self.n, : self.n])
        return self.pose(rotation, torch.zeros_like(rotation[..., 0]))

    @property
    def normals(self) -> int:
        return self.space.dim - self.rotations.space.dim + self.rotations.normals

    def scatter(self, z: Tensor, scale: Tensor) -> Tensor:
        return self.pose(self.rotations.scatter(z[..., self.n :], scale), scale * z[..., : self.n])

    def scatter_log_prob(self, x: Tensor, scale: Tensor) -> Tensor:
        rotation, shift = self.space.to_parts(x)
        return normal_log_prob(shift, scale) + self.rotations.scatter_log_prob(rotation, scale)


class SimilarityChart(RigidChart):
    """The translation, the rotation's logarithm and then the scale's."""

    scattered = [0, 1, 2, 6]

    def blocks(self) -> tuple[int, ...]:
        return (*super().blocks()[:6], 2)

    def widths(self, like: Tensor) -> Tensor:
        # A translation's body velocity grows exponentially with the last coordinate.
        return like.new_tensor([self.width] * 6 + [0.25])

    def _unscaled(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scale = torch.linalg.matrix_norm(x[..., :3, :3], keepdim=True) / math.sqrt(3)
        return self.pose(x[..., :3, :3] / scale, x[..., :3, 3]), scale[..., 0]

    def anchor(self, centre: Tensor) -> Tensor:
        return self._unscaled(centre)[0]

    def coordinates(self, x: Tensor) -> Tensor:
        pose, scale = self._unscaled(x)
        return torch.cat([super().coordinates(pose), scale.log()], -1)

    def point(self, v: Tensor) -> Tensor:
        scale = bounded(v[..., 6:]).exp().unsqueeze(-1)
        return self.pose(scale * self.rotations.point(v[..., 3:6]), v[..., :3])

    def log_volume(self, v: Tensor) -> Tensor:
        return super().log_volume(v[..., :6]) - 3 * v[..., 6]

    def centre(self, points: Tensor) -> Tensor:
        return super().centre(self._unscaled(points)[0])

    def scatter(self, z: Tensor, scale: Tensor) -> Tensor:
        """A normal translation and a uniform rotation, after a scale whose logarithm is normal."""
        normal = scale * z[..., :4]
        linear = normal[..., 3, None, None].exp() * self.rotations.scatter(z[..., 4:], scale)
        return self.pose(linear, normal[..., :3])

    def scatter_log_prob(self, x: Tensor, scale: Tensor) -> Tensor:
        """Left Haar measure is `dt dR dlog(s) / s^3`."""
        linear, shift = self.space.to_parts(x)
        log_scale = 0.5 * (linear.square().sum((-2, -1)) / 3).log()
        normal = normal_log_prob(torch.cat([shift, log_scale.unsqueeze(-1)], -1), scale)
        return normal + 3 * log_scale + self.rotations.scatter_log_prob(linear, scale)

    def frame_divergence(self, v: Tensor) -> Tensor:
        return -3 * v[..., 6]
