"""A path that is travelled at a changing speed."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from liefm.flows.paths.around import Around
from liefm.flows.paths.base import Path

_FASTEST = 8  # beyond it, the default steps toward a predicted endpoint would be unstable


def _checked_function(warp: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    progress = warp(torch.linspace(0, 1, 65, dtype=torch.float64, device="cpu"))
    ends = abs(progress[0]) < 1e-4 and abs(progress[-1] - 1) < 1e-4
    if not (ends and (progress.diff() > 0).all()):
        raise ValueError("Flow: a warp must rise from 0 at t = 0 to 1 at t = 1")
    return warp


class Warped(Around):
    """At time t it has come `warp(t)` of the way. A number c stands for `1 - (1 - t)^c`."""

    def __init__(self, inner: Path, warp: Any) -> None:
        super().__init__(inner.space, inner)
        if not callable(warp) and not (isinstance(warp, Real) and 1 <= float(warp) <= _FASTEST):
            raise ValueError(
                f"Flow: a warp must be a number from 1 to {_FASTEST}, or a function of t, got {warp!r}"
            )
        self.warp = _checked_function(warp) if callable(warp) else float(warp)

    def _pace(self, left: Tensor) -> tuple[Tensor, Tensor]:
        """The share of the way that remains when `left` of the time does, and the speed."""
        if isinstance(self.warp, float):
            return left**self.warp, self.warp * left ** (self.warp - 1)
        t = self.frames()[0].exact(left).neg().add(1)
        progress, speed = torch.func.jvp(self.warp, (t,), (torch.ones_like(t),))[:2]
        return (1 - progress).to(left.dtype).to(left.device), speed.to(left.dtype).to(left.device)

    def interpolate(self, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        share, speed = self._pace(1 - t)
        x, target = self.inner.interpolate(x0, x1, 1 - share)
        return x, target * speed.unsqueeze(-1)

    def remaining(self, left: Tensor) -> Tensor:
        share, speed = self._pace(left)
        return torch.stack([share, share / speed.clamp(min=1e-30)]).unsqueeze(-1)
