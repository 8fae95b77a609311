"""The path of one angle of a torus."""

import torch
from torch import Tensor

from liefm.flows.paths.around import Around
from liefm.geometry import so2


class AnglePath(Around):
    """A path on SO(2) whose points are angles.

    Where the state is a rotation matrix, the network reads its first column: the cosine and the sine.
    """

    @property
    def features(self) -> int:
        return 2 if self.states_are_points() else self.size

    def inward(self, points: Tensor) -> Tensor:
        angles = self.space.normalize(points)  # many turns are too much for `exp`
        return so2.exp(angles.unsqueeze(-1))

    def outward(self, points: Tensor) -> Tensor:
        return so2.log(points).squeeze(-1)

    def tidy(self, points: Tensor) -> Tensor:
        return self.space.normalize(points)

    def observe(self, x: Tensor) -> Tensor:
        return x[..., ::2] if self.states_are_points() else x

    def settle(self, features: Tensor) -> Tensor:
        if not self.states_are_points():
            return features
        cos, sin = features.unbind(-1)
        return self.inner.settle(torch.stack([cos, -sin, sin, cos], -1))
