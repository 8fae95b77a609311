"""The nearest orthogonal matrix, with RoMa's options for its derivatives."""

from typing import Any

import torch
from torch import Tensor

from liefm.geometry import so3
from liefm.interop.roma._arguments import raw
from liefm.kernels.private import transforming


def full_precision(m: Tensor) -> Tensor:
    """Under autocast, RoMa solves these problems in float32 and returns that."""
    is_half = m.dtype in (torch.float16, torch.bfloat16)
    return m.float() if is_half and torch.is_autocast_enabled(m.device.type) else m


def _is_differentiated(m: Tensor) -> bool:
    return (m.requires_grad and torch.is_grad_enabled()) or transforming()


def nearest_in_space(m: Tensor, damping: float, proper: bool = True) -> Tensor:
    if not proper:  # in an odd dimension, -1 swaps rotations and reflections
        sign = torch.where(torch.linalg.det(m.detach()) < 0, -1, 1)[..., None, None]
        return sign * nearest_in_space(sign * m, damping)
    if not _is_differentiated(m):
        return so3.normalize(m)
    wide = torch.float32 if m.is_mps else torch.float64  # the damping is squared
    g = so3.normalize(m.detach())
    return raw.damped(g.to(wide), m.to(wide), float(damping)).to(m.dtype)


def nearest_by_svd(m: Tensor, damping: float, proper: bool) -> tuple[Tensor, Tensor]:
    """The matrix, and the singular values, the last with the sign that `proper` needs."""
    if torch.is_autocast_enabled(m.device.type):
        with torch.autocast(m.device.type, enabled=False):
            return nearest_by_svd(m, damping, proper)
    u, values, vh = torch.linalg.svd(m.detach())
    if proper:
        signs = torch.linalg.det(u @ vh).sign().unsqueeze(-1)
        signs = torch.nn.functional.pad(signs, (m.shape[-1] - 1, 0), value=1.0)
        u, values = u * signs.unsqueeze(-2), values * signs
    if not _is_differentiated(m):
        return u @ vh, values
    # This is 0, and carries first derivatives, which unlike the SVD's exist at equal values.
    change = u.mT @ (m - m.detach()) @ vh.mT
    sums = values.unsqueeze(-1) + values.unsqueeze(-2)
    gain = sums / (sums.square() + damping**2).clamp(min=torch.finfo(m.dtype).tiny)
    return (u + u @ ((change - change.mT) * gain)) @ vh, values + change.diagonal(0, -2, -1)


class _Regularised(torch.autograd.Function):
    """The identity on r, which adds `weight (m - r)` to m's gradient."""

    generate_vmap_rule = True

    @staticmethod
    def forward(m: Tensor, r: Tensor, weight: float) -> Tensor:
        return r.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.weight = inputs[2]
        ctx.save_for_backward(*inputs[:2])

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> Any:
        return ctx.weight * torch.sub(*ctx.saved_tensors), cotangent, None


class _RegularisedWithTangent(_Regularised):
    """`torch.compile` refuses a function that has a forward rule."""

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        return tangents[1]


def regularised(m: Tensor, r: Tensor, weight: float) -> Tensor:
    if not (weight and _is_differentiated(m)):
        return r
    function = _Regularised if torch.compiler.is_compiling() else _RegularisedWithTangent
    return function.apply(m, r, weight)
