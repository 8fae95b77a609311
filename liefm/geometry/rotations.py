"""The rotation groups: what each adds to the ops of its formulas."""

import math
from typing import Literal

import torch
from torch import Tensor
from torch.autograd import forward_ad

from liefm.checks import check_tensor
from liefm.formulas.euler import SEQUENCES
from liefm.geometry import averages
from liefm.geometry.base import Size, batch_size
from liefm.geometry.fused import FusedGroup

Order = Literal["xyzw", "wxyz"]


def w_is_last(call: str, order: object) -> bool:
    if order not in ("xyzw", "wxyz"):
        raise ValueError(f'{call}: order must be "xyzw" or "wxyz", got {order!r}')
    return order == "xyzw"


class RotationMatrices(FusedGroup):
    def __init__(self) -> None:
        super().__init__()
        self._sums = self._summed("moments")

    def align(self, x: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
        """The rotation g that minimises the weighted sum of `|act(g, x) - y|^2`.

        x and y are (..., N, 3), or (..., N, 2) in the plane, and weights (..., N).
        """
        return averages.align(f"{self.name}.align", self, x, y, weights).rotation


class SO2(RotationMatrices):
    """Rotations of the plane: (..., 2, 2), with the angle (..., 1) as coordinate."""

    name, angular, _normals, volume = "so2", (True,), 1, 2 * math.pi

    def _uniform(self, z: Tensor) -> Tensor:
        return self.exp(math.pi * torch.erf(z * math.sqrt(0.5)))


class SpatialRotations(FusedGroup):
    """What the matrices and the quaternions share."""

    angular, _normals, volume = (True,) * 3, 4, 8 * math.pi**2

    def _sequence(self, call: str, sequence: object) -> float:
        if not isinstance(sequence, str) or sequence not in SEQUENCES:
            raise ValueError(
                f'{self.name}.{call}: sequence must be three axes, such as "xyz" (extrinsic) or '
                f'"ZYZ" (intrinsic), with no axis twice in a row, got {sequence!r}'
            )
        return SEQUENCES[sequence]

    def from_euler(self, angles: Tensor, sequence: str) -> Tensor:
        """The rotation of (..., 3) angles in radians, in the order of `sequence`.

        As in SciPy, "xyz" turns about the fixed axes and "XYZ" about the body's own.
        """
        return self._ops.from_angles(angles, self._sequence("from_euler", sequence))

    def to_euler(self, g: Tensor, sequence: str) -> Tensor:
        """The (..., 3) angles that `from_euler` takes. At gimbal lock the third is 0.

        The outer two are in [-pi, pi]. The middle one is in [-pi/2, pi/2], or in [0, pi] if the
        first and third axes are the same.
        """
        return self._ops.to_angles(g, self._sequence("to_euler", sequence))


class SO3(RotationMatrices, SpatialRotations):
    """Rotations of space: (..., 3, 3), with the rotation vector (..., 3) as coordinates."""

    name = "so3"

    def quaternions(self, order: Order) -> "Quaternions":
        """The same group on unit quaternions (..., 4), in the order "xyzw" or "wxyz"."""
        return so3_xyzw if w_is_last("so3.quaternions", order) else so3_wxyz

    def from_quaternion(self, q: Tensor, *, order: Order) -> Tensor:
        """(..., 4) -> (..., 3, 3). q may have any length but 0."""
        last = w_is_last("so3.from_quaternion", order)
        return self._ops.from_xyzw(q) if last else self._ops.from_wxyz(q)

    def to_quaternion(self, g: Tensor, *, order: Order) -> Tensor:
        """(..., 3, 3) -> (..., 4), of unit length and with w >= 0."""
        last = w_is_last("so3.to_quaternion", order)
        return self._ops.to_xyzw(g) if last else self._ops.to_wxyz(g)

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

    def _uniform(self, z: Tensor) -> Tensor:
        return self._ops.from_wxyz(z)


so2, so3 = SO2(), SO3()


class InQuaternions(FusedGroup):
    """Another form of the group `matrices`, with the same coordinates. q and -q are one element."""

    matrices: FusedGroup
    order: Order

    def align(self, x: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
        """The g that minimises the weighted sum of `|act(g, x) - y|^2`, for (..., N, 3) points."""
        return self.from_matrix(self.matrices.align(x, y, weights))

    def _identity(self, dtype: torch.dtype, device: torch.device | str | None) -> Tensor:
        return torch.eye(self.shape[0], dtype=dtype, device=device)[self.order.index("w") - 4]

    def _rough_mean(self, x: Tensor, weights: Tensor) -> Tensor:
        return self.from_matrix(self.matrices._rough_mean(self.to_matrix(x), weights))


class Quaternions(InQuaternions, SpatialRotations):
    matrices = so3

    def to_matrix(self, g: Tensor) -> Tensor:
        """(..., 4) -> (..., 3, 3): the same rotation as an element of `so3`."""
        return self.adjoint(g)

    def from_matrix(self, m: Tensor) -> Tensor:
        """(..., 3, 3) -> (..., 4): an element of `so3` in this form, with w >= 0."""
        return so3.to_quaternion(m, order=self.order)

    def _uniform(self, z: Tensor) -> Tensor:
        return self.normalize(z)


class QuaternionsXYZW(Quaternions):
    """Rotations as unit quaternions (x, y, z, w), with the rotation vector as coordinates."""

    name, order = "so3_xyzw", "xyzw"


class QuaternionsWXYZ(Quaternions):
    """Rotations as unit quaternions (w, x, y, z), with the rotation vector as coordinates."""

    name, order = "so3_wxyz", "wxyz"


so3_xyzw, so3_wxyz = QuaternionsXYZW(), QuaternionsWXYZ()
