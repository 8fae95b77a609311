"""How a file names and measures the coordinates of a torus or of Euclidean space."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from liefm.data.forms import point_names
from liefm.geometry import Euclidean, Space, Torus

FULL_TURN = {"degrees": 360.0, "radians": 2 * math.pi, "milliradians": 2000 * math.pi}
_SLACK = 1e-3  # of a turn, by which a rounded angle can overstep its range


@dataclass(frozen=True)
class Layout:
    """The names, units and ranges that a file gives to a point's coordinates.

    `read_dataset` finds it for a torus or for Euclidean space. Give it to `write` to get a file
    like the one that was read, or to `read_dataset` to read a second file in the same way.

    Attributes:
        names: The heading of each coordinate.
        units: On a torus, "degrees", "radians" or "milliradians" for each angle.
        starts: On a torus, where each angle's range begins, in its unit: 0 for 0 to 360.
        positions: The index of each coordinate's column in the file.
        width: How many columns the file has.

    Example:
        >>> layout = liefm.data.Layout(("phi", "psi"), ("degrees",) * 2, starts=(-180, 0))
        >>> layout.in_file_units(torch.tensor([[-1.0, -1.0]])).round()
        tensor([[-57., 303.]])
    """

    names: tuple[str, ...]
    units: tuple[str, ...] = ()
    starts: tuple[float, ...] = ()
    positions: tuple[int, ...] = ()
    width: int = 0

    def __post_init__(self) -> None:
        count = len(self.names)
        sound = (
            all(isinstance(name, str) for name in self.names)
            and all(unit in FULL_TURN for unit in self.units)
            and all(map(math.isfinite, self.starts))
            and all(isinstance(i, int) and 0 <= i < self.width for i in self.positions)
            and len(self.units) == len(self.starts) in (0, count)
            and len(self.positions) in (0, count)
        )
        if not sound:
            raise ValueError(
                "Layout: each coordinate needs a name, and on a torus also a start and one of the "
                f"units {', '.join(FULL_TURN)}"
            )

    def in_file_units(self, points: Tensor) -> Tensor:
        """(..., n) points as the file would have them: each angle in its unit and its range."""
        if not self.units:
            return points
        exact = points.double()
        turn, start = exact.new_tensor([[FULL_TURN[unit] for unit in self.units], self.starts])
        angles = exact * (turn / (2 * math.pi))
        return (angles - turn * ((angles - start) / turn).floor()).to(points.dtype)

    def to_notes(self) -> dict[str, Any]:
        """What to add to `flow.notes`, so that commands and pictures follow this layout."""
        return {"layout": asdict(self)}

    @staticmethod
    def from_notes(notes: Mapping[str, Any]) -> "Layout | None":
        """The layout in a flow's `notes`, if they hold one."""
        if not isinstance(saved := notes.get("layout"), dict):
            return None
        try:
            fields: dict[str, Any] = {k: v if k == "width" else tuple(v) for k, v in saved.items()}
            return Layout(**fields)
        except (TypeError, ValueError):  # the user's own notes may have the same key
            return None


def plain_layout(space: Space, unit: str = "radians") -> Layout:
    """Numbered coordinates, with any angles between minus and plus half a turn."""
    count = space.dim if isinstance(space, Torus) else 0
    return Layout(point_names(space), (unit,) * count, (-FULL_TURN[unit] / 2,) * count)


def require_fit(call: str, layout: Layout, space: Space) -> None:
    fits = isinstance(space, Torus if layout.units else Euclidean)
    if not fits or len(layout.names) != space.dim:
        kind = "angles" if layout.units else "Euclidean coordinates"
        raise ValueError(f"{call}: a layout of {len(layout.names)} {kind} does not fit {space}")


def range_starts(radians: Tensor, units: Sequence[str]) -> tuple[float, ...]:
    """Where the range of each column of these (N, n) unwrapped angles begins, in its unit."""
    lows, highs = ((x.double() / (2 * math.pi)).tolist() for x in torch.aminmax(radians, dim=0))
    # A column between 0 and half a turn fits both of the usual ranges, so it follows the others.
    usual = (-0.5, 0.0) if min(lows) < -_SLACK else (0.0, -0.5)

    def start(low: float, high: float) -> float:
        for first in (*usual, -1.0):
            if first - _SLACK <= low and high <= first + 1 + _SLACK:
                return first
        return (low + high - 1) / 2 if high - low <= 1 else -0.5

    return tuple(
        start(low, high) * FULL_TURN[unit]
        for low, high, unit in zip(lows, highs, units, strict=True)
    )
