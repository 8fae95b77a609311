"""Memory for large CPU results. A fresh block costs more in page faults than most kernels do in
all, so the storages of recent results are kept, and one that nothing else holds is used again.

They are torch's own storages, so a result can be resized, shared and saved as any other tensor.
"""

import resource
import sys
import weakref
from functools import partial
from typing import Any

import torch
from torch import Tensor

from liefm.kernels import private

CAPACITY, MOST_BLOCKS = 256 << 20, 32


class _Block:
    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.storage, self.size = storage, storage.nbytes()
        self.watcher: Any = None

    def is_intact(self) -> bool:
        """NumPy's hold on a storage makes it unresizable for good."""
        storage = self.storage
        return storage.nbytes() == self.size and storage.resizable() and not storage.is_shared()

    def is_free(self) -> bool:
        """The two references are this block's and the argument's."""
        return (
            sys.getrefcount(self.storage) == 2 and private.storage_users(self.storage._cdata) == 1
        )


# Oldest first. A thread claims a block by popping it, so no lock is needed, which a fork could leave held.
_blocks: dict[int, _Block] = {}


def _claim(size: int) -> _Block | None:
    for key, block in reversed(_blocks.copy().items()):
        claimed = block.size == size and block.is_free() and _blocks.pop(key, None) is block
        # It is checked again, as another thread may have used it and put it back meanwhile.
        if claimed and block.is_free() and block.is_intact():
            return block
    return None


def _make_room(size: int) -> None:
    for count, (key, block) in enumerate(reversed(_blocks.copy().items()), 1):
        size += block.size
        if size > CAPACITY or count >= MOST_BLOCKS:
            _blocks.pop(key, None)


def _drop_if_changed(key: int, reference: object) -> None:
    """A result that its user has grown must not outlive that use."""
    if (block := _blocks.get(key)) and not block.is_intact():
        _blocks.pop(key, None)


def empty(shape: tuple[int, ...], dtype: torch.dtype, size: int) -> Tensor:
    """A contiguous tensor of `size` bytes. The caller is C++."""
    allocate = partial(torch.empty, dtype=dtype, device="cpu")
    # Idle blocks would count against a limit on the address space, in anyone's allocations.
    if (
        not private.storage_users
        or resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
    ):
        _blocks.clear()
        return allocate(shape)
    if block := _claim(size):
        result = allocate(0).set_(block.storage, 0, shape)  # type: ignore[call-overload]
    else:
        _make_room(size * (size <= CAPACITY // 2))
        try:
            result = allocate(shape)
        except RuntimeError:
            _blocks.clear()
            result = allocate(shape)
        if size > CAPACITY // 2:
            return result
        block = _Block(result.untyped_storage())
    block.watcher = weakref.ref(result, partial(_drop_if_changed, id(block)))
    _blocks[id(block)] = block
    return result
