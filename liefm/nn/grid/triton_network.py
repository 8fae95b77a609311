"""A grid network as a Triton function, for a kernel that solves a flow to call."""

import triton
import triton.language as tl

from liefm.nn.grid.triton_lookup import CHANNELS, SLOTS, axes_of, read_cells
from liefm.nn.triton_layers import later_layers


@triton.jit
def network(  # type: ignore[no-untyped-def]
    features,
    stage,
    tables,
    mask,
    LEVELS: tl.constexpr,
    FEATURES: tl.constexpr,
    WIDTH: tl.constexpr,
    LAYERS: tl.constexpr,
    PRECISION: tl.constexpr,
):
    """[rows, 16] outputs, from a tuple of [rows] features. The first layer is in float32."""
    axes, table, offset, slope, windows, of_features, of_grid, stage_biases = tables[:8]
    window, unit = windows + stage * 2 * SLOTS + tl.arange(0, SLOTS)[None, :], tl.arange(0, WIDTH)
    level, own = axes_of(axes, tl.load(window), LEVELS, FEATURES)
    origin = own + 3 * FEATURES
    x, y, z = tl.load(origin), tl.load(origin + 1), tl.load(origin + 2)
    h = tl.load(stage_biases + stage * WIDTH + unit)[None, :]
    for f in tl.static_range(FEATURES):
        feature = features[f][:, None]
        x = x + feature * tl.load(own + 3 * f)
        y = y + feature * tl.load(own + 3 * f + 1)
        z = z + feature * tl.load(own + 3 * f + 2)
        standard = feature * tl.load(slope + f) + tl.load(offset + f)
        h = h + standard * tl.load(of_features + unit * FEATURES + f)[None, :]
    values = read_cells(table, x, y, z, level, mask) * tl.load(window + SLOTS)[:, :, None]
    inputs = tl.arange(0, SLOTS * CHANNELS)[:, None]
    weights = tl.load(of_grid + unit * (SLOTS * CHANNELS) + inputs)
    values = tl.reshape(values, [x.shape[0], SLOTS * CHANNELS])
    h = tl.dot(values, weights, h, input_precision=PRECISION)
    return later_layers(h, tables[8], tables[9], tables[10], WIDTH, LAYERS, PRECISION)
