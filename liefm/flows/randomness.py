"""Random numbers that repeat for a key, and leave the caller's global generators as they were."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def derived_seed(*key: int) -> int:
    """One seed for a tuple of numbers. Python's hash of integers is the same in every process."""
    return hash(key) % 2**63


@contextmanager
def seeded(device: torch.device, *key: int) -> Iterator[None]:
    """Seeds the global generators, which a user's dropout or law draws from, and then restores them."""
    seed = derived_seed(*key)
    module = None if device.type == "cpu" else getattr(torch, device.type, None)
    devices, kind = ([device], device.type) if module else ([], "cuda")
    with torch.random.fork_rng(devices, device_type=kind):
        torch.default_generator.manual_seed(seed)
        if module:
            module.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        yield
