"""Checks an op's operands, and converts them to what kernels take."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from liefm.checks import HALVES, check_tensor
from liefm.formulas.family import Formula, Shape
from liefm.kernels.indexed import Indexed, gathered, tables

# Starts the kind of an operand that a fused function closes over. It follows the others' dtype.
OUTER = "outer tensor"


def batch_shape(
    formula: Formula, operands: Sequence[Tensor], shapes: Sequence[Shape]
) -> tuple[int, ...]:
    """`operands` are the formula's, and then any tangents and cotangents."""
    batches = [x.shape[: x.dim() - len(s)] for x, s in zip(operands, shapes, strict=True)]
    # torch's own function is for symbolic sizes: it is slow, and imports SymPy.
    plain = all(type(n) is int and len(batch) <= 32 for batch in batches for n in batch)
    try:
        return tuple(np.broadcast_shapes(*batches) if plain else torch.broadcast_shapes(*batches))
    except (RuntimeError, ValueError):
        listed = ", ".join(
            f"{n} has {tuple(b)}" for n, b in zip(formula.parameters, batches, strict=False)
        )
        raise ValueError(f"{formula.call}: batch shapes must broadcast, but {listed}") from None


def principals(formula: Formula) -> list[int]:
    """The operands that decide the result's dtype. Scalars, such as times, do only on their own."""
    given = [i for i, kind in enumerate(formula.takes) if not kind.startswith(OUTER)]
    return [i for i in given if formula.shapes[formula.takes[i]]] or given


def _leader(formula: Formula, operands: Sequence[Any]) -> int:
    found = principals(formula)
    tensors = [i for i in found if formula.inputs[i] or _is_float_tensor(operands[i])]
    return (tensors or found)[0]


def _is_float_tensor(x: object) -> bool:
    return isinstance(x, Tensor) and x.is_floating_point()


def leader(formula: Formula, operands: Sequence[Any]) -> Tensor:
    """The operand whose device the result is on."""
    return operands[_leader(formula, operands)]


def _autocasting(device: torch.device) -> bool:
    return device.type != "meta" and torch.is_autocast_enabled(device.type)


def check(formula: Formula, operands: Sequence[Any], mixed: bool = False) -> torch.dtype:
    """Raises for operands that the op does not take, and gives its result's dtype.

    A scalar operand, such as a time, may be a number or a real tensor of any dtype. Half precision
    may meet other dtypes if `mixed`, or under autocast, where a network gives half precision and
    its state stays float32.
    """
    call, names, shapes = formula.call, formula.parameters, formula.inputs
    lead, deciding = _leader(formula, operands), principals(formula)
    first = check_tensor(call, names[lead], operands[lead], shapes[lead])
    dtype = first.dtype
    for i, (name, x, shape) in enumerate(zip(names, operands, shapes, strict=True)):
        if shape:
            check_tensor(call, name, x, shape)
        elif not isinstance(x, Tensor | Real | torch.SymFloat | torch.SymInt) or (
            isinstance(x, Tensor) and x.is_complex()
        ):
            raise TypeError(
                f"{call}: {name} must be a float or a real tensor, got {type(x).__name__}"
            )
        if not isinstance(x, Tensor):
            continue
        if x.device != first.device and not (x.dim() == 0 and x.is_cpu):
            raise ValueError(
                f"{call}: operands must share a device, "
                f"but {names[lead]} is on {first.device} and {name} on {x.device}"
            )
        if x.dtype != dtype and i in deciding and x.is_floating_point():
            if not ((mixed or _autocasting(x.device)) and (x.dtype in HALVES or dtype in HALVES)):
                raise TypeError(
                    f"{call}: operands must share a dtype, "
                    f"but {names[lead]} is {first.dtype} and {name} is {x.dtype}"
                )
            dtype = torch.promote_types(dtype, x.dtype)
    return dtype


def cast(x: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Calls `to` only if it changes something, as a tracer would record the dtype with it."""
    return x if x.dtype == dtype and x.device == device else x.to(device, dtype)


def convert(formula: Formula, operands: Sequence[Any]) -> tuple[Any, ...]:
    """Checked operands as kernels take them: floats, and tensors of one device that are all
    float64 or all narrower."""
    if any([type(x) is Indexed for x in operands]):  # noqa: C419 (torch.compile traces this)
        return _convert_tables(formula, operands)
    dtype, device = check(formula, operands), leader(formula, operands).device
    taken = (dtype,) if dtype == torch.float64 else (torch.float32, *HALVES)
    converted = [
        cast(x, device, x.dtype if x.dtype in taken else taken[0])
        if isinstance(x, Tensor)
        else torch.sym_float(x)
        for x in operands
    ]
    return tuple(converted)


def _convert_tables(formula: Formula, operands: Sequence[Any]) -> tuple[Any, ...]:
    """A kernel indexes only a list of elements, so PyTorch indexes a table of any other shape."""
    operands = [
        gathered(x) if type(x) is Indexed and x.table.dim() != len(shape) + 1 else x
        for x, shape in zip(operands, formula.inputs, strict=True)
    ]
    pairs = zip(operands, convert(formula, tables(operands)), strict=True)
    return tuple([Indexed(y, x.index.to(y.device)) if type(x) is Indexed else y for x, y in pairs])


def as_tensors(formula: Formula, operands: Sequence[Any]) -> list[Tensor]:
    """Numbers become 0-dim tensors, by a product so that `torch.compile` keeps them symbolic.
    The operators take no index, so PyTorch gathers for them."""
    operands = [gathered(x) for x in operands]
    first = leader(formula, operands)
    # A trace may be replayed in float64.
    traced = torch.jit.is_tracing() and first.is_cpu  # type: ignore[attr-defined]
    dtype = torch.float64 if traced or first.dtype == torch.float64 else torch.float32
    return [x if isinstance(x, Tensor) else first.new_ones((), dtype=dtype) * x for x in operands]
