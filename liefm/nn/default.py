"""Chooses the network of a flow that was given none."""

import math
from collections.abc import Callable

import torch

from liefm.nn.grid.network import GridMLP
from liefm.nn.networks import MLP, FourierMLP

# A grid's cells are cubes, and it sees more features than these only through a narrow window.
_GRID_DIMENSIONS, _GRID_FEATURES = 3, 12
_NARROWEST, _WIDEST = 256, 1024


def _seeded(build: Callable[[], MLP]) -> MLP:
    """The weights have a seed of their own, so `fit(seed=)` alone repeats a run."""
    device = torch.get_default_device()
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.default_generator.manual_seed(0)
        return build().to(device)


def fourier_network(features: int, outputs: int, context: int) -> MLP:
    """A network narrower than its output cannot take the noise out of every direction, so the
    width follows that."""
    width = min(max(128 * math.ceil(1.5 * outputs / 128), _NARROWEST), _WIDEST)
    return _seeded(lambda: FourierMLP(features, width, outputs=outputs, context=context))


def default_network(features: int, outputs: int, context: int, dim: int | None) -> MLP:
    """A grid where the states have a `dim` that suits one. It holds one field, so not with a context."""
    if dim is None or dim > _GRID_DIMENSIONS or features > _GRID_FEATURES or context:
        return fourier_network(features, outputs, context)
    return _seeded(lambda: GridMLP(features, outputs=outputs))
