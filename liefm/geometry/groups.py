"""SL(2), and every built-in group under one name."""

import torch
from torch import Tensor

from liefm.geometry.fused import FusedGroup
from liefm.geometry.ops import declared
from liefm.geometry.poses import se2, se3, sim3
from liefm.geometry.rotations import so2, so3

__all__ = ["se2", "se3", "sim3", "sl2", "so2", "so3"]


class SL2(FusedGroup):
    """Real matrices (..., 2, 2) of determinant 1. The coordinates (a, b, c) stand for the algebra
    element [[a, b], [c, -a]]."""

    name, angular = "sl2", (False,) * 3

    @declared
    def exp(self, v: Tensor) -> Tensor:
        """The matrix exponential (..., 2, 2) of [[a, b], [c, -a]], for v (..., 3) = (a, b, c).

        It never reaches a trace below -2, so there `log` gives NaN.

        Example:
            >>> sl2.exp(torch.tensor([0.0, 1.0, 0.0]))
            tensor([[1., 1.],
                    [0., 1.]])
        """

    @declared
    def log_up_to_sign(self, g: Tensor) -> Tensor:
        """The logarithm (..., 3) of g (..., 2, 2) or of -g, whichever has a trace of at least 0.

        It always exists, and g and -g move the half-plane in the same way.
        """

    def distance(self, g0: Tensor, g1: Tensor) -> Tensor:
        """The length (...) of `difference(g0, g1)`, for elements (..., 2, 2).

        Where the trace of `g0^-1 g1` is near -2 or below, that is huge or does not exist. There
        it is the length of a detour by a half turn.
        """
        return torch.linalg.vector_norm(self._ops.connect(g0, g1, 0.0)[1], dim=-1)


sl2 = SL2()
