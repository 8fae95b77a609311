"""Finds the table in a text file, past its title and comments, and reads its numbers."""

import csv
import io
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import mode

import numpy as np
from numpy.typing import NDArray

_SEPARATORS = ("\t", ";", "|", ",", " ")
_HEAD = 200  # lines that are examined to find the table
_NUMBER = re.compile(r"[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_SUMMARY = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)
_COMMENT = re.compile(r'^[ \t]*"?#.*', re.MULTILINE)


def _cells(line: str, separator: str) -> list[str]:
    line = line.replace("\t", " ").strip() if separator == " " else line
    cells = [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    ]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _numbers(cells: Sequence[str]) -> int:
    return sum(_NUMBER.fullmatch(cell) is not None for cell in cells)


class Table:
    """`recognises(cells)` says whether a line is a header that names the wanted columns."""

    def __init__(self, path: Path, recognises: Callable[[list[str]], bool]) -> None:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        if "\0" in text[:4096]:
            raise ValueError("this is not UTF-8 text: save it as CSV in UTF-8, or as .npy")
        lines = (match.group() for match in re.finditer(r"^.*", text, re.MULTILINE))
        self._head = dict(
            islice(((n, s[:65536]) for n, s in enumerate(lines) if s.strip(' \t,;|"')), _HEAD)
        )
        self._rows = {n: line for n, line in self._head.items() if not _COMMENT.match(line)}
        self.separator, self.start, self.headings = self._named(recognises) or self._unnamed()
        body = [_cells(line, self.separator) for n, line in self._rows.items() if n >= self.start]
        if not body:
            raise ValueError("there are no rows of numbers")
        self.width = len(self.headings) or mode(map(len, body))
        self._commas = any("," in cell and _numbers([cell]) for cells in body for cell in cells)
        self._text = text

    def _named(self, recognises: Callable[[list[str]], bool]) -> tuple[str, int, list[str]] | None:
        """The last recognised header above the first numbers. In a comment it must fit them exactly."""
        for separator in _SEPARATORS:
            found = None
            for n, line in self._head.items():
                cells = _cells(line.lstrip(" #") if n not in self._rows else line, separator)
                below = next((_cells(s, separator) for m, s in self._rows.items() if m > n), [])
                exact = n not in self._rows or separator == " "
                if (len(below) == len(cells) or not exact) and recognises(cells):
                    found = (separator, n + 1, cells)
                elif n in self._rows and _numbers(cells) > max(1, len(cells) // 2):
                    break
            if found:
                return found
        return None

    def _unnamed(self) -> tuple[str, int, list[str]]:
        def fit(separator: str) -> tuple[int, float]:
            cells = [cell for line in self._rows.values() for cell in _cells(line, separator)]
            return _numbers(cells), _numbers(cells) / max(1, len(cells))

        separator = max(_SEPARATORS, key=fit)
        rows = {n: _cells(line, separator) for n, line in self._rows.items()}
        widths = [len(cells) for cells in rows.values() if _numbers(cells)]
        if not widths:
            raise ValueError("there are no rows of numbers")
        width = mode(widths)
        # Only what could not be a damaged row counts as a title.
        start = next(
            n
            for n, cells in rows.items()
            if _numbers(cells) and (len(cells) == width or 2 * _numbers(cells) > len(cells))
        )
        above = [cells for n, cells in rows.items() if n < start][-1:]
        return separator, start, above[0] if above and len(above[0]) == width else []

    def _body(self) -> str:
        """The text from the table's first line on, with comments made empty lines."""
        text = self._text.split("\n", self.start)[-1]
        return _COMMENT.sub("", text) if "#" in text else text

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each record's line and cells. It is slow, so only errors use it."""
        lines = self._body().split("\n")
        if self.separator == " ":
            lines = [line.replace("\t", " ").strip() for line in lines]
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        return ((self.start + reader.line_num, cells) for cells in reader)

    def locate(self, record: int) -> tuple[int, list[str]]:
        return next(islice(self._records(), record, None))

    def _refuse_hidden_rows(self, columns: Sequence[int]) -> None:
        """A label such as #12 in the first column would make its row look like a comment."""
        text = (
            self._text.split("\n", self.start)[-1] if 0 not in columns and "#" in self._text else ""
        )
        for match in _COMMENT.finditer(text):
            cells = _cells(match.group(), self.separator)
            if len(cells) == self.width and _numbers([cells[i] for i in columns]) == len(columns):
                line = self.start + text.count("\n", 0, match.start()) + 1
                raise ValueError(
                    f"line {line} could be a comment or a row: delete it, or its leading #"
                )

    def _refuse_long_rows(self) -> None:
        for line, cells in self._records():
            if any(cell.strip() for cell in cells[self.width :]):
                raise ValueError(
                    f"line {line} has {len(cells)} cells, but the table has {self.width} columns"
                )

    def numbers(self, columns: Sequence[int]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """The columns, with NaN for what is not a number, and each row's record for `locate`."""
        import pandas as pd

        self._refuse_hidden_rows(columns)
        # A line of spare columns comes first, so that pandas takes the table's width from it.
        counts = [
            line.count(self.separator) for line in self._rows.values() if self.separator != " "
        ]
        spare = 1 + max([self.width, *counts])
        try:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                frame = pd.read_csv(
                    io.BytesIO(
                        (self.separator.join(map(str, range(spare))) + "\n" + self._body()).encode()
                    ),
                    sep=r"\s+" if self.separator == " " else self.separator,
                    decimal="," if self._commas else ".",
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    keep_default_na=False,
                    na_values=[""],
                )
        except pd.errors.ParserError as error:
            self._refuse_long_rows()
            raise ValueError(str(error).strip()) from None
        if not isinstance(frame.index, pd.RangeIndex) or frame.iloc[:, self.width :].notna().any(
            axis=None
        ):
            self._refuse_long_rows()
        frame = frame[frame.notna().any(axis=1)]
        if len(frame) and any(_SUMMARY.fullmatch(str(cell).strip()) for cell in frame.iloc[-1]):
            line = self.locate(int(frame.index[-1]))[0]
            raise ValueError(f"line {line} looks like a total, not a point: delete or rename it")
        result = np.empty((len(frame), len(columns)))
        for k, i in enumerate(columns):
            column = frame.iloc[:, i]
            if column.dtype.kind not in "fiu":
                column = (
                    column.astype(str).str.strip().str.replace(",", ".").str.replace("\u2212", "-")
                )
            result[:, k] = pd.to_numeric(column, errors="coerce")
        return result, frame.index.to_numpy()
