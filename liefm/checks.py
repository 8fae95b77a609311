"""Checks of arguments. Each error names the call, the argument and what was given."""

import os
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path

import torch
from torch import Tensor

HALVES = (torch.float16, torch.bfloat16)
FLOATS = (torch.float32, torch.float64, *HALVES)


def describe(shape: Sequence[int]) -> str:
    return f"({', '.join(['...', *map(str, shape)])})"


def check_tensor(call: str, name: str, x: object, shape: tuple[int, ...]) -> Tensor:
    """Raises unless x is a dense floating-point tensor whose last dimensions are `shape`."""
    if not isinstance(x, Tensor):
        raise TypeError(f"{call}: {name} must be a torch.Tensor, got {type(x).__name__}")
    if x.dtype not in FLOATS:
        raise TypeError(
            f"{call}: {name} must be float16, bfloat16, float32 or float64, got {x.dtype}"
        )
    if x.layout != torch.strided or x.is_nested:
        raise TypeError(f"{call}: {name} must be a dense tensor, got a sparse or nested one")
    if x.dim() < len(shape) or tuple(x.shape[x.dim() - len(shape) :]) != shape:
        raise ValueError(f"{call}: {name} must have shape {describe(shape)}, got {tuple(x.shape)}")
    return x


def check_count(call: str, name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(
            f"{call}: {name} must be a whole number of at least {least}, got {value!r}"
        )
    return int(value)


def check_choice(call: str, name: str, value: object, choices: tuple[str | None, ...]) -> None:
    if value not in choices:
        listed = ", ".join(f'"{c}"' for c in choices if c)
        raise ValueError(f"{call}: {name} must be one of {listed}, got {value!r}")


def _host_memory() -> int:
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = Path("/sys/fs/cgroup/memory.max")  # a container's, which may read "max"
    text = limit.read_text().strip() if limit.exists() else ""
    return min(total, int(text)) if text.isdigit() else total


def require_memory(call: str, size: int, device: torch.device, advice: str) -> None:
    if size < 2**26 or device.type not in ("cpu", "cuda"):
        return
    total = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else _host_memory()
    if size > total:
        raise MemoryError(
            f"{call}: needs {size / 1e9:,.1f} GB, and {device} has {total / 1e9:,.1f}. {advice}"
        )
