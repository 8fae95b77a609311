"""A path that starts from the user's own law."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from liefm.flows.laws import log_prob_anywhere, trial_samples
from liefm.flows.paths.around import Around
from liefm.flows.paths.base import Path
from liefm.flows.paths.frame import Frame
from liefm.geometry.base import ROUNDED, Space


class GivenNoise(Around):
    """The law's samples are points in the data's own units.

    On a Euclidean space, a law of single numbers serves for each coordinate.
    """

    def __init__(self, space: Space, inner: Path, law: Any) -> None:
        super().__init__(space, inner)
        self.law = law
        shape = tuple(trial_samples("Flow", "noise", law, 1).shape[1:])
        self._repeat = space.shape if not shape and len(space.shape) == 1 else ()
        if self._repeat + shape != space.shape:
            raise ValueError(
                f"Flow: the noise's samples have shape {shape}, "
                f"and a point of {space.name} has {space.shape}"
            )
        count = min(max(2**20 // math.prod(space.shape), 64), 4096)
        samples = trial_samples("Flow", "noise", law, count * math.prod(self._repeat))
        self._trial = samples.reshape(count, *space.shape)
        if not space.contains(self._trial, ROUNDED).all():
            raise ValueError(f"Flow: the noise's samples are not all points of {space.name}")

    def framed(self, points: Tensor, mask: Tensor | None = None) -> Iterator[tuple[Frame, Tensor]]:
        """The frame covers the noise as well as the data, so that the curves between them are straight."""
        count = points.numel() // math.prod(self.space.shape)
        noise = self._trial[torch.arange(count, device="cpu") % len(self._trial)]
        both = torch.cat([points, self.tidy(noise.to(points)).view(points.shape)])
        return self.inner.framed(both, mask if mask is None else mask.repeat(2, 1))

    def start(self, z: Tensor) -> Tensor:
        points = self.frames()[0].exact(self.law.sample((*z.shape[:-1], *self._repeat)).detach())
        return self.encode(self.tidy(points)).to(z.dtype).to(z.device)

    def start_log_prob(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is not None:
            raise ValueError("log_prob: with a mask, the noise must be a law of one copy")
        points = self.decode(x)
        values = log_prob_anywhere(self.law, points.to(self._trial)).to(points)
        values = values.reshape(*x.shape[:-1], -1).sum(-1) - self.log_jacobian(points)
        return values.to(x.dtype).to(x.device)

    def why_no_density(self) -> str | None:
        if not hasattr(self.law, "log_prob"):
            return "the flow's noise has no `log_prob`, so the flow has no density"
        if self.wraps:
            return 'with noise of your own, method "coordinates" has no density: use method="group"'
        return super().why_no_density()
