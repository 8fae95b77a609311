"""Rectified flow: retraining on a flow's own pairs of noise and sample, and distilling to few steps."""

import copy
import math
from functools import partial

import torch
from torch import Tensor

from liefm.checks import check_count, require_memory
from liefm.flows.conditions import Conditions
from liefm.flows.flow import Flow
from liefm.flows.paths.frame import is_on
from liefm.flows.sample.sampler import Sampler
from liefm.flows.train.loop import Run
from liefm.nn.traits import state_reader
from liefm.solvers import SCHEMES

MOST_DISTILLED_STEPS = 16


def _sampler(flow: Flow, n: int, conditions: Conditions, seed: int) -> Sampler:
    return Sampler(
        flow, math.ceil(n / (conditions.count or 1)), conditions, None, None, seed, "full"
    )


@torch.no_grad()
def straightness(
    flow: Flow,
    n: int = 2048,
    seed: int = 0,
    *,
    context: Tensor | None = None,
    mask: Tensor | None = None,
) -> float:
    """How curved the flow's paths are: 0 if each is one straight line or exponential curve.

    It is the mean squared difference between the velocity along a path and that of the path's
    chord, as a share of the chords' mean square. It is measured on the paths of `sample(n)`.
    """
    flow = flow.sized_for(None, mask)
    sampler = _sampler(flow, check_count("straightness", "n", n), Conditions(context, mask), seed)
    path, times = flow.path, sampler.times
    error = length = 0.0
    with flow.evaluating():
        for start, conditions in sampler.tiles(0, sampler.total):
            states = [start]
            for i in range(len(times) - 1):
                states.append(sampler.advance(states[-1], conditions, times[i : i + 2]))
            for i in range(len(times) - 1):
                dt = times[i + 1] - times[i]
                chord = path.interpolate(start, states[-1], start.new_tensor(times[i]))[1]
                error += dt * float(
                    (path.offset(states[i], states[i + 1]) / dt - chord).square().sum()
                )
                length += dt * float(chord.square().sum())
    return error / length if length else 0.0


def reflow(
    flow: Flow,
    steps: int = 2000,
    seed: int = 0,
    *,
    distill: int | None = None,
    pairs: int | None = None,
    context: Tensor | None = None,
    mask: Tensor | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    progress: bool | None = None,
) -> Flow:
    """A new flow with straighter paths, trained on `pairs` of this one's noises and samples.

    Args:
        flow: The teacher, which is not changed.
        steps: Of the optimiser.
        seed: The same seed repeats the run.
        distill: If k, the new flow is then trained for as many steps again, to reach those samples
            in exactly k Euler steps. It then has no density.
        pairs: How many to draw in all, shared among the rows of context or mask. By default
            100,000, and five times as many for a `GridMLP`.
        context: For a conditional flow, the rows of context to straighten it for.
        mask: On a power, the masks to straighten it for.
        batch_size: As in `fit`.
        learning_rate: As in `fit`.
        progress: As in `fit`.
    """
    traits = flow.traits
    if pairs is None:  # a network that memorises needs more of them, and draws them far faster
        pairs = 500_000 if traits.memorises else 100_000
    batch_size = traits.batch_size if batch_size is None else batch_size
    if learning_rate is None:
        learning_rate = traits.learning_rate if traits.memorises else 2e-3
    steps, pairs = check_count("reflow", "steps", steps), check_count("reflow", "pairs", pairs)
    seed = check_count("reflow", "seed", seed, 0)
    batch_size = check_count("reflow", "batch_size", batch_size)
    distill = distill if distill is None else check_count("reflow", "distill", distill)
    if distill and distill > MOST_DISTILLED_STEPS:
        raise ValueError(f"reflow: distill must be at most {MOST_DISTILLED_STEPS}, got {distill}")
    flow = flow.sized_for(None, mask)
    sampler = _sampler(flow, pairs, Conditions(context, mask), seed)
    shape = (2, sampler.total, flow.path.size)
    require_memory(
        "reflow",
        math.prod(shape) * flow.placement.element_size(),
        flow.placement.device,
        "Use fewer pairs.",
    )
    ends, done = flow.placement.new_empty(shape), 0
    with torch.no_grad(), flow.evaluating():
        for noise, conditions in sampler.tiles(0, sampler.total):
            ends[:, done : (done := done + len(noise))] = torch.stack(
                [noise, sampler.solve(noise, conditions)]
            )

    student = copy.deepcopy(flow)
    reader = state_reader(student.model, flow.path.features)
    if hasattr(reader, "prepare_for_reflow") and not is_on(flow.was_rectified):
        reader.prepare_for_reflow(distill)
    student.schedule.distilled.zero_()
    student.was_rectified.fill_(1)

    def batch() -> tuple[Tensor, Tensor, Conditions]:
        rows = torch.randint(sampler.total, (batch_size,), device=ends.device)
        return ends[0, rows], ends[1, rows], sampler.conditions.take(rows // sampler.per_condition)

    def rectified() -> Tensor:
        x0, x1, conditions = batch()
        return student.errors(x0, x1, student.draw_times(batch_size), conditions).mean()

    def distilled() -> Tensor:
        x0, x1, conditions = batch()
        direction = partial(student.direction, student.call_model, conditions=conditions)
        end = SCHEMES["euler"].solve(direction, student.path.move, x0, times)
        # A distance, not its square, which would put a sample between two modes.
        squares = student.path.offset(end, x1).square().unflatten(-1, (student.path.copies, -1))
        return conditions.average((squares.sum(-1) + 1e-6).sqrt()).mean()

    Run(student, rectified, steps, learning_rate, seed).run("reflow", progress)
    if distill:
        student.schedule.distilled.fill_(distill)
        times = student.grid(distill)
        Run(student, distilled, steps, learning_rate / 2, seed + 1).run("distil", progress)
    return student
