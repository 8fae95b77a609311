"""Streams points to .npy or .csv."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from torch import Tensor

from liefm.data.forms import written_names
from liefm.files import FilePath, replacing, require_writable
from liefm.geometry import Space

_BYTES_A_NUMBER = {".npy": 4, ".csv": 12}


def require_room(path: FilePath, space: Space, count: int) -> None:
    suffix = Path(path).suffix.lower()
    if suffix not in _BYTES_A_NUMBER:
        raise ValueError(f"{path}: the output's name must end in .npy or .csv")
    require_writable(path, count * math.prod(space.shape) * _BYTES_A_NUMBER[suffix])


def write(
    path: FilePath, space: Space, chunks: Tensor | Iterable[Tensor], count: int | None = None
) -> None:
    """Writes a tensor of points, or chunks of `count` in all. The file appears only when complete."""
    if isinstance(chunks, Tensor):
        chunks, count = [chunks], len(chunks)
    if count is None:
        raise ValueError("write: chunks need their total count")
    require_room(path, space, count)
    text, done = Path(path).suffix.lower() == ".csv", 0
    with replacing(path) as file:
        for i, chunk in enumerate(chunks):
            if chunk.shape[1:] != space.shape:
                raise ValueError(
                    f"write: shape {tuple(chunk.shape)} is not a batch of {space.name}"
                )
            array, done = chunk.detach().cpu().contiguous().numpy(), done + len(chunk)
            if text:
                header = "" if i else ",".join(written_names(space))
                digits = "%.17g" if array.itemsize == 8 else "%.9g"
                np.savetxt(
                    file, array.reshape(len(array), -1), digits, ",", header=header, comments=""
                )
                continue
            if not i:
                fields = np.lib.format.header_data_from_array_1_0(array) | {
                    "shape": (count, *space.shape)
                }
                np.lib.format.write_array_header_1_0(file, fields)
            file.write(array.tobytes())
        if done != count:
            raise ValueError(f"write: got {done} points, not {count}")
