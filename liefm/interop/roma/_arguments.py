"""How RoMa's functions treat their arguments."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from liefm.checks import describe
from liefm.formulas.unchecked import Unchecked
from liefm.geometry import so3
from liefm.geometry.fused import Kernels

raw = Kernels(Unchecked("xyzw").formulas())
quaternions = so3.quaternions("xyzw")


def expect(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def shaped(x: Tensor, *shape: int) -> Tensor:
    """x as floats, if its last dimensions are these."""
    if x.shape[-len(shape) :] != shape:
        raise AssertionError(f"expected shape {describe(shape)}, got {tuple(x.shape)}")
    return floats(x)


def floats(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.to(torch.get_default_dtype())


def promoted(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    if a.dtype is b.dtype and a.is_floating_point():
        return a, b
    dtype = torch.promote_types(a.dtype, b.dtype)
    return floats(a.to(dtype)), floats(b.to(dtype))


def square(m: Tensor) -> Tensor:
    if m.dim() < 2 or m.shape[-1] != m.shape[-2]:
        raise AssertionError(f"expected square matrices, got shape {tuple(m.shape)}")
    return m


def batch(size: Any) -> Sequence[int]:
    return (int(size),) if isinstance(size, Integral) else size
