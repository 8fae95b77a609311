"""Matches the roles that columns are given to the forms of a space's points."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from liefm.data.forms import Form, entry_names
from liefm.data.names import name_of
from liefm.geometry import Space, se3, so3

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


def by_name(forms: Sequence[Form], headings: Sequence[str], wanted: str = "") -> Choice | None:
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


def placed(forms: Sequence[Form], roles: Sequence[str], at: Sequence[int]) -> Choice | None:
    """The form that `roles` name, if their columns are those in `at`."""
    if not (choice := by_name(forms, roles)):
        return None
    names = [name_of(roles[i]) for i in choice.indices]
    indices = tuple(at[i] for i in choice.indices)
    if len(set(indices)) < len(indices):
        raise ValueError(f"{OPTION} gives one column two roles")
    return Choice(choice.form, indices, {name.role: name.unit for name in names if name.unit})


def expected(forms: Sequence[Form]) -> str:
    """The first form of each kind, by its roles."""
    kinds = {form.title: form.roles for form in reversed(forms) if form.sequence != "?"}
    firsts = sorted(kinds.values(), key=[form.roles for form in forms].index)
    short = (roles if len(roles) < 8 else (roles[0], "...", roles[-1]) for roles in firsts)
    return " or ".join(",".join(roles).replace("pitch,angle", "pitch,yaw") for roles in short)


def ask_for_roles(space: Space, forms: Sequence[Form], count: int) -> ValueError:
    if space in (so3, se3) and count in _AMBIGUOUS and (count > 4 or space is so3):
        return ValueError(
            f"{count} unnamed columns are ambiguous: set {OPTION} to {_AMBIGUOUS[count]}"
        )
    return ValueError(
        f"{count} unnamed columns are not points of {space.name}: "
        f"say which are {expected(forms)} with {OPTION}"
    )
