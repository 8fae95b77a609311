"""SO(n)."""

import math

import torch
from torch import Tensor

from liefm.checks import check_count
from liefm.spaces.classical import Classical
from liefm.spaces.linalg import (
    LARGEST_FUSED_SVD,
    from_skew,
    orthogonality_defect,
    orthonormal_columns,
    polar,
    rotation_log,
    to_skew,
)
from liefm.spaces.sized import log_sphere_volume


class SO(Classical):
    """The rotations of R^n, as (..., n, n) matrices, with every op of a group.

    A coordinate is the angle in one plane. The planes (i, j) with i < j come last first, and with
    the signs that give `SO(2)` and `SO(3)` the coordinates of `so2` and `so3`.

    Example:
        >>> group = liefm.SO(5)
        >>> g = group.uniform(100)
        >>> torch.allclose(group.exp(group.log(g)), g, atol=1e-4)
        True
    """

    compact = True

    def __init__(self, n: int) -> None:
        n = check_count("SO", "n", n, 2)
        self.shape, self.dim = (n, n), n * (n - 1) // 2
        super().__init__(n)

    def _fuses(self, kinds: set[str]) -> bool:
        return self.shape[0] <= LARGEST_FUSED_SVD

    @property
    def log_volume(self) -> float:
        """The logarithm of `volume`, which is that of the spheres of dimensions 1 to n - 1."""
        return sum(map(log_sphere_volume, range(1, self.shape[0])))

    def _defect(self, x: Tensor) -> Tensor:
        return orthogonality_defect(x).where(torch.linalg.det(x) > 0, math.inf)

    def _hat(self, v: Tensor) -> Tensor:
        return to_skew(v, self.shape[0])

    def _vee(self, X: Tensor) -> Tensor:
        return from_skew(X)

    def _log(self, g: Tensor) -> Tensor:
        return from_skew(rotation_log(g))

    def _nearest(self, m: Tensor) -> Tensor:
        return polar(m, rotation=True)

    @property
    def _normals(self) -> int:  # type: ignore[override]
        return self.shape[0] ** 2

    def _uniform(self, z: Tensor) -> Tensor:
        g = orthonormal_columns(z.unflatten(-1, self.shape))
        last = g[..., -1:] * torch.linalg.det(g).sign()[..., None, None]
        return torch.cat([g[..., :-1], last], -1)
