"""The tape: records scalar operations, shares repeated ones and folds away trivial ones."""

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from liefm.formulas.scalar import Precision, Primitive, Real, Scalar

_CONSTANT: dict[object, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
}


def _is(value: Any, number: float) -> bool:
    return not isinstance(value, Scalar) and value == number


def _shortcut(op: str | Primitive, args: Sequence[Any]) -> Real | None:
    """The result of an operation that needs no instruction. Inputs are known to be finite."""
    if op in _CONSTANT and not any(isinstance(a, Scalar) for a in args):
        return _CONSTANT[op](*args)
    result: Real | None = None
    match op, args:
        case ("add", (a, b)) if _is(a, 0) or _is(b, 0):
            result = b if _is(a, 0) else a
        case ("sub", (a, b)) if _is(a, 0) or _is(b, 0):
            result = a if _is(b, 0) else -b
        case ("mul", (a, b)):
            for x, y in ((a, b), (b, a)):
                if not isinstance(x, Scalar) and x in (0, 1, -1):
                    result = 0.0 if x == 0 else y if x == 1 else -y
        case ("div", (a, b)) if _is(a, 0) or _is(b, 1):
            result = a
        case ("neg", (Scalar(op="neg", args=(a,)),)):
            result = a
        case ("where", (_, a, b)) if a is b or (not isinstance(a, Scalar) and _is(b, a)):
            result = a
    return result


class Trace:
    """A tape whose `nodes` are in an order in which they can be computed."""

    def __init__(self, precision: Precision) -> None:
        self.precision = precision
        self.requirements: list[Real] = []
        self._nodes: dict[tuple[Any, ...], Scalar] = {}

    def apply(self, op: str | Primitive, *args: Any) -> Real:
        if (result := _shortcut(op, args)) is not None:
            return result
        key = (op, frozenset(args)) if op in ("add", "mul") else (op, *args)
        if key not in self._nodes:
            self._nodes[key] = Scalar(self, op, args)
        return self._nodes[key]

    def require(self, condition: Real) -> None:
        if condition not in self.requirements:
            self.requirements.append(condition)

    def needed_for(self, results: Iterable[Real]) -> list[Scalar]:
        needed = set(results)
        for node in reversed(self._nodes.values()):
            if node in needed:
                needed.update(a for a in node.args if isinstance(a, Scalar))
        return [node for node in self._nodes.values() if node in needed]


class Lowering(Trace):
    """A tape that replaces each primitive by its body, unless the back end has it natively."""

    def __init__(self, precision: Precision, native: Collection[str]) -> None:
        super().__init__(precision)
        self._native = native

    def apply(self, op: str | Primitive, *args: Any) -> Real:
        if not isinstance(op, Primitive):
            return super().apply(op, *args)
        return super().apply(op.name, *args) if op.name in self._native else op.body(*args)

    def replay(self, trace: Trace, results: Sequence[Real]) -> list[Real]:
        copies: dict[Any, Real] = {}
        for node in trace.needed_for(results):
            args = (copies[a] if isinstance(a, Scalar) else a for a in node.args)
            copies[node] = self.apply(node.op, *args)
        return [copies.get(result, result) for result in results]
