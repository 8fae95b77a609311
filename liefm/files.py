"""Writes files so that a crash, a full disk or a second writer never harms what is there.

A file is written under a hidden name beside its target, which its writer holds locked. The system
drops a lock when its process ends, however it ends, so an unlocked hidden file is a leftover.
"""

import errno
import fcntl
import os
import shutil
import stat
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

FilePath = str | os.PathLike[str]


def _target(path: FilePath) -> Path:
    """The file behind any link. If it exists, it must be one that can be written."""
    with suppress(FileNotFoundError):
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise OSError(errno.EINVAL, "Not a regular file")
        if not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    return Path(os.path.realpath(path))


def _hidden(target: Path, ending: str) -> Path:
    # The checksum keeps long names apart, which are cut to stay within the system's limit.
    checksum = zlib.crc32(os.fsencode(target.name))
    return target.with_name(f".{target.name[:40]}.{checksum:08x}.{ending}")


def _lock(file: BinaryIO, wait: bool) -> bool:
    """False on a file system with no locks, as some clusters have."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            return False
        raise
    return True


def _still_at(path: Path, file: BinaryIO) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    return False


def _remove_leftover(path: Path, wait: bool) -> None:
    """Raises BlockingIOError if its writer is alive, unless it is to `wait` for that one."""
    with suppress(FileNotFoundError), open(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "rb") as file:
        if not _lock(file, wait):
            raise OSError(errno.EBUSY, f"If nothing else is writing this file, delete {path}")
        if _still_at(path, file):
            path.unlink()


@contextmanager
def _own(path: Path, wait: bool) -> Iterator[BinaryIO]:
    """A new, locked file, which is removed at the end unless it was moved away."""
    while True:  # another process can create or remove the file between any two of these steps
        _remove_leftover(path, wait)
        try:
            file = path.open("xb")
        except FileExistsError:
            continue
        with file:
            _lock(file, wait=True)
            if _still_at(path, file):
                try:
                    yield file
                finally:
                    if _still_at(path, file):
                        path.unlink()
                return


@contextmanager
def _naming(path: FilePath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


def require_writable(path: FilePath, size: int = 0) -> None:
    """Raises now what writing `size` bytes would raise later."""
    with _naming(path), _own(partial := _hidden(_target(path), "partial"), wait=True):
        if size > (free := shutil.disk_usage(partial.parent).free):
            raise OSError(
                errno.ENOSPC, f"Needs {size / 1e9:,.1f} GB, and the disk has {free / 1e9:,.1f} free"
            )


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place once it is complete and on the disk."""
    with _naming(path):
        target = _target(path)
        with _own(partial := _hidden(target, "partial"), wait=True) as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
            partial.replace(target)


@contextmanager
def claiming(path: FilePath) -> Iterator[None]:
    """Reserves `path` for a long job, and clears its folder of what killed jobs left behind."""
    with ExitStack() as stack:
        with _naming(path):
            target = _target(path)
            try:
                stack.enter_context(_own(_hidden(target, "lock"), wait=False))
            except BlockingIOError:
                raise OSError(errno.EBUSY, "Another liefm command is writing this file") from None
        for ending in ("partial", "lock"):
            for leftover in target.parent.glob(f".*.{'[0-9a-f]' * 8}.{ending}"):
                with suppress(OSError):  # it is in use, or belongs to another user
                    _remove_leftover(leftover, wait=False)
        yield
