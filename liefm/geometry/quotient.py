"""Quotients that users define, as orbits of their own matrix groups."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from liefm.checks import check_tensor
from liefm.formulas.domain import ROUGHLY
from liefm.formulas.space import LONGEST_STEPS
from liefm.geometry.averages import weighted_sum
from liefm.geometry.base import CosetSpace, Time, default_tolerance
from liefm.geometry.guard import guarded
from liefm.geometry.matrix import MatrixGroup, column, matvec, newton_step


class Quotient(CosetSpace):
    """A homogeneous space of your own: all the vectors (..., n) that `group` can take `base` to.

    It has the ops of the built-in spaces, and is far slower. Lengths at `base` are Euclidean.

    Args:
        name: What messages and saved models call it.
        group: A `MatrixGroup`. The elements that leave `base` fixed must be rotations.
        base: The base point, (n,).
        lift: A function that gives, for float64 points (..., n), any elements (..., n, n) that
            take `base` to them. It need not be continuous.
        volume: A compact space's total volume, which `log_prob` needs.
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
        origin = check_tensor("Quotient", "base", base, group.shape[:1]).detach().cpu().double()
        self.name, self.group, self.volume, self._lift = name, group, volume, lift
        self.base, self.shape, self.compact = tuple(origin.tolist()), group.shape[:1], group.compact
        # In an orthonormal basis of the algebra, the least-squares solution is the horizontal one.
        basis = torch.linalg.qr(group.basis.flatten(1).T)[0].T.unflatten(1, group.shape)
        mix, gains, frame = torch.linalg.svd(basis @ origin, full_matrices=False)
        self.dim = int((gains > 1e-9 * gains[0]).sum())
        self._frame = frame[: self.dim]
        self._horizontal = (mix / gains)[:, : self.dim].T @ group.vee(basis)

    def _example(self, kind: str, like: Tensor) -> Tensor:
        if kind == "coordinates":
            return like.new_zeros(self.dim)
        return (
            self._origin(like) if kind in ("point", "vector") else self.group._example(kind, like)
        )

    def _admits(self, kind: str, x: Tensor) -> Tensor | bool:
        if kind != "point":
            return self.group._admits(kind, x)
        length, origin = x.norm(dim=-1), self._origin(x)
        if self.compact and self.dim == self.shape[0] - 1:  # the orbit is a whole sphere
            return (length / origin.norm() - 1).abs() < ROUGHLY
        g = self._lift(x)
        reached = (g @ origin - x).norm(dim=-1) < ROUGHLY * length
        return reached & self.group._admits("element", g)

    @guarded("point")
    def lift(self, x: Tensor) -> Tensor:
        return self._lift(x)

    @guarded("element")
    def project(self, g: Tensor) -> Tensor:
        return g @ self._origin(g)

    @guarded("element point")
    def act(self, g: Tensor, x: Tensor) -> Tensor:
        return matvec(g, x)

    @guarded("point tangent scalar")
    def retract(self, x: Tensor, xi: Tensor, h: Time = 1.0) -> Tensor:
        return matvec(self.group.exp(column(h) * xi), x)

    @guarded("point tangent")
    def velocity(self, x: Tensor, xi: Tensor) -> Tensor:
        return matvec(self.group.hat(xi), x)

    @guarded("point")
    def frame(self, x: Tensor) -> Tensor:
        return self._frame.to(x) @ self._lift(x).mT

    def _in_frame(self, g: Tensor, v: Tensor) -> Tensor:
        return matvec(self.group._inverse(g), v) @ self._frame.to(v).T

    @guarded("point vector")
    def generator(self, x: Tensor, v: Tensor) -> Tensor:
        g = self._lift(x)
        body = self.group.hat(self._in_frame(g, v) @ self._horizontal.to(v))
        return self.group.vee(g @ body @ self.group._inverse(g))

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        return self.retract(x, self.generator(x, v))

    def parallel_transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        # v is carried by the motion whose path is the geodesic.
        return self.group.act(self.group.exp(self.generator(x, self.log(x, y))), v)

    def _improved(self, mean: Tensor, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """In the mean's frame, with `exp(v)` reaching each point: as the mean moves, that end is
        carried along, and v must change so as to bring it back."""
        wide = mean.double().unsqueeze(-2)
        g, frame, horizontal = self.lift(wide), self._frame.to(wide), self._horizontal.to(wide)
        v = self._in_frame(g, self.log(wide, x.double()))
        seen = horizontal @ self.group.adjoint(self.group.exp(-v @ horizontal)).mT
        carried = self.group.hat(seen) @ self._origin(v) @ frame.T
        slopes = torch.linalg.solve_ex(self._exp_jacobian(v).mT, carried.mT)[0]
        step, pull = newton_step(v, slopes, weights), weighted_sum(v, weights, 1)
        step = step.where((step * pull).sum(-1, keepdim=True) >= 0, pull)
        length = step.detach().norm(dim=-1, keepdim=True) / math.hypot(*self.base)
        step = step / (length / LONGEST_STEPS[self.compact]).clamp(min=1.0)
        return self.exp(wide.squeeze(-2), matvec(g.squeeze(-3), step @ frame)).to(x.dtype), length

    def _exp_jacobian(self, v: Tensor) -> Tensor:
        """Row i is how the end of the geodesic v moves, in its own frame, as v_i grows."""
        horizontal = self._horizontal.to(v)
        body = horizontal @ self.group._exp_differential(v @ horizontal)
        return self.group.hat(body) @ self._origin(v) @ self._frame.to(v).T

    @guarded("point point")
    def log(self, x: Tensor, y: Tensor) -> Tensor:
        # Shoots from the base point at y as x sees it, by Newton steps of bounded length.
        g = self._lift(x)
        seen = matvec(self.group._inverse(g), y)
        target, origin = seen.reshape(-1, *self.shape), self._origin(seen)
        frame, horizontal = self._frame.to(seen), self._horizontal.to(seen)
        v, rows = (
            target.new_zeros(len(target), self.dim),
            torch.arange(len(target), device=x.device),
        )
        for _ in range(100):
            miss = matvec(self.group.exp(-v[rows] @ horizontal), target[rows]) - origin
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
        return matvec(g, (v @ frame).view(seen.shape))

    @guarded("point point")
    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.linalg.vector_norm(self._in_frame(self._lift(x), self.log(x, y)), dim=-1)

    @guarded("vector")
    def normalize(self, x: Tensor) -> Tensor:
        g = self._lift(x)
        return (self.group.normalize(g) if self.compact else g) @ self._origin(g)

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        finite = check_tensor(f"{self.name}.contains", "x", x, self.shape).isfinite().all(-1)
        x = x.where(finite[..., None], self._origin(x))
        error = (self.normalize(x) - x).abs().amax(-1) / x.abs().amax(-1).clamp(min=1.0)
        return finite & (error <= (default_tolerance(x) if atol is None else atol))

    @guarded("coordinates")
    def exp_volume(self, v: Tensor) -> Tensor:
        return torch.linalg.det(self._exp_jacobian(v)).abs()

    @property
    def _normals(self) -> int:  # type: ignore[override]
        return self.group._normals

    def _uniform(self, z: Tensor) -> Tensor:
        return self.project(self.group._uniform(z))
