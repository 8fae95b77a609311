"""Checks an op's operands, and converts them to what kernels take."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from liefm.formulas.family import Formula, Shape

HALVES = (torch.float16, torch.bfloat16)
FLOATS = (torch.float32, torch.float64, *HALVES)


def describe(shape: Sequence[int]) -> str:
    return f"({', '.join(['...', *map(str, shape)])})"


def check_tensor(call: str, name: str, x: object, shape: Shape) -> Tensor:
    """Raises unless x is a dense floating-point tensor whose last dimensions are `shape`."""
    if not isinstance(x, Tensor):
        raise TypeError(f"{call}: {name} must be a torch.Tensor, got {type(x).__name__}")
    if x.dtype not in FLOATS:
        raise TypeError(
            f"{call}: {name} must be float16, bfloat16, float32 or float64, got {x.dtype}"
        )
    if x.layout != torch.strided or x.is_nested:
        raise TypeError(f"{call}: {name} must be a dense tensor, got a sparse or nested one")
    if x.dim() < len(shape) or tuple(x.shape[x.dim() - len(shape) :]) != shape:
        raise ValueError(f"{call}: {name} must have shape {describe(shape)}, got {tuple(x.shape)}")
    return x


def check_count(call: str, name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(
            f"{call}: {name} must be a whole number of at least {least}, got {value!r}"
        )
    return int(value)


def batch_shape(formula: Formula, operands: Sequence[Tensor]) -> tuple[int, ...]:
    batches = [x.shape[: x.dim() - len(s)] for x, s in zip(operands, formula.inputs, strict=True)]
    try:
        return tuple(torch.broadcast_shapes(*batches))
    except RuntimeError:
        listed = ", ".join(
            f"{n} has {tuple(b)}" for n, b in zip(formula.parameters, batches, strict=True)
        )
        raise ValueError(f"{formula.call}: batch shapes must broadcast, but {listed}") from None


def _autocasting(device: torch.device) -> bool:
    return device.type != "meta" and torch.is_autocast_enabled(device.type)


def convert(formula: Formula, operands: Sequence[Any]) -> tuple[list[Any], torch.dtype]:
    """Operands of one device and of float32 or float64, and the dtype that the result should have.

    A scalar operand, such as a time, may be a number or a real tensor of any dtype.
    """
    call, names = formula.call, formula.parameters
    first = check_tensor(call, names[0], operands[0], formula.inputs[0])
    dtype = first.dtype
    for name, x, shape in zip(names, operands, formula.inputs, strict=True):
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
                f"but {names[0]} is on {first.device} and {name} on {x.device}"
            )
        if shape and x.dtype != dtype:
            # Under autocast a network gives half precision, and its state stays float32.
            if not (_autocasting(x.device) and (x.dtype in HALVES or dtype in HALVES)):
                raise TypeError(
                    f"{call}: operands must share a dtype, "
                    f"but {names[0]} is {first.dtype} and {name} is {x.dtype}"
                )
            dtype = torch.promote_types(dtype, x.dtype)
    working = torch.float32 if dtype in HALVES else dtype
    return [_converted(x, first.device, working) for x in operands], dtype


def _converted(x: Any, device: torch.device, dtype: torch.dtype) -> Any:
    return x.to(device, dtype) if isinstance(x, Tensor) else torch.sym_float(x)


def as_tensors(operands: Sequence[Any]) -> list[Tensor]:
    """Numbers become 0-dim tensors, by a product so that `torch.compile` keeps them symbolic."""
    return [x if isinstance(x, Tensor) else operands[0].new_ones(()) * x for x in operands]
