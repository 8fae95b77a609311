"""This process's place among those that `torchrun` started."""

import atexit
import os
from collections.abc import Callable, Iterator

import torch
import torch.distributed as dist
from torch import Tensor


def join(device: torch.device) -> tuple[int, int]:
    """(rank, number of processes). Under `torchrun` it starts the process group if none is up."""
    if not dist.is_available():
        return 0, 1
    if not dist.is_initialized():
        if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "MASTER_ADDR" not in os.environ:
            return 0, 1
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(_leave)
    return dist.get_rank(), dist.get_world_size()


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def gathered(
    draw: Callable[[int, int], Tensor], total: int, size: int, device: torch.device
) -> Iterator[Tensor]:
    """`draw(start, stop)` over all indices, with the processes taking turns at chunks of `size`.

    Every process must run it to its end. Rank 0 gets all the chunks, in order, and the others none.
    """
    rank, world = join(device)
    for first in range(0, total, world * size):
        start = min(first + rank * size, total)
        chunks = [draw(start, min(start + size, total)).cpu()] * world
        if world > 1:
            dist.gather_object(chunks[rank], None if rank else chunks)
        yield from (chunk for chunk in chunks if len(chunk) and not rank)
