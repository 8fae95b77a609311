"""Quotients that users define, as orbits of their own matrix groups."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from liefm.geometry.base import CosetSpace, Time, default_tolerance
from liefm.geometry.matrix import MatrixGroup, column
from liefm.kernels.operands import check_tensor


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
        return self.act(self.group.exp(column(h) * xi), x)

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
