"""Decides which columns of a table hold a space's points."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch

from liefm.data import notes
from liefm.data.cells import number
from liefm.data.forms import PLACE, Form, entry_names, forms_of
from liefm.data.names import name_of, words
from liefm.data.points import on_space
from liefm.data.table import Table
from liefm.geometry import Space, se2, se3, so3, sphere
from liefm.geometry.base import ROUNDED

OPTION = "--columns (columns= in Python)"

# Whole layouts that `columns` can name. "_" is a column to pass over.
PRESETS = {
    "tum": "_,x,y,z,qx,qy,qz,qw",
    "euroc": "_,x,y,z,qw,qx,qy,qz",
    "kitti": ",".join(entry_names((3, 4))),
    "xyzw": "qx,qy,qz,qw",
    "wxyz": "qw,qx,qy,qz",
}
# How many unnamed columns of a rotation or a pose could be several things, and what settles it.
_AMBIGUOUS = {
    3: "rx,ry,rz (a rotation vector) or roll,pitch,yaw",
    4: "xyzw or wxyz",
    6: "x,y,z,rx,ry,rz (a rotation vector) or x,y,z,roll,pitch,yaw",
    7: "x,y,z,qx,qy,qz,qw or x,y,z,qw,qx,qy,qz",
    8: "tum or euroc",
}


@dataclass(frozen=True)
class Choice:
    """The column of each of the form's roles, and any units that the user gave to roles."""

    form: Form
    indices: tuple[int, ...]
    units: dict[str, str] = field(default_factory=dict)


def _groups(headings: Sequence[str]) -> dict[str, dict[str, list[int]]]:
    """The columns of each role, for each thing that the headings name, such as a rigid body."""
    groups: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for i, name in enumerate(map(name_of, headings)):
        groups[name.group][name.role].append(i)
    return groups


def _complete(forms: Sequence[Form], roles: dict[str, list[int]]) -> Form | None:
    return next((form for form in forms if all(role in roles for role in form.roles)), None)


def names_a_form(forms: Sequence[Form], headings: Sequence[str]) -> bool:
    return any(_complete(forms, roles) for roles in _groups(headings).values())


def _by_name(forms: Sequence[Form], headings: Sequence[str], wanted: str = "") -> Choice | None:
    """`wanted` is part of the name of the group to take."""
    groups = _groups(headings)
    found = {
        group: form
        for group, roles in groups.items()
        if f" {wanted} " in f" {group} " or not wanted
        if (form := _complete(forms, roles))
    }
    group = wanted if wanted in found else next(iter(found), None)
    if group is None:
        return None
    if group != wanted and len(found) > 1:
        raise ValueError(
            f"the columns of several things are here ({'; '.join(found)[:300]}): "
            f"give the name of one to {OPTION}"
        )
    form, roles = found[group], groups[group]
    if twice := [role for role in form.roles if len(roles[role]) > 1]:
        raise ValueError(
            f"several columns could be {twice[0]}: choose with {OPTION}, as in {twice[0]}=2"
        )
    return Choice(form, tuple(roles[role][0] for role in form.roles))


def _placed(forms: Sequence[Form], roles: Sequence[str], at: Sequence[int]) -> Choice | None:
    """The form that `roles` name, if their columns are those in `at`."""
    if not (choice := _by_name(forms, roles)):
        return None
    names = [name_of(roles[i]) for i in choice.indices]
    indices = tuple(at[i] for i in choice.indices)
    if len(set(indices)) < len(indices):
        raise ValueError(f"{OPTION} gives one column two roles")
    return Choice(choice.form, indices, {name.role: name.unit for name in names if name.unit})


def _expected(forms: Sequence[Form]) -> str:
    """The first form of each kind, by its roles."""
    kinds = {form.title: form.roles for form in reversed(forms) if form.sequence != "?"}
    firsts = sorted(kinds.values(), key=[form.roles for form in forms].index)
    short = (roles if len(roles) < 8 else (roles[0], "...", roles[-1]) for roles in firsts)
    return " or ".join(",".join(roles).replace("pitch,angle", "pitch,yaw") for roles in short)


def _ask_for_roles(space: Space, forms: Sequence[Form], count: int) -> ValueError:
    if space in (so3, se3) and count in _AMBIGUOUS and (count > 4 or space is so3):
        return ValueError(
            f"{count} unnamed columns are ambiguous: set {OPTION} to {_AMBIGUOUS[count]}"
        )
    return ValueError(
        f"{count} unnamed columns are not points of {space.name}: "
        f"say which are {_expected(forms)} with {OPTION}"
    )


def position(column: str, table: Table, option: str = OPTION) -> int:
    """The index of the column that has this heading, or this number from 1."""
    for fits in (
        lambda heading: heading.lower() == column.lower(),
        lambda heading: f" {' '.join(words(column))} " in f" {' '.join(words(heading))} ",
    ):
        if len(found := [i for i, heading in enumerate(table.headings) if fits(heading)]) == 1:
            return found[0]
        if column.isdecimal() and 1 <= int(column[:9]) <= table.width:
            return int(column) - 1
    raise ValueError(
        f"{option} names {column!r}, which is not one heading or a number from 1 to {table.width}"
    )


