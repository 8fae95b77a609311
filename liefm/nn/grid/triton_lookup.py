"""The grid's lookup and its gradients in Triton. Only imported when a GPU tensor arrives.

Places and weights are [rows, slots] tiles, and values [rows, slots, channels].
"""

from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from liefm.kernels.gpu import on_device_of, supported
from liefm.nn.grid import lookup

SETTINGS = {"ROWS": 32, "num_warps": 4, "maxnreg": 128}
SLOTS, CHANNELS = tl.constexpr(lookup.SLOTS), tl.constexpr(lookup.CHANNELS)
_FARTHEST = tl.constexpr(lookup.FARTHEST)
_PRIME_Y, _PRIME_Z, _PRIME_LEVEL = map(tl.constexpr, lookup.PRIMES)


@triton.jit
def _side(place, FAR: tl.constexpr):  # type: ignore[no-untyped-def]
    """Along one axis: a cell's near or far corner, its weight, and that weight's derivative."""
    place = tl.minimum(tl.maximum(place, -_FARTHEST), _FARTHEST)
    low = tl.floor(place)
    f = place - low
    share, slope = f * f * (3.0 - 2.0 * f), 6.0 * f * (1.0 - f)
    if not FAR:
        share, slope = 1.0 - share, -slope
    return (low.to(tl.int32) + FAR).to(tl.uint32, bitcast=True), share, slope


@triton.jit
def _corner(x, y, z, level, mask, CORNER: tl.constexpr):  # type: ignore[no-untyped-def]
    """Where a corner's row lies in the table, its weight, and that weight's gradient."""
    i, a, da = _side(x, CORNER % 2)
    j, b, db = _side(y, CORNER // 2 % 2)
    k, c, dc = _side(z, CORNER // 4)
    mixed = j * _PRIME_Y ^ k * _PRIME_Z ^ level.to(tl.uint32, bitcast=True) * _PRIME_LEVEL
    row = ((i - CORNER % 2 + mixed).to(tl.int32, bitcast=True) & mask) + CORNER % 2
    offsets = row[:, :, None] * CHANNELS + tl.arange(0, CHANNELS)[None, None, :]
    return offsets, a * b * c, da * b * c, a * db * c, a * b * dc


@triton.jit
def read_cells(table, x, y, z, level, mask):  # type: ignore[no-untyped-def]
    values = tl.zeros([x.shape[0], SLOTS, CHANNELS], tl.float32)
    for corner in tl.static_range(8):
        offsets, weight, _, _, _ = _corner(x, y, z, level, mask, corner)
        values += weight[:, :, None] * tl.load(table + offsets)
    return values


@triton.jit
def axes_of(axes, number, LEVELS: tl.constexpr, FEATURES: tl.constexpr):  # type: ignore[no-untyped-def]
    """The level of that number, which may be NaN, and where its axes lie."""
    level = tl.where((number >= 0) & (number < LEVELS), number, 0.0).to(tl.int32)
    return level, axes + level * (3 * FEATURES + 3)


@triton.jit
def _places(  # type: ignore[no-untyped-def]
    points, levels, axes, row, live, apart, LEVELS: tl.constexpr, FEATURES: tl.constexpr
):
    number = tl.load(levels + row * apart + tl.arange(0, SLOTS)[None, :], live, 0.0)
    level, own = axes_of(axes, number, LEVELS, FEATURES)
    origin = own + 3 * FEATURES
    x, y, z = tl.load(origin), tl.load(origin + 1), tl.load(origin + 2)
    for f in range(FEATURES):
        feature = tl.load(points + row * FEATURES + f, live, 0.0)
        x += feature * tl.load(own + 3 * f)
        y += feature * tl.load(own + 3 * f + 1)
        z += feature * tl.load(own + 3 * f + 2)
    return x, y, z, level, own


@triton.jit
def _value_offsets(row):  # type: ignore[no-untyped-def]
    slot = row * SLOTS + tl.arange(0, SLOTS)[None, :]
    return slot[:, :, None] * CHANNELS + tl.arange(0, CHANNELS)[None, None, :]


@triton.jit(do_not_specialize=["count", "apart"])
def look_up_kernel(  # type: ignore[no-untyped-def]
    points,
    levels,
    axes,
    table,
    values,
    count,
    apart,
    mask,
    LEVELS: tl.constexpr,
    FEATURES: tl.constexpr,
    ROWS: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    live = row < count
    x, y, z, level, _ = _places(points, levels, axes, row, live, apart, LEVELS, FEATURES)
    found = read_cells(table, x, y, z, level, mask)
    tl.store(values + _value_offsets(row), found, live[:, :, None])


@triton.jit(do_not_specialize=["count", "apart"])
def look_back_kernel(  # type: ignore[no-untyped-def]
    points,
    levels,
    axes,
    table,
    cotangents,
    of_table,
    of_points,
    count,
    apart,
    mask,
    LEVELS: tl.constexpr,
    FEATURES: tl.constexpr,
    ROWS: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    live = row < count
    x, y, z, level, own = _places(points, levels, axes, row, live, apart, LEVELS, FEATURES)
    g = tl.load(cotangents + _value_offsets(row), live[:, :, None], 0.0)
    gx, gy, gz = tl.zeros_like(x), tl.zeros_like(x), tl.zeros_like(x)
    for corner in tl.static_range(8):
        offsets, weight, dx, dy, dz = _corner(x, y, z, level, mask, corner)
        if of_table is not None:
            tl.atomic_add(of_table + offsets, weight[:, :, None] * g, live[:, :, None], "relaxed")
        if of_points is not None:
            along = tl.sum(g * tl.load(table + offsets), 2)
            gx, gy, gz = gx + along * dx, gy + along * dy, gz + along * dz
    if of_points is not None:
        for f in range(FEATURES):
            at = own + 3 * f
            parts = gx * tl.load(at) + gy * tl.load(at + 1) + gz * tl.load(at + 2)
            tl.store(of_points + row * FEATURES + f, tl.sum(parts, 1, keep_dims=True), live)


def _launch(kernel: Any, operands: Sequence[Tensor], *more: Tensor | None) -> None:
    x, levels, axes, table = operands
    sizes = (len(x), lookup.SLOTS * (len(levels) > 1), len(table) - 2, len(axes), x.shape[1])
    with on_device_of(x):
        kernel[(triton.cdiv(len(x), SETTINGS["ROWS"]),)](
            *operands, *more, *sizes, **supported(SETTINGS)
        )


def look_up(operands: Sequence[Tensor], values: Tensor) -> None:
    _launch(look_up_kernel, operands, values)


def look_back(
    operands: Sequence[Tensor], cotangents: Tensor, of_table: Tensor | None, of_x: Tensor | None
) -> None:
    _launch(look_back_kernel, operands, cotangents, of_table, of_x)
