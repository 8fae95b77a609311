"""Straight-line programs: a formula, or a derivative of it, ready for a back end."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from typing import Any, NamedTuple

from liefm.codegen.derivatives import pull_back, push_forward
from liefm.codegen.finiteness import all_of
from liefm.codegen.trace import Lowering, Trace
from liefm.formulas.catalog import FORMULAS
from liefm.formulas.family import Formula, Shape
from liefm.formulas.scalar import Precision, Real, Scalar, all_zero, both, either, finite, where


class Derivative(NamedTuple):
    """A vector-Jacobian product if `reverse`, else a Jacobian-vector product.

    `inputs` and `outputs` mark the operands that take part. The others count as constant.
    """

    reverse: bool
    inputs: tuple[bool, ...]
    outputs: tuple[bool, ...]


class Pass(NamedTuple):
    """A formula, differentiated any number of times.

    A reverse derivative takes a pass's inputs, then a cotangent for each output, and gives the
    inputs' gradients. A forward one takes the inputs, then a tangent for each, and gives the
    outputs' tangents.
    """

    formula: Formula
    derivatives: tuple[Derivative, ...] = ()

    def derive(
        self, reverse: bool, inputs: Sequence[bool] = (), outputs: Sequence[bool] = ()
    ) -> "Pass":
        """The derivative of this pass, by default in every input and of every wanted output."""
        marks = tuple(inputs) or (True,) * len(self.inputs), tuple(outputs) or self.wanted
        return Pass(self.formula, (*self.derivatives, Derivative(reverse, *marks)))

    @property
    def symbol(self) -> str:
        kinds = ["backward" if d.reverse else "tangent" for d in self.derivatives]
        return "_".join([self.formula.symbol, *kinds])

    @property
    def backward(self) -> bool:
        """Whether the outputs are gradients: shaped as the first inputs, and so summed over the
        batch dimensions along which those are broadcast."""
        return any([d.reverse for d in self.derivatives])  # noqa: C419 (torch.compile traces this)

    @property
    def wanted(self) -> tuple[bool, ...]:
        """Which outputs are computed."""
        if not self.derivatives:
            return (True,) * len(self.formula.outputs)
        last = self.derivatives[-1]
        return last.inputs if last.reverse else last.outputs

    @property
    def inputs(self) -> tuple[Shape, ...]:
        return self._shapes()[0]

    @property
    def outputs(self) -> tuple[Shape, ...]:
        return self._shapes()[1]

    def _shapes(self) -> tuple[tuple[Shape, ...], tuple[Shape, ...]]:
        inputs, outputs = self.formula.inputs, self.formula.outputs
        for d in self.derivatives:
            inputs, outputs = (inputs + outputs, inputs) if d.reverse else (inputs * 2, outputs)
        return inputs, outputs


def passes(formula: Formula) -> list[Pass]:
    forward = Pass(formula)
    return [forward, forward.derive(reverse=True)] if formula.differentiable else [forward]


PASSES = {step.symbol: step for formula in FORMULAS.values() for step in passes(formula)}


def is_prebuilt(step: Pass) -> bool:
    """Whether the build compiles the pass. Any other is compiled when it is first needed."""
    return PASSES.get(step.symbol) == step and getattr(step.formula, "prebuilt", True)


@dataclass(frozen=True)
class Program:
    """`steps` computes `outputs`, the entries of each output, from ("input", operand, entry) nodes.

    An unwanted output has no entries. `valid` is false for a bad element, and `outputs` already
    holds NaN or 0 there. `domain` is the part of `steps` that `valid` needs.
    """

    steps: Sequence[Scalar]
    outputs: Sequence[Sequence[Scalar]]
    valid: Scalar
    domain: Sequence[Scalar]

    @property
    def size(self) -> int:
        return sum(node.op != "constant" for node in self.steps)


def nest(entries: Sequence[Real], shape: Shape) -> Any:
    """Entries in row-major order, as lists within lists."""
    if len(shape) < 2:
        return entries if shape else entries[0]
    size = len(entries) // shape[0]
    return [nest(entries[i * size : (i + 1) * size], shape[1:]) for i in range(shape[0])]


def flatten(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [x for part in value for x in flatten(part)]
    return [value]


def split(entries: Sequence[Any], shapes: Sequence[Shape]) -> list[list[Any]]:
    """The entries of several elements, as one list for each."""
    if len(entries) != sum(map(math.prod, shapes)):
        raise ValueError(f"{len(entries)} entries do not fill elements of shapes {shapes}")
    remaining = iter(entries)
    return [list(islice(remaining, math.prod(shape))) for shape in shapes]


def _marked(operands: Sequence[list[Any]], marks: Sequence[bool]) -> list[Any]:
    return [x for entries, mark in zip(operands, marks, strict=True) if mark for x in entries]


def _differentiate(
    trace: Trace, d: Derivative, operands: Sequence[list[Any]], results: Sequence[list[Any]]
) -> list[list[Any]]:
    count = len(d.inputs)
    given, targets = operands[:count], (operands[:count] if d.reverse else results)
    inputs, outputs = _marked(given, d.inputs), _marked(results, d.outputs)
    marks, wanted = (d.outputs, d.inputs) if d.reverse else (d.inputs, d.outputs)
    directions = [{0: x} for x in _marked(operands[count : count + len(marks)], marks)]
    products = (pull_back if d.reverse else push_forward)(trace, inputs, outputs, directions)
    found = (x.get(0, trace.zero) for x in products)
    return [list(islice(found, len(x) * want)) for x, want in zip(targets, wanted, strict=True)]


def _factors(step: Pass) -> list[set[frozenset[int]]]:
    """Each output is a sum of terms: a derivative of the formula, times tangents and cotangents.

    This gives the operands that multiply each term. A bad element's derivatives are all NaN, so its
    output is NaN unless every term has a factor that is exactly 0.
    """
    outputs: list[set[frozenset[int]]] = [{frozenset()} for _ in step.formula.outputs]
    for d in step.derivatives:
        count = len(d.inputs)
        derived: list[set[frozenset[int]]] = [set() for _ in (d.inputs if d.reverse else outputs)]
        for i in (i for i in range(count) if d.inputs[i]):
            for j in (j for j in range(len(outputs)) if d.outputs[j]):
                terms = [t for t in outputs[j] if i in t or i < len(step.formula.inputs)]
                target, direction = (i, count + j) if d.reverse else (j, count + i)
                derived[target] |= {term - {i} | {direction} for term in terms}
        outputs = derived
    return outputs


def _spoilt(terms: set[frozenset[int]], operands: Sequence[list[Any]]) -> Real:
    """What a bad element gives for an output with these terms."""
    if not terms or frozenset() in terms:
        return math.nan if terms else 0.0
    vanishing = [
        reduce(either, [all_zero(*operands[i]) for i in term])
        for term in sorted(map(sorted, terms))
    ]
    return where(both(*vanishing), 0.0, math.nan)


def build(step: Pass, precision: Precision, native: Collection[str] = ()) -> Program:
    """Traces a pass. Primitives named in `native` are left for the back end to supply."""
    formula, trace = step.formula, Trace(precision)
    operands = [
        [trace.node("input", i, k) for k in range(math.prod(shape))]
        for i, shape in enumerate(step.inputs)
    ]
    given = operands[: len(formula.inputs)]
    for entries in given:
        trace.require(finite(*entries))
    values = flatten(formula.function(*map(nest, given, formula.inputs)))
    results = split([trace.value(x) for x in values], formula.outputs)
    valid = all_of(trace.requirements)
    for entries in operands[len(given) :]:
        all_zero(*entries)  # for `_spoilt`, but traced now, or it would keep them in registers
    # Autograd may differentiate a program that runs on PyTorch's own operations.
    trace.first_order = len(step.derivatives) == 1 and not native and not trace.has_variables()
    for derivative in step.derivatives:
        results = _differentiate(trace, derivative, operands, results)
    if formula.is_mask:
        results = [[where(both(valid, *results[0]), 1.0, 0.0)]]
    else:
        fills = [_spoilt(terms, operands) for terms in _factors(step)]
        results = [[where(valid, x, y) for x in xs] for xs, y in zip(results, fills, strict=True)]

    lowered = Lowering(precision, native)
    valid, *entries = lowered.replay(trace, flatten([valid, results]))
    outputs = split(entries, [(len(x),) for x in results])
    return Program(lowered.needed_for(entries), outputs, valid, lowered.needed_for([valid]))
