"""The rotation groups: what each adds to the ops of its formulas."""

import math
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor
from torch.autograd import forward_ad

from liefm.checks import check_tensor
from liefm.formulas.euler import SEQUENCES
from liefm.geometry import averages
from liefm.geometry.base import Size, batch_size
from liefm.geometry.fused import FusedGroup
from liefm.geometry.ops import declared

if TYPE_CHECKING:
    from liefm.geometry.symmetry import Modulo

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
        """The rotation g that best takes the vectors x to the vectors y (Wahba's problem).

        It minimises the weighted sum of `|act(g, x) - y|^2`. x and y are (..., N, 3), or
        (..., N, 2) in the plane, the weights are (..., N), and the result is (..., *shape).
        """
        return averages.align(f"{self.name}.align", self, x, y, weights).rotation


class SO2(RotationMatrices):
    """Rotations of the plane: (..., 2, 2), with the angle (..., 1) in radians as coordinate."""

    name, angular, _normals, volume = "so2", (True,), 1, 2 * math.pi

    @declared
    def exp(self, v: Tensor) -> Tensor:
        """The matrices (..., 2, 2) that turn anticlockwise by the angles v (..., 1), in radians."""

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
        """The rotations of Euler angles (..., 3), in radians and in the order of `sequence`.

        As in SciPy, small letters such as "xyz" turn about the fixed axes, and capitals such as
        "XYZ" about the body's own. Roll, pitch and yaw are "xyz".

        Example:
            >>> R = so3.from_euler(torch.tensor([0.1, 0.2, 0.3]), "xyz")
            >>> so3.to_euler(R, "ZYX")
            tensor([0.3000, 0.2000, 0.1000])
        """
        return self._ops.from_angles(angles, self._sequence("from_euler", sequence))

    def to_euler(self, g: Tensor, sequence: str) -> Tensor:
        """The Euler angles (..., 3) that `from_euler` takes to g. At gimbal lock the third is 0.

        The outer two are in [-pi, pi]. The middle one is in [-pi/2, pi/2], or in [0, pi] if the
        first and third axes are the same.
        """
        return self._ops.to_angles(g, self._sequence("to_euler", sequence))


