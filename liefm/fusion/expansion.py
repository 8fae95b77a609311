"""Replays a recording on a formula's tape, with each liefm call replaced by its own formula."""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from liefm.codegen.program import flatten, nest, split
from liefm.codegen.trace import Trace
from liefm.formulas.family import Formula
from liefm.formulas.scalar import Real, Scalar, both, either, finite, where
from liefm.fusion.recording import Recording

Entries = list[Any]
Values = dict[Scalar, Any]


def required_by(trace: Trace, work: Callable[[], Any]) -> tuple[Any, list[Real]]:
    """What `work` gives, and what it requires, which is taken off the tape."""
    start, result = len(trace.requirements), work()
    required, trace.requirements[start:] = trace.requirements[start:], []
    return result, required


def family_of(formula: Formula) -> Any:
    """The group's or space's formulas that this is one of, or None."""
    return getattr(inspect.unwrap(formula.function), "__self__", None)


def _results(formula: Formula, operands: Sequence[Entries]) -> tuple[Entries, list[Real]]:
    """A formula's results, and the conditions under which they hold."""
    trace, nested = operands[0][0].tape, map(nest, operands, formula.inputs)
    results, required = required_by(trace, lambda: formula.function(*nested))
    return [trace.value(x) for x in flatten(results)], required


def _checks_on(formula: Formula, results: Entries) -> list[Real]:
    """What the next op would require of the group elements that this one has made."""
    family, checks = family_of(formula), []
    for kind, shape, y in zip(
        formula.gives, formula.outputs, split(results, formula.outputs), strict=True
    ):
        if family and kind == "element":
            checks += required_by(y[0].tape, partial(family.check_operand, kind, nest(y, shape)))[1]
    return checks


def _undiscardable(recording: Recording) -> set[Scalar]:
    """The steps that reach a result by some path with no `where` of the user's on it."""
    found = set(recording.results)
    for node in reversed(recording.steps):
        if node in found and node.op != "choose":
            found.update(node.args)
    return found


def replay(
    recording: Recording,
    operands: Sequence[Entries],
    shortcut: Callable[[Scalar, list[Entries]], Entries | None] = lambda call, given: None,
) -> Values:
    """The value of each step. `shortcut` may give a call's results in its formula's place.

    A bad input to a call makes the whole element bad, unless `where` discards the call's result.
    """
    trace, kept = operands[0][0].tape, _undiscardable(recording)
    discardable: list[Real] = []
    proven: set[Real] = set()

    def call(node: Scalar, given: list[Entries]) -> Entries:
        if node in kept and (known := shortcut(node, given)):
            return known
        formula, sources = node.args[0], zip(node.args[1:], flatten(given), strict=True)
        results, required = _results(formula, given)
        if formula.is_mask:
            return [where(both(finite(*flatten(given)), *required, *results), 1.0, 0.0)]
        computed = [x for source, x in sources if source.op not in ("input", "result")]
        required = [finite(trace.zero, *computed), *(x for x in required if x not in proven)]
        if node in kept:
            trace.requirements += required
            proven.update(_checks_on(formula, results))
            return results
        discardable.append(valid := both(finite(*flatten(given)), *required))
        gated = [[trace.apply("gate", valid, x) for x in entries] for entries in given]
        return [where(valid, y, math.nan) for y in _results(formula, gated)[0]]

    values: Values = {}
    for node in recording.steps:
        args = [values[x] if type(x) is Scalar else x for x in node.args]
        if node.op == "input":
            values[node] = operands[args[0]][args[1]]
        elif node.op == "call":
            values[node] = call(node, split(args[1:], args[0].inputs))
        elif node.op == "result":
            values[node] = args[0][args[1]]
        else:
            values[node] = trace.apply("where" if node.op == "choose" else node.op, *args)
    if discardable:
        results = [values[x] for x in recording.results]
        trace.require(either(both(*discardable), both(*(y <= y for y in results))))
    return values


def results_of(recording: Recording, *elements: Any) -> Entries:
    """The recording as a formula's function."""
    values = replay(recording, [flatten(x) for x in elements])
    return [values[x] for x in recording.results]
