"""Guesses what unnamed columns are, as far as their numbers bear it out."""

import math
from collections.abc import Iterator, Sequence

import torch

from liefm.data import notes
from liefm.data.cells import number
from liefm.data.choice import OPTION, PRESETS, Choice, ask_for_roles, placed
from liefm.data.forms import PLACE, Form
from liefm.data.points import on_space
from liefm.data.table import Table
from liefm.geometry import Space, se2, se3, so3, sphere
from liefm.geometry.base import ROUNDED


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
        yield from filter(None, [placed(forms, PRESETS[preset].split(","), at)])


def _confirmed(space: Space, table: Table, choice: Choice) -> bool:
    """Whether the first rows bear a guess out."""
    rows = ([number(row[i]) for i in choice.indices] for row in table.sample)
    whole = [[n.value for n in row if n] for row in rows if all(row)]
    values = torch.tensor(whole, dtype=torch.float64, device="cpu").view(-1, len(choice.indices))
    if choice.form.roles == ("rx", "ry", "rz"):  # Euler angles would soon be longer
        return bool((values.norm(dim=1) <= math.pi + ROUNDED).all())
    return 2 * int(on_space(space, choice.form.convert(values), ROUNDED).sum()) > len(values)


def guess(space: Space, forms: Sequence[Form], table: Table, taken: Sequence[int]) -> Choice:
    """The columns in `taken` hold something else."""
    at = [i for i in table.numeric_columns() if i not in taken]
    guesses = list(_guesses(space, forms, table, at))
    choice = next((g for g in guesses if _confirmed(space, table, g)), None)
    if choice is None:
        # The plain reading, whose rows will be refused with the rule that they break.
        plain = (g for g in guesses if len(g.indices) == len(at) and "rx" not in g.form.roles)
        choice = next(plain, None)
    if choice is None:
        raise ask_for_roles(space, forms, len(at))
    roles = [role for _, role in sorted(zip(choice.indices, choice.form.roles, strict=True))]
    if note := notes.contradiction(table.notes, roles):
        raise ValueError(
            f"the columns would be taken as {','.join(roles)[:60]}, but the file says "
            f"{note[:100]!r}: name them with {OPTION}"
        )
    return choice
