"""What one cell of a table holds: nothing, a number as people write them, or text."""

import math
import re
import unicodedata
from dataclasses import dataclass

_MISSING_WORDS = r"na n/a n.a. nan -nan <na> null none nil missing unknown \n - -- --- ? . – —"  # noqa: RUF001
_SPREADSHEET_ERRORS = "#n/a #value! #ref! #div/0! #num! #name? #null! #nv #wert!"
MISSING = {
    spelling
    for word in ("", "NaN", *_MISSING_WORDS.split(), *_SPREADSHEET_ERRORS.split())
    for spelling in (word, word.upper(), word.title())
}

# This runs before NFKC, which would make letters of the look-alikes of the degree sign.
_TYPOGRAPHY = str.maketrans("º˚−–′’″”", "°°--''\"\"")  # noqa: RUF001
_PLAIN = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([ '.,])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
# 1,234 and 1.234 each mean two things.
_TWO_WAYS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_PART = r"\d+(?:[.,]\d+)?"
_ANGLE = re.compile(
    rf"(?P<before>[NSEW])? *(?P<sign>[-+])?(?P<degrees>{_PART})"
    rf"(?:(?: *[°:] *| +)(?P<minutes>{_PART})(?:(?: *[':] *| +)(?P<seconds>{_PART}))?)?"
    r" *(?P<mark>°|''?|\")? *(?P<after>[NSEW])?",
    re.IGNORECASE,
)
_LONGEST_NUMBER = 400


@dataclass(frozen=True)
class Number:
    """`degrees` is true if the cell says so, and `hemisphere` is its letter N, S, E or W, if any."""

    value: float
    degrees: bool = False
    hemisphere: str = ""


def tidy(text: str) -> str:
    """Plain digits, signs and spaces for typographic ones."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text.translate(_TYPOGRAPHY))


def letter(cell: str) -> str:
    """N for "north", and so on. Any other text stays as it is, in capitals."""
    text = cell.upper()
    return text[0] if text in ("NORTH", "SOUTH", "EAST", "WEST") else text


def _float(text: str) -> float:
    return float(text.replace(",", "."))


def _angle(text: str) -> Number | None:
    """41.4N, S 33.9, 41°24'12"N and their kin."""
    if not (parts := _ANGLE.fullmatch(text)):
        return None
    letters = (parts["before"] or "") + (parts["after"] or "")
    degrees, minutes, seconds = (_float(parts[k] or "0") for k in ("degrees", "minutes", "seconds"))
    contradicts = len(letters) > 1 or (letters in list("NEne") and parts["sign"] == "-")
    if contradicts or not (letters or "°" in text) or max(minutes, seconds) > 60:
        return None
    value = degrees + minutes / 60 + seconds / 3600
    return Number(-value if parts["sign"] == "-" else value, True, letters.upper())


def number(cell: str) -> Number | None:
    """The cell's number, if it has one. A lone comma or point is taken as the decimal mark."""
    text = tidy(cell)
    if len(text) > _LONGEST_NUMBER:
        return None
    if _PLAIN.fullmatch(text):
        return Number(value) if math.isfinite(value := _float(text)) else None
    if grouped := _GROUPED.fullmatch(text):
        return Number(_float(text.replace(grouped[1], "")))
    return _angle(text)


def reads_two_ways(cell: str, decimal_mark: str) -> bool:
    """Whether the cell's comma or point could set off thousands, in a file with this mark."""
    return decimal_mark not in cell and _TWO_WAYS.fullmatch(tidy(cell)) is not None


def decimal_mark(cells: list[str]) -> str:
    """The point, unless these numbers show that theirs is the comma."""
    clear = "".join(c for c in cells if _PLAIN.fullmatch(tidy(c)) and not reads_two_ways(c, "?"))
    return "," if "," in clear and "." not in clear else "."
