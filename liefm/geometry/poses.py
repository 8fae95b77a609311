"""Rigid motions and similarities: what each adds to the ops of its formulas."""

import torch
from torch import Tensor

from liefm.geometry import averages
from liefm.geometry.base import normal_log_prob, one_turn
from liefm.geometry.fused import FusedGroup
from liefm.geometry.rotations import InQuaternions, Order, so2, so3, so3_wxyz, so3_xyzw, w_is_last


class Motions(FusedGroup):
    rotations: FusedGroup

    def align(self, x: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
        """The motion g that minimises the weighted sum of `|act(g, x) - y|^2`.

        x and y are (..., N, 3), or (..., N, 2) in the plane, and weights (..., N).
        """
        call = f"{self.name}.align"
        r, t, s = averages.align(
            call, self.rotations, x, y, weights, shift=True, scale=self is sim3
        )
        return self.from_parts(r if s is None else s[..., None, None] * r, t)

    def scatter(self, z: Tensor, scale: Tensor) -> Tensor:
        n = self.translations
        return self.from_parts(self.rotations.scatter(z[..., n:], scale), scale * z[..., :n])

    def scatter_log_prob(self, x: Tensor, scale: Tensor) -> Tensor:
        rotation, shift = self.to_parts(x)
        return normal_log_prob(shift, scale) + self.rotations.scatter_log_prob(rotation, scale)


class SE2(Motions):
    """Rigid motions of the plane: (..., 3, 3), with coordinates (x, y, angle)."""

    name, angular, normals, rotations, translations = "se2", (False, False, True), 3, so2, 2

    def winding(self, v: Tensor) -> Tensor:
        return one_turn(v, v[..., 2].square())


class SpatialMotions(Motions):
    angular, normals, translations = (False,) * 3 + (True,) * 3, 7, 3

    def winding(self, v: Tensor) -> Tensor:
        """A further turn of the screw, with no further slide along its axis."""
        u, w = v.split(3, -1)
        axis = torch.nn.functional.normalize(w, dim=-1)
        across = u - axis * (axis * u).sum(-1, keepdim=True)
        return one_turn(torch.cat([across, w], -1), w.square().sum(-1))


class SE3(SpatialMotions):
    """Rigid motions of space: (..., 4, 4), with coordinates (translation part, rotation vector)."""

    name, rotations = "se3", so3

    def quaternions(self, order: Order) -> "Poses":
        """The same group on (..., 7): the translation, then a unit quaternion in this order."""
        return se3_xyzw if w_is_last("se3.quaternions", order) else se3_wxyz


class Sim3(Motions):
    """Similarities [[s R, t], [0, 1]]: (..., 4, 4), with coordinates (translation part, rotation
    vector, log s)."""

    name, rotations, translations, normals = "sim3", so3, 3, 8
    angular = (False,) * 3 + (True,) * 3 + (False,)

    def _rough_mean(self, x: Tensor, weights: Tensor) -> Tensor:
        """Scales are averaged by their logarithms, so that the largest does not decide."""
        linear, shift = self.to_parts(x)
        size = torch.linalg.matrix_norm(linear, keepdim=True) / 3**0.5
        rotation = so3._rough_mean(linear / size, weights)
        scale = averages.weighted_sum(size.log(), weights, 2).exp()
        return self.from_parts(scale * rotation, averages.weighted_sum(shift, weights, 1))

    def frame_divergence(self, v: Tensor) -> Tensor:
        return -3 * v[..., 6]

    def scatter(self, z: Tensor, scale: Tensor) -> Tensor:
        """A normal translation and a uniform rotation, after a scale whose logarithm is normal."""
        normal = scale * z[..., :4]
        linear = normal[..., 3, None, None].exp() * so3.scatter(z[..., 4:], scale)
        return self.from_parts(linear, normal[..., :3])

    def scatter_log_prob(self, x: Tensor, scale: Tensor) -> Tensor:
        """Left Haar measure is `dt dR dlog(s) / s^3`."""
        linear, shift = self.to_parts(x)
        log_scale = 0.5 * (linear.square().sum((-2, -1)) / 3).log()
        normal = normal_log_prob(torch.cat([shift, log_scale.unsqueeze(-1)], -1), scale)
        return normal + 3 * log_scale + so3.scatter_log_prob(linear, scale)

    def winding(self, v: Tensor) -> Tensor:
        """Across the axis, the translation is `u (exp(z) - 1) / z` with `z = log s + i angle`. So u
        grows in proportion to z."""
        u, w, sigma = v.split([3, 3, 1], -1)
        q = w.square().sum(-1, keepdim=True)
        turned = torch.linalg.cross(w, u)
        size = (sigma.square() + q).clamp(min=1e-30)
        shift = (sigma * turned - torch.linalg.cross(w, turned)) / size
        return one_turn(torch.cat([shift, w, torch.zeros_like(sigma)], -1), q.squeeze(-1))


se2, se3, sim3 = SE2(), SE3(), Sim3()


class Poses(InQuaternions, SpatialMotions):
    matrices = se3


class PosesXYZW(Poses):
    """Rigid motions as (tx, ty, tz, x, y, z, w), with the coordinates of `se3`."""

    name, order, rotations = "se3_xyzw", "xyzw", so3_xyzw


class PosesWXYZ(Poses):
    """Rigid motions as (tx, ty, tz, w, x, y, z), with the coordinates of `se3`."""

    name, order, rotations = "se3_wxyz", "wxyz", so3_wxyz


se3_xyzw, se3_wxyz = PosesXYZW(), PosesWXYZ()
