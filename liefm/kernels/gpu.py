"""Launches Triton kernels. Triton is imported when the first one is needed."""

import linecache
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor

from liefm.codegen.program import Pass
from liefm.codegen.triton import Pattern, Tuning, Variant, source
from liefm.formulas.scalar import DOUBLE, SINGLE

tuning = Tuning()
_NARROW = 2**31 - 2**16  # the most elements whose blocks 32 bits can count


def jit(name: str, text: str) -> Any:
    """The Triton function `name` that `text` defines.

    Triton would compile anew for an integer that is 1 or a multiple of 16. It does not for a
    parameter that is annotated as `tl.int32` or `tl.int64`.
    """
    try:
        import triton
    except ImportError as error:
        raise ImportError("liefm needs Triton for GPU tensors: pip install triton") from error
    # Triton reads a kernel's source through `inspect`, which looks in this cache.
    path = f"<liefm {name} {hash(text):x}>"
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    scope: dict[str, Any] = {"__name__": __name__, "tl": triton.language}
    exec(compile(text, path, "exec", dont_inherit=True), scope)
    annotations = scope[name].__annotations__.items()
    sizes = [x for x, kind in annotations if str(kind) in ("int32", "int64")]
    return triton.jit(scope[name], do_not_specialize=sizes)


def on_device_of(tensor: Tensor) -> AbstractContextManager[Any]:
    """Triton launches on the current device, whatever its arguments are on."""
    return torch.cuda.device(tensor.get_device()) if tensor.is_cuda else nullcontext()


def supported(options: dict[str, Any]) -> dict[str, Any]:
    """AMD's compiler has no limit on registers."""
    return {k: x for k, x in options.items() if not (torch.version.hip and k == "maxnreg")}


def _shortcut(compiled: Any, device: int) -> Callable[..., bool]:
    """A function of the count and the arguments that launches this binary, or else gives False.

    Triton's own call works out again which binary to use, which takes longer than all else.
    """
    from triton import knobs
    from triton.runtime import driver

    run, function, metadata = compiled.run, compiled.function, compiled.packed_metadata
    device_now, stream_of = driver.active.get_current_device, driver.active.get_current_stream
    hooks, made_for, block = knobs.runtime, tuning, tuning.block

    def launch(count: int, *arguments: Any) -> bool:
        profiling = getattr(hooks.launch_enter_hook, "calls", hooks.launch_enter_hook)
        if profiling or tuning is not made_for or count > _NARROW or device_now() != device:
            return False
        blocks, stream = (count + block - 1) // block, stream_of(device)
        run(blocks, 1, 1, stream, function, metadata, None, None, None, *arguments, block)
        return True

    return launch


@cache
def _kernel(
    step: Pass, double: bool, patterns: bytes, rank: int, wide: bool, tuning: Tuning
) -> tuple[Any, dict[str, Any]]:
    precision = DOUBLE if double else SINGLE
    variant = Variant(step, precision, tuple(map(Pattern, patterns)), rank, wide, tuning)
    return jit(step.symbol, source(variant)), supported(variant.options())


def launch(
    step: Pass,
    double: bool,
    patterns: bytes,
    rank: int,
    device: int,
    count: int,
    arguments: list[Any],
) -> Callable[..., bool] | None:
    """Queues one kernel on the operands' device and its current stream.

    The caller is C++, which keeps the result for later calls that need the same binary.
    """
    block, wide = tuning.block, count > _NARROW
    function, options = _kernel(step, double, patterns, rank, wide, tuning)
    with on_device_of(next(x for x in arguments if isinstance(x, Tensor))):
        compiled = function[((count + block - 1) // block,)](*arguments, block, **options)
        # The interpreter has no binary.
        return _shortcut(compiled, device) if compiled and not wide else None
