"""The one wrapper that makes a formula a differentiable function of tensors.

A plain call goes straight to the kernel, which costs about as much as one built-in operation.
Anything that watches or transforms the call gets the registered operator instead. A derivative of
a pass is another pass, so the same rules serve every order.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from liefm.codegen.program import Pass
from liefm.formulas.family import Formula
from liefm.kernels import launch, library, private
from liefm.kernels.indexed import Indexed, scattered, tables
from liefm.kernels.launch import Results, kernel_of
from liefm.kernels.library import dispatch
from liefm.kernels.operands import as_tensors, convert

# One vector of such elements takes about 6 MB of buffers.
MOST_ENTRIES = 100_000


def _direct_apply(function: Any) -> Callable[..., Any]:
    """The Python layer of `apply` serves torch.func alone, and costs as much as a whole kernel."""
    return super(torch.autograd.Function, function).apply


def _or_zeros(given: Sequence[Any], shapes: Sequence[Any], like: Tensor) -> tuple[Tensor, ...]:
    pairs = zip(given, shapes, strict=True)
    return tuple([like.new_zeros(shape) if x is None else x for x, shape in pairs])


@cache
def _reversed(step: Pass, wanted: tuple[bool, ...], used: tuple[bool, ...]) -> tuple[Pass, Any]:
    backward = step.derive(True, wanted, used)
    return backward, None if step.derivatives else kernel_of(backward)


def _pull_back(step: Pass, operands: Any, cotangents: Any, wanted: tuple[bool, ...]) -> Any:
    used: tuple[bool, ...] = ()
    if len(cotangents) > 1:
        used = tuple([x is not None for x in cotangents])
        if not any(used):
            return (None,) * len(wanted)
        if not all(used):
            cotangents = _or_zeros(cotangents, step.outputs, cotangents[used.index(True)])
    if is_dynamo_compiling():
        backward, kernel = step.derive(True, wanted, used), None
    else:
        backward, kernel = _reversed(step, wanted, used)
    # How a broadcast operand's gradient is summed depends on threads, and on a GPU on chance.
    ordered = len(operands) > 1 or type(operands[0]) is Indexed
    ordered = ordered and torch.are_deterministic_algorithms_enabled()
    result = None if kernel is None or ordered else kernel.run(operands + cotangents, True)
    if type(result) is tuple:
        return result
    tensors = as_tensors(step.formula, operands + cotangents)
    gradients = _in_fixed_order(backward, tensors) if ordered else dispatch(backward, tensors)
    return tuple([scattered(x, y) for x, y in zip(operands, gradients, strict=True)])


def _in_fixed_order(backward: Pass, operands: list[Tensor]) -> tuple[Any, ...]:
    pairs = list(zip(operands, backward.inputs, strict=True))
    batch = torch.broadcast_shapes(*(x.shape[: x.dim() - len(shape)] for x, shape in pairs))
    gradients = dispatch(backward, [x.expand(batch + shape) for x, shape in pairs])
    return tuple(
        None if y is None else y.sum_to_size(x.shape)
        for x, y in zip(operands, gradients, strict=False)
    )


def _beneath_autograd(step: Pass, tensors: Sequence[Tensor]) -> Results:
    if not private.below_autograd:
        return launch.plainly(step, tensors)
    with private.below_autograd():
        return dispatch(step, tensors)


# From torch 2.14, an ordinary Function hands itself to `torch.func`, however it is applied.
_OneLevel: Any = private.function_of_one_level or torch.autograd.Function


class Operator(_OneLevel):  # type: ignore[misc]
    """An operator's node in the graph of one level of `torch.func`, or in autograd's own.

    torch switches differentiation off inside `forward` and `jvp`. They switch it on again, or
    the levels outside this one would get zeros.
    """

    @staticmethod
    def forward(ctx: Any, step: Pass, modes: tuple[bool, bool], *tensors: Tensor) -> Any:
        ctx.step = step
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)
        with torch.set_grad_enabled(modes[0]), private.enable_forward_mode(modes[1]):
            return tuple(_beneath_autograd(step, tensors))

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        wanted = ctx.needs_input_grad[2:]
        if cotangents[0] is None and len(cotangents) == 1:
            return (None,) * (len(wanted) + 2)
        return None, None, *_pull_back(ctx.step, ctx.saved_tensors, cotangents, wanted)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        step, tangents = ctx.step, tangents[2:]
        moving = [x is not None for x in tangents]
        with private.enable_forward_mode(True):
            primals = [forward_ad.unpack_dual(x, level=0).primal for x in ctx.saved_tensors]
            tangents = _or_zeros(tangents, step.inputs, primals[moving.index(True)])
            return tuple(dispatch(step.derive(False, moving), [*primals, *tangents]))


def _differentiate(step: Pass, tensors: Sequence[Tensor]) -> Results:
    """What the operators do at autograd's place in the dispatcher."""
    grad_mode = torch.is_grad_enabled()
    # A compiler's stand-ins may hold tangents while torch's own flag for forward mode is off.
    tracked = private.transforming() or any(
        (grad_mode and x.requires_grad) or type(x) not in (Tensor, torch.nn.Parameter)
        for x in tensors
    )
    if not (tracked and step.formula.differentiable):
        return _beneath_autograd(step, tensors)
    if not private.can_record:
        return launch.plainly(step, tensors)
    with private.allow_function_in_transforms():
        return Operator.apply(step, (grad_mode, private.forward_mode_enabled()), *tensors)


