"""The first lines of a text, cut into cells, and the table that starts on one of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import mode

from liefm.data import parsing
from liefm.data.cells import number
from liefm.data.names import UNIT, words
from liefm.data.records import split
from liefm.data.table import COMMENT, HEAD_ROWS, Table, is_comment

LONGEST_NOTE = 2000  # characters of a title or comment that are examined

_RULE = re.compile(r"|[(\[:]?-+[:)\]]?")  # an empty cell, "(-)", or Markdown's "---" and ":--:"


@dataclass(frozen=True)
class Row:
    """A record that is not empty: a title, a comment, a header or a row of the table."""

    line: int
    text: str
    cells: list[str]
    comment: bool

    @property
    def numbers(self) -> list[bool]:
        """For each cell, whether it is a number."""
        return [number(cell) is not None for cell in self.cells]


def head_of(text: str) -> str:
    """The start of the text, up to its first `HEAD_ROWS` lines that are not comments."""
    rows = 0
    for line in re.finditer(r".+\n", text):
        rows += not COMMENT.match(line.group())
        if rows > HEAD_ROWS:
            return text[: line.start()]
    return text


def rows_of(head: str, separator: str, others: str | None = None) -> list[Row]:
    """`others` is a pattern for lines to pass over."""
    (records,) = split([head], separator, others)
    rows, parsed = [], parsing.cells(records, separator)
    for line, text, cells in zip(records.lines.tolist(), records.texts(), parsed, strict=True):
        quoted_label = text.startswith('"') and any(map(number, cells))  # as in "#12",30,40
        if any(cells):
            rows.append(Row(line, text, cells, is_comment(text, cells) and not quoted_label))
    return rows


def trimmed(cells: Sequence[str]) -> list[str]:
    """Without the empty cells at the end."""
    return list(cells[: max((i + 1 for i, cell in enumerate(cells) if cell), default=0)])


def _padded(cells: list[str], width: int) -> list[str]:
    return (cells + [""] * width)[:width]


def holds_units(cells: Sequence[str]) -> bool:
    """Whether they are units, as in "deg,deg,m", or only a rule under the header."""

    def is_unit(cell: str) -> bool:
        said = words(cell)
        return len(said) < 4 and not cell[:1].isdigit() and any(map(UNIT.fullmatch, said))

    if all(map(_RULE.fullmatch, cells)):
        return True
    # "1" is the unit of a plain number, as a dash is.
    return any(map(is_unit, cells)) and not any(number(cell) for cell in cells if cell != "1")


def _units_row(below: list[Row], separator: str, count: int) -> Row | None:
    """The row of units, if one begins the rows `below` a header of `count` columns."""
    for row in below:
        if not holds_units(row.cells):
            break
        lone_mark = separator == " " and row.cells[0] in "#%"  # as in "# deg deg"
        cells = row.cells[1:] if lone_mark else row.cells
        # Between blanks, a unit that is left out would shift the others.
        may_be_short = separator != " " and not row.comment
        if len(trimmed(cells)) <= count and (len(cells) >= count or may_be_short):
            return replace(row, cells=cells)
    return None


def table_from(rows: list[Row], separator: str, start: int, headings: list[str]) -> Table:
    """The table whose rows, or whose units, begin on line `start`. It may have no `headings`."""
    below = [row for row in rows if row.line >= start]
    units = _units_row(below, separator, len(headings)) if headings else None
    if units:
        start = units.line + 1
        below = [row for row in below if row.line >= start]
    # If every row looks like a comment, they may all have a label such as #12.
    body = [row for row in below if not row.comment] or [row for row in below if any(row.numbers)]
    if not body:
        raise ValueError("there are no rows of numbers")

    count = mode(len(row.cells) for row in body if any(row.numbers) or row is body[-1])
    usual = [row.cells for row in body if len(row.cells) == count]
    # R starts each row with a name in quotes, and gives that column no heading.
    one_more = headings and count == len(headings) + 1 and usual[0][-1]
    if one_more and all(row.text.startswith('"') for row in body):
        headings = ["", *headings]
    filled = max(len(trimmed(cells)) for cells in usual)
    width = max(len(trimmed(headings)), min(filled, len(headings))) if headings else filled

    notes_end = body[0].line if headings else start
    notes = [row for row in rows if row.line < notes_end and not (units and row.line == units.line)]
    return Table(
        width=width,
        sample=[_padded(cells, width) for cells in usual],
        headings=[heading.lstrip("#% ") for heading in headings[:width]],
        units=_padded(units.cells if units else [], width),
        notes=[row.text[:LONGEST_NOTE] for row in notes],
        separator=separator,
        start=start,
        spare=max(0, count - width),
        header={row.text for row in rows if row.line < start},
    )


def table_under(rows: list[Row], separator: str, header: Row, headings: list[str]) -> Table:
    """The table below the line `header`, which gives these `headings`."""
    table = table_from(rows, separator, header.line + 1, headings)
    # A line that holds only the headings must not be read again as a remark about them.
    if len(words(header.text)) <= len(words(" ".join(headings))):
        table.notes = [note for note in table.notes if note != header.text[:LONGEST_NOTE]]
    # Where files were joined, rows can stand above the header. They must not vanish as titles.
    numeric = set(table.numeric_columns())
    if numeric and headings == header.cells:
        like_a_row = [i in numeric for i in range(table.width)]
        doubt = f" looks like a row, but the header is on line {header.line}"
        for row in rows:
            if row.line < header.line and not row.comment and row.numbers == like_a_row:
                table.doubts[row.line] = doubt
    return table
