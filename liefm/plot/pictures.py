"""The public calls."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from liefm.checks import check_count, check_tensor
from liefm.data.layout import Layout, plain_layout, require_fit
from liefm.data.points import on_space
from liefm.files import FilePath
from liefm.flows.density.likelihood import require_density
from liefm.flows.flow import Flow
from liefm.flows.train.loop import History
from liefm.formulas.domain import ROUGHLY
from liefm.geometry import Euclidean, Space, Torus
from liefm.plot import canvas
from liefm.plot.charts import Exact
from liefm.plot.coordinates import Cloud
from liefm.plot.history import Losses
from liefm.plot.panels import RANGE
from liefm.plot.smoothing import Array
from liefm.plot.spaces import has_angles, shows_whole_points, view_of
from liefm.plot.views import Scene

Labels = Sequence[str] | Layout | None

_FOR_THE_WINDOW = 5000  # samples that show where an exact density is worth taking


def require_picture(path: FilePath | None, space: Space | None = None) -> None:
    """Raises now what drawing this space into this file would raise later."""
    if space is not None:
        view_of(space)
    if path is not None:
        canvas.require_format(path)


def _rows(call: str, name: str, space: Space, points: Any) -> Tensor:
    """The points as (N, *shape) in float64, without any that are off the space."""
    if not isinstance(points, Tensor):
        points = torch.as_tensor(points, dtype=torch.float64)
    check_tensor(call, name, points, space.shape)
    rows = points.detach().cpu().double().reshape(-1, *space.shape)
    good = on_space(space, rows, ROUGHLY)
    if not good.any():
        raise ValueError(f"{call}: {name} holds no point of {space}")
    if not good.all():
        count = f"{int((~good).sum())} of the {len(rows)} rows of {name}"
        warnings.warn(f"{call}: left out {count}, which are not points of {space}", stacklevel=4)
        return rows[good]
    return rows


def _layout(call: str, space: Space, labels: Labels) -> Layout | None:
    if labels is None:
        return None
    if not (has_angles(space) or isinstance(space, Euclidean)):
        raise ValueError(f"{call}: labels are for angles and Euclidean coordinates, not {space}")
    flat = Torus(space.dim) if has_angles(space) else space
    if not isinstance(labels, Layout):
        if isinstance(labels, str) or len(labels) != space.dim:
            raise ValueError(f"{call}: labels must be a list of {space.dim} names, got {labels!r}")
        labels = replace(plain_layout(flat, "degrees"), names=tuple(map(str, labels)))
    require_fit(call, labels, flat)
    return labels


def _cloud(call: str, space: Space, points: Tensor, data: Tensor | None) -> Cloud:
    rows = _rows(call, "points", space, points)
    return Cloud(rows, rows[:0] if data is None else _rows(call, "data", space, data))


def samples(
    space: Space,
    points: Tensor,
    path: FilePath | None = None,
    title: str = "",
    *,
    ax: Axes | None = None,
    data: Tensor | None = None,
    labels: Labels = None,
) -> Figure:
    """Draws points of a space, and returns the figure.

    The sphere gets an equal-area map of their density, and a torus a Ramachandran or pair plot.
    A rotation is a dot where it takes the z axis, coloured by its turn about that axis. Poses
    also show their positions.

    Args:
        space: The points' space.
        points: (..., *space.shape). Any that are not on the space are left out, with a warning.
        path: A .png, .pdf or .svg file to write. With neither `path` nor `ax`, the figure is a new
            one of pyplot's.
        title: Plain text.
        ax: The axes to draw in. A picture of several panels subdivides them.
        data: Other points of the space, such as the training set, to draw on top.
        labels: On a torus or in Euclidean space, a name for each coordinate, or a file's `Layout`.

    Example:
        >>> angles = torch.randn(2000, 2) * 0.3 + torch.tensor([-1.1, -0.7])
        >>> figure = liefm.plot.samples(liefm.torus(2), angles, "helix.png", labels=["phi", "psi"])
        >>> figure.axes[0].get_xlabel()
        'phi (°)'
    """
    call = "plot.samples"
    if not isinstance(space, Space):
        raise TypeError(f"{call}: space must be one such as flow.space, got {type(space).__name__}")
    require_picture(path, space)
    scene = Scene(_cloud(call, space, points, data), False, _layout(call, space, labels))
    return canvas.render(view_of(space)(scene), path, title, ax)


def _density_at(flow: Flow, context: Any, points: Tensor) -> Array:
    def at(some: Tensor, steps: int | None) -> Tensor:
        batch = some if context is None else some[None]
        return flow.log_prob(batch, context, steps=steps).cpu().double().exp().flatten()

    # Few steps leave false specks where the density is low, so what would show is taken again.
    values = at(points, 16)
    shown = values > values.nanquantile(0.999) / (2 * RANGE)
    values[shown] = at(points[shown], None)
    return values.numpy()


def _has_density(flow: Flow) -> bool:
    try:
        require_density("plot.density", flow)
    except ValueError:
        return False
    return True


@torch.no_grad()
def density(
    flow: Flow,
    path: FilePath | None = None,
    title: str = "",
    rows: int = 90,
    *,
    ax: Axes | None = None,
    data: Tensor | None = None,
    context: Any = None,
    labels: Labels = None,
) -> Figure:
    """Draws a flow's density, and returns the figure.

    On the sphere, the half-plane and one or two angles or Euclidean coordinates, this is `log_prob`
    on a grid. Elsewhere, and for a flow that has no `log_prob`, each panel is a marginal density
    that is estimated from samples. For rotations it is that of the rotated z axis. The other
    arguments are those of `samples`.

    Args:
        rows: How fine the picture is. It takes `2 rows^2` values of `log_prob`, or ten times as
            many samples.
        context: For a conditional flow, the one row of context to draw.
        labels: By default those of the file that `liefm fit` trained the flow on.

    Example:
        >>> flow = liefm.Flow(sphere, context=2)
        >>> figure = liefm.plot.density(flow, "untrained.png", rows=4, context=torch.ones(2))
    """
    call, space = "plot.density", flow.space
    require_picture(path, space)
    rows = check_count(call, "rows", rows)
    layout = _layout(call, space, Layout.from_notes(flow.notes) if labels is None else labels)
    if isinstance(context, Tensor) and context.dim() == 1 and context.is_floating_point():
        context = context[None]
    if context is not None and len(flow.sample(1, seed=0, context=context)) > 1:
        raise ValueError(f"{call}: context must have one row. Draw each row into an ax of its own")
    exact = None
    if shows_whole_points(space) and _has_density(flow):
        exact = Exact(partial(_density_at, flow, context), rows)
    count = min(20 * rows**2, _FOR_THE_WINDOW) if exact else 20 * rows**2
    cloud = _cloud(call, space, flow.sample(count, seed=0, context=context), data)
    return canvas.render(view_of(space)(Scene(cloud, True, layout)), path, title, ax, exact)


def losses(
    history: History, path: FilePath | None = None, title: str = "", *, ax: Axes | None = None
) -> Figure:
    """Draws the training and validation losses that `fit` returned, and returns the figure.

    A dotted line marks the step whose weights the flow kept. The other arguments are those of
    `samples`.

    Example:
        >>> history = liefm.fit(liefm.Flow(sphere), sphere.uniform(100), steps=3)
        >>> figure = liefm.plot.losses(history, "losses.png")
    """
    if not isinstance(history, History) or not history.losses:
        raise ValueError("plot.losses: history must be what fit returned, with at least one step")
    require_picture(path)
    return canvas.render(Losses(history), path, title, ax)
