"""Gives the ops of a user's own group or space the manners of the kernels."""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import reduce, wraps
from typing import Any, Protocol, TypeVar, cast

import torch
from torch import Tensor

from liefm.checks import check_tensor

F = TypeVar("F", bound=Callable[..., Any])


class Guarded(Protocol):
    name: str

    def _example(self, kind: str, like: Tensor) -> Tensor:
        """One good operand of a kind, which stands in for bad ones."""

    def _admits(self, kind: str, x: Tensor) -> Tensor | bool:
        """Which of these finite operands lie near enough to the group or space."""


def _by_element(x: Tensor, rank: int) -> Tensor:
    return x.flatten(-rank) if rank else x.unsqueeze(-1)


def _spread(x: Tensor, rank: int) -> Tensor:
    return x[(..., *[None] * rank)]


def _spoilt(result: Tensor, good: Tensor, operands: Sequence[tuple[Tensor, int]]) -> Tensor:
    """NaN for each bad element. So is its gradient, unless its cotangent is 0."""
    rank = result.dim() - good.dim()
    good = _spread(good & _by_element(result, rank).isfinite().all(-1), rank)
    if not result.requires_grad:
        return result.where(good, math.nan)
    # Going backward, any cotangent but 0 overflows here and is then multiplied by 0.
    total = reduce(torch.add, (_by_element(x, n).sum(-1) for x, n in operands))
    alarm = _spread(total, rank).expand_as(result) * 0.0 * 1e300 * 1e300
    return result.where(good, alarm + math.nan)


def guarded(kinds: str) -> Callable[[F], F]:
    """Checks a method's operands, of these kinds, and gives NaN for bad elements.

    The method runs in float64, which neither autocast nor tf32 touches, and its result is rounded.
    """

    def decorate(method: F) -> F:
        signature = inspect.signature(method)
        names = list(signature.parameters)[1:]

        @wraps(method)
        def call(space: Guarded, *given: Any, **named: Any) -> Any:
            if named:
                given = signature.bind(space, *given, **named).args[1:]
            label = f"{space.name}.{method.__name__.lstrip('_')}"
            first = check_tensor(label, names[0], given[0], ())
            dtype, good = first.dtype, first.new_ones((), dtype=torch.bool)
            operands, safe = [], []
            for name, kind, x in zip(names, kinds.split(), given, strict=False):
                if kind == "scalar":
                    x = torch.as_tensor(x, dtype=torch.float64, device=first.device)
                example = space._example(kind, first.new_zeros((), dtype=torch.float64))
                rank = example.dim()
                check_tensor(label, name, x, tuple(example.shape))
                dtype = torch.promote_types(dtype, x.dtype) if rank else dtype
                x = x.double()
                fine = _by_element(x, rank).isfinite().all(-1)
                fine = fine & space._admits(kind, x.detach().where(_spread(fine, rank), example))
                good = good & fine
                operands.append((x, rank))
                safe.append(x.where(_spread(fine, rank), example))
            return _spoilt(method(space, *safe), good, operands).to(dtype)

        return cast(F, call)

    return decorate
