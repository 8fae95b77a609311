"""The one wrapper that makes a formula a differentiable function of tensors.

A plain call goes straight to the kernel, which costs about as much as one built-in operation.
Anything that watches or transforms the call gets the registered operator instead.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from liefm.codegen.program import Pass
from liefm.formulas.family import Formula
from liefm.kernels.library import EVERY_OUTPUT, Registered, wanted_bits
from liefm.kernels.operands import as_tensors, convert

_bits = cache(wanted_bits)


def _recorder(forward: Registered, backward: Registered) -> Callable[..., Any]:
    """A function that runs `forward` and puts `backward` in autograd's graph."""
    shapes = forward.step.outputs

    def compute(ctx: Any, *operands: Any) -> Any:
        ctx.numbers = operands[-1:] if isinstance(operands[-1], float) else ()
        ctx.save_for_backward(*operands[: len(operands) - len(ctx.numbers)])
        if len(shapes) > 1:
            ctx.set_materialize_grads(False)
        result = NotImplemented if is_dynamo_compiling() else forward.kernel.attempt(operands)
        return forward.below_autograd(*as_tensors(operands)) if result is NotImplemented else result

    def pull_back(ctx: Any, *cotangents: Any) -> Any:
        saved, wanted = ctx.saved_tensors, ctx.needs_input_grad
        if len(shapes) > 1:
            pairs = zip(cotangents, shapes, strict=True)
            cotangents = tuple(saved[0].new_zeros(shape) if x is None else x for x, shape in pairs)
        operands = saved + ctx.numbers + cotangents
        # How a broadcast operand's gradient is summed depends on threads, and on a GPU on chance.
        if len(saved) > 1 and torch.are_deterministic_algorithms_enabled():
            return _in_fixed_order(backward, as_tensors(operands), wanted)
        if not is_dynamo_compiling():
            result = backward.kernel.run(operands, _bits(wanted), True)
            if type(result) is tuple:
                return result
        gradients = iter(backward.operator(*as_tensors(operands), wanted))
        return tuple(next(gradients) if want else None for want in wanted)

    members = {"forward": staticmethod(compute), "backward": staticmethod(pull_back)}
    function: Any = type(forward.step.symbol, (torch.autograd.Function,), members)
    # The Python layer of `apply` serves torch.func alone, and costs as much as the whole kernel.
    return super(torch.autograd.Function, function).apply


def _in_fixed_order(backward: Registered, operands: list[Tensor], wanted: tuple[bool, ...]) -> Any:
    pairs = list(zip(operands, backward.step.inputs, strict=True))
    batch = torch.broadcast_shapes(*(x.shape[: x.dim() - len(shape)] for x, shape in pairs))
    gradients = iter(backward.operator(*(x.expand(batch + shape) for x, shape in pairs), wanted))
    return tuple(
        next(gradients).sum_to_size(x.shape) if want else None
        for x, want in zip(operands, wanted, strict=False)
    )


def wrap(formula: Formula) -> Callable[..., Any]:
    forward = Registered(Pass(formula, backward=False))
    attempt, operator = forward.kernel.attempt, forward.operator
    if formula.differentiable:
        backward = Registered(Pass(formula, backward=True))
        backward.differentiate_with(None)
        record = _recorder(forward, backward)
    else:

        def record(*operands: Any) -> Any:
            return forward.kernel.run(operands, EVERY_OUTPUT, False)

    forward.differentiate_with(record)

    def converted(given: tuple[Any, ...]) -> Any:
        operands, dtype = convert(formula, given)
        result = NotImplemented if is_dynamo_compiling() else attempt(tuple(operands))
        if result is None:
            result = record(*operands)
        elif result is NotImplemented:
            result = operator(*as_tensors(operands))
        if isinstance(result, tuple):
            return tuple(x.to(dtype) for x in result)
        return result if formula.is_mask else result.to(dtype)

    def call(*operands: Any) -> Any:
        result = NotImplemented if is_dynamo_compiling() else attempt(operands)
        if result is None:
            return record(*operands)
        return converted(operands) if result is NotImplemented else result

    return call
