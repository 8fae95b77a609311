"""What a network is told besides the state and the time."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from liefm.geometry.base import Space
from liefm.geometry.products import Power


@dataclass(frozen=True)
class Conditions:
    """A context, and for a power a mask of the copies that exist, each with one row a condition."""

    context: Tensor | None = None
    mask: Tensor | None = None

    @property
    def count(self) -> int | None:
        rows = self.mask if self.context is None else self.context
        return None if rows is None else len(rows)

    def check(self, call: str, space: Space, rows: int | None = None) -> Conditions:
        for name, x in (("context", self.context), ("mask", self.mask)):
            if rows is None and isinstance(x, Tensor) and x.dim():
                rows = len(x)
            if x is not None and (not isinstance(x, Tensor) or x.shape[:1] != (rows,)):
                got = tuple(x.shape) if isinstance(x, Tensor) else type(x).__name__
                raise ValueError(f"{call}: {name} must be a tensor with {rows} rows, got {got}")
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

    def to(self, like: Tensor) -> Conditions:
        def moved(x: Tensor) -> Tensor:
            # Autograd, which a divergence needs, cannot keep a tensor made in inference mode.
            eager = not torch.compiler.is_compiling()
            copy = eager and x.is_inference() and not torch.is_inference_mode_enabled()
            return x.to(like.dtype if x.is_floating_point() else x.dtype).to(like.device, copy=copy)

        return Conditions(*(None if x is None else moved(x) for x in (self.context, self.mask)))

    def take(self, rows: Tensor | slice) -> Conditions:
        return Conditions(*(None if x is None else x[rows] for x in (self.context, self.mask)))

    def repeated(self, per_condition: int) -> Conditions:
        """One row for each point, where `per_condition` points in a row share a condition."""
        rows = (self.context, self.mask)
        return Conditions(
            *(
                x if x is None or per_condition == 1 else x.repeat_interleave(per_condition, 0)
                for x in rows
            )
        )

    def of_points(self, rows: Tensor, per_condition: int) -> Conditions:
        """Those of the points with these rising indices, where `per_condition` in a row share one."""
        if self.count is None:
            return self
        owners = rows // per_condition
        if not len(rows) or owners[0] != owners[-1]:
            return self.take(owners)
        views = (
            x if x is None else x[int(owners[0])].expand(len(rows), *x.shape[1:])
            for x in (self.context, self.mask)
        )
        return Conditions(*views)

    def hide(self, x: Tensor, fill: Tensor | float = 0.0) -> Tensor:
        """Replaces the masked copies in x: points (B, copies, ...), or flat rows (B, k copies)."""
        if self.mask is None:
            return x
        mask = self.mask.to(x.device)
        if x.dim() == 2:
            return x.where(mask.repeat_interleave(x.shape[1] // mask.shape[1], 1), fill)
        return x.where(mask[(..., *[None] * (x.dim() - 2))], fill)

    def average(self, values: Tensor) -> Tensor:
        """The mean of each of (B, k copies) rows, over the copies that exist."""
        if self.mask is None:
            return values.mean(-1)
        return self.hide(values).mean(-1) * (
            self.mask.shape[1] / self.mask.sum(-1).clamp(min=1).to(values.dtype)
        )

    def call(self, model: nn.Module, x: Tensor, t: Tensor) -> Tensor:
        extra = () if self.context is None else (self.context,)
        return model(x, t, *extra) if self.mask is None else model(x, t, *extra, mask=self.mask)
