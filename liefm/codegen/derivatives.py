"""Forward-mode and reverse-mode differentiation of a trace, from one table of rules."""

from collections.abc import Callable, Iterable, Iterator, Sequence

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
    **dict.fromkeys((*LEAVES, "lt", "le", "and", "or", "detach", "exponent", "power_of_two"), ()),
}


def _shares(node: Scalar, given: Callable[[Scalar], Real | None]) -> Iterator[tuple[Scalar, Real]]:
    """For each argument x that has a `given(x)`: x, and that times the node's derivative in x."""
    if isinstance(node.op, Primitive):
        factors = [given(x) if isinstance(x, Scalar) else None for x in node.args]
        if any(g is not None for g in factors):
            for x, g, slope in zip(node.args, factors, node.op.partials(*node.args), strict=False):
                if g is not None:
                    yield x, g * slope
    elif node.op in _RULES:
        for x, rule in zip(node.args, _RULES[node.op], strict=False):
            if rule and (g := given(x)) is not None:
                yield x, rule(g, node, *node.args)
    else:
        raise NotImplementedError(f"the operation {node.op!r} has no derivative rule")


def pull_back(
    trace: Trace, inputs: Sequence[Real], outputs: Sequence[Real], cotangents: Sequence[Real]
) -> list[Real]:
    """The vector-Jacobian product, one entry for each input."""
    adjoints: dict[Real, Real] = {}

    def accumulate(shares: Iterable[tuple[Real, Real]]) -> None:
        for target, share in shares:
            if trace.value(share) is not trace.zero:
                adjoints[target] = adjoints.get(target, trace.zero) + share

    def adjoint_of(node: Scalar) -> Callable[[Scalar], Real | None]:
        return lambda x: None if x.op == "constant" else adjoints[node]

    accumulate(zip(outputs, cotangents, strict=True))
    for node in reversed(trace.needed_for(outputs)):
        if node in adjoints:
            accumulate(_shares(node, adjoint_of(node)))
    return [adjoints.get(x, trace.zero) for x in inputs]


def push_forward(
    trace: Trace, inputs: Sequence[Real], outputs: Sequence[Real], tangents: Sequence[Real]
) -> list[Real]:
    """The Jacobian-vector product, one entry for each output."""
    pairs = zip(inputs, map(trace.value, tangents), strict=True)
    known: dict[Real, Real] = {x: tangent for x, tangent in pairs if tangent is not trace.zero}
    for node in trace.needed_for(outputs):
        if node in known:
            continue
        if node.op == "where":  # one choice, where the table's rules would make two and a sum
            total = where(node.args[0], *(known.get(x, 0.0) for x in node.args[1:]))
        else:
            total = sum((share for _, share in _shares(node, known.get)), trace.zero)
        if total is not trace.zero:
            known[node] = total
    return [known.get(y, trace.zero) for y in outputs]
