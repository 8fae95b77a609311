"""Finds the table in the first lines of a text: its separator, its header and its first row."""

import re
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from statistics import mode

from liefm.data import notes, parsing
from liefm.data.cells import MISSING, number
from liefm.data.names import UNIT, name_of, words
from liefm.data.records import split
from liefm.data.table import COMMENT, HEAD_ROWS, Table, is_comment

Recognises = Callable[[Sequence[str]], bool]

_SEPARATORS = "\t;|,"
_LONGEST_NOTE = 2000
_CONTROL = re.compile(r"[\1-\10\16-\32]|(?:.\0){8}")  # as in pictures, archives and spreadsheets


@dataclass(frozen=True)
class _Export:
    """A program's file in which only some lines are rows. `others` matches the rest."""

    sign: str
    headings: str
    others: str


_EXPORTS = [
    _Export(r"^VERTEX_SE3:QUAT\s", "tag id x y z qx qy qz qw", r"(?!VERTEX_SE3:QUAT )[A-Z]{3}"),
    _Export(r"^VERTEX_SE2\s", "tag id x y angle[rad]", r"(?!VERTEX_SE2 )[A-Z]{3}"),
    # COLMAP's images.txt, where a line of points follows each pose.
    _Export(
        r"^#\s*IMAGE_ID, QW, QX|\A\d+(?: \S+){7} \d+ \S+\.(?i:png|jpe?g)$",
        "id qw qx qy qz tx ty tz camera name",
        r"(?:\S++ \S++ -?\d++(?: |$))++$",
    ),
]


@dataclass(frozen=True)
class _Row:
    line: int
    text: str
    cells: list[str]
    comment: bool

    @property
    def numbers(self) -> list[bool]:
        return [number(cell) is not None for cell in self.cells]


def _head(text: str) -> str:
    """The lines up to the last of the first rows."""
    rows = 0
    for line in re.finditer(r".+\n", text):
        rows += not COMMENT.match(line.group())
        if rows > HEAD_ROWS:
            return text[: line.start()]
    return text


def _rows(head: str, separator: str, others: str | None = None) -> list[_Row]:
    (records,) = split([head], separator, others)
    rows, parsed = [], parsing.cells(records, separator)
    for line, text, cells in zip(records.lines.tolist(), records.texts(), parsed, strict=True):
        label = text.startswith('"') and any(map(number, cells))  # as in "#12",30,40
        if any(cells):
            rows.append(_Row(line, text, cells, is_comment(text, cells) and not label))
    return rows


def _trimmed(cells: Sequence[str]) -> list[str]:
    return list(cells[: max((i + 1 for i, cell in enumerate(cells) if cell), default=0)])


def _with_groups(rows: list[_Row], index: int) -> list[str]:
    """A row's cells, each after the names that span its column in the rows just above."""
    headings = rows[index].cells
    for k, row in enumerate(reversed(rows[:index]), 1):
        if row.line != rows[index].line - k or len(row.cells) < 3 or row.comment:
            break
        group, spanned = "", []
        for cell, heading in zip(row.cells + [""] * len(headings), headings, strict=False):
            group = cell or group
            spanned.append(f"{group} {heading}".strip() if heading else "")
        headings = spanned
    return headings


def _headings(rows: list[_Row], index: int, recognises: Recognises) -> list[str] | None:
    """A row's cells, if they are headings. X, Y, Z, X, Y, Z need the names above them."""
    cells = rows[index].cells
    names = _trimmed(cells)
    if recognises(names) and len(set(names)) == len(names):
        return cells
    several = sum(bool(name_of(name).role) for name in names) > 1
    return next(
        filter(recognises, [_with_groups(rows, index), cells] if several else [cells]), None
    )


