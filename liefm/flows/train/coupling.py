"""Minibatch optimal transport between noise and data."""

import torch
from torch import Tensor

from liefm.flows.field import VectorField

_BLOCK = 256  # the assignment's cost grows with the cube of this


@torch.no_grad()
def optimal_noise(field: VectorField, x0: Tensor, x1: Tensor) -> Tensor:
    """x0, reordered within blocks to minimise its summed squared distance from x1."""
    from scipy.optimize import linear_sum_assignment

    blocks = []
    for noise, data in zip(x0.split(_BLOCK), x1.split(_BLOCK), strict=True):
        cost = field.space.pairwise_distance(field.path.decode(data), field.path.decode(noise))
        order = linear_sum_assignment(cost.square().nan_to_num(1e30, 1e30).cpu().numpy())[1]
        blocks.append(noise[torch.from_numpy(order)])
    return torch.cat(blocks)
