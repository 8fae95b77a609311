"""The paper's three methods, which flow along straight lines in a standardised vector space."""

import math
from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from liefm.flows.method import Method, spread, too_thin
from liefm.flows.solvers import add_scaled
from liefm.geometry.base import HomogeneousSpace, Space, Time, normal_log_prob


class Straight(Method):
    """Straight lines in R^n itself."""

    name = "coordinates"
    shift: Tensor
    scale: Tensor

    def __init__(self, space: Space, size: int) -> None:
        super().__init__(space)
        self.size = self.outputs = self.directions = self.draws = size
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def to_vector(self, points: Tensor) -> Tensor:
        return points

    def from_vector(self, v: Tensor) -> Tensor:
        return v

    def adapt(self, points: Tensor) -> None:
        v = self.to_vector(points).reshape(-1, self.size).double()
        shift = v.nanmean(0)
        scale = spread(v - shift, 0)
        # A constant entry keeps a typical scale, so the network must really learn to hold it.
        varies = scale > 1e-6 * shift.abs().clamp(min=float(scale.max()))
        self.shift.copy_(shift)
        self.scale.copy_(scale.where(varies, scale[varies].mean() if varies.any() else 1e-3))

    def encode(self, points: Tensor) -> Tensor:
        return (self.to_vector(points) - self.shift) / self.scale

    def unscaled(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.shift, x, self.scale)

    def decode(self, x: Tensor) -> Tensor:
        return self.from_vector(self.unscaled(x))

    def noise(self, z: Tensor) -> Tensor:
        return z

    def noise_log_prob(self, x: Tensor) -> Tensor:
        return normal_log_prob(x, x.new_ones(())) - self.scale.log().sum()

    def interpolate(self, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        return add_scaled(x0, x1 - x0, t.unsqueeze(-1)), x1 - x0

    def move(self, x: Tensor, v: Tensor, h: Time) -> Tensor:
        return add_scaled(x, v, h)


class Lifted(Straight):
    """Points are lifted to the group, and then written as a vector."""

    space: HomogeneousSpace

    @abstractmethod
    def flatten(self, g: Tensor) -> Tensor: ...

    @abstractmethod
    def matrix(self, v: Tensor) -> Tensor:
        """The matrix that v stands for, before anything puts it on the group."""

    def element(self, v: Tensor) -> Tensor:
        return self.matrix(v)

    def to_vector(self, points: Tensor) -> Tensor:
        return self.flatten(self.space.lift(points))

    def from_vector(self, v: Tensor) -> Tensor:
        return self.space.project(self.element(v))

    def why_no_density(self) -> str | None:
        return too_thin(self.name, self.space)


class Ambient(Lifted):
    """The matrix's entries. The flow leaves the group, and samples are put back on it."""

    name = "ambient"

    def __init__(self, space: HomogeneousSpace) -> None:
        super().__init__(space, math.prod(space.group.shape))

    def flatten(self, g: Tensor) -> Tensor:
        return g.flatten(-2)

    def matrix(self, v: Tensor) -> Tensor:
        return v.unflatten(-1, self.space.group.shape)

    def element(self, v: Tensor) -> Tensor:
        return self.space.group.normalize(self.matrix(v))


class Algebra(Lifted):
    """The logarithm as a matrix. The flow leaves the algebra, and samples are put back in it."""

    name = "algebra"

    def __init__(self, space: HomogeneousSpace) -> None:
        super().__init__(space, math.prod(space.group.shape))

    def flatten(self, g: Tensor) -> Tensor:
        return self.space.group.hat(self.space.group.log(g)).flatten(-2)

    def matrix(self, v: Tensor) -> Tensor:
        return torch.linalg.matrix_exp(v.unflatten(-1, self.space.group.shape))

    def element(self, v: Tensor) -> Tensor:
        group = self.space.group
        return group.exp(group.vee(v.unflatten(-1, group.shape)))


class Coordinates(Lifted):
    """The logarithm's coordinates."""

    wraps = True

    def __init__(self, space: HomogeneousSpace) -> None:
        super().__init__(space, space.group.dim)

    def flatten(self, g: Tensor) -> Tensor:
        return self.space.group.log(g)

    def matrix(self, v: Tensor) -> Tensor:
        return self.space.group.exp(v)

    def why_no_density(self) -> str | None:
        return None if self.space is self.space.group else super().why_no_density()

    def point_log_prob(self, state_log_prob: Callable[[Tensor], Tensor], points: Tensor) -> Tensor:
        # The data lies within a half turn, and one more turn each way reaches to three.
        return self.space.wrapped_log_prob(
            lambda v: state_log_prob((v - self.shift) / self.scale), points, turns=1
        )
