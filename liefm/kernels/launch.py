"""Runs a pass on tensors, beneath autograd. Results are lists, with None for an unwanted output."""

from collections.abc import Sequence
from functools import cache, partial, reduce
from typing import Any

import torch
from torch import Tensor

from liefm.codegen.program import Pass, is_prebuilt
from liefm.formulas.catalog import FORMULAS
from liefm.kernels import _native, backend, operands, plain

Results = Sequence[Any]


def _shared(step: Pass) -> Pass:
    """The pass whose body computes this one. A built-in op has one body for each derivative,
    whichever operands take part, and a user's function has one for each choice."""
    if FORMULAS.get(step.formula.name) is not step.formula:
        return step
    return reduce(Pass.derive, [d.reverse for d in step.derivatives], Pass(step.formula))


@cache
def kernel_of(step: Pass) -> _native.Kernel:
    formula, body = step.formula, _shared(step)
    signature = _native.Signature(
        step.inputs,
        step.outputs,
        step.wanted,
        operands.principals(formula),
        step.backward,
        formula.is_mask,
    )
    return _native.Kernel(body, body.symbol if is_prebuilt(body) else "", signature)


def as_results(result: Any) -> Results:
    """A kernel returns a lone output as it is."""
    return result if isinstance(result, tuple) else (result,)


def _layout(step: Pass, tensors: Sequence[Tensor]) -> list[tuple[Sequence[int], torch.dtype]]:
    """Checks the operands, and gives each output's shape and dtype."""
    dtype = operands.check(step.formula, tensors[: len(step.formula.inputs)], mixed=True)
    batch = operands.batch_shape(step.formula, tensors, step.inputs)
    if step.backward:
        return [(x.shape, x.dtype) for x in tensors[: len(step.outputs)]]
    dtype = torch.bool if step.formula.is_mask else dtype
    return [((*batch, *shape), dtype) for shape in step.outputs]


def allocate(step: Pass, tensors: Sequence[Tensor]) -> Results:
    first = operands.leader(step.formula, tensors)
    return [
        first.new_empty(shape, dtype=dtype) if want else None
        for (shape, dtype), want in zip(_layout(step, tensors), step.wanted, strict=True)
    ]


def _converted(step: Pass, tensors: Sequence[Tensor], run: Any) -> Results:
    """Runs on operands of one device and of the working precision."""
    layout, device = _layout(step, tensors), operands.leader(step.formula, tensors).device
    given = [tensors[i].dtype for i in operands.principals(step.formula)]
    working = torch.float64 if torch.float64 in given else torch.float32
    results = run(step, tuple(operands.cast(x, device, working) for x in tensors))
    pairs = zip(results, layout, strict=True)
    return [None if x is None else operands.cast(x, x.device, dtype) for x, (_, dtype) in pairs]


def plainly(step: Pass, tensors: Sequence[Tensor], portable: bool = False) -> Results:
    """The PyTorch path, which any transform or exporter can see through."""
    return _converted(step, tensors, partial(plain.evaluate, portable=portable))


def _by_any_means(step: Pass, tensors: tuple[Tensor, ...]) -> Results:
    if len(step.derivatives) < 2:
        result = kernel_of(step).run(tensors, False)
        if result is not NotImplemented:
            return as_results(result)
    if any(x.numel() and not x.untyped_storage().nbytes() for x in tensors):
        raise ValueError(f"{step.formula.call}: an operand's storage has been freed")
    return plain.evaluate(step, tensors)


def compute(step: Pass, tensors: Sequence[Tensor]) -> Results:
    """Second and higher derivatives take the PyTorch path, as each would need compiling."""
    if len(step.derivatives) < 2 and backend.current() != "torch":
        result = kernel_of(step).run(tuple(tensors), False)
        if result is not NotImplemented:
            return as_results(result)
    with torch.no_grad():
        return _converted(step, tensors, _by_any_means)
