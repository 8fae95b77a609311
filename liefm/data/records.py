"""Cuts text into records, one to a line, so that no quote can swallow a row."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from liefm.data.cells import number
from liefm.data.text import BLOCK

Bytes = NDArray[np.uint8]

# A carriage return stands for a line break inside a cell, as decoding has left no other.
_NEWLINE, _INNER_BREAK, _QUOTE, _BLANK, _TAB = b'\n\r" \t'


@dataclass(frozen=True)
class Records:
    """UTF-8 text with a record on each line. Record i is `data[bounds[i]:bounds[i + 1]]`, and
    starts on line `lines[i]` of its file."""

    data: Bytes
    bounds: NDArray[np.int64]
    lines: NDArray[np.int64]
    end_the_file: bool = False

    def __len__(self) -> int:
        return len(self.lines)

    def texts(self) -> list[str]:
        return self.data.tobytes().decode().split("\n")[:-1]

    def start_with(self, character: str) -> NDArray[np.bool_]:
        return self.data[self.bounds[:-1]] == ord(character)

    def take(self, rows: NDArray[np.int64] | Sequence[int]) -> "Records":
        """The records with these rising indices."""
        if len(rows) == len(self):
            return self
        starts, lengths = self.bounds[rows], np.diff(self.bounds)[rows]
        bounds = np.r_[0, lengths.cumsum()]
        data = self.data[np.arange(bounds[-1]) + np.repeat(starts - bounds[:-1], lengths)]
        return Records(data, bounds, self.lines[rows], self.end_the_file)

    def where(self, keep: NDArray[np.bool_] | Sequence[bool]) -> "Records":
        return self.take(np.flatnonzero(keep))


class _Quotes:
    """Tells the quotes that enclose a cell from those that are only text."""

    def __init__(self, separator: str) -> None:
        self.separator = separator
        ends = r" \t\n" if separator == " " else re.escape(separator) + r"\n"
        pad = "" if separator == " " else " *+"
        on_one_line = rf'{pad}"(?:[^"\n]++|"")*+"{pad}'
        # This runs over sound cells, and stops at a quote that its line does not close.
        self._sound = re.compile(rf'(?:(?:(?!{pad}")[^{ends}]*+|{on_one_line})[{ends}])*+')
        self._open = re.compile(rf'{pad}"(?:[^"]++|"")*+(?:"{pad}(?=[{ends}])|\Z)')
        self._rest_of_cell = re.compile(rf'{pad}"[^{ends}]*+')

    def are_plain(self, data: Bytes) -> bool:
        """Whether all quotes pair up on their lines, at the edges of cells."""
        marks = np.flatnonzero((data == _QUOTE) | (data == _NEWLINE))
        (quotes,) = np.nonzero(data[marks] == _QUOTE)
        if len(quotes) % 2 or (quotes[1::2] != quotes[::2] + 1).any():
            return False
        outside = data[np.r_[marks[quotes[::2]] - 1, marks[quotes[1::2]] + 1]]
        return bool(np.isin(outside, [ord(self.separator), _NEWLINE, _QUOTE]).all())

    def _joins_rows(self, text: str, start: int, stop: int) -> bool:
        """Whether the lines that two quotes enclose are rows, and the quotes only stray marks."""
        enclosed = text[text.rfind("\n", 0, start) + 1 : text.index("\n", stop)].split("\n")
        # Few programs quote cells between tabs or blanks, and a lone quote is a ditto mark.
        ditto = {text[start + 1], text[stop - 2]} <= {self.separator, "\n"}
        enough = 1 if ditto or self.separator in " \t" else 3
        split = [line.split(self.separator.strip(" ") or None) for line in enclosed]
        first = [i for i, cell in enumerate(split[0]) if number(cell)]
        alike = (
            len(cells) == len(split[0]) and sum(number(cells[i]) is not None for i in first) >= 2
            for cells in split[1:]
        )
        return sum(alike) >= enough

    def mend(self, text: str, last: bool) -> tuple[str, str]:
        """Puts each record on one line, and disarms stray quotes, which would swallow rows.

        Also returns the text's last record, if a cell of it may go on in the next block.
        """
        parts, done, record = [], 0, 0
        while (start := self._sound.match(text, done).end()) < len(text):  # type: ignore[union-attr]
            parts.append(text[done:start])
            record = text.rfind("\n", max(done - 1, 0), start) + 1 or record
            cell = None if text[record] == "#" else self._open.match(text, start)
            unclosed = cell is not None and cell.end() == len(text)
            if unclosed and not last and len(text) - start < BLOCK:
                whole, newline, begun = "".join(parts).rpartition("\n")
                return self._unpadded(whole + newline), begun + text[start:]
            if cell and not unclosed and not self._joins_rows(text, *cell.span()):
                mended = cell.group().replace("\n", "\r")
            else:
                mended = self._rest_of_cell.match(text, start).group().replace('"', "'", 1)  # type: ignore[union-attr]
            done = start + len(mended) + 1
            parts += [mended, text[done - 1]]
        return self._unpadded("".join(parts) + text[done:]), ""

    def _unpadded(self, text: str) -> str:
        """Arrow takes a quote for one only if no blank comes before it."""
        if self.separator == " " or ' "' not in text:
            return text
        return re.sub(rf'(?m)(^|{re.escape(self.separator)}) +"', r'\1"', text)


def _encoded(text: str) -> Bytes:
    return np.frombuffer(text.encode(), np.uint8)


def _single_blanks(data: Bytes) -> Bytes:
    """One blank between words, and none at the ends of lines."""
    data = np.where(data == _TAB, np.uint8(_BLANK), data) if _TAB in data else data
    blank = data == _BLANK
    if (repeated := blank & np.roll(blank | (data == _NEWLINE), 1)).any():
        data = data[~repeated]
    trailing = (data == _BLANK) & np.roll(data == _NEWLINE, -1)
    return data[~trailing] if trailing.any() else data


def split(blocks: Iterable[str], separator: str, others: str | None = None) -> Iterator[Records]:
    """The records that are not empty. A blank as `separator` stands for any blanks and tabs.

    `others` is a pattern for lines that the file's format gives to other things than rows.
    """
    quotes, line, unfinished = _Quotes(separator), 1, ""
    for block, following in pairwise(chain(blocks, [""])):
        text, unfinished = unfinished + block, ""
        data = _encoded(text)
        if '"' in text and not quotes.are_plain(data):
            text, unfinished = quotes.mend(text, last=not following)
            data = _encoded(text)
        data = _single_blanks(data) if separator == " " else data
        bounds = np.r_[0, np.flatnonzero(data == _NEWLINE) + 1]
        lines = np.arange(line, line + len(bounds))
        if "\r" in text:
            lines += np.searchsorted(np.flatnonzero(data == _INNER_BREAK), bounds)
            data = np.where(data == _INNER_BREAK, np.uint8(_BLANK), data)
        records, line = Records(data, bounds, lines[:-1], not following), int(lines[-1])
        if others:
            records = records.where([not re.match(others, text) for text in records.texts()])
        yield records.where(~records.start_with("\n"))
