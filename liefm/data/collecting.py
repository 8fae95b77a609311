"""Makes points of a file's rows, and keeps count of those that give none."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from liefm.data.points import float32_holds, on_space, repaired
from liefm.data.rows import Batch
from liefm.data.selection import Selection
from liefm.data.units import ANGLES_OPTION
from liefm.geometry.base import ROUNDED


@dataclass
class LeftOut:
    """How many rows of one kind were left out, and the first of them."""

    count: int = 0
    first: str = ""


class Collector:
    """`place` is what a message calls a row's place in the file: "line" or "row"."""

    def __init__(self, selection: Selection, dtype: torch.dtype | None, place: str) -> None:
        self.space = selection.collected_as
        self.form, self.columns = selection.form, selection.columns
        self.dtype, self.place = dtype, place
        self.count, self.without_coordinates, self.bad = 0, LeftOut(), LeftOut()
        self._points: list[Tensor] = []
        self._context: list[Tensor] = []

    def _require_one_turn(self, batch: Batch) -> None:
        """A larger angle puts a unit that was only assumed in doubt."""
        for column, angles in zip(self.columns, batch.values.T, strict=False):
            if not column.assumed:
                continue
            for i in np.flatnonzero(np.abs(angles) * column.factor > 2 * math.pi + ROUNDED)[:1]:
                limit = "2 pi" if column.unit == "radians" else f"a full turn in {column.unit}"
                raise ValueError(
                    f"{self.place} {batch.places[i]}: the angle {angles[i]:g} is beyond {limit}, "
                    f"and the file names no unit: set {ANGLES_OPTION}"
                )

    def add(self, batch: Batch) -> None:
        self._require_one_turn(batch)
        numbers, context = torch.from_numpy(batch.values).tensor_split([len(self.columns)], 1)
        rough = self.form.convert(numbers * numbers.new_tensor([c.factor for c in self.columns]))
        points, good = repaired(self.space, rough, self.dtype or torch.float32)
        good &= context.isfinite().all(1)
        self._points.append(points if good.all() else points[good])
        self._context += [context[good]] if context.shape[1] else []
        self.count += len(self._points[-1])

        problems = dict(batch.problems)
        for i in (~good).nonzero()[:1, 0].tolist():
            shown = ", ".join(f"{x:.10g}" for x in batch.values[i, :20])
            problems[int(batch.places[i])] = f": ({shown}) is impossible, as {self.form.rule}"
        if problems and not self.bad.count:
            self.bad.first = f"{self.place} {min(problems)}{problems[min(problems)]}"
        self.bad.count += len(batch.problems) + int((~good).sum())
        if batch.without_coordinates and not self.without_coordinates.count:
            self.without_coordinates.first = f"{self.place} {min(batch.without_coordinates)}"
        self.without_coordinates.count += len(batch.without_coordinates)

    def points(self) -> Tensor:
        """All of them. Each chunk is let go once it is copied, so this can be called only once."""
        chunks, dtype = self._points, self.dtype
        if not self.count:
            absent = "no row has coordinates" if self.without_coordinates.count else "no rows"
            raise ValueError(f"there are no points: {self.bad.first or absent}")
        dtype = dtype or (torch.float32 if float32_holds(self.space, chunks) else torch.float64)
        points = torch.empty(self.count, *self.space.shape, dtype=dtype, device="cpu")
        for part in reversed(points.split([len(chunk) for chunk in chunks])):
            part.copy_(chunks.pop())
            if self.dtype and not on_space(self.space, part).all():
                raise ValueError(f"some points are too large or too small for {dtype}")
        return points

    def context(self) -> Tensor | None:
        return torch.cat(self._context) if self._context else None
