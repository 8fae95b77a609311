"""Finds the table in the first lines of a text: its separator, its header and its first row.

Three ways are tried in turn: the signs of a known program's export, a line of known headings, and
the place where the numbers begin.
"""

import re
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from statistics import mode

from liefm.data import notes
from liefm.data.cells import MISSING, number
from liefm.data.head import (
    LONGEST_NOTE,
    Row,
    head_of,
    holds_units,
    rows_of,
    table_from,
    table_under,
    trimmed,
)
from liefm.data.names import UNIT, name_of
from liefm.data.table import COMMENT, HEAD_ROWS, Table

# Says whether some cells are the headings of the columns that are looked for.
Recognises = Callable[[Sequence[str]], bool]

_SEPARATORS = "\t;|,"
_BINARY = re.compile(r"[\1-\10\16-\32]|(?:.\0){8}")  # as in pictures, archives and spreadsheets


@dataclass(frozen=True)
class _Export:
    """A program's file in which only some lines are rows, with blanks between their cells."""

    sign: str  # a pattern that identifies the file
    headings: str
    others: str  # a pattern for the lines that are not rows


_EXPORTS = [
    # g2o's pose graphs, where each line starts with its kind in capitals.
    _Export(r"^VERTEX_SE3:QUAT\s", "tag id x y z qx qy qz qw", r"(?!VERTEX_SE3:QUAT )[A-Z]{3}"),
    _Export(r"^VERTEX_SE2\s", "tag id x y angle[rad]", r"(?!VERTEX_SE2 )[A-Z]{3}"),
    # COLMAP's images.txt, where a line of triples "x y id" follows each pose.
    _Export(
        r"^#\s*IMAGE_ID, QW, QX|\A\d+(?: \S+){7} \d+ \S+\.(?i:png|jpe?g)$",
        "id qw qx qy qz tx ty tz camera name",
        r"(?:\S++ \S++ -?\d++(?: |$))++$",
    ),
]


def _with_groups(rows: list[Row], index: int) -> list[str]:
    """A row's cells, each after the names that span its column in the lines just above it.

    Under "Rotation,,,Position,," the cells "X,Y,Z,X,Y,Z" become "Rotation X" to "Position Z".
    """
    headings = rows[index].cells
    for distance, row in enumerate(reversed(rows[:index]), 1):
        if row.line != rows[index].line - distance or len(row.cells) < 3 or row.comment:
            break
        group, spanned = "", []
        for cell, heading in zip(row.cells + [""] * len(headings), headings, strict=False):
            group = cell or group
            spanned.append(f"{group} {heading}".strip() if heading else "")
        headings = spanned
    return headings


def _known_headings(rows: list[Row], index: int, recognises: Recognises) -> list[str] | None:
    """The headings that a row gives, by itself or with the lines above it."""
    cells = rows[index].cells
    names = trimmed(cells)
    if recognises(names) and len(set(names)) == len(names):
        return cells
    has_several_roles = sum(bool(name_of(name).role) for name in names) > 1
    if has_several_roles and recognises(grouped := _with_groups(rows, index)):
        return grouped
    return cells if recognises(cells) else None


def _by_headings(rows: list[Row], separator: str, recognises: Recognises) -> Table | None:
    """The table under the last line of known headings that comes before any numbers."""
    plain = [i for i, row in enumerate(rows) if not row.comment]

    def fits_the_next_row(index: int) -> bool:
        after = bisect(plain, index)
        return after < len(plain) and len(rows[plain[after]].cells) == len(rows[index].cells)

    header: Row | None = None
    headings: list[str] = []
    for i, row in enumerate(rows):
        # A comment can be the header too, but never in place of a plain line.
        if row.comment and ((header and not header.comment) or not fits_the_next_row(i)):
            continue
        if found := _known_headings(rows, i, recognises):
            header, headings = row, found
        elif header and not row.comment and any(row.numbers):
            break
    return table_under(rows, separator, header, headings) if header else None


def _numbers_found(rows: list[Row]) -> tuple[int, float]:
    """How many cells are numbers, and what share. Both are largest with the right separator."""
    numbers = [is_number for row in rows if not row.comment for is_number in row.numbers]
    return sum(numbers), sum(numbers) / max(1, len(numbers))


def _is_title(row: Row, count: int) -> bool:
    """Only a line that could not be a damaged row of `count` cells is a title."""
    numbers = sum(row.numbers)
    fits = len(row.cells) == count and (numbers or MISSING.issuperset(row.cells))
    mostly_numbers = 2 * numbers > len(trimmed(row.cells))
    return row.comment or not (fits or mostly_numbers)


