"""The ways in which a row of named numbers can be a point."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from liefm.geometry import Group, Power, Space, Torus, half_plane, se2, se3, sl2, so2, so3, sphere
from liefm.geometry.base import ROUNDED
from liefm.spaces import SO, SPD, Grassmann, Hyperbolic, Sphere, Stiefel


@dataclass(frozen=True)
class Form:
    """`convert` takes a column for each of `roles`, and gives NaN for a row that breaks `rule`.

    The roles in `angles` come in radians, but for latitude and longitude, which come in degrees.
    Euler angles have a `sequence`, which is "?" while it is unknown.
    """

    title: str
    roles: tuple[str, ...]
    convert: Callable[[Tensor], Tensor]
    rule: str
    angles: tuple[str, ...] = ()
    sequence: str | None = None


def from_lat_lon(degrees: Tensor) -> Tensor:
    """Unit vectors (..., 3) from latitudes and longitudes (..., 2) in degrees.

    The north pole is (0, 0, 1), and longitude 0 crosses the equator at (1, 0, 0).

    Example:
        >>> liefm.data.from_lat_lon(torch.tensor([30.0, 0.0]))
        tensor([0.8660, 0.0000, 0.5000])
    """
    lat, lon = degrees.deg2rad().unbind(-1)
    return torch.stack([lat.cos() * lon.cos(), lat.cos() * lon.sin(), lat.sin()], -1)


def to_lat_lon(points: Tensor) -> Tensor:
    """Latitudes and longitudes (..., 2), in degrees within ±90 and ±180, of vectors (..., 3)."""
    x, y, z = points.unbind(-1)
    return torch.stack([z.atan2(x.hypot(y)), y.atan2(x)], -1).rad2deg()


def _where(good: Tensor, rows: Tensor) -> Tensor:
    return rows.where(good.unsqueeze(1), math.nan)


def _place(c: Tensor) -> Tensor:
    return _where((c[:, 0].abs() <= 90) & (c[:, 1].abs() <= 360), from_lat_lon(c))


def _unit(c: Tensor) -> Tensor:
    length = c.square().sum(1, keepdim=True).sqrt()
    return (c / length).where((length - 1).abs() <= ROUNDED, math.nan)


def entry_names(shape: tuple[int, ...], first: int = 0) -> tuple[str, ...]:
    if len(shape) == 2 and max(shape) < 10:
        return tuple(f"m{i + first}{j + first}" for i in range(shape[0]) for j in range(shape[1]))
    return tuple(f"x{i + first}" for i in range(math.prod(shape)))


def _angle_names(count: int) -> tuple[str, ...]:
    return tuple(f"angle{i + 1}" for i in range(count))


def point_names(space: Space) -> tuple[str, ...]:
    """The headings of a point's own entries."""
    if space in (sphere, half_plane):
        return tuple("xyz"[: space.shape[0]])
    if isinstance(space, Torus):
        return _angle_names(space.dim)
    return entry_names(space.shape)


def _entries(
    shape: tuple[int, ...], rule: str, finish: Callable[[Tensor], Tensor] = lambda x: x
) -> list[Form]:
    """Entries numbered from 0 or from 1."""
    title = f"a {shape[0]} x {shape[1]} matrix" if len(shape) == 2 else "a point's entries"
    return [
        Form(title, entry_names(shape, first), lambda c: finish(c.reshape(-1, *shape)), rule)
        for first in (0, 1)
    ]


def _pose(top: Tensor) -> Tensor:
    """(N, n, n + 1) -> (N, n + 1, n + 1)."""
    g = functional.pad(top, (0, 0, 0, 1))
    g[:, -1, -1] = 1.0
    return g


def _moved(shift: tuple[str, ...], turn: Form) -> Form:
    n = len(shift)
    return replace(
        turn,
        title=f"a position and {turn.title}",
        roles=shift + turn.roles,
        convert=lambda c: _pose(torch.cat([turn.convert(c[:, n:]), c[:, :n, None]], 2)),
    )


def _quaternion(names: str) -> Form:
    return Form(
        "a quaternion",
        tuple(names.split()),
        lambda c: so3.from_quaternion(_unit(c), order="xyzw"),
        "a quaternion has length 1",
    )


