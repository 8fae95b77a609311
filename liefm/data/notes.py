"""What the titles and comments above a table, its notes, say about its columns.

A note can give names, the unit of angles, the direction of a coordinate or an Euler sequence.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from liefm.data.names import DEGREES, RADIANS, name_of, role_of, words

# Names

_GAP = r"[\s,]*"
_QUATERNION_ORDERS = {
    rf"\bw{_GAP}x{_GAP}y{_GAP}z\b": "qw qx qy qz",
    rf"\bw{_GAP}p{_GAP}q{_GAP}r\b": "qw qx qy qz",  # as the Cambridge Landmarks files have it
    r"\b(?:w|scalar|real)(?: part)?[ -]first\b": "qw qx qy qz",
    rf"\bx{_GAP}y{_GAP}z{_GAP}w\b": "qx qy qz qw",
}
_HEADING = re.compile(r"[^\s,;|:=()\[\]]+(?:\s*[(\[][^()\[\]]*[)\]])?")  # a word, and any "(unit)"
_EULER_WORDS = re.compile(r"roll|pitch|yaw|rpy", re.IGNORECASE)
_TRANSPOSED = re.compile(r"col(umn)?[ _-]?(major|wise)|transpos", re.IGNORECASE)


def _spelt_out(note: str) -> str:
    """The note, with "quat_wxyz", "scalar first" and their like replaced by four headings."""
    note = re.sub(r"(?i)_(?=wxyz|xyzw)", " ", note)
    for pattern, names in _QUATERNION_ORDERS.items():
        note = re.sub(pattern, names, note, flags=re.IGNORECASE)
    return note


def splits(note: str) -> Iterator[list[str]]:
    """The ways in which a line, or its part after a label such as "Columns:", could list headings."""
    after_label = re.split("[:=]", note, maxsplit=1)[-1]
    for text in (note, after_label):
        for parts in (re.split(r"[,;|\t]", text), _HEADING.findall(text)):
            yield [part.strip(' "') for part in parts]


def runs(note: str) -> Iterator[list[str]]:
    """The runs of known headings in a sentence, as in "Camera position [X Y Z W P Q R]"."""
    note = _spelt_out(note)
    # Brackets can hold a heading's unit, or the headings themselves.
    for text in (note, re.sub(r"[()\[\]]", " ", note)):
        for known, run in groupby(_HEADING.findall(text), lambda part: bool(name_of(part).role)):
            if known:
                yield list(run)


def contradiction(notes: Sequence[str], roles: Sequence[str]) -> str | None:
    """A note that speaks against the guess that the columns have these roles, in this order."""
    for note in notes:
        said = dict.fromkeys(role_of(word) for word in words(_spelt_out(note)))
        # x, y and z stand in too many sentences to count.
        order = [roles.index(role) for role in said if role in roles and role not in "xyz"]
        not_a_vector = "rx" in roles and _EULER_WORDS.search(note)
        not_by_rows = "m00" in roles and _TRANSPOSED.search(note)
        if order != sorted(order) or not_a_vector or not_by_rows:
            return note
    return None


# Units

# What a sentence about units can be about.
_SUBJECTS = {
    "lat": re.compile(r"lats?|latitudes?"),
    "lon": re.compile(r"lons?|long|lng|longitudes?"),
    "turn": re.compile(r"euler|orientations?|rotations?|rpy|yaw|heading|theta|roll|pitch"),
    "any": re.compile(r"angles?|angular|units?|coord\w*|values|all"),
}
_NO_UNIT_OF_A_COLUMN = re.compile(
    rf"\d[\s-]*(?:{DEGREES}|{RADIANS})\w*"  # "a grid of 5 degrees"
    rf"|(?:{DEGREES})\s*(?:[cfk]\b|cel|fah|of\b)"  # "degrees Celsius", "degrees of freedom"
    r"|[\w°]+ ?/ ?s(ec)?\b"  # "deg/s"
)
_OPTITRACK_EULER = re.compile(r"Rotation Type\W+[XYZ]{3}\b")  # whose angles are always in degrees


def _words_on_units(note: str) -> list[str]:
    return words(_NO_UNIT_OF_A_COLUMN.sub(" ", note.lower()))


def _subjects(said: Sequence[str]) -> set[str]:
    return {subject for subject, pattern in _SUBJECTS.items() if any(map(pattern.fullmatch, said))}


def angle_units(notes: Sequence[str], on_earth: bool) -> dict[str, bool]:
    """Which of "degrees" and "radians" the notes name, and for each whether it is clearly meant
    for our angles. Those are latitude and longitude if `on_earth`, and otherwise rotations."""
    ours, others = ({"lat", "lon"}, {"turn"}) if on_earth else ({"turn"}, {"lat", "lon"})
    found: dict[str, bool] = {}
    for note in notes:
        if _OPTITRACK_EULER.search(note):
            return {"degrees": True}
        said = _words_on_units(note)
        about = _subjects(said)
        if about & others and not about & ours:
            continue
        for unit, spelling in (("degrees", DEGREES), ("radians", RADIANS)):
            # In a heading "dd" means decimal degrees, but in a note it is part of a date.
            if any(re.fullmatch(spelling, word) for word in said if word != "dd"):
                says_no_more = all(re.fullmatch(f"in|decimal|{spelling}", word) for word in said)
                found[unit] = says_no_more or bool(about) or found.get(unit, False)
    return found


# Directions

# The usual positive direction of each coordinate, and its opposite: "w", "west" or "westward".
_DIRECTIONS = {
    "lat": (r"n(?:orth(?:wards?)?)?\b", r"s(?:outh(?:wards?)?)?\b"),
    "lon": (r"e(?:ast(?:wards?)?)?\b", r"w(?:est(?:wards?)?)?\b"),
}


def _backward(said: str, role: str, lead: str) -> bool:
    """Whether these words make the opposite of the usual direction positive.

    They can say so outright, as in "positive to the west". Or they can name only that direction,
    right after something that matches the pattern `lead`.
    """
    forward, backward = _DIRECTIONS[role]

    def is_called(direction: str, sign: str) -> bool:
        pattern = rf"{sign} (?:to |the |for )*{direction}|\b{direction} (?:is |are )?{sign}"
        return re.search(pattern, said) is not None

    if is_called(backward, "negative") or is_called(forward, "positive"):
        return False
    if is_called(backward, "positive") or is_called(forward, "negative"):
        return True
    return bool(re.search(lead + backward, said)) and not re.search(rf"\b{forward}", said)


def unit_counts_backward(unit: str, role: str) -> bool:
    """Whether a unit such as "°W" or "-E" makes longitude grow westward, or latitude southward."""
    in_words = re.sub(r"(?<!\w)-(?=[A-Z])", " negative ", unit.replace("+", " positive "))
    return _backward(" ".join(words(in_words)), role, lead=r"\b")


def counts_backward(note: str, role: str) -> bool:
    """Whether a note says so. It must name that coordinate, or be too short to be about another."""
    said = _words_on_units(note)
    about_it = role in _subjects(said) or len(said) <= 3
    return about_it and _backward(" ".join(said), role, lead=rf"(?:{DEGREES}) ")


# Euler angles

_CUE = r"(?i:euler(?: angles?)?|sequence|order|convention|[ie][nx]trinsic|rotation type)"
_AXES = r"(?<![A-Za-z])([XYZ]{3}|[xyz]{3})(?![A-Za-z])"
_SEQUENCE = re.compile(rf"{_CUE}[\s_:=,;(\['\"]*{_AXES}|{_AXES}[\s_(]*{_CUE}")  # in either order


def euler_sequence(notes: Sequence[str]) -> tuple[str | None, bool]:
    """The sequence as SciPy spells it, and whether the notes call it intrinsic or extrinsic.

    It is "?" if they speak of Euler angles but give no single sequence, and None if they do not.
    """
    text = "\n".join(notes)
    named = {"".join(found) for found in _SEQUENCE.findall(text)}
    kinds = set(re.findall(r"intrinsic|extrinsic", text.lower()))
    if len(named) != 1 or len(kinds) > 1:
        return "?" if "euler" in text.lower() else None, False
    (axes,) = named
    if kinds:
        return axes.upper() if "intrinsic" in kinds else axes.lower(), True
    # "Order: xyz" could be about positions.
    return axes if re.search(r"(?i)euler|rotation|angle", text) else None, False
