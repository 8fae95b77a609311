"""Tells which work a call can leave out: derivatives that nobody takes, and cases that do not occur."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from liefm.geometry.guard import is_watched


class _Thread(threading.local):
    values_only = False


_thread = _Thread()


@contextmanager
def values_only() -> Iterator[None]:
    """For recording a kernel that will never be differentiated."""
    _thread.values_only = True
    try:
        yield
    finally:
        _thread.values_only = False


def needs_derivative(*operands: object) -> bool:
    """Whether autograd, a transform or a trace may differentiate a function of these."""
    if is_watched():
        return torch.compiler.is_compiling() or not _thread.values_only
    if torch.is_grad_enabled():
        for x in operands:
            if isinstance(x, Tensor) and x.requires_grad:
                return True
    return False


class _SecondOrder(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, term: Callable[..., Tensor], y: Tensor, x: Tensor) -> Tensor:
        ctx.term = term
        ctx.save_for_backward(y, x)
        return y.clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return None, cotangent, None
        # y depends on x, and these views keep that path out of the term's own derivatives.
        y, x = (operand.view_as(operand) for operand in ctx.saved_tensors)
        return None, *torch.autograd.grad(y + ctx.term(y, x), (y, x), cotangent, create_graph=True)


def plus_second_order(y: Tensor, term: Callable[[Tensor, Tensor], Tensor], x: Tensor) -> Tensor:
    """`y + term(y, x)`, for a term whose value and first derivative are 0. Under plain autograd it
    is computed only if a gradient is to be differentiated again."""
    return y + term(y, x) if is_watched() else _SecondOrder.apply(term, y, x)
