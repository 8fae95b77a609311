"""What Stiefel and Grassmann manifolds share: points are k orthonormal columns in R^n."""

import torch
from torch import Tensor

from liefm.checks import check_count
from liefm.spaces.linalg import (
    LARGEST_FUSED_EXP,
    expm,
    eye,
    has_fused_svd,
    orthogonality_defect,
    orthonormal_columns,
    polar,
)
from liefm.spaces.orbit import Orbit
from liefm.spaces.orthogonal import SO
from liefm.spaces.sized import log_sphere_volume


class Columns(Orbit):
    """A velocity is `x A + W`: a `_spin` A of the columns in their span, and a part W across it."""

    compact = True

    def __init__(self, n: int, k: int) -> None:
        call = type(self).__name__
        n, k = check_count(call, "n", n, 2), check_count(call, "k", k)
        if k >= n:
            raise ValueError(
                f"{call}: k must be less than n, got k = {k} and n = {n}. "
                "For whole rotations, use SO(n)"
            )
        self.shape, self.dim = (n, k), self._dimension(n, k)
        self._order, self._normals = n, n * k
        self._is_small = has_fused_svd(n, k) and 2 * k <= LARGEST_FUSED_EXP
        super().__init__(n, k)

    def _log_frames_volume(self, n: int) -> float:
        """Of all sets of k orthonormal columns in R^n."""
        return sum(map(log_sphere_volume, range(n - self.shape[1], n)))

    def _group(self) -> SO:
        return SO(self._order)

    def _origin(self, like: Tensor) -> Tensor:
        return torch.eye(*self.shape, dtype=like.dtype, device=like.device)

    def _defect(self, x: Tensor) -> Tensor:
        return orthogonality_defect(x)

    def _normalize(self, x: Tensor) -> Tensor:
        return polar(x)

    def _uniform(self, z: Tensor) -> Tensor:
        return orthonormal_columns(z.unflatten(-1, self.shape))

    def _parts(self, x: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        inside = x.mT @ v
        return self._spin(inside), v - x @ inside

    def _exp(self, x: Tensor, v: Tensor) -> Tensor:
        """The horizontal motion keeps the span of x and W, so its exponential there is 2k x 2k."""
        spin, across = self._parts(x, v)
        k, one = self.shape[1], eye(x).expand_as(spin)
        motion = torch.cat(
            [torch.cat([spin, -across.mT @ across], -1), torch.cat([one, 0 * one], -1)], -2
        )
        mix = expm(motion)[..., :k]
        return x @ mix[..., :k, :] + across @ mix[..., k:, :]

    def _generator(self, x: Tensor, v: Tensor) -> Tensor:
        spin, across = self._parts(x, v)
        return (x @ spin + 2 * across) @ x.mT  # `_vee` takes the antisymmetric part

    def _log_exp_volume(self, v: Tensor) -> Tensor:
        """The determinant of the group's Jacobian, among the horizontal directions."""
        horizontal = self.group._vee(self._generator(self._origin(v), self._tangent(eye(v))))
        jacobian = horizontal @ self.group.right_jacobian(v @ horizontal) @ horizontal.mT
        return torch.linalg.slogdet(jacobian)[1]
