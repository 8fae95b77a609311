from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

def connect(
    torch: ModuleType,
    empty_strided_cpu: Callable[..., Any],
    parallel_for_address: int,
    launch_triton: Callable[..., None],
    /,
) -> None: ...
def instruction_sets() -> list[str]: ...
def choose(index: int, /) -> None: ...

class Kernel:
    """Both calls give NotImplemented for operands that need converting, or that are wrong."""

    def __init__(
        self,
        symbol: str,
        inputs: Sequence[Sequence[int]],
        outputs: Sequence[Sequence[int]],
        backward: bool,
        gives_mask: bool,
        /,
    ) -> None: ...
    def attempt(self, operands: tuple[Any, ...], /) -> Any:
        """The result, or None if autograd must record the call."""
    def run(self, operands: tuple[Any, ...], wanted: int, checked: bool, /) -> Any: ...
