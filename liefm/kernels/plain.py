"""The plain PyTorch path: a pass as ordinary tensor operations.

It serves devices with no kernel, machines with no compiler, and second and higher derivatives.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from typing import Any

import torch
from torch import Tensor

from liefm.codegen.program import Pass, Program, build, flatten
from liefm.formulas.family import Shape
from liefm.formulas.scalar import DOUBLE, SINGLE, Scalar
from liefm.kernels.operands import batch_shape

_OPERATIONS: dict[object, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in ("add", "sub", "mul", "div", "neg", "lt", "le")},
    **{name: getattr(torch, name) for name in ("where", "sqrt", "sin", "cos", "exp", "atan2")},
    "and": operator.and_,
    "or": operator.or_,
    "ln": torch.log,
    "detach": Tensor.detach,
    "merge": lambda a, b: a.abs() + b.abs(),
    "fma": lambda a, b, c: a * b + c,
    "abs": lambda x: torch.where(x < 0, -x, x),  # formulas count on a slope of 1 at 0
    "exponent": lambda x: x.detach().clamp(min=torch.finfo(x.dtype).tiny).log2().floor(),
    "power_of_two": lambda k: torch.pow(2.0, k.detach()),
    "finite": lambda *values: reduce(operator.and_, map(torch.isfinite, values)),
}


@cache
def _program(
    step: Pass, dtype: torch.dtype, portable: bool
) -> tuple[Program, dict[Scalar, Scalar]]:
    """The program, and for each value that is no output, the last step that reads it."""
    precision = DOUBLE if dtype == torch.float64 else SINGLE
    # ONNX has no atan2, and its stand-in takes the wrong side of a half turn.
    native = [str(name) for name in _OPERATIONS if not (portable and name == "atan2")]
    program = build(step, precision, native)
    last_readers = {x: node for node in program.steps for x in node.args}
    for x in flatten([program.outputs, program.valid]):
        last_readers.pop(x, None)
    return program, last_readers


def _entries(x: Tensor, shape: Shape) -> Sequence[Tensor]:
    if not shape:
        return [x]
    return [entry for row in x.unbind(-len(shape)) for entry in _entries(row, shape[1:])]


def _portable_constant(value: float, like: Tensor) -> Tensor:
    """The ONNX exporter rounds a Python float to float32, so a longer one is built from integers.

    It also drops a tiny term from a sum, unless the term has a dimension.
    """
    is_short = not math.isfinite(value) or (abs(value) < 2**16 and (256 * value).is_integer())
    if is_short or like.dtype != torch.float64:
        return like.new_full((1,), value)
    fraction, exponent = math.frexp(value)
    return like.new_full((1,), int(fraction * 2**53)) * 2.0 ** like.new_full((1,), exponent - 53)


def _compute(
    steps: Sequence[Scalar],
    operands: Sequence[Tensor],
    shapes: Sequence[Shape],
    values: dict[Scalar, Tensor],
    last_readers: Mapping[Scalar, Scalar],
    portable: bool,
) -> None:
    """Adds a tensor for each step to `values`, and drops those that are needed no more."""
    like = operands[0]
    entries = [_entries(x, shape) for x, shape in zip(operands, shapes, strict=False)]
    for node in steps:
        if node.op == "input":
            values[node] = entries[node.args[0]][node.args[1]]
        elif node.op == "constant" and portable:
            values[node] = _portable_constant(node.args[0], like)
        elif node.op == "constant":  # as a number it would choose the dtype
            values[node] = torch.scalar_tensor(*node.args, dtype=like.dtype, device=like.device)
        else:
            if node not in values:
                values[node] = _OPERATIONS[node.op](*[values[x] for x in node.args])
            for x in node.args:
                if last_readers.get(x) is node:
                    values.pop(x, None)


def evaluate(step: Pass, operands: Sequence[Tensor], portable: bool = False) -> list[Any]:
    """The outputs, with None for unwanted ones, of operands that are all float32 or all float64.

    `portable` keeps to what exporters translate exactly.
    """
    (program, last_readers), shapes = _program(step, operands[0].dtype, portable), step.inputs
    count, values = len(step.formula.inputs), dict[Scalar, Tensor]()
    if torch.is_grad_enabled() and (not portable or any(x.requires_grad for x in operands)):
        # Should autograd differentiate this, bad elements must be cut off at both ends, or their
        # NaNs would reach even those that the loss leaves out.
        _compute(
            program.domain, [x.detach() for x in operands[:count]], shapes, values, {}, portable
        )
        valid = values[program.valid].bool()
        pairs = zip(operands[:count], shapes, strict=False)
        cut = [torch.where(valid[(..., *[None] * len(s))], x, 0.0) for x, s in pairs]
        given, values = [*cut, *operands[count:]], {program.valid: valid}
    else:
        given = list(operands)
    _compute(program.steps, given, shapes, values, last_readers, portable)

    if portable and not step.derivatives:  # the older ONNX exporter cannot broadcast shapes
        batch = tuple(values[program.valid].shape)
    else:
        batch = batch_shape(step.formula, operands, shapes)
    results: list[Any] = [None] * len(step.outputs)
    for i in (i for i, want in enumerate(step.wanted) if want):
        stacked = torch.stack([values[x].expand(batch) for x in program.outputs[i]], -1)
        result = stacked.reshape((*batch, *step.outputs[i]))
        results[i] = result.sum_to_size(operands[i].shape) if step.backward else result
    return [results[0] > 0] if step.formula.is_mask else results