def _named(rows: list[_Row], recognises: Recognises) -> tuple[_Row, list[str]] | None:
    """The last header above the first numbers. A comment gives way to any other header, and
    counts only if it has as many cells as the row below."""
    found = None
    plain = [i for i, row in enumerate(rows) if not row.comment]
    for i, row in enumerate(rows):
        if row.comment:
            below = [rows[k] for k in plain[bisect(plain, i) :][:1]]
            fits = below and len(below[0].cells) == len(row.cells)
            if not fits or (found and not found[0].comment):
                continue
        if headings := _headings(rows, i, recognises):
            found = row, headings
        elif found and not row.comment and any(row.numbers):
            break
    return found


def _is_units(cells: Sequence[str]) -> bool:
    def is_unit(cell: str) -> bool:
        said = words(cell)
        return len(said) < 4 and not cell[:1].isdigit() and any(map(UNIT.fullmatch, said))

    if all(re.fullmatch(r"|[(\[:]?-+[:)\]]?", cell) for cell in cells):
        return True
    # "1" is the unit of a plain number, as a dash is.
    return any(map(is_unit, cells)) and not any(number(cell) for cell in cells if cell != "1")


def _units_row(rows: list[_Row], separator: str, start: int, count: int) -> _Row | None:
    """The row of units, if one comes right below a header of `count` columns."""
    for row in takewhile(lambda row: _is_units(row.cells), (r for r in rows if r.line >= start)):
        cells = row.cells[1:] if separator == " " and row.cells[0] in "#%" else row.cells
        # Between blanks, a unit that is left out would shift the others.
        may_be_short = separator != " " and not row.comment
        if len(_trimmed(cells)) <= count and (len(cells) >= count or may_be_short):
            return replace(row, cells=cells)
    return None


def _table(rows: list[_Row], separator: str, start: int, headings: list[str]) -> Table:
    """The table whose rows, or whose units, begin on line `start`."""
    units = _units_row(rows, separator, start, len(headings)) if headings else None
    start = units.line + 1 if units else start
    rest = [row for row in rows if row.line >= start]
    body = [row for row in rest if not row.comment] or [row for row in rest if any(row.numbers)]
    if not body:
        raise ValueError("there are no rows of numbers")
    count = mode(len(row.cells) for row in body if any(row.numbers) or row is body[-1])
    usual = [row.cells for row in body if len(row.cells) == count]
    if headings and all(row.text.startswith('"') for row in body) and count == len(headings) + 1:
        headings = ["", *headings] if usual[0][-1] else headings  # R leaves its row names unnamed
    used = max(len(_trimmed(cells)) for cells in usual)
    width = max(len(_trimmed(headings)), min(used, len(headings))) if headings else used
    above = [row for row in rows if row.line < (body[0].line if headings else start)]
    return Table(
        width,
        [(cells + [""] * width)[:width] for cells in usual],
        [heading.lstrip("#% ") for heading in headings[:width]],
        ((units.cells if units else []) + [""] * width)[:width],
        [row.text[:_LONGEST_NOTE] for row in above if not units or row.line != units.line],
        separator,
        start,
        max(0, count - width),
        {row.text for row in rows if row.line < start},
    )


def _below_header(rows: list[_Row], separator: str, header: _Row, headings: list[str]) -> Table:
    """The table under this header, with doubts about any line above it that is like its rows."""
    table = _table(rows, separator, header.line + 1, headings)
    if len(words(header.text)) <= len(words(" ".join(headings))):  # it says nothing more
        table.notes = [note for note in table.notes if note != header.text[:_LONGEST_NOTE]]
    numeric = set(table.numeric_columns())
    pattern = [i in numeric for i in range(table.width)]
    for row in rows if headings == header.cells else ():
        if row.line < header.line and not row.comment and numeric and row.numbers == pattern:
            table.doubts[row.line] = f" looks like a row, but the header is on line {header.line}"
    return table


def _headings_in(row: _Row, table: Table) -> Iterator[list[str]]:
    """The headings that a title or comment could be giving to the table's columns."""
    text = COMMENT.sub("", row.text[:_LONGEST_NOTE], 1) if row.comment else row.text
    for names in notes.splits(text):
        if len(names) == table.width or (len(names) == table.width - 1 and text.startswith('"')):
            yield names
    numeric = table.numeric_columns()
    for run in notes.runs(text[:_LONGEST_NOTE]):
        if len(run) == len(numeric):
            placed = dict(zip(numeric, run, strict=True))
            yield [placed.get(i, "") for i in range(table.width)]


