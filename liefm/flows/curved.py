"""The methods whose state stays on the space, and moves along exponential curves."""

import torch
from torch import Tensor
from torch.nn import functional

from liefm.flows.method import Method, spread, too_thin
from liefm.geometry.base import CosetSpace, Group, HomogeneousSpace, Time, normal_log_prob

# By default, data that lies within this distance of its centre gets normal noise: in its turning
# coordinates or, where there are none, in all of them.
_LOCAL_TURN, _LOCAL_SHIFT = 0.3, 2.0
_TURNS = 3


def _at_most(count: int, points: Tensor) -> Tensor:
    return points[:: -(-len(points) // count)]


def _medoid(space: HomogeneousSpace, points: Tensor) -> Tensor:
    few = _at_most(48, points)
    return few[space.pairwise_distance(few, few).square().nanmean(-1).argmin()]


class Curved(Method):
    """Noise is "uniform" (the space's `scatter`) or "normal" in coordinates, about `centre`.

    `unit` is the noise's width along each coordinate, and scales the network's output.
    """

    space: HomogeneousSpace
    centre: Tensor
    unit: Tensor

    def __init__(
        self, space: HomogeneousSpace, noise: str | None, angular: tuple[bool, ...]
    ) -> None:
        super().__init__(space)
        self.asked, self.normal, self.angular = noise, noise == "normal", angular
        self.directions, self.draws = space.group.dim, space.draws
        self._open = angular.index(False) if False in angular else 0
        self.register_buffer("centre", torch.eye(space.group.shape[0]))
        self.register_buffer("unit", torch.ones(len(angular)))

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.normal)

    def set_extra_state(self, state: Tensor) -> None:
        self.normal = bool(state)

    def narrowest(self) -> float:
        return float(self.unit.min())

    def _take_spread(self, centre: Tensor, offsets: Tensor) -> None:
        angular = torch.tensor(self.angular, device=offsets.device)
        turn, shift = spread(offsets[:, angular]), spread(offsets[:, ~angular])
        if self.asked is None:
            reach = (offsets[:, angular] if any(self.angular) else offsets).norm(dim=-1).max()
            self.normal = bool(reach < (_LOCAL_TURN if any(self.angular) else _LOCAL_SHIFT))
        if self.normal or not self.space.compact:
            self.centre.copy_(centre)
        self.unit.copy_(torch.where(angular, turn if self.normal else 1.0, shift).clamp(min=1e-6))

    def _centred_noise(self, z: Tensor) -> Tensor:
        if self.normal:
            return self.space.from_coordinates(self.unit * z[..., : self.space.dim])
        return self.space.scatter(z, self.unit[self._open])

    def _centred_log_prob(self, x: Tensor) -> Tensor:
        if self.normal:
            return self.space.wrapped_log_prob(lambda v: normal_log_prob(v, self.unit), x, _TURNS)
        return self.space.scatter_log_prob(x, self.unit[self._open])


class OnGroup(Curved):
    """A group element, on `g0 exp(t log(g0^-1 g1))`. The network gives body-frame coordinates."""

    name = "group"
    space: Group

    def __init__(self, space: HomogeneousSpace, noise: str | None) -> None:
        group = space.group
        super().__init__(group, noise, group.angular)
        self.base_space = space
        self.size, self.outputs = group.shape[0] ** 2, group.dim

    def adapt(self, points: Tensor) -> None:
        points = self.base_space.lift(points).reshape(-1, *self.space.shape)
        centre = _medoid(self.space, points)
        self._take_spread(centre, self.space.connect(centre, points, 0.0)[1])

    def encode(self, points: Tensor) -> Tensor:
        return self.base_space.lift(points).flatten(-2)

    def _matrix(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, self.space.shape)

    def decode(self, x: Tensor) -> Tensor:
        return self.base_space.project(self._matrix(x))

    def noise(self, z: Tensor) -> Tensor:
        return self.space.compose(self.centre, self._centred_noise(z)).flatten(-2)

    def noise_log_prob(self, x: Tensor) -> Tensor:
        return self._centred_log_prob(
            self.space.compose(self.space.inverse(self.centre), self._matrix(x))
        )

    def interpolate(self, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        g, v = self.space.connect(self._matrix(x0), self._matrix(x1), t)
        return g.flatten(-2), v / self.unit

    def move(self, x: Tensor, v: Tensor, h: Time) -> Tensor:
        return self.space.retract(self._matrix(x), v, h).flatten(-2)

    def observe(self, x: Tensor) -> Tensor:
        return self.space.features(self._matrix(x)).flatten(-2)

    def settle(self, features: Tensor) -> Tensor:
        return self.space.from_features(self._matrix(features)).flatten(-2)

    def generator(self, x: Tensor, output: Tensor) -> Tensor:
        return output * self.unit

    def frame_divergence(self, v: Tensor) -> Tensor | float:
        return self.space.frame_divergence(v)

    def why_no_density(self) -> str | None:
        return None if self.base_space is self.space else too_thin(self.name, self.base_space)


class Invariant(Curved):
    """A point of G/H, moved by the horizontal algebra element of the velocity that the network gives.

    The state is the point as seen from `centre`, which keeps the algebra's coordinates moderate.
    """

    name = "invariant"
    space: CosetSpace

    def __init__(self, space: CosetSpace, noise: str | None) -> None:
        super().__init__(space, noise, (space.compact,) * space.dim)
        self.size = self.outputs = space.shape[0]

    def adapt(self, points: Tensor) -> None:
        space, points = self.space, _at_most(2048, points.reshape(-1, self.size))
        centre = space.lift(_medoid(space, points))
        self._take_spread(
            centre, space.to_coordinates(space.act(space.group.inverse(centre), points))
        )

    def encode(self, points: Tensor) -> Tensor:
        return self.space.act(self.space.group.inverse(self.centre), points)

    def decode(self, x: Tensor) -> Tensor:
        return self.space.normalize(self.space.act(self.centre, x))

    def noise(self, z: Tensor) -> Tensor:
        return self._centred_noise(z)

    def noise_log_prob(self, x: Tensor) -> Tensor:
        return self._centred_log_prob(x)

    def interpolate(self, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        space = self.space
        xi = space.generator(x0, space.log(x0, x1))
        x = space.retract(x0, xi, t)
        return x, space.velocity(x, xi) / (self.unit[0] * space.ruler(x))

    def move(self, x: Tensor, v: Tensor, h: Time) -> Tensor:
        return self.space.retract(x, v, h)

    def observe(self, x: Tensor) -> Tensor:
        return self.space.features(x)

    def settle(self, features: Tensor) -> Tensor:
        return self.space.from_features(features)

    def generator(self, x: Tensor, output: Tensor) -> Tensor:
        return self.space.generator(x, output * (self.unit[0] * self.space.ruler(x)))

    def basis(self, x: Tensor) -> Tensor | None:
        return self.space.horizontal_basis(x)


class InvariantOnHalfPlane(Invariant):
    """The same field and curves, solved in the frame of the section, which is a subgroup here.

    The horizontal element's coordinates grow as e^distance and then cancel, which gives NaN for
    widely spread data. This frame's stay as small as the velocity.
    """

    def __init__(self, space: CosetSpace, noise: str | None) -> None:
        super().__init__(space, noise)
        self.directions = space.dim

    def interpolate(self, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        space = self.space
        x = space.exp(x0, t.unsqueeze(-1) * space.log(x0, x1))
        return x, (space.log(x, x1) - space.log(x, x0)) / (self.unit[0] * space.ruler(x))

    def generator(self, x: Tensor, output: Tensor) -> Tensor:
        return output * self.unit

    def move(self, x: Tensor, v: Tensor, h: Time) -> Tensor:
        """`lift(x) exp(h v) i`, where v is a velocity at i."""
        across, up = v.split(1, -1)
        xi = functional.pad(torch.cat([up / 2, across], -1), (0, 1))
        step = self.space.retract(self.space.origin(x), xi, h)
        return torch.addcmul(functional.pad(x[..., :1], (0, 1)), x[..., 1:], step)

    def frame_divergence(self, v: Tensor) -> Tensor:
        return -v[..., 1]
