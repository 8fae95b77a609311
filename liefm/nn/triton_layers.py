"""Triton kernels for networks: one fused layer, sinusoids, and a narrow network's whole trajectory.

Only imported when a GPU tensor arrives.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

from liefm.kernels.gpu import on_device_of

# Tiles small enough for the 99 KB of shared memory that every card from Ampere on has.
DENSE_TILES = {
    torch.float16: {"ROWS": 128, "COLUMNS": 128, "DEPTH": 64, "num_warps": 8, "num_stages": 3},
    torch.float32: {"ROWS": 64, "COLUMNS": 64, "DEPTH": 32, "num_warps": 4, "num_stages": 3},
}
WAVE_TILES = {"ROWS": 32, "COLUMNS": 64, "num_warps": 4}
# Any wider, and a trajectory's activations spill out of registers.
TRAJECTORY_WIDTHS = {torch.float16: 128, torch.float32: 64}
STATE = 16  # the least that `tl.dot` takes


def dot_precision() -> str:
    """Three tf32 products give float32 accuracy on tensor cores. AMD cards have no such mode."""
    return "ieee" if torch.version.hip else "tf32x3"


@triton.jit
def _silu(x):  # type: ignore[no-untyped-def]
    return x / (1.0 + tl.exp(-x))


@triton.jit(do_not_specialize=["rows"])
def dense_kernel(  # type: ignore[no-untyped-def]
    x,
    weight,
    bias,
    y,
    rows,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    ACTIVATE: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    # Neighbouring programs share rows of x, and all of them find the weights in L2.
    across: tl.constexpr = (OUTPUTS + COLUMNS - 1) // COLUMNS
    row = tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)
    column = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for start in range(0, INPUTS, DEPTH):
        k = start + tl.arange(0, DEPTH)
        a = tl.load(x + row[:, None] * INPUTS + k, (row[:, None] < rows) & (k < INPUTS), 0.0)
        inside = (column < OUTPUTS) & (k[:, None] < INPUTS)
        b = tl.load(weight + column * INPUTS + k[:, None], inside, 0.0)
        total = tl.dot(a, b, total, input_precision=PRECISION)
    total += tl.load(bias + column, column < OUTPUTS, 0.0)
    if ACTIVATE:
        total = _silu(total)
    tl.store(y + row[:, None] * OUTPUTS + column, total, (row[:, None] < rows) & (column < OUTPUTS))


def dense_settings(weight: Tensor, activate: bool) -> dict[str, Any]:
    (outputs, inputs), tiles = weight.shape, DENSE_TILES[weight.dtype]
    return tiles | {
        "INPUTS": inputs,
        "OUTPUTS": outputs,
        "ACTIVATE": activate,
        "PRECISION": dot_precision(),
        "COLUMNS": max(16, min(tiles["COLUMNS"], triton.next_power_of_2(outputs))),
        "DEPTH": max(16, min(tiles["DEPTH"], triton.next_power_of_2(inputs))),
    }


def dense(x: Tensor, weight: Tensor, bias: Tensor, activate: bool) -> Tensor:
    """Hidden activations have the weights' dtype, and the last layer's result is float32."""
    y = x.new_empty(len(x), len(weight), dtype=weight.dtype if activate else torch.float32)
    settings = dense_settings(weight, activate)
    programs = triton.cdiv(len(x), settings["ROWS"]) * triton.cdiv(len(weight), settings["COLUMNS"])
    # A cast inside the kernel's loop would pass x through registers. On sm_90, Triton 3.6 then
    # overwrites them while a matrix product is still reading them (Triton issue 9433).
    x = x.to(weight.dtype).contiguous()
    with on_device_of(x):
        dense_kernel[(programs,)](x, weight, bias, y, len(x), **settings)
    return y


@triton.jit(do_not_specialize=["rows"])
def waves_kernel(  # type: ignore[no-untyped-def]
    x,
    slopes,
    waves,
    phases,
    gains,
    y,
    rows,
    FEATURES: tl.constexpr,
    OUTPUTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """`FourierMLP.embed_state`. The angles are summed in float32, as tf32 would lose the phase."""
    across: tl.constexpr = (OUTPUTS + COLUMNS - 1) // COLUMNS
    row = (tl.program_id(0) // across).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    live, slow = row < rows, column < FEATURES
    fast = (column >= FEATURES) & (column < OUTPUTS)
    own = tl.load(x + row * FEATURES + column, live & slow, 0.0) * tl.load(
        slopes + column, slow, 0.0
    )
    angle = own + tl.load(phases + column, column < OUTPUTS, 0.0)
    for f in range(FEATURES):
        wave = tl.load(waves + f * (OUTPUTS - FEATURES) + column - FEATURES, fast, 0.0)
        angle += tl.load(x + row * FEATURES + f, live, 0.0) * wave
    # `tl.sin` has a slow branch for huge angles, which keeps a table on each thread's stack.
    turns = tl.floor(angle * 0.3183098861837907 + 0.5)
    r = (angle - turns * 3.140625 - turns * 9.67502593994140625e-4) - turns * 1.509957990978376e-7
    q = r * r
    series = 1 - q / 6 * (1 - q / 20 * (1 - q / 42 * (1 - q / 72 * (1 - q / 110))))
    sine = tl.where(turns.to(tl.int32) % 2 == 0, r, -r) * series
    gain = tl.load(gains + column, column < OUTPUTS, 0.0)
    tl.store(y + row * OUTPUTS + column, sine * gain, live & (column < OUTPUTS))


def waves(x: Tensor, tables: list[Tensor], dtype: torch.dtype) -> Tensor:
    """`tables` are the kernel's arguments from `slopes` to `gains`."""
    y, tiles = x.new_empty(len(x), len(tables[-1]), dtype=dtype), WAVE_TILES
    programs = triton.cdiv(len(x), tiles["ROWS"]) * triton.cdiv(y.shape[1], tiles["COLUMNS"])
    with on_device_of(x):
        waves_kernel[(programs,)](
            x.contiguous(), *tables, y, len(x), x.shape[1], y.shape[1], **tiles
        )
    return y


