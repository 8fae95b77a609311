"""The tape: records scalar operations, shares repeated ones and folds away trivial ones."""

import math
import operator
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from liefm.formulas.scalar import Precision, Primitive, Real, Scalar

# Their arguments are plain data, not values on the tape. A variable is there to differentiate in,
# and is 0 once that is done.
LEAVES = ("input", "constant", "variable")
# A program of this size would take the compiler some minutes.
MOST_NODES = 600_000


class Trace:
    """A tape whose nodes are in an order in which they can be computed.

    Numbers become "constant" nodes, so that no result of an operation is a bare float.
    """

    def __init__(self, precision: Precision) -> None:
        self.precision = precision
        self.requirements: list[Real] = []
        self.first_order = False  # whether the coming derivative is the only one ever taken
        self._nodes: dict[tuple[Any, ...], Scalar] = {}
        self.zero, self.one, self._minus_one = map(self.value, (0.0, 1.0, -1.0))

    def __len__(self) -> int:
        return len(self._nodes)

    def value(self, x: Real) -> Scalar:
        if isinstance(x, Scalar):
            return x
        return self.node("constant", math.nan if math.isnan(x) else float(x))

    def node(self, op: Any, *args: Any) -> Scalar:
        """The operation as it stands, with no simplification."""
        key = (op, frozenset(args)) if op in ("add", "mul") else (op, *args)
        node = self._nodes.get(key)
        if node is None:
            node = self._nodes[key] = Scalar(self, op, args)
            if len(self._nodes) > MOST_NODES:
                raise NotImplementedError(
                    f"liefm: this derivative is too large for one kernel, at over {MOST_NODES:,} "
                    "operations on numbers. Ask for fewer outputs or arguments at a time"
                )
        return node

    def apply(self, op: str | Primitive, *args: Any) -> Scalar:
        if type(op) is not str or op in LEAVES:
            return self.node(op, *args)
        values = [x if type(x) is Scalar else self.value(x) for x in args]
        result = self._shortcut(op, *values)
        return self.node(op, *values) if result is None else result

    def _shortcut(self, op: str, a: Scalar, *rest: Scalar) -> Scalar | None:
        """The result of an operation that needs no instruction. Inputs are known to be finite."""
        zero, one, b = self.zero, self.one, rest[0] if rest else a
        if op == "mul":
            for x, y in ((a, b), (b, a)):
                if x is zero or x is one or x is self._minus_one:
                    return zero if x is zero else y if x is one else self.apply("neg", y)
        elif op == "add":
            return b if a is zero else a if b is zero else None
        elif op == "sub":
            return (
                a if b is zero else self.apply("neg", b) if a is zero else zero if a is b else None
            )
        elif op == "div":
            return a if a is zero or b is one else None
        elif op == "neg":
            if a.op == "constant":
                return self.value(-a.args[0])
            return a.args[0] if a.op == "neg" else None
        elif op == "fma":
            return rest[1] if a is zero else None
        elif op == "abs":
            return self.value(abs(a.args[0])) if a.op == "constant" else None
        # A truth that is known in advance is the constant 1 or 0.
        elif op == "where":
            return b if a is one or b is rest[1] else rest[1] if a is zero else None
        elif op in ("and", "or"):
            neutral, deciding = (one, zero) if op == "and" else (zero, one)
            return (
                b
                if a is neutral
                else a
                if b is neutral
                else deciding
                if deciding in (a, b)
                else None
            )
        elif op in ("lt", "le") and a.op == b.op == "constant":
            return self.value(getattr(operator, op)(a.args[0], b.args[0]))
        elif op == "lt" and a is zero and b.op == "where" and b.args[1:] == (one, zero):
            return b.args[0]  # a truth value that went through a number
        return None

    def has_variables(self) -> bool:
        return any(node.op == "variable" for node in self._nodes.values())

    def require(self, condition: Real) -> None:
        self.requirements.append(condition)

    def needed_for(self, results: Iterable[Real]) -> list[Scalar]:
        needed = set(results)
        for node in reversed(self._nodes.values()):
            if node in needed:
                needed.update(node.args)
        return [node for node in self._nodes.values() if node in needed]


class Lowering(Trace):
    """A tape that replaces each primitive by its body, unless the back end has it natively."""

    def __init__(self, precision: Precision, native: Collection[str]) -> None:
        super().__init__(precision)
        self._native = native

    def apply(self, op: str | Primitive, *args: Any) -> Scalar:
        if op == "variable":
            return self.zero
        if op in ("gate", "converged"):
            return args[-1]
        if not isinstance(op, Primitive):
            return super().apply(op, *args)
        if op.name in self._native:
            return super().apply(op.name, *args)
        return self.value(op.body(*args))

    def replay(self, trace: Trace, results: Sequence[Scalar]) -> list[Scalar]:
        copies: dict[Scalar, Scalar] = {}
        for node in trace.needed_for(results):
            args = [copies[a] if type(a) is Scalar else a for a in node.args]
            copies[node] = self.apply(node.op, *args)
        return [copies[result] for result in results]
