"""A `torch.distributions` distribution on a group or space, from one on its coordinates."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent

from liefm.checks import check_count
from liefm.flows.checks import raise_for_rows
from liefm.flows.laws import log_prob_anywhere
from liefm.flows.paths.wrapping import wrapped_log_prob
from liefm.geometry.base import ROUNDED, HomogeneousSpace


class Pushforward(Distribution):
    """The law of `exp(v)` on a group or space, for coordinates v from another law.

    It is a `torch.distributions.Distribution` of points (..., *space.shape). Its density includes
    the Jacobian of `exp`, and adds up all the coordinates that name one point.

    Args:
        base: The law of v, with `space.dim` coordinates.
        space: A group, or a homogeneous space, where `exp` is taken at the base point.
        turns: How many full turns each way that sum covers.

    Example:
        >>> law = liefm.Pushforward(torch.distributions.Normal(torch.zeros(3), 1.5), so3)
        >>> law.log_prob(law.sample((100,))).shape
        torch.Size([100])
    """

    arg_constraints = {}

    def __init__(self, base: Distribution, space: HomogeneousSpace, turns: int = 3) -> None:
        if not isinstance(space, HomogeneousSpace):
            raise TypeError(f"Pushforward: space must be a group or a quotient, got {space!r}")
        if not base.event_shape and base.batch_shape[-1:] == (space.dim,):
            base = Independent(base, 1)
        if base.event_shape != (space.dim,):
            raise ValueError(
                f"Pushforward: {space.name} has {space.dim} coordinates, "
                f"but base has events of shape {tuple(base.event_shape)}"
            )
        self.base, self.space, self.turns = (
            base,
            space,
            check_count("Pushforward", "turns", turns, 0),
        )
        self.has_rsample = base.has_rsample
        super().__init__(base.batch_shape, torch.Size(space.shape), validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> "Pushforward":
        return Pushforward(self.base.expand(torch.Size(batch_shape)), self.space, self.turns)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.space.from_coordinates(self.base.sample(torch.Size(sample_shape)))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.space.from_coordinates(self.base.rsample(torch.Size(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        on_space = self.space.contains(value, ROUNDED)
        raise_for_rows("Pushforward.log_prob", on_space, f"are not points of {self.space.name}")
        batch = torch.broadcast_shapes(on_space.shape, self.batch_shape)
        return wrapped_log_prob(
            self.space,
            partial(log_prob_anywhere, self.base),
            value.expand(batch + self.event_shape),
            self.turns,
        )
