"""Rigid motions and similarities: what each adds to the ops of its formulas."""

import torch
from torch import Tensor

from liefm.geometry import averages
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


class SE2(Motions):
    """Rigid motions of the plane: (..., 3, 3), with coordinates (x, y, angle)."""

    name, angular, rotations, _translations = "se2", (False, False, True), so2, 2


class SpatialMotions(Motions):
    angular, _translations = (False,) * 3 + (True,) * 3, 3


class SE3(SpatialMotions):
    """Rigid motions of space: (..., 4, 4), with coordinates (translation part, rotation vector)."""

    name, rotations = "se3", so3

    def quaternions(self, order: Order) -> "Poses":
        """The same group on (..., 7): the translation, then a unit quaternion in this order."""
        return se3_xyzw if w_is_last("se3.quaternions", order) else se3_wxyz


class Sim3(Motions):
    """Similarities [[s R, t], [0, 1]]: (..., 4, 4), with coordinates (translation part, rotation
    vector, log s)."""

    name, rotations, _translations = "sim3", so3, 3
    angular = (False,) * 3 + (True,) * 3 + (False,)

    def _rough_mean(self, x: Tensor, weights: Tensor) -> Tensor:
        """Scales are averaged by their logarithms, so that the largest does not decide."""
        linear, shift = self.to_parts(x)
        size = torch.linalg.matrix_norm(linear, keepdim=True) / 3**0.5
        rotation = so3._rough_mean(linear / size, weights)
        scale = averages.weighted_sum(size.log(), weights, 2).exp()
        return self.from_parts(scale * rotation, averages.weighted_sum(shift, weights, 1))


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
