"""`fit`: trains a flow on a tensor of points."""

import math
import os
from dataclasses import dataclass

import torch
from torch import Tensor

from liefm.flows import distributed, likelihood, scales
from liefm.flows.checkpoints import Checkpoints, digest
from liefm.flows.checks import checked_points, raise_for_rows
from liefm.flows.conditions import Conditions
from liefm.flows.field import check_choice
from liefm.flows.flow import Flow
from liefm.flows.networks import FourierMLP
from liefm.flows.optimiser import History, Run, default_rate
from liefm.flows.solvers import SCHEMES
from liefm.kernels.operands import check_count, check_tensor

DEFAULT_STEPS = 12_000
_MOST_HELD_OUT = 2048
_VALIDATION_DRAWS = 16_384
_LIKELIHOOD_STEPS = 16


@dataclass(frozen=True)
class _Data:
    points: Tensor
    states: Tensor
    conditions: Conditions

    def __len__(self) -> int:
        return len(self.points)

    def take(self, rows: Tensor | slice) -> "_Data":
        return _Data(self.points[rows], self.states[rows], self.conditions.take(rows))


def _checked(flow: Flow, points: Tensor, conditions: Conditions) -> tuple[Tensor, Conditions]:
    check_tensor("fit", "points", points, flow.space.shape)
    if points.dim() != len(flow.space.shape) + 1 or not len(points):
        raise ValueError(
            f"fit: points must have shape {('N', *flow.space.shape)}, N > 0, got {tuple(points.shape)}"
        )
    conditions = conditions.check("fit", flow.space, len(points)).to(flow.like)
    points = checked_points("fit", flow, points.detach(), conditions)
    reachable = flow.path.encode(points).flatten(1).isfinite().all(1)
    raise_for_rows(
        "fit", reachable, f'have no logarithm, which method "{flow.method}" needs (use "group")'
    )
    return points, conditions


