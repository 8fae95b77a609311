"""Pictures of samples and densities: a world map, the half-plane, and rotations."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from torch import Tensor

from liefm.data.forms import from_lat_lon, to_lat_lon
from liefm.files import FilePath, replacing, require_writable
from liefm.flows.flow import Flow
from liefm.geometry import Space, half_plane, se3, so2, so3, sphere

_COLOURS = "magma_r"
_FORMATS = set(FigureCanvasBase.get_supported_filetypes()) - {"pgf"}  # which needs LaTeX
_RANGE = 1e3  # of the densities that a picture shows


def require_plottable(space: Space, path: FilePath) -> None:
    if space not in (sphere, half_plane, so3, se3):
        raise ValueError(
            f"there is no plot for {space.name}, only for sphere, half_plane, so3 and se3"
        )
    if Path(path).suffix.lower()[1:] not in _FORMATS:
        raise ValueError(
            f"{path}: a plot's name must end in .png, .svg, .pdf or another picture format"
        )
    require_writable(path)


def save(figure: Figure, path: FilePath) -> None:
    with replacing(path) as file:
        figure.savefig(file, format=Path(path).suffix.lower()[1:], dpi=130)


def _axes(space: Space, title: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(6.5, 5) if space is half_plane else (10, 5), layout="constrained")
    axes = figure.add_subplot()
    axes.set_title(title, parse_math=False)
    if space is half_plane:
        axes.set(xlabel="x", ylabel="y")
    else:
        whose = "" if space is sphere else " of the rotated z axis"
        axes.set(
            xlim=(-180, 180),
            ylim=(-90, 90),
            aspect=1,
            xlabel="longitude" + whose,
            ylabel="latitude" + whose,
        )
        axes.set(xticks=range(-180, 181, 60), yticks=range(-90, 91, 30))
    return figure, axes


def _shade(figure: Figure, axes: Any, x: Any, y: Any, density: Any) -> None:
    top = np.quantile(density[density > 0], 0.999)
    mesh = axes.pcolormesh(
        x, y, density, cmap=_COLOURS, norm=LogNorm(top / _RANGE, top), rasterized=True
    )
    figure.colorbar(mesh, label="density", shrink=0.8)


def _shade_directions(figure: Figure, axes: Any, points: Tensor, rows: int) -> None:
    lat, lon = to_lat_lon(points.cpu().double()).numpy().T
    counts, y, x = np.histogram2d(lat, lon, (rows, 2 * rows), ((-90, 90), (-180, 180)))
    area = np.diff(np.sin(np.radians(y)))[:, None] * math.pi / rows
    _shade(figure, axes, x, y, counts / area / len(points))


def _half_plane_window(points: Tensor) -> tuple[float, float, float]:
    low, high = points[:100_000].quantile(points.new_tensor([0.002, 0.998]), dim=0)
    margin = max(0.05 * float(high[0] - low[0]), 1e-6)
    return float(low[0]) - margin, float(high[0]) + margin, 1.05 * float(high[1])


def samples(space: Space, points: Tensor, path: FilePath, title: str = "") -> None:
    """A histogram or, for rotations, the z axis's direction coloured by the turn about it."""
    require_plottable(space, path)
    points = points.detach().cpu().double()
    figure, axes = _axes(space, title)
    if space is sphere:
        _shade_directions(figure, axes, points, 180)
    elif space is half_plane:
        left, right, top = _half_plane_window(points)
        counts, y, x = np.histogram2d(points[:, 1], points[:, 0], 160, ((0, top), (left, right)))
        area = (x[1] - x[0]) * (y[1] - y[0]) / ((y[1:] + y[:-1])[:, None] / 2) ** 2
        _shade(figure, axes, x, y, counts / area / len(points))
    else:
        rotations = points[:20_000, :3, :3]
        direction = sphere.project(rotations)
        turn = so2.log(so3.compose(sphere.lift(direction).mT, rotations)[:, :2, :2])[:, 0].rad2deg()
        lat, lon = to_lat_lon(direction).T
        dots = axes.scatter(lon, lat, c=turn, s=3, cmap="hsv", vmin=-180, vmax=180, linewidths=0)
        figure.colorbar(dots, label="turn about it, degrees", shrink=0.8)
    save(figure, path)


def _shade_grid(figure: Figure, axes: Any, flow: Flow, rows: int) -> None:
    flat, left, right, top = flow.space is half_plane, -180.0, 180.0, 180.0
    if flat:
        left, right, top = _half_plane_window(flow.sample(10_000, seed=0).cpu())
    x = left + (right - left) * (torch.arange(2 * rows) + 0.5) / (2 * rows)
    y = top * (torch.arange(rows) + 0.5) / rows - (0 if flat else 90)
    grid = torch.cartesian_prod(y, x)
    points = grid.flip(1) if flat else from_lat_lon(grid)
    # Few steps leave false specks where the density is low, so what would show is taken again.
    values = flow.log_prob(points, steps=16).exp().cpu()
    shown = values > values.nanquantile(0.999) / (2 * _RANGE)
    values[shown] = flow.log_prob(points[shown]).exp().cpu()
    _shade(figure, axes, x.numpy(), y.numpy(), values.clamp(min=1e-30).view(rows, -1).numpy())


@torch.no_grad()
def density(flow: Flow, path: FilePath, title: str = "", rows: int = 90) -> None:
    """`log_prob` on a grid of `rows` by `2 rows`.

    On SO(3) it is the density of the rotated z axis, from 10 samples a cell: a grid over the turn
    about that axis would miss a sharp density.
    """
    require_plottable(flow.space, path)
    if flow.space is se3:
        raise ValueError("there is no density plot for se3")
    figure, axes = _axes(flow.space, title)
    if flow.space is so3:
        _shade_directions(figure, axes, sphere.project(flow.sample(20 * rows**2, seed=0)), rows)
    else:
        _shade_grid(figure, axes, flow, rows)
    save(figure, path)
