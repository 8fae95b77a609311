"""Minibatch optimal transport between noise and data."""

import numpy as np
import torch
from torch import Tensor

from liefm.flows.checks import placeholder_state
from liefm.flows.conditions import Conditions
from liefm.flows.field import VectorField
from liefm.geometry.products import simple_factors
from liefm.spaces import Stiefel

_BLOCK = 256  # the assignment's cost grows with the cube of this


def _groups(conditions: Conditions, count: int) -> list[Tensor]:
    """The rows that share each condition."""
    if conditions.count is None:
        return [torch.arange(count, device="cpu")]
    flat = [x.detach().reshape(count, -1).cpu().contiguous() for x in conditions.tensors()]
    rows = torch.cat([x.view(torch.uint8) for x in flat], 1).numpy()
    labels = torch.from_numpy(
        np.unique(rows.view(f"V{rows.shape[1]}")[:, 0], return_inverse=True)[1]
    )
    return list(labels.argsort(stable=True).split(labels.bincount().tolist()))


@torch.no_grad()
def optimal_noise(field: VectorField, x0: Tensor, x1: Tensor, conditions: Conditions) -> Tensor:
    """x0, reordered within blocks to minimise its summed squared distance from x1.

    Only rows with the same context and mask swap their noise. Otherwise a condition would be
    trained on a part of the noise, and sampled from all of it.
    """
    from scipy.optimize import linear_sum_assignment

    same = placeholder_state(field)  # in both, so that masked copies cost nothing
    noise, data = (field.path.decode(conditions.hide(x, same)) for x in (x0, x1))
    # Each Stiefel distance would take an iteration, and chords order pairs much as geodesics do.
    by_chords = any(isinstance(factor, Stiefel) for factor in simple_factors(field.space))
    order = torch.arange(len(x0), device="cpu")
    blocks = (rows for group in _groups(conditions, len(x0)) for rows in group.split(_BLOCK))
    for rows in (rows for rows in blocks if len(rows) > 1):
        if by_chords:
            cost = torch.cdist(data[rows].flatten(1), noise[rows].flatten(1)).square()
        else:
            cost = field.space.pairwise_distance(data[rows], noise[rows]).square()
        order[rows] = rows[linear_sum_assignment(cost.nan_to_num(1e30, 1e30).cpu().numpy())[1]]
    return x0[order]


def paired_noise(field: VectorField, x1: Tensor, conditions: Conditions) -> Tensor:
    """Fresh noise for encoded data, by the flow's coupling."""
    x0 = field.draw_noise(len(x1), conditions.mask)
    if field.options["coupling"] != "ot":
        return x0
    return optimal_noise(field, x0, field.path.centred(x1, conditions.mask), conditions)
