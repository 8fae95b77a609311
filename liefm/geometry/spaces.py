"""The built-in homogeneous spaces."""

import math

import torch
from torch import Tensor

from liefm.geometry.fused import FusedSpace
from liefm.geometry.groups import sl2, so3
from liefm.geometry.ops import declared


class TwoSphere(FusedSpace):
    """The sphere SO(3)/SO(2). Points are unit vectors (..., 3), and the base point is (0, 0, 1)."""

    name, group, base, dim, compact, _normals = "sphere", so3, (0.0, 0.0, 1.0), 2, True, 3
    volume = 4 * math.pi

    def frame(self, x: Tensor) -> Tensor:
        """Two orthonormal tangent vectors (..., 2, 3) at each of the points x (..., 3)."""
        return self.lift(x).mT[..., :2, :]

    @declared
    def normalize(self, x: Tensor) -> Tensor:
        """The direction (..., 3) of a vector of any length but 0."""

    def _uniform(self, z: Tensor) -> Tensor:
        return self.normalize(z)

    def exp_volume(self, v: Tensor) -> Tensor:
        """How much `from_coordinates` stretches area at v (..., 2): `|sin r| / r` for r = `|v|`."""
        return torch.sinc(torch.linalg.vector_norm(v, dim=-1) / math.pi).abs()


class HalfPlane(FusedSpace):
    """The hyperbolic plane SL(2)/SO(2). Points (..., 2) are (x, y) with y > 0, and the base point
    is (0, 1)."""

    name, group, base, dim, compact = "half_plane", sl2, (0.0, 1.0), 2, False

    def frame(self, x: Tensor) -> Tensor:
        """The unit velocities (y, 0) and (0, y) at each of the points x (..., 2): (..., 2, 2)."""
        return torch.diag_embed(x[..., 1:].expand_as(x))

    def exp_volume(self, v: Tensor) -> Tensor:
        """How much `from_coordinates` stretches area at v (..., 2): `sinh(r) / r` for r = `|v|`."""
        # Its square is the group's, for the symmetric matrix of size r.
        return sl2.exp_volume(torch.cat([v, v[..., 1:]], -1)).sqrt()


sphere, half_plane = TwoSphere(), HalfPlane()
