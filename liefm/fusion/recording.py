"""Runs a function on one element, and records on a tape what it does to each entry."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from liefm.formulas.family import Shape
from liefm.formulas.scalar import Scalar
from liefm.fusion import closure
from liefm.fusion.operations import Operations, as_kernel, map_tensors, tensors_in
from liefm.fusion.shadows import Shadows, refusal

_READS = {"tolist", "numpy", "__array__", "__dlpack__", "data_ptr", "tensor", "new_tensor"}


class _Calls(TorchFunctionMode):
    """Puts stand-ins for outer tensors, and stops what would read values without an operation."""

    def __init__(self, function: Callable[..., Any], operations: Operations) -> None:
        super().__init__()
        self.function, self.operations, self.shadows = function, operations, operations.shadows
        self.outer: dict[int, tuple[Tensor, Tensor]] = {}
        self.live: list[Tensor] = []
        self.baked: list[Tensor] = []

    @cached_property
    def _paths(self) -> dict[int, closure.Path]:
        return {id(x): path for path, x, _ in closure.reachable(self.function)}

    def stand_in_for(self, x: Tensor) -> Tensor:
        if id(x) in self.outer:
            return self.outer[id(x)][1]
        # The function's own `vmap` wraps its tensors, and a caller's transform wraps outer ones.
        with suppress(RuntimeError):
            if torch.func.debug_unwrap(x).untyped_storage() in self.shadows.made:
                return x
        if id(x) not in self._paths:
            raise refusal(
                f"the function uses an outer tensor of shape {tuple(x.shape)} that it could not "
                "find again, should it change. Pass it as an argument"
            )
        fixed = closure.is_fixed(self.function, self._paths[id(x)])
        if x.is_floating_point() and not fixed:
            stand_in = self.shadows.new_input(tuple(x.shape))
            self.live.append(x)
        else:
            stand_in = x.detach().to("cpu", copy=True)
            self.baked += [x] * (not fixed)
        self.outer[id(x)] = x, stand_in
        return stand_in

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.operations.busy:
            return call(*args, **kwargs or {})
        name = self.operations.called = getattr(call, "__name__", str(call))
        args, kwargs = map_tensors(self.stand_in_for, (args, kwargs or {}))
        if kwargs.get("device") is not None:
            kwargs["device"] = "cpu"
        data = [args[name == "new_tensor" :], kwargs]
        listed = name in ("as_tensor", "asarray") and not isinstance(args[0], Tensor)
        if (name in _READS or listed) and any(map(self.shadows.is_traced, tensors_in(data))):
            raise refusal(f"{name} reads values into Python. Use torch.stack to join tensors")
        if name == "__get__" and call.__self__ is Tensor.data:
            return args[0].detach()
        return as_kernel(call)(*args, **kwargs)


@dataclass(frozen=True)
class Recording:
    """`steps` computes `results`, the outputs' entries. The inputs end with the live outer tensors."""

    steps: Sequence[Scalar]
    results: Sequence[Scalar]
    inputs: tuple[Shape, ...]
    outputs: tuple[Shape, ...]
    dtypes: tuple[torch.dtype, ...]
    structure: Any
    closure: closure.Closure


def _record(
    function: Callable[..., Any], shapes: Sequence[Shape], dtype: torch.dtype, masks: Sequence[int]
) -> Recording:
    shadows = Shadows(dtype)
    arguments, operations = [shadows.new_input(shape) for shape in shapes], Operations(shadows)
    with operations, _Calls(function, operations) as calls:
        arguments = [x > 0 if i in masks else x for i, x in enumerate(arguments)]
        returned, structure = pytree.tree_flatten(function(*arguments))
    if not returned or not all(isinstance(x, Tensor) for x in returned):
        kinds = ", ".join(type(x).__name__ for x in returned) or "nothing"
        raise TypeError(f"liefm.fuse: the function must return tensors, got {kinds}")
    outputs = [calls.stand_in_for(x) for x in returned]
    results: list[Any] = [entry for y in outputs for entry in shadows.read(y).flat]
    return Recording(
        shadows.tape.needed_for(results),
        results,
        (*shapes, *(tuple(x.shape) for x in calls.live)),
        tuple(tuple(y.shape) for y in outputs),
        tuple(y.dtype for y in outputs),
        structure,
        closure.Closure.of(function, calls.live, calls.baked),
    )


def record(
    function: Callable[..., Any], shapes: Sequence[Shape], dtype: torch.dtype, masks: Sequence[int]
) -> Recording:
    """`masks` lists the boolean arguments, which the kernel takes as 0 or 1.

    A new thread has none of the caller's modes, transforms and autocast.
    """
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(_record, function, shapes, dtype, masks).result()