def _skip_column_numbers(table: Table, first: _Row) -> None:
    """pandas writes 0, 1, 2, ... for columns with no names, after an empty cell for its index."""
    indexed = not first.cells[0]
    count = len(first.cells) - indexed
    if count < 2 or first.cells[indexed:] != list(map(str, range(count))) or len(table.sample) < 2:
        return
    if count < 4 and not indexed:
        if table.separator == " ":
            return
        table.doubts[first.line] = " could number the columns or be a point (then write 0 as 0.0)"
    table.start, table.sample = first.line + 1, table.sample[1:]
    if indexed:
        table.sample = [["", *row[1:]] for row in table.sample]


def _could_be_names(names: Sequence[str]) -> bool:
    """Whether a comment's words could head columns of any kind, as NumPy's `savetxt` writes them."""
    return not any(not name or number(name) or UNIT.fullmatch(name.lower()) for name in names)


def _unnamed(candidates: dict[str, list[_Row]], wanted: Sequence[Recognises], free: bool) -> Table:
    """Finds the rows by their numbers, and then looks above them for names."""

    def fit(separator: str) -> tuple[int, float]:
        numbers = [n for row in candidates[separator] if not row.comment for n in row.numbers]
        return sum(numbers), sum(numbers) / max(1, len(numbers))

    separator = max(candidates, key=fit)
    rows = candidates[separator]
    if not (counts := [len(r.cells) for r in rows if not r.comment and any(r.numbers)]):
        raise ValueError("there are no rows of numbers")
    count = mode(counts)

    def is_title(row: _Row) -> bool:
        """Only what could not be a damaged row is a title."""
        numbers = sum(row.numbers)
        fits = len(row.cells) == count and (numbers or MISSING.issuperset(row.cells))
        return row.comment or not (fits or 2 * numbers > len(_trimmed(row.cells)))

    above = list(takewhile(is_title, rows))
    table = _table(rows, separator, rows[len(above)].line, [])
    nearest = above[: -HEAD_ROWS - 1 : -1]
    named = [(row, names) for row in nearest for names in _headings_in(row, table)]
    for row, names in named:
        if any(recognises(names) for recognises in wanted):
            return _below_header(rows, separator, row, names)
    # Headings that are not understood must still keep the columns from being guessed.
    for row in nearest:
        if not row.comment and len(_trimmed(row.cells)) in (count, table.width):
            if not _is_units(row.cells) or row is above[0]:
                return _below_header(rows, separator, row, row.cells)
        elif not row.comment:
            break
    for row, names in named:
        known = any(name_of(name).role or name.lower() in ("east", "north") for name in names)
        if known or (free and row is above[-1] and _could_be_names(names)):
            return _below_header(rows, separator, row, names)
    _skip_column_numbers(table, rows[len(above)])
    return table


def find_table(text: str, wanted: Sequence[Recognises], familiar: Recognises, free: bool) -> Table:
    """Each of `wanted`, the best first, says whether some cells name the columns that are looked
    for. `familiar` says whether they at least name those of another space. If they are `free`, the
    columns may have any names."""
    head = _head(text)
    for export in _EXPORTS:
        if re.search(export.sign, head, re.MULTILINE):
            table = _table(_rows(head, " ", export.others), " ", 0, export.headings.split())
            return replace(table, others=export.others)
    candidates = {s: _rows(head, s) for s in _SEPARATORS if s in head}
    for recognises in (*wanted, familiar):
        for separator, rows in candidates.items():
            if header := _named(rows, recognises):
                return _below_header(rows, separator, *header)
    if _CONTROL.search(text, 0, 256):
        raise ValueError("this is not text: save it as CSV, or as .npy")
    # Blanks part the words of any title, so with them the numbers must show where the rows start.
    return _unnamed(candidates | {" ": _rows(head, " ")}, wanted, free)
