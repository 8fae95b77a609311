"""What is known of a table before its rows are read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from liefm.data.cells import MISSING, Number, number

HEAD_ROWS = 200  # that are examined for it
# Comment marks, and the fences and rules of a table that was copied from a page.
COMMENT = re.compile(r"""[\s"]*+(?:#+|%+|//|```|(?=.*[-=]{3})[-=+|:,;\s]++$)""")


@dataclass
class Table:
    """An array has only the first two fields, and perhaps headings."""

    width: int
    sample: list[list[str]]  # the first rows, each of `width` cells
    headings: list[str] = field(default_factory=list)
    units: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # the titles and comments above the rows
    separator: str = ""
    start: int = 0  # the first line below the header
    spare: int = 0  # empty cells that end most rows
    header: set[str] = field(default_factory=set)  # the records above `start`
    others: str | None = None  # a pattern for the lines that the format gives to other things
    doubts: dict[int, str] = field(default_factory=dict)  # lines above `start` that may be rows

    def label(self, index: int) -> str:
        """The column's heading, or else its number from 1."""
        return (self.headings[index] if self.headings else "") or str(index + 1)

    def column(self, index: int) -> list[str]:
        """The sample's cells in a column, without the missing ones."""
        return [row[index] for row in self.sample if row[index] not in MISSING]

    def numbers(self, index: int) -> list[Number]:
        return [found for found in map(number, self.column(index)) if found]

    def numeric_columns(self) -> list[int]:
        return [i for i in range(self.width) if any(map(number, self.column(i)))]


def is_comment(record: str, cells: Sequence[str]) -> bool:
    """Whether it is marked as one. A spreadsheet's #N/A is no such mark."""
    return COMMENT.match(record) is not None and not (cells[0] in MISSING and "#" in cells[0])
