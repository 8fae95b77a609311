"""The Stiefel manifold, as SO(n) / SO(n - k)."""

import torch
from torch import Tensor

from liefm.geometry.guard import guarded
from liefm.spaces.columns import Columns
from liefm.spaces.linalg import expm, from_skew, polar, rotation_log, skew_part, to_skew
from liefm.spaces.sized import settled
from liefm.spaces.turns import completed
from liefm.spaces.watching import needs_derivative


def _straightened(fibre: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
    """A gradient step on the length of the logarithm, as `fibre` turns g's last columns."""
    k = g.shape[-1] - fibre.shape[-1]
    vertical = rotation_log(torch.cat([g[..., :k], g[..., k:] @ fibre], -1))[..., k:, k:]
    return fibre @ expm(-vertical), torch.linalg.matrix_norm(vertical.detach())


def _shortest_motion(x: Tensor, y: Tensor) -> Tensor:
    """The horizontal algebra element, (..., n, n), whose exponential takes x to y."""
    (n, k), start = x.shape[-2:], completed(x)
    between = start.mT @ completed(y)
    g = between.reshape(-1, n, n)
    fibre = settled(_straightened, polar(g.detach()[:, k:, k:], rotation=True).mT, g)
    motion = rotation_log(torch.cat([g[..., :k], g[..., k:] @ fibre], -1)).view(between.shape)
    return start @ motion @ start.mT


class Stiefel(Columns):
    """Sets of k orthonormal columns in R^n, as (..., n, k), for k < n.

    The metric is the canonical one, which the quotient inherits from `SO(n)`: `x A + W` has squared
    length `|A|^2 / 2 + |W|^2`. The base point is the first k axes. `log` has no closed form, so it
    is slow, and so is what calls it: `distance`, `mean`, `parallel_transport` and `to_coordinates`.

    Example:
        >>> space = liefm.Stiefel(8, 3)
        >>> x = space.normalize(torch.randn(100, 8, 3))  # the nearest orthonormal columns
        >>> bool(space.contains(space.exp(x, torch.randn(100, 8, 3))).all())
        True
    """

    @staticmethod
    def _dimension(n: int, k: int) -> int:
        return n * k - k * (k + 1) // 2

    @property
    def log_volume(self) -> float:
        """The logarithm of `volume`, which is that of the spheres of dimensions n - k to n - 1."""
        return self._log_frames_volume(self.shape[0])

    def _spin(self, inside: Tensor) -> Tensor:
        return skew_part(inside)

    def _tangent(self, v: Tensor) -> Tensor:
        n, k = self.shape
        spin, across = v.split([k * (k - 1) // 2, k * (n - k)], -1)
        return torch.cat([to_skew(spin, k), across.unflatten(-1, (n - k, k))], -2)

    def _coordinates(self, v: Tensor) -> Tensor:
        k = self.shape[1]
        return torch.cat([from_skew(v[..., :k, :]), v[..., k:, :].flatten(-2)], -1)

    def _lift(self, x: Tensor) -> Tensor:
        return completed(x)

    def _moved(self, x: Tensor, y: Tensor, z: Tensor, exponential: bool = False) -> Tensor:
        """z times the shortest motion from x to y, or times its exponential."""
        (n, k), (x, y) = self.shape, torch.broadcast_tensors(polar(x), polar(y))
        if n <= 2 * k or needs_derivative(x, y):
            motion = _shortest_motion(x, y)
            return (expm(motion) if exponential else motion) @ z
        # The motion keeps the span of both points, but that span has no derivative where they meet.
        span = torch.linalg.qr(torch.cat([x, y], -1)).Q
        motion, inside = _shortest_motion(span.mT @ x, span.mT @ y), span.mT @ z
        return (
            z + span @ (expm(motion) @ inside - inside) if exponential else span @ motion @ inside
        )

    @guarded("point point")
    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """The velocity (..., n, k) at x of a geodesic that reaches y at time 1, found by iteration.

        It is the shortest among its neighbours. For far points, a shorter one may lie elsewhere.
        """
        return self._moved(x, y, x)

    @guarded("point point")
    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        """The length (...) of the geodesic that `log` finds between points (..., n, k)."""
        spin, across = self._parts(x, self._moved(x, y, x))
        return torch.linalg.vector_norm(torch.cat([0.5**0.5 * spin, across], -2), dim=(-2, -1))

    @guarded("point point velocity")
    def parallel_transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """The velocity v at x, carried to y by the rotation whose path is the geodesic.

        That keeps lengths and angles. For k > 1 it differs from the Levi-Civita transport, except
        along the geodesic's own velocity. All are (..., n, k).
        """
        return self._moved(x, y, v, exponential=True)

    @guarded("point")
    def to_coordinates(self, x: Tensor) -> Tensor:
        """(..., n, k) -> (..., dim): the inverse of `from_coordinates`."""
        return self._coordinates(self._moved(self._origin(x), x, self._origin(x)))
