"""Lists liefm's public names, for the reference's pages and for the tests of their docstrings."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module

import liefm
from liefm.flows.base import FlowBase
from liefm.flows.field import VectorField
from liefm.flows.parts import Corruption
from liefm.flows.paths.frame import Frame
from liefm.flows.train.loop import History
from liefm.fusion.function import FusedFunction
from liefm.geometry import Space, Torus

_MODULES = ["data", "plot", "interop", "interop.roma", "interop.pytorch3d"]
# What public calls return, under the names that the manual gives it. None means all its members.
_RETURNED = {
    'so3.quaternions("xyzw")': (liefm.so3.quaternions("xyzw"), None),
    'se3.quaternions("xyzw")': (liefm.se3.quaternions("xyzw"), None),
    'so3.modulo("O")': (liefm.so3.modulo("O"), None),
    "FusedFunction": (FusedFunction, ["jacobians"]),
    "Corruption": (Corruption, None),
    "Frame": (Frame, ["set"]),
    "History": (History, None),
    "Torus": (Torus, None),
}
# The members of these base classes serve other parts of liefm, but for these few.
_INTERNAL = (FlowBase, VectorField)
_OF_A_FLOW = {"adapted", "distilled", "frame", "point_dtype", "resized"}


@dataclass(frozen=True)
class Entry:
    """A function, a class or a space. `members` are its public methods, properties and data."""

    name: str
    value: object
    members: dict[str, object]

    @property
    def kind(self) -> type:
        return self.value if inspect.isclass(self.value) else type(self.value)

    def calls(self) -> dict[str, object]:
        """The members that have docstrings of their own."""
        return {
            name: member
            for name, member in self.members.items()
            if inspect.isroutine(member) or inspect.isdatadescriptor(member)
        }

    def attributes(self) -> dict[str, str]:
        """What the "Attributes:" sections of its class and that one's bases say of each name."""
        text = "\n\n".join(inspect.getdoc(base) or "" for base in reversed(_own_bases(self.kind)))
        sections = "".join(re.findall(r"(?m)^Attributes:\n((?: +.+\n?)+)", text + "\n"))
        described = re.findall(r"(?m)^    (\w+): (.+(?:\n {8}.+)*)", sections)
        return {name: " ".join(words.split()) for name, words in described}


def _own_bases(kind: type) -> list[type]:
    own = (base for base in kind.__mro__ if base.__module__.startswith("liefm"))
    return [base for base in own if base not in _INTERNAL]


def _entry(name: str, value: object, only: list[str] | None = None) -> Entry:
    if inspect.isroutine(value):
        return Entry(name, value, {})
    kind = value if inspect.isclass(value) else type(value)
    names = {name for base in _own_bases(kind) for name in vars(base)}
    names |= set(getattr(kind, "__dataclass_fields__", ())) | set(vars(value))
    names |= _OF_A_FLOW if issubclass(kind, FlowBase) else set()
    if kind.__module__.startswith("liefm.nn") and hasattr(kind, "forward"):
        only = ["forward"]  # a network's other members serve flows
    public = only or sorted(name for name in names if name[0].islower())
    return Entry(name, value, {name: getattr(kind, name, None) for name in public})


def pages() -> dict[str, list[Entry]]:
    """The entries of each page of the reference, by its title."""
    everything = [_entry(name, getattr(liefm, name)) for name in liefm.__all__]
    everything += [_entry(name, *found) for name, found in _RETURNED.items()]
    found: dict[str, list[Entry]] = {}
    for entry in everything:
        if isinstance(entry.value, Space) or issubclass(entry.kind, Space):
            found[entry.name] = [entry]
        elif not inspect.ismodule(entry.value):
            found.setdefault("liefm", []).append(entry)
    for path in _MODULES:
        module = import_module(f"liefm.{path}")
        found[module.__name__] = [_entry(name, getattr(module, name)) for name in module.__all__]
    return dict(sorted(found.items(), key=lambda page: not page[0].startswith("liefm")))


def _explained_elsewhere(entry: Entry, name: str) -> bool:
    """Whether it is data that the class's docstring speaks of, or that PyTorch asks for."""
    spoken_of = re.search(
        rf"`{name}`|^    {name}:", inspect.getdoc(entry.value) or "", re.MULTILINE
    )
    foreign = (base for base in entry.kind.__mro__ if not base.__module__.startswith("liefm"))
    is_data = name not in entry.calls()
    return is_data and bool(spoken_of or any(hasattr(base, name) for base in foreign))


def docstrings() -> Iterator[tuple[str, str | None]]:
    """Every public name, with its description if it has one."""
    for entries in pages().values():
        for entry in entries:
            yield entry.name, inspect.getdoc(entry.value)
            calls, attributes = entry.calls(), entry.attributes()
            for name in entry.members:
                own = name in calls and inspect.getdoc(calls[name])
                if own or not _explained_elsewhere(entry, name):
                    yield f"{entry.name}.{name}", own or attributes.get(name)


def undocumented() -> list[str]:
    return [name for name, text in docstrings() if not text]
