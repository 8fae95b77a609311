"""The states from which samples start. Each depends on the seed and its index alone."""

import torch
from torch import Tensor

from liefm.flows.field import VectorField
from liefm.flows.randomness import seeded
from liefm.flows.sample.normals import normal_rows

_BLOCK_NUMBERS = 2**14


def _from_normals(field: VectorField, seed: int, first: int, count: int) -> Tensor:
    z = normal_rows(seed, first, count, field.path.normals, field.placement.device)
    return field.path.start(z.to(field.placement, non_blocking=True))


def _from_law(field: VectorField, seed: int, first: int, count: int) -> Tensor:
    """A user's law draws from the global generator, so that is seeded anew for each block of rows."""
    rows, blocks = max(1, _BLOCK_NUMBERS // field.path.size), []
    for block in range(first // rows, (first + max(count, 1) - 1) // rows + 1):
        with seeded(field.placement.device, seed, block):
            blocks.append(_from_normals(field, seed, block * rows, rows))
    return torch.cat(blocks)[first % rows :][:count]


def starting_states(
    field: VectorField, seed: int, first: int, count: int, mask: Tensor | None = None
) -> Tensor:
    """Those of samples `first` to `first + count`."""
    states = (_from_law if field.has_given_noise else _from_normals)(field, seed, first, count)
    return field.path.centred(states, mask)
