"""What the titles and comments above a table say about its columns."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from liefm.data.names import DEGREES, RADIANS, name_of, role_of, words

_GAP = r"[\s,]*"
_QUATERNIONS = {
    rf"\bw{_GAP}p{_GAP}q{_GAP}r\b|\bw{_GAP}x{_GAP}y{_GAP}z\b": "qw qx qy qz",
    r"\b(?:w|scalar|real)(?: part)?[ -]first\b": "qw qx qy qz",
    rf"\bx{_GAP}y{_GAP}z{_GAP}w\b": "qx qy qz qw",
}
_HEADING = re.compile(r"[^\s,;|:=()\[\]]+(?:\s*[(\[][^()\[\]]*[)\]])?")
_DIRECTIONS = {"lat": ("north", "south"), "lon": ("east", "west")}
# What a sentence about units can be about.
_SUBJECTS = {
    "lat": re.compile(r"lats?|latitudes?"),
    "lon": re.compile(r"lons?|long|lng|longitudes?"),
    "turn": re.compile(r"euler|orientations?|rotations?|rpy|yaw|heading|theta|roll|pitch"),
    "any": re.compile(r"angles?|angular|units?|coord\w*|values|all"),
}
# Not "5 degrees", "degrees Celsius" or "deg/s".
_NOT_A_UNIT = re.compile(
    rf"\d[\s-]*(?:{DEGREES}|{RADIANS})\w*|(?:{DEGREES})\s*(?:[cfk]\b|cel|fah|of\b)|[\w°]+ ?/ ?s(ec)?\b"
)
_OPTITRACK_EULER = re.compile(r"Rotation Type\W+[XYZ]{3}\b")  # always in degrees
_CUE = r"(?i:euler(?: angles?)?|sequence|order|convention|[ie][nx]trinsic|rotation type)"
_AXES = r"(?<![A-Za-z])([XYZ]{3}|[xyz]{3})(?![A-Za-z])"
_SEQUENCE = re.compile(rf"{_CUE}[\s_:=,;(\['\"]*{_AXES}|{_AXES}[\s_(]*{_CUE}")


def _spelt_out(note: str) -> str:
    note = re.sub(r"(?i)_(?=wxyz|xyzw)", " ", note)
    for pattern, names in _QUATERNIONS.items():
        note = re.sub(pattern, names, note, flags=re.IGNORECASE)
    return note


def splits(note: str) -> Iterator[list[str]]:
    """The ways in which a line could be a list of headings."""
    for text in (note, re.split("[:=]", note, maxsplit=1)[-1]):
        for parts in (re.split(r"[,;|\t]", text), _HEADING.findall(text)):
            yield [part.strip(' "') for part in parts]


def runs(note: str) -> Iterator[list[str]]:
    """The runs of known headings in a sentence, as in "Camera position [X Y Z W P Q R]"."""
    note = _spelt_out(note)
    for text in (note, re.sub(r"[()\[\]]", " ", note)):
        for known, run in groupby(_HEADING.findall(text), lambda part: bool(name_of(part).role)):
            if known:
                yield list(run)


def contradiction(notes: Sequence[str], roles: Sequence[str]) -> str | None:
    """A line that speaks against the guess that the columns have these roles, in this order."""
    for note in notes:
        said = [role_of(word) for word in words(_spelt_out(note))]
        # x, y and z stand in too many sentences to count.
        order = [roles.index(r) for r in dict.fromkeys(said) if r in roles and r not in "xyz"]
        euler = "rx" in roles and re.search(r"(?i)roll|pitch|yaw|rpy", note)
        transposed = "m00" in roles and re.search(r"(?i)col(umn)?[ _-]?(major|wise)|transpos", note)
        if order != sorted(order) or euler or transposed:
            return note
    return None


def _subjects(said: Sequence[str]) -> set[str]:
    return {subject for subject, pattern in _SUBJECTS.items() if any(map(pattern.fullmatch, said))}


def angle_units(notes: Sequence[str], on_earth: bool) -> dict[str, bool]:
    """Which of "degrees" and "radians" are named, and whether clearly for the angles in question:
    latitude and longitude if `on_earth`, and otherwise those of rotations."""
    ours, others = ({"lat", "lon"}, {"turn"}) if on_earth else ({"turn"}, {"lat", "lon"})
    found: dict[str, bool] = {}
    for note in notes:
        if _OPTITRACK_EULER.search(note):
            return {"degrees": True}
        said = words(_NOT_A_UNIT.sub(" ", note.lower()))
        about = _subjects(said)
        if about & others and not about & ours:
            continue
        for unit, pattern in (("degrees", DEGREES), ("radians", RADIANS)):
            if any(re.fullmatch(pattern, word) for word in said if word != "dd"):
                bare = all(re.fullmatch(f"in|decimal|{pattern}", word) for word in said)
                found[unit] = bare or bool(about) or found.get(unit, False)
    return found


def _backward(said: str, role: str, lead: str) -> bool:
    """With no word of signs, a direction counts if it stands alone, after the pattern `lead`."""
    forward, backward = (rf"{word[0]}(?:{word[1:]}(?:wards?)?)?\b" for word in _DIRECTIONS[role])

    def called(sign: str, direction: str) -> bool:
        pattern = rf"{sign} (?:to |the |for )*{direction}|\b{direction} (?:is |are )?{sign}"
        return re.search(pattern, said) is not None

    if called("negative", backward) or called("positive", forward):
        return False
    if called("positive", backward) or called("negative", forward):
        return True
    return bool(re.search(lead + backward, said)) and not re.search(rf"\b{forward}", said)


def unit_counts_backward(unit: str, role: str) -> bool:
    """Whether a unit such as "°W" makes longitude grow westward, or latitude southward."""
    signs = re.sub(r"(?<!\w)-(?=[A-Z])", " negative ", unit.replace("+", " positive "))
    return _backward(" ".join(words(signs)), role, r"\b")


def counts_backward(note: str, role: str) -> bool:
    """The same of a sentence, which must be about that coordinate, or too short for another."""
    said = words(_NOT_A_UNIT.sub(" ", note.lower()))
    about_it = role in _subjects(said) or len(said) <= 3
    return about_it and _backward(" ".join(said), role, rf"(?:{DEGREES}) ")


def euler_sequence(notes: Sequence[str]) -> tuple[str | None, bool]:
    """The sequence as SciPy spells it, "?" for Euler angles with no one sequence, or None.

    Also whether it is called intrinsic or extrinsic in words, and not only by its letter case.
    """
    text = "\n".join(notes)
    named = {"".join(found) for found in _SEQUENCE.findall(text)}
    kinds = set(re.findall(r"intrinsic|extrinsic", text.lower()))
    if len(named) != 1 or len(kinds) > 1:
        return "?" if "euler" in text.lower() else None, False
    (axes,) = named
    if not kinds:
        return axes if re.search(r"(?i)euler|rotation|angle", text) else None, False
    return axes.upper() if "intrinsic" in kinds else axes.lower(), True
