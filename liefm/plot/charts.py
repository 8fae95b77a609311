"""Surfaces that points are drawn on: a plane of two coordinates, and a map of the sphere."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse, Patch
from matplotlib.patheffects import withStroke
from matplotlib.projections.geo import MollweideAxes
from scipy import ndimage
from torch import Tensor

from liefm.data.forms import from_lat_lon, to_lat_lon
from liefm.plot import smoothing
from liefm.plot.canvas import plain
from liefm.plot.coordinates import Cloud, Coordinate, along_line, around_circle
from liefm.plot.smoothing import Array

Extent = tuple[float, float, float, float]


@dataclass(frozen=True)
class Exact:
    """A flow's own density, as a function of (N, *shape) points, and how finely to take it."""

    at: Callable[[Tensor], Array]
    rows: int


class Chart(Protocol):
    @property
    def inches(self) -> tuple[float, float]: ...

    @property
    def extent(self) -> Extent: ...

    def places(self) -> tuple[Array, Array]:
        """Where the points and the data lie, each as (N, 2)."""

    def frame(self, ax: Axes) -> Patch:
        """Sets up the axes, and returns the outline of what is to be shown."""

    def image(self, exact: Exact | None) -> Array:
        """The density over `extent`, lowest row first: the exact one, or that of the points."""


def _pairs(x: Array, y: Array) -> Array:
    """(len(y), len(x), 2)."""
    return np.stack(np.meshgrid(x, y), -1)


@dataclass(frozen=True)
class Plane:
    """`point` takes (N, 2) coordinates back to the space. `area` gives the space's measure of a
    unit square there, as a function of (..., 2) coordinates."""

    x: Coordinate
    y: Coordinate
    point: Callable[[Tensor], Tensor] = lambda xy: xy
    area: Callable[[Array], Array | float] = lambda xy: 1.0
    aspect: float | None = None
    small: bool = False

    @property
    def inches(self) -> tuple[float, float]:
        return (2.0, 2.0) if self.small else (4.8, 3.9)

    @property
    def extent(self) -> Extent:
        return self.x.low, self.x.high, self.y.low, self.y.high

    def places(self) -> tuple[Array, Array]:
        return np.c_[self.x.points, self.y.points], np.c_[self.x.data, self.y.data]

    def frame(self, ax: Axes) -> Patch:
        ax.set(xlim=self.extent[:2], ylim=self.extent[2:], aspect=self.aspect or "auto")
        self.x.mark(ax.xaxis, self.small)
        self.y.mark(ax.yaxis, self.small)
        return ax.patch

    def image(self, exact: Exact | None) -> Array:
        cells = round(math.sqrt(2) * exact.rows) if exact else 128 if self.small else 320
        grid = _pairs(self.x.centres(cells), self.y.centres(cells))
        if exact:
            return exact.at(self.point(torch.from_numpy(grid).view(-1, 2))).reshape(cells, cells)
        window = (self.extent[2:], self.extent[:2])
        counts = np.histogram2d(self.y.points, self.x.points, cells, window)[0]
        cell = self.area(grid) * self.x.length * self.y.length / cells**2
        density = smoothing.on_grid(counts, (self.y.periodic, self.x.periodic))
        return density / (cell * len(self.x.points))


_MOLLWEIDE = MollweideAxes.MollweideTransform(1)  # of longitude and latitude in radians
_POLE = math.sqrt(2)  # its y
_LINES: dict[str, Any] = {"color": "0.55", "linewidth": 0.4, "alpha": 0.6, "zorder": 1}
_DEGREES: dict[str, Any] = {"fontsize": "x-small", "color": "0.25", "textcoords": "offset points"}
_HALO = withStroke(linewidth=2, foreground="white")  # keeps a label legible on ink


def _projected(lon: Array | float, lat: Array | float) -> Array:
    """(N, 2) places on the map, from degrees."""
    return _MOLLWEIDE.transform(np.radians(np.column_stack(np.broadcast_arrays(lon, lat))))


def _degrees(angle: int) -> str:
    return f"{angle}°".replace("-", "\N{MINUS SIGN}")


