"""Reads points from .npy and delimited text."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from liefm.data.columns import by_name, choose
from liefm.data.table import Table
from liefm.files import FilePath
from liefm.geometry import BUILT_IN, Space
from liefm.geometry.base import ROUNDED

_CHUNK = 2**18  # rows converted at a time, to bound the float64 working memory


def _points(
    rows: Tensor,
    convert: Callable[[Tensor], Tensor],
    space: Space,
    dtype: torch.dtype,
    blame: Callable[[int], str],
) -> Tensor:
    if not len(rows):
        raise ValueError("there are no points")
    points = torch.empty(len(rows), *space.shape, dtype=dtype, device="cpu")
    good = torch.empty(len(rows), dtype=torch.bool, device="cpu")
    for some, out, fine in zip(*(x.split(_CHUNK) for x in (rows, points, good)), strict=True):
        rough = convert(some.double())
        fine.copy_(space.contains(rough, ROUNDED))
        if fine.all():
            # Points that need no repair keep their bits, so a written file reads back as it was.
            exact = space.contains(rough, 8 * torch.finfo(dtype).eps)
            out.copy_(rough.where(exact[(..., *[None] * len(space.shape))], space.normalize(rough)))
            fine.copy_(space.contains(out))
    if not good.all():
        bad = (~good).nonzero()
        raise ValueError(f"{blame(int(bad[0]))} ({len(bad)} of {len(rows)} rows are bad)")
    return points


def _read_array(path: Path, space: Space, dtype: torch.dtype) -> Tensor:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"this is not a whole .npy file of numbers ({error})") from None
    if array.dtype.kind not in "fiu" or array.shape[1:] != space.shape:
        wanted = ", ".join(map(str, ("N", *space.shape)))
        raise ValueError(
            f"{space.name} takes real numbers of shape ({wanted}), got {array.dtype} {array.shape}"
        )
    rows = torch.from_numpy(
        np.array(array, np.float32 if array.dtype == np.float32 else np.float64)
    )
    return _points(
        rows, lambda x: x, space, dtype, lambda row: f"row {row} is not a point of {space.name}"
    )


def _read_text(path: Path, space: Space, columns: str | None, dtype: torch.dtype) -> Tensor:
    named = {item.rpartition("=")[2].strip().lower() for item in (columns or "").split(",")}

    def recognises(cells: list[str]) -> bool:
        if not columns:
            return by_name(space, cells) is not None
        return not any(map(str.isdecimal, named)) and named <= {cell.lower() for cell in cells}

    table = Table(path, recognises)
    choice = choose(space, columns, table.headings, table.width, table.separator in " \t")
    numbers, records = table.numbers(choice.indices)
    numbers *= choice.factors

    def blame(row: int) -> str:
        line, cells = table.locate(int(records[row]))
        values = [cells[i].strip()[:40] if i < len(cells) else "" for i in choice.indices]
        for role, text, number in zip(choice.form.roles, values, numbers[row], strict=True):
            if not np.isfinite(number):
                return f"line {line}: {role} is {repr(text) + ', not a finite number' if text else 'missing'}"
        return f"line {line}: ({', '.join(values)}) is impossible, as {choice.form.rule}"

    return _points(torch.from_numpy(numbers), choice.form.convert, space, dtype, blame)


def read(
    path: FilePath,
    space: Space | str,
    columns: str | None = None,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """The points in a file, as (N, *space.shape). docs/files.md lists the layouts and `columns`."""
    if not isinstance(space, Space):
        if space not in BUILT_IN:
            raise ValueError(f"read: space must be one of {', '.join(BUILT_IN)}, got {space!r}")
        space = BUILT_IN[space]
    file = Path(path)
    try:
        if file.suffix.lower() != ".npy":
            return _read_text(file, space, columns, dtype)
        if columns:
            raise ValueError("a .npy file holds whole points, so it has no columns to name")
        return _read_array(file, space, dtype)
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None
