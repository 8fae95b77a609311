"""The methods that flow along straight lines in a standardised vector space."""

from collections.abc import Callable

import torch
from torch import Tensor

from liefm.flows.paths.base import Path, too_thin
from liefm.flows.paths.charts import chart_for
from liefm.flows.paths.frame import Frame, Freedom
from liefm.flows.paths.space_frames import LiftedFrame, NormalFrame
from liefm.flows.paths.wrapping import normal_log_prob, too_many_logarithms, wrapped_log_prob
from liefm.geometry.base import Group, HomogeneousSpace, Space, Time
from liefm.geometry.matrix import MatrixGroup
from liefm.geometry.poses import Motions
from liefm.solvers import add_scaled


class Straight(Path):
    """Straight lines in R^n itself."""

    name = "coordinates"

    def __init__(self, space: Space, frame: Frame) -> None:
        super().__init__(space)
        self.frame = frame
        self.size = self.outputs = self.directions = self.normals = frame.size

    def noise(self, z: Tensor) -> Tensor:
        return z

    def noise_log_prob(self, x: Tensor) -> Tensor:
        return normal_log_prob(x, x.new_ones(()))

    def interpolate(self, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        return add_scaled(x0, x1 - x0, t.unsqueeze(-1)), x1 - x0

    def move(self, x: Tensor, v: Tensor, h: Time) -> Tensor:
        return add_scaled(x, v, h)


class InNormalCoordinates(Straight):
    """For a space of negative curvature, which is R^dim in normal coordinates about any point."""

    name = "invariant"

    def __init__(self, space: HomogeneousSpace, freedom: Freedom) -> None:
        super().__init__(space, NormalFrame(space, freedom))


class Lifted(Straight):
    """The paper's three methods: points are lifted to the group, and then written as a vector."""

    space: HomogeneousSpace
    frame: LiftedFrame

    def __init__(self, space: HomogeneousSpace, freedom: Freedom) -> None:
        blocks = self.blocks(space.group)
        super().__init__(space, LiftedFrame(space, freedom, blocks, self.flatten, self.element))

    @staticmethod
    def blocks(group: Group) -> tuple[int, ...]:
        """A number for each entry of the vector, the same for those that a rotation mixes."""
        n = group.shape[0]
        if not isinstance(group, Motions):
            return (0,) * n * n
        return ((0,) * (n - 1) + (1,)) * (n - 1) + (2,) * n

    @staticmethod
    def flatten(group: Group, g: Tensor) -> Tensor:
        raise NotImplementedError

    @staticmethod
    def element(group: Group, v: Tensor) -> Tensor:
        raise NotImplementedError

    def matrix(self, v: Tensor) -> Tensor:
        """The matrix that v stands for, before anything puts it on the group."""
        return self.element(self.space.group, v)

    def states_are_points(self) -> bool:
        return False

    def why_no_density(self) -> str | None:
        return too_thin(self.name, self.space)


class Ambient(Lifted):
    """The matrix's entries. The flow leaves the group, and samples are put back on it."""

    name = "ambient"

    @staticmethod
    def flatten(group: Group, g: Tensor) -> Tensor:
        return g.flatten(-2)

    @staticmethod
    def element(group: Group, v: Tensor) -> Tensor:
        return group.normalize(v.unflatten(-1, group.shape))

    def matrix(self, v: Tensor) -> Tensor:
        return v.unflatten(-1, self.space.group.shape)


class Algebra(Lifted):
    """The logarithm as a matrix. The flow leaves the algebra, and samples are put back in it."""

    name = "algebra"

    @staticmethod
    def flatten(group: Group, g: Tensor) -> Tensor:
        return group.hat(group.log(g)).flatten(-2)

    @staticmethod
    def element(group: Group, v: Tensor) -> Tensor:
        return group.exp(group.vee(v.unflatten(-1, group.shape)))

    def matrix(self, v: Tensor) -> Tensor:
        return torch.linalg.matrix_exp(v.unflatten(-1, self.space.group.shape))


class Coordinates(Lifted):
    """The logarithm's coordinates."""

    wraps = True

    @staticmethod
    def blocks(group: Group) -> tuple[int, ...]:
        return chart_for(group).blocks() if isinstance(group, Motions) else (0,) * group.dim

    @staticmethod
    def flatten(group: Group, g: Tensor) -> Tensor:
        return group.log(g)

    @staticmethod
    def element(group: Group, v: Tensor) -> Tensor:
        return group.exp(v)

    def why_no_density(self) -> str | None:
        if isinstance(self.space, MatrixGroup) and self.space.compact:
            return too_many_logarithms(self.space)
        return None if self.space is self.space.group else super().why_no_density()

    def wrapped_log_prob(
        self, state_log_prob: Callable[[Tensor], Tensor], points: Tensor
    ) -> Tensor:
        frame = self.frame

        def log_prob(v: Tensor) -> Tensor:
            return frame.exact(state_log_prob(frame.standardise(v))) + frame.log_determinant(v)

        # The data lies within a half turn, and one more turn each way reaches to three.
        return wrapped_log_prob(self.space, log_prob, frame.anchored(self.inward(points)), turns=1)
