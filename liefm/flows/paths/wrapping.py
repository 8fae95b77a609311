"""Densities of laws on a space's coordinates, where several coordinates may name one point."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from liefm.geometry import Group, HomogeneousSpace, se2, sim3, sl2, so2, so3, sphere
from liefm.geometry.poses import SpatialMotions
from liefm.geometry.rotations import SpatialRotations
from liefm.geometry.symmetry import Modulo
from liefm.spaces import Sphere
from liefm.spaces.orbit import Orbit


def normal_log_prob(x: Tensor, scale: Tensor) -> Tensor:
    """The log-density of a centred normal, over the last dimension."""
    return -(0.5 * (x / scale).square() + (math.sqrt(2 * math.pi) * scale).log()).sum(-1)


def _one_turn(v: Tensor, angle_squared: Tensor) -> Tensor:
    """v, scaled so that it turns by 2 pi, or 0 if it does not turn."""
    turns = angle_squared > 1e-30
    return v * (2 * math.pi * angle_squared.where(turns, 1.0).rsqrt() * turns).unsqueeze(-1)


def _screw_winding(v: Tensor) -> Tensor:
    """A further turn of the screw, with no further slide along its axis."""
    u, w = v.split(3, -1)
    axis = torch.nn.functional.normalize(w, dim=-1)
    across = u - axis * (axis * u).sum(-1, keepdim=True)
    return _one_turn(torch.cat([across, w], -1), w.square().sum(-1))


def _similarity_winding(v: Tensor) -> Tensor:
    """Across the axis, the translation is `u (exp(z) - 1) / z` with `z = log s + i angle`. So u
    grows in proportion to z."""
    u, w, sigma = v.split([3, 3, 1], -1)
    q = w.square().sum(-1, keepdim=True)
    turned = torch.linalg.cross(w, u)
    size = (sigma.square() + q).clamp(min=1e-30)
    shift = (sigma * turned - torch.linalg.cross(w, turned)) / size
    return _one_turn(torch.cat([shift, w, torch.zeros_like(sigma)], -1), q.squeeze(-1))


def winding(space: HomogeneousSpace, v: Tensor) -> Tensor:
    """w such that `v + k w`, for whole k, are all the coordinates of one point; or 0."""
    if space is so2:
        return torch.full_like(v, 2 * math.pi)
    if space is sphere or isinstance(space, SpatialRotations | Sphere):
        return _one_turn(v, v.square().sum(-1))
    if space is se2:
        return _one_turn(v, v[..., 2].square())
    if isinstance(space, SpatialMotions):
        return _screw_winding(v)
    if space is sim3:
        return _similarity_winding(v)
    if space is sl2:
        return _one_turn(v, -v[..., 0].square() - v[..., 1] * v[..., 2])
    if space.compact:
        raise ValueError(too_many_logarithms(space))
    return torch.zeros_like(v)


def too_many_logarithms(space: HomogeneousSpace) -> str:
    better = 'method="group"' if isinstance(space, Group) else 'noise="uniform"'
    return f"{space.name} cannot list its logarithms: use {better}"


def wrapped_log_prob(
    space: HomogeneousSpace, log_prob: Callable[[Tensor], Tensor], x: Tensor, turns: int
) -> Tensor:
    """The log-density at x of `space.from_coordinates(v)`, given v's. It adds up the coordinates
    that lie at most `turns` full turns from the principal ones."""
    if isinstance(space, Modulo):
        turned = (so3.compose(x, s) for s in space.symmetries.to(x))
        return torch.stack([wrapped_log_prob(so3, log_prob, g, turns) for g in turned]).logsumexp(0)
    v = space.to_coordinates(x)
    unreached = v.isnan().any(-1) & x.flatten(-len(space.shape)).isfinite().all(-1)
    v = v.where(~unreached.unsqueeze(-1), 0.0)
    k = torch.arange(-turns, turns + 1, device=v.device).view(-1, *[1] * v.dim())
    w = winding(space, v)
    copies = v + k * w
    if isinstance(space, Orbit):  # in many dimensions the volume itself is out of range
        log_volume = space._log_exp_volume(copies)
    else:
        log_volume = space.exp_volume(copies).clamp(min=torch.finfo(v.dtype).eps ** 2).log()
    absent = unreached | ((k != 0) & (w == 0)).all(-1)
    return (log_prob(copies) - log_volume).masked_fill(absent, -math.inf).logsumexp(0)
