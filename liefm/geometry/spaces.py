"""The built-in homogeneous spaces."""

import math

import torch
from torch import Tensor

from liefm.geometry.base import one_turn
from liefm.geometry.fused import FusedSpace
from liefm.geometry.groups import sl2, so3


class Sphere(FusedSpace):
    """Unit vectors (..., 3), as SO(3)/SO(2)."""

    name, group, base, dim, compact, normals = "sphere", so3, (0.0, 0.0, 1.0), 2, True, 3
    volume = 4 * math.pi

    def frame(self, x: Tensor) -> Tensor:
        return self.lift(x).mT[..., :2, :]

    def horizontal_basis(self, x: Tensor) -> Tensor:
        return self.frame(x)

    def scatter(self, z: Tensor, scale: Tensor) -> Tensor:
        return self.normalize(z)

    def exp_volume(self, v: Tensor) -> Tensor:
        return torch.sinc(torch.linalg.vector_norm(v, dim=-1) / math.pi).abs()

    def winding(self, v: Tensor) -> Tensor:
        return one_turn(v, v.square().sum(-1))


class HalfPlane(FusedSpace):
    """Points (..., 2) with y > 0, as SL(2)/SO(2), with the hyperbolic metric."""

    name, group, base, dim, compact, normals = "half_plane", sl2, (0.0, 1.0), 2, False, 2

    def ruler(self, x: Tensor) -> Tensor:
        return x[..., 1:]

    def frame(self, x: Tensor) -> Tensor:
        return torch.diag_embed(self.ruler(x).expand_as(x))

    def features(self, x: Tensor) -> Tensor:
        """Normal coordinates, as x and y themselves grow exponentially with distance."""
        return self.log(self.origin(x), x)

    def from_features(self, x: Tensor) -> Tensor:
        return self.exp(self.origin(x), x)

    def exp_volume(self, v: Tensor) -> Tensor:
        """`sinh(r) / r`, whose square is the group's for the symmetric matrix of size r."""
        return sl2.exp_volume(torch.cat([v, v[..., 1:]], -1)).sqrt()

    def winding(self, v: Tensor) -> Tensor:
        return torch.zeros_like(v)


sphere, half_plane = Sphere(), HalfPlane()
