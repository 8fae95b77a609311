"""`liefm.at`: an operand whose elements a kernel reads from a table, by an index."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_INTEGERS = (torch.int64, torch.int32)


class Indexed:
    """`table[index]`, not yet computed. `liefm.at` makes one, and C++ reads it."""

    __slots__ = ("index", "table")

    def __init__(self, table: Tensor, index: Tensor) -> None:
        self.table, self.index = table, index

    @property
    def dtype(self) -> torch.dtype:
        return self.table.dtype

    def __repr__(self) -> str:
        return f"<liefm.at {tuple(self.table.shape)}[{tuple(self.index.shape)}]>"


def at(x: Tensor, index: Tensor) -> Any:
    """`x[index]` as an argument of a fused function or an op, whose kernel then reads the rows
    where they lie, and adds their gradients into x's.

    x is `(rows, *element)`. `index` is an int64 or int32 tensor, and its shape is the argument's
    batch shape. A negative index counts from the end, and one out of range raises `IndexError`
    (on a GPU, a device assertion).

    Example:
        >>> R, i, j = so3.uniform(10), torch.tensor([0, 1, 2]), torch.tensor([1, 2, -1])
        >>> so3.difference(liefm.at(R, i), liefm.at(R, j)).shape
        torch.Size([3, 3])
    """
    if not isinstance(x, Tensor):
        raise TypeError(f"liefm.at: x must be a torch.Tensor, got {type(x).__name__}")
    if not isinstance(index, Tensor) or index.dtype not in _INTEGERS:
        given = index.dtype if isinstance(index, Tensor) else type(index).__name__
        raise TypeError(f"liefm.at: index must be a tensor of int64 or int32, got {given}")
    return Indexed(x, index)


def tables(operands: Sequence[Any]) -> list[Any]:
    return [x.table if type(x) is Indexed else x for x in operands]


def gathered(x: Any) -> Any:
    return x.table[x.index] if type(x) is Indexed else x


def scattered(x: Any, gradient: Tensor | None) -> Tensor | None:
    """An operand's gradient, from that of `gathered(x)`."""
    if gradient is None or type(x) is not Indexed:
        return gradient
    rows = x.index.flatten() % max(len(x.table), 1)
    terms = gradient.reshape(len(rows), *x.table.shape[1:])
    return torch.zeros_like(x.table).index_add(0, rows, terms)
