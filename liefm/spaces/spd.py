"""Symmetric positive definite matrices, as GL+(n) / SO(n)."""

import math

import torch
from torch import Tensor

from liefm.checks import check_count
from liefm.geometry.guard import known_all
from liefm.spaces.classical import Classical
from liefm.spaces.linalg import (
    LARGEST_FUSED_SVD,
    expm,
    eye,
    gram_log,
    gram_log_norm,
    polar,
    symmetric_part,
)
from liefm.spaces.orbit import Orbit
from liefm.spaces.scalars import cos_and_sinc


def _root(x: Tensor) -> Tensor:
    """Cholesky's lower triangle."""
    return torch.linalg.cholesky_ex(symmetric_part(x))[0]


def _divided(root: Tensor, m: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(root, m, upper=False)


def _is_definite(x: Tensor) -> Tensor:
    root, failed = torch.linalg.cholesky_ex(symmetric_part(x))
    return ~(failed > 0) & (root.diagonal(0, -2, -1) > 0).all(-1)


class GeneralLinear(Classical):
    """GL+(n): (..., n, n) matrices of positive determinant. The coordinates are the n^2 entries."""

    def __init__(self, n: int) -> None:
        self.shape, self.dim = (n, n), n * n
        super().__init__(n)

    def _hat(self, v: Tensor) -> Tensor:
        return v.unflatten(-1, self.shape).clone()

    def _vee(self, X: Tensor) -> Tensor:
        return X.flatten(-2).clone()

    def _defect(self, x: Tensor) -> Tensor:
        sign, size = torch.linalg.slogdet(x)
        return torch.zeros_like(sign).where((sign > 0) & (size < math.inf), math.inf)

    def _nearest(self, m: Tensor) -> Tensor:
        """Mirroring a column leaves `m m^T` as it is."""
        last = m[..., -1:] * torch.linalg.slogdet(m.detach())[0][..., None, None]
        return torch.cat([m[..., :-1], last], -1)


class SPD(Orbit):
    """Symmetric positive definite (..., n, n) matrices, with the affine-invariant metric.

    A velocity v at x is symmetric, and has squared length `tr((x^-1 v)^2)`. An element g of the
    group GL+(n) takes x to `g x g^T`, and the base point is the identity. The measure is
    `2^(n (n - 1) / 4) det(x)^(-(n + 1) / 2)` times that of the upper triangle's entries.

    Example:
        >>> space = liefm.SPD(3)
        >>> space.mean(torch.stack([torch.eye(3), 4 * torch.eye(3)])).diagonal().round(decimals=3)
        tensor([2., 2., 2.])
    """

    compact, _steepest_curvature = False, 0.5

    def __init__(self, n: int) -> None:
        self._order = n = check_count("SPD", "n", n)
        self.shape, self.dim, self._is_small = (n, n), n * (n + 1) // 2, n <= LARGEST_FUSED_SVD
        super().__init__(n)

    def _group(self) -> GeneralLinear:
        return GeneralLinear(self._order)

    def _origin(self, like: Tensor) -> Tensor:
        return eye(like, self._order)

    def _triangle(self, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each coordinate's row and column, and how many times its entry it is."""
        i, j = torch.triu_indices(*self.shape, device=like.device)
        return i, j, like.new_ones(()).where(i == j, math.sqrt(2))

    def _tangent(self, v: Tensor) -> Tensor:
        (i, j, gain), upper = self._triangle(v), v.new_zeros(*v.shape[:-1], *self.shape)
        upper[..., i, j] = gain * v
        return symmetric_part(upper)

    def _coordinates(self, v: Tensor) -> Tensor:
        i, j, gain = self._triangle(v)
        return gain * v[..., i, j]

    def _defect(self, x: Tensor) -> Tensor:
        scale = x.diagonal(0, -2, -1).rsqrt()
        skew = ((x - x.mT) * scale.unsqueeze(-1) * scale.unsqueeze(-2)).abs().amax((-2, -1))
        return skew.where(_is_definite(x), math.inf)

    def _normalize(self, x: Tensor) -> Tensor:
        """The symmetric part. If that is not definite, its negative eigenvalues become tiny."""
        x = symmetric_part(x)
        definite = _is_definite(x.detach())[..., None, None]
        if known_all(definite):
            return x
        info = torch.finfo(x.dtype)
        floor = (info.eps**0.5 * x.detach().abs().amax((-2, -1), keepdim=True)).clamp(min=info.tiny)
        return x.where(definite, symmetric_part(0.5 * (x + polar(x).mT @ x)) + floor * eye(x))

    def _act(self, g: Tensor, x: Tensor) -> Tensor:
        return symmetric_part(g @ x @ g.mT)

    def _velocity(self, x: Tensor, X: Tensor) -> Tensor:
        return 2 * symmetric_part(X @ x)

    def _generator(self, x: Tensor, v: Tensor) -> Tensor:
        inverse = _divided(_root(x), eye(x))
        return 0.5 * symmetric_part(v) @ inverse.mT @ inverse

    def _exp(self, x: Tensor, v: Tensor) -> Tensor:
        root = _root(x)
        half = 0.5 * symmetric_part(_divided(root, _divided(root, v).mT))
        growth = half.diagonal(0, -2, -1).mean(-1)[..., None, None]
        root = root @ expm(half - growth * eye(x)) * growth.exp()
        return symmetric_part(root @ root.mT)

    def _log(self, x: Tensor, y: Tensor) -> Tensor:
        root = _root(x)
        axes, logs = gram_log(_divided(root, _root(y)))
        return self._act(root @ axes, logs)

    def _distance(self, x: Tensor, y: Tensor) -> Tensor:
        return gram_log_norm(_divided(_root(x), _root(y)))

    def _transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """By `(y x^-1)^(1/2)`, which turns one Cholesky factor into a rotation of the other."""
        start, end = _root(x), _root(y)
        carry = end @ polar(_divided(start, end)).mT
        return self._act(carry, _divided(start, _divided(start, v).mT))

    def _lift(self, x: Tensor) -> Tensor:
        root = _root(x)
        return symmetric_part(root @ polar(root).mT)

    def _log_exp_volume(self, v: Tensor) -> Tensor:
        values = torch.linalg.eigvalsh(self._tangent(v))
        gaps = values.unsqueeze(-1) - values.unsqueeze(-2)
        return 0.5 * cos_and_sinc(-0.25 * gaps.square())[1].log().sum((-2, -1))
