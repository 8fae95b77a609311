"""The panels that show each kind of point."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from liefm.data.layout import FULL_TURN, Layout, plain_layout
from liefm.data.names import name_of
from liefm.geometry import (
    Space,
    Torus,
    so2,
)
from liefm.plot.canvas import Grid, Panel
from liefm.plot.charts import Plane, of_directions, to_scale
from liefm.plot.coordinates import Cloud, Coordinate, along_line, around_circle, thinned
from liefm.plot.panels import MOST_DOTS, Coloured, Curve, Shaded
from liefm.plot.turns import turns

_MOST_PAIRED, _MOST_COPIES = 8, 1_000_000


@dataclass(frozen=True)
class Scene:
    """What to show. If it is to be `shaded`, densities take the place of coloured dots."""

    cloud: Cloud
    shaded: bool
    layout: Layout | None = None

    def map(self, function: Callable[[Tensor], Tensor]) -> "Scene":
        return replace(self, cloud=self.cloud.map(function))


View = Callable[[Scene], Panel | Grid]


def _many(coordinates: Sequence[Coordinate]) -> Grid:
    """Every pair of a few coordinates, or each of many by itself."""
    if len(coordinates) > _MOST_PAIRED:
        curves: list[Panel | Grid] = [Curve(x, small=True) for x in coordinates]
        across = math.ceil(math.sqrt(len(curves)))
        while len(curves) % across == 1:  # a last panel by itself would be stretched
            across += 1
        return Grid([curves[i : i + across] for i in range(0, len(curves), across)])
    rows: list[list[Panel | Grid]] = [
        [*(Shaded(Plane(x, y, small=True), False) for x in coordinates[:i]), Curve(y, small=True)]
        for i, y in enumerate(coordinates)
    ]
    return Grid(rows, triangle=True)


def entries(names: Sequence[str], scene: Scene) -> Panel | Grid:
    """Of any numbers."""
    cloud = scene.cloud.map(lambda x: x.flatten(1))
    names = scene.layout.names if scene.layout else names
    lines = [along_line(name, cloud.column(i)) for i, name in enumerate(names)]
    if len(lines) > 2:
        return _many(lines)
    return Curve(*lines) if len(lines) == 1 else Shaded(Plane(*lines))  # type: ignore[arg-type]


def angles(scene: Scene, point: Callable[[Tensor], Tensor] = lambda x: x) -> Panel | Grid:
    """Of (N, n) radians, which `point` takes back to the space. Two give a Ramachandran plot."""
    layout = scene.layout or plain_layout(Torus(scene.cloud.points.shape[1]), "degrees")
    cloud, circles = scene.cloud.map(layout.in_file_units), []
    for i, (name, unit) in enumerate(zip(layout.names, layout.units, strict=True)):
        label = f"{name} (°)" if unit == "degrees" and not name_of(name).unit else name
        circles.append(around_circle(label, cloud.column(i), layout.starts[i], FULL_TURN[unit]))
    radians = [2 * math.pi / FULL_TURN[unit] for unit in layout.units]

    def unscaled(shown: Tensor) -> Tensor:
        return point(shown * shown.new_tensor(radians))

    if len(circles) == 1:
        return Curve(circles[0], unscaled, radians[0])
    if len(circles) > 2:
        return _many(circles)
    x, y = circles
    aspect = x.length / y.length if x.periodic and y.periodic else None
    return Shaded(Plane(x, y, unscaled, lambda _: math.prod(radians), aspect))


def _angle_of(matrices: Tensor) -> Tensor:
    return torch.atan2(matrices[..., 1, 0], matrices[..., 0, 0])


def plane_rotations(space: Space, scene: Scene) -> Panel | Grid:
    """SO(2), and its powers."""
    count = space.dim
    if count == 1 and not scene.layout:
        scene = replace(scene, layout=Layout(("angle",), ("degrees",), (-180,)))
    return angles(
        scene.map(lambda g: _angle_of(g).view(-1, count)),
        lambda radians: so2.exp(radians[..., None]).view(-1, *space.shape),
    )


def hyperbolic_plane(scene: Scene) -> Panel:
    x, y = along_line("x", scene.cloud.column(0)), along_line("y", scene.cloud.column(1), least=0)
    return Shaded(Plane(x, y, area=lambda xy: xy[..., 1] ** -2))


def directions(scene: Scene) -> Panel:
    return Shaded(of_directions(scene.cloud))


def _at_most(count: int, points: Tensor) -> Tensor:
    return torch.from_numpy(thinned(points.numpy(), count))


def rotations(scene: Scene, folds: int = 1) -> Panel:
    """Turns about the z axis that differ by 360 degrees over `folds` count as the same."""
    scene = scene if scene.shaded else scene.map(partial(_at_most, MOST_DOTS))
    chart = of_directions(scene.cloud.map(lambda r: r[:, :, 2]), "the z axis")
    if scene.shaded:
        return Shaded(chart)
    turn = around_circle("turn about the z axis (°)", turns(scene.cloud), -180 / folds, 360 / folds)
    return Coloured(chart, turn)


def symmetric_rotations(symmetries: Tensor, scene: Scene) -> Panel:
    """Each rotation once for every place where one of its representatives takes the z axis."""
    axes = symmetries[:, :, 2]
    same_axis = axes @ axes.T > 1 - 1e-6
    distinct = symmetries[~same_axis.tril(-1).any(1)]

    def copies(r: Tensor) -> Tensor:
        return (_at_most(_MOST_COPIES // len(distinct), r)[:, None] @ distinct).flatten(0, 1)

    return rotations(scene.map(copies), folds=len(symmetries) // len(distinct))


def _positions(scene: Scene, names: str) -> list[Coordinate]:
    cloud = scene.cloud.map(lambda g: g[:, :, -1])
    return [along_line(name, cloud.column(i)) for i, name in enumerate(names)]


def plane_poses(scene: Scene) -> Panel | Grid:
    x, y = to_scale(*_positions(scene, "xy"))
    chart = Plane(x, y, aspect=1)
    heading = around_circle("heading (°)", scene.cloud.map(lambda g: _angle_of(g).rad2deg()))
    if scene.shaded:
        return Grid([[Shaded(chart), Curve(heading, unit=math.radians(1))]])
    return Coloured(chart, heading, arrows=True)


def poses(scene: Scene, scaled: bool = False) -> Grid:
    """The positions from three sides, above the rotations."""
    x, y, z = to_scale(*_positions(scene, "xyz"), share=1)
    sides: list[Panel | Grid] = [
        Shaded(Plane(a, b, aspect=1, small=True), False) for a, b in ((x, y), (x, z), (y, z))
    ]
    if scaled:
        sizes = scene.cloud.map(lambda g: g[:, :3, 0].norm(dim=1).log())
        sides.append(Curve(along_line("log of the scale", sizes), small=True))
    turned = scene.map(lambda g: g[:, :3, :3] / g[:, :3, :1].norm(dim=1, keepdim=True))
    return Grid([[Grid([sides])], [rotations(turned)]])
