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
from liefm.data.layout import Layout, require_fit
from liefm.data.points import repaired
from liefm.data.spaces import written_as
from liefm.files import FilePath, replacing, require_writable
from liefm.geometry import Space, se3, so3, sphere

Context = Mapping[str, Tensor]

_ROWS = 2**16
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_BYTES_A_NUMBER = {"array": 4, "text": 12}


@dataclass(frozen=True)
class _Format:
    """`convert` takes (N, *space.shape) points to (N, *shape) numbers, named by `names`."""

    names: tuple[str, ...]
    shape: tuple[int, ...]
    convert: Callable[[Tensor], Tensor]


def _quaternion(g: Tensor) -> Tensor:
    return so3.to_quaternion(g[:, :3, :3], order="xyzw")


_QUATERNION = _Format(("qx", "qy", "qz", "qw"), (4,), _quaternion)
_POSE = _Format(
    ("x", "y", "z", *_QUATERNION.names), (7,), lambda g: torch.cat([g[:, :3, 3], _quaternion(g)], 1)
)
_FORMATS: dict[str, dict[Space, _Format]] = {
    "quaternion": {so3: _QUATERNION, se3: _POSE},
    "tum": {se3: _POSE},
    "latlon": {sphere: _Format(("lat", "lon"), (2,), lambda x: to_lat_lon(x.double()))},
}


def _format(space: Space, name: str | None, layout: Layout | None) -> _Format:
    if layout:
        require_fit("write", layout, space)
    if name is None and layout:
        return _Format(layout.names, space.shape, layout.in_file_units)
    if name is None:
        return _Format(point_names(space), space.shape, lambda x: x)
    if written_as(space) not in _FORMATS.get(name, ()):
        known = (f"{key} ({', '.join(map(str, spaces))})" for key, spaces in _FORMATS.items())
        raise ValueError(f"{space.name} has no format {name!r}: there are {', '.join(known)}")
    return _FORMATS[name][written_as(space)]


class Output:
    """A file that `count` points are to be written to. Making one raises what writing would."""

    def __init__(
        self, path: FilePath, space: Space, count: int, format: str | None, layout: Layout | None
    ) -> None:
        suffix = Path(path).suffix.lower()
        format = format or ("tum" if suffix == ".tum" else None)
        suffixes = (".txt", ".tum") if format == "tum" else (".npy", ".csv", ".tsv")
        if suffix not in suffixes:
            raise ValueError(f"{path}: the output's name must end in {' or '.join(suffixes)}")
        self.path, self.space, self.count = path, space, count
        self.format = _format(space, format, layout)
        self.tum, self.array = format == "tum", suffix == ".npy"
        self.separator = _SEPARATORS.get(suffix, " ")
        number = _BYTES_A_NUMBER["array" if self.array else "text"]
        require_writable(path, count * math.prod(self.format.shape) * number)

    def _numbers(self, chunk: Tensor, first: int) -> Tensor:
        """A chunk in the file's format. `first` is the index of its first point."""
        if chunk.shape[1:] != self.space.shape:
            raise ValueError(f"write: shape {tuple(chunk.shape)} is not a batch of {self.space}")
        chunk = chunk.detach().cpu().to(torch.promote_types(chunk.dtype, torch.float32))
        points, good = repaired(self.space, chunk, torch.float32)
        if not good.all():
            raise ValueError(
                f"{self.path} was not written: point {first + int((~good).nonzero()[0])} "
                f"is not finite, or not on {self.space}"
            )
        return self.format.convert(points)

    def _write_array(self, file: BinaryIO, chunks: Iterable[Tensor]) -> None:
        dtype = None
        for chunk in chunks:
            array = chunk.contiguous().numpy()
            if dtype is None:
                fields, dtype = np.lib.format.header_data_from_array_1_0(array), array.dtype
                fields["shape"] = (self.count, *self.format.shape)
                np.lib.format.write_array_header_1_0(file, fields)
            file.write(array.astype(dtype, casting="safe", copy=False).tobytes())

    def _write_text(self, file: BinaryIO, chunks: Iterable[Tensor], context: Context) -> None:
        import pyarrow as pa
        from pyarrow.csv import WriteOptions, write_csv

        if self.tum:
            file.write(b"# timestamp tx ty tz qx qy qz qw\n")
        else:  # Arrow would put every heading in quotes
            text = codecs.getwriter("utf-8")(file)
            header = csv.writer(text, delimiter=self.separator, lineterminator="\n")
            header.writerow([*self.format.names, *context])
        options, done = WriteOptions(include_header=False, delimiter=self.separator), 0
        for chunk in chunks:
            indices = torch.arange(done, done := done + len(chunk), device="cpu")
            numbers = list(chunk.flatten(1).T)
            if self.tum:
                numbers.insert(0, indices)
            else:
                numbers += [x[indices // (self.count // len(x))] for x in context.values()]
            write_csv(pa.table({str(i): x.numpy() for i, x in enumerate(numbers)}), file, options)

    def write(self, chunks: Iterable[Tensor], context: Context | None = None) -> None:
        """A table also gets each named column of `context`, whose values take equal runs of rows."""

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
    layout: Layout | None = None,
) -> None:
    """Writes points to a .npy, .csv or .tsv file.

    The file appears only when it is complete, and not at all if a point is off the space.

    Args:
        path: The file, whose ending decides its kind.
        space: The points' space.
        chunks: (N, *space.shape) points, or an iterable of such tensors.
        count: How many points the iterable gives in all.
        format: "quaternion" (x, y, z, qx, qy, qz, qw, or the last four for rotations), "tum" (the
            same after an index, in a .txt or .tum file) or "latlon" (degrees). By default a row
            holds the point's own entries.
        layout: On a torus or in Euclidean space, the names, units and ranges to write.

    Example:
        >>> liefm.data.write("poles.csv", sphere, torch.tensor([[0.0, 0, 1]]), format="latlon")
        >>> Path("poles.csv").read_text().split()
        ['lat,lon', '90,0']
    """
    if isinstance(chunks, Tensor):
        count, chunks = len(chunks), chunks.split(_ROWS)
    if count is None:
        raise ValueError("write: chunks need their total count")
    Output(path, space, count, format, layout).write(chunks)
