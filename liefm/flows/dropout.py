"""The null context, which stands for "not told" in classifier-free guidance."""

import math

import torch
from torch import Tensor

from liefm.flows.conditions import Conditions, Context, map_tensors, tensors_in, where_rows
from liefm.flows.field import VectorField

_FAR = 8.0  # from the centre of a standardised context, where no real one lies


def check_share(call: str, share: float, has_context: bool) -> None:
    if not 0 <= share < 1:
        raise ValueError(f"{call}: context_dropout must be a share in [0, 1), got {share}")
    if share and not has_context:
        raise ValueError(f"{call}: context_dropout needs a context")


def null_context(field: VectorField, context: Context) -> Context:
    """The null context for each row of one that is ready for the network."""
    own = getattr(field.model, "null_context", None)
    if own is not None:
        return map_tensors(lambda x, null: null.to(x).expand_as(x), context, own)
    if isinstance(context, Tensor) and context.shape[1:].numel() == field.context_size:
        return torch.full_like(context, _FAR / math.sqrt(field.context_size))
    return map_tensors(torch.zeros_like, context)


def require_distinct(field: VectorField, context: Context) -> None:
    """Raises if a real context is the null one, as a class numbered 0 would be."""
    pairs = zip(tensors_in(context), tensors_in(null_context(field, context)), strict=True)
    same = torch.stack([(x == null).reshape(len(x), -1).all(1) for x, null in pairs])
    if same.all(0).any():
        raise ValueError(
            "context_dropout: some contexts equal the null context, which is all zeros by default. "
            "Give your network an attribute `null_context`, holding a row that no real context has"
        )


def dropped(field: VectorField, conditions: Conditions, share: float) -> Conditions:
    """Gives each row the null context with probability `share`."""
    if not share:
        return conditions
    context = conditions.context
    if "null context" not in field.checked and not torch.compiler.is_compiling():
        require_distinct(field, context)
        field.note_checked("null context")
    field.learned_null.fill_(1)
    kept = field.placement.new_empty(len(tensors_in(context)[0])).uniform_() >= share
    nulls = null_context(field, context)
    context = map_tensors(lambda x, null: where_rows(kept, x, null), context, nulls)
    return Conditions(context, conditions.mask)
