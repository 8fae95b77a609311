"""SL(2), and every built-in group under one name."""

import math

import torch
from torch import Tensor

from liefm.geometry.base import normal_log_prob, one_turn
from liefm.geometry.fused import FusedGroup
from liefm.geometry.poses import se2, se3, sim3
from liefm.geometry.rotations import so2, so3

__all__ = ["se2", "se3", "sim3", "sl2", "so2", "so3"]


class SL2(FusedGroup):
    """(..., 2, 2) of determinant 1, with coordinates (a, b, c) for [[a, b], [c, -a]]."""

    name, angular, normals = "sl2", (False,) * 3, 3

    def features(self, x: Tensor) -> Tensor:
        """Entries grow exponentially with distance, and a field that did too would blow up."""
        return x.asinh()

    def from_features(self, x: Tensor) -> Tensor:
        return self.normalize(x.sinh())

    def scatter(self, z: Tensor, scale: Tensor) -> Tensor:
        """The polar form: a normal symmetric part, times a uniform rotation."""
        a, b = (scale * z[..., :2]).unbind(-1)
        return self.compose(self.exp(torch.stack([a, b, b], -1)), so2.scatter(z[..., 2:], scale))

    def scatter_log_prob(self, x: Tensor, scale: Tensor) -> Tensor:
        symmetric = 0.5 * self.log(self.compose(x, x.mT))
        # In polar form Haar measure is 2 sinh(2r) / (2r) da db dangle.
        measure = math.log(4 * math.pi) + 0.5 * self.exp_volume(2 * symmetric).log()
        return normal_log_prob(symmetric[..., :2], scale) - measure

    def winding(self, v: Tensor) -> Tensor:
        return one_turn(v, -v[..., 0].square() - v[..., 1] * v[..., 2])


sl2 = SL2()
