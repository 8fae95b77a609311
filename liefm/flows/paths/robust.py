"""Statistics along the first dimension that a few wild rows cannot move. They skip NaN."""

import torch
from torch import Tensor

# A value is wild beyond this many times the 95th percentile, which for a normal law is 4.9 sigma.
_WILD = 2.5


def quantile(x: Tensor, share: float) -> Tensor:
    """The lower quantile, so that it is always one of the values."""
    last = (~x.isnan()).sum(0, keepdim=True).clamp(min=1) - 1
    return x.sort(0).values.gather(0, (last * share).long())[0]


def reach(sizes: Tensor) -> Tensor:
    """The size beyond which one counts as wild."""
    return _WILD * quantile(sizes, 0.95)


def tame(x: Tensor) -> Tensor:
    """x with NaN in place of its wild values. A column that is nearly always constant has none."""
    deviation = (x - quantile(x, 0.5)).abs()
    limit = reach(deviation)
    return x.where((deviation <= limit) | (limit == 0), torch.nan)


def root_mean_square(x: Tensor, dim: int = 0) -> Tensor:
    return x.square().nanmean(dim).sqrt()


def moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation of all but the wild values."""
    x = tame(x)
    mean = x.nanmean(0)
    return mean, root_mean_square(x - mean)
