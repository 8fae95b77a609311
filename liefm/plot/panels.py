"""What one set of axes shows: a shaded density, dots coloured by an angle, or a curve."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import LinearSegmentedColormap, ListedColormap, LogNorm, Normalize
from torch import Tensor

from liefm.plot import smoothing
from liefm.plot.canvas import plain
from liefm.plot.charts import Chart, Exact
from liefm.plot.coordinates import Coordinate, thinned
from liefm.plot.smoothing import Array

RANGE = 3e3  # the most, of the densities that a picture shows
INK, DATA_INK = "#7b2382", "#00879e"

_SHADES = LinearSegmentedColormap.from_list(
    "density", ["white", *colormaps["magma_r"](np.linspace(0.04, 0.95, 15))]
)
# A circle of hues with about the same brightness, so that no angle stands out or fades away.
_HUES = ListedColormap(
    0.52 + 0.38 * np.cos(2 * np.pi * (np.linspace(-0.5, 0.5, 256)[:, None] - np.arange(3) / 3))
)
_FEWEST_SHADED = 30  # points, below which they are drawn as dots
# How many of each kind of mark are drawn at most.
MOST_DOTS, _MOST_DATA, _MOST_RINGS, _MOST_ARROWS = 20_000, 5000, 200, 60


def _dot_area(count: int) -> float:
    """In square points: large for a few dots, and small for many."""
    return float(np.clip(150 / np.sqrt(max(count, 1)), 1.5, 30))


def _colour_bar(ax: Axes, chart: Chart, shown: ScalarMappable, label: str) -> Colorbar:
    width, height = chart.inches
    bar = ax.figure.colorbar(shown, ax=ax, fraction=0.048 * height / width, pad=0.03, aspect=19)
    plain(bar.ax.yaxis.label, label)
    return bar


def _explain(ax: Axes, chart: Chart, places: Array, has_data: bool) -> None:
    """Names the overlay, and owns up to points that the window leaves out."""
    left, right, bottom, top = chart.extent
    outside = np.mean(((places < (left, bottom)) | (places > (right, top))).any(1))
    if outside > 0.003:
        note = f"{outside:.1%} lie outside"
        ax.text(0.01, 0.01, note, transform=ax.transAxes, fontsize="x-small", va="bottom")
    if has_data:
        legend = ax.legend(loc="upper right", fontsize="small", handletextpad=0, borderaxespad=0.2)
        legend.legend_handles[-1].set_sizes([20])  # type: ignore[union-attr]


def _scale(image: Array) -> Normalize:
    """Logarithmic down to the last hundredth of the mass, unless the density is nearly flat."""
    values = np.sort(image.ravel().clip(1e-300))
    top = max(values[int(0.9995 * len(values))], values[-1] / 30)  # above all but a few peaks
    if values[0] > top / 10:
        return Normalize(0, 1.2 * top)
    mass = values.cumsum()
    bottom = values[mass.searchsorted(0.01 * mass[-1])]
    return LogNorm(min(max(bottom, top / RANGE), top / 30), top)


@dataclass(frozen=True)
class Shaded:
    """A density. One that is not `explained` has no colour bar or legend."""

    chart: Chart
    explained: bool = True

    @property
    def inches(self) -> tuple[float, float]:
        return self.chart.inches

    def draw(self, ax: Axes, exact: Exact | None) -> None:
        outline, (places, data) = self.chart.frame(ax), self.chart.places()
        if len(places) < _FEWEST_SHADED and not exact:
            ax.scatter(
                places[:, 0], places[:, 1], s=_dot_area(len(places)), c=INK, linewidths=0, zorder=2
            )
        else:
            values = np.nan_to_num(self.chart.image(exact))
            scale, limits = _scale(values), {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
            image = ax.imshow(
                values.clip(values.max() / RANGE**3),  # 0 has no logarithm
                _SHADES,
                scale,
                aspect=ax.get_aspect(),
                interpolation="bilinear",
                origin="lower",
                extent=self.chart.extent,
            )
            image.set_clip_path(outline)
            ax.set(**limits)
            if self.explained:
                _colour_bar(ax, self.chart, image, "density" if exact else "density of the samples")
        if len(data):
            data = thinned(data, _MOST_DATA if self.explained else _MOST_DATA // 10)
            area = _dot_area(len(data)) / (2 if self.explained else 6)
            ax.scatter(
                data[:, 0], data[:, 1], s=area, c=DATA_INK, linewidths=0, label="data", zorder=2
            )
        if self.explained:
            _explain(ax, self.chart, places, len(data) > 0)


@dataclass(frozen=True)
class Coloured:
    """Dots, each in the colour of its angle in degrees. With `arrows`, some also point that way."""

    chart: Chart
    angle: Coordinate
    arrows: bool = False

    @property
    def inches(self) -> tuple[float, float]:
        return self.chart.inches

    def draw(self, ax: Axes, exact: Exact | None) -> None:
        self.chart.frame(ax)
        places, data = self.chart.places()
        colours: dict[str, Any] = {
            "cmap": _HUES if self.angle.periodic else "viridis",
            "norm": Normalize(self.angle.low, self.angle.high),
        }
        x, y, angle = thinned(np.c_[places, self.angle.points], MOST_DOTS).T
        area, many = _dot_area(len(x)), len(x) > 2000
        dots = ax.scatter(x, y, area, angle, linewidths=0, rasterized=many, zorder=2, **colours)
        if self.arrows:
            some = slice(_MOST_ARROWS)
            u, v = np.cos(np.radians(angle[some])), np.sin(np.radians(angle[some]))
            ax.quiver(
                x[some],
                y[some],
                u,
                v,
                color="0.15",
                scale=7,
                scale_units="inches",
                width=0.004,
                zorder=2,
            )
        if len(data):
            x, y, angle = thinned(np.c_[data, self.angle.data], _MOST_RINGS).T
            ring = {"edgecolors": "black", "linewidths": 0.7, "label": "data", "zorder": 4}
            ax.scatter(x, y, 1.5 * _dot_area(len(x)), angle, **ring, **colours)  # type: ignore[arg-type]
        bar = _colour_bar(ax, self.chart, dots, self.angle.label)
        if (ticks := self.angle.ticks()) is not None:
            bar.set_ticks(list(ticks))
        _explain(ax, self.chart, places, len(data) > 0)


@dataclass(frozen=True)
class Curve:
    """The density of one coordinate. `point` takes (N, 1) values back to the space, whose measure
    of one unit of them is `unit`."""

    x: Coordinate
    point: Callable[[Tensor], Tensor] = lambda x: x
    unit: float = 1.0
    small: bool = False

    @property
    def inches(self) -> tuple[float, float]:
        return (2.0, 2.0) if self.small else (4.8, 3.2)

    def _smoothed(self, values: Array, cells: int) -> Array:
        counts = np.histogram(values, cells, (self.x.low, self.x.high))[0].astype(float)
        cell = self.unit * self.x.length / cells
        return smoothing.on_grid(counts, [self.x.periodic]) / (cell * len(values))

    def draw(self, ax: Axes, exact: Exact | None) -> None:
        x = self.x.centres(8 * exact.rows if exact else 512)
        if exact:
            y = exact.at(self.point(torch.from_numpy(x)[:, None]))
        else:
            y = self._smoothed(self.x.points, len(x))
        ax.fill_between(x, y, color=INK, alpha=0.2, linewidth=0)
        ax.plot(x, y, color=INK, linewidth=1.2, label="flow" if exact else "samples")
        if len(self.x.data):
            y = self._smoothed(self.x.data, len(x))
            ax.plot(x, y, color=DATA_INK, linewidth=1.2, linestyle="--", label="data")
        ax.set(xlim=(self.x.low, self.x.high), ylim=(0, None))
        self.x.mark(ax.xaxis, self.small)
        ax.spines[["top", "right"]].set_visible(False)
        if self.small:
            ax.set_yticks([])
            ax.spines["left"].set_visible(False)
            return
        ax.set_ylabel("density")
        if len(self.x.data):
            ax.legend(fontsize="small", frameon=False)
