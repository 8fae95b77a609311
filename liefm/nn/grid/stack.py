"""Narrow linear layers and SiLU as one differentiable C++ call, whose activations stay in cache."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from liefm.kernels import memory
from liefm.nn.grid import native
from liefm.nn.grid.lookup import kernels_for, needs_plain_backward

_WIDEST = 128  # beyond, a layer's weights no longer stay in cache, and oneDNN is faster


def _plain(h: Tensor, *weights: Tensor) -> Tensor:
    for i in range(0, len(weights), 2):
        h = functional.linear(functional.silu(h) if i else h, *weights[i : i + 2])
    return h


def _run(name: str, weights: Sequence[Tensor], h: Tensor, *tensors: Tensor | None) -> None:
    sizes = (len(weights) // 2, len(weights[0]), len(h), sum(map(Tensor.numel, weights)), 0)
    native.run(
        name, native.Stack(native.layers_of(weights), *native.addresses([h, *tensors]), *sizes)
    )


class _Stack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, differentiable: bool, h: Tensor, *weights: Tensor) -> Tensor:
        rows = native.library().liefm_chunk_rows()
        shape = (-(-len(h) // rows), rows, len(weights) // 2 - 1, len(weights[0]))
        y, sums = h.new_empty(len(h), len(weights[-1])), None
        if differentiable:  # new pages from the system would cost as much as the layers do
            sums = memory.empty(shape, h.dtype, math.prod(shape) * h.element_size())
        _run("liefm_forward", weights, h, y, sums, None, None)
        ctx.save_for_backward(sums, h, *weights)
        ctx.library = native.library()
        return y

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        (sums, h, *weights), (g,) = ctx.saved_tensors, cotangents
        # `sums` is laid out for the instruction set that wrote it.
        if needs_plain_backward(g) or native.library() is not ctx.library:
            return None, *torch.func.vjp(_plain, h, *weights)[1](g)
        counts = [w.numel() for w in weights]
        of_h, of_weights = torch.empty_like(h), h.new_empty(len(sums), sum(counts))
        _run("liefm_backward", weights, h, g.contiguous(), sums, of_h, of_weights)
        parts = zip(of_weights.sum(0).split(counts), weights, strict=True)
        return None, of_h, *(part.view_as(w) for part, w in parts)


def through_stack(h: Tensor, weights: Sequence[Tensor]) -> Tensor | None:
    """The layers' result for (B, n) rows, from each one's weight and bias in turn, or None if the
    kernel cannot take them."""
    if kernels_for(h, *weights) is not native or torch.is_autocast_enabled("cpu"):
        return None
    sizes = [h.shape[1], *[len(weights[0])] * (len(weights) // 2 - 1), len(weights[-1])]
    shapes = [shape for n, m in pairwise(sizes) for shape in ((m, n), (m,))]
    if sizes[1] > _WIDEST or [w.shape for w in weights] != shapes:
        return None
    return _Stack.apply(torch.is_grad_enabled(), *(x.contiguous() for x in (h, *weights)))