def _split(
    flow: Flow, data: _Data, validation: float | Tensor | None, seed: int
) -> tuple[_Data, _Data]:
    """What to train on, and what to validate on."""
    if isinstance(validation, Tensor):
        others, conditions = _checked(flow, validation, Conditions())
        return data, _Data(others, flow.path.encode(others), conditions)
    if validation is None:
        count = min(len(data) // 20, _MOST_HELD_OUT) if len(data) >= 400 else 0
    elif 0 <= validation < 1:
        count = min(math.ceil(validation * len(data)), len(data) - 1)
    else:
        raise ValueError(
            f"fit: validation must be a share in [0, 1) or a tensor of points, got {validation}"
        )
    order = torch.randperm(len(data), generator=torch.Generator().manual_seed(seed), device="cpu")
    return data.take(order[count:]) if count else data, data.take(order[:count])


def _automatic_smoothing(flow: Flow, data: _Data, epochs: float) -> float:
    """None while each point is seen under 100 times, and then more as it is seen more often.

    It stays below the kernel estimate's own width, as the network adds a blur of its own.
    """
    suits = isinstance(flow.model, FourierMLP) and flow.space.dim <= scales.LOW_DIMENSION
    if not suits or data.conditions.count is not None or len(data) < 16:
        return 0.0
    return min(max(0.45 * math.log10(epochs / 100), 0.0), 1.0)


@dataclass(frozen=True)
class _Losses:
    flow: Flow
    objective: str
    data: _Data
    held: _Data
    batch_size: int
    smooth: scales.Smoothing | None

    def _errors(self, states: Tensor, conditions: Conditions) -> Tensor:
        if self.objective == "matching":
            return self.flow.matching_errors(states, conditions)
        points = self.flow.path.decode(states)
        return -likelihood.log_prob(
            self.flow, points, conditions, 1, SCHEMES["rk4"], _LIKELIHOOD_STEPS, None
        )

    def train(self) -> Tensor:
        rows = torch.randint(len(self.data), (self.batch_size,), device=self.data.states.device)
        states = self.data.states[rows]
        states = self.smooth(self.flow, states, rows) if self.smooth else states
        return self._errors(states, self.data.conditions.take(rows)).mean()

    def validate(self) -> Tensor:
        """One loss for each held-out point. The matching loss is noisy, so it is averaged."""
        draws = (
            _VALIDATION_DRAWS // math.prod(self.flow.copies) if self.objective == "matching" else 1
        )
        repeats = max(1, draws // len(self.held))
        rows = torch.arange(len(self.held)).repeat(repeats)
        tiles = map(self.held.take, rows.split(max(self.batch_size, 64)))
        errors = [self._errors(tile.states, tile.conditions) for tile in tiles]
        return torch.cat(errors).view(repeats, -1).mean(0)


def fit(
    flow: Flow,
    points: Tensor,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    *,
    context: Tensor | None = None,
    mask: Tensor | None = None,
    batch_size: int = 1024,
    learning_rate: float | None = None,
    objective: str = "matching",
    validation: float | Tensor | None = None,
    patience: int | None = None,
    smoothing: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool | None = None,
) -> History:
    """Trains the flow in place, by flow "matching" or by maximum "likelihood".

    `validation` is a share to hold out (by default 5%, at most 2,048 points) or a tensor of other
    points. Training stops once it has been clearly worse for `patience` steps (by default a third
    of the run). `smoothing` scales the kernel noise that keeps a small data set from being
    memorised; 0 turns it off. Under `torchrun` every process passes the same points, and
    `batch_size` is for each.
    """
    if not isinstance(flow, Flow):
        raise TypeError(f"fit: flow must be a liefm.Flow, got {type(flow).__name__}")
    for name, count, least in (
        ("steps", steps, 1),
        ("batch_size", batch_size, 1),
        ("seed", seed, 0),
    ):
        check_count("fit", name, count, least)
    check_choice("fit", "objective", objective, ("matching", "likelihood"))
    if flow.distilled:
        raise ValueError("fit: a distilled flow cannot be trained further: train its teacher")
    if objective == "likelihood":
        likelihood.require_density("fit", flow)
    if isinstance(validation, Tensor) and (context is not None or mask is not None):
        raise ValueError("fit: with a context or mask, validation must be a share of the points")
    if resume and checkpoint is None:
        raise ValueError("fit: resume needs the checkpoint's path")
    rate = default_rate(flow) / (1 if objective == "matching" else 10)
    rate = rate if learning_rate is None else learning_rate
    if not 0 < rate < math.inf or not 0 <= (smoothing or 0) < math.inf:
        raise ValueError("fit: learning_rate must be positive, and smoothing not negative")

    points, conditions = _checked(flow, points, Conditions(context, mask))
    if not flow.adapted:
        scales.adapt(flow, points, conditions)
    world = distributed.join(flow.like.device)[1]
    data, held = _split(flow, _Data(points, flow.path.encode(points), conditions), validation, seed)
    if smoothing is None:
        smoothing = _automatic_smoothing(flow, data, steps * batch_size * world / len(data))
    smooth = scales.smoothing(flow, data.states, smoothing) if smoothing else None

    losses = _Losses(flow, objective, data, held, batch_size, smooth)
    patience = max(1, steps // 3) if patience is None else check_count("fit", "patience", patience)
    run = Run(
        flow, losses.train, steps, rate, seed, losses.validate if len(held) else None, patience
    )
    save = None
    if checkpoint is not None:
        settings = {
            "steps": steps,
            "seed": seed,
            "batch size": batch_size,
            "learning rate": rate,
            "objective": objective,
            "smoothing": smoothing,
            "patience": patience,
            "data": digest([points, context, mask, validation]),
            "held-out rows": len(held),
        }
        save = Checkpoints(checkpoint, flow, run, settings, resume)
    return run.run("fit", progress, save)
