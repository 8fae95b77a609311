"""What a function can read besides its arguments: its closure, its globals, and what those hold.

A recording holds none of it in silence. A floating-point tensor is read again at each call, by
the path that led to it. Any other value is watched, and a change makes a new recording.
"""

import copy
import sys
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from liefm.geometry.base import Space

# Each link is an attribute's name, or a key in a tuple of its own.
Path = tuple[Any, ...]

_PLAIN = (bool, int, float, str, type(None), np.number, torch.dtype, range, slice)
_CONTAINERS = (list, tuple, dict, torch.nn.Sequential, torch.nn.ModuleList)
_LIBRARIES = {"torch", "liefm", "numpy", "scipy", *sys.stdlib_module_names} - {"__main__", "test"}
_MOST_OBJECTS, _MOST_ITEMS = 20_000, 1_000


def read(root: Any, path: Path) -> Any:
    for link in path:
        root = getattr(root, link) if isinstance(link, str) else root[link[0]]
    return root


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(x) for x in code.co_consts if isinstance(x, CodeType)))


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _is_data(x: object) -> bool:
    return isinstance(x, _PLAIN) or (isinstance(x, list | tuple | set) and all(map(_is_data, x)))


def _links(x: Any, names: set[str]) -> Iterator[tuple[Path, bool]]:
    """The ways on from x, and whether the user's code, whose `names` grow here, may take each."""
    if isinstance(x, FunctionType):
        if not _is_library(x.__module__):
            names |= (own := _names(x.__code__))
            yield from ((("__globals__", (n,)), True) for n in sorted(own) if n in x.__globals__)
            yield from (((n,), True) for n in ("__defaults__", "__kwdefaults__") if getattr(x, n))
        cells = range(len(x.__closure__ or ()))
        yield from ((("__closure__", (i,), "cell_contents"), True) for i in cells)
    elif isinstance(x, MethodType | partial):
        parts = ("func", "args", "keywords") if isinstance(x, partial) else ("__func__", "__self__")
        yield from (((name,), True) for name in parts)
    elif isinstance(x, list | tuple | dict):
        keys = x if isinstance(x, dict) else range(len(x))
        yield from ((((key,),), True) for key in keys if len(keys) <= _MOST_ITEMS)
    elif isinstance(x, ModuleType | type):
        if not _is_library(x.__name__ if isinstance(x, ModuleType) else x.__module__):
            yield from (((name,), True) for name in sorted(names & vars(x).keys()))
    elif hasattr(x, "__wrapped__"):
        yield ("__wrapped__",), True
    else:
        own = {*getattr(x, "__dict__", ()), *getattr(x, "__slots__", ())}
        if is_module := isinstance(x, torch.nn.Module):
            own = {*(n for n in own if n[0] != "_" or n in names), *x._parameters, *x._buffers}
            own |= x._modules.keys()
        used = names | {"forward", "__call__"}
        shared = {n for c in type(x).__mro__ if not _is_library(c.__module__) for n in vars(c)}
        for name in sorted(own | (shared & used)):
            if name not in own and isinstance(member := getattr(type(x), name), property):
                names |= _names(member.fget.__code__) if member.fget else set()
            else:
                yield (name,), is_module or name in used


def reachable(root: Any) -> Iterator[tuple[Path, Any, bool]]:
    """Each (path, value, whether the code may read it), nearest first."""
    names: set[str] = set()
    for final in (False, True):  # the first round learns the names
        queue: deque[tuple[Path, Any, bool]] = deque([((), root, True)])
        seen: dict[int, Any] = {}
        while queue and len(seen) < _MOST_OBJECTS:
            path, x, named = queue.popleft()
            if final:
                yield path, x, named
            if id(x) in seen or isinstance(x, Tensor | np.ndarray) or _is_data(x):
                continue
            seen[id(x)] = x
            for links, used in list(_links(x, names)):
                try:
                    inner = named and used and not isinstance(x, Space)
                    queue.append((path + links, read(x, links), inner))
                except (AttributeError, ValueError):  # an empty slot or cell
                    continue


def is_fixed(root: Any, path: Path) -> bool:
    """A space never changes, so its tensors are constants."""
    return any(isinstance(read(root, path[:n]), Space) for n in range(len(path)))


@dataclass(frozen=True)
class _Kind:
    """All that is watched of an object whose contents have paths of their own."""

    type: type
    length: int | None

    def fits(self, x: Any) -> bool:
        return (self.length is None or len(x) == self.length) and type(x) is self.type


def _snapshot(x: Any) -> Any:
    if isinstance(x, Tensor | np.ndarray):
        return copy.deepcopy(x)
    if _is_data(x):
        return copy.deepcopy(x) if isinstance(x, list | set) else x
    if isinstance(x, Space) or (callable(x) and not isinstance(x, torch.nn.Module)):
        return x
    return _Kind(type(x), len(x) if isinstance(x, _CONTAINERS) else None)


def _same(now: Any, then: Any) -> bool:
    if isinstance(then, _Kind):
        return then.fits(now)
    if isinstance(then, Tensor):
        if torch.compiler.is_compiling():
            torch._assert_async((now == then).all(), "a fused function's indices have changed")
            return True
        return now.device == then.device and torch.equal(now, then)
    if isinstance(then, np.ndarray):
        return is_dynamo_compiling() or (now.shape, now.tobytes()) == (then.shape, then.tobytes())
    return type(now) is type(then) and now == then


@dataclass(frozen=True)
class Closure:
    """`tensors` has the shape of each live tensor and every path to it; `watched`, other values."""

    tensors: tuple[tuple[tuple[int, ...], tuple[Path, ...]], ...]
    watched: tuple[tuple[Path, Any], ...]

    @classmethod
    def of(cls, function: Callable[..., Any], live: list[Tensor], baked: list[Tensor]) -> "Closure":
        """`live` tensors are operands of the recording, and the `baked` ones' values are in it."""
        found = list(reachable(function))

        def paths(tensor: Tensor) -> tuple[Path, ...]:
            ways = [(path, named) for path, x, named in found if x is tensor]
            return tuple([path for path, named in ways if named] or [ways[0][0]])

        watched = [
            (path, _snapshot(x))
            for path, x, named in found
            if named and path and not isinstance(x, Tensor | ModuleType) and path[-1] != "__func__"
        ]
        watched += [(path, _snapshot(x)) for x in baked for path in paths(x)]
        return cls(tuple((tuple(x.shape), paths(x)) for x in live), tuple(watched))

    def live(self, function: Callable[..., Any]) -> list[Tensor]:
        return [read(function, paths[0]) for _, paths in self.tensors]

    def current(self, function: Callable[..., Any]) -> list[Tensor] | None:
        """The live tensors, or None if the recording is out of date."""
        try:
            for path, then in self.watched:
                now = read(function, path)
                if now is not then and not _same(now, then):
                    return None
            if not self.tensors:
                return []
            live = self.live(function)
            for x, (shape, paths) in zip(live, self.tensors, strict=True):
                if x.shape != shape or not x.is_floating_point():
                    return None
                for path in paths[1:]:
                    if read(function, path) is not x:
                        return None
        except (AttributeError, LookupError, TypeError, ValueError, RuntimeError):
            return None  # what was there has gone, or is of another kind
        return live
