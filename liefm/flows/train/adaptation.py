"""Fits a flow's frames and its network's waves to data, and tells when they do not suit other data."""

from collections.abc import Iterator

import torch
from torch import Tensor

from liefm.flows.conditions import Conditions
from liefm.flows.field import VectorField
from liefm.flows.paths.frame import Frame
from liefm.flows.train import scales
from liefm.nn.networks import FourierMLP

_MOST_ROWS, _MOST_NUMBERS = 20_000, 2**22
_FEWEST_ROWS = 32  # a copy that is seen less often is measured on all the copies' points

ADAPT_FIRST = (
    "loss: the flow has not been adapted, and these points are too far out or too tightly clustered "
    "for it. Call flow.adapt(points) on the data before training, or pass frame=False to Flow"
)


def _present(field: VectorField, points: Tensor, mask: Tensor | None) -> Tensor:
    """The points as the frames measure them: with others in place of masked copies, and with the
    copies pooled where they share a frame."""
    if mask is not None:
        mask = mask.to(points.device)
        rows = torch.arange(len(points), device=points.device).unsqueeze(1)
        copies = torch.arange(mask.shape[1], device=points.device)
        if field.freedom.shared:  # repeating a point would move the mean of centred data
            if not torch.compiler.is_compiling():
                return points[mask]
            mask, points = mask.reshape(-1, 1), points.flatten(0, 1).unsqueeze(1)
            rows, copies = torch.arange(len(points), device=points.device).unsqueeze(1), copies[:1]
        counts = mask.sum(0)
        own = (~mask).byte().argsort(dim=0, stable=True)[rows % counts.clamp(min=1), copies]
        pool = (
            (~mask).flatten().byte().argsort(stable=True)[rows * 7919 % counts.sum().clamp(min=1)]
        )
        seen = counts >= min(_FEWEST_ROWS, len(points))
        points = points.flatten(0, 1)[torch.where(seen, own * len(copies) + copies, pool)]
    return points.flatten(0, 1) if field.freedom.shared else points


def _measured(
    field: VectorField, points: Tensor, conditions: Conditions
) -> Iterator[tuple[Frame, Tensor]]:
    yield from field.path.framed(_present(field, field.exact(points.detach()), conditions.mask))


def _some(points: Tensor, conditions: Conditions) -> tuple[Tensor, Conditions]:
    """Whole rows, so that rows which are each centred stay so."""
    rows = scales.some_rows(
        len(points), min(_MOST_ROWS, max(256, _MOST_NUMBERS // points[0].numel()))
    )
    return points[rows], conditions.take(rows)


def _flat_context(frame: Frame, context: Tensor) -> Tensor:
    return frame.exact(context.detach()).reshape(len(context), frame.size)


@torch.no_grad()
def adapt(field: VectorField, points: Tensor, conditions: Conditions, rounded: bool) -> None:
    """`points` are checked and in float64. `rounded` says that they came as float32 or less."""
    field.framed(conditions.take(slice(1)))  # a context of the wrong size must change nothing
    if not len(points) or (conditions.mask is not None and not conditions.mask.any()):
        raise ValueError("adapt: there are no points to take the frame from")
    points, conditions = _some(points, conditions)
    for frame, part in _measured(field, points, conditions):
        frame.take(part, rounded)
    if field.context_frame is not None and conditions.context is not None:
        field.context_frame.take(_flat_context(field.context_frame, conditions.context), True)
    field.was_adapted.fill_(1)
    if isinstance(field.model, FourierMLP):
        shift, scale = scales.noise_moments(field)
        resolution = scales.detail(field, field.encode(points), conditions.mask, scale)
        field.schedule.resolution.fill_(resolution)
        field.model.tune(shift, scale, resolution)


def suits(field: VectorField, points: Tensor, conditions: Conditions) -> Tensor:
    """Whether the flow's frames suit these points."""
    return torch.stack([f.suits(part) for f, part in _measured(field, points, conditions)]).all()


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
    if field.context_frame is not None and conditions.context is not None:
        context = _flat_context(field.context_frame, conditions.context)
        fine = fine & field.context_frame.suits(context, tight_too=False)
    fine = fine | (field.was_adapted > 0.5).to(fine.device)
    if torch.compiler.is_compiling():
        assert fine, "loss: call flow.adapt(points) on the data before training"
    elif not fine:
        raise ValueError(ADAPT_FIRST)
