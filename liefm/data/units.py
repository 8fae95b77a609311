"""Decides the unit and the direction of each chosen column."""

import re
from dataclasses import dataclass, replace

from liefm.data import notes
from liefm.data.cells import letter
from liefm.data.choice import OPTION, Choice
from liefm.data.layout import FULL_TURN
from liefm.data.names import DEGREES, METRES, RADIANS, name_of, words
from liefm.data.table import Table

ANGLES_OPTION = "--angles degrees or --angles radians (angles= in Python)"
HEMISPHERES = {"lat": "NS", "lon": "EW"}
_SPELLINGS = {"degrees": DEGREES, "radians": RADIANS, "milliradians": "mrad"}
# Other words beside a latitude, such as its datum, are harmless, as its range is checked.
_OTHER_UNITS = re.compile(r"grads?|gons?|arc\w+|min\w*|sec\w*|hours?|h|dms|ddm|d+mm\w*|semi\w+")
_SEQUENCE = re.compile(r"[xyz]{1,3}|euler|[ie][nx]trinsic")
_LETTERS_HEADING = re.compile(r"\b(lat|latitude|lon|long|longitude)\b|hemi|^n ?s$|^e ?w$")


@dataclass(frozen=True)
class Column:
    """Its numbers times `factor` are what its form takes.

    `assumed` is true of an angle that has its unit only because nothing says otherwise.
    `letters` is the column of the hemisphere's letter, where that has one to itself.
    """

    index: int
    role: str
    unit: str = ""
    factor: float = 1.0
    assumed: bool = False
    letters: int | None = None


def _angle_unit(role: str, said: str) -> str | None:
    parts = [word for word in words(said) if not _SEQUENCE.fullmatch(word)]
    named = [unit for unit, p in _SPELLINGS.items() if any(re.fullmatch(p, w) for w in parts)]
    strange = any(map(_OTHER_UNITS.fullmatch, parts)) if role in HEMISPHERES else bool(parts)
    if len(named) > 1 or (strange and not named):
        raise ValueError(f"the unit of {role}, {said!r}, is not clear: set {ANGLES_OPTION}")
    return named[0] if named else None


def _unit_in_notes(table: Table, default: str) -> str | None:
    found = notes.angle_units(table.notes, on_earth=default == "degrees")
    clear = [unit for unit in found if found[unit]]
    if len(clear) == 1:
        return clear[0]
    if set(found) - {default}:
        raise ValueError(
            f"the lines above the table speak of {' and '.join(found)}, "
            f"but not clearly of the angles: set {ANGLES_OPTION}"
        )
    return None


def _angles(table: Table, said: dict[Column, str], option: str | None) -> list[Column]:
    """An angle with no unit of its own has that of the others, or else that of the comments."""
    on_earth = any(column.role in HEMISPHERES for column in said)
    default = "degrees" if on_earth else "radians"
    units = {column: option or _angle_unit(column.role, text) for column, text in said.items()}
    named, shared = {unit for unit in units.values() if unit}, None
    if None in units.values():
        if len(named) > 1:
            raise ValueError(
                f"some angles have no unit, and the others differ: set {ANGLES_OPTION}"
            )
        shared = named.pop() if named else _unit_in_notes(table, default)
    return [
        replace(
            column,
            unit=(unit := units[column] or shared or default),
            factor=FULL_TURN[default] / FULL_TURN[unit],
            assumed=not (units[column] or shared or on_earth),
        )
        for column in said
    ]


def _letters(table: Table, column: Column, both: bool) -> int | None:
    """The column of this one's N and S, or E and W. Its heading must say so, unless `both`
    coordinates have such a column beside them."""
    for i in sorted(range(table.width), key=lambda i: abs(i - column.index - 0.5)):
        cells = {letter(cell) for cell in table.column(i)}
        named = table.headings and _LETTERS_HEADING.search(" ".join(words(table.headings[i])))
        beside = both and abs(i - column.index) == 1
        if cells and cells <= set(HEMISPHERES[column.role]) and (named or beside):
            return i
    return None


def _directed(table: Table, column: Column, said: str, by_user: bool) -> Column:
    """Turns round a latitude that grows southward, or a longitude that grows westward."""
    backward = notes.unit_counts_backward(said, column.role) or (
        not by_user and any(notes.counts_backward(note, column.role) for note in table.notes)
    )
    values = [n.value for n in table.numbers(column.index)]
    if backward and not by_user and values and max(values) < 0:
        usual, other = list(HEMISPHERES[column.role])
        raise ValueError(
            f"{column.role} is said to count toward {other}, but is always negative: "
            f"name it {column.role}[{usual}] or {column.role}[{other}] in {OPTION}"
        )
    return replace(column, factor=-column.factor if backward else column.factor)


def _lengths(said: dict[Column, str]) -> list[Column]:
    """Lengths keep the file's unit. Only if its units differ do they become metres."""
    metres = [
        next((size for p, size in METRES.items() if re.fullmatch(p, " ".join(words(text)))), None)
        for text in said.values()
    ]
    if None in metres or len(set(metres)) < 2:
        return [replace(column, unit=text.strip()) for column, text in said.items()]
    return [replace(c, unit="m", factor=size or 1) for c, size in zip(said, metres, strict=True)]


def measured(table: Table, choice: Choice, angles: str | None) -> list[Column]:
    """The choice's columns, in the order of its form's roles. `angles` is the user's unit."""
    said: dict[Column, str] = {}
    for index, role in zip(choice.indices, choice.form.roles, strict=True):
        parts = [name_of(heading).unit for heading in table.headings[index : index + 1]]
        parts += table.units[index : index + 1]
        parts += ["°"] * any(n.degrees for n in table.numbers(index))
        said[Column(index, role)] = choice.units.get(role) or " ".join(filter(None, parts))

    columns = {column.role: column for column in said}
    turns = {column: text for column, text in said.items() if column.role in choice.form.angles}
    shifts = {column: text for column, text in said.items() if column.role in ("x", "y", "z")}
    columns |= {
        column.role: column for column in (*_angles(table, turns, angles), *_lengths(shifts))
    }
    places = {column: text for column, text in said.items() if column.role in HEMISPHERES}
    both = all(_letters(table, column, both=True) is not None for column in places)
    for column, text in places.items():
        lettered = replace(columns[column.role], letters=_letters(table, column, both))
        columns[column.role] = _directed(table, lettered, text, column.role in choice.units)
    return list(columns.values())