def _by_option(space: Space, forms: Sequence[Form], table: Table, option: str) -> Choice | None:
    items = [item.strip() for item in PRESETS.get(option.lower(), option).split(",")]
    if all("=" in item for item in items):
        roles, columns = zip(*(item.split("=", 1) for item in items), strict=True)
        return _placed(forms, roles, [position(column.strip(), table) for column in columns])
    if names_a_form(forms, items):
        headings = [heading.lower() for heading in table.headings]
        named = all(item.lower() in headings for item in items)
        places = items if named else map(str, range(1, len(items) + 1))
        at = [position(place, table if named else Table(table.width, [])) for place in places]
        return _placed(forms, items, at)
    if len(items) == 1 and (choice := _by_name(forms, table.headings, " ".join(words(option)))):
        return choice
    at = [position(item, table) for item in items]
    if choice := _placed(forms, [table.headings[i] for i in at] if table.headings else [], at):
        return Choice(choice.form, choice.indices)
    form = next((form for form in forms if len(form.roles) == len(at)), None)
    if form is None or (space in (so3, se3) and len(at) in (4, 6, 7)):
        raise _ask_for_roles(space, forms, len(at))
    return Choice(form, tuple(at))


def _may_be_guessed(form: Form, space: Space, table: Table) -> bool:
    """Numbers cannot show the order of a quaternion or of Euler angles, nor what an array is of."""
    if form.angles and form is not PLACE and not table.separator:
        return False
    if form.sequence:
        return form.roles == ("angle1", "angle2", "angle3") and form.sequence != "?"
    if space in (so3, se3):
        return form.roles[0] in ("m00", "rx") and len(form.roles) != 4
    return "qz" not in form.roles


def _guesses(space: Space, forms: Sequence[Form], table: Table, at: list[int]) -> Iterator[Choice]:
    """What the unnamed columns `at` could be, the likeliest first."""
    if space is sphere:
        letters = {i: {n.hemisphere for n in table.numbers(i)} for i in at}
        lat, lon = ([i for i in at if letters[i] & set(pair)] for pair in ("NS", "EW"))
        if len(lat) == len(lon) == 1:
            yield Choice(PLACE, (*lat, *lon))
    for form in forms:
        size = len(form.roles)
        if len(at) == size and _may_be_guessed(form, space, table):
            yield Choice(form, tuple(at))
        if len(at) == size + 1 and form.roles[0] == "m00" and space in (so3, se2, se3):
            yield Choice(form, tuple(at[1:]))  # after an index or a time
    preset = {8: "tum" if table.separator.isspace() else "", 17: "euroc"}.get(len(at))
    if preset and space in (so3, se3):
        yield from filter(None, [_placed(forms, PRESETS[preset].split(","), at)])


def _confirmed(space: Space, table: Table, choice: Choice) -> bool:
    """Whether the first rows bear a guess out."""
    rows = ([number(row[i]) for i in choice.indices] for row in table.sample)
    whole = [[n.value for n in row if n] for row in rows if all(row)]
    values = torch.tensor(whole, dtype=torch.float64, device="cpu").view(-1, len(choice.indices))
    if choice.form.roles == ("rx", "ry", "rz"):  # Euler angles would soon be longer
        return bool((values.norm(dim=1) <= math.pi + ROUNDED).all())
    return 2 * int(on_space(space, choice.form.convert(values), ROUNDED).sum()) > len(values)


def _guess(space: Space, forms: Sequence[Form], table: Table, taken: Sequence[int]) -> Choice:
    at = [i for i in table.numeric_columns() if i not in taken]
    guesses = list(_guesses(space, forms, table, at))
    choice = next((guess for guess in guesses if _confirmed(space, table, guess)), None)
    if choice is None:
        # The plain reading, whose rows will be refused with the rule that they break.
        plain = (g for g in guesses if len(g.indices) == len(at) and "rx" not in g.form.roles)
        choice = next(plain, None)
    if choice is None:
        raise _ask_for_roles(space, forms, len(at))
    roles = [role for _, role in sorted(zip(choice.indices, choice.form.roles, strict=True))]
    if note := notes.contradiction(table.notes, roles):
        raise ValueError(
            f"the columns would be taken as {','.join(roles)[:60]}, but the file says "
            f"{note[:100]!r}: name them with {OPTION}"
        )
    return choice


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
        choice = _by_name(forms, table.headings)
    else:
        choice = _guess(space, forms, table, taken)
    if choice is None:
        found = option or ",".join(table.headings)[:200]
        raise ValueError(
            f"{space.name} needs columns {_expected(forms)}, but found {found!r}: "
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
