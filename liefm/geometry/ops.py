"""The elementwise ops of groups and of spaces, as users call them and as editors show them.

This is where an op has its signature and its docstring. A built-in group or space computes it by
the kernel of the formula with the same name, and any other overrides it.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from torch import Tensor

Time = float | Tensor
F = TypeVar("F", bound=Callable[..., Any])


def declared(method: F) -> F:
    """Marks a method that has only a docstring, as a kernel or a subclass does its work."""

    @wraps(method)
    def missing(space: object, *_: Any, **__: Any) -> Any:
        raise NotImplementedError(f"{space} has no {method.__name__}")

    return cast(F, missing)


class GroupOps:
    """g and h are elements (..., *shape), and v holds coordinates (..., dim)."""

    @declared
    def exp(self, v: Tensor) -> Tensor:
        """The exponential map, from coordinates (..., dim) to elements (..., *shape).

        The result is the matrix exponential of `hat(v)`.
        """

    @declared
    def log(self, g: Tensor) -> Tensor:
        """The inverse of `exp`, from elements (..., *shape) to coordinates (..., dim).

        It takes the principal branch, where a rotation's angle is at most pi. An element that has
        no logarithm gives NaN.

        Example:
            >>> se3.log(se3.exp(torch.tensor([1.0, 2.0, 3.0, 0.0, 0.0, 0.5])))
            tensor([1.0000, 2.0000, 3.0000, 0.0000, 0.0000, 0.5000])
        """

    @declared
    def hat(self, v: Tensor) -> Tensor:
        """Coordinates (..., dim) as matrices (..., n, n) of the Lie algebra.

        Example:
            >>> so3.hat(torch.tensor([1.0, 2.0, 3.0]))
            tensor([[ 0., -3.,  2.],
                    [ 3.,  0., -1.],
                    [-2.,  1.,  0.]])
        """

    @declared
    def vee(self, X: Tensor) -> Tensor:
        """The inverse of `hat`, from matrices (..., n, n) to coordinates (..., dim).

        A matrix outside the Lie algebra gives the coordinates of the nearest one inside it.
        """

    @declared
    def inverse(self, g: Tensor) -> Tensor:
        """The inverse `g^-1` of each element (..., *shape)."""

    @declared
    def compose(self, g: Tensor, h: Tensor) -> Tensor:
        """The product `g h` of elements (..., *shape). Applied to a point, h acts first."""

    @declared
    def act(self, g: Tensor, x: Tensor) -> Tensor:
        """Where g takes the vectors x: `g x`, or `R x + t` for a pose.

        x and the result are (..., 3) in space, and (..., 2) in the plane.

        Example:
            >>> se3.act(se3.identity(), torch.randn(500, 3)).shape  # one pose, many points
            torch.Size([500, 3])
        """

    @declared
    def retract(self, g: Tensor, v: Tensor, h: Time = 1.0) -> Tensor:
        """`g exp(h v)`: where g (..., *shape) is after moving for the time h at the velocity v.

        v is (..., dim), in g's own (body) frame. h is a float, or a tensor that broadcasts against
        the batch shape.
        """

    @declared
    def difference(self, g0: Tensor, g1: Tensor) -> Tensor:
        """`log(g0^-1 g1)`: the coordinates (..., dim) with which `retract` takes g0 to g1."""

    @declared
    def interpolate(self, g0: Tensor, g1: Tensor, t: Time) -> tuple[Tensor, Tensor]:
        """The element at time t on the way from g0 to g1, and the velocity there.

        The result is `(g0 exp(t d), d)` with `d = difference(g0, g1)`, of shapes (..., *shape) and
        (..., dim). For rotations this is slerp. t is a float, or a tensor that broadcasts against
        the batch shape.

        Example:
            >>> end = so3.exp(torch.tensor([0.0, 0.0, 1.0]))
            >>> path, velocity = so3.interpolate(so3.identity(), end, torch.linspace(0, 1, 3))
            >>> so3.log(path)[:, 2]
            tensor([0.0000, 0.5000, 1.0000])
        """

    @declared
    def adjoint(self, g: Tensor) -> Tensor:
        """The matrices (..., dim, dim) for which `g exp(v) g^-1 = exp(adjoint(g) v)`.

        They take a velocity from g's own frame to the world's.
        """

    @declared
    def parallel_transport(self, g0: Tensor, g1: Tensor, v: Tensor) -> Tensor:
        """Carries body coordinates v (..., dim) from g0 to g1, along the curve of `interpolate`.

        The result is `adjoint(exp(-d / 2)) v` with `d = difference(g0, g1)`. This is the transport
        without torsion, which for rotations is that of the usual metric.
        """

    @declared
    def exp_volume(self, v: Tensor) -> Tensor:
        """How much `exp` stretches volume at v: its Jacobian determinant, (..., dim) -> (...).

        Divide a density of v by it to get that of `exp(v)`, against left Haar measure.
        """

    @declared
    def normalize(self, m: Tensor) -> Tensor:
        """Puts a rounded or drifted element (..., *shape) back on the group, from any distance.

        The result is the nearest rotation, pose or similarity. In `sl2` it is m scaled to
        determinant 1.
        """


class SpaceOps:
    """x and y are points (..., *shape), and a velocity v has the same shape. g is an element of
    the space's `group`, and xi holds that group's coordinates."""

    @declared
    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """Where the geodesic that leaves x with the velocity v is at time 1.

        x, v and the result are (..., *shape). v is in the points' own coordinates.

        Example:
            >>> pole = torch.tensor([0.0, 0.0, 1.0])
            >>> sphere.exp(pole, torch.tensor([math.pi / 3, 0.0, 0.0]))
            tensor([0.8660, 0.0000, 0.5000])
        """

    @declared
    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """The velocity (..., *shape) with which the shortest geodesic from x reaches y at time 1.

        It is the inverse of `exp`: `exp(x, log(x, y))` is y.
        """

    @declared
    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        """The length (...) of the shortest geodesic between points (..., *shape).

        Where it is 0, so is its gradient.
        """

    @declared
    def parallel_transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """Carries the velocity v (..., *shape) from x to y, along the geodesic that `log` takes."""

    @declared
    def act(self, g: Tensor, x: Tensor) -> Tensor:
        """Where the element g of the space's `group` takes the points x (..., *shape).

        That is a rotation of the sphere, and a Möbius map of the half-plane.
        """

    @declared
    def project(self, g: Tensor) -> Tensor:
        """Where the element g of the space's `group` takes the point `base`: (..., *shape)."""

    @declared
    def lift(self, x: Tensor) -> Tensor:
        """An element of the space's `group` that takes the point `base` to x (..., *shape).

        `project(lift(x))` is x.
        """

    @declared
    def retract(self, x: Tensor, xi: Tensor, h: Time = 1.0) -> Tensor:
        """`exp(h xi) x`: where x (..., *shape) is after the group has moved it for the time h.

        xi is (..., group.dim). h is a float, or a tensor that broadcasts against the batch shape.
        """

    @declared
    def velocity(self, x: Tensor, xi: Tensor) -> Tensor:
        """The velocity (..., *shape) that the group's coordinates xi (..., group.dim) give to x.

        It is the derivative of `retract(x, xi, h)` at h = 0.
        """

    @declared
    def generator(self, x: Tensor, v: Tensor) -> Tensor:
        """The group's coordinates (..., group.dim) that give x the velocity v (..., *shape).

        Of all that do, these are the horizontal ones, which do not also spin the space about x.
        So `retract` along them follows the geodesic.
        """
