"""SL(2), and every built-in group under one name."""

import torch
from torch import Tensor

from liefm.geometry.fused import FusedGroup
from liefm.geometry.poses import se2, se3, sim3
from liefm.geometry.rotations import so2, so3

__all__ = ["se2", "se3", "sim3", "sl2", "so2", "so3"]


class SL2(FusedGroup):
    """(..., 2, 2) of determinant 1, with coordinates (a, b, c) for [[a, b], [c, -a]]."""

    name, angular = "sl2", (False,) * 3

    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        """The length of `difference(x, y)` or, near trace -2 and below, of a detour by a half turn."""
        return torch.linalg.vector_norm(self._ops.connect(x, y, 0.0)[1], dim=-1)


sl2 = SL2()
