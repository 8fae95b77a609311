"""Chooses columns that can have any names and any number.

Those are the coordinates of a torus or of Euclidean space, and the entries of a point of a space
of any dimension.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from liefm.data.cells import number
from liefm.data.choice import OPTION, Choice, by_name
from liefm.data.columns import position
from liefm.data.forms import Form, forms_of, point_names
from liefm.data.layout import FULL_TURN, Layout, require_fit
from liefm.data.names import DEGREES, RADIANS, name_of, without_unit, words
from liefm.data.selection import Selection
from liefm.data.spaces import KINDS
from liefm.data.table import Table
from liefm.data.units import ANGLES_OPTION, Column, measured
from liefm.geometry import Space, Torus
from liefm.geometry.base import ROUNDED

_ANGLE = re.compile(
    r"(?:alpha|beta|gamma|delta|epsilon|zeta|eta|theta|kappa|nu|tau|phi|chi|psi|omega|[α-ωϕ]"  # noqa: RUF001
    rf"|angles?|torsion|dihedral|roll|pitch|yaw|heading|{DEGREES}|{RADIANS})\d*"
)
_ROW_LABEL = re.compile(r"|unnamed 0|(?:\w+ )?(?:id|idx|index)|row|frame|no")
_NO_ANGLE = re.compile(r"time\b.*|timestamp|t|step|model|res(?:i|id|idue)? ?(?:no|num|number|seq)?")
_ENOUGH_ROWS = 20  # to judge a column by its numbers
# As radians this would be seven turns, so a file that names no unit must be in degrees.
_SURELY_DEGREES = 45


def _by_option(table: Table, option: str) -> list[tuple[int, str]]:
    """Each column's index, and any name that the user gave it."""
    items = [item.strip() for item in option.split(",")]
    only_numbers = Table(table.width, [])
    if "_" in items or not (table.headings or any(re.search(r"^\d|=", item) for item in items)):
        position(str(len(items)), only_numbers)  # raises if there are more names than columns
        return [(i, name) for i, name in enumerate(items) if name != "_"]
    found = []
    for item in items:
        name, _, column = ("", "", item) if item in table.headings else item.rpartition("=")
        if (span := re.fullmatch(r"(\d+) *- *(\d+)", item)) and item not in table.headings:
            first, last = sorted(position(end, only_numbers) for end in span.groups())
            found += [(i, "") for i in range(first, last + 1)]
        else:
            found.append((position(column.strip(), table), name.strip()))
    return found


def _as_before(table: Table, before: Layout) -> list[int] | None:
    """The columns with the same headings as in an earlier file, or else in the same places."""
    if not table.headings:
        same = table.width == before.width
        if same and not table.separator and sorted(before.positions) != list(before.positions):
            raise ValueError(f"the first file's columns were reordered: give these with {OPTION}")
        return list(before.positions) if same else None
    for key in (str, without_unit):
        headings, names = list(map(key, table.headings)), list(map(key, before.names))
        if all(headings.count(name) == names.count(name) == 1 for name in names):
            return [headings.index(name) for name in names]
    if tuple(table.headings[: len(names)]) == before.names:
        return list(range(len(names)))
    # If a real earlier file shares only some of its headings, this one probably lacks a column.
    if before.positions and set(names) & set(headings):
        raise ValueError(
            f"the columns {','.join(before.names)[:200]} are needed, but found "
            f"{','.join(table.headings)[:200]!r}: name them with {OPTION}"
        )
    return None


def _values(table: Table, index: int) -> list[float]:
    return [found.value for found in table.numbers(index)]


def _whole(table: Table, index: int) -> bool:
    return all(value.is_integer() for value in _values(table, index))


def _heading(table: Table, index: int) -> str:
    return " ".join(words(table.headings[index])) if table.headings else ""


def _labels_rows(table: Table, index: int) -> bool:
    """Whether it is a column of identifiers or row numbers, such as pandas and R add."""
    values = _values(table, index)
    if not table.headings:
        counts = values[:1] in ([0], [1]) and all(b == a + 1 for a, b in pairwise(values))
        return index == 0 and len(values) > 3 and counts
    # A "body mass index" has fractions, and an "air quality index" repeats itself in no order.
    orderly = len(set(values)) == len(values) or values == sorted(values)
    return bool(_ROW_LABEL.fullmatch(_heading(table, index))) and _whole(table, index) and orderly


def _ask(table: Table, doubt: str, likely: Sequence[int]) -> ValueError:
    example = ",".join(map(table.label, likely))[:200]
    return ValueError(f"{doubt}: choose the angles with {OPTION}, as in {example!r}")


