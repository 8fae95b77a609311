"""Decides which columns of a table hold a space's points."""

from collections.abc import Sequence
from dataclasses import dataclass

from liefm.data.forms import PRESETS, Form, forms_of, role_of, unit_factor
from liefm.geometry import Space, se3, so3

OPTION = "--columns (columns= in Python)"


@dataclass(frozen=True)
class Choice:
    form: Form
    indices: tuple[int, ...]
    factors: tuple[float, ...]


def _match(space: Space, roles: Sequence[str], headings: Sequence[str]) -> Choice | None:
    for form in forms_of(space):
        if set(form.roles) <= set(roles):
            if twice := [role for role in form.roles if roles.count(role) > 1]:
                raise ValueError(
                    f"several columns could be {twice[0]}: choose with {OPTION}, as in {twice[0]}=2"
                )
            indices = tuple(map(roles.index, form.roles))
            factors = (unit_factor(headings[i], roles[i]) if headings else 1.0 for i in indices)
            return Choice(form, indices, tuple(factors))
    return None


def by_name(space: Space, headings: Sequence[str]) -> Choice | None:
    return _match(space, [role_of(heading) for heading in headings], headings)


def _expected(space: Space) -> str:
    short = (
        f.roles if len(f.roles) < 8 else (f.roles[0], "...", f.roles[-1]) for f in forms_of(space)
    )
    return " or ".join(",".join(roles) for roles in list(short)[:3])


def _by_count(space: Space, count: int, spaced: bool) -> Sequence[str]:
    """The roles of `count` unnamed columns."""
    if space in (so3, se3):
        if count == 8 and spaced:
            return PRESETS["tum"].split(",")
        if count == 17:
            return PRESETS["euroc"].split(",")
        if count in (4, 7, 8):
            options = {
                4: "xyzw or wxyz",
                7: "x,y,z,qx,qy,qz,qw or x,y,z,qw,qx,qy,qz",
                8: "tum or euroc",
            }
            raise ValueError(
                f"the order of the quaternion's columns is ambiguous: set {OPTION} to {options[count]}"
            )
    for form in forms_of(space):
        if len(form.roles) == count:
            return form.roles
    raise ValueError(
        f"{count} unnamed columns are not points of {space.name}: "
        f"say which are {_expected(space)} with {OPTION}"
    )


def _position(column: str, headings: Sequence[str], width: int) -> int:
    names = [heading.lower() for heading in headings]
    if names.count(column.lower()) == 1:
        return names.index(column.lower())
    if column.isdecimal() and 1 <= int(column) <= width:
        return int(column) - 1
    raise ValueError(
        f"{OPTION} names {column!r}, which is not one heading or a number from 1 to {width}"
    )


def _by_option(space: Space, option: str, headings: Sequence[str], width: int) -> Sequence[str]:
    items = [item.strip() for item in PRESETS.get(option.lower(), option).split(",")]
    known = {"", *(role for form in (*forms_of(space), *forms_of(se3)) for role in form.roles)}
    names = [heading.lower() for heading in headings]
    if all("=" in item for item in items):
        pairs = [
            (role_of(role), column.strip()) for role, _, column in (i.partition("=") for i in items)
        ]
    elif not all(role_of(item) in known for item in items):
        pairs = list(zip(_by_count(space, len(items), spaced=False), items, strict=False))
    elif all(item.lower() in names for item in items):
        pairs = [(role_of(item), item) for item in items]
    else:
        pairs = [(role_of(item), str(i)) for i, item in enumerate(items, 1)]
    roles = [""] * width
    for role, column in pairs:
        roles[_position(column, headings, width)] = role
    return roles


def choose(
    space: Space, option: str | None, headings: Sequence[str], width: int, spaced: bool
) -> Choice:
    """`headings` is empty for a table with none. `spaced` is true if blanks separate its cells."""
    if option:
        choice = _match(space, _by_option(space, option, headings, width), headings)
    else:
        choice = (
            by_name(space, headings)
            if headings
            else _match(space, _by_count(space, width, spaced), ())
        )
    if choice is None:
        found = option or ",".join(headings)[:200]
        raise ValueError(
            f"{space.name} needs columns {_expected(space)}, but found {found!r}: name them with {OPTION}"
        )
    return choice
