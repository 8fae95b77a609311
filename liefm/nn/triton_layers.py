"""Triton kernels for networks: one fused layer, and a narrow network's whole trajectory.

Only imported when a GPU tensor arrives.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from liefm.kernels.gpu import on_device_of

# Tiles small enough for the 99 KB of shared memory that every card from Ampere on has.
DENSE_TILES = {
    torch.float16: {"ROWS": 128, "COLUMNS": 128, "DEPTH": 64, "num_warps": 8, "num_stages": 3},
    torch.float32: {"ROWS": 64, "COLUMNS": 64, "DEPTH": 32, "num_warps": 4, "num_stages": 3},
}
# Any wider, and a trajectory's activations spill out of registers.
TRAJECTORY_WIDTHS = {torch.float16: 128, torch.float32: 64}
STATE = 16  # the least that `tl.dot` takes


def dot_precision() -> str:
    """Three tf32 products give float32 accuracy on tensor cores. AMD cards have no such mode."""
    return "ieee" if torch.version.hip else "tf32x3"


@triton.jit
def _silu(x):  # type: ignore[no-untyped-def]
    return x / (1.0 + tl.exp(-x))


@triton.jit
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


@triton.jit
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
        h = _silu(h + tl.load(stage_biases + stage * WIDTH + w)).to(hidden.dtype.element_ty)
        for layer in range(LAYERS):
            weight = tl.load(hidden + layer * WIDTH * WIDTH + w * WIDTH + w[:, None])
            z = tl.dot(h, weight, input_precision=PRECISION)
            h = _silu(z + tl.load(biases + layer * WIDTH + w)).to(hidden.dtype.element_ty)
        v = tl.dot(h, tl.load(last + s * WIDTH + w[:, None]), input_precision=PRECISION)
        probe = x + tl.load(lengths + stage) * (v + tl.load(biases + LAYERS * WIDTH + s))
        x = tl.where(stage % PER_STEP == PER_STEP - 1, probe, x)
        stage += 1
    tl.store(states + row * FEATURES + s, x, live)


def trajectory_settings(
    features: int, width: int, layers: int, per_step: int, dtype: torch.dtype
) -> dict[str, Any]:
    return {
        "FEATURES": features,
        "WIDTH": width,
        "LAYERS": layers,
        "PER_STEP": per_step,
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
