"""The path of a power: its factor's, with the copies as one more batch dimension."""

import copy
from collections.abc import Iterator
from typing import Self

import torch
from torch import Tensor

from liefm.flows.paths.around import Around
from liefm.flows.paths.base import Path
from liefm.flows.paths.frame import Frame
from liefm.geometry.products import Power

_FEWEST_ROWS = 32  # a copy that is seen less often is measured on all the copies' points


def _total(values: Tensor, mask: Tensor | None) -> Tensor:
    """The sum of (..., copies) values over the copies that exist."""
    return (values if mask is None else values.where(mask.to(values.device), 0.0)).sum(-1)


def _filled(points: Tensor, mask: Tensor) -> Tensor:
    """(rows, copies, ...) points in which each copy repeats those of its rows that exist."""
    pooled, generator = points[mask], torch.Generator().manual_seed(0)
    pooled = pooled[torch.randperm(len(pooled), generator=generator, device="cpu")]
    rows, columns = torch.arange(len(points), device="cpu"), []
    for column, exists in zip(points.unbind(1), mask.unbind(1), strict=True):
        seen = column[exists] if exists.sum() >= min(_FEWEST_ROWS, len(points)) else pooled
        columns.append(seen[rows % len(seen)])
    return torch.stack(columns, 1)


class PowerPath(Around):
    """With `shared`, all the copies have one frame, and so the path serves any number of them."""

    space: Power

    def __init__(self, space: Power, inner: Path, shared: bool) -> None:
        super().__init__(space, inner)
        self.repeat_inner(space.count)
        self.copies, self.shared = space.count, shared

    def resized(self, count: int) -> Self:
        """The path for `count` copies, with the same frames."""
        path = copy.copy(self)
        path.space, path.copies = self.space.resized(count), count
        path.repeat_inner(count)
        return path

    def _split(self, x: Tensor, length: int) -> Tensor:
        return torch.unflatten(x, -1, (self.copies, length))

    def _join(self, x: Tensor) -> Tensor:
        return x.flatten(-2)

    def framed(self, points: Tensor, mask: Tensor | None = None) -> Iterator[tuple[Frame, Tensor]]:
        if mask is None:
            return self.inner.framed(points.flatten(0, 1) if self.shared else points)
        mask = mask.to(points.device)
        return self.inner.framed(points[mask] if self.shared else _filled(points, mask))

    def start(self, z: Tensor) -> Tensor:
        return self._join(self.inner.start(self._split(z, self.inner.normals)))

    def start_log_prob(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return _total(self.inner.start_log_prob(self._state(x)), mask)

    def interpolate(self, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        x, target = self.inner.interpolate(self._state(x0), self._state(x1), t.unsqueeze(-1))
        return self._join(x), self._join(target)

    def remaining(self, left: Tensor) -> Tensor:
        left = self.inner.remaining(left)
        return left if left.shape[-1] == 1 else left.tile(self.copies)

    def by_copy(self, features: Tensor) -> Tensor:
        return self._split(features, features.shape[-1] // self.copies)

    def basis(self, x: Tensor) -> None:
        return None

    def frame_divergence(self, v: Tensor) -> Tensor | float:
        values = self.inner.frame_divergence(self._split(v, self.inner.directions))
        return values.sum(-1) if isinstance(values, Tensor) else self.copies * values

    def log_jacobian(self, points: Tensor, mask: Tensor | None = None) -> Tensor:
        return _total(self.inner.log_jacobian(points), mask)