@dataclass(frozen=True)
class Globe:
    """Mollweide's map of the whole sphere, which keeps areas in proportion."""

    lat_lon: Cloud
    label: str
    inches = (7.0, 3.4)
    extent = (-2 * _POLE, 2 * _POLE, -_POLE, _POLE)

    def places(self) -> tuple[Array, Array]:
        points, data = (x.numpy().T for x in (self.lat_lon.points, self.lat_lon.data))
        return _projected(points[1], points[0]), _projected(data[1], data[0])

    def frame(self, ax: Axes) -> Patch:
        limits = 1.01 * np.array(self.extent)
        ax.set(xlim=limits[:2], ylim=limits[2:], aspect=1, xticks=[], yticks=[], frame_on=False)
        plain(ax.xaxis.label, self.label)
        for lon in range(-120, 121, 60):
            ax.plot(*_projected(lon, np.linspace(-90, 90, 181)).T, **_LINES)
            (place,) = _projected(lon, 0)
            ax.annotate(_degrees(lon), place, (2, 2), path_effects=[_HALO], **_DEGREES)
        for lat in range(-60, 61, 30):
            ends = _projected(np.array([-180, 180]), lat)
            ax.plot(*ends.T, **_LINES)
            offset = (-3 - abs(lat) / 15, lat / 15)
            ax.annotate(_degrees(lat), ends[0], offset, ha="right", va="center", **_DEGREES)
        outline = Ellipse((0, 0), 4 * _POLE, 2 * _POLE, fill=False, linewidth=0.8, zorder=3)
        return ax.add_patch(outline)

    def _by_lat_lon(self, exact: Exact | None) -> Array:
        """The density in square cells of latitude (rows) and longitude."""
        if exact:
            centres = (np.arange(2 * exact.rows) + 0.5) * 180 / exact.rows
            grid = _pairs(centres - 180, centres[: exact.rows] - 90)
            values = exact.at(from_lat_lon(torch.from_numpy(grid).flip(-1)).view(-1, 3))
            return values.reshape(exact.rows, -1)
        lat, lon = self.lat_lon.points.numpy().T
        rows = 450 if len(lat) > 30_000 else 180
        counts = np.histogram2d(lat, lon, (rows, 2 * rows), ((-90, 90), (-180, 180)))[0]
        return smoothing.on_globe(counts) / len(lat)

    def image(self, exact: Exact | None) -> Array:
        values = self._by_lat_lon(exact)
        rows = max(2 * len(values), 360)
        x, y = ((np.arange(n) + 0.5 - n / 2) * 2 * _POLE / rows for n in (2 * rows, rows))
        lon, lat = _MOLLWEIDE.inverted().transform(_pairs(x, y).reshape(-1, 2)).T
        # A column from the far side is added at each end, so the 180th meridian leaves no seam.
        values, cells = np.pad(values, ((0, 0), (1, 1)), "wrap"), len(values) / math.pi
        at = [(lat + math.pi / 2) * cells - 0.5, (lon + math.pi) * cells + 0.5]
        return ndimage.map_coordinates(values, at, order=1, mode="nearest").reshape(rows, -1)


def to_scale(*lengths: Coordinate, share: float = 0.5) -> list[Coordinate]:
    """Widens ranges to this share of the longest, so that one scale for all gives no sliver."""
    return [x.widened(share * max(x.length for x in lengths)) for x in lengths]


_NEARBY = 20  # degrees: directions that span less get a map of their own region


def of_directions(directions: Cloud, whose: str = "") -> Chart:
    """The whole globe, or only the region of these unit vectors if that is small."""
    lat_lon, suffix = directions.map(to_lat_lon), f" of {whose}" * bool(whose)
    x, y, z = (along_line(name + suffix, directions.column(i)) for i, name in enumerate("xyz"))
    if max(x.length, y.length, z.length) > math.radians(_NEARBY):
        return Globe(lat_lon, f"direction{suffix}" * bool(whose))
    lat = along_line(f"latitude{suffix} (°)", lat_lon.column(0))
    lon = around_circle(f"longitude{suffix} (°)", lat_lon.column(1))
    cosine = math.cos(math.radians(lat.low + lat.high) / 2)
    if not lon.periodic and lat.length < 2 * _NEARBY * cosine:
        side = 0.5 * max(lat.length, lon.length * cosine)
        return Plane(
            lon.widened(side / cosine),
            lat.widened(side),
            lambda lon_lat: from_lat_lon(lon_lat.flip(1)),
            lambda lon_lat: np.cos(np.radians(lon_lat[..., 1])) * math.radians(1) ** 2,
            aspect=1 / cosine,
        )
    if z.low * z.high <= 0 or abs(z.low + z.high) < 1.6:
        return Globe(lat_lon, f"direction{suffix}" * bool(whose))

    def point(xy: Tensor) -> Tensor:
        height = (1 - xy.square().sum(-1, keepdim=True)).sqrt()
        return torch.cat([xy, math.copysign(1, z.low) * height], -1)

    # Longitude is of no use near a pole, so the sphere is seen along its axis.
    x, y = to_scale(x, y)
    return Plane(x, y, point, lambda xy: (1 - np.square(xy).sum(-1)) ** -0.5, aspect=1)
