"""A recording's values and Jacobians, as one formula.

The recording is replayed a second time, on arguments that are moved by "variable" nodes, and that
replay is differentiated in them. The variables are 0 in the end, which leaves the Jacobian alone.

A group element moves as `g exp(xi)`. Where a rule says what a call does to xi, that replaces
differentiating the call entry by entry, which takes about three times the operations.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from liefm.codegen.derivatives import pull_back, push_forward
from liefm.codegen.program import flatten, nest, split
from liefm.codegen.trace import Trace
from liefm.formulas import group
from liefm.formulas.catalog import FORMULAS
from liefm.formulas.family import Shape
from liefm.formulas.linalg import Vector, add, entries, matmul, matvec, scale, subtract, transpose
from liefm.formulas.scalar import Scalar
from liefm.fusion.expansion import Entries, Values, family_of, replay, required_by
from liefm.fusion.recording import Recording
from liefm.geometry.base import Group

# How an argument moves: in a built-in group, by name; along a basis of flat matrices; or freely.
Motion = str | list[list[float]] | None


def _of_difference(G: Any, d: Vector, g0: Any, g1: Any, xi0: Vector, xi1: Vector) -> Vector:
    ahead, behind = G.inverse_right_jacobian(d), G.inverse_right_jacobian(scale(-1.0, d))
    return subtract(matvec(ahead, xi1), matvec(behind, xi0))


# (formulas, result, *operands, *their motions) -> the result's motion. An element's motion is xi.
_RULES: dict[str, Callable[..., Vector]] = {
    "inverse": lambda G, y, g, xi: scale(-1.0, matvec(G.adjoint(g), xi)),
    "compose": lambda G, y, g, h, xi, eta: add(matvec(G.adjoint(G.inverse(h)), xi), eta),
    "exp": lambda G, y, v, dv: matvec(G.right_jacobian(v), dv),
    "log": lambda G, v, g, xi: matvec(G.inverse_right_jacobian(v), xi),
    "difference": _of_difference,
}


class _Mover:
    """Remembers the xi of each moved group element. `still` has the values before the move."""

    def __init__(self, trace: Trace, still: Values) -> None:
        self.trace, self.still = trace, still
        self.known: dict[tuple[Any, ...], Vector] = {}

    def moved(self, family: Any, g: Entries, xi: Vector) -> Entries:
        element = family.retract(nest(g, family.shapes["element"]), xi, self.trace.one)
        moved = [self.trace.value(x) for x in flatten(element)]
        self.known[family, *moved] = xi
        return moved

    def argument(self, motion: Motion, x: Entries, shape: Shape, variables: Entries) -> Entries:
        if motion is None:
            return list(add(x, variables))
        if isinstance(motion, str):
            return self.moved(family_of(FORMULAS[f"{motion}.retract"]), x, variables)
        algebra = nest(matvec(transpose(motion), variables), shape)
        return list(add(x, entries(matmul(nest(x, shape), algebra))))

    def call(self, node: Scalar, given: list[Entries]) -> Entries | None:
        formula, result = node.args[0], self.still[node]
        before = split([self.still[x] for x in node.args[1:]], formula.inputs)
        if given == before:
            return result
        family, rule = family_of(formula), _RULES.get(formula.name.partition(".")[2])
        if not (rule and isinstance(family, group.Group)):
            return None
        rest = [self.trace.zero] * family.shapes["tangent"][0]
        motions = [
            subtract(x, at)
            if kind != "element"
            else rest
            if x == at
            else self.known.get((family, *x))
            for kind, x, at in zip(formula.takes, given, before, strict=True)
        ]
        if None in motions:
            return None
        operands = map(nest, [result, *before], formula.outputs + formula.inputs)
        motion = rule(family, *operands, *motions)
        is_element = formula.gives == ("element",)
        return self.moved(family, result, motion) if is_element else list(add(result, motion))


def motion_of(element: object) -> Motion:
    if not isinstance(element, Group):
        return None
    if f"{element.name}.retract" in FORMULAS:
        return element.name
    return (
        element.hat(torch.eye(element.dim, dtype=torch.float64, device="cpu")).flatten(1).tolist()
    )


def input_shape(motion: Motion, shape: Shape) -> Shape:
    """An argument's part of a Jacobian's shape."""
    if isinstance(motion, str):
        return FORMULAS[f"{motion}.retract"].shapes["tangent"]
    return shape if motion is None else (len(motion),)


def with_jacobians(
    recording: Recording, motions: Mapping[int, Motion], argnums: Sequence[int], *elements: Any
) -> Entries:
    """The entries of each output, and then of each output's Jacobian in each chosen argument."""
    operands = [flatten(x) for x in elements]
    trace = operands[0][0].tape
    still, variables = replay(recording, operands), {}
    for i, motion in motions.items():
        count = math.prod(input_shape(motion, recording.inputs[i]))
        variables[i] = [trace.node("variable", len(trace)) for _ in range(count)]

    def replay_moved() -> Values:
        mover, moved = _Mover(trace, still), list(operands)
        for i, motion in motions.items():
            moved[i] = mover.argument(motion, operands[i], recording.inputs[i], variables[i])
        return replay(recording, moved, mover.call)

    values = required_by(trace, replay_moved)[0]
    inputs, outputs = flatten(list(variables.values())), [values[x] for x in recording.results]
    rows, columns = range(len(outputs)), {x: k for k, x in enumerate(inputs)}
    if len(outputs) < len(inputs):
        found = pull_back(trace, inputs, outputs, [{r: trace.one} for r in rows])
        slopes = {(r, k): x for k, column in enumerate(found) for r, x in column.items()}
    else:
        found = push_forward(trace, inputs, outputs, [{k: trace.one} for k in columns.values()])
        slopes = {(r, k): x for r, row in enumerate(found) for k, x in row.items()}
    return [still[x] for x in recording.results] + [
        slopes.get((r, columns[x]), 0.0)
        for output in split(rows, recording.outputs)
        for i in argnums
        for r in output
        for x in variables[i]
    ]
