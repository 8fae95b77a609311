"""What a job needs of memory."""

import os
from pathlib import Path

import torch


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
