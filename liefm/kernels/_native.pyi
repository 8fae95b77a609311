from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

def connect(
    torch: ModuleType,
    indexed_type: type,
    empty_strided_cpu: Callable[..., Any] | None,
    empty_large: Callable[..., Any],
    questions: tuple[Callable[[], Any], ...],
    switches: tuple[tuple[ModuleType, str, object], ...],
    parallel_for_address: int,
    launch_triton: Callable[..., Any],
    compile_body: Callable[..., int],
    /,
) -> None: ...
def connect_gpu(
    empty_strided: Callable[..., Any], current_device: Callable[[], int], dlpack_type: int, /
) -> None: ...
def instruction_sets() -> list[str]: ...
def choose(index: int, /) -> None: ...
def sweep(
    body: tuple[int, int] | None,
    mode: int,
    operands: tuple[Any, ...],
    rows: int,
    nodes: int,
    length: int,
    order: Sequence[int],
    parents: Sequence[int],
    identity: Sequence[float],
    /,
) -> None: ...

class Signature:
    def __init__(
        self,
        inputs: Sequence[Sequence[int]],
        outputs: Sequence[Sequence[int]],
        wanted: Sequence[bool],
        principals: Sequence[int],
        backward: bool,
        gives_mask: bool,
        /,
    ) -> None: ...

class Kernel:
    """Both calls give NotImplemented for operands that need converting, or that are wrong."""

    def __init__(self, step: object, prebuilt_symbol: str, signature: Signature, /) -> None: ...
    def attempt(self, operands: tuple[Any, ...], /) -> Any:
        """A user's call: the result, or None if autograd must record it."""
    def run(self, operands: tuple[Any, ...], checked: bool, /) -> Any:
        """As `attempt`, with half precision and float32 mixed. The operator skips the checks."""
    def version(self, is_double: bool, /) -> tuple[int, int] | None:
        """The addresses of the `Version` and the `InstructionSet` that run CPU tensors, if any do."""
