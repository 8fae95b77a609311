"""Accounts for every record below a table's header."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from liefm.data import parsing
from liefm.data.cells import MISSING, decimal_mark, letter, number, reads_two_ways
from liefm.data.names import UNIT, name_of, words
from liefm.data.records import Records, split
from liefm.data.table import Table, is_comment
from liefm.data.units import HEMISPHERES, Column

Mask = NDArray[np.bool_]

_SUMMARY = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)
_UNSPLIT = re.compile(r"[,;|\t] *-?\d")


@dataclass
class Batch:
    """The rows of numbers in a run of records, and the other records that must be reported.

    `places` has each row's line, or its index in an array. `problems` continue "line N".
    """

    values: NDArray[np.float64]
    places: NDArray[np.int64]
    without_coordinates: list[int] = field(default_factory=list)
    problems: dict[int, str] = field(default_factory=dict)
    ends_the_file: bool = True


class _Kind(Enum):
    NO_ROW = auto()
    NO_COORDINATES = auto()


class _BadRow(Exception):
    pass


class Rows:
    """Reads the numbers of `coordinates` and then `context`, in the file's own units.

    Plain rows are read in bulk. Every other record is judged by itself, in `_judge`.
    """

    def __init__(self, table: Table, coordinates: list[Column], context: list[Column]) -> None:
        self.table, self.coordinates, self.columns = table, coordinates, coordinates + context
        self.numeric = set(table.numeric_columns())
        cells = [cell for column in self.columns for cell in table.column(column.index)]
        # No latitude is in the thousands, so there even 1,234 shows the decimal mark.
        cells += [f"{cell}0" for cell in cells] if coordinates[0].role in HEMISPHERES else []
        self.decimal_mark = decimal_mark(cells)

    def _number(self, cells: Sequence[str], column: Column) -> float:
        cell, role = cells[column.index], column.role
        if not cell:
            raise _BadRow(f": {role} is missing")
        found = number(cell if column.letters is None else cell + letter(cells[column.letters]))
        directions = HEMISPHERES.get(role, "")
        if (
            found is None
            or found.hemisphere not in directions
            or (found.degrees and column.unit != "degrees")
        ):
            raise _BadRow(f": {role} is {cell[:40]!r}, not a finite number")
        if not directions and reads_two_ways(cell, self.decimal_mark):
            raise _BadRow(f": {role} is {cell!r}, whose mark could set off decimals or thousands")
        if not found.hemisphere:
            return found.value
        # The cell's own letter overrules the direction that its column is about to be given.
        sign = 1 if found.hemisphere == directions[0] else -1
        return sign * math.copysign(found.value, column.factor)

    def _require_aligned(self, cells: Sequence[str]) -> None:
        """A row of another length passes only if its cells cannot have shifted unseen."""
        count, width = len(cells), self.table.width
        if count < width:
            dropped_a_number = not self.numeric.isdisjoint(range(count, width))
            pulled_in_text = count - 1 in self.numeric and cells[-1] and not number(cells[-1])
            aligned = not (dropped_a_number or pulled_in_text)
        else:
            extra = [cell for cell in cells[width:] if cell]
            # Between blanks, a name in the last column can be several words.
            name = self.table.separator == " " and width - 1 not in self.numeric
            aligned = (
                not extra or extra[0].startswith("#") or (name and not number(cells[width - 1]))
            )
        if not aligned:
            raise _BadRow(f" has {count} cells, but the table has {width} columns")

    def _repeats_header(self, line: int, own: Sequence[str]) -> bool:
        """Whether these coordinates' cells are headings or units. Other ones end the read, as
        skipping them would give the rows below the wrong meaning."""
        said = [words(cell) for cell in own]
        are_units = all(any(map(UNIT.fullmatch, w)) and not w[0].isdigit() for w in said)
        for earlier in filter(None, (self.table.headings, self.table.units)):
            if said == [words(earlier[column.index]) for column in self.coordinates] and any(said):
                return True
        roles = {name_of(cell).role for cell in own}
        headings = list(map(words, self.table.headings))
        reordered = all(said) and all(heading in headings for heading in said)
        if are_units or reordered or roles == {column.role for column in self.coordinates}:
            raise ValueError(
                f"line {line} starts a table with other columns or units: split the file"
            )
        return False

    def _could_be_row(self, cells: Sequence[str], own: Sequence[str]) -> bool:
        """Whether a comment could instead be a row whose first cell is a label such as #12."""
        fits = len(cells) >= self.table.width and not any(cells[self.table.width :])
        if not fits or any(column.index == 0 for column in self.coordinates):
            return False
        # Any sentence may have as many words as a table has columns, and a number among them.
        enough = all if self.table.separator == " " else any
        return enough(map(number, own)) or MISSING.issuperset(own)

    def _judge(self, line: int, record: str, cells: list[str]) -> list[float] | _Kind:
        """A record's numbers, or what else it is."""
        if not any(cells) or record in self.table.header:
            return _Kind.NO_ROW
        width = self.table.width
        comment = is_comment(record, cells)
        padded = cells + [""] * width
        own = [padded[column.index] for column in self.coordinates]
        absent = MISSING.issuperset(own)
        if not absent and not any(map(number, own)):
            shift = comment and self.table.separator == " " and len(cells) == width + 1
            names = [padded[column.index + shift] for column in self.coordinates]
            if self._repeats_header(line, names):
                return _Kind.NO_ROW
        if comment and not self._could_be_row(cells, own):
            return _Kind.NO_ROW
        if absent:
            cut = len(cells) < width and (self.table.separator == " " or _UNSPLIT.search(cells[0]))
            if cut or any(cells[width:]):
                raise _BadRow(f" has {len(cells)} cells, but the table has {width} columns")
            return _Kind.NO_COORDINATES
        if record.lstrip().startswith("#") and comment:
            raise _BadRow(" could be a comment or a row: delete it, or its leading #")
        values = [self._number(padded, column) for column in self.columns]
        self._require_aligned(cells)
        return values

    def _is_total(self, cells: Sequence[str]) -> bool:
        index, label = next(((i, cell) for i, cell in enumerate(cells) if cell), (0, ""))
        usual = index < self.table.width and self.table.column(index).count(label) > 1
        return _SUMMARY.fullmatch(label) is not None and not usual

    def _in_bulk(self, records: Records) -> tuple[NDArray[np.float64], Mask, Mask]:
        """Every record's numbers, which are plainly rows, and which plainly have no coordinates."""
        table, count = self.table, len(self.columns)
        width = table.width + table.spare
        wanted = [*(column.index for column in self.columns), *range(table.width, width)]
        values, missing = parsing.numbers(
            records, table.separator, width, wanted, self.decimal_mark
        )
        plain = missing[:, count:].all(1) & ~records.start_with("#")
        plain &= all(column.letters is None for column in self.columns)
        values, absent = values[:, :count], missing[:, : len(self.coordinates)].all(1)
        return values, plain & np.isfinite(values).all(1), plain & absent

    def _batch(self, records: Records) -> Batch:
        separator, lines = self.table.separator, records.lines
        values, keep, absent = self._in_bulk(records)
        without_coordinates, problems = [], {}
        for line, text in zip(lines[absent].tolist(), records.where(absent).texts(), strict=True):
            if text.strip(f'{separator} "') and text not in self.table.header:
                without_coordinates.append(line)

        rows = np.flatnonzero(~keep & ~absent)
        odd = records.take(rows)
        for i, text, cells in zip(rows, odd.texts(), parsing.cells(odd, separator), strict=True):
            line = int(lines[i])
            try:
                verdict = self._judge(line, text, cells)
            except _BadRow as problem:
                problems[line] = str(problem)
                continue
            if verdict is _Kind.NO_COORDINATES:
                without_coordinates.append(line)
            elif not isinstance(verdict, _Kind):
                values[i], keep[i] = verdict, True

        if records.end_the_file and len(last := np.flatnonzero(keep)[-1:]):
            (cells,) = parsing.cells(records.take(last), separator)
            if self._is_total(cells):
                problems[int(lines[last[0]])], keep[last] = (
                    " looks like a total, not a point",
                    False,
                )
        kept = slice(None) if keep.all() else keep
        return Batch(values[kept], lines[kept], without_coordinates, problems, records.end_the_file)

    def batches(self, blocks: Iterable[str]) -> Iterator[Batch]:
        """`blocks` is the whole text, header and all."""
        table, doubts = self.table, self.table.doubts
        for records in split(blocks, table.separator, table.others):
            if len(below := records.where(records.lines >= table.start)):
                batch = self._batch(below)
                batch.problems, doubts = doubts | batch.problems, {}
                yield batch
