"""Checks that data really lies on a flow's space."""

import torch
from torch import Tensor

from liefm.checks import check_tensor
from liefm.flows.conditions import Conditions, tensors_in
from liefm.flows.field import VectorField
from liefm.geometry.base import ROUNDED


def raise_for_rows(call: str, good: Tensor, problem: str) -> None:
    bad = (~good).reshape(-1).nonzero()
    if len(bad):
        raise ValueError(
            f"{call}: {len(bad)} of {good.numel()} rows {problem}; the first is row {int(bad[0])}"
        )


def checked_points(
    call: str, field: VectorField, points: Tensor, conditions: Conditions, per_condition: int = 1
) -> Tensor:
    """(N, *shape) points, in float64 and where the flow's frame is, with rounding errors removed."""
    space = field.space
    points = check_tensor(call, "points", points, space.shape)
    if conditions.mask is not None:
        masks = Conditions(mask=conditions.mask).repeated(per_condition)
        points = masks.hide(points, placeholder(field).to(points.dtype).to(points.device))
    # In their own dtype, since the test allows for its rounding.
    raise_for_rows(call, space.contains(points, ROUNDED), f"are not points of {space.name}")
    for context in tensors_in(conditions.context):
        finite = context.isfinite() if context.dim() == 1 else context.isfinite().flatten(1).all(1)
        raise_for_rows(call, finite, "have a context that is not finite")
    # Points that are already exact keep their gradient's component off the space.
    points = field.exact(points)
    with torch.no_grad():
        correction = field.path.tidy(points) - points
    return points + correction


def placeholder_state(field: VectorField) -> Tensor:
    """(1, size): the fixed state that stands in for a masked copy."""
    return field.path.noise(field.placement.new_ones(1, field.path.normals))


def placeholder(field: VectorField) -> Tensor:
    """The point of `placeholder_state`."""
    return field.path.decode(placeholder_state(field))[0]
