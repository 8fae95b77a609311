"""Groups that users define, computed with `torch.linalg`: no compiler is needed."""

import math
from functools import cached_property, reduce
from typing import Any

import torch
from torch import Tensor

from liefm.checks import check_tensor
from liefm.formulas.domain import ROUGHLY
from liefm.geometry.averages import weighted_sum
from liefm.geometry.base import Group, Time, default_tolerance
from liefm.geometry.guard import guarded
from liefm.kernels.sequences import in_steps

# A random walk of this many long steps is uniform on a compact group, to within about 1e-4.
_WALK = 8


def _eye(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def column(t: Time) -> Time:
    return t.unsqueeze(-1) if isinstance(t, Tensor) else t


def matvec(m: Tensor, x: Tensor) -> Tensor:
    return (m @ x.unsqueeze(-1)).squeeze(-1)


def newton_step(logs: Tensor, slopes: Tensor, weights: Tensor) -> Tensor:
    """The move that balances the points' logarithms, if it lessens each by its slope times itself."""
    pull, stiffness = weighted_sum(logs, weights, 1), weighted_sum(slopes, weights, 2)
    return torch.linalg.solve_ex(stiffness, pull.unsqueeze(-1))[0].squeeze(-1)


def _logm(g: Tensor) -> Tensor:
    """Inverse scaling and squaring. Unlike an eigendecomposition it holds for shears."""
    eye, roots = _eye(g), 5
    for root in range(roots):
        # Denman and Beavers' square root. Only the first can start near the negative axis.
        inverse = eye
        for _ in range(8 if root else 24):
            g, inverse = (
                (a + torch.linalg.inv_ex(b)[0]) / 2 for a, b in ((g, inverse), (inverse, g))
            )
    cayley = torch.linalg.solve_ex(g + eye, g - eye)[0]
    square, total = cayley @ cayley, torch.zeros_like(g)
    for k in range(15, 0, -2):
        total = total @ square + eye / k
    return 2 ** (roots + 1) * cayley @ total


def _closed_under_products(basis: Tensor) -> Tensor:
    """Orthonormal rows that span the flattened basis and all products of its matrices."""
    span = basis.flatten(1)[:0]
    while True:
        products = (span.view(-1, 1, *basis.shape[1:]) @ basis).flatten(0, 1)
        _, gains, rows = torch.linalg.svd(torch.cat([basis, products]).flatten(1), False)
        wider = rows[gains > 1e-6 * gains[0]]
        if len(wider) == len(span):
            return span
        span = wider


class MatrixGroup(Group):
    """A Lie group of your own: the connected group of matrices whose Lie algebra has this basis.

    It has the ops of the built-in groups. They use `torch.linalg` in float64, so they need no
    compiler and are far slower.

    Args:
        name: What messages and saved models call it.
        basis: (dim, n, n). If these matrices are antisymmetric, the group counts as compact.
        volume: A compact group's Haar volume in these coordinates, which `log_prob` needs.

    Attributes:
        basis: The basis, in float64.

    Example:
        >>> shears = liefm.MatrixGroup("shears", torch.tensor([[[0.0, 1.0], [0.0, 0.0]]]))
        >>> shears.exp(torch.tensor([3.0]))
        tensor([[1., 3.],
                [0., 1.]])
    """

    def __init__(self, name: str, basis: Tensor, volume: float | None = None) -> None:
        check_tensor("MatrixGroup", "basis", basis, ())
        if basis.dim() != 3 or basis.shape[1] != basis.shape[2]:
            raise ValueError(
                f"MatrixGroup: basis must have shape (dim, n, n), got {tuple(basis.shape)}"
            )
        self.name, self.volume, self.basis = name, volume, basis.detach().cpu().double()
        self.dim, self.shape = len(basis), tuple(basis.shape[1:])
        if torch.linalg.matrix_rank(self.basis.flatten(1)) < self.dim:
            raise ValueError("MatrixGroup: the basis matrices must be linearly independent")
        self._dual = torch.linalg.pinv(self.basis.flatten(1))
        products = self.basis[:, None] @ self.basis
        brackets = products - products.transpose(0, 1)
        self._structure = self.vee(brackets)
        if not torch.allclose(self.hat(self._structure), brackets, atol=1e-5):
            raise ValueError("MatrixGroup: the basis must be closed under the commutator")
        self.compact = torch.allclose(self.basis, -self.basis.mT)
        self.angular = (self.compact,) * self.dim
        _ = self._special, self._span  # found now, as a compiler could not trace their search

    @cached_property
    def _special(self) -> bool:
        """Whether every element has determinant 1."""
        return bool(self.basis.diagonal(0, 1, 2).sum(-1).abs().max() < 1e-6)

    @cached_property
    def _span(self) -> Tensor | None:
        """An exponential series never leaves the identity plus this span."""
        return None if self.compact else _closed_under_products(self.basis)

    def _shape_of(self, kind: str) -> tuple[int, ...]:
        return self.shape[:1] if kind == "point" else super()._shape_of(kind)

    def _example(self, kind: str, like: Tensor) -> Tensor:
        if kind in ("element", "matrix", "algebra"):
            return _eye(like.new_empty(self.shape))
        return like.new_zeros(self._shape_of(kind))

    def _admits(self, kind: str, x: Tensor) -> Tensor | bool:
        """Tests that need no logarithm. Any other matrix is still multiplied and inverted rightly."""
        if kind != "element":
            return True
        det, size = torch.linalg.det(x), torch.linalg.matrix_norm(x)
        if self._span is None:
            return (det > 0) & ((x @ x.mT - _eye(x)).abs().amax((-2, -1)) < 2 * ROUGHLY)
        offset, span = (x - _eye(x)).flatten(-2), self._span.to(x)
        outside = (offset - offset @ span.T @ span).abs().amax(-1)
        # Rounding to float32 blurs the determinant of a matrix with long rows and columns.
        blur = 1e-5 * torch.minimum(x.norm(dim=-1).prod(-1), x.norm(dim=-2).prod(-1))
        scaled = (det - 1).abs() < self.shape[0] * ROUGHLY + blur if self._special else det > -blur
        return scaled & (outside < ROUGHLY + 1e-6 * size)

    @guarded("tangent")
    def hat(self, v: Tensor) -> Tensor:
        return torch.tensordot(v, self.basis.to(v), 1)

    @guarded("algebra")
    def vee(self, X: Tensor) -> Tensor:
        return X.flatten(-2) @ self._dual.to(X)

    @guarded("tangent")
    def exp(self, v: Tensor) -> Tensor:
        return torch.linalg.matrix_exp(torch.tensordot(v, self.basis.to(v), 1))

    @guarded("element")
    def log(self, g: Tensor) -> Tensor:
        return self._log(g)

    def _log(self, g: Tensor) -> Tensor:
        v = self.vee(_logm(g))
        with torch.no_grad():
            error = (self.exp(v) - g).abs().amax((-2, -1))
        return v.where((error < ROUGHLY * g.abs().amax((-2, -1)))[..., None], math.nan)

    @guarded("element")
    def inverse(self, g: Tensor) -> Tensor:
        return self._inverse(g)

    def _inverse(self, g: Tensor) -> Tensor:
        return g.mT if self.compact else torch.linalg.inv_ex(g)[0]

    @guarded("element element")
    def compose(self, g: Tensor, h: Tensor) -> Tensor:
        return g @ h

    @guarded("element point")
    def act(self, g: Tensor, x: Tensor) -> Tensor:
        return matvec(g, x)

    @guarded("element tangent scalar")
    def retract(self, g: Tensor, v: Tensor, h: Time = 1.0) -> Tensor:
        return g @ self.exp(column(h) * v)

    @guarded("element element")
    def difference(self, g0: Tensor, g1: Tensor) -> Tensor:
        return self._log(self._inverse(g0) @ g1)

    def interpolate(self, g0: Tensor, g1: Tensor, t: Time) -> tuple[Tensor, Tensor]:
        d = self.difference(g0, g1)
        return self.retract(g0, d, t), d

    @guarded("element")
    def adjoint(self, g: Tensor) -> Tensor:
        return self.vee(g.unsqueeze(-3) @ self.basis.to(g) @ self._inverse(g).unsqueeze(-3)).mT

    @guarded("element element tangent")
    def parallel_transport(self, g0: Tensor, g1: Tensor, v: Tensor) -> Tensor:
        return matvec(self.adjoint(self.exp(-0.5 * self.difference(g0, g1))), v)

    def _jacobian(self, v: Tensor, side: float, inverse: bool) -> Tensor:
        return self._log_jacobian(side * v) if inverse else self._exp_jacobian(side * v)

    @guarded("tangent")
    def _exp_jacobian(self, v: Tensor) -> Tensor:
        return self._exp_differential(v).mT

    @guarded("tangent")
    def _log_jacobian(self, v: Tensor) -> Tensor:
        return torch.linalg.inv_ex(self._exp_differential(v).mT)[0]

    def _scan(self, g: Tensor, call: str, parents: Any) -> Tensor:
        return in_steps(self._accumulate, self._identity, g.double(), call, parents).to(g.dtype)

    @guarded("matrix element")
    def _accumulate(self, total: Tensor, g: Tensor) -> Tensor:
        product = total @ g
        return 1.5 * product - 0.5 * product @ product.mT @ product if self.compact else product

    def _improved(self, mean: Tensor, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        d = self.difference(mean.unsqueeze(-3), x)
        step = newton_step(d, self.left_jacobian(d, inverse=True), weights)
        return self.retract(mean, step), step

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        """Which of the matrices x (..., n, n) are within `atol` of the group, as a mask (...).

        Except in SO(n), only elements that have a logarithm are recognised.
        """
        check_tensor(f"{self.name}.contains", "x", x, self.shape)
        atol = default_tolerance(x) if atol is None else atol
        x = x.double()
        if self.compact and 2 * self.dim == self.shape[0] * (self.shape[0] - 1):
            return ((x @ x.mT - _eye(x)).abs().amax((-2, -1)) <= atol) & (torch.linalg.det(x) > 0)
        error = (self.exp(self.log(x)) - x).abs().amax((-2, -1))
        return error <= atol * x.abs().amax((-2, -1)).clamp(min=1.0)

    @guarded("matrix")
    def normalize(self, m: Tensor) -> Tensor:
        if not self.compact:
            return self.exp(self._log(m))
        u, _, vh = torch.linalg.svd(m)
        return u @ vh

    def _ad(self, v: Tensor) -> Tensor:
        return torch.tensordot(v, self._structure.to(v), 1)

    def _exp_differential(self, v: Tensor) -> Tensor:
        """`(1 - e^-ad) / ad`: row i is the body velocity of `exp(v)` as coordinate i grows."""
        ad = self._ad(v.double())
        top = torch.cat([-ad, _eye(ad).expand_as(ad)], -1)
        block = torch.linalg.matrix_exp(torch.cat([top, torch.zeros_like(top)], -2))
        return block[..., : self.dim, self.dim :].to(v.dtype)

    @guarded("tangent")
    def exp_volume(self, v: Tensor) -> Tensor:
        return torch.linalg.det(self._exp_differential(v)).abs()

    @property
    def _normals(self) -> int:  # type: ignore[override]
        return self.dim * _WALK

    def _uniform(self, z: Tensor) -> Tensor:
        lengths = torch.linalg.matrix_norm(self.basis, 2).to(z)
        steps = self.exp(z.unflatten(-1, (_WALK, self.dim)).double() * (3.0 / lengths))
        return reduce(torch.matmul, steps.unbind(-3)).to(z.dtype)