@triton.jit
def later_layers(  # type: ignore[no-untyped-def]
    z, hidden, biases, last, WIDTH: tl.constexpr, LAYERS: tl.constexpr, PRECISION: tl.constexpr
):
    """[rows, 16] outputs, from the first layer's sums and the tables of `later_tables`."""
    s, w = tl.arange(0, 16), tl.arange(0, WIDTH)
    h = _silu(z).to(hidden.dtype.element_ty)
    for layer in range(LAYERS):
        weight = tl.load(hidden + layer * WIDTH * WIDTH + w * WIDTH + w[:, None])
        z = tl.dot(h, weight, input_precision=PRECISION)
        h = _silu(z + tl.load(biases + layer * WIDTH + w)).to(hidden.dtype.element_ty)
    v = tl.dot(h, tl.load(last + s * WIDTH + w[:, None]), input_precision=PRECISION)
    return v + tl.load(biases + LAYERS * WIDTH + s)


def padded(x: Tensor, *shape: int) -> Tensor:
    """Zeros change nothing, as SiLU is 0 at 0."""
    pads = [
        n
        for size, have in zip(reversed(shape), reversed(x.shape), strict=False)
        for n in (0, size - have)
    ]
    return functional.pad(x, pads).contiguous()


def trajectory_width(width: int) -> int:
    return max(16, triton.next_power_of_2(width))


def later_tables(layers: Sequence[Any], width: int) -> list[Tensor]:
    """The hidden weights, all the biases and the last weights, of the layers after the first."""
    *middle, last = layers
    return [
        # A network of two layers has no hidden weights, but the kernel needs their dtype.
        torch.stack([padded(layer.weight, width, width) for layer in middle or [last]]),
        torch.cat([*(padded(layer.bias, width) for layer in middle), padded(last.bias, STATE)]),
        padded(last.weight, STATE, width),
    ]


@triton.jit(do_not_specialize=["rows", "stages"])
def trajectory_kernel(  # type: ignore[no-untyped-def]
    states,
    first,
    stage_biases,
    hidden,
    biases,
    last,
    lengths,
    rows,
    stages,
    FEATURES: tl.constexpr,
    WIDTH: tl.constexpr,
    LAYERS: tl.constexpr,
    PER_STEP: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
):
    """Each stage sets `probe = x + length * network(probe)`, and a step's last also moves x."""
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    s, w = tl.arange(0, 16), tl.arange(0, WIDTH)
    live = (row < rows) & (s < FEATURES)
    x = tl.load(states + row * FEATURES + s, live, 0.0)
    probe = x
    stage = 0
    while stage < stages:  # Triton 3.6's interpreter cannot take a variable range
        h = tl.dot(probe, tl.load(first + w * 16 + s[:, None]), input_precision=PRECISION)
        h += tl.load(stage_biases + stage * WIDTH + w)
        v = later_layers(h, hidden, biases, last, WIDTH, LAYERS, PRECISION)
        probe = x + tl.load(lengths + stage) * v
        x = tl.where(stage % PER_STEP == PER_STEP - 1, probe, x)
        stage += 1
    tl.store(states + row * FEATURES + s, x, live)


def trajectory_settings(
    features: int, width: int, layers: int, dtype: torch.dtype
) -> dict[str, Any]:
    return {
        "FEATURES": features,
        "WIDTH": width,
        "LAYERS": layers,
        "PRECISION": dot_precision(),
        "ROWS": 64 if dtype == torch.float16 else 32,
        "num_warps": 8,
        "num_stages": 1,
    }


def trajectory(x: Tensor, tables: list[Tensor], settings: dict[str, Any]) -> Tensor:
    """`tables` are the kernel's arguments from `first` to `lengths`."""
    states = x.clone(memory_format=torch.contiguous_format)
    with on_device_of(x):
        grid = (triton.cdiv(len(x), settings["ROWS"]),)
        trajectory_kernel[grid](states, *tables, len(x), len(tables[-1]), **settings)
    return states
