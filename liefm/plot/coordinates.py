"""The numbers along one axis of a picture, and the range of them that is shown."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from liefm.plot.canvas import plain
from liefm.plot.smoothing import Array

_TIGHT = 1 / 12  # angles within this share of a turn are shown enlarged


@dataclass(frozen=True)
class Cloud:
    """The points to draw, and the data to lay over them, which may have no rows."""

    points: Tensor
    data: Tensor

    def map(self, function: Callable[[Tensor], Tensor]) -> "Cloud":
        return Cloud(function(self.points), function(self.data))

    def column(self, index: int) -> "Cloud":
        return Cloud(self.points[:, index], self.data[:, index])


def thinned(x: Array, most: int) -> Array:
    """At most so many rows. They are drawn at random, as a file or a batch may be sorted."""
    return x[np.random.default_rng(0).choice(len(x), min(most, len(x)), replace=False)]


@dataclass(frozen=True)
class Coordinate:
    """One number for each point. If it is `periodic`, `low` and `high` are the same angle."""

    label: str
    points: Array
    data: Array
    low: float
    high: float
    periodic: bool = False

    @property
    def length(self) -> float:
        return self.high - self.low

    def centres(self, cells: int) -> Array:
        return self.low + (np.arange(cells) + 0.5) * self.length / cells

    def widened(self, length: float) -> "Coordinate":
        extra = max(length - self.length, 0) / 2
        return replace(self, low=self.low - extra, high=self.high + extra)

    def ticks(self, small: bool = False) -> Array | None:
        """Round fractions of a turn in degrees. Otherwise Matplotlib chooses."""
        if not (self.periodic and self.length == 360 and self.low % 180 == 0):
            return None
        return self.low + np.array([60, 180, 300] if small else [0, 90, 180, 270, 360])

    def mark(self, axis: Axis, small: bool = False) -> None:
        plain(axis.label, self.label)
        if (ticks := self.ticks(small)) is not None:
            axis.set_ticks(ticks)
            return
        axis.set_major_locator(MaxNLocator(3 if small else 6, steps=[1, 2, 5, 10]))
        if small:
            axis.axes.ticklabel_format(axis=axis.axis_name, scilimits=(-2, 4))  # type: ignore[attr-defined]


def _bulk(values: Array) -> Array:
    """The least and the greatest value, but for wild ones and the farthest tails."""
    values = thinned(values, 100_000)
    low, high = np.quantile(values, [0.05, 0.95], method="nearest")
    reach = 3 * (high - low) or math.inf
    return np.quantile(values[(values >= low - reach) & (values <= high + reach)], [5e-4, 1 - 5e-4])


def along_line(label: str, values: Cloud, least: float = -math.inf) -> Coordinate:
    points, data = values.points.numpy(), values.data.numpy()
    ends = np.concatenate([_bulk(x) for x in (points, data) if len(x)])
    low, high = float(ends.min()), float(ends.max())
    margin = max(0.08 * (high - low) or 0.05, 1e-11 * abs(high))
    return Coordinate(label, points, data, max(low - margin, least), high + margin)


def around_circle(label: str, angles: Cloud, start: float = -180, turn: float = 360) -> Coordinate:
    """The whole circle from `start`, or just the arc where the angles lie, if that is short."""
    mean = np.angle(np.exp(2j * math.pi / turn * thinned(angles.points.numpy(), 10_000)).mean())
    opposite = (mean * turn / (2 * math.pi) - start) % turn + start - turn / 2
    arc = along_line(label, angles.map(lambda x: (x - opposite) % turn + opposite))
    if arc.length < _TIGHT * turn:
        return arc
    wrapped = angles.map(lambda x: (x - start) % turn + start)
    return Coordinate(
        label, wrapped.points.numpy(), wrapped.data.numpy(), start, start + turn, True
    )