class SO3(RotationMatrices, SpatialRotations):
    """Rotations of space: (..., 3, 3), with the rotation vector (..., 3) as coordinates."""

    name = "so3"

    @declared
    def exp(self, v: Tensor) -> Tensor:
        """The rotation matrices (..., 3, 3) of the rotation vectors v (..., 3).

        A matrix turns about v by the length of v, in radians, following the right-hand rule. It
        multiplies column vectors.

        Example:
            >>> R = so3.exp(torch.tensor([0.0, 0.0, math.pi / 3]))
            >>> so3.act(R, torch.tensor([1.0, 0.0, 0.0]))
            tensor([0.5000, 0.8660, 0.0000])
        """

    @declared
    def log(self, g: Tensor) -> Tensor:
        """The rotation vectors (..., 3) that `exp` takes to the matrices g (..., 3, 3).

        Their length is at most pi. A half turn has two, and either may come. A matrix that is not
        within about 5% of a rotation gives NaN: see `nearest`.
        """

    @declared
    def from_6d(self, x: Tensor) -> Tensor:
        """The rotations (..., 3, 3) whose first two rows are x (..., 6), after Gram-Schmidt.

        This is the continuous form for a network's output, in PyTorch3D's order.
        """

    @declared
    def to_6d(self, g: Tensor) -> Tensor:
        """The first two rows of the matrices g (..., 3, 3), side by side: (..., 6)."""

    def quaternions(self, order: Order) -> "Quaternions":
        """The same group on unit quaternions (..., 4), in the order "xyzw" or "wxyz".

        It has every op of `so3`, and the same coordinates.

        Example:
            >>> so3.quaternions("wxyz").exp(torch.tensor([0.0, 0.0, math.pi / 2]))
            tensor([0.7071, 0.0000, 0.0000, 0.7071])
        """
        return so3_xyzw if w_is_last("so3.quaternions", order) else so3_wxyz

    def modulo(self, name: str) -> "Modulo":
        """The space of rotations up to a symmetry: g and `g s` are one point, for each s in a finite
        group. Crystal orientations and the poses of symmetric objects are such points.

        `name` is the group's in SciPy's `Rotation.create_group`: "T", "O" (cubic), "I", "Cn" or
        "Dn" (hexagonal is "D6"). The axis of the last two is z.

        Example:
            >>> cubic = so3.modulo("O")
            >>> cubic.distance(so3.identity(), so3.exp(torch.tensor([0.0, 0.0, math.pi / 2 + 0.1])))
            tensor(0.1000)
        """
        from liefm.geometry.symmetry import modulo  # which is built on this module

        return modulo(name)

    def from_quaternion(self, q: Tensor, *, order: Order) -> Tensor:
        """The rotations (..., 3, 3) of quaternions q (..., 4), which may have any length but 0.

        `order` is "xyzw", as in SciPy and ROS, or "wxyz", as in PyTorch3D.
        """
        last = w_is_last("so3.from_quaternion", order)
        return self._ops.from_xyzw(q) if last else self._ops.from_wxyz(q)

    def to_quaternion(self, g: Tensor, *, order: Order) -> Tensor:
        """The unit quaternions (..., 4), with w >= 0, of the rotations g (..., 3, 3).

        `order` is "xyzw", as in SciPy and ROS, or "wxyz", as in PyTorch3D.

        Example:
            >>> so3.to_quaternion(so3.identity(), order="xyzw")
            tensor([0., 0., 0., 1.])
        """
        last = w_is_last("so3.to_quaternion", order)
        return self._ops.to_xyzw(g) if last else self._ops.to_wxyz(g)

    def nearest(self, m: Tensor) -> Tensor:
        """The rotation nearest to any matrix m (..., 3, 3), by the sum of squared entries.

        This is the special orthogonal Procrustes problem, and the same as `normalize`.
        """
        return self.normalize(check_tensor("so3.nearest", "m", m, self.shape))

    def igso3(
        self,
        sigma: Tensor | float,
        size: Size | None = None,
        *,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """Random rotations (*size, 3, 3) about the identity, from the isotropic normal law IGSO(3).

        For a small sigma, in radians, their logarithms are N(0, sigma^2 I). For a large one they
        are uniform. sigma may differ by element, and has no gradient. If it is a tensor, it gives
        the dtype, the device and the default `size`.

        Example:
            >>> so3.igso3(torch.linspace(0.1, 1.5, 8)).shape
            torch.Size([8, 3, 3])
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
    """Another form of a group of matrices, with the same coordinates. q and -q are one element.

    Attributes:
        matrices: That group.
        order: Where w stands in a quaternion: "xyzw" or "wxyz".
    """

    matrices: FusedGroup
    order: Order

    def align(self, x: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
        """The element g that best takes the points x to the points y, both (..., N, 3).

        It minimises the sum of `|act(g, x) - y|^2`, with the weights (..., N).
        """
        return self.from_matrix(self.matrices.align(x, y, weights))

    def _identity(self, dtype: torch.dtype, device: torch.device | str | None) -> Tensor:
        return torch.eye(self.shape[0], dtype=dtype, device=device)[self.order.index("w") - 4]

    def _rough_mean(self, x: Tensor, weights: Tensor) -> Tensor:
        return self.from_matrix(self.matrices._rough_mean(self.to_matrix(x), weights))


class Quaternions(InQuaternions, SpatialRotations):
    matrices = so3

    def to_matrix(self, g: Tensor) -> Tensor:
        """The same rotations as matrices of `so3`: (..., 4) -> (..., 3, 3)."""
        return self.adjoint(g)

    def from_matrix(self, m: Tensor) -> Tensor:
        """Matrices of `so3` as quaternions with w >= 0: (..., 3, 3) -> (..., 4)."""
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