def _angles_among(table: Table, numeric: list[int]) -> list[int]:
    """The columns that are named or measured as angles, or all if the file marks none."""

    def is_marked(i: int) -> bool:
        said = words(" ".join([_heading(table, i), *table.units[i : i + 1]]))
        return any(map(_ANGLE.fullmatch, said)) or any(n.degrees for n in table.numbers(i))

    numeric = [i for i in numeric if not _NO_ANGLE.fullmatch(_heading(table, i))]
    if marked := list(filter(is_marked, numeric)):
        if 2 * len(marked) < len(numeric):
            raise _ask(table, "only a few of the columns are named as angles", marked)
        return marked
    if len(table.sample) >= _ENOUGH_ROWS:
        measures = [i for i in numeric if not _whole(table, i)]
        if 0 < len(measures) < len(numeric):
            whole = table.label(min(set(numeric) - set(measures)))
            raise _ask(table, f"column {whole} has only whole numbers, like a label", measures)
    return numeric


def _holds_numbers(table: Table, index: int) -> bool:
    """Most cells must, as an identifier such as 2e52 can look like a number. (1.5) and $3 count, so
    that their column is refused and not passed over."""
    cells = table.column(index)
    return 0 < len(cells) <= 2 * sum(number(cell.strip("()$€£%- ")) is not None for cell in cells)


def _by_content(table: Table, angles: bool, size: int | None, taken: Sequence[int]) -> list[int]:
    numeric = [i for i in range(table.width) if i not in taken and _holds_numbers(table, i)]
    if len(numeric) in (1, size):
        return numeric
    numeric = [i for i in numeric if not _labels_rows(table, i)]
    return _angles_among(table, numeric) if angles and len(numeric) != size else numeric


def _with_units(table: Table, columns: list[Column], before: Layout | None) -> list[Column]:
    """Settles the unit of angles for which neither the file nor the user names one."""
    if not all(column.assumed for column in columns):
        return columns
    largest = max((abs(x) for column in columns for x in _values(table, column.index)), default=0)
    units = before.units if before else ()
    if not units:
        units = ("degrees" if largest > _SURELY_DEGREES else "radians",) * len(columns)
    elif "radians" not in units and largest <= 2 * math.pi + ROUNDED:
        raise ValueError(
            f"these angles look like radians, but the first file's were in {units[0]}: "
            f"set {ANGLES_OPTION}"
        )
    return [
        replace(column, unit=unit, factor=2 * math.pi / FULL_TURN[unit])
        for column, unit in zip(columns, units, strict=True)
    ]


def _require_count(space: Space | str, table: Table, indices: list[int], size: int | None) -> None:
    if len(set(indices)) < len(indices):
        raise ValueError(f"{OPTION} names a column twice")
    if not indices or len(indices) != (size or len(indices)):
        found = ",".join(map(table.label, indices))[:200]
        raise ValueError(
            f"{space} needs {size or 'some'} columns of numbers, but found "
            f"{f'{len(indices)} ({found})' if indices else 'none'}: choose them with {OPTION}"
        )


def choose_entries(space: Space, table: Table, option: str | None, taken: Sequence[int]) -> Choice:
    """A point's entries, row by row: by the user's option, or else by numbered headings, or else
    from all the columns of numbers."""
    size = math.prod(space.shape)
    if option:
        indices = [i for i, _ in _by_option(table, option)]
    elif size <= table.width and (choice := by_name(forms_of(space), table.headings)):
        return choice
    else:
        indices = _by_content(table, False, size, taken)
    _require_count(space, table, indices, size)
    return Choice(forms_of(space)[0], tuple(indices))


def choose(
    space: Space | str,
    table: Table,
    option: str | None,
    angles: str | None,
    taken: Sequence[int],
    before: Layout | None,
) -> Selection:
    """By the user's option, or else as in the file of `before`, or else by what the columns hold.

    The columns in `taken` hold something else.
    """
    kind: Any = KINDS[space] if isinstance(space, str) else type(space)
    if before:
        space = kind(len(before.names)) if isinstance(space, str) else space
        require_fit("read", before, space)
    size = None if isinstance(space, str) else space.dim
    if option:
        chosen = _by_option(table, option)
    else:
        # With no earlier file, a space of known size looks for the names that `write` gives.
        known = before or (None if isinstance(space, str) else Layout(point_names(space)))
        indices = known and _as_before(table, known)
        chosen = [(i, "") for i in indices or _by_content(table, kind is Torus, size, taken)]
    indices, given = [i for i, _ in chosen], [name for _, name in chosen]
    _require_count(space, table, indices, size)

    space = kind(len(chosen)) if isinstance(space, str) else space
    headings = [table.headings[i] if table.headings else "" for i in indices]
    offered = zip(given, headings, point_names(space), strict=True)
    names = tuple(by_user or by_file or numbered for by_user, by_file, numbered in offered)
    # A role is what a message about a bad cell calls its column.
    roles = tuple(
        f"column {i + 1} ({heading[:40]})" if heading else f"column {i + 1}"
        for i, heading in zip(indices, headings, strict=True)
    )
    title = "angles" if kind is Torus else "coordinates"
    form = Form(title, roles, lambda c: c, "a coordinate is finite", roles * (kind is Torus))
    units = {role: name_of(name).unit for role, name in zip(roles, given, strict=True)}
    columns = measured(table, Choice(form, tuple(indices), units), angles)
    return Selection(space, form, _with_units(table, columns, before), names)
