"""`fit`: trains a flow on points, or on a data set or loader of them."""

import math
import os
from collections.abc import Callable
from typing import Any

from torch import Tensor

from liefm.checks import check_choice, check_count
from liefm.flows import distributed
from liefm.flows.conditions import Conditions, Context
from liefm.flows.density import likelihood
from liefm.flows.dropout import check_share
from liefm.flows.flow import Flow
from liefm.flows.storage import digest
from liefm.flows.train import adaptation, scales
from liefm.flows.train.checkpoints import Checkpoints, take_saved_network
from liefm.flows.train.loop import History, Run
from liefm.flows.train.objectives import Likelihood, Matching, Validation
from liefm.flows.train.smoothing import is_shaped, kernel_estimate
from liefm.flows.train.sources import InMemory, Source, open_sources
from liefm.nn.traits import Traits

DEFAULT_STEPS = 12_000
_ENCODER_RATE = 1e-3  # what suits liefm's small networks would be too much for most encoders
_MOST_DECAY = 0.1


def _automatic_smoothing(flow: Flow, data: Source, draws: int) -> float:
    """None while each point is seen under about 100 times, and then more as it is seen more.

    Round kernels stay below the kernel estimate's own width where the network adds a blur of its
    own. Shaped ones take their spreading back, so they can be wider.
    """
    suits = flow.traits.resolution and flow.space.dim <= scales.LOW_DIMENSION
    count = data.rows if isinstance(data, InMemory) else None
    if not suits or data.first.conditions.count is not None or not count or count < 16:
        return 0.0
    decades = math.log10(draws / count / 100)
    strength = min(max(decades - 0.15 if flow.traits.memorises else 0.45 * decades, 0.0), 1.0)
    return min(1.7 * strength, 1.3) if is_shaped(flow.space.dim) else strength


def _weight_decay(flow: Flow, data: Source, draws: int) -> float:
    """Where there are too many dimensions to smooth in, this keeps points from being memorised."""
    if not (flow._has_default_network and data.rows and flow.space.dim > scales.LOW_DIMENSION):
        return 0.0
    return _MOST_DECAY * min(draws / data.rows / 400, 1.0)


def _default_rate(flow: Flow, objective: str) -> float:
    rate = flow.traits.learning_rate
    rate = rate if flow.encoder is None else min(rate, _ENCODER_RATE)
    return rate if objective == "matching" else rate / 10


def fit(
    flow: Flow,
    points: Any,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    *,
    context: Context = None,
    mask: Tensor | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    objective: str = "matching",
    times: Any = None,
    context_dropout: float = 0.0,
    validation: Any = None,
    patience: int | None = None,
    smoothing: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool | None = None,
    callback: Callable[[History], object] | None = None,
) -> History:
    """Trains the flow in place, leaves it with averaged weights, and returns the losses.

    Under `torchrun` every process passes the same points, or its own loader.

    Args:
        flow: The flow. If it was never adapted, it first takes the data's frame.
        points: A tensor or NumPy array (N, *shape), a `Dataset`, or a `DataLoader`. An item or a
            batch is points, (points, context), (points, context, mask), or a dict with those keys.
        steps: Of the optimiser.
        seed: The same seed repeats the run.
        context: A tensor, or a tree of them, with a row for each point.
        mask: (N, copies): on a power, the copies that exist.
        batch_size: For each process, by default the one in the network's `traits`. A loader has
            its own.
        learning_rate: By default, the one in the network's `traits`.
        objective: Flow "matching", or maximum "likelihood".
        times: A law on [0, 1] to draw the training times from, such as `torch.distributions.Beta`.
        context_dropout: The share of points that get the null context, which `Guidance` needs.
        validation: A share to hold out, or other data. By default 5%, and at most 2,048 points.
        patience: Training stops once validation has been clearly worse for this many steps. By
            default that is a third of the run.
        smoothing: Scales the kernel noise that keeps few points from being memorised. 0 is none.
        checkpoint: A file to save the run in, every 5 seconds and on Ctrl-C.
        resume: Whether to go on from `checkpoint`, if that exists.
        progress: Whether to show a progress bar. By default it is shown on a terminal.
        callback: Called with the history after each step. Returning True stops the run.

    Example:
        >>> flow = liefm.Flow(sphere)
        >>> len(liefm.fit(flow, sphere.uniform(100), steps=3).losses)
        3
    """
    if not isinstance(flow, Flow):
        raise TypeError(f"fit: flow must be a liefm.Flow, got {type(flow).__name__}")
    steps, seed = check_count("fit", "steps", steps), check_count("fit", "seed", seed, 0)
    if resume:
        if checkpoint is None:
            raise ValueError("fit: resume needs the checkpoint's path")
        take_saved_network(checkpoint, flow)
    # A likelihood or an optimal coupling costs so much a point that a large batch saves nothing.
    is_cheap = objective == "matching" and flow.options["coupling"] != "ot"
    usual = flow.traits.batch_size if is_cheap else Traits.batch_size
    batch_size = check_count("fit", "batch_size", usual if batch_size is None else batch_size)
    patience = max(1, steps // 3) if patience is None else check_count("fit", "patience", patience)
    check_choice("fit", "objective", objective, ("matching", "likelihood"))
    if flow.distilled:
        raise ValueError("fit: a distilled flow cannot be trained further: train its teacher")
    if objective == "likelihood":
        likelihood.require_density("fit", flow)
        if times is not None:
            raise ValueError('fit: objective="likelihood" draws no times')
    if callback is not None and not callable(callback):
        raise TypeError(f"fit: callback must be callable, got {type(callback).__name__}")
    rate = _default_rate(flow, objective) if learning_rate is None else learning_rate
    if not 0 < rate < math.inf or not 0 <= (smoothing or 0) < math.inf:
        raise ValueError("fit: learning_rate must be positive, and smoothing not negative")
    goal = Matching(times) if objective == "matching" else Likelihood()

    data, held = open_sources(flow, points, Conditions(context, mask), validation, batch_size, seed)
    check_share("fit", context_dropout, data.has_context)
    draws = steps * batch_size * distributed.join(flow.placement.device)[1]
    if smoothing is None:
        smoothing = _automatic_smoothing(flow, data, draws)
    elif smoothing and not isinstance(data, InMemory):
        raise ValueError("fit: smoothing needs all the points, as a tensor or an array")

    checkpoints = None
    if checkpoint is not None:
        settings = {
            "steps": steps,
            "seed": seed,
            "batch size": batch_size,
            "learning rate": float(rate),
            "objective": objective,
            "times": goal.describe(),
            "context dropout": float(context_dropout),
            "smoothing": float(smoothing),
            "patience": patience,
            "data": digest([source.fingerprint() for source in (data, held) if source]),
            "held-out rows": held.rows if held else 0,
        }
        checkpoints = Checkpoints(checkpoint, flow, settings, resume)  # may restore the frame
    first, sized = data.first, flow.sized_for(data.first.points)
    if flow.adapted:
        adaptation.require_suitable(sized, first.points, first.conditions)
    else:
        adaptation.adapt(sized, first.points, first.conditions, data.rounded, data.rows or math.inf)
    if smoothing and isinstance(data, InMemory):
        data.smoothing = kernel_estimate(sized, data.states.states, smoothing)

    def loss() -> Tensor:
        return goal.loss(data.draw(), context_dropout)

    validate = Validation(goal, held, batch_size) if held else None
    run = Run(flow, loss, steps, rate, seed, validate, patience, _weight_decay(flow, data, draws))
    return run.run("fit", progress, checkpoints.follow(run) if checkpoints else None, callback)
