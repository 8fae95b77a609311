"""Forward-mode and reverse-mode differentiation of a trace, from one table of rules."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from liefm.codegen.trace import LEAVES, Trace
from liefm.formulas.scalar import Primitive, Real, Scalar, where

# One rule for each argument: (g, result, *arguments) -> g times the derivative in that argument.
_RULES: dict[object, Sequence[Callable[..., Real] | None]] = {
    "add": (lambda g, y, a, b: g, lambda g, y, a, b: g),
    "sub": (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    "mul": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "div": (lambda g, y, a, b: g * (1.0 / b), lambda g, y, a, b: -(g * (1.0 / b)) * y),
    "fma": (lambda g, y, a, b, c: g * b, lambda g, y, a, b, c: g * a, lambda g, y, a, b, c: g),
    "neg": (lambda g, y, a: -g,),
    "abs": (lambda g, y, a: where(a < 0.0, -g, g),),
    "sqrt": (lambda g, y, a: 0.5 * g * (1.0 / y),),
    "where": (
        None,
        lambda g, y, c, a, b: where(c, g, 0.0),
        lambda g, y, c, a, b: where(c, 0.0, g),
    ),
    # x itself, with derivative 0 unless the condition holds.
    "gate": (None, lambda g, y, c, x: where(c, g, 0.0)),
    "converged": (lambda g, y, x: 0.0 if y.tape.first_order else g,),
    **dict.fromkeys((*LEAVES, "lt", "le", "and", "or", "detach", "exponent", "power_of_two"), ()),
}


# The derivatives of one value along several directions, by number. Those that are 0 are left out.
Sparse = dict[int, Real]


def _slopes(node: Scalar) -> list[tuple[Scalar, Callable[[Real], Real]]]:
    """Each argument, with a function that multiplies by the node's derivative in it."""
    if isinstance(node.op, Primitive):
        slopes = zip(node.args, node.op.partials(*node.args), strict=False)
        return [(x, partial(operator.mul, slope)) for x, slope in slopes if isinstance(x, Scalar)]
    if node.op not in _RULES:
        raise NotImplementedError(f"the operation {node.op!r} has no derivative rule")
    rules = zip(node.args, _RULES[node.op], strict=False)
    return [(x, lambda g, rule=rule: rule(g, node, *node.args)) for x, rule in rules if rule]  # type: ignore[misc]


def _between(trace: Trace, inputs: Sequence[Real], outputs: Sequence[Real]) -> dict[Real, None]:
    """The inputs, and in order the steps on the way from them to the outputs."""
    found = dict.fromkeys(inputs)
    for node in trace.needed_for(outputs):
        if _RULES.get(node.op) != () and not found.keys().isdisjoint(node.args):
            found[node] = None
    return found


def _add_into(total: Sparse, trace: Trace, times: Callable[[Real], Real], part: Sparse) -> None:
    for k, g in part.items():
        if (share := trace.value(times(g))) is not trace.zero:
            total[k] = total.get(k, trace.zero) + share


def pull_back(
    trace: Trace, inputs: Sequence[Real], outputs: Sequence[Real], cotangents: Sequence[Sparse]
) -> list[Sparse]:
    """Vector-Jacobian products, one entry for each input."""
    adjoints: dict[Any, Sparse] = {x: {} for x in _between(trace, inputs, outputs)}
    for y, cotangent in zip(outputs, cotangents, strict=True):
        _add_into(adjoints.get(y, {}), trace, trace.value, cotangent)
    for node in reversed(adjoints):
        for x, times in _slopes(node) if adjoints[node] else ():
            if x in adjoints:
                _add_into(adjoints[x], trace, times, adjoints[node])
    return [adjoints[x] for x in inputs]


def push_forward(
    trace: Trace, inputs: Sequence[Real], outputs: Sequence[Real], tangents: Sequence[Sparse]
) -> list[Sparse]:
    """Jacobian-vector products, one entry for each output."""
    known: dict[Any, Sparse] = dict(zip(inputs, tangents, strict=True))
    steps: list[Any] = list(_between(trace, inputs, outputs))[len(known) :]
    for node in steps:
        total = known[node] = {}
        if node.op == "where":  # one choice, where the table's rules would make two and a sum
            a, b = (known.get(x, {}) for x in node.args[1:])
            total |= {k: where(node.args[0], a.get(k, 0.0), b.get(k, 0.0)) for k in a | b}
            continue
        for x, times in _slopes(node):
            _add_into(total, trace, times, known.get(x, {}))
    return [known.get(y, {}) for y in outputs]
