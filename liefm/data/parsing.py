"""Has Arrow parse records into cells and numbers.

Arrow is imported on first use, as arrays and pictures do not need it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from liefm.data.cells import MISSING
from liefm.data.records import Records

if TYPE_CHECKING:
    import pyarrow as pa

_MOST_CELLS = 100_000
_FLOAT = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def _parse(
    records: Records, separator: str, width: int, columns: Iterable[int], nulls: bool = False
) -> tuple[pa.Table, NDArray[np.int64]]:
    """These columns of the records that have `width` cells, and every record's count of cells."""
    import pyarrow as pa
    from pyarrow import csv

    counts, names = np.full(len(records), width), list(map(str, columns))

    def note_count(row: csv.InvalidRow) -> str:
        counts[row.number - 1] = row.actual_columns
        return "skip"

    table = csv.read_csv(
        pa.BufferReader(pa.py_buffer(records.data)),
        csv.ReadOptions(
            use_threads=False, block_size=len(records.data), column_names=[*map(str, range(width))]
        ),
        csv.ParseOptions(delimiter=separator, invalid_row_handler=note_count),
        csv.ConvertOptions(
            check_utf8=False,
            include_columns=names,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=sorted(MISSING),
            strings_can_be_null=nulls,
        ),
    )
    return table, counts


def cells(records: Records, separator: str) -> list[list[str]]:
    """Each record's cells, however many it has."""
    if not len(records):
        return []
    found: list[list[str]] = [[]] * len(records)
    counts = _parse(records, separator, 1, [0])[1]
    if counts.max() > _MOST_CELLS:
        raise ValueError(f"line {records.lines[counts.argmax()]} has over {_MOST_CELLS:,} cells")
    for width in np.unique(counts).tolist():
        rows = np.flatnonzero(counts == width)
        table = _parse(records.take(rows), separator, width, range(width))[0]
        for i, *row in zip(rows, *table.to_pydict().values(), strict=True):
            found[i] = [cell.strip() for cell in row]
    return found


def _floats(column: pa.ChunkedArray, decimal_mark: str) -> NDArray[np.float64]:
    """NaN for every cell that is not a plain number."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if decimal_mark == ",":
        column = pc.replace_substring(pc.replace_substring(column, ".", "?"), ",", ".")
    column = pc.ascii_trim_whitespace(column)
    try:
        return column.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        plain = pc.if_else(pc.match_substring_regex(column, _FLOAT), column, None)
        return plain.cast(pa.float64()).to_numpy()


def numbers(
    records: Records, separator: str, width: int, columns: Sequence[int], decimal_mark: str
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The plain numbers in these columns, with NaN for the rest, and which cells are missing.

    A record that has not `width` cells gives only NaN, and counts as missing none.
    """
    table, counts = _parse(records, separator, width, columns, nulls=True)
    whole = slice(None) if len(table) == len(records) else counts == width
    values = np.full((len(columns), len(records)), np.nan)
    missing = np.zeros(values.shape, bool)
    for k, column in enumerate(table.columns):
        values[k, whole] = _floats(column, decimal_mark)
        if column.null_count:
            missing[k, whole] = column.is_null().to_numpy()
    return values.T, missing.T
