"""Reads points from .npy and delimited text."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor

from liefm.data import arrays, text
from liefm.data.choice import OPTION, names_a_form
from liefm.data.collecting import Collector
from liefm.data.columns import choose, is_sequence, position
from liefm.data.forms import forms_of
from liefm.data.header import find_table
from liefm.data.rows import Batch, Rows
from liefm.data.table import Table
from liefm.data.units import Column, measured
from liefm.files import FilePath
from liefm.geometry import BUILT_IN, Space, se2, se3, so3, sphere

_SKIP_OPTION = "--skip-bad-rows (skip_bad_rows=True in Python)"
_CONTEXT_OPTION = "--context (context= in Python)"


@dataclass(frozen=True)
class Dataset:
    """What was read from a file.

    `points` is (N, *space.shape). `context` is (N, len(context_names)) in float64, or None.
    `summary` says in a line which columns and units were taken. The last two count the rows that
    were left out.
    """

    points: Tensor
    context: Tensor | None
    context_names: tuple[str, ...]
    summary: str
    rows_without_coordinates: int
    bad_rows: int


def _find_table(start: str, space: Space, columns: str | None) -> Table:
    own = forms_of(space)
    known = [form for other in (sphere, se2, so3, se3) for form in forms_of(other)]
    named = {item.rpartition("=")[2].strip().lower() for item in (columns or "").split(",")}
    named = {name for name in named if name and not name.isdecimal()}

    def by_user(cells: Sequence[str]) -> bool:
        return bool(named) and named <= {cell.lstrip("#% ").lower() for cell in cells}

    return find_table(start, [partial(names_a_form, own), by_user], partial(names_a_form, known))


def _label(table: Table, index: int) -> str:
    return (table.headings[index] if table.headings else "") or str(index + 1)


def _summary(table: Table, found: Collector, context: Sequence[str]) -> str:
    labels = [_label(table, column.index) for column in found.columns]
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


def _check_options(space: Space | str, angles: str | None, euler: str | None) -> Space:
    if angles not in (None, "degrees", "radians"):
        raise ValueError(f'read: angles must be "degrees" or "radians", got {angles!r}')
    if euler is not None and not is_sequence(euler):
        raise ValueError(f"read: euler must be a sequence such as ZYX or xyz, got {euler!r}")
    if not isinstance(space, Space) and space not in BUILT_IN:
        raise ValueError(f"read: space must be one of {', '.join(BUILT_IN)}, got {space!r}")
    return space if isinstance(space, Space) else BUILT_IN[space]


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
) -> Dataset:
    """`read`, with an account of what was read and left out.

    `context` names further columns of numbers, by heading or by number from 1, as in "depth,mag".
    """
    space, file = _check_options(space, angles, euler), Path(path)
    names = context.split(",") if isinstance(context, str) else context
    is_array = file.suffix.lower() == ".npy"
    try:
        with closing(text.blocks(file)) as blocks:
            if is_array:
                array, table = arrays.open_array(file, space)
            else:
                table = _find_table(start := next(blocks, "\n"), space, columns)
            indices = [position(name.strip(), table, _CONTEXT_OPTION) for name in names]
            if len(set(indices)) < len(indices):
                raise ValueError(f"{_CONTEXT_OPTION} names a column twice")
            labels = tuple(_label(table, index) for index in indices)
            choice = choose(space, table, columns, euler, taken=indices)
            if set(indices) & set(choice.indices):
                raise ValueError(f"{_CONTEXT_OPTION} names a column of the points themselves")
            own = measured(table, choice, angles)
            if is_array:
                batches = arrays.batches(array, [*choice.indices, *indices], len(own))
            else:
                batches = Rows(table, own, list(map(Column, indices, labels))).batches(
                    chain([start], blocks)
                )
            found = Collector(space, choice.form, own, dtype, "row" if is_array else "line")
            _collect(found, batches, skip_bad_rows)
            points = found.points()
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None
    _warn_of_left_out(file, found)
    return Dataset(
        points,
        found.context(),
        labels,
        _summary(table, found, labels),
        found.without_coordinates.count,
        found.bad.count,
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
    """The points in a file, as (N, *space.shape). docs/files.md lists the layouts and `columns`.

    With no `dtype` they are float32, or float64 if that would lose their digits. `angles` is
    "degrees" or "radians", and `euler` a sequence as SciPy spells it: both overrule the file. Rows
    without coordinates are left out with a warning, and so are bad ones under `skip_bad_rows`.
    """
    return read_dataset(
        path, space, columns, dtype, angles=angles, euler=euler, skip_bad_rows=skip_bad_rows
    ).points
