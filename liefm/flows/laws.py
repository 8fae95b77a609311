"""Probability laws that users give to a flow: anything with `sample(shape)`, and perhaps `log_prob`."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from liefm.flows.randomness import seeded
from liefm.geometry import so3

_TURNS = 8  # each way; at the widest sigma the next would add 1e-11
_UNIFORM_FROM = 7.0  # beyond this sigma, IGSO(3) is uniform to float64 precision


class IGSO3(Distribution):
    """The heat kernel on SO(3) about the identity, as a law to use as a flow's `noise`.

    Its samples are those of `so3.igso3`, and its density is against the measure of total 8 pi^2.

    Args:
        sigma: The spread of each coordinate of the logarithm, while that is small.

    Attributes:
        sigma: As given.

    Example:
        >>> flow = liefm.Flow(so3, noise=liefm.IGSO3(1.5))
        >>> flow.noise(4, seed=0).shape
        torch.Size([4, 3, 3])
    """

    arg_constraints = {}

    def __init__(self, sigma: float) -> None:
        self.sigma = float(sigma)
        if not 0 < self.sigma < math.inf:
            raise ValueError(f"IGSO3: sigma must be positive and finite, got {sigma}")
        super().__init__(event_shape=torch.Size(so3.shape), validate_args=False)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """(*sample_shape, 3, 3) rotations, from torch's global generator."""
        return so3.igso3(self.sigma, tuple(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        """The log-density of (..., 3, 3) rotations."""
        variance = min(self.sigma, _UNIFORM_FROM) ** 2
        square = so3.log(value).double().square().sum(-1, keepdim=True)
        # A normal law in the angle, wrapped with alternating signs. The sum is 0 / 0 at the identity.
        angle = square.clamp(min=1e-10).sqrt()
        k = torch.arange(-_TURNS, _TURNS + 1, device=value.device)
        turned = angle + 2 * math.pi * k.double()
        terms = (1 - 2 * (k % 2)) * turned * ((angle**2 - turned**2) / (2 * variance)).exp()
        wrapped = terms.sum(-1, keepdim=True) / (2 * (angle / 2).sin())
        constant = variance / 8 - 1.5 * math.log(2 * math.pi * variance)
        return (constant - square / (2 * variance) + wrapped.log())[..., 0].to(value.dtype)


class Rows:
    """The law of a row picked at random from a data set. It has no density."""

    def __init__(self, points: Tensor) -> None:
        if not points.dim() or not len(points):
            raise ValueError("Flow: a data set as the noise needs at least one row")
        self.points = points.detach()

    def sample(self, sample_shape: Sequence[int]) -> Tensor:
        rows = torch.randint(len(self.points), tuple(sample_shape), device=self.points.device)
        return self.points[rows]


def trial_samples(call: str, name: str, law: Any, count: int) -> Tensor:
    """The same few samples at each call, to check and measure a law by."""
    if not callable(getattr(law, "sample", None)):
        raise TypeError(f"{call}: {name} must be a law with a method `sample`, got {law!r}")
    with seeded(torch.device("cpu"), 0):
        samples = law.sample((count,))
    if not isinstance(samples, Tensor) or samples.shape[:1] != (count,):
        raise TypeError(f"{call}: {name}.sample((n,)) must give a tensor with n rows")
    return samples.detach()


def log_prob_anywhere(law: Any, x: Tensor) -> Tensor:
    """`law.log_prob(x)`, but -inf outside a bounded law's support, where torch would raise."""
    if not isinstance(law, Distribution) or type(law).support is Distribution.support:
        return law.log_prob(x)
    inside = law.support.check(x)  # type: ignore[union-attr]
    if inside.all():
        return law.log_prob(x)
    with seeded(x.device, 0):
        stand_in = law.sample()
    by_entry = inside[(..., *[None] * len(law.event_shape))]
    return law.log_prob(x.where(by_entry, stand_in)).where(inside, -torch.inf)
