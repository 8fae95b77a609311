"""Rigid motions and similarities: what each adds to the ops of its formulas."""

import torch
from torch import Tensor

from liefm.geometry import averages
from liefm.geometry.fused import FusedGroup
from liefm.geometry.ops import declared
from liefm.geometry.rotations import InQuaternions, Order, so2, so3, so3_wxyz, so3_xyzw, w_is_last


class Motions(FusedGroup):
    """A group whose elements turn and then translate.

    Attributes:
        rotations: The group of the rotation part.
    """

    rotations: FusedGroup

    @declared
    def from_parts(self, R: Tensor, t: Tensor) -> Tensor:
        """The pose that turns by R, an element of `rotations`, and then moves by t.

        t is (..., 3), or (..., 2) in the plane. In `sim3`, R includes the scale.

        Example:
            >>> se2.from_parts(so2.identity(), torch.tensor([2.0, 3.0]))
            tensor([[1., 0., 2.],
                    [0., 1., 3.],
                    [0., 0., 1.]])
        """

    @declared
    def to_parts(self, g: Tensor) -> tuple[Tensor, Tensor]:
        """The rotation R and the translation t of poses (..., *shape), as `from_parts` takes them."""

    def align(self, x: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
        """The motion g that best takes the points x to the points y (Kabsch's or Umeyama's fit).

        It minimises the weighted sum of `|act(g, x) - y|^2`. x and y are (..., N, 3), or
        (..., N, 2) in the plane, the weights are (..., N), and the result is (..., *shape).

        Example:
            >>> x = torch.randn(200, 3)
            >>> sim3.align(x, 2 * x + 1).diagonal()
            tensor([2.0000, 2.0000, 2.0000, 1.0000])
        """
        call = f"{self.name}.align"
        r, t, s = averages.align(
            call, self.rotations, x, y, weights, shift=True, scale=self is sim3
        )
        assert t is not None
        return self.from_parts(r if s is None else s[..., None, None] * r, t)


class SE2(Motions):
    """Rigid motions [[R, t], [0, 1]] of the plane: (..., 3, 3), with coordinates (x, y, angle)."""

    name, angular, rotations, _translations = "se2", (False, False, True), so2, 2

    @declared
    def exp(self, v: Tensor) -> Tensor:
        """The poses (..., 3, 3) of the coordinates v (..., 3) = (x, y, angle in radians).

        The pose drives along an arc, with the velocity (x, y) in its own frame. So its translation
        is (x, y) only if the angle is 0. To give the translation itself, use `from_parts`.
        """


class SpatialMotions(Motions):
    angular, _translations = (False,) * 3 + (True,) * 3, 3


class SE3(SpatialMotions):
    """Rigid motions [[R, t], [0, 1]] of space: (..., 4, 4), with coordinates (translation part,
    rotation vector)."""

    name, rotations = "se3", so3

    @declared
    def exp(self, v: Tensor) -> Tensor:
        """The poses [[R, t], [0, 1]] (..., 4, 4) of the twists v (..., 6).

        A twist is the translation part u and then the rotation vector w, in radians. R is
        `so3.exp(w)` and t is `so3.left_jacobian(w) @ u`. To give t itself, use `from_parts`.

        Example:
            >>> se3.exp(torch.tensor([1.0, 2.0, 3.0, 0.0, 0.0, 0.0]))[:3, 3]
            tensor([1., 2., 3.])
        """

    @declared
    def log(self, g: Tensor) -> Tensor:
        """The twists (..., 6) that `exp` takes to the poses g (..., 4, 4).

        A twist is the translation part and then the rotation vector, whose length is at most pi.
        """

    def quaternions(self, order: Order) -> "Poses":
        """The same group on (..., 7): the translation, and then a unit quaternion.

        `order` is "xyzw" or "wxyz". The group has every op of `se3`, and the same coordinates.

        Example:
            >>> se3.quaternions("xyzw").identity()
            tensor([0., 0., 0., 0., 0., 0., 1.])
        """
        return se3_xyzw if w_is_last("se3.quaternions", order) else se3_wxyz


class Sim3(Motions):
    """Similarities [[s R, t], [0, 1]]: (..., 4, 4), with coordinates (translation part, rotation
    vector, log s)."""

    name, rotations, _translations = "sim3", so3, 3
    angular = (False,) * 3 + (True,) * 3 + (False,)

    @declared
    def exp(self, v: Tensor) -> Tensor:
        """The similarities [[s R, t], [0, 1]] (..., 4, 4) of the coordinates v (..., 7).

        Those are the translation part (3), the rotation vector (3) and log s.
        """

    def _rough_mean(self, x: Tensor, weights: Tensor) -> Tensor:
        """Scales are averaged by their logarithms, so that the largest does not decide."""
        linear, shift = self.to_parts(x)
        size = torch.linalg.matrix_norm(linear, keepdim=True) / 3**0.5
        rotation = so3._rough_mean(linear / size, weights)
        scale = averages.weighted_sum(size.log(), weights, 2).exp()
        return self.from_parts(scale * rotation, averages.weighted_sum(shift, weights, 1))


se2, se3, sim3 = SE2(), SE3(), Sim3()


class Poses(InQuaternions, SpatialMotions):
    matrices = se3

    @declared
    def to_matrix(self, g: Tensor) -> Tensor:
        """The same poses as matrices of `se3`: (..., 7) -> (..., 4, 4)."""

    @declared
    def from_matrix(self, m: Tensor) -> Tensor:
        """Matrices of `se3` in this form, with w >= 0: (..., 4, 4) -> (..., 7)."""


class PosesXYZW(Poses):
    """Rigid motions as (tx, ty, tz, x, y, z, w), with the coordinates of `se3`."""

    name, order, rotations = "se3_xyzw", "xyzw", so3_xyzw


class PosesWXYZ(Poses):
    """Rigid motions as (tx, ty, tz, w, x, y, z), with the coordinates of `se3`."""

    name, order, rotations = "se3_wxyz", "wxyz", so3_wxyz


se3_xyzw, se3_wxyz = PosesXYZW(), PosesWXYZ()
