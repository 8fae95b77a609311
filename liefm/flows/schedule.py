"""The times at which a flow is trained and solved."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from liefm.checks import check_count

Steps = int | Sequence[float] | Tensor | None  # a number of steps, or their times

MOST_STEPS = 100_000
_ENDPOINT_RESOLUTION = 0.01  # an endpoint's velocity grows toward t = 1, so its steps shrink there


def check_steps(call: str, steps: Any) -> int:
    if (steps := check_count(call, "steps", steps)) > MOST_STEPS:
        raise ValueError(f"{call}: steps must be at most {MOST_STEPS}, got {steps}")
    return steps


def checked_grid(call: str, steps: Any, t0: float, t1: float) -> list[float] | None:
    """The times, if `steps` lists them."""
    if not (isinstance(steps, list | tuple) or getattr(steps, "ndim", 0) == 1):
        return None
    check_steps(call, max(len(steps) - 1, 1))
    times = torch.as_tensor(steps, dtype=torch.float64).tolist()
    onward = all((b - a) * (t1 - t0) > 0 for a, b in pairwise(times))
    if len(times) < 2 or not onward or max(abs(times[0] - t0), abs(times[-1] - t1)) > 1e-6:
        raise ValueError(
            f"{call}: a list of times must lead from {t0:g} to {t1:g}, and never turn back"
        )
    return [t0, *times[1:-1], t1]


def _crowded(u: Tensor, resolution: Tensor) -> Tensor:
    crowded = 1 - resolution * torch.expm1((1 - u) * torch.log1p(1 / resolution))
    return crowded.where(resolution > 0, u)


class Schedule(nn.Module):
    """Times are evenly spaced in `log(1 - t + resolution)`, or in t if `resolution` is 0.

    `resolution` is the data's finest detail beside the noise's width. `distilled` is the number of
    Euler steps that a distilled flow was trained for, or 0.
    """

    resolution: Tensor
    distilled: Tensor

    def __init__(self, resolution: float, endpoint: bool) -> None:
        super().__init__()
        self.endpoint = endpoint
        self.register_buffer("resolution", torch.full((), resolution))
        self.register_buffer("distilled", torch.zeros(()))

    def training_times(self, u: Tensor) -> Tensor:
        """Times for u, which is uniform in [0, 1]."""
        return _crowded(u, self.resolution).clamp(min=0.0)

    def grid(self, steps: int, t0: float = 0.0, t1: float = 1.0) -> list[float]:
        """The solver's times, from exactly t0 to exactly t1."""
        resolution = float(self.resolution)
        if self.endpoint:
            resolution = min(resolution or 1.0, _ENDPOINT_RESOLUTION)
        u0, u1 = (
            1 - math.log1p((1 - t) / resolution) / math.log1p(1 / resolution) if resolution else t
            for t in (t0, t1)
        )
        u = u0 + (u1 - u0) * torch.arange(1, steps, dtype=torch.float64, device="cpu") / steps
        return [t0, *_crowded(u, u.new_tensor(resolution)).tolist(), t1]
