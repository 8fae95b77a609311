"""Compiles C++ that is not an op's body, for the instruction set in use, and calls it by ctypes."""

import ctypes
from functools import cache

import torch
from torch import Tensor, nn

from liefm.codegen.program import PASSES
from liefm.kernels import backend, jit, launch, private

parallel_for = ctypes.CDLL(torch._C.__file__).torch_parallel_for
(_MODES,) = private.find_all("overrides._get_current_function_mode_stack")


class _InstructionSet(ctypes.Structure):
    """The start of the struct in csrc/kernel.h."""

    _fields_ = (("vector_bytes", ctypes.c_int), ("flags", ctypes.c_char_p))


@cache
def _library(source: str, instruction_set: str) -> ctypes.CDLL | None:
    if (addresses := launch.kernel_of(PASSES["so3_exp"]).version(False)) is None:
        return None
    flags = _InstructionSet.from_address(addresses[1]).flags.decode()
    return jit.compile_library(source, instruction_set, flags)


def library(source: str) -> ctypes.CDLL | None:
    """None if the back end is not C++ or, after one warning, if there is no compiler."""
    return _library(source, backend.current())


def _has_memory(x: Tensor) -> bool:
    """`is_grads_batched` hands a backward pass tensors that have none."""
    try:
        return type(x) in (Tensor, nn.Parameter) and (x.data_ptr() != 0 or not x.numel())
    except RuntimeError:
        return False


def unwatched(*tensors: Tensor) -> bool:
    """Whether a kernel may read these tensors' memory behind torch's back: they are ordinary, and
    no compiler, transform or mode has to see the operation. A default device is no such mode."""
    if torch.compiler.is_compiling() or private.transforming():
        return False
    _, dispatch_modes, function_modes, tracing = private.questions
    if function_modes() and not (
        _MODES and all(type(m).__name__ == "DeviceContext" for m in _MODES())
    ):
        return False
    return not (dispatch_modes() or tracing()) and all(map(_has_memory, tensors))
