"""`GridMLP`: a small network that keeps the data's detail in a hash grid."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from liefm.checks import check_count
from liefm.nn.grid.lookup import CHANNELS, SLOTS, lookup
from liefm.nn.grid.stack import through_stack
from liefm.nn.linear import is_plain
from liefm.nn.networks import DEFAULT_RESOLUTION, MLP, TIME_FEATURES, time_features

_LEVELS = 22  # each has cells half as wide as the last, down to the finest resolution
_CELL = 6.0  # the width of the cells that are read most, beside the noise that remains
_GAIN = 5.0  # a row is seldom read, so it has to learn faster than a weight


class GridMLP(MLP):
    """The default network in up to three dimensions: narrow layers that read a hash grid.

    The grid has cells of every size, from the data's whole extent down to its finest detail. At
    each time the network reads the four sizes that are nearest to the noise that remains. It is
    called as an `MLP` is.

    Args:
        features: How many numbers of the state it reads.
        width: The size of each hidden layer.
        depth: The number of linear layers.
        outputs: How many numbers it gives, by default `features`.
        context: How many numbers of context it reads. The grid is the same for all contexts.
        cells: How many cells have values of their own, before they share them. A power of two.

    Example:
        >>> model = liefm.GridMLP(9, outputs=3, cells=2**12)
        >>> model(so3.uniform(5).flatten(1), torch.rand(5)).shape
        torch.Size([5, 3])
    """

    FIRST_GAIN = 1.0

    axes: Tensor
    offset: Tensor
    slope: Tensor
    resolution: Tensor
    first_level: Tensor

    def __init__(
        self,
        features: int,
        width: int = 64,
        depth: int = 5,
        *,
        outputs: int | None = None,
        context: int = 0,
        cells: int = 2**18,
    ) -> None:
        cells = check_count("GridMLP", "cells", cells)
        if cells & (cells - 1) or cells > 2**28:
            raise ValueError(f"GridMLP: cells must be a power of two up to 2^28, got {cells}")
        super().__init__(features, width, depth, outputs=outputs, context=context)
        self.config["cells"], features = cells, self.features
        self.table = nn.Parameter(torch.zeros(cells + 1, CHANNELS))
        shapes = {"axes": (_LEVELS, features + 1, 3), "offset": (features,), "slope": (features,)}
        for name, shape in (shapes | {"resolution": (), "first_level": ()}).items():
            self.register_buffer(name, torch.zeros(shape))
        self.tune(torch.zeros(features), torch.ones(features), DEFAULT_RESOLUTION)
        self.traits = replace(
            self.traits,
            context=self.inputs[2],
            resolution=DEFAULT_RESOLUTION,
            learning_rate=min(1e-2, 2 * self.traits.learning_rate),
            batch_size=4096,
            memorises=True,
            reshape=True,
            shared_time=type(self) is GridMLP,
        )

    def _embedding_sizes(self, features: int) -> tuple[int, int]:
        return features + SLOTS * CHANNELS, TIME_FEATURES + SLOTS

    @torch.no_grad()
    def tune(self, shift: Tensor, scale: Tensor, resolution: float) -> None:
        """Lays the grid over features `shift + scale * u`, with detail in u down to `resolution`."""
        n, shift, scale = self.features, shift.cpu().double(), scale.cpu().double()
        options: Any = {"generator": torch.Generator().manual_seed(0), "dtype": torch.float64}
        with torch.device("cpu"):
            # Each level sees the features from another side, so no two points share all their cells.
            turns = torch.linalg.qr(torch.randn(_LEVELS, max(n, 3), 3, **options))[0][:, :n]
            cells = _CELL * 2.0 ** (SLOTS / 2 - torch.arange(_LEVELS))
            axes = (turns / (cells[:, None, None] * scale[:, None])).to(self.axes.dtype).double()
            origins = torch.rand(_LEVELS, 3, **options) - shift @ axes
        for buffer, values in (
            (self.axes, torch.cat([axes, origins.unsqueeze(1)], 1)),
            (self.offset, -shift / scale),
            (self.slope, 1 / scale),
        ):
            buffer.copy_(values.to(buffer.dtype))
        self.resolution.fill_(resolution)

    def prepare_for_reflow(self, evaluations: int | None = None) -> None:
        """A straight flow decides at the start where a point ends, so it needs fine cells early,
        and finer still if it is to be distilled to `evaluations=1`."""
        self.first_level.fill_(4.5 if evaluations == 1 else 3.0)

    def embed_time(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """For (B,) times: their features, and (B, 2, 4) windows of levels and their weights."""
        left = (1 - t).unsqueeze(-1).clamp(min=0.0)
        halvings = torch.log2((1 + self.resolution) / (left + self.resolution))
        middle = (halvings.maximum(self.first_level) + SLOTS / 2).clamp(max=_LEVELS - SLOTS / 2 - 1)
        # A level keeps its slot for as long as it is read, and has faded out when it is replaced.
        slots = torch.arange(SLOTS, device=t.device)
        levels = slots + SLOTS * ((middle.detach() - slots) / SLOTS).round()
        weights = 0.5 + 0.5 * torch.cos((levels - middle) * (2 * math.pi / SLOTS))
        features = torch.cat([time_features(left, self.resolution), weights], -1)
        return features, torch.stack([levels, _GAIN * weights], -2)

    def embed_state(self, x: Tensor, gains: Tensor | None) -> Tensor:
        """The standardised features, and what the grid holds for them in `embed_time`'s windows."""
        assert gains is not None
        levels, weights = gains.view(-1, 2, SLOTS).unbind(1)
        values = lookup(x, levels, self.axes, self.table) * weights.unsqueeze(-1)
        return torch.cat([torch.addcmul(self.offset, x, self.slope), values.flatten(1)], 1)

    def _layer_weights(self) -> list[Tensor]:
        """Each layer's weight and bias in turn."""
        return [getattr(layer, name) for layer in self.layers for name in ("weight", "bias")]

    def _through_layers(self, h: Tensor) -> Tensor:
        fused = through_stack(h, self._layer_weights()) if all(map(is_plain, self.layers)) else None
        return super()._through_layers(h) if fused is None else fused
