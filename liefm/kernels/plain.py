"""The plain PyTorch path: a pass as ordinary tensor operations.

It serves devices with no kernel, and the transforms that differentiate more than once or forward.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

import torch
from torch import Tensor

from liefm.codegen.program import Pass, Program, build
from liefm.formulas.family import Shape
from liefm.formulas.scalar import DOUBLE, SINGLE, Real, Scalar

_OPERATIONS: dict[object, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in ("add", "sub", "mul", "div", "neg", "lt", "le")},
    **{name: getattr(torch, name) for name in ("where", "sqrt", "sin", "cos", "exp", "atan2")},
    "and": operator.and_,
    "or": operator.or_,
    "ln": torch.log,
    "detach": Tensor.detach,
    "fma": lambda a, b, c: a * b + c,
    "abs": lambda x: torch.where(x < 0, -x, x),  # formulas count on a slope of 1 at 0
    "exponent": lambda x: x.detach().clamp(min=torch.finfo(x.dtype).tiny).log2().floor(),
    "power_of_two": lambda k: k.detach().exp2(),
    "finite": lambda *values: reduce(operator.and_, map(torch.isfinite, values)),
}


@cache
def _program(step: Pass, dtype: torch.dtype) -> Program:
    precision = DOUBLE if dtype == torch.float64 else SINGLE
    return build(step, precision, native=[str(name) for name in _OPERATIONS])


def _entries(x: Tensor, shape: Shape) -> Sequence[Tensor]:
    if len(shape) == 2:
        return [entry for row in x.unbind(-2) for entry in row.unbind(-1)]
    return x.unbind(-1) if shape else [x]


class _Values(dict[Real, Tensor]):
    """The tensor for each node. Constants become tensors too, or they would choose the dtype."""

    def __init__(self, operands: Sequence[Tensor], shapes: Sequence[Shape]) -> None:
        self.like = operands[0]
        self.entries = [_entries(x, shape) for x, shape in zip(operands, shapes, strict=False)]

    def __missing__(self, constant: Any) -> Tensor:
        value = torch.scalar_tensor(constant, dtype=self.like.dtype, device=self.like.device)
        return self.setdefault(constant, value)

    def compute(self, steps: Sequence[Scalar]) -> None:
        for node in steps:
            if node.op == "input":
                self[node] = self.entries[node.args[0]][node.args[1]]
            elif node not in self:
                self[node] = _OPERATIONS[node.op](*(self[a] for a in node.args))


def evaluate(step: Pass, operands: Sequence[Tensor]) -> list[Tensor]:
    program = _program(step, operands[0].dtype)
    probe = _Values([x.detach() for x in operands[: len(step.formula.inputs)]], step.inputs)
    probe.compute(program.domain)
    valid = probe[program.valid]

    # Cutting bad elements off at both ends keeps their NaNs out of every derivative.
    pairs = zip(operands, step.inputs, strict=True)
    values = _Values(
        [torch.where(valid[(..., *[None] * len(s))], x, 0.0) for x, s in pairs], step.inputs
    )
    values[program.valid] = valid
    values.compute(program.steps)

    results = []
    for i, (entries, shape) in enumerate(zip(program.outputs, step.outputs, strict=True)):
        stacked = torch.stack([values[x].expand(valid.shape) for x in entries], -1)
        result = stacked.reshape((*stacked.shape[:-1], *shape))
        results.append(result.sum_to_size(operands[i].shape) if step.backward else result)
    return [results[0] > 0] if step.formula.is_mask else results
