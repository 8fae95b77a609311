"""Turns what arrays, data sets and loaders give into batches of points and conditions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils.data import default_collate

from liefm.checks import check_tensor
from liefm.flows.checks import checked_points, raise_for_rows
from liefm.flows.conditions import Conditions, map_tensors
from liefm.flows.flow import Flow
from liefm.geometry import Power

_PARTS = ("points", "context", "mask")


@dataclass(frozen=True)
class Batch:
    """(N, *shape) points, with a row of conditions for each."""

    points: Tensor
    conditions: Conditions

    def __len__(self) -> int:
        return len(self.points)

    def take(self, rows: Tensor | slice) -> "Batch":
        return Batch(self.points[rows], self.conditions.take(rows))

    def numbers(self) -> int:
        return sum(x.numel() for x in (self.points, *self.conditions.tensors()))


def from_numpy(tree: Any) -> Any:
    """Tensors in place of arrays. They are copies, as torch takes no read-only or reversed array."""

    def tensor(x: np.ndarray[Any, Any]) -> Tensor:
        return torch.from_numpy(np.array(x, x.dtype.newbyteorder("="), order="C"))

    return pytree.tree_map_only(np.ndarray, tensor, tree)


def _parts(item: Any) -> dict[str, Any]:
    if isinstance(item, Tensor | np.ndarray):
        return {"points": item}
    if isinstance(item, Mapping) and "points" in item and set(item) <= set(_PARTS):
        return {name: x for name, x in item.items() if x is not None}
    if isinstance(item, tuple | list) and 1 <= len(item) <= len(_PARTS):
        return {name: x for name, x in zip(_PARTS, item, strict=False) if x is not None}
    got = f"the keys {list(item)}" if isinstance(item, Mapping) else f"a {type(item).__name__}"
    raise TypeError(
        "fit: the data must give points, (points, context), (points, context, mask), "
        f"or a dict with those keys, got {got}"
    )


def batch_of(given: Any) -> Batch:
    """The batch that a loader gave."""
    parts = from_numpy(_parts(given))
    return Batch(parts["points"], Conditions(parts.get("context"), parts.get("mask")))


def chain_lengths(items: Sequence[Any], flow: Flow) -> set[int]:
    """On a power, the numbers of copies that a data set's items have."""
    if not isinstance(flow.space, Power):
        return set()
    return {len(points) for item in items if np.ndim(points := _parts(item)["points"])}


def collated(items: Sequence[Any], flow: Flow, masked: bool = False) -> Batch:
    """The batch of a data set's items. Chains that differ in length are padded, and get a mask."""
    parts, lengths = [from_numpy(_parts(item)) for item in items], chain_lengths(items, flow)
    if lengths and not flow.takes_any_length:
        lengths.add(flow.path.copies)
    if masked or len(lengths) > 1:
        return joined([batch_of(default_collate([part])) for part in parts], max(lengths))
    try:
        return batch_of(default_collate(parts))
    except RuntimeError as error:
        raise ValueError(f"fit: the data set's items must have one shape: {error}") from None


def _padded(batch: Batch, length: int, uneven: Any) -> Batch:
    """The batch with `length` copies. So are those parts of its context that are marked `uneven`."""
    have = batch.points.shape[1]

    def pad(x: Tensor) -> Tensor:
        return torch.cat([x, x.new_zeros(len(x), length - have, *x.shape[2:])], 1)

    def pad_by_copy(x: Tensor, differs: bool) -> Tensor:
        if differs and x.shape[1:2] != (have,):
            raise ValueError("fit: contexts must have one shape, or a row for each copy")
        return pad(x) if differs else x

    mask = batch.conditions.mask
    mask = batch.points.new_ones(len(batch), have, dtype=torch.bool) if mask is None else mask
    context = map_tensors(pad_by_copy, batch.conditions.context, uneven)
    return Batch(pad(batch.points), Conditions(context, pad(mask)))


def joined(batches: Sequence[Batch], length: int | None = None) -> Batch:
    """One batch of them all. Chains are padded to `length`, and to the longest if they differ."""
    lengths = {batch.points.shape[1] for batch in batches}
    masked = {batch.conditions.mask is None for batch in batches}
    if length is not None or len(lengths) > 1 or len(masked) > 1:
        contexts = [batch.conditions.context for batch in batches]
        uneven = map_tensors(lambda *parts: len({x.shape[1:] for x in parts}) > 1, *contexts)
        batches = [_padded(batch, length or max(lengths), uneven) for batch in batches]

    def cat(*parts: Tensor) -> Tensor:
        return torch.cat(parts)

    return Batch(
        torch.cat([batch.points for batch in batches]),
        Conditions(
            map_tensors(cat, *(batch.conditions.context for batch in batches)),
            map_tensors(cat, *(batch.conditions.mask for batch in batches)),
        ),
    )


def checked(flow: Flow, batch: Batch) -> Batch:
    """The batch in float64, with rounding errors removed. Raises if the flow cannot learn it."""
    flow, points = flow.sized_for(batch.points), batch.points
    check_tensor("fit", "points", points, flow.space.shape)
    if points.dim() != len(flow.space.shape) + 1 or not len(points):
        raise ValueError(
            f"fit: points must have shape {('N', *flow.space.shape)}, N > 0, got {tuple(points.shape)}"
        )
    conditions = batch.conditions.check("fit", flow.space, len(points)).map(Tensor.detach)
    points = checked_points("fit", flow, points.detach(), conditions)
    if "coordinates" in flow.method or "algebra" in flow.method:
        reachable = flow.path.encode(points).isfinite().all(1)
        problem = f'have no logarithm, which method "{flow.method}" needs (use "group")'
        raise_for_rows("fit", reachable, problem)
    return Batch(points, conditions)
