"""Runs a formula with its outputs summed along the last batch dimension, inside the kernel.

Kernels already sum the gradient of a broadcast operand. The sum of `f(x)` is such a gradient: that
of `<c, f(x)>` with respect to one c for the whole dimension.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from liefm.codegen.program import Pass, flatten
from liefm.formulas.family import Formula
from liefm.formulas.linalg import dot
from liefm.kernels.launch import kernel_of
from liefm.kernels.library import dispatch


def _probe(formula: Formula) -> Pass:
    (shape,) = formula.outputs
    probe = replace(
        formula,
        name=f"{formula.name}_summed",
        function=lambda c, *operands: dot(c, flatten(formula.function(*operands))),
        parameters=("c", *formula.parameters),
        takes=("sums", *formula.takes),
        gives=("scalar",),
        shapes=formula.shapes | {"sums": (math.prod(shape),)},
    )
    return Pass(probe).derive(True, (True, *[False] * len(formula.takes)))


def summed(formula: Formula, elementwise: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`elementwise(*operands).sum(-2)`, for a formula that gives one vector. Its operands are
    tensors with a batch dimension."""
    probe, ((size,),) = _probe(formula), formula.outputs
    kernel = cache(lambda: kernel_of(probe))

    def in_kernel(operands: Sequence[Tensor]) -> Any:
        pairs = zip(operands, formula.inputs, strict=True)
        batches = {x.shape[: x.dim() - len(shape) - 1] for x, shape in pairs} - {()}
        batch = torch.broadcast_shapes(*batches) if len(batches) > 1 else next(iter(batches), ())
        result = kernel().run((operands[0].new_zeros(*batch, 1, size), *operands, 1.0), True)
        return result[0].squeeze(-2) if type(result) is tuple else None

    class Sum(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, sums: list[Tensor], *operands: Tensor) -> Tensor:
            ctx.save_for_backward(*operands)
            return sums[0]

        @staticmethod
        def backward(ctx: Any, cotangent: Tensor) -> Any:
            step = Pass(formula).derive(True, ctx.needs_input_grad[1:])
            return None, *dispatch(step, [*ctx.saved_tensors, cotangent.unsqueeze(-2)])

    def call(*operands: Tensor) -> Tensor:
        # How the kernel sums depends on threads, and on a GPU on chance.
        if torch.compiler.is_compiling() or torch.are_deterministic_algorithms_enabled():
            return elementwise(*operands).sum(-2)
        tracked = torch.is_grad_enabled() and any(x.requires_grad for x in operands)
        sums = in_kernel([x.detach() for x in operands] if tracked else operands)
        if sums is None:
            return elementwise(*operands).sum(-2)
        return Sum.apply([sums.clone()], *operands) if tracked else sums

    return call
