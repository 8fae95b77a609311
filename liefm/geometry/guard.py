"""Gives the ops that run as plain PyTorch the manners of the kernels."""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import reduce, wraps
from typing import Any, Protocol, TypeVar, cast

import torch
from torch import Tensor

from liefm.checks import check_tensor
from liefm.kernels import private

F = TypeVar("F", bound=Callable[..., Any])


class Guarded(Protocol):
    name: str

    def _shape_of(self, kind: str) -> tuple[int, ...]:
        """That of one operand of a kind."""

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
    good = _spread(good & _finite(result, rank), rank)
    if known_all(good):
        return result
    if not result.requires_grad:
        return result.where(good, math.nan)
    # Going backward, any cotangent but 0 overflows here and is then multiplied by 0.
    total = reduce(torch.add, (_by_element(x, n).sum(-1) for x, n in operands))
    alarm = _spread(total.double(), rank).expand_as(result) * 0.0 * 1e300 * 1e300
    return result.where(good, (alarm + math.nan).to(result.dtype))


def is_watched() -> bool:
    """Whether a transform, a trace or a compiler is at work, which no branch on a value may meet."""
    return torch.compiler.is_compiling() or private.transforming() or private.tracing()


def known_all(mask: Tensor) -> bool:
    """Whether `mask` is all true, if that can be told with no wait for a device and no trace."""
    return mask.is_cpu and not is_watched() and bool(mask.all())


def _finite(x: Tensor, rank: int) -> Tensor:
    """By one pass over x. Entries so large that their sum overflows count as infinite."""
    return (x.detach().sum(tuple(range(-rank, 0))) if rank else x.detach()).abs() < math.inf


def _working_dtype(dtype: torch.dtype, device: torch.device, wide: bool) -> torch.dtype:
    """Neither autocast nor tf32 touches float64."""
    if wide or device.type == "cuda" or torch.is_autocast_enabled("cpu"):
        return torch.float64
    return torch.promote_types(dtype, torch.float32)


def _both(call: str, a: Tensor, b: Tensor) -> Tensor:
    try:
        return a & b
    except RuntimeError:
        raise ValueError(
            f"{call}: batch shapes must broadcast, but they are {tuple(a.shape)} and {tuple(b.shape)}"
        ) from None


def _cleaned(space: Guarded, kind: str, x: Tensor, wide: bool) -> tuple[Tensor, Tensor]:
    """x with an example in place of each bad element, and which were good."""
    rank, admitted = len(space._shape_of(kind)), None
    if not wide:  # such a space's own test refuses NaN and infinity too, which saves a pass
        admitted = space._admits(kind, x.detach())
    good = admitted if isinstance(admitted, Tensor) else _finite(x, rank)
    if wide:  # a user's own `lift` may be part of the test, and is given finite points alone
        good = good & space._admits(
            kind, x.detach().where(_spread(good, rank), space._example(kind, x))
        )
    return x if known_all(good) else x.where(_spread(good, rank), space._example(kind, x)), good


def guarded(kinds: str, wide: bool = True) -> Callable[[F], F]:
    """Checks a method's operands, of these kinds, and gives NaN for bad elements.

    A `wide` method always runs in float64, and its result is rounded.
    """

    def decorate(method: F) -> F:
        signature, defaults = inspect.signature(method), method.__defaults__ or ()
        takes = list(zip(list(signature.parameters)[1:], kinds.split(), strict=True))

        @wraps(method)
        def call(space: Guarded, *given: Any, **named: Any) -> Any:
            if named or len(given) != len(takes):
                given = signature.bind(space, *given, **named).args[1:]
                given += defaults[len(defaults) - (len(takes) - len(given)) :]
            label, dtype = f"{space.name}.{method.__name__.lstrip('_')}", None
            for (name, kind), x in zip(takes, given, strict=True):
                if kind != "scalar":
                    check_tensor(label, name, x, space._shape_of(kind))
                    dtype = torch.promote_types(dtype or x.dtype, x.dtype)
            assert dtype is not None
            device, operands, safe, good = given[0].device, [], [], None
            working = _working_dtype(dtype, device, wide)
            for (_, kind), x in zip(takes, given, strict=True):
                x = x.to(working) if isinstance(x, Tensor) else torch.full((), x, dtype=working)
                operands.append((x := x.to(device), len(space._shape_of(kind))))
                x, fine = _cleaned(space, kind, x, wide)
                good = fine if good is None else _both(label, good, fine)
                safe.append(x)
            assert good is not None
            return _spoilt(method(space, *safe), good, operands).to(dtype)

        return cast(F, call)

    return decorate
