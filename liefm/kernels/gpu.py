"""Launches Triton kernels. Triton is imported when the first one is needed."""

import linecache
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor

from liefm.codegen.program import Pass
from liefm.codegen.triton import Pattern, Tuning, Variant, source
from liefm.formulas.scalar import DOUBLE, SINGLE

tuning = Tuning()


def jit(name: str, text: str) -> Any:
    """The Triton function `name` that `text` defines."""
    try:
        import triton
    except ImportError as error:
        raise ImportError("liefm needs Triton for GPU tensors: pip install triton") from error
    # Triton reads a kernel's source through `inspect`, which looks in this cache.
    path = f"<liefm {name} {hash(text):x}>"
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    scope: dict[str, Any] = {"__name__": __name__, "tl": triton.language}
    exec(compile(text, path, "exec", dont_inherit=True), scope)
    return triton.jit(scope[name])


def on_device_of(tensor: Tensor) -> AbstractContextManager[Any]:
    """Triton launches on the current device, whatever its arguments are on."""
    return torch.cuda.device(tensor.get_device()) if tensor.is_cuda else nullcontext()


@cache
def _kernel(
    step: Pass, double: bool, patterns: bytes, rank: int, wide: bool, tuning: Tuning
) -> Any:
    precision = DOUBLE if double else SINGLE
    variant = Variant(step, precision, tuple(map(Pattern, patterns)), rank, wide, tuning)
    return jit(step.symbol, source(variant))


def launch(
    step: Pass,
    double: bool,
    operands: Sequence[Any],
    outputs: Sequence[Tensor | None],
    patterns: bytes,
    rank: int,
    integers: Sequence[int],
) -> None:
    """Queues one kernel on the operands' device and its current stream. The caller is C++."""
    count, block = integers[0], tuning.block
    kernel = _kernel(step, double, patterns, rank, count + block >= 2**31, tuning)
    written = [output for output in outputs if output is not None]
    with on_device_of(written[0]):
        kernel[((count + block - 1) // block,)](
            *operands,
            *written,
            *integers,
            block,
            **({"num_warps": tuning.warps} if torch.version.hip else tuning.options()),
        )