def _readings(title: Row, table: Table) -> Iterator[list[str]]:
    """The headings that a title or comment could be giving to the table's columns."""
    text = title.text[:LONGEST_NOTE]
    text = COMMENT.sub("", text, 1) if title.comment else title.text
    for names in notes.splits(text):
        lacks_row_names = len(names) == table.width - 1 and text.startswith('"')  # as R writes
        if len(names) == table.width or lacks_row_names:
            yield names
    numeric = table.numeric_columns()
    for run in notes.runs(text[:LONGEST_NOTE]):
        if len(run) == len(numeric):
            placed = dict(zip(numeric, run, strict=True))
            yield [placed.get(i, "") for i in range(table.width)]


def _header_among(
    titles: list[Row], table: Table, count: int, wanted: Sequence[Recognises], free: bool
) -> tuple[Row, list[str]] | None:
    """The line that names the columns of a table with `count` cells a row, and those names.

    Names that are not understood count too, as they must keep the columns from being guessed.
    """
    nearest = titles[::-1][:HEAD_ROWS]
    readings = [(title, names) for title in nearest for names in _readings(title, table)]
    for title, names in readings:
        if any(recognises(names) for recognises in wanted):
            return title, names
    # The nearest plain line is a header if it has a cell for each column. Units may lie between.
    for title in (title for title in nearest if not title.comment):
        if len(trimmed(title.cells)) not in (count, table.width):
            break
        if not holds_units(title.cells) or title is titles[0]:
            return title, title.cells
    for title, names in readings:
        if any(name_of(name).role or name.lower() in ("east", "north") for name in names):
            return title, names
        # NumPy's savetxt puts any names in a comment right above the rows.
        is_remark = any(not name or number(name) or UNIT.fullmatch(name.lower()) for name in names)
        if free and title is titles[-1] and not is_remark:
            return title, names
    return None


def _skip_column_numbers(table: Table, first: Row) -> None:
    """pandas heads unnamed columns with 0, 1, 2, ..., after an empty cell if it writes an index."""
    indexed = not first.cells[0]
    count = len(first.cells) - indexed
    if count < 2 or first.cells[indexed:] != list(map(str, range(count))) or len(table.sample) < 2:
        return
    if count < 4 and not indexed:  # "0,1" and "0,1,2" are also likely points
        if table.separator == " ":
            return
        table.doubts[first.line] = " could number the columns or be a point (then write 0 as 0.0)"
    table.start, table.sample = first.line + 1, table.sample[1:]
    if indexed:
        table.sample = [["", *row[1:]] for row in table.sample]


def _by_numbers(rows: list[Row], separator: str, wanted: Sequence[Recognises], free: bool) -> Table:
    """Finds the rows by their numbers, and then looks above them for names."""
    counts = [len(row.cells) for row in rows if not row.comment and any(row.numbers)]
    if not counts:
        raise ValueError("there are no rows of numbers")
    count = mode(counts)
    titles = list(takewhile(lambda row: _is_title(row, count), rows))
    first = rows[len(titles)]
    table = table_from(rows, separator, first.line, [])
    if header := _header_among(titles, table, count, wanted, free):
        return table_under(rows, separator, *header)
    _skip_column_numbers(table, first)
    return table


def find_table(text: str, wanted: Sequence[Recognises], familiar: Recognises, free: bool) -> Table:
    """The table in the start of a text.

    `wanted` recognise the headings that are looked for, the best first, and `familiar` those of
    any other space. If the columns are `free`, they may have any names.
    """
    head = head_of(text)
    for export in _EXPORTS:
        if re.search(export.sign, head, re.MULTILINE):
            table = table_from(rows_of(head, " ", export.others), " ", 0, export.headings.split())
            return replace(table, others=export.others)
    rows = {separator: rows_of(head, separator) for separator in _SEPARATORS if separator in head}
    for recognises in (*wanted, familiar):
        for separator in rows:
            if found := _by_headings(rows[separator], separator, recognises):
                return found
    if _BINARY.search(text, 0, 256):
        raise ValueError("this is not text: save it as CSV, or as .npy")
    # Blanks are tried only now, as they would make headings of the words of any title.
    rows[" "] = rows_of(head, " ")
    separator = max(rows, key=lambda separator: _numbers_found(rows[separator]))
    return _by_numbers(rows[separator], separator, wanted, free)
