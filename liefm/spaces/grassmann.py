"""The Grassmann manifold, as SO(n) / S(O(k) x O(n - k))."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from liefm.formulas import series
from liefm.spaces.columns import Columns
from liefm.spaces.linalg import eye, polar, polynomial, symmetric_part
from liefm.spaces.turns import completed

# `t / sin t` as a polynomial in `cos t - 1/2`, up to a quarter turn.
_ANGLE_OVER_SINE = {
    dtype: series.fit(series.angle_over_sine_about_half, -0.5, 0.5, torch.finfo(dtype).eps)
    for dtype in (torch.float32, torch.float64)
}


class Grassmann(Columns):
    """The k-dimensional subspaces of R^n. A point is any orthonormal basis of one, (..., n, k).

    `x` and `x @ Q` are the same point, for any orthogonal Q. A velocity belongs to the basis that
    it came with, and is orthogonal to it. A distance is the norm of the principal angles. The base
    point is the first k axes, and the group is `SO(n)`.

    Example:
        >>> space = liefm.Grassmann(6, 2)
        >>> x = space.uniform()
        >>> bool(space.distance(x, x.flip(-1)) < 1e-6)
        True
    """

    @staticmethod
    def _dimension(n: int, k: int) -> int:
        return k * (n - k)

    @property
    def log_volume(self) -> float:
        """The logarithm of `volume`: that of `Stiefel(n, k)`, less that of O(k)."""
        n, k = self.shape
        return self._log_frames_volume(n) - self._log_frames_volume(k)

    def _spin(self, inside: Tensor) -> Tensor:
        return torch.zeros_like(inside)

    def _tangent(self, v: Tensor) -> Tensor:
        n, k = self.shape
        return pad(v.unflatten(-1, (n - k, k)), (0, 0, k, 0))

    def _coordinates(self, v: Tensor) -> Tensor:
        return v[..., self.shape[1] :, :].flatten(-2)

    def _rough_mean(self, x: Tensor, weights: Tensor) -> Tensor:
        """The span of the top eigenvectors of the mean projector."""
        rows = (x * weights.sqrt()[..., None, None]).mT.flatten(-3, -2).nan_to_num()
        return torch.linalg.svd(rows, full_matrices=False).Vh.mT[..., : self.shape[1]]

    def _facing(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The basis of y that is nearest to x, the Q that takes it back to y, and its products
        with x: a symmetric matrix whose eigenvalues are the principal angles' cosines."""
        back = polar(x.mT @ y)
        y = y @ back.mT
        return y, back, symmetric_part(x.mT @ y)

    def _log(self, x: Tensor, y: Tensor) -> Tensor:
        y, _, cosines = self._facing(x, y)
        ratios = polynomial(cosines - 0.5 * eye(x), _ANGLE_OVER_SINE[x.dtype])
        return self._parts(x, y - x)[1] @ ratios

    def _distance(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.linalg.vector_norm(self._log(x, y), dim=(-2, -1))

    def _transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        (y, back, cosines), v = self._facing(x, y), self._parts(x, v)[1]
        return (v - (x + y) @ (torch.linalg.inv_ex(eye(x) + cosines)[0] @ (y.mT @ v))) @ back

    def _lift(self, x: Tensor) -> Tensor:
        return completed(self._facing(self._origin(x), x)[0])