def _euler(names: str, sequence: str, by_axis: bool) -> Form:
    """With `by_axis` the names are those of the turns about x, y and z, whatever their order."""
    roles, axes = tuple(names.split()), ["xyz".find(axis) for axis in sequence.lower()]
    order = axes if by_axis and len(set(axes)) == 3 else [0, 1, 2]

    def convert(c: Tensor) -> Tensor:
        return so3.from_euler(c[:, order], sequence)

    kind = "intrinsic" if sequence.isupper() else "extrinsic"
    return Form(f"Euler angles ({kind} {sequence})", roles, convert, _FINITE, roles, sequence)


_FINITE = "an angle is finite"
_ROTATION = "a rotation matrix is orthogonal, with determinant 1"
_POSE = f"a pose is [[R, t], [0, 1]], and {_ROTATION}"
_RULES: dict[type, str] = {
    Sphere: "a point of the sphere has length 1",
    Hyperbolic: "the first entry of a point of the hyperboloid is sqrt(1 + the others' squares)",
    SO: _ROTATION,
    SPD: "the matrix is symmetric and positive definite",
    **dict.fromkeys((Stiefel, Grassmann), "the matrix, read row by row, has orthonormal columns"),
}
_VECTOR = ("rx", "ry", "rz")
PLACE = Form(
    "latitude and longitude",
    ("lat", "lon"),
    _place,
    "latitude comes first and is within ±90, and longitude is within ±360",
    ("lat", "lon"),
)
_PLANE_TURNS = [
    Form("an angle", ("angle",), so2.exp, _FINITE, ("angle",)),
    Form(
        "a quaternion about z",
        ("qz", "qw"),
        lambda c: so2.exp(2 * torch.atan2(*_unit(c).split(1, 1))),
        "a quaternion about z has length 1",
    ),
]


def _turns(sequence: str | None) -> list[Form]:
    """A form comes before those that would take only some of its columns."""
    return [
        *map(_quaternion, ("qx qy qz qw", "qx qy qz w", "rx ry rz w", "rotx roty rotz w")),
        Form(
            "an axis and an angle",
            (*_VECTOR, "angle"),
            lambda c: so3.exp(_unit(c[:, :3]) * c[:, 3:]),
            "an axis has length 1",
            ("angle",),
        ),
        _euler("rx ry rz", sequence, by_axis=True)
        if sequence
        else Form("a rotation vector", _VECTOR, so3.exp, _FINITE, _VECTOR),
        _euler("roll pitch angle", "xyz" if sequence in (None, "?") else sequence, by_axis=True),
        _euler("rotx roty rotz", sequence or "?", by_axis=True),
        _euler("phi angle psi", sequence or "?", by_axis=True),
        _euler("angle1 angle2 angle3", sequence or "?", by_axis=False),
        _euler("phi1 phi phi2", sequence or "?", by_axis=False),
    ]


def forms_of(space: Space, sequence: str | None = None) -> list[Form]:
    """In order of preference. `sequence` is that of any Euler angles, as SciPy spells it."""
    if space is sphere:
        rule = "a point of the sphere has length 1"
        return [PLACE, Form("a unit vector", ("x", "y", "z"), lambda c: c, rule)]
    if space is half_plane:
        return [Form("a point", ("x", "y"), lambda c: c, "y is positive")]
    if space is so2:
        return [*_PLANE_TURNS, *_entries((2, 2), _ROTATION)]
    if space is se2:
        return [*(_moved(("x", "y"), turn) for turn in _PLANE_TURNS), *_entries((3, 3), _POSE)]
    if space is so3:
        return [
            *_turns(sequence),
            *_entries((4, 4), _ROTATION, lambda m: m[:, :3, :3]),
            *_entries((3, 4), _ROTATION, lambda m: m[:, :, :3]),
            *_entries((3, 3), _ROTATION),
            _quaternion("x y z w"),
        ]
    if space is se3:
        turns = (*_turns(sequence), *_entries((3, 3), _ROTATION))
        moved = (_moved(("x", "y", "z"), turn) for turn in turns)
        return [*_entries((4, 4), _POSE), *_entries((3, 4), _POSE, _pose), *moved]
    if space is sl2:
        return _entries((2, 2), "the determinant is 1")
    rule = "the matrix is in the group" if isinstance(space, Group) else "the point is on the space"
    rule = _RULES.get(type(space), rule)
    forms = _entries(space.shape, rule)
    if isinstance(space, Power) and space.factor is so2:
        angles = _angle_names(space.count)
        forms.append(Form("angles", angles, lambda c: so2.exp(c[..., None]), _FINITE, angles))
    return forms
