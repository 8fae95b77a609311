"""Connects the compiled module to torch, and chooses what runs CPU tensors."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.utils.dlpack import DLDeviceType

from liefm.kernels import _native, gpu, jit, memory, private
from liefm.kernels.indexed import Indexed

_INDICES = {name: i for i, name in enumerate(_native.instruction_sets())}
_INDICES |= {"triton": -1, "torch": -2}
_current = ""


def instruction_sets() -> list[str]:
    """The instruction sets that this processor runs, fastest first."""
    return _native.instruction_sets()


def current() -> str:
    return _current


def _choose(name: str) -> None:
    global _current
    if name not in _INDICES:
        raise ValueError(f"no back end {name!r} on this machine: choose from {', '.join(_INDICES)}")
    _native.choose(_INDICES[name])
    _current = name


@contextmanager
def use(name: str) -> Iterator[None]:
    """Switches the whole process to an instruction set, to "torch" (the plain PyTorch path, on
    every device) or to "triton" (for CPU tensors too, which needs TRITON_INTERPRET=1)."""
    before = _current
    _choose(name)
    try:
        yield
    finally:
        _choose(before)


# A symbol lookup in torch's extension also searches the libraries that it has loaded.
_parallel_for = ctypes.CDLL(torch._C.__file__).torch_parallel_for
_native.connect(
    torch,
    Indexed,
    private.empty_strided_cpu,
    memory.empty,
    private.questions,
    private.switches,
    ctypes.cast(_parallel_for, ctypes.c_void_p).value or 0,
    gpu.launch,
    jit.compile_body,
)
if private.empty_strided_gpu and private.current_gpu:
    _native.connect_gpu(private.empty_strided_gpu, private.current_gpu, DLDeviceType.kDLCUDA)
_choose(os.environ.get("LIEFM_BACKEND") or instruction_sets()[0])
