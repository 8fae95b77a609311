"""Means of points, and the motion that best aligns two sets of them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from liefm.checks import check_tensor
from liefm.kernels.private import transforming

# A trace cannot stop when it has converged, and each step adds much to the time of an export.
_MOST_STEPS, _TRACED_STEPS, _EXPORTED_STEPS = 100, 10, 4


def check_points(call: str, name: str, x: object, shape: tuple[int, ...]) -> int:
    """The length of x's last batch dimension, which it must have."""
    points = check_tensor(call, name, x, shape)
    if points.dim() == len(shape):
        wanted = ", ".join(map(str, shape))
        raise ValueError(f"{call}: {name} must have shape (..., N, {wanted}), got {shape}")
    return points.shape[-len(shape) - 1]


def _broadcasts(a: Sequence[int], b: Sequence[int]) -> bool:
    return a == b or all(m == n or 1 in (m, n) for m, n in zip(a[::-1], b[::-1], strict=False))


def shares(call: str, weights: Tensor | None, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Weights (..., N) that sum to 1, in x's dtype. They are NaN if one is negative, or all are 0."""
    batch = x.shape[: x.dim() - len(shape)]
    if batch[-1] == 0:
        raise ValueError(f"{call}: there are no points, as the shape is {tuple(x.shape)}")
    if weights is None:
        return x.new_full((1,), 1 / batch[-1]).expand(batch[-1])
    if not isinstance(weights, Tensor) or weights.is_complex():
        raise TypeError(f"{call}: weights must be a real tensor, got {type(weights).__name__}")
    if weights.shape[-1:] != batch[-1:] or not _broadcasts(weights.shape, batch):
        raise ValueError(
            f"{call}: weights {tuple(weights.shape)} do not fit the points' batch {tuple(batch)}"
        )
    weights = weights.to(x.dtype)
    total = weights.sum(-1, keepdim=True)
    return weights / total.where(weights.amin(-1, keepdim=True) >= 0, math.nan)


def weighted_sum(x: Tensor, weights: Tensor, rank: int) -> Tensor:
    """Over the last batch dimension. A matrix product would be rounded under autocast and tf32."""
    return (x * weights[(..., *[None] * rank)]).sum(-rank - 1)


def newton(
    improve: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]],
    start: Tensor,
    x: Tensor,
    weights: Tensor,
) -> Tensor:
    """Repeats `improve(mean, x, weights)`, which gives a better mean and the step to it.

    Only the last steps are differentiated. As they converge quadratically, two of them give exact
    derivatives up to order 3.
    """
    traced = torch.compiler.is_compiling() or transforming() or x.is_meta
    mean, fixed, tolerance = start, (x.detach(), weights.detach()), torch.finfo(x.dtype).eps ** 0.3
    fixed_steps = _EXPORTED_STEPS if torch.compiler.is_exporting() else _TRACED_STEPS
    for _ in range(fixed_steps if traced else _MOST_STEPS):
        mean, step = improve(mean, *fixed)
        if not traced and not (step.abs() > tolerance).any():
            break
    tracked = traced or (torch.is_grad_enabled() and (x.requires_grad or weights.requires_grad))
    for _ in range(1 + tracked):
        mean = improve(mean, x, weights)[0]
    return mean


class Alignment(NamedTuple):
    """`x -> scale rotation x + shift`. The last two are None if they were not asked for."""

    rotation: Tensor
    shift: Tensor | None
    scale: Tensor | None


def align(
    call: str,
    rotations: Any,
    x: Tensor,
    y: Tensor,
    weights: Tensor | None,
    shift: bool = False,
    scale: bool = False,
) -> Alignment:
    """The motion that takes x nearest to y, by the method of Kabsch and Umeyama.

    The sums are in float64. A nearly straight track's width enters them squared, and in float32
    it would be lost below 1/3000 of the length.
    """
    size = rotations.shape[0]
    counts = check_points(call, "x", x, (size,)), check_points(call, "y", y, (size,))
    if counts[0] != counts[1]:
        raise ValueError(f"{call}: x has {counts[0]} points and y has {counts[1]}")
    if not _broadcasts(x.shape, y.shape):
        raise ValueError(f"{call}: x {tuple(x.shape)} and y {tuple(y.shape)} do not broadcast")
    if x.dtype != y.dtype and not torch.is_autocast_enabled(x.device.type):
        raise TypeError(f"{call}: operands must share a dtype, but x is {x.dtype} and y {y.dtype}")
    dtype = torch.promote_types(x.dtype, y.dtype)
    x, y = (x.float(), y.float()) if x.is_mps else (x.double(), y.double())
    portions = shares(call, weights, x, (size,))
    x0, y0 = (_heaviest(x, weights), _heaviest(y, weights)) if shift else [x.new_zeros(size)] * 2
    sums = rotations._sums(x0.unsqueeze(-2), y0.unsqueeze(-2), x, y, portions)
    r = rotations.normalize(rotations._ops.covariance(sums, float(shift)))
    if not (shift or scale):
        return Alignment(r.to(dtype), None, None)
    t, s = rotations._ops.placement(r, sums, x0, y0, float(shift), float(scale))
    return Alignment(r.to(dtype), t.to(dtype) if shift else None, s.to(dtype) if scale else None)


def _heaviest(points: Tensor, weights: Tensor | None) -> Tensor:
    """A point that counts. Sums about it lose no digits far from the origin."""
    if weights is None:
        return points.detach().select(-2, 0)
    index = weights.float().argmax(-1)[..., None, None]
    batch = torch.broadcast_shapes(points.shape[:-2], index.shape[:-2])
    index = index.expand(*batch, 1, points.shape[-1])
    return points.detach().expand(*batch, -1, -1).gather(-2, index).squeeze(-2)
