"""Straight-line programs: a formula, or its vector-Jacobian product, ready for a back end."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from liefm.codegen.reverse import pull_back
from liefm.codegen.trace import Lowering, Trace
from liefm.formulas.catalog import FORMULAS
from liefm.formulas.family import Formula, Shape
from liefm.formulas.scalar import Precision, Real, Scalar, both, finite, where


@dataclass(frozen=True)
class Pass:
    """The forward or the backward pass of a formula.

    The backward pass takes the formula's inputs, then a cotangent for each output, and gives the
    inputs' gradients.
    """

    formula: Formula
    backward: bool

    @property
    def symbol(self) -> str:
        return self.formula.symbol + "_backward" * self.backward

    @property
    def inputs(self) -> tuple[Shape, ...]:
        return self.formula.inputs + (self.formula.outputs if self.backward else ())

    @property
    def outputs(self) -> tuple[Shape, ...]:
        return self.formula.inputs if self.backward else self.formula.outputs


def passes(formula: Formula) -> list[Pass]:
    return [Pass(formula, backward) for backward in (False, True)[: 1 + formula.differentiable]]


PASSES = {step.symbol: step for formula in FORMULAS.values() for step in passes(formula)}


@dataclass(frozen=True)
class Program:
    """`steps` computes `outputs`, the entries of each output, from ("input", operand, entry) nodes.

    `valid` is false for a bad element. `outputs` already holds NaN or 0 there. `domain` is the part
    of `steps` that `valid` needs.
    """

    steps: Sequence[Scalar]
    outputs: Sequence[Sequence[Real]]
    valid: Real
    domain: Sequence[Scalar]


def _nest(entries: Sequence[Real], shape: Shape) -> Any:
    if len(shape) < 2:
        return entries if shape else entries[0]
    return [entries[i : i + shape[1]] for i in range(0, len(entries), shape[1])]


def _flatten(value: Any) -> list[Real]:
    if isinstance(value, list | tuple):
        return [x for part in value for x in _flatten(part)]
    return [value]


def build(step: Pass, precision: Precision, native: Collection[str] = ()) -> Program:
    """Traces a pass. Primitives named in `native` are left for the back end to supply."""
    formula, trace = step.formula, Trace(precision)
    operands = [
        [trace.apply("input", i, k) for k in range(math.prod(shape))]
        for i, shape in enumerate(step.inputs)
    ]
    given, cotangents = operands[: len(formula.inputs)], operands[len(formula.inputs) :]
    for entries in given:
        trace.require(finite(*entries))
    results = _flatten(formula.function(*map(_nest, given, formula.inputs)))
    valid = both(*trace.requirements)
    if step.backward:
        gradients = pull_back(trace, _flatten(given), results, _flatten(cotangents))
        results = [where(valid, x, 0.0) for x in gradients]
    elif formula.is_mask:
        results = [where(both(valid, *results), 1.0, 0.0)]
    else:
        results = [where(valid, x, math.nan) for x in results]

    lowered = Lowering(precision, native)
    valid, *results = lowered.replay(trace, [valid, *results])
    remaining = iter(results)
    outputs = [list(islice(remaining, math.prod(shape))) for shape in step.outputs]
    return Program(lowered.needed_for(results), outputs, valid, lowered.needed_for([valid]))
