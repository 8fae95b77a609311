"""Matrix groups of any size, which know their algebra by a rule and store no basis."""

from functools import cached_property

import torch
from torch import Tensor

from liefm.checks import require_memory
from liefm.geometry.averages import weighted_sum
from liefm.geometry.base import Time
from liefm.geometry.matrix import MatrixGroup, matvec
from liefm.spaces.linalg import expm, gram_log
from liefm.spaces.sized import Sized, operation
from liefm.spaces.watching import needs_derivative


class Classical(Sized, MatrixGroup):
    """A subclass gives `_hat`, `_vee`, `_defect` and `_nearest`. Rarer ops are a `MatrixGroup`'s."""

    compact = False

    @property
    def angular(self) -> tuple[bool, ...]:  # type: ignore[override]
        """Which coordinates turn, and so stay bounded."""
        return (self.compact,) * self.dim

    @cached_property
    def basis(self) -> Tensor:  # type: ignore[override]
        """(dim, n, n): `hat` of each coordinate's unit vector. Adjoints and Jacobians need it."""
        size = 8 * 8 * self.dim * self.shape[0] ** 2
        require_memory(self.name, size, torch.device("cpu"), "This op needs a smaller n.")
        return self._hat(torch.eye(self.dim, dtype=torch.float64, device="cpu"))

    def _hat(self, v: Tensor) -> Tensor:
        raise NotImplementedError

    def _vee(self, X: Tensor) -> Tensor:
        raise NotImplementedError

    def _nearest(self, m: Tensor) -> Tensor:
        raise NotImplementedError

    def _ad(self, v: Tensor) -> Tensor:
        X, basis = self._hat(v).unsqueeze(-3), self.basis.to(v)
        return self._vee(X @ basis - basis @ X)

    def _admits(self, kind: str, x: Tensor) -> Tensor | bool:
        return kind != "element" or self._is_near(x)

    def _log(self, g: Tensor) -> Tensor:
        if not needs_derivative(g) and torch.allclose(g, g.mT, 1e-12, 0.0):
            root, failed = torch.linalg.cholesky_ex(g)
            if not failed.any():  # so are all lifts, and this way is twenty times as fast
                axes, logs = gram_log(root)
                return self._vee(axes @ logs @ axes.mT)
        return super()._log(g.double()).to(g.dtype)

    def _improved(self, mean: Tensor, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        pull = weighted_sum(self.difference(mean.unsqueeze(1), x), weights, 1)
        return self.retract(mean, pull), pull.detach().norm(dim=-1)

    @operation("tangent -> algebra")
    def hat(self, v: Tensor) -> Tensor:
        """(..., dim) -> (..., n, n): the algebra element with these coordinates."""
        return self._hat(v)

    @operation("algebra -> tangent")
    def vee(self, X: Tensor) -> Tensor:
        """(..., n, n) -> (..., dim): the coordinates of the nearest algebra element."""
        return self._vee(X)

    @operation("tangent -> element")
    def exp(self, v: Tensor) -> Tensor:
        """(..., dim) -> (..., n, n): the matrix exponential of `hat(v)`."""
        return expm(self._hat(v))

    @operation("element -> tangent")
    def log(self, g: Tensor) -> Tensor:
        """(..., n, n) -> (..., dim): the principal logarithm's coordinates."""
        return self._log(g)

    @operation("element -> element")
    def inverse(self, g: Tensor) -> Tensor:
        """(..., n, n) -> (..., n, n)."""
        return self._inverse(g).clone()

    @operation("element element -> element")
    def compose(self, g: Tensor, h: Tensor) -> Tensor:
        """The product `g h` of two (..., n, n) elements."""
        return g @ h

    @operation("element point -> point")
    def act(self, g: Tensor, x: Tensor) -> Tensor:
        """`g x`, for vectors (..., n)."""
        return matvec(g, x)

    @operation("element tangent scalar -> element")
    def retract(self, g: Tensor, v: Tensor, h: Time = 1.0) -> Tensor:
        """`g exp(h v)`, for body coordinates v (..., dim). h is a float, or one for each element."""
        return g @ expm(self._hat(h.unsqueeze(-1) * v))  # type: ignore[union-attr]

    @operation("element element -> tangent")
    def difference(self, g0: Tensor, g1: Tensor) -> Tensor:
        """`log(g0^-1 g1)`, as (..., dim) coordinates."""
        return self._log(self._inverse(g0) @ g1)

    @operation("matrix -> element")
    def normalize(self, x: Tensor) -> Tensor:
        """(..., n, n) -> (..., n, n): an element near any matrix, and in SO(n) the nearest."""
        return self._nearest(x)
