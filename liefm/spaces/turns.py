"""Rotations as products of turns in single planes, which move n numbers in O(n) operations."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from liefm.spaces.linalg import eye


def turned(y: Tensor, axis: int, to: Tensor, back: bool = False) -> Tensor:
    """The columns y (..., n, m) under the turn that takes that axis to the unit column `to`
    (..., n, 1), or under its inverse. Where `to` is opposite, it is a half turn through the next axis.
    """
    index = torch.arange(y.shape[-2], device=y.device).unsqueeze(-1)
    start, next_axis = ((index == i % len(index)).to(y.dtype) for i in (axis, axis + 1))
    cos, across = to[..., axis, None, :], (-to if back else to) * (1 - start)
    # Past a quarter turn 1 + cos cancels, and equals sin^2 / (1 - cos).
    far, size = cos < 0, across.abs().amax(-2, keepdim=True).detach()
    opposite = far & (size < torch.finfo(y.dtype).eps ** 2)
    heading = next_axis.where(opposite, across / size.where(far & ~opposite, 1.0))
    bend = (1 - cos).where(far, 1.0) / heading.square().sum(-2, keepdim=True).where(far, 1 + cos)
    along = y[..., axis, None, :]
    y = y + start * ((cos - 1) * along - across.mT @ y) + across * along
    return y - heading * (bend * (heading.mT @ (y - across * along)))


def turns_to(x: Tensor) -> Tensor:
    """For orthonormal columns x, the columns `to` of the turns that bring the first axes there."""
    turns = []
    for axis in range(x.shape[-1]):
        # Near a half turn, rounding errors along the axes that are done would steer the turn.
        turns.append(pad(x[..., axis:, :1], (0, 0, axis, 0)))
        x = turned(x[..., 1:], axis, turns[-1], back=True)
    return torch.cat(turns, -1)


def carried(y: Tensor, turns: Tensor, back: bool = False) -> Tensor:
    """The columns y under the rotation that `turns_to` describes, or under its inverse."""
    axes = range(turns.shape[-1])
    for axis in axes if back else reversed(axes):
        y = turned(y, axis, turns[..., axis, None], back)
    return y


def completed(x: Tensor) -> Tensor:
    """A rotation whose first columns are x."""
    return carried(eye(x, x.shape[-2]), turns_to(x))
