"""Does to the shadows what each ATen or liefm operation does to the tensors."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from liefm.codegen.program import split
from liefm.formulas.elementary import trunc
from liefm.formulas.scalar import detach
from liefm.fusion.arrays import ARRAYS, Array, each
from liefm.fusion.shadows import Shadows, refusal
from liefm.kernels import launch, library, private

MOST_CALLS = 20_000

# These only move entries, so PyTorch runs them on the entries' numbers.
_MOVES = {
    *("cat", "stack", "repeat", "flip", "roll", "rot90", "tril", "triu", "block_diag", "take"),
    *("index", "index_select", "gather", "index_put", "_index_put_impl", "index_copy", "scatter"),
    *("index_fill", "masked_select", "diag_embed", "diagonal_copy", "constant_pad_nd"),
    *("replication_pad1d", "reflection_pad1d"),
    *("select_scatter", "slice_scatter", "select_backward", "slice_backward", "diagonal_backward"),
}
_MOVED = ("self", "tensors", "src", "source", "value", "values", "grad_output")
_SHAPE_ONLY = {
    name for kind in ("empty", "zeros", "ones", "full") for name in (f"new_{kind}", f"{kind}_like")
}


def map_tensors(function: Callable[[Tensor], Any], x: Any) -> Any:
    if isinstance(x, list | tuple) and tensors_in(x):
        return (list if isinstance(x, list) else tuple)(map_tensors(function, y) for y in x)
    if isinstance(x, dict):
        return {key: map_tensors(function, y) for key, y in x.items()}
    return function(x) if isinstance(x, Tensor) else x


def tensors_in(x: Any) -> list[Tensor]:
    if isinstance(x, list | tuple | dict):
        return [z for y in (x.values() if isinstance(x, dict) else x) for z in tensors_in(y)]
    return [x] if isinstance(x, Tensor) else []


def as_kernel(op: Any) -> Any:
    """A first call inside `torch.export` must not record the form that is meant for exporters."""
    return torch.ops.liefm.run.default if op is torch.ops.liefm.exported.default else op


def _needs_no_rule(op: Any, name: str) -> bool:
    """A view shares its shadow, and a new tensor of the same shape has none."""
    if op.is_view or torch.Tag.inplace_view in op.tags:
        return op is not torch.ops.aten.view.dtype
    return name in _SHAPE_ONLY or name.startswith(("_unsafe_view", "unsafe_split", "new_empty"))


class Operations(TorchDispatchMode):
    def __init__(self, shadows: Shadows) -> None:
        super().__init__()
        self.shadows, self.count = shadows, 0
        self.called = ""  # the name of the user's own call
        self.busy = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation would spend a second importing it

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += 1
        if self.count > MOST_CALLS:
            raise refusal(f"the function is too large, at over {MOST_CALLS:,} PyTorch operations")
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise refusal(f"{self.called} draws random numbers: pass them in as an argument")
        kwargs, self.busy = kwargs or {}, True
        try:
            traced = any(map(self.shadows.is_traced, tensors_in([args, kwargs])))
            result = self._traced(op, args, kwargs) if traced else op(*args, **kwargs)
            self.shadows.made.update(x.untyped_storage() for x in tensors_in(result))
        finally:
            self.busy = False
        return result

    def _traced(self, op: Any, args: Any, kwargs: Any) -> Any:
        shadows, name = self.shadows, op.overloadpacket.__name__.removesuffix("_")
        if name == "_linalg_check_errors":  # a singular matrix gives infinities or NaN instead
            return None
        if name in ("_local_scalar_dense", "is_nonzero", "equal", "allclose"):
            raise refusal(
                f"the function branches on a value, or reads one into Python ({self.called}). "
                "Use torch.where"
            )
        if name == "detach":
            shadows.write(result := args[0].clone(), each(detach)(shadows.read(args[0])))
            return result
        if _needs_no_rule(op, name):
            return op(*args, **kwargs)
        # Both switch forward mode off, and neither has the derivative that its operations have.
        if private.forward_mode_enabled and not private.forward_mode_enabled():
            raise refusal("a custom autograd.Function or inference mode is not supported")
        if op.namespace == "liefm":
            return self._call(op, args)
        if name in _MOVES and (moved := self._moved(op, args, kwargs)) is not None:
            shadows.write(result := op(*args, **kwargs), moved)
            return result
        if name.startswith("bitwise") and all(x.dtype == torch.bool for x in tensors_in(args)):
            name = name.replace("bitwise", "logical")
        if name not in ARRAYS:
            hint = ", with indices or a mask that depend on a value" * (name in _MOVES)
            raise refusal(f"{self.called} ({op}) is not supported{hint}")
        return self._computed(op, name, args, kwargs)

    def _computed(self, op: Any, name: str, args: Any, kwargs: Any) -> Any:
        shadows, given = self.shadows, map_tensors(self.shadows.read, args)
        result = op(*args, **kwargs)
        first, *rest = tensors_in(result)
        ignored = {x.name for x in op._schema.arguments if x.is_out}
        ignored |= {"dtype", "layout", "device", "pin_memory", "memory_format"}
        options = {k: map_tensors(shadows.read, x) for k, x in kwargs.items() if k not in ignored}
        try:
            with np.errstate(all="ignore"):
                values = ARRAYS[name](*given, **options)
        except (TypeError, ZeroDivisionError) as error:
            raise refusal(f"{self.called} ({op}) is not supported with these arguments") from error
        if name in ("_to_copy", "copy") and (source := tensors_in(args)[-1]).is_floating_point():
            if not first.is_floating_point() and first.dtype != torch.bool:
                values = each(trunc)(values)
            elif name == "_to_copy" and first.dtype not in (
                source.dtype,
                shadows.dtype,
                torch.bool,
            ):
                raise refusal(f"a kernel in {shadows.dtype} cannot change to {first.dtype}")
        values = [*(values if isinstance(values, tuple) else [values]), *[math.nan] * len(rest)]
        for x, entries in zip([first, *rest], values, strict=False):
            shadows.write(x, entries)
        return result

    def _moved(self, op: Any, args: Any, kwargs: Any) -> Array | None:
        """None if the entries' places depend on a value, or if entries are added up."""
        given = dict(zip([x.name for x in op._schema.arguments], args, strict=False)) | kwargs
        places = [x for name, x in given.items() if name not in (*_MOVED, "out")]
        if (
            any(map(self.shadows.is_traced, tensors_in(places)))
            or given.get("accumulate")
            or given.get("reduce")
        ):
            return None
        entries: list[Any] = [0.0]  # what these operations fill in

        def numbered(x: Tensor) -> Tensor:
            entries.extend(self.shadows.read(x).flat)
            return torch.arange(len(entries) - x.numel(), len(entries)).double().view(x.shape)

        for name in [n for n in given if n in _MOVED]:
            if isinstance(given[name], int | float):
                entries.append(given[name])
                given[name] = len(entries) - 1
            else:
                given[name] = map_tensors(numbered, given[name])
        if "out" in given:
            given["out"] = torch.empty(0, dtype=torch.float64)
        numbers = op(*list(given.values())[: len(args)], **{k: given[k] for k in kwargs})
        return np.array(entries, dtype=object)[numbers.long().numpy()]

    def _call(self, op: Any, args: Any) -> Any:
        shadows, tape = self.shadows, self.shadows.tape
        step, operands = library.called(as_kernel(op), args) or (None, ())
        if step is None or step.derivatives:
            raise refusal(f"{self.called} ({op}) is not supported. For derivatives, see .jacobians")
        results = launch.allocate(step, operands)
        batch = results[0].shape[: results[0].dim() - len(step.outputs[0])]
        rows = [
            np.broadcast_to(shadows.read(x), (*batch, *shape)).reshape(-1, math.prod(shape))
            for x, shape in zip(operands, step.inputs, strict=True)
        ]
        calls = [tape.node("call", step.formula, *row) for row in np.concatenate(rows, 1)]
        places = split(range(sum(map(math.prod, step.outputs))), step.outputs)
        for y, own in zip(results, places, strict=True):
            shadows.write(y, [tape.node("result", call, k) for call in calls for k in own])
        if as_kernel(op) is torch.ops.liefm.run.default:
            return list(results)
        return tuple(results) if len(results) > 1 else results[0]