library.define_run(_differentiate)


def _recorder(step: Pass) -> Callable[..., Any]:
    """A function that runs the kernel and puts its node in autograd's graph, for plain calls."""
    run, several = kernel_of(step).run, len(step.outputs) > 1

    def forward(ctx: Any, operands: tuple[Any, ...], *plain: Any) -> Any:
        """`plain` has each indexed operand's table in its place, where autograd sees it."""
        saved, ctx.numbers, ctx.indexed = plain, (), ()
        for i, x in enumerate(operands):
            if type(x) is Indexed:
                saved, ctx.indexed = (*saved, x.index), (*ctx.indexed, i)
            elif isinstance(x, float):
                saved, ctx.numbers = (*saved[:i], None, *saved[i + 1 :]), (*ctx.numbers, (i, x))
        ctx.save_for_backward(*saved)
        if several:
            ctx.set_materialize_grads(False)
        result = run(operands, False)
        if result is NotImplemented:  # there is no compiler, or an index is out of range
            results = launch.compute(step, as_tensors(step.formula, operands))
            return tuple(results) if several else results[0]
        return result

    def backward(ctx: Any, *cotangents: Any) -> Any:
        operands = list(ctx.saved_tensors)
        for i in reversed(ctx.indexed):
            index = operands.pop()
            operands[i] = Indexed(operands[i], index)
        for i, number in ctx.numbers:
            operands[i] = number
        return None, *_pull_back(step, tuple(operands), cotangents, ctx.needs_input_grad[1:])

    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return _direct_apply(type(step.symbol, (torch.autograd.Function,), members))


def wrap(formula: Formula) -> Callable[..., Any]:
    """The formula as a function of tensors. Unless it is prebuilt, its first call compiles it."""
    step, several = Pass(formula), len(formula.outputs) > 1
    sizes = [math.prod(shape) for shape in step.inputs + step.outputs]
    if min(sizes) < 1 or sum(sizes) > MOST_ENTRIES:
        raise ValueError(
            f"{formula.call}: each element needs at least 1 entry, and all together at most "
            f"{MOST_ENTRIES:,}, but their shapes are {step.inputs} -> {step.outputs}"
        )
    library.register(formula, _differentiate)
    kernel = kernel_of(step)
    attempt = kernel.attempt
    recorder = _recorder(step) if formula.differentiable else None

    def through_operator(operands: Sequence[Any]) -> Any:
        results = dispatch(step, as_tensors(formula, operands))
        return tuple(results) if several else results[0]

    def record(operands: tuple[Any, ...]) -> Any:
        if recorder:
            return recorder(operands, *tables(operands))
        with torch.no_grad():
            return call(*operands)

    def converted(given: tuple[Any, ...]) -> Any:
        operands = convert(formula, given)
        result = NotImplemented if is_dynamo_compiling() else kernel.run(operands, True)
        if result is None:
            return record(operands)
        return through_operator(operands) if result is NotImplemented else result

    def call(*operands: Any) -> Any:
        result = NotImplemented if is_dynamo_compiling() else attempt(operands)
        if result is None:
            return record(operands)
        return converted(operands) if result is NotImplemented else result

    return call
