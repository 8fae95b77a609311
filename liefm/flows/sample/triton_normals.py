"""The numbers of `normals.py`, drawn on a GPU. Only imported when a GPU tensor arrives."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from liefm.kernels.gpu import on_device_of

SETTINGS = {"BLOCK": 128, "num_warps": 4}


@triton.jit
def _normal(bits):  # type: ignore[no-untyped-def]
    """The quantile is by Wichura's rational functions for single precision (AS 241)."""
    bits = bits.to(tl.uint32).to(tl.int32, bitcast=True)
    tail = tl.minimum(((bits & 0x7FFFFFFF).to(tl.float32) + 0.5) * 2.0**-32, 0.5 - 2.0**-25)
    q = 0.5 - tail
    r = 0.180625 - q * q
    near = q * (((59.109374720 * r + 159.29113202) * r + 50.434271938) * r + 3.3871327179)
    near = near / (((67.187563600 * r + 78.757757664) * r + 17.895169469) * r + 1.0)
    r = tl.sqrt(-tl.log(tail)) - 1.6
    far = ((0.17023821103 * r + 1.3067284816) * r + 2.7568153900) * r + 1.4234372777
    far = far / ((0.12021132975 * r + 0.73700164250) * r + 1.0)
    size = tl.where(q <= 0.425, near, far)
    return tl.where(bits < 0, -size, size)


@triton.jit
def eight_normals(index, key):  # type: ignore[no-untyped-def]
    """Those of NumPy's Philox blocks at these 64-bit indices. `key` is of `key_of`."""
    counter = (index + 1).to(tl.uint64, bitcast=True)
    zero = tl.zeros_like(counter)
    low, high = zero + tl.load(key).to(tl.uint64, bitcast=True), tl.load(key + 1)
    high = zero + high.to(tl.uint64, bitcast=True)
    a, b, c, d = tl.philox_impl(counter, zero, zero, zero, low, high)
    return (
        _normal(a),
        _normal(a >> 32),
        _normal(b),
        _normal(b >> 32),
        _normal(c),
        _normal(c >> 32),
        _normal(d),
        _normal(d >> 32),
    )


@triton.jit(do_not_specialize=["start", "count"])
def normals_kernel(  # type: ignore[no-untyped-def]
    z,
    key,
    start: tl.int64,
    count: tl.int64,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    blocks: tl.constexpr = (WIDTH + 7) // 8
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    row, column = index // blocks, index % blocks * 8
    normals = eight_normals(tl.cast(start, tl.int64) * blocks + index, key)
    for k in tl.static_range(8):
        tl.store(z + row * WIDTH + column + k, normals[k], (row < count) & (column + k < WIDTH))


def key_of(seed: int, device: torch.device) -> Tensor:
    """A 128-bit seed's two words, as signed integers."""
    words = [((seed >> shift) + 2**63) % 2**64 - 2**63 for shift in (0, 64)]
    return torch.tensor(words, device="cpu").to(device, non_blocking=True)


def normal_rows(seed: int, start: int, count: int, width: int, device: torch.device) -> Tensor:
    z = torch.empty(count, width, dtype=torch.float32, device=device)
    programs = triton.cdiv(count * triton.cdiv(width, 8), SETTINGS["BLOCK"])
    with on_device_of(z):
        normals_kernel[(programs,)](z, key_of(seed, device), start, count, width, **SETTINGS)
    return z
