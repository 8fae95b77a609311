"""Presents a .npy file as a table."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liefm.data.forms import entry_names, point_names
from liefm.data.rows import Batch
from liefm.data.table import HEAD_ROWS, Table
from liefm.geometry import Space, se3, so3

_NUMBERS = 2**20  # converted at a time, which bounds the working memory
_WIDEST = 10_000  # columns


def open_array(path: Path, space: Space | None) -> tuple[NDArray[Any], Table]:
    """With no `space`, the array must be a table. With one, it may also hold the points as such."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"this is not a whole .npy file of numbers ({error})") from None
    shape, headings = array.shape[1:], None
    if space in (so3, se3) and shape in ((3, 4), (4, 4)):
        headings = entry_names(shape)
    elif space and shape == space.shape:
        headings = point_names(space)
    if array.dtype.kind not in "fiu" or not (headings or array.ndim in (1, 2)) or not array.size:
        wanted = ", ".join(map(str, space.shape if space else ["columns"]))
        raise ValueError(
            f"the points must be real numbers of shape (N, {wanted}), or a table of them, "
            f"got {array.dtype} {array.shape}"
        )
    width = math.prod(shape)
    if headings:
        return array, Table(width, [], list(headings))
    if width > _WIDEST:
        raise ValueError(f"an array of shape {array.shape} does not have a point in each row")
    head = array[:HEAD_ROWS].reshape(-1, width).tolist()
    return array, Table(width, [list(map(repr, row)) for row in head])


def batches(array: NDArray[Any], columns: Sequence[int], coordinates: int) -> Iterator[Batch]:
    """These columns, of which the first `coordinates` hold the point."""
    step = max(1, _NUMBERS // array[0].size)
    for start in range(0, len(array), step):
        rows = array[start : start + step]
        values = np.asarray(rows.reshape(len(rows), -1)[:, columns], np.float64)
        places = np.arange(start, start + len(rows))
        absent = np.isnan(values[:, :coordinates]).all(1)
        last = start + step >= len(array)
        yield Batch(values[~absent], places[~absent], places[absent].tolist(), ends_the_file=last)
