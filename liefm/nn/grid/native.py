"""The grid's C++ kernels, which are compiled when they are first needed."""

import ctypes
from collections.abc import Sequence
from ctypes import c_int64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from torch import Tensor

from liefm.kernels import extension


def _struct(**kinds: Any) -> type[ctypes.Structure]:
    return type("Struct", (ctypes.Structure,), {"_fields_": list(kinds.items())})


def _all(kind: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


# The headers beside this file have the same structs, and say what is in them.
Grid = _struct(**_all(c_void_p, "table axes"), **_all(c_int64, "mask levels features"))
Lookup = _struct(grid=Grid, **_all(c_void_p, "points levels"), **_all(c_int64, "count apart"))
Layer = _struct(
    **_all(c_void_p, "weights bias"), **_all(c_int64, "inputs outputs rows_apart columns_apart")
)
Stack = _struct(
    layers=ctypes.POINTER(Layer),
    **_all(c_void_p, "inputs outputs sums of_inputs of_weights"),
    **_all(c_int64, "depth hidden count weight_count out_of_memory"),
)
Network = _struct(
    grid=Grid,
    **_all(c_void_p, "offset slope"),
    layers=ctypes.POINTER(Layer),
    **_all(c_void_p, "first_biases windows"),
    **_all(c_int64, "depth hidden"),
)
Solver = _struct(
    **_all(c_void_p, "piece each_call lengths constants"),
    **_all(c_int64, "steps calls carried constant_count features_at memory_size"),
)
Job = _struct(
    network=Network,
    solver=Solver,
    **_all(c_void_p, "states integrals"),
    **_all(c_int64, "count size out_of_memory"),
)


@cache
def source() -> str:
    names = ("cells", "lookup", "layers", "training", "solve")
    return "".join(Path(__file__).with_name(f"{name}.h").read_text("utf-8") for name in names)


def library() -> Any:
    return extension.library(source())


def addresses(tensors: Sequence[Tensor | None]) -> list[c_void_p]:
    """Of contiguous tensors, which the caller keeps alive."""
    return [c_void_p(None if x is None else x.data_ptr()) for x in tensors]


def run(name: str, job: ctypes.Structure) -> None:
    """Calls one of the kernels that work on torch's threads."""
    if getattr(library(), name)(ctypes.byref(job), extension.parallel_for):
        raise MemoryError("liefm: there is no memory left for the network's kernel")


def layers_of(weights: Sequence[Tensor]) -> Any:
    """From each layer's weight and bias in turn."""
    pairs = list(zip(weights[::2], weights[1::2], strict=True))
    layers = [Layer(*addresses([w, b]), w.shape[1], len(w), *w.stride()) for w, b in pairs]
    return (Layer * len(layers))(*layers)


def grid_of(axes: Tensor, table: Tensor) -> ctypes.Structure:
    return Grid(*addresses([table, axes]), len(table) - 2, len(axes), axes.shape[1] - 1)


def _lookup(x: Tensor, levels: Tensor, axes: Tensor, table: Tensor) -> Any:
    apart = levels.shape[1] * (len(levels) > 1)
    return ctypes.byref(Lookup(grid_of(axes, table), *addresses([x, levels]), len(x), apart))


def look_up(operands: Sequence[Tensor], values: Tensor) -> None:
    library().liefm_look_up(_lookup(*operands), *addresses([values]))


def look_back(
    operands: Sequence[Tensor], cotangents: Tensor, of_table: Tensor | None, of_x: Tensor | None
) -> None:
    library().liefm_look_back(_lookup(*operands), *addresses([cotangents, of_table, of_x]))
