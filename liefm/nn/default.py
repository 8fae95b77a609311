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


def default_network(features: int, outputs: int, context: int, dim: int, prediction: str) -> MLP:
    """A grid holds one field, so it does not suit a context. It holds that field's small changes
    from place to place, where an endpoint would need the place itself to many digits."""
    if dim > _GRID_DIMENSIONS or features > _GRID_FEATURES or context or prediction != "velocity":
        return fourier_network(features, outputs, context)
    return _seeded(lambda: GridMLP(features, outputs=outputs))
