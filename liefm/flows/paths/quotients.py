"""The invariant method on spheres, frames and subspaces of any dimension, and on rotations up to a
symmetry. The field depends on the point alone, and no state is an element of a large group."""

import math

import torch
from torch import Tensor

from liefm.flows.paths.charts.symmetric import LANDMARKS
from liefm.flows.paths.curved import Curved
from liefm.flows.paths.frame import Freedom
from liefm.geometry.base import CosetSpace, Time
from liefm.solvers import add_scaled
from liefm.spaces import Grassmann, Stiefel
from liefm.spaces.linalg import expm, polar, rotation_log, skew_part, symmetric_part


class OnQuotient(Curved):
    """The state is the point, flattened."""

    name = "invariant"
    space: CosetSpace

    def __init__(self, space: CosetSpace, freedom: Freedom, noise: str | None) -> None:
        super().__init__(space, freedom, noise)
        self.size = self.outputs = self.directions = math.prod(space.shape)

    @property
    def unit(self) -> Tensor:
        return super().unit[..., :1]

    def _shaped(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, self.space.shape)

    def _flat(self, x: Tensor) -> Tensor:
        return x.flatten(-len(self.space.shape))

    def _point(self, x: Tensor) -> Tensor:
        return self.space.normalize(self._shaped(x))

    def encode(self, points: Tensor) -> Tensor:
        return self._flat(super().encode(points))

    def decode(self, x: Tensor, confined: bool = False) -> Tensor:
        return self.space.normalize(super().decode(self._point(self.frame.exact(x)), confined))

    def noise(self, z: Tensor) -> Tensor:
        return self._flat(self.frame.noise.sample(z))

    def noise_log_prob(self, x: Tensor) -> Tensor:
        return self.frame.noise.log_prob(self._point(x))

    def settle(self, features: Tensor) -> Tensor:
        return self._flat(self._point(features))


class OnSphere(OnQuotient):
    """Along great circles. A direction is a velocity, in the coordinates of the points."""

    def _columns(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.space.shape[0], -1))

    def _heading(self, x0: Tensor, x1: Tensor) -> Tensor:
        """The velocity with which the curve leaves x0."""
        return self.space.log(x0, x1)

    def _along(self, x: Tensor, v: Tensor) -> Tensor:
        """The end of the curve that leaves x with the tangent part of v."""
        return self.space.exp(x, v)

    def _as_output(self, x: Tensor, v: Tensor) -> Tensor:
        """From a state and a velocity as columns."""
        return v.flatten(-2) / self.unit

    def interpolate(self, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(x0.device.type, enabled=False):
            start = self._shaped(x0)
            v = self._flat(self._heading(start, self._shaped(x1)))
            x = self._flat(self._along(start, self._shaped(t.unsqueeze(-1) * v)))
            # The curve is the orbit of a constant motion, which gives its velocity at any time.
            a, b, v = map(self._columns, (x0, x, v))
            spin = a.mT @ v
            across = v - a @ spin
            return x, self._as_output(b, across @ (a.mT @ b) - a @ (across.mT @ b) + b @ spin)

    def offset(self, x0: Tensor, x1: Tensor) -> Tensor:
        with torch.autocast(x0.device.type, enabled=False):
            v = self._flat(self._heading(self._point(x0), self._shaped(x1)))
            return self._as_output(self._columns(x0), self._columns(v))

    def generator(self, x: Tensor, output: Tensor) -> Tensor:
        x, v = self._columns(x), self._columns(output * self.unit)
        return (v - x @ symmetric_part(x.mT @ v)).flatten(-2)

    def move(self, x: Tensor, v: Tensor, h: Time) -> Tensor:
        return self._flat(self._along(self._point(x), self._shaped(h * v)))

    def slide(self, x: Tensor, v: Tensor, h: Time) -> Tensor:
        """Off the space, along a straight line. `move` would project the velocities of a step's
        other points, and so lose two orders."""
        return add_scaled(x, v, h)


class OnStiefel(OnSphere):
    """Along `exp(t X) x0 exp(t A)`, an exponential curve of SO(n) x SO(k), which is no geodesic.

    Of all the lifts of x1, it takes the nearest: X turns the span of x0 straight to that of x1,
    and A turns the columns within it. Both come from the k x k matrix `x0^T x1`.
    """

    def __init__(self, space: Stiefel, freedom: Freedom, noise: str | None) -> None:
        super().__init__(space, freedom, noise)
        self.spans = Grassmann(*space.shape)

    def _heading(self, x0: Tensor, x1: Tensor) -> Tensor:
        spin = polar(x0.mT @ x1, rotation=True)
        # A cannot mirror, so one angle may pass a quarter turn. The way to the middle never does.
        middle = self.spans.normalize(x0 + x1 @ spin.mT)
        return 2 * self.spans.log(x0, middle) + x0 @ rotation_log(spin)

    def _along(self, x: Tensor, v: Tensor) -> Tensor:
        return self.spans.exp(x, v) @ expm(skew_part(x.mT @ v))


class OnGrassmann(OnSphere):
    """Along geodesics. The network reads the projector `x x^T` and gives its velocity, so it cannot
    tell one basis from another."""

    def __init__(self, space: Grassmann, freedom: Freedom, noise: str | None) -> None:
        super().__init__(space, freedom, noise)
        self.outputs = space.shape[0] ** 2

    @property
    def features(self) -> int:
        return self.outputs

    def observe(self, x: Tensor) -> Tensor:
        x = self._columns(x)
        with torch.autocast(x.device.type, enabled=False):
            return (x @ x.mT).flatten(-2)

    def _as_output(self, x: Tensor, v: Tensor) -> Tensor:
        return 2 * symmetric_part(v @ x.mT).flatten(-2) / self.unit

    def generator(self, x: Tensor, output: Tensor) -> Tensor:
        x = self._columns(x)
        v = symmetric_part(self._columns(output * self.unit)) @ x
        return (v - x @ (x.mT @ v)).flatten(-2)


class OnSymmetric(OnQuotient):
    """Along the geodesic to the closest representative. The network gives a rotation vector about
    the fixed axes, which moves every representative alike."""

    def __init__(self, space: CosetSpace, freedom: Freedom, noise: str | None) -> None:
        super().__init__(space, freedom, noise)
        self.outputs = self.directions = 3

    @property
    def features(self) -> int:
        return LANDMARKS

    def observe(self, x: Tensor) -> Tensor:
        return self.chart.features(self._shaped(x))

    def interpolate(self, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        space, start = self.space, self._shaped(x0)
        xi = space.generator(start, space.log(start, self._shaped(x1)))
        return self._flat(space.retract(start, xi, t)), xi / self.unit

    def generator(self, x: Tensor, output: Tensor) -> Tensor:
        return output * self.unit

    def move(self, x: Tensor, v: Tensor, h: Time) -> Tensor:
        return self._flat(self.space.retract(self._shaped(x), v, h))
