"""What a column's heading means."""

import re
from dataclasses import dataclass
from functools import lru_cache

from liefm.data.cells import tidy

# Headings, in lower case and with no punctuation, and the role that each gives its column.
_ROLES = {
    r"(?:decimal|rec)?lat(?:itude|itud)?": "lat",
    r"(?:decimal|rec)?(?:lon|long|lng|longitude|longitud)": "lon",
    r"(?:t|p|pos|position|trans|translation|prsr)?([xyz])|([xyz])pos(?:ition)?": r"\1\2",
    r"re|real|easting": "x",
    r"im|imag|northing": "y",
    r"(?:q|quat|quaternion|orientation|qrs)([wxyz])": r"q\1",
    r"(?:r|rot|rotation)?w": "w",
    r"(?:r|rotvec|axis)([xyz])": r"r\1",
    r"(?:rot|rotation|euler|angle)([xyz])": r"rot\1",
    r"(?:theta|yaw|heading)(?:angle)?|angle": "angle",
    r"(roll|pitch)(?:angle)?": r"\1",
    r"(?:angle|theta|e|euler(?:angle)?|(?:euler)?[xyz]{3})(\d+)": r"angle\1",
    r"alpha|a": "angle1",
    r"beta|b": "angle2",
    r"gamma|c": "angle3",
    r"[mrt](\d\d)": r"m\1",
    r"(x\d+|phi[12]?|psi)": r"\1",
    r"time|timestamp|stamp|t|id|index|frame": "time",
}
_PATTERNS = [(re.compile(pattern), role) for pattern, role in _ROLES.items()]

DEGREES = r"°|deg|degs|degrees?|dd"
RADIANS = r"rad|rads|radians?"
METRES = {"mm|millimet(?:er|re)s?": 1e-3, "cm|centimet(?:er|re)s?": 1e-2, "m|met(?:er|re)s?": 1.0}
METRES |= {"km|kilomet(?:er|re)s?": 1e3, "ft|feet": 0.3048}
UNIT = re.compile("|".join([DEGREES, RADIANS, "mrad|grad|gon|arcmin|arcsec", *METRES]))
_FILLER = re.compile(r"in|dec|decimal|wgs|wgs84|84")
_HEMISPHERE = re.compile(r"[nsew]|north|south|east|west")
_BRACKETS = re.compile(r"[(\[](?!\d[)\]])([^()\[\]]*)[)\]]")
_LONGEST = 300


@dataclass(frozen=True)
class Name:
    """`start_lat [deg]` has the group "start", the role "lat" and the unit "deg"."""

    group: str
    role: str
    unit: str


def words(text: str) -> list[str]:
    """In lower case. Punctuation and camelCase both part them."""
    return re.findall(r"°|[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", tidy(text)).lower())


def without_unit(heading: str) -> str:
    """The words that remain the same if a column changes its unit: "phi" for "Phi [deg]"."""
    return " ".join(word for word in words(heading) if not UNIT.fullmatch(word)) or heading


@lru_cache(4096)
def role_of(word: str) -> str:
    """The role that a lower-case word names, or ""."""
    return next((m.expand(role) for p, role in _PATTERNS if (m := p.fullmatch(word))), "")


@lru_cache(4096)
def name_of(heading: str) -> Name:
    if len(heading) > _LONGEST:
        return Name("", "", "")
    units = _BRACKETS.findall(tidy(heading))
    parts = words(_BRACKETS.sub(" ", tidy(heading)))
    on_earth = any(role_of(word) in ("lat", "lon") for word in parts)
    endings = (UNIT, _FILLER, _HEMISPHERE) if on_earth else (UNIT, _FILLER)
    while len(parts) > 1 and any(ending.fullmatch(parts[-1]) for ending in endings):
        units.insert(0, parts.pop())
    if on_earth and len(parts) == 2 and _HEMISPHERE.fullmatch(parts[0]):
        units.append(parts.pop(0))
    for start in range(max(0, len(parts) - 4), len(parts)):
        if role := role_of("".join(parts[start:])):
            return Name(" ".join(parts[:start]), role, " ".join(units))
    return Name("", "", " ".join(units))
