"""The methods whose state stays on the space, and moves along exponential curves."""

import torch
from torch import Tensor
from torch.nn import functional

from liefm.flows.paths.base import Path, too_thin
from liefm.flows.paths.charts import Chart, PolarChart
from liefm.flows.paths.frame import Freedom
from liefm.flows.paths.space_frames import CurvedFrame
from liefm.geometry.base import CosetSpace, Group, HomogeneousSpace, Time


class Curved(Path):
    """The frame holds the noise, whose width along each coordinate scales the network's output."""

    space: HomogeneousSpace
    frame: CurvedFrame

    def __init__(self, space: HomogeneousSpace, freedom: Freedom, noise: str | None) -> None:
        super().__init__(space)
        self.frame = CurvedFrame(space, freedom, noise)
        self.normals = self.chart.normals

    @property
    def chart(self) -> Chart:
        return self.frame.chart

    @property
    def unit(self) -> Tensor:
        return self.frame.noise.width

    def narrowest(self) -> float:
        return float(self.unit.min())


class OnGroup(Curved):
    """A group element, on `g0 exp(t log(g0^-1 g1))`. The network gives body-frame coordinates."""

    name = "group"
    space: Group

    def __init__(self, space: HomogeneousSpace, freedom: Freedom, noise: str | None) -> None:
        group = space.group
        super().__init__(group, freedom, noise)
        self.base_space = space
        self.size, self.outputs, self.directions = group.shape[0] ** 2, group.dim, group.dim

    def inward(self, points: Tensor) -> Tensor:
        return self.base_space.lift(super().inward(points))

    def outward(self, points: Tensor) -> Tensor:
        return super().outward(self.base_space.project(points))

    def tidy(self, points: Tensor) -> Tensor:
        on_group = self.base_space is self.space
        return super().tidy(points) if on_group else self.base_space.normalize(points)

    def encode(self, points: Tensor) -> Tensor:
        return super().encode(points).flatten(-2)

    def _matrix(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, self.space.shape)

    def decode(self, x: Tensor, confined: bool = False) -> Tensor:
        return super().decode(self._matrix(x), confined)

    def noise(self, z: Tensor) -> Tensor:
        return self.frame.noise.sample(z).flatten(-2)

    def noise_log_prob(self, x: Tensor) -> Tensor:
        return self.frame.noise.log_prob(self._matrix(x))

    def interpolate(self, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        g, v = self.chart.connect(self._matrix(x0), self._matrix(x1), t)
        return g.flatten(-2), v / self.unit

    def move(self, x: Tensor, v: Tensor, h: Time) -> Tensor:
        return self.space.retract(self._matrix(x), v, h).flatten(-2)

    def observe(self, x: Tensor) -> Tensor:
        return self.chart.features(self._matrix(x)).flatten(-2)

    def settle(self, features: Tensor) -> Tensor:
        return self.chart.from_features(self._matrix(features)).flatten(-2)

    def from_matrices(self, output: Tensor) -> Tensor:
        return self.space.vee(self._matrix(output))

    def generator(self, x: Tensor, output: Tensor) -> Tensor:
        return output * self.unit

    def frame_divergence(self, v: Tensor) -> Tensor | float:
        return self.chart.frame_divergence(v)

    def states_are_points(self) -> bool:
        return self.base_space is self.space

    def why_no_density(self) -> str | None:
        return None if self.base_space is self.space else too_thin(self.name, self.base_space)


class OnSL2(OnGroup):
    """Trains on straight lines in polar coordinates. Near a half turn an exponential curve swings
    far outside the data, and the field that follows such curves loses the data's tails."""

    chart: PolarChart

    def interpolate(self, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        g, v = self.chart.line(self._matrix(x0), self._matrix(x1), t)
        return g.flatten(-2), v / self.unit


class Invariant(Curved):
    """A point of G/H, moved by the horizontal algebra element of the velocity that the network gives.

    The state is the point as seen from the data's centre, which keeps the algebra's coordinates moderate.
    """

    name = "invariant"
    space: CosetSpace

    def __init__(self, space: CosetSpace, freedom: Freedom, noise: str | None) -> None:
        super().__init__(space, freedom, noise)
        self.size = self.outputs = space.shape[0]
        self.directions = space.group.dim

    def decode(self, x: Tensor, confined: bool = False) -> Tensor:
        return self.space.normalize(self.frame.decode(x, confined))

    def noise(self, z: Tensor) -> Tensor:
        return self.frame.noise.sample(z)

    def noise_log_prob(self, x: Tensor) -> Tensor:
        return self.frame.noise.log_prob(x)

    def interpolate(self, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        space = self.space
        xi = space.generator(x0, space.log(x0, x1))
        x = space.retract(x0, xi, t)
        return x, space.velocity(x, xi) / (self.unit[..., :1] * self.chart.ruler(x))

    def move(self, x: Tensor, v: Tensor, h: Time) -> Tensor:
        return self.space.retract(x, v, h)

    def observe(self, x: Tensor) -> Tensor:
        return self.chart.features(x)

    def settle(self, features: Tensor) -> Tensor:
        return self.chart.from_features(features)

    def generator(self, x: Tensor, output: Tensor) -> Tensor:
        return self.space.generator(x, output * (self.unit[..., :1] * self.chart.ruler(x)))

    def basis(self, x: Tensor) -> Tensor | None:
        return self.chart.horizontal_basis(x)


class InvariantOnHalfPlane(Invariant):
    """The same field and curves, solved in the frame of the section, which is a subgroup here.

    The horizontal element's coordinates grow as e^distance and then cancel, which gives NaN for
    widely spread data. This frame's stay as small as the velocity.
    """

    def __init__(self, space: CosetSpace, freedom: Freedom, noise: str | None) -> None:
        super().__init__(space, freedom, noise)
        self.directions = space.dim

    def interpolate(self, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        space = self.space
        x = space.exp(x0, t.unsqueeze(-1) * space.log(x0, x1))
        return x, (space.log(x, x1) - space.log(x, x0)) / (self.unit[..., :1] * self.chart.ruler(x))

    def generator(self, x: Tensor, output: Tensor) -> Tensor:
        return output * self.unit

    def move(self, x: Tensor, v: Tensor, h: Time) -> Tensor:
        """`lift(x) exp(h v) i`, where v is a velocity at i."""
        across, up = v.split(1, -1)
        xi = functional.pad(torch.cat([up / 2, across], -1), (0, 1))
        step = self.space.retract(self.space._origin(x), xi, h)
        return torch.addcmul(functional.pad(x[..., :1], (0, 1)), x[..., 1:], step)

    def frame_divergence(self, v: Tensor) -> Tensor:
        return -v[..., 1]
