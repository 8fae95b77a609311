"""Chooses the panels that show a space."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from liefm.data.forms import point_names
from liefm.data.layout import FULL_TURN, Layout, plain_layout
from liefm.data.names import name_of
from liefm.geometry import (
    Euclidean,
    Power,
    Product,
    Space,
    Torus,
    half_plane,
    se2,
    se3,
    sim3,
    so2,
    so3,
    sphere,
)
from liefm.geometry.rotations import InQuaternions
from liefm.plot.canvas import Grid, Panel
from liefm.plot.charts import Plane, of_directions, to_scale
from liefm.plot.coordinates import Cloud, Coordinate, along_line, around_circle
from liefm.plot.panels import Coloured, Curve, Shaded
from liefm.plot.turns import turns

_MOST_PAIRED, _MOST_COORDINATES = 8, 36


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


def _entries(space: Space, scene: Scene) -> Panel | Grid:
    cloud = scene.cloud.map(lambda x: x.flatten(1))
    names = scene.layout.names if scene.layout else point_names(space)
    lines = [along_line(name, cloud.column(i)) for i, name in enumerate(names)]
    if len(lines) > 2:
        return _many(lines)
    return Curve(*lines) if len(lines) == 1 else Shaded(Plane(*lines))  # type: ignore[arg-type]


def _angles(scene: Scene, point: Callable[[Tensor], Tensor] = lambda x: x) -> Panel | Grid:
    """Of (N, n) radians, which `point` takes back to the space. Two give a Ramachandran plot."""
    layout = scene.layout or plain_layout(Torus(scene.cloud.points.shape[1]), "degrees")
    cloud, circles = scene.cloud.map(layout.in_file_units), []
    for i, (name, unit) in enumerate(zip(layout.names, layout.units, strict=True)):
        label = f"{name} (°)" if unit == "degrees" and not name_of(name).unit else name
        circles.append(around_circle(label, cloud.column(i), layout.starts[i], FULL_TURN[unit]))
    radians = [2 * math.pi / FULL_TURN[unit] for unit in layout.units]

    def unscaled(angles: Tensor) -> Tensor:
        return point(angles * angles.new_tensor(radians))

    if len(circles) == 1:
        return Curve(circles[0], unscaled, radians[0])
    if len(circles) > 2:
        return _many(circles)
    x, y = circles
    aspect = x.length / y.length if x.periodic and y.periodic else None
    return Shaded(Plane(x, y, unscaled, lambda _: math.prod(radians), aspect))


def _angle_of(matrices: Tensor) -> Tensor:
    return torch.atan2(matrices[..., 1, 0], matrices[..., 0, 0])


def _plane_rotations(space: Space, scene: Scene) -> Panel | Grid:
    """SO(2), and its powers."""
    count = space.dim
    if count == 1 and not scene.layout:
        scene = replace(scene, layout=Layout(("angle",), ("degrees",), (-180,)))
    return _angles(
        scene.map(lambda g: _angle_of(g).view(-1, count)),
        lambda angles: so2.exp(angles[..., None]).view(-1, *space.shape),
    )


def _half_plane(scene: Scene) -> Panel:
    x, y = along_line("x", scene.cloud.column(0)), along_line("y", scene.cloud.column(1), least=0)
    return Shaded(Plane(x, y, area=lambda xy: xy[..., 1] ** -2))


def _rotations(scene: Scene) -> Panel:
    chart = of_directions(scene.cloud.map(lambda r: r[:, :, 2]), "the z axis")
    if scene.shaded:
        return Shaded(chart)
    return Coloured(chart, around_circle("turn about the z axis (°)", turns(scene.cloud)))


def _positions(scene: Scene, names: str) -> list[Coordinate]:
    cloud = scene.cloud.map(lambda g: g[:, :, -1])
    return [along_line(name, cloud.column(i)) for i, name in enumerate(names)]


def _plane_poses(scene: Scene) -> Panel | Grid:
    x, y = to_scale(*_positions(scene, "xy"))
    chart = Plane(x, y, aspect=1)
    heading = around_circle("heading (°)", scene.cloud.map(lambda g: _angle_of(g).rad2deg()))
    if scene.shaded:
        return Grid([[Shaded(chart), Curve(heading, unit=math.radians(1))]])
    return Coloured(chart, heading, arrows=True)


def _poses(scene: Scene, scaled: bool = False) -> Grid:
    """The positions from three sides, above the rotations."""
    x, y, z = to_scale(*_positions(scene, "xyz"), share=1)
    sides: list[Panel | Grid] = [
        Shaded(Plane(a, b, aspect=1, small=True), False) for a, b in ((x, y), (x, z), (y, z))
    ]
    if scaled:
        sizes = scene.cloud.map(lambda g: g[:, :3, 0].norm(dim=1).log())
        sides.append(Curve(along_line("log of the scale", sizes), small=True))
    turned = scene.map(lambda g: g[:, :3, :3] / g[:, :3, :1].norm(dim=1, keepdim=True))
    return Grid([[Grid([sides])], [_rotations(turned)]])


_VIEWS: dict[Space, View] = {
    sphere: lambda scene: Shaded(of_directions(scene.cloud)),
    half_plane: _half_plane,
    so3: _rotations,
    se2: _plane_poses,
    se3: _poses,
    sim3: partial(_poses, scaled=True),
}


def _converted(convert: Callable[[Tensor], Tensor], space: Space) -> View:
    """The view of another space, which `convert` takes the points to."""
    view = view_of(space)
    return lambda scene: view(scene.map(convert))


def _side_by_side(space: Product) -> View:
    def part(index: int, x: Tensor) -> Tensor:
        return space.unpack(x)[index]

    views = [_converted(partial(part, i), factor) for i, factor in enumerate(space.factors)]
    return lambda scene: Grid(
        [[view(scene) for view in views[i : i + 2]] for i in range(0, len(views), 2)]
    )


def has_angles(space: Space) -> bool:
    """Whether its points are nothing but angles."""
    return isinstance(space, Torus) or (space.factor if isinstance(space, Power) else space) is so2


def view_of(space: Space) -> View:
    """Raises if the space has no picture."""
    if space in _VIEWS:
        return _VIEWS[space]
    if isinstance(space, InQuaternions):
        return _converted(space.to_matrix, space.matrices)
    if isinstance(space, Product):
        return _side_by_side(space)
    if has_angles(space) and space.dim <= _MOST_COORDINATES:
        return _angles if isinstance(space, Torus) else partial(_plane_rotations, space)
    if isinstance(space, Power) and not has_angles(space):  # all copies are drawn together
        return _converted(lambda x: x.flatten(0, 1), space.factor)
    if (count := math.prod(space.shape)) > _MOST_COORDINATES:
        kind = "liefm.torus(k)" if isinstance(space, Torus) else "liefm.Euclidean(k)"
        raise ValueError(
            f"a point of {space} has {count} numbers, and a picture shows {_MOST_COORDINATES} at "
            f"most: choose k of them, and draw those as points of {kind}"
        )
    return partial(_entries, space)


def shows_whole_points(space: Space) -> bool:
    """Whether its view is one panel, each place in which is one point of the space."""
    flat = has_angles(space) or isinstance(space, Euclidean)
    return space in (sphere, half_plane) or (flat and space.dim <= 2)
