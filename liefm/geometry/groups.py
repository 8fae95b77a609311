"""The built-in groups: what each adds to the ops that all of them share."""

import math
from typing import Literal

import torch
from torch import Tensor
from torch.autograd import forward_ad

from liefm.geometry.base import Size, Time, batch_size, normal_log_prob, one_turn
from liefm.geometry.fused import FusedGroup
from liefm.kernels.operands import check_tensor

Order = Literal["xyzw", "wxyz"]


class Rotations(FusedGroup):
    def distance(self, g0: Tensor, g1: Tensor) -> Tensor:
        """The angle of the relative rotation, in [0, pi]."""
        return self._ops.distance(g0, g1)


class SO2(Rotations):
    """Rotations of the plane: (..., 2, 2), with the angle (..., 1) as coordinate."""

    name, angular, draws, volume = "so2", (True,), 1, 2 * math.pi

    def scatter(self, z: Tensor, scale: Tensor) -> Tensor:
        return self.exp(math.pi * torch.erf(z * math.sqrt(0.5)))

    def winding(self, v: Tensor) -> Tensor:
        return torch.full_like(v, 2 * math.pi)


def _bad_order(call: str, order: object) -> ValueError:
    return ValueError(f'so3.{call}: order must be "xyzw" or "wxyz", got {order!r}')


