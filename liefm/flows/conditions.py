"""What a network is told besides the state and the time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from liefm.geometry.base import Space
from liefm.geometry.products import Power

Context = Any  # None, a tensor, or dicts, lists and tuples of tensors, nested in any way


def tensors_in(context: Context) -> list[Tensor]:
    if context is None or isinstance(context, Tensor):
        return [] if context is None else [context]
    return [x for x in pytree.tree_leaves(context) if x is not None]


def map_tensors(change: Callable[..., Any], context: Context, *others: Context) -> Context:
    """The tree of `change(tensor, *those in the same place in the others)`."""
    if context is None or isinstance(context, Tensor):
        return None if context is None else change(context, *others)
    return pytree.tree_map(lambda x, *y: x if x is None else change(x, *y), context, *others)


def where_rows(rows: Tensor, x: Tensor, other: Tensor | float) -> Tensor:
    """`torch.where`, for a condition on the leading dimensions of x."""
    return x.where(rows.to(x.device)[(..., *[None] * (x.dim() - rows.dim()))], other)


@dataclass(frozen=True)
class Conditions:
    """A context, and for a power a mask of the copies that exist, each with one row a condition."""

    context: Context = None
    mask: Tensor | None = None

    def tensors(self) -> list[Tensor]:
        return tensors_in(self.context) + tensors_in(self.mask)

    def map(self, change: Callable[[Tensor], Tensor]) -> Conditions:
        return Conditions(map_tensors(change, self.context), map_tensors(change, self.mask))

    @property
    def count(self) -> int | None:
        tensors = self.tensors()
        return len(tensors[0]) if tensors else None

    def check(self, call: str, space: Space, rows: int | None = None) -> Conditions:
        masks = [] if self.mask is None else [self.mask]
        for name, tensors in (("context", tensors_in(self.context)), ("mask", masks)):
            for x in tensors:
                if rows is None and isinstance(x, Tensor) and x.dim():
                    rows = len(x)
                if not isinstance(x, Tensor) or x.shape[:1] != (rows,):
                    got = tuple(x.shape) if isinstance(x, Tensor) else type(x).__name__
                    tree = "" if x is self.context or x is self.mask else "each part of the "
                    count = "a row for each condition" if rows is None else f"{rows} rows"
                    raise ValueError(
                        f"{call}: {tree}{name} must be a tensor with {count}, got {got}"
                    )
        if self.mask is not None:
            if not isinstance(space, Power):
                raise ValueError(
                    f"{call}: a mask hides copies in a Power, and {space.name} is not one"
                )
            if self.mask.dtype != torch.bool or self.mask.shape[1:] != (space.count,):
                raise ValueError(
                    f"{call}: mask must be boolean, of shape ({rows}, {space.count}), "
                    f"got {self.mask.dtype} of shape {tuple(self.mask.shape)}"
                )
        return self

    def to(self, placement: Tensor) -> Conditions:
        def moved(x: Tensor) -> Tensor:
            # Autograd, which a divergence needs, cannot keep a tensor made in inference mode.
            eager = not torch.compiler.is_compiling()
            copy = eager and x.is_inference() and not torch.is_inference_mode_enabled()
            x = x.to(placement.dtype) if x.is_floating_point() else x
            return x.to(placement.device, copy=copy)

        return self.map(moved)

    def take(self, rows: Tensor | slice) -> Conditions:
        return self.map(lambda x: x[rows])

    def repeated(self, per_condition: int) -> Conditions:
        """One row for each point, where `per_condition` points in a row share a condition."""
        if per_condition == 1:
            return self
        return self.map(lambda x: x.repeat_interleave(per_condition, 0))

    def of_points(self, rows: Tensor, per_condition: int) -> Conditions:
        """Those of the points with these rising indices, where `per_condition` in a row share one."""
        if self.count is None:
            return self
        owners = rows // per_condition
        if not len(rows) or owners[0] != owners[-1]:
            return self.take(owners)
        return self.map(lambda x: x[int(owners[0])].expand(len(rows), *x.shape[1:]))

    def hide(self, x: Tensor, fill: Tensor | float = 0.0) -> Tensor:
        """Replaces the masked copies in x: points (B, copies, ...), or flat rows (B, k copies)."""
        if self.mask is None:
            return x
        each = x.shape[1] // self.mask.shape[1]
        return where_rows(self.mask if each == 1 else self.mask.repeat_interleave(each, 1), x, fill)

    def average(self, values: Tensor) -> Tensor:
        """The mean of each of (B, k copies) rows, over the copies that exist."""
        if self.mask is None:
            return values.mean(-1)
        present = self.mask.sum(-1).clamp(min=1).to(values.dtype)
        return self.hide(values).mean(-1) * (self.mask.shape[1] / present)

    def call(self, model: nn.Module, x: Tensor, t: Tensor) -> Tensor:
        extra = () if self.context is None else (self.context,)
        return model(x, t, *extra) if self.mask is None else model(x, t, *extra, mask=self.mask)
