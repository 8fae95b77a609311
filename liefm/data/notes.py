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
_ANGLE_WORD = re.compile(
    r"angles?|angular|units?|coord\w*|euler|orientations?|rotations?|rpy|values|all|lat\w*|lon\w*"
    r"|yaw|heading|theta|roll|pitch"
)
# Not "5 degrees", nor "degrees Celsius".
_NOT_A_UNIT = re.compile(rf"\d[\s-]*(?:{DEGREES}|{RADIANS})|(?:{DEGREES})\s*(?:[cfk]\b|cel|fah|of)")
_OPTITRACK_EULER = re.compile(r"Rotation Type\W+[XYZ]{3}\b")  # always in degrees
_CUE = r"(?i:euler(?: angles?)?|sequence|order|convention|[ie][nx]trinsic|rotation type)"
_AXES = r"(?<![A-Za-z])([XYZ]{3}|[xyz]{3})(?![A-Za-z])"
_SEQUENCE = re.compile(rf"{_CUE}[\s_:=,;(\['\"]*{_AXES}|{_AXES}[\s_(]*{_CUE}")


def _spelt_out(note: str) -> str:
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


def angle_units(notes: Sequence[str]) -> dict[str, bool]:
    """Which of "degrees" and "radians" are named, and whether clearly as the angles' unit."""
    found: dict[str, bool] = {}
    for note in notes:
        if _OPTITRACK_EULER.search(note):
            return {"degrees": True}
        said = words(_NOT_A_UNIT.sub(" ", note.lower()))
        clear = len(said) <= 3 or any(map(_ANGLE_WORD.fullmatch, said))
        for unit, pattern in (("degrees", DEGREES), ("radians", RADIANS)):
            if any(re.fullmatch(pattern, word) for word in said if word != "dd"):
                found[unit] = clear or found.get(unit, False)
    return found


def counts_backward(text: str, role: str, heading: bool) -> bool:
    """Whether latitude is said to grow southward, or longitude westward."""
    forward, backward = ("n", "s") if role == "lat" else ("e", "w")
    forward, backward = (rf"{c}(?:(?:orth|outh|ast|est)(?:wards?)?)?" for c in (forward, backward))
    said = " ".join(words(re.sub(r"\d[\s°]*\w+", " ", text).replace("+", " positive ")))
    if re.search(rf"negative (?:\w+ ){{0,2}}{backward}\b|\b{backward} (?:\w+ )?negative", said):
        return False
    if re.search(rf"positive (?:to |the )*{forward}\b|\b{forward} (?:is )?positive", said):
        return False
    if re.search(rf"positive (?:to |the )*{backward}\b|\b{backward} (?:is )?positive", said):
        return True
    lead = r"\b" if heading else rf"(?:{DEGREES}) "
    return bool(re.search(rf"{lead}{backward}\b", said)) and not re.search(rf"\b{forward}\b", said)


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
