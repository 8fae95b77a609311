"""`fit`: trains a flow on a tensor of points."""

import math
import os
from dataclasses import dataclass

import torch
from torch import Tensor

from liefm.checks import check_choice, check_count, check_tensor
from liefm.flows import distributed
from liefm.flows.checks import checked_points, raise_for_rows
from liefm.flows.conditions import Conditions
from liefm.flows.density import likelihood
from liefm.flows.flow import Flow
from liefm.flows.storage import digest
from liefm.flows.train import adaptation, scales
from liefm.flows.train.checkpoints import Checkpoints
from liefm.flows.train.loop import History, Run
from liefm.flows.train.smoothing import Smoothing, is_shaped, kernel_estimate
from liefm.solvers import SCHEMES

DEFAULT_STEPS = 12_000
_MOST_HELD_OUT = 2048
_VALIDATION_DRAWS = 16_384
_LIKELIHOOD_STEPS = 16


@dataclass(frozen=True)
class _Data:
    """What the network takes: states and framed conditions."""

    states: Tensor
    conditions: Conditions

    def __len__(self) -> int:
        return len(self.states)

    def take(self, rows: Tensor | slice) -> "_Data":
        return _Data(self.states[rows], self.conditions.take(rows))


def _checked(flow: Flow, points: Tensor, conditions: Conditions) -> Tensor:
    check_tensor("fit", "points", points, flow.space.shape)
    if points.dim() != len(flow.space.shape) + 1 or not len(points):
        raise ValueError(
            f"fit: points must have shape {('N', *flow.space.shape)}, N > 0, got {tuple(points.shape)}"
        )
    conditions.check("fit", flow.space, len(points))
    points = checked_points("fit", flow, points.detach(), conditions)
    if "coordinates" in flow.method or "algebra" in flow.method:
        reachable = flow.path.encode(points).flatten(1).isfinite().all(1)
        problem = f'have no logarithm, which method "{flow.method}" needs (use "group")'
        raise_for_rows("fit", reachable, problem)
    return points


def _held_out(count: int, share: float | None) -> int:
    if share is None:
        return min(count // 20, _MOST_HELD_OUT) if count >= 400 else 0
    if not 0 <= share < 1:
        raise ValueError(
            f"fit: validation must be a share in [0, 1) or a tensor of points, got {share}"
        )
    return min(math.ceil(share * count), count - 1)


def _split(data: _Data, count: int, seed: int) -> tuple[_Data, _Data]:
    """What to train on, and `count` points to validate on."""
    order = torch.randperm(len(data), generator=torch.Generator().manual_seed(seed), device="cpu")
    return data.take(order[count:]) if count else data, data.take(order[:count])


def _automatic_smoothing(flow: Flow, conditions: Conditions, count: int, draws: int) -> float:
    """None while each of `count` points is seen under 100 times, and then more as it is seen more.

    Round kernels stay below the kernel estimate's own width, as the network adds a blur of its own.
    Shaped ones take their spreading back, so they can be wider.
    """
    suits = flow.traits.resolution and flow.space.dim <= scales.LOW_DIMENSION
    if not suits or conditions.count is not None or count < 16:
        return 0.0
    strength = min(max(0.45 * math.log10(draws / count / 100), 0.0), 1.0)
    return min(1.7 * strength, 1.3) if is_shaped(flow.space.dim) else strength


@dataclass(frozen=True)
class _Losses:
    flow: Flow
    objective: str
    data: _Data
    held: _Data
    batch_size: int
    smooth: Smoothing | None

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
        draws = _VALIDATION_DRAWS // self.flow.path.copies if self.objective == "matching" else 1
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
    steps, seed = check_count("fit", "steps", steps), check_count("fit", "seed", seed, 0)
    batch_size = check_count("fit", "batch_size", batch_size)
    patience = max(1, steps // 3) if patience is None else check_count("fit", "patience", patience)
    check_choice("fit", "objective", objective, ("matching", "likelihood"))
    if flow.distilled:
        raise ValueError("fit: a distilled flow cannot be trained further: train its teacher")
    if objective == "likelihood":
        likelihood.require_density("fit", flow)
    if isinstance(validation, Tensor) and (context is not None or mask is not None):
        raise ValueError("fit: with a context or mask, validation must be a share of the points")
    if resume and checkpoint is None:
        raise ValueError("fit: resume needs the checkpoint's path")
    rate = flow.traits.learning_rate / (1 if objective == "matching" else 10)
    rate = rate if learning_rate is None else learning_rate
    if not 0 < rate < math.inf or not 0 <= (smoothing or 0) < math.inf:
        raise ValueError("fit: learning_rate must be positive, and smoothing not negative")

    conditions, rounded = Conditions(context, mask), getattr(points, "dtype", None) != torch.float64
    points, others, count = _checked(flow, points, conditions), None, 0
    if isinstance(validation, Tensor):
        others = _checked(flow, validation, Conditions())
    else:
        count = _held_out(len(points), validation)
    world = distributed.join(flow.placement.device)[1]
    if smoothing is None:
        draws = steps * batch_size * world
        smoothing = _automatic_smoothing(flow, conditions, len(points) - count, draws)

    checkpoints = None
    if checkpoint is not None:
        settings = {
            "steps": steps,
            "seed": seed,
            "batch size": batch_size,
            "learning rate": float(rate),
            "objective": objective,
            "smoothing": float(smoothing),
            "patience": patience,
            "data": digest([points, context, mask, validation]),
            "held-out rows": count if others is None else len(others),
        }
        checkpoints = Checkpoints(checkpoint, flow, settings, resume)  # may restore the frame
    if flow.adapted:
        adaptation.require_suitable(flow, points, conditions)
    else:
        adaptation.adapt(flow, points, conditions, rounded)

    data, held = _split(_Data(flow.encode(points), flow.framed(conditions)), count, seed)
    held = held if others is None else _Data(flow.encode(others), Conditions())
    smooth = kernel_estimate(flow, data.states, smoothing) if smoothing else None
    losses = _Losses(flow, objective, data, held, batch_size, smooth)
    run = Run(
        flow, losses.train, steps, rate, seed, losses.validate if len(held) else None, patience
    )
    return run.run("fit", progress, checkpoints.follow(run) if checkpoints else None)
