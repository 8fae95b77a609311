"""Reads points from .npy and delimited text."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor

from liefm.checks import check_choice
from liefm.data import arrays, text, vectors
from liefm.data.choice import OPTION, names_a_form
from liefm.data.collecting import Collector
from liefm.data.columns import choose, is_sequence, position
from liefm.data.forms import forms_of
from liefm.data.header import find_table
from liefm.data.layout import Layout, require_fit
from liefm.data.rows import Batch, Rows
from liefm.data.selection import Selection
from liefm.data.spaces import KINDS, space_named, written_as
from liefm.data.table import Table
from liefm.data.units import Column, measured
from liefm.files import FilePath
from liefm.geometry import Space, se2, se3, so3, sphere
from liefm.spaces.sized import Sized

_SKIP_OPTION = "--skip-bad-rows (skip_bad_rows=True in Python)"
_CONTEXT_OPTION = "--context (context= in Python)"


@dataclass(frozen=True)
class Dataset:
    """What `read_dataset` found in a file.

    Attributes:
        points: (N, *space.shape).
        context: (N, len(context_names)) in float64, or None if no context was asked for.
        context_names: The headings of the context's columns, or else their numbers from 1.
        summary: A line that says which columns and units were taken.
        rows_without_coordinates: How many rows were left out because they hold no point.
        bad_rows: How many rows were left out by `skip_bad_rows`.
        space: The points' space. For "torus" and "euclidean", the file decided its size.
        layout: On those two, the file's names, units and ranges. Otherwise None.
    """

    points: Tensor
    context: Tensor | None
    context_names: tuple[str, ...]
    summary: str
    rows_without_coordinates: int
    bad_rows: int
    space: Space
    layout: Layout | None


def _find_table(start: str, space: Space | None, names: Iterable[str]) -> Table:
    """`names` are headings that the user expects. With no `space`, any others will do as well."""
    space = None if isinstance(space, Sized) else space  # whose entries can have any names too
    known = [form for other in (sphere, se2, so3, se3) for form in forms_of(other)]
    named = {name.strip().lower() for name in names}
    named = {name for name in named if name and not name.isdecimal()}

    def by_user(cells: Sequence[str]) -> bool:
        return bool(named) and named <= {cell.lstrip("#% ").lower() for cell in cells}

    wanted = (partial(names_a_form, forms_of(space) if space else []), by_user)
    return find_table(start, wanted, partial(names_a_form, known), free=space is None)


def _summary(table: Table, found: Collector, context: Sequence[str]) -> str:
    labels = [table.label(column.index) for column in found.columns]
    listed = ", ".join(labels if len(labels) < 8 else [*labels[:2], "...", labels[-1]])
    units = " and ".join(dict.fromkeys(column.unit for column in found.columns if column.unit))
    backward = {"lat": ", with south positive", "lon": ", with west positive"}
    return (
        f"{found.count} point{'s' * (found.count > 1)} from column{'s' * (len(labels) > 1)} {listed}, "
        f"as {found.form.title}{f' in {units}' if units else ''}"
        + "".join(backward[column.role] for column in found.columns if column.factor < 0)
        + (f"; the context is {', '.join(context)}" if context else "")
    )


def _collect(found: Collector, batches: Iterator[Batch], skip_bad_rows: bool) -> None:
    for batch in batches:
        found.add(batch)
        if found.bad.count and not skip_bad_rows:
            rows = f"{'' if batch.ends_the_file else 'the first '}{found.bad.count + found.count}"
            raise ValueError(
                f"{found.bad.first} ({found.bad.count} of {rows} rows are bad). "
                f"{_SKIP_OPTION} leaves such rows out"
                + ("" if found.count >= found.bad.count else f", and {OPTION} picks other columns")
            )


def _warn_of_left_out(file: Path, found: Collector) -> None:
    kinds = {"row{} without coordinates": found.without_coordinates, "bad row{}": found.bad}
    for kind, rows in kinds.items():
        if rows.count:
            what = f"{rows.count} {kind.format('s' * (rows.count > 1))}"
            warnings.warn(f"{file}: left out {what}, first on {rows.first}", stacklevel=3)


def _check_options(space: Space | str, angles: str | None, euler: str | None) -> None:
    check_choice("read", "angles", angles, (None, "degrees", "radians"))
    if euler is not None and not is_sequence(euler):
        raise ValueError(f"read: euler must be a sequence such as ZYX or xyz, got {euler!r}")
    if not isinstance(space, Space | str):
        raise ValueError(f"read: space must be a space or the name of one, got {space!r}")


def _fixed_space(space: Space | str) -> Space | None:
    """The space, unless it is one whose coordinates can have any names."""
    return None if isinstance(space, str) or type(space) in KINDS.values() else space


def _context_columns(table: Table, context: str | Sequence[str]) -> list[int]:
    names = context.split(",") if isinstance(context, str) else context
    indices = [position(name.strip(), table, _CONTEXT_OPTION) for name in names]
    if len(set(indices)) < len(indices):
        raise ValueError(f"{_CONTEXT_OPTION} names a column twice")
    return indices


def _select(
    space: Space | str,
    table: Table,
    columns: str | None,
    angles: str | None,
    euler: str | None,
    taken: Sequence[int],
    layout: Layout | None,
) -> Selection:
    fixed = _fixed_space(space)
    if fixed is None:
        return vectors.choose(space, table, columns, angles, taken, layout)
    if layout:
        require_fit("read", layout, fixed)
    if isinstance(fixed, Sized):
        choice = vectors.choose_entries(fixed, table, columns, taken)
    else:
        choice = choose(written_as(fixed), table, columns, euler, taken)
    return Selection(fixed, choice.form, measured(table, choice, angles))


def read_dataset(
    path: FilePath,
    space: Space | str,
    columns: str | None = None,
    dtype: torch.dtype | None = None,
    *,
    context: str | Sequence[str] = (),
    angles: str | None = None,
    euler: str | None = None,
    skip_bad_rows: bool = False,
    layout: Layout | None = None,
) -> Dataset:
    """Reads a file as `read` does, and also tells what was read and what was left out.

    The other arguments are those of `read`.

    Args:
        context: Further columns of numbers, by heading or by number from 1, as in "depth,mag".
        layout: That of an earlier file of a torus or of Euclidean space. Its columns are taken
            again, and its units apply if this file names none.

    Example:
        >>> _ = Path("torsions.csv").write_text("id,phi,psi\\n1,300,140\\n2,290,320\\n")
        >>> found = liefm.data.read_dataset("torsions.csv", "torus")
        >>> found.summary
        '2 points from columns phi, psi, as angles in degrees'
        >>> found.points.shape
        torch.Size([2, 2])
    """
    _check_options(space, angles, euler)
    space = space_named(space) if isinstance(space, str) else space
    file, fixed = Path(path), _fixed_space(space)
    written, is_array = fixed and written_as(fixed), file.suffix.lower() == ".npy"
    try:
        with closing(text.blocks(file)) as blocks:
            if is_array:
                array, table = arrays.open_array(file, written)
            else:
                items = [item.rpartition("=")[2] for item in (columns or "").split(",")]
                expected = layout.names if layout and not columns else items
                table = _find_table(start := next(blocks, "\n"), written, expected)
            taken = _context_columns(table, context)
            selection = _select(space, table, columns, angles, euler, taken, layout)
            indices = [column.index for column in selection.columns]
            if set(taken) & set(indices):
                raise ValueError(f"{_CONTEXT_OPTION} names a column of the points themselves")
            labels = tuple(map(table.label, taken))
            if is_array:
                batches = arrays.batches(array, [*indices, *taken], len(indices))
            else:
                rows = Rows(table, selection.columns, list(map(Column, taken, labels)))
                batches = rows.batches(chain([start], blocks))
            found = Collector(selection, dtype, "row" if is_array else "line")
            _collect(found, batches, skip_bad_rows)
            points, layout = selection.finish(table, found.points())
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None
    _warn_of_left_out(file, found)
    return Dataset(
        points=points,
        context=found.context(),
        context_names=labels,
        summary=_summary(table, found, labels),
        rows_without_coordinates=found.without_coordinates.count,
        bad_rows=found.bad.count,
        space=selection.space,
        layout=layout,
    )


def read(
    path: FilePath,
    space: Space | str,
    columns: str | None = None,
    dtype: torch.dtype | None = None,
    *,
    angles: str | None = None,
    euler: str | None = None,
    skip_bad_rows: bool = False,
) -> Tensor:
    """The points in a .npy or text file, as (N, *space.shape).

    Columns and units are found from the file's headings and comments. Where those leave a doubt,
    the error names the argument that settles it. Rows without coordinates are left out, with a
    warning.

    Args:
        path: The file. Text may be compressed as .gz, .bz2, .xz or .zip.
        space: A space, or a name that `liefm fit --space` takes. With "torus" or "euclidean", the
            file decides the number of coordinates.
        columns: Which columns hold the points, as in "_,lon,lat", "lat=north,lon=3" or "3-9".
        dtype: By default float32, or float64 if float32 would lose the data's digits.
        angles: "degrees" or "radians", whatever the file says.
        euler: The sequence of Euler angles as SciPy spells it, whatever the file says.
        skip_bad_rows: Leave out bad rows with a warning, where otherwise the first is an error.

    Example:
        >>> _ = Path("places.csv").write_text("Longitude;Latitude\\n0;90\\n")
        >>> liefm.data.read("places.csv", "sphere").round()
        tensor([[0., 0., 1.]])
    """
    return read_dataset(
        path, space, columns, dtype, angles=angles, euler=euler, skip_bad_rows=skip_bad_rows
    ).points
