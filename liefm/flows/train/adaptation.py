"""Fits a flow's frames and its network's waves to data, and tells when they do not suit other data."""

import math

import torch
from torch import Tensor

from liefm.flows.conditions import Conditions
from liefm.flows.field import VectorField
from liefm.flows.train import scales
from liefm.nn.traits import state_reader

_MOST_ROWS, _MOST_NUMBERS = 20_000, 2**22
_TOO_FEW_FOR_WAVES = 30_000  # points. From ten times as many, the waves have their full strength

ADAPT_FIRST = (
    "loss: the flow has not been adapted, and these points are too far out or too tightly clustered "
    "for it. Call flow.adapt(points) on the data before training, or pass frame=False to Flow"
)


def _some(points: Tensor, conditions: Conditions) -> tuple[Tensor, Conditions]:
    """Whole rows, so that rows which are each centred stay so."""
    rows = scales.some_rows(
        len(points), min(_MOST_ROWS, max(256, _MOST_NUMBERS // points[0].numel()))
    )
    return points[rows], conditions.take(rows)


@torch.no_grad()
def adapt(
    field: VectorField, points: Tensor, conditions: Conditions, rounded: bool, rows: float = 0
) -> None:
    """`points` are checked and in float64. `rounded` says that they came as float32 or less.

    `rows` is the size of the data set, if that has more than these points.
    """
    field.framed(conditions.take(slice(1)))  # a context of the wrong size must change nothing
    if not len(points) or (conditions.mask is not None and not conditions.mask.any()):
        raise ValueError("adapt: there are no points to take the frame from")
    rows, (points, conditions) = max(rows, len(points)), _some(points, conditions)
    for frame, part in field.path.framed(field.exact(points), conditions.mask):
        frame.take(part, rounded)
    if field.context_frame and (context := field.context_rows(conditions.context)) is not None:
        field.context_frame.take(context, True)
    field.was_adapted.fill_(1)
    if field.traits.resolution:
        shift, scale = scales.noise_moments(field)
        resolution = scales.detail(field, field.encode(points), conditions.mask, scale)
        field.schedule.resolution.fill_(resolution)
        (reader := state_reader(field.model, field.path.features)).tune(shift, scale, resolution)
        if field._has_default_network and field.space.dim > scales.LOW_DIMENSION:
            # Points lie so far apart here that waves would tell each from the rest.
            reader._damp_waves(min(max(math.log10(rows / _TOO_FEW_FOR_WAVES), 0.0), 1.0))


def suits(field: VectorField, points: Tensor, conditions: Conditions) -> Tensor:
    """Whether the flow's frames suit these points."""
    points = conditions.hide(field.exact(points.detach()), torch.nan)
    return torch.stack([frame.suits(part) for frame, part in field.path.framed(points)]).all()


def require_suitable(field: VectorField, points: Tensor, conditions: Conditions) -> None:
    """For further training of a flow that is adapted already."""
    if not suits(field, *_some(points, conditions)):
        raise ValueError(
            "fit: this flow was adapted to data that lies elsewhere or has another spread, and "
            "would model these points badly. Make a new Flow, or call flow.adapt(points) first"
        )


def require_no_need(field: VectorField, points: Tensor, conditions: Conditions) -> None:
    """Raises if a flow that was never adapted needs to be, for a batch like this one."""
    fine = suits(field, points, conditions)
    if field.context_frame and (context := field.context_rows(conditions.context)) is not None:
        fine = fine & field.context_frame.suits(context.detach(), tight_too=False)
    fine = fine | (field.was_adapted > 0.5).to(fine.device)
    if torch.compiler.is_compiling():
        assert fine, "loss: call flow.adapt(points) on the data before training"
    elif not fine:
        raise ValueError(ADAPT_FIRST)
