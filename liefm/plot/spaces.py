"""Chooses the view of a space."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from liefm.data.forms import point_names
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
from liefm.geometry.symmetry import Modulo
from liefm.plot import views
from liefm.plot.canvas import Grid
from liefm.plot.views import Scene, View
from liefm.spaces import SO, SPD, Grassmann, Hyperbolic, Sphere

Convert = Callable[[Tensor], Tensor]

_MOST_NUMBERS = 36
_VIEWS: dict[Space, View] = {
    sphere: views.directions,
    half_plane: views.hyperbolic_plane,
    so3: views.rotations,
    se2: views.plane_poses,
    se3: views.poses,
    sim3: partial(views.poses, scaled=True),
}
# By kind and dimension.
_BUILT_IN_TWINS: dict[tuple[type, int], Space] = {(Sphere, 2): sphere, (SO, 1): so2, (SO, 3): so3}


def _built_in(space: Space) -> Space:
    """The built-in space with the same points, if there is one."""
    return _BUILT_IN_TWINS.get((type(space), space.dim), space)


def _converted(convert: Convert, view: View) -> View:
    return lambda scene: view(scene.map(convert))


def _side_by_side(space: Product) -> View:
    def part(index: int, x: Tensor) -> Tensor:
        return space.unpack(x)[index]

    each = [_converted(partial(part, i), view_of(factor)) for i, factor in enumerate(space.factors)]

    def in_pairs(scene: Scene) -> Grid:
        panels = [view(scene) for view in each]
        return Grid([panels[i : i + 2] for i in range(0, len(panels), 2)])

    return in_pairs


def _require_few(space: Space, count: int) -> None:
    if count > _MOST_NUMBERS:
        kind = "liefm.torus(k)" if has_angles(space) else "liefm.Euclidean(k)"
        raise ValueError(
            f"a point of {space} has {count} numbers, and a picture shows {_MOST_NUMBERS} at "
            f"most: choose k of them, and draw those as points of {kind}"
        )


def _numbers(names: Sequence[str], convert: Convert) -> View:
    return _converted(convert, partial(views.entries, names))


def _upper_triangle(space: Space, letter: str, symmetric: Convert) -> View:
    n = space.shape[0]
    _require_few(space, n * (n + 1) // 2)
    i, j = torch.triu_indices(n, n, device="cpu").tolist()
    names = [f"{letter}{a}{b}" for a, b in zip(i, j, strict=True)]
    return _numbers(names, lambda x: symmetric(x)[:, i, j])


def has_angles(space: Space) -> bool:
    """Whether its points are angles, or the matrices of SO(2) for them."""
    single = space.factor if isinstance(space, Power) else space
    return isinstance(space, Torus) or _built_in(single) is so2


def view_of(space: Space) -> View:
    """Raises if the space has no picture."""
    if (twin := _built_in(space)) in _VIEWS:
        return _VIEWS[twin]
    if has_angles(space):
        _require_few(space, space.dim)
        return views.angles if isinstance(space, Torus) else partial(views.plane_rotations, space)
    match space:
        case InQuaternions():
            return _converted(space.to_matrix, view_of(space.matrices))
        case Modulo():
            return partial(views.symmetric_rotations, space.symmetries)
        case Product():
            return _side_by_side(space)
        case Power():  # all copies are drawn together
            return _converted(lambda x: x.flatten(0, 1), view_of(space.factor))
        case Sphere(dim=1):
            return _converted(lambda x: torch.atan2(x[:, 1:], x[:, :1]), views.angles)
        case Hyperbolic():  # its entries grow exponentially with distance
            _require_few(space, space.dim)
            return _numbers([f"v{i}" for i in range(space.dim)], space.to_coordinates)
        case SPD():
            return _upper_triangle(space, "m", lambda x: x)
        case Grassmann():  # unlike the columns, the projector is the same for every basis
            return _upper_triangle(space, "p", lambda x: x @ x.mT)
    _require_few(space, math.prod(space.shape))
    return partial(views.entries, point_names(space))


def shows_whole_points(space: Space) -> bool:
    """Whether its view is one panel, each place in which is one point of the space."""
    flat = has_angles(space) or isinstance(space, Euclidean)
    return _built_in(space) in (sphere, half_plane) or (flat and space.dim <= 2)
