"""Streams points to .npy or text."""

import codecs
import csv
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from liefm.data.forms import point_names, to_lat_lon
from liefm.data.points import repaired
from liefm.files import FilePath, replacing, require_writable
from liefm.geometry import Space, se3, so3, sphere

Context = Mapping[str, Tensor]

_ROWS = 2**16
_BYTES_A_NUMBER = {"array": 4, "text": 12}


@dataclass(frozen=True)
class _Layout:
    """`convert` takes (N, *space.shape) points to (N, *shape) numbers, named by `names`."""

    names: tuple[str, ...]
    shape: tuple[int, ...]
    convert: Callable[[Tensor], Tensor]


def _quaternion(g: Tensor) -> Tensor:
    return so3.to_quaternion(g[:, :3, :3], order="xyzw")


_QUATERNION = _Layout(("qx", "qy", "qz", "qw"), (4,), _quaternion)
_POSE = _Layout(
    ("x", "y", "z", *_QUATERNION.names), (7,), lambda g: torch.cat([g[:, :3, 3], _quaternion(g)], 1)
)
_LAYOUTS: dict[str, dict[Space, _Layout]] = {
    "quaternion": {so3: _QUATERNION, se3: _POSE},
    "tum": {se3: _POSE},
    "latlon": {sphere: _Layout(("lat", "lon"), (2,), lambda x: to_lat_lon(x.double()))},
}


class Output:
    """A file that `count` points are to be written to. Making one raises what writing would."""

    def __init__(self, path: FilePath, space: Space, count: int, format: str | None) -> None:
        suffix = Path(path).suffix.lower()
        format = format or ("tum" if suffix == ".tum" else None)
        suffixes = (".txt", ".tum") if format == "tum" else (".npy", ".csv")
        if suffix not in suffixes:
            raise ValueError(f"{path}: the output's name must end in {' or '.join(suffixes)}")
        if format is None:
            self.layout = _Layout(point_names(space), space.shape, lambda x: x)
        elif space in _LAYOUTS.get(format, ()):
            self.layout = _LAYOUTS[format][space]
        else:
            known = (f"{name} ({', '.join(map(str, spaces))})" for name, spaces in _LAYOUTS.items())
            raise ValueError(f"{space.name} has no format {format!r}: there are {', '.join(known)}")
        self.path, self.space, self.count = path, space, count
        self.tum, self.array = format == "tum", suffix == ".npy"
        number = _BYTES_A_NUMBER["array" if self.array else "text"]
        require_writable(path, count * math.prod(self.layout.shape) * number)

    def _numbers(self, chunk: Tensor, first: int) -> Tensor:
        """A chunk in the file's layout. `first` is the index of its first point."""
        if chunk.shape[1:] != self.space.shape:
            raise ValueError(f"write: shape {tuple(chunk.shape)} is not a batch of {self.space}")
        chunk = chunk.detach().cpu().to(torch.promote_types(chunk.dtype, torch.float32))
        points, good = repaired(self.space, chunk, torch.float32)
        if not good.all():
            raise ValueError(
                f"{self.path} was not written: point {first + int((~good).nonzero()[0])} "
                f"is not finite, or not on {self.space}"
            )
        return self.layout.convert(points)

    def _write_array(self, file: BinaryIO, chunks: Iterable[Tensor]) -> None:
        dtype = None
        for chunk in chunks:
            array = chunk.contiguous().numpy()
            if dtype is None:
                fields, dtype = np.lib.format.header_data_from_array_1_0(array), array.dtype
                fields["shape"] = (self.count, *self.layout.shape)
                np.lib.format.write_array_header_1_0(file, fields)
            file.write(array.astype(dtype, casting="safe", copy=False).tobytes())

    def _write_text(self, file: BinaryIO, chunks: Iterable[Tensor], context: Context) -> None:
        if self.tum:
            file.write(b"# timestamp tx ty tz qx qy qz qw\n")
        else:
            header = codecs.getwriter("utf-8")(file)
            csv.writer(header, lineterminator="\n").writerow([*self.layout.names, *context])
        done = 0
        for chunk in chunks:
            indices = torch.arange(done, done := done + len(chunk), device="cpu")
            numbers = list(chunk.flatten(1).T)
            if self.tum:
                numbers.insert(0, indices)
            else:
                numbers += [x[indices // (self.count // len(x))] for x in context.values()]
            digits = ["%.9g" if x.dtype == torch.float32 else "%.17g" for x in numbers]
            rows = torch.stack([x.double() for x in numbers], 1).numpy()
            np.savetxt(file, rows, digits, " " if self.tum else ",")

    def write(self, chunks: Iterable[Tensor], context: Context | None = None) -> None:
        """A .csv also gets each named column of `context`, whose values take equal runs of rows."""

        def checked() -> Iterator[Tensor]:
            done = 0
            for chunk in chunks:
                yield self._numbers(chunk, done)
                done += len(chunk)
            if done != self.count:
                raise ValueError(f"write: got {done} points, not {self.count}")

        with replacing(self.path) as file:
            if self.array:
                self._write_array(file, checked())
            else:
                self._write_text(file, checked(), context or {})


def write(
    path: FilePath,
    space: Space,
    chunks: Tensor | Iterable[Tensor],
    count: int | None = None,
    *,
    format: str | None = None,
) -> None:
    """Writes (N, *space.shape) points, or chunks of `count` in all, to .npy or .csv.

    `format` is "quaternion" (x, y, z, qx, qy, qz, qw, or the last four for rotations), "tum" (the
    same after an index, in a .txt or .tum file) or "latlon" (degrees). The file appears only when
    it is complete, and not at all if a point is off the space.
    """
    if isinstance(chunks, Tensor):
        count, chunks = len(chunks), chunks.split(_ROWS)
    if count is None:
        raise ValueError("write: chunks need their total count")
    Output(path, space, count, format).write(chunks)
