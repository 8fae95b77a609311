"""Decides which columns of a table hold a space's points."""

import re
from collections.abc import Sequence

from liefm.data import notes
from liefm.data.choice import (
    OPTION,
    PRESETS,
    Choice,
    ask_for_roles,
    by_name,
    expected,
    names_a_form,
    placed,
)
from liefm.data.forms import Form, forms_of
from liefm.data.guessing import guess
from liefm.data.names import name_of, words
from liefm.data.table import Table
from liefm.geometry import Space, se3, so3

_MINUTES = re.compile(r"\b(lat|latitude|lon|long|longitude) min(utes?)?$")


def position(column: str, table: Table, option: str = OPTION) -> int:
    """The index of the column that has this heading, or this number from 1."""
    for fits in (
        lambda heading: heading.lower() == column.lower(),
        lambda heading: f" {' '.join(words(column))} " in f" {' '.join(words(heading))} ",
    ):
        if len(found := [i for i, heading in enumerate(table.headings) if fits(heading)]) == 1:
            return found[0]
        if column.isdecimal() and 1 <= float(column) <= table.width:
            return int(column) - 1
    raise ValueError(
        f"{option} names {column!r}, which is not one heading or a number from 1 to {table.width}"
    )


def _by_option(space: Space, forms: Sequence[Form], table: Table, option: str) -> Choice | None:
    items = [item.strip() for item in PRESETS.get(option.lower(), option).split(",")]
    if all("=" in item for item in items):
        roles, columns = zip(*(item.split("=", 1) for item in items), strict=True)
        return placed(forms, roles, [position(column.strip(), table) for column in columns])
    if names_a_form(forms, items):
        headings = [heading.lower() for heading in table.headings]
        named = all(item.lower() in headings for item in items)
        places = items if named else map(str, range(1, len(items) + 1))
        at = [position(place, table if named else Table(table.width, [])) for place in places]
        return placed(forms, items, at)
    if len(items) == 1 and (choice := by_name(forms, table.headings, " ".join(words(option)))):
        return choice
    at = [position(item, table) for item in items]
    if choice := placed(forms, [table.headings[i] for i in at] if table.headings else [], at):
        return Choice(choice.form, choice.indices)
    form = next((form for form in forms if len(form.roles) == len(at)), None)
    if form is None or (space in (so3, se3) and len(at) in (4, 6, 7)):
        raise ask_for_roles(space, forms, len(at))
    return Choice(form, tuple(at))


def _require_whole_angles(table: Table, choice: Choice) -> None:
    """Degrees with their minutes in another column would be read up to a degree off."""
    in_degrees = any("deg" in name_of(table.headings[i]).unit for i in choice.indices)
    minutes = (heading for heading in table.headings if _MINUTES.search(" ".join(words(heading))))
    if "lat" in choice.form.roles and in_degrees and (heading := next(minutes, None)):
        raise ValueError(
            f"{heading!r} seems to hold minutes: add them to the degrees, or name the columns "
            f"to take as they are with {OPTION}"
        )


def choose(
    space: Space, table: Table, option: str | None, euler: str | None, taken: Sequence[int]
) -> Choice:
    """By the user's options, or else by the file's names, or else by a guess among the columns
    that are not `taken` for something else."""
    said, in_words = notes.euler_sequence([*table.notes, *table.headings[:100]])
    forms = forms_of(space, euler or said)
    if option:
        choice = _by_option(space, forms, table, option)
    elif table.headings:
        if choice := by_name(forms, table.headings):
            _require_whole_angles(table, choice)
    else:
        choice = guess(space, forms, table, taken)
    if choice is None:
        found = option or ",".join(table.headings)[:200]
        raise ValueError(
            f"{space.name} needs columns {expected(forms)}, but found {found!r}: "
            f"name them with {OPTION}"
        )
    sequence = choice.form.sequence
    # Roll, pitch and yaw have a meaning of their own, which letter case alone cannot overrule.
    unclear = "roll" in choice.form.roles and sequence not in ("xyz", "ZYX") and not in_words
    if sequence == "?" or (sequence and not is_sequence(sequence)) or (unclear and not euler):
        raise ValueError(
            "the sequence of these Euler angles is not clear: give it with --euler (euler= in "
            "Python), as in ZYX for turns about the moving axes, or xyz about the fixed ones"
        )
    return choice


def is_sequence(text: str) -> bool:
    return bool(re.fullmatch(r"[xyz]{3}|[XYZ]{3}", text)) and text[0] != text[1] != text[2]
