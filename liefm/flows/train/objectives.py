"""What `fit` minimises, and how it scores held-out points."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from liefm.flows.density import likelihood
from liefm.flows.dropout import dropped
from liefm.flows.laws import trial_samples
from liefm.flows.train.coupling import paired_noise
from liefm.flows.train.sources import Source, States
from liefm.solvers import SCHEMES

_LIKELIHOOD_STEPS = 16
_VALIDATION_DRAWS = 16_384


class Objective(ABC):
    @abstractmethod
    def errors(self, batch: States) -> Tensor:
        """One loss a point. The batch's context has been through the encoder."""

    def repeats(self, rows: int, copies: int) -> int:
        """How many times to score each of that many held-out points."""
        return 1

    def describe(self) -> str | None:
        """Tells its settings from others, for a run that is resumed."""
        return None

    def loss(self, batch: States, context_dropout: float) -> Tensor:
        conditions = dropped(batch.flow, batch.flow.encoded(batch.conditions), context_dropout)
        return self.errors(replace(batch, conditions=conditions)).mean()


class Matching(Objective):
    """Flow matching, at times from the user's law or else the flow's schedule."""

    def __init__(self, times: Any) -> None:
        self.times = times
        if times is not None:
            t = trial_samples("fit", "times", times, 4096)
            if t.numel() != len(t) or not ((t >= 0) & (t <= 1)).all():
                raise ValueError("fit: times must be a law of single numbers in [0, 1]")

    def describe(self) -> str | None:
        if self.times is None:
            return None
        return f"a law with mean {trial_samples('fit', 'times', self.times, 4096).mean():.3f}"

    def repeats(self, rows: int, copies: int) -> int:
        return max(1, _VALIDATION_DRAWS // copies // rows)  # the loss is noisy, so it is averaged

    def errors(self, batch: States) -> Tensor:
        flow, rows = batch.flow, len(batch)
        x0 = paired_noise(flow, batch.states, batch.conditions)
        if self.times is None:
            t = flow.draw_times(rows)
        else:
            t = flow.rounded(self.times.sample((rows,)).view(rows))
        if not batch.kernels or batch.conditions.mask is not None:
            return flow.errors(x0, batch.states, t, batch.conditions)
        x, target = batch.kernels.steadied(flow.path, x0, batch.states, t)
        return (flow.output(flow.call_model, x, t, batch.conditions) - target).square().mean(-1)


class Likelihood(Objective):
    """Maximum likelihood, as a continuous normalizing flow."""

    def errors(self, batch: States) -> Tensor:
        points = batch.flow.path.decode(batch.states)
        return -likelihood.log_prob(
            batch.flow, points, batch.conditions, 1, SCHEMES["rk4"], _LIKELIHOOD_STEPS, None
        )


@dataclass(frozen=True)
class Validation:
    """Gives one loss for each held-out point."""

    objective: Objective
    held: Source
    batch_size: int

    def __call__(self) -> Tensor:
        return torch.cat([self._scores(batch) for batch in self.held.everything()])

    def _scores(self, batch: States) -> Tensor:
        batch = replace(batch, conditions=batch.flow.encoded(batch.conditions))
        rows = self.held.rows or len(self.held.first)
        repeats = self.objective.repeats(rows, batch.flow.path.copies)
        order = torch.arange(len(batch), device=batch.states.device).repeat(repeats)
        tiles = order.split(max(self.batch_size, 64))
        errors = [self.objective.errors(batch.take(tile)) for tile in tiles]
        return torch.cat(errors).view(repeats, -1).mean(0)
