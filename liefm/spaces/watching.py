"""Tells which work a call can leave out: derivatives that nobody takes, and cases that do not occur."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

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
