"""Groups and quotients that users define, computed with `torch.linalg`: no compiler is needed."""

import math
from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor

from liefm.geometry.base import CosetSpace, Group, Time, default_tolerance
from liefm.kernels.operands import check_tensor

# A random walk of this many long steps is uniform on a compact group, to within about 1e-4.
_WALK = 8


def _eye(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def _column(t: Time) -> Time:
    return t.unsqueeze(-1) if isinstance(t, Tensor) else t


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


class MatrixGroup(Group):
    """The connected group whose Lie algebra has the basis (dim, n, n).

    It counts as compact if the basis is antisymmetric. `volume` is then its Haar volume in these
    coordinates, which `log_prob` needs.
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
        self.draws = self.dim * (_WALK if self.compact else 1)

    def hat(self, v: Tensor) -> Tensor:
        check_tensor(f"{self.name}.hat", "v", v, (self.dim,))
        return torch.tensordot(v, self.basis.to(v), 1)

    def vee(self, X: Tensor) -> Tensor:
        return check_tensor(f"{self.name}.vee", "X", X, self.shape).flatten(-2) @ self._dual.to(X)

    def exp(self, v: Tensor) -> Tensor:
        return torch.linalg.matrix_exp(self.hat(v.double())).to(v.dtype)

    def log(self, g: Tensor) -> Tensor:
        wide = check_tensor(f"{self.name}.log", "g", g, self.shape).double()
        v = self.vee(_logm(wide))
        with torch.no_grad():
            error = (self.exp(v.nan_to_num(0.0, 0.0, 0.0)) - wide).abs().amax((-2, -1))
        return v.where((error < 0.02 * wide.abs().amax((-2, -1)))[..., None], math.nan).to(g.dtype)

    def inverse(self, g: Tensor) -> Tensor:
        return g.mT if self.compact else torch.linalg.inv_ex(g)[0]

    def compose(self, g: Tensor, h: Tensor) -> Tensor:
        return g @ h

    def act(self, g: Tensor, x: Tensor) -> Tensor:
        return (g @ x.unsqueeze(-1)).squeeze(-1)

    def retract(self, g: Tensor, v: Tensor, h: Time = 1.0) -> Tensor:
        return g @ self.exp(_column(h) * v)

    def difference(self, g0: Tensor, g1: Tensor) -> Tensor:
        return self.log(self.inverse(g0) @ g1)

    def interpolate(self, g0: Tensor, g1: Tensor, t: Time) -> tuple[Tensor, Tensor]:
        d = self.difference(g0, g1)
        return self.retract(g0, d, t), d

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        """Except in SO(n), only elements that have a logarithm are recognised."""
        check_tensor(f"{self.name}.contains", "x", x, self.shape)
        atol = default_tolerance(x) if atol is None else atol
        if self.compact and 2 * self.dim == self.shape[0] * (self.shape[0] - 1):
            return ((x @ x.mT - _eye(x)).abs().amax((-2, -1)) <= atol) & (torch.linalg.det(x) > 0)
        error = (self.exp(self.log(x)) - x).abs().amax((-2, -1))
        return error <= atol * x.abs().amax((-2, -1)).clamp(min=1.0)

    def normalize(self, x: Tensor) -> Tensor:
        if not self.compact:
            return self.exp(self.log(x))
        u, _, vh = torch.linalg.svd(x)
        return u @ vh

    def _ad(self, v: Tensor) -> Tensor:
        return torch.tensordot(v, self._structure.to(v), 1)

    def exp_differential(self, v: Tensor) -> Tensor:
        """`(1 - e^-ad) / ad`: row i is the body velocity of `exp(v)` as coordinate i grows."""
        ad = self._ad(v.double())
        top = torch.cat([-ad, _eye(ad).expand_as(ad)], -1)
        block = torch.linalg.matrix_exp(torch.cat([top, torch.zeros_like(top)], -2))
        return block[..., : self.dim, self.dim :].to(v.dtype)

    def exp_volume(self, v: Tensor) -> Tensor:
        return torch.linalg.det(self.exp_differential(v)).abs()

    def winding(self, v: Tensor) -> Tensor:
        if self.compact:
            raise ValueError(f'{self.name} cannot list its logarithms: use method="group"')
        return torch.zeros_like(v)

    def frame_divergence(self, v: Tensor) -> Tensor:
        return -self._ad(v).diagonal(dim1=-2, dim2=-1).sum(-1)

    def scatter(self, z: Tensor, scale: Tensor) -> Tensor:
        if not self.compact:
            return super().scatter(z, scale)
        lengths = torch.linalg.matrix_norm(self.basis, 2).to(z)
        steps = self.exp(z.unflatten(-1, (_WALK, self.dim)) * (3.0 / lengths))
        return reduce(torch.matmul, steps.unbind(-3))


class Quotient(CosetSpace):
    """G/H as the orbit of the vector `base`, whose stabiliser H must consist of rotations.

    `lift(x)` gives any element that takes `base` to x, and need not be continuous. Horizontal means
    orthogonal to H's algebra, and lengths at `base` are Euclidean. `volume` is a compact orbit's
    total, which `log_prob` needs.
    """

    group: MatrixGroup

    def __init__(
        self,
        name: str,
        group: MatrixGroup,
        base: Tensor,
        lift: Callable[[Tensor], Tensor],
        volume: float | None = None,
    ) -> None:
        origin = check_tensor("Quotient", "base", base, group.shape[:1]).double()
        self.name, self.group, self.volume, self._lift = name, group, volume, lift
        self.base, self.shape, self.compact = tuple(origin.tolist()), group.shape[:1], group.compact
        # In an orthonormal basis of the algebra, the least-squares solution is the horizontal one.
        basis = torch.linalg.qr(group.basis.flatten(1).T)[0].T.unflatten(1, group.shape)
        mix, gains, frame = torch.linalg.svd(basis @ origin, full_matrices=False)
        self.dim = int((gains > 1e-9 * gains[0]).sum())
        self._frame = frame[: self.dim]
        self._horizontal = (mix / gains)[:, : self.dim].T @ group.vee(basis)
        self.draws = group.draws if self.compact else self.dim

    def lift(self, x: Tensor) -> Tensor:
        return self._lift(check_tensor(f"{self.name}.lift", "x", x, self.shape))

    def project(self, g: Tensor) -> Tensor:
        return g @ self.origin(g)

    def act(self, g: Tensor, x: Tensor) -> Tensor:
        return self.group.act(g, x)

    def retract(self, x: Tensor, xi: Tensor, h: Time = 1.0) -> Tensor:
        return self.act(self.group.exp(_column(h) * xi), x)

    def velocity(self, x: Tensor, xi: Tensor) -> Tensor:
        return self.act(self.group.hat(xi), x)

    def frame(self, x: Tensor) -> Tensor:
        return self._frame.to(x) @ self.lift(x).mT

    def _in_frame(self, g: Tensor, v: Tensor) -> Tensor:
        return self.act(self.group.inverse(g), v) @ self._frame.to(v).T

    def generator(self, x: Tensor, v: Tensor) -> Tensor:
        g = self.lift(x)
        body = self.group.hat(self._in_frame(g, v) @ self._horizontal.to(v))
        return self.group.vee(g @ body @ self.group.inverse(g))

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        return self.retract(x, self.generator(x, v))

    def _exp_jacobian(self, v: Tensor) -> Tensor:
        """Row i is how the end of the geodesic v moves, in its own frame, as v_i grows."""
        horizontal = self._horizontal.to(v)
        body = horizontal @ self.group.exp_differential(v @ horizontal)
        return self.velocity(self.origin(v), body) @ self._frame.to(v).T

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """Shoots from the base point at y as x sees it, by Newton steps of bounded length."""
        g = self.lift(x.double())
        seen = self.act(self.group.inverse(g), y.double())
        target, origin = seen.reshape(-1, *self.shape), self.origin(seen)
        frame, horizontal = self._frame.to(seen), self._horizontal.to(seen)
        v, rows = (
            target.new_zeros(len(target), self.dim),
            torch.arange(len(target), device=x.device),
        )
        for _ in range(100):
            miss = self.retract(target[rows], v[rows] @ horizontal, -1.0) - origin
            step, length = miss @ frame.T, miss.detach().norm(dim=-1, keepdim=True)
            size = step.detach().norm(dim=-1, keepdim=True)
            # Far off, only the direction means anything. At an antipode any direction will do.
            far = (length > 0.1 * origin.norm()) & (size < 1e-12 * length)
            step = step.where(~far, torch.ones_like(step))
            length, size = length.clamp(max=origin.norm()), step.detach().norm(dim=-1, keepdim=True)
            step = step * (length / size).where(length > 0.1 * origin.norm(), 1.0)
            step = torch.linalg.solve_ex(self._exp_jacobian(v[rows].detach()).mT, step)[0]
            v = v.index_add(0, rows, step)
            rows = rows[size[:, 0] > 1e-7 * origin.norm()]
            if not len(rows):
                break
        v = v.index_fill(0, rows, math.nan)
        return self.act(g, (v @ frame).view(seen.shape)).to(x.dtype)

    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.linalg.vector_norm(self._in_frame(self.lift(x), self.log(x, y)), dim=-1)

    def normalize(self, x: Tensor) -> Tensor:
        g = self.lift(x)
        return self.project(self.group.normalize(g) if self.compact else g)

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        finite = check_tensor(f"{self.name}.contains", "x", x, self.shape).isfinite().all(-1)
        x = x.where(finite[..., None], self.origin(x))
        error = (self.normalize(x) - x).abs().amax(-1) / x.abs().amax(-1).clamp(min=1.0)
        return finite & (error <= (default_tolerance(x) if atol is None else atol))

    def exp_volume(self, v: Tensor) -> Tensor:
        return torch.linalg.det(self._exp_jacobian(v)).abs()

    def winding(self, v: Tensor) -> Tensor:
        if self.compact:
            raise ValueError(f'{self.name} cannot list its logarithms: use noise="uniform"')
        return torch.zeros_like(v)

    def scatter(self, z: Tensor, scale: Tensor) -> Tensor:
        return (
            self.project(self.group.scatter(z, scale))
            if self.compact
            else super().scatter(z, scale)
        )
