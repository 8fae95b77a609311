"""Spares the test that a number is finite where another requirement would fail if it were not."""

from collections.abc import Iterable

from liefm.formulas.scalar import Real, Scalar, both, finite

# NaN or infinity in any argument of these gives NaN or infinity.
_SPREADING = ("add", "sub", "mul", "neg", "abs", "fma")


def _conditions(requirements: Iterable[Real]) -> list[Scalar]:
    """The requirements, with each "and" taken apart."""
    found: dict[Scalar, None] = {}
    waiting = [x for x in requirements if isinstance(x, Scalar)][::-1]
    while waiting:
        if (node := waiting.pop()).op == "and":
            waiting += node.args[::-1]
        else:
            found[node] = None
    return list(found)


def _bounded(conditions: Iterable[Scalar]) -> list[Scalar]:
    """Values that are finite if `a < b` holds: squares and magnitudes that a adds up.

    Were one NaN or infinite, the sum would be NaN or positive infinity, whatever its other terms.
    """
    found, sums = [], [node.args[0] for node in conditions if node.op == "lt"]
    seen = set()
    while sums:
        if (node := sums.pop()) in seen:
            continue
        seen.add(node)
        if node.op == "abs" or (node.op == "mul" and node.args[0] is node.args[1]):
            found.append(node)
        elif node.op in ("add", "sub"):
            sums += node.args if node.op == "add" else node.args[:1]
    return found


def all_of(requirements: Iterable[Real]) -> Real:
    """Whether every requirement holds. All that must still be tested for finiteness share one test."""
    conditions, known = _conditions(requirements), set[Scalar]()

    def learn(waiting: list[Scalar]) -> None:
        while waiting:
            if (node := waiting.pop()) not in known:
                known.add(node)
                waiting += node.args if node.op in _SPREADING else ()

    learn(_bounded(conditions))
    asked = [x for node in conditions if node.op is finite for x in node.args]
    asked = [x for x in dict.fromkeys(asked) if isinstance(x, Scalar)]
    for x in asked:
        learn(list(x.args) if x.op in _SPREADING else [])
    tested = [x for x in asked if x not in known]
    others = [node for node in conditions if node.op is not finite]
    return both(*([finite(*tested)] if tested else []), *others)