class SO3(Rotations):
    """Rotations of space: (..., 3, 3), with the rotation vector (..., 3) as coordinates."""

    name, angular, draws, volume = "so3", (True,) * 3, 4, 8 * math.pi**2

    def from_quaternion(self, q: Tensor, *, order: Order) -> Tensor:
        """(..., 4) -> (..., 3, 3). q may have any length but 0."""
        if order not in ("xyzw", "wxyz"):
            raise _bad_order("from_quaternion", order)
        return self._ops.from_xyzw(q) if order == "xyzw" else self._ops.from_wxyz(q)

    def to_quaternion(self, g: Tensor, *, order: Order) -> Tensor:
        """(..., 3, 3) -> (..., 4), of unit length and with w >= 0."""
        if order not in ("xyzw", "wxyz"):
            raise _bad_order("to_quaternion", order)
        return self._ops.to_xyzw(g) if order == "xyzw" else self._ops.to_wxyz(g)

    def from_6d(self, x: Tensor) -> Tensor:
        """(..., 6) -> (..., 3, 3), by Gram-Schmidt on the first two rows."""
        return self._ops.from_6d(x)

    def to_6d(self, g: Tensor) -> Tensor:
        """(..., 3, 3) -> (..., 6): the first two rows."""
        return self._ops.to_6d(g)

    def nearest(self, m: Tensor) -> Tensor:
        """The rotation nearest to any 3 x 3 matrix. It is this group's `normalize`."""
        return self.normalize(check_tensor("so3.nearest", "m", m, self.shape))

    def igso3(
        self,
        sigma: Tensor | float,
        size: Size | None = None,
        *,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """Samples of the heat kernel about the identity, whose logarithm tends to N(0, sigma^2 I).

        The batch shape is `size`, or sigma's. A tensor sigma gives the dtype and the device.
        """
        if not isinstance(sigma, Tensor):
            sigma = torch.full((), float(sigma), device=generator.device if generator else None)
        check_tensor("so3.igso3", "sigma", sigma, ())
        tracked = sigma.requires_grad and torch.is_grad_enabled()
        if tracked or forward_ad.unpack_dual(sigma).tangent is not None:
            raise ValueError("so3.igso3: samples have no derivative in sigma, so detach it")
        batch = sigma.shape if size is None else batch_size("so3.igso3", size)
        if torch.broadcast_shapes(sigma.shape, batch) != batch:
            raise ValueError(f"so3.igso3: sigma {tuple(sigma.shape)} does not expand to {batch}")
        dtype, device = torch.promote_types(sigma.dtype, torch.float32), sigma.device
        axis = torch.randn((*batch, 3), generator=generator, dtype=dtype, device=device)
        quantile = torch.rand(batch, generator=generator, dtype=dtype, device=device)
        return self._ops.igso3(axis, quantile, sigma.to(dtype)).to(sigma.dtype)

    def scatter(self, z: Tensor, scale: Tensor) -> Tensor:
        return self._ops.from_wxyz(z)

    def winding(self, v: Tensor) -> Tensor:
        return one_turn(v, v.square().sum(-1))


so2, so3 = SO2(), SO3()


class Rigid(FusedGroup):
    rotations: Rotations

    def scatter(self, z: Tensor, scale: Tensor) -> Tensor:
        n = self.shape[0] - 1
        g = torch.nn.functional.pad(self.rotations.scatter(z[..., n:], scale), (0, 1, 0, 1))
        g[..., :n, n], g[..., n, n] = scale * z[..., :n], 1.0
        return g

    def scatter_log_prob(self, x: Tensor, scale: Tensor) -> Tensor:
        n = self.shape[0] - 1
        shift = normal_log_prob(x[..., :n, n], scale)
        return shift + self.rotations.scatter_log_prob(x[..., :n, :n], scale)


class SE2(Rigid):
    """Rigid motions of the plane: (..., 3, 3), with coordinates (x, y, angle)."""

    name, angular, draws, rotations = "se2", (False, False, True), 3, so2

    def winding(self, v: Tensor) -> Tensor:
        return one_turn(v, v[..., 2].square())


class SE3(Rigid):
    """Rigid motions of space: (..., 4, 4), with coordinates (translation, rotation vector)."""

    name, angular, draws, rotations = "se3", (False,) * 3 + (True,) * 3, 7, so3

    def winding(self, v: Tensor) -> Tensor:
        """A further turn of the screw, with no further slide along its axis."""
        u, w = v.split(3, -1)
        axis = torch.nn.functional.normalize(w, dim=-1)
        across = u - axis * (axis * u).sum(-1, keepdim=True)
        return one_turn(torch.cat([across, w], -1), w.square().sum(-1))


class SL2(FusedGroup):
    """(..., 2, 2) of determinant 1, with coordinates (a, b, c) for [[a, b], [c, -a]]."""

    name, angular, draws = "sl2", (False,) * 3, 3

    def log_up_to_sign(self, g: Tensor) -> Tensor:
        """The logarithm of g or -g, whichever has trace >= 0. It always exists."""
        return self._ops.log_up_to_sign(g)

    def features(self, x: Tensor) -> Tensor:
        """Entries grow exponentially with distance, and a field that did too would blow up."""
        return x.asinh()

    def from_features(self, x: Tensor) -> Tensor:
        return self.normalize(x.sinh())

    def connect(self, g0: Tensor, g1: Tensor, t: Time) -> tuple[Tensor, Tensor]:
        return self._ops.connect(g0, g1, t)

    def scatter(self, z: Tensor, scale: Tensor) -> Tensor:
        """The polar form: a normal symmetric part, times a uniform rotation."""
        a, b = (scale * z[..., :2]).unbind(-1)
        return self.compose(self.exp(torch.stack([a, b, b], -1)), so2.scatter(z[..., 2:], scale))

    def scatter_log_prob(self, x: Tensor, scale: Tensor) -> Tensor:
        symmetric = 0.5 * self.log(self.compose(x, x.mT))
        # In polar form Haar measure is 2 sinh(2r) / (2r) da db dangle.
        measure = math.log(4 * math.pi) + 0.5 * self.exp_volume(2 * symmetric).log()
        return normal_log_prob(symmetric[..., :2], scale) - measure

    def winding(self, v: Tensor) -> Tensor:
        return one_turn(v, -v[..., 0].square() - v[..., 1] * v[..., 2])


se2, se3, sl2 = SE2(), SE3(), SL2()
