"""Standard normal numbers that depend on a seed and a sample's index, and on nothing else."""

import numpy as np
import torch
from torch import Tensor

from liefm.checks import check_count
from liefm.nn.dense import uses_triton


def checked_seed(call: str, seed: int | None) -> int:
    """With no seed, one number is drawn from the global generator, as any sampler would."""
    seed = int(torch.randint(2**62, (), device="cpu")) if seed is None else seed
    return check_count(call, "seed", seed, 0) % 2**128


def normal_rows(
    seed: int, start: int, count: int, width: int, device: torch.device | None = None
) -> Tensor:
    """Rows `start` to `start + count` of the seed's endless (rows, width) float32 table.

    They are drawn on `device` if Triton runs there, and otherwise on the CPU.
    """
    if device is not None and device.type in ("cpu", "cuda") and uses_triton(device):
        from liefm.flows.sample import triton_normals

        return triton_normals.normal_rows(seed, start, count, width, device)
    # Philox is a counter-based generator, whose raw stream NumPy promises never to change.
    blocks = -(-width // 8)
    words = np.random.Philox(key=seed, counter=start * blocks).random_raw(4 * blocks * count)
    halves = torch.from_numpy(words.view(np.int32)).view(count, 8 * blocks)[:, :width]
    # 31 bits choose the tail's probability and one its side, so both tails are fine-grained.
    tail = ((halves & 0x7FFFFFFF).float() + 0.5) * 2.0**-32
    return torch.special.ndtri(tail.clamp_(max=0.5 - 2.0**-25)).copysign_(halves)
