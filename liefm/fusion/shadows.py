"""What a function's tensors hold while it is recorded.

The function gets real tensors, so PyTorch itself works out shapes, dtypes, views and errors.
Beside each storage that depends on an input lies a shadow: an array of the traced scalars that it
holds. A view needs no rule, as it reads the same shadow through other strides.
"""

import inspect
import traceback
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from liefm.codegen.program import Pass, build
from liefm.codegen.trace import Trace
from liefm.formulas.elementary import nonzero
from liefm.formulas.family import Formula, Shape
from liefm.formulas.scalar import DOUBLE, SINGLE, Primitive, Real, Scalar, detach, primitive
from liefm.fusion.arrays import Array, each

MOST_OPERATIONS = 100_000


def refusal(reason: str) -> NotImplementedError:
    """An error that points at the user's line."""
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        package = frame.f_globals.get("__name__", "liefm").partition(".")[0]
        if package not in ("torch", "numpy", "liefm", "concurrent", "threading"):
            reason += "\n" + traceback.StackSummary.extract([(frame, line)]).format()[0].rstrip()
            break
    return NotImplementedError(f"liefm.fuse: {reason}")


@primitive(lambda old, new: [1.0])
def _overwritten(old: Real, new: Real) -> Real:
    """Autograd does not see a change that is made in place under `no_grad`."""
    return new


@cache
def _size(formula: Formula) -> int:
    return build(Pass(formula), SINGLE).size


class _Tape(Trace):
    """A tape that refuses to grow past the limit. A liefm call is one "call" node."""

    hidden = 0  # operations inside calls and primitives
    repeats = 0  # those that were on the tape already, and cost time all the same

    def node(self, op: Any, *args: Any) -> Scalar:
        before, node = len(self), super().node(op, *args)
        if len(self) > before:
            self.hidden += _size(args[0]) if op == "call" else 20 * isinstance(op, Primitive)
        else:
            self.repeats += 1
        self.reserve(self.repeats // 4)
        return node

    def reserve(self, count: int) -> None:
        if len(self) + self.hidden + count > MOST_OPERATIONS:
            raise refusal(
                f"the function is too large, at over {MOST_OPERATIONS:,} operations on numbers. "
                "Fuse a part of it, and make the long dimension a batch dimension"
            )


class Shadows:
    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype, self.tape = dtype, _Tape(DOUBLE if dtype == torch.float64 else SINGLE)
        self.arrays: dict[Any, Array] = {}
        self.unread: dict[Any, int] = {}  # storages of inputs that have no shadow yet, by position
        self.inputs: list[Any] = []
        self.made: set[Any] = set()

    def new_input(self, shape: Shape) -> Tensor:
        x = torch.empty(shape, dtype=self.dtype)
        self.unread[x.untyped_storage()] = len(self.inputs)
        self.inputs.append(x.untyped_storage())
        self.made.add(x.untyped_storage())
        return x

    def is_traced(self, x: Tensor) -> bool:
        return (storage := x.untyped_storage()) in self.arrays or storage in self.unread

    def entries(self, x: Tensor) -> Array:
        """A view of x's entries, through which they can be written. It makes x's storage traced."""
        storage, tape = x.untyped_storage(), self.tape
        size = storage.nbytes() // x.element_size()
        if len(self.arrays.get(storage, ())) < max(size, 1):
            tape.reserve(size)
            if (i := self.unread.pop(storage, None)) is None:
                values = map(tape.value, x.as_strided((size,), (1,), 0).tolist())
            else:
                values = (tape.node("input", i, k) for k in range(size))  # type: ignore[assignment]
            self.arrays[storage] = np.fromiter(values, object, size)
        flat = self.arrays[storage][x.storage_offset() :]
        if x.is_contiguous():
            return flat[: x.numel()].reshape(x.shape)
        strides = [flat.itemsize * stride for stride in x.stride()]
        return np.lib.stride_tricks.as_strided(flat, x.shape, strides)

    def read(self, x: Tensor) -> Array:
        self.tape.reserve(x.numel())
        if self.is_traced(x):
            return self.entries(x).copy()
        values = map(self.tape.value, x.flatten().tolist())
        return np.fromiter(values, object, x.numel()).reshape(x.shape)

    def write(self, x: Tensor, values: Any) -> None:
        if x.untyped_storage() in self.inputs:
            raise refusal("the function changes an argument or an outer tensor: clone it first")
        if x.is_complex():
            raise refusal("complex numbers are not supported")
        self.tape.reserve(x.numel())
        values = np.asarray(each(self.tape.value)(values), dtype=object)
        if not x.is_floating_point():
            values = each(nonzero if x.dtype == torch.bool else detach)(values)
        if np.size(values) == x.numel():
            values = np.reshape(values, x.shape)
        entries = self.entries(x)
        entries[...] = values if torch.is_grad_enabled() else each(_overwritten)(entries, values)
