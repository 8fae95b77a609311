"""Reverse-mode differentiation of a trace."""

from collections.abc import Callable, Sequence

from liefm.codegen.trace import Trace
from liefm.formulas.scalar import Primitive, Real, Scalar, where

# (adjoint, result, *arguments) -> each argument's share. An operation with no rule is constant.
_RULES: dict[str, Callable[..., Sequence[Real]]] = {
    "add": lambda g, y, a, b: (g, g),
    "sub": lambda g, y, a, b: (g, -g),
    "mul": lambda g, y, a, b: (g * b, g * a),
    "div": lambda g, y, a, b: (g * (1.0 / b), -(g * (1.0 / b)) * y),
    "neg": lambda g, y, a: (-g,),
    "abs": lambda g, y, a: (where(a < 0.0, -g, g),),
    "sqrt": lambda g, y, a: (0.5 * g * (1.0 / y),),
    "where": lambda g, y, c, a, b: (0.0, where(c, g, 0.0), where(c, 0.0, g)),
}


def pull_back(
    trace: Trace, inputs: Sequence[Real], outputs: Sequence[Real], cotangents: Sequence[Real]
) -> list[Real]:
    """The vector-Jacobian product, one entry for each input."""
    adjoints: dict[Real, Real] = {}

    def accumulate(targets: Sequence[object], shares: Sequence[Real]) -> None:
        for target, share in zip(targets, shares, strict=False):
            if isinstance(target, Scalar) and isinstance(share, Scalar):
                adjoints[target] = adjoints.get(target, 0.0) + share

    accumulate(outputs, cotangents)
    for node in reversed(trace.needed_for(outputs)):
        if node not in adjoints:
            continue
        if isinstance(node.op, Primitive):
            accumulate(node.args, [adjoints[node] * d for d in node.op.partials(*node.args)])
        elif node.op in _RULES:
            accumulate(node.args, _RULES[node.op](adjoints[node], node, *node.args))
    return [adjoints.get(x, 0.0) for x in inputs]
