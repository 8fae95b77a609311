"""Writes files so that a crash or a full disk never harms what is already there."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

FilePath = str | os.PathLike[str]


def _neighbour(path: FilePath) -> tuple[Path, Path]:
    """The real target, behind any link, and an unused name beside it."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "Not a regular file", os.fspath(path))
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    return target, target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")


@contextmanager
def _naming(path: FilePath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


def require_writable(path: FilePath, size: int = 0) -> None:
    """Raises now what writing `size` bytes would raise later."""
    with _naming(path):
        _, trial = _neighbour(path)
        trial.touch(exist_ok=False)
        trial.unlink()
        if size > (free := shutil.disk_usage(trial.parent).free):
            raise OSError(
                errno.ENOSPC, f"Needs {size / 1e9:,.1f} GB, and the disk has {free / 1e9:,.1f} free"
            )


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place once it is complete and on the disk."""
    with _naming(path):
        target, partial = _neighbour(path)
        try:
            with partial.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
