"""The ways in which a row of named numbers can be a point."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from liefm.geometry import Group, Space, half_plane, se2, se3, sl2, so2, so3, sphere
from liefm.geometry.base import ROUNDED


@dataclass(frozen=True)
class Form:
    """`convert` takes a column for each of `roles`, and gives NaN for a row that breaks `rule`."""

    roles: tuple[str, ...]
    convert: Callable[[Tensor], Tensor]
    rule: str


def from_lat_lon(degrees: Tensor) -> Tensor:
    """(..., 2) latitude and longitude -> (..., 3) unit vectors."""
    lat, lon = degrees.deg2rad().unbind(-1)
    return torch.stack([lat.cos() * lon.cos(), lat.cos() * lon.sin(), lat.sin()], -1)


def to_lat_lon(points: Tensor) -> Tensor:
    x, y, z = points.unbind(-1)
    return torch.stack([z.atan2(x.hypot(y)), y.atan2(x)], -1).rad2deg()


def _where(good: Tensor, rows: Tensor) -> Tensor:
    return rows.where(good.unsqueeze(1), math.nan)


def _place(c: Tensor) -> Tensor:
    return _where((c[:, 0].abs() <= 90) & (c[:, 1].abs() <= 360), from_lat_lon(c))


def _quaternion(c: Tensor) -> Tensor:
    return so3.from_quaternion(_where((c.norm(dim=1) - 1).abs() <= ROUNDED, c), order="xyzw")


def entry_names(shape: tuple[int, ...], first: int = 0) -> tuple[str, ...]:
    if len(shape) == 2 and max(shape) < 10:
        return tuple(f"m{i + first}{j + first}" for i in range(shape[0]) for j in range(shape[1]))
    return tuple(f"x{i + first}" for i in range(math.prod(shape)))


def _entries(
    shape: tuple[int, ...], rule: str, finish: Callable[[Tensor], Tensor] = lambda x: x
) -> list[Form]:
    """Entries numbered from 0 or from 1."""
    return [
        Form(entry_names(shape, first), lambda c: finish(c.reshape(-1, *shape)), rule)
        for first in (0, 1)
    ]


def _pose(top: Tensor) -> Tensor:
    """(N, n, n + 1) -> (N, n + 1, n + 1)."""
    g = functional.pad(top, (0, 0, 0, 1))
    g[:, -1, -1] = 1.0
    return g


def _moved(shift: str, turn: Form) -> Form:
    roles, n = tuple(shift.split()), len(shift.split())
    return Form(
        roles + turn.roles,
        lambda c: _pose(torch.cat([turn.convert(c[:, n:]), c[:, :n, None]], 2)),
        turn.rule,
    )


_ROTATION = "a rotation matrix is orthogonal, with determinant 1"
_POSE = f"a pose is [[R, t], [0, 1]], and {_ROTATION}"
_UNIT_QUATERNION = "a quaternion has length 1"
_ANGLE = Form(("angle",), so2.exp, "an angle is finite")
_TURNS = [
    Form(("qx", "qy", "qz", "qw"), _quaternion, _UNIT_QUATERNION),
    Form(("rx", "ry", "rz"), so3.exp, "a rotation vector is finite"),
]
_FORMS: dict[Space, list[Form]] = {
    sphere: [
        Form(
            ("lat", "lon"),
            _place,
            "latitude comes first and is within ±90, and longitude is within ±360",
        ),
        Form(("x", "y", "z"), lambda c: c, "a point of the sphere has length 1"),
    ],
    half_plane: [Form(("x", "y"), lambda c: c, "y is positive")],
    so2: [_ANGLE, *_entries((2, 2), _ROTATION)],
    so3: [
        *_TURNS,
        *(
            Form(f.roles, f.convert, _ROTATION)
            for f in _entries((3, 4), _POSE, lambda m: m[:, :, :3])
        ),
        *_entries((3, 3), _ROTATION),
        Form(("x", "y", "z", "w"), _quaternion, _UNIT_QUATERNION),
    ],
    sl2: [*_entries((2, 2), "the determinant is 1")],
    se2: [_moved("x y", _ANGLE), *_entries((3, 3), _POSE)],
    se3: [
        *_entries((4, 4), _POSE),
        *_entries((3, 4), _POSE, _pose),
        *(_moved("x y z", turn) for turn in (*_TURNS, *_entries((3, 3), _ROTATION))),
    ],
}

# Whole layouts that `columns` can name. "_" is a column to pass over.
PRESETS = {
    "tum": "_,x,y,z,qx,qy,qz,qw",
    "euroc": "_,x,y,z,qw,qx,qy,qz",
    "kitti": ",".join(entry_names((3, 4))),
    "xyzw": "qx,qy,qz,qw",
    "wxyz": "qw,qx,qy,qz",
}

_ALIASES = {
    r"(decimal)?lat(itude)?": "lat",
    r"(decimal)?(lon|long|lng|longitude)": "lon",
    r"(t|p|pos|position|translation|prsr)([xyz])": r"\2",
    r"(q|quat|quaternion|orientation|qrs)([wxyz])": r"q\2",
    r"rotvec([xyz])": r"r\1",
    r"[rt](\d\d)": r"m\1",
    r"theta|yaw|heading": "angle",
    r"re|real": "x",
    r"im|imag": "y",
}
_UNIT = re.compile(r"\[.*\]|\(.*\)|[ _]+(deg|degrees?|dd|rad|radians?)\b")


def forms_of(space: Space) -> list[Form]:
    plain = (
        "the matrix is in the group" if isinstance(space, Group) else "the point is on the space"
    )
    return _FORMS.get(space) or _entries(space.shape, plain)


def written_names(space: Space) -> tuple[str, ...]:
    return (
        tuple("xyz"[: space.shape[0]])
        if space in (sphere, half_plane)
        else entry_names(space.shape)
    )


def role_of(heading: str) -> str:
    """What a column's heading means, whatever its letter case, punctuation and unit."""
    name = re.sub(r"[\W_]", "", _UNIT.sub("", heading.lower()))
    for pattern, role in _ALIASES.items():
        if match := re.fullmatch(pattern, name):
            return match.expand(role)
    return name


def unit_factor(heading: str, role: str) -> float:
    """Latitude and longitude are in degrees and other angles in radians, unless the heading says."""
    unit = match.group() if (match := _UNIT.search(heading.lower())) else ""
    if role in ("lat", "lon"):
        return math.degrees(1) if "rad" in unit else 1.0
    return math.radians(1) if "deg" in unit or "°" in unit else 1.0
