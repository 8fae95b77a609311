"""Compiles kernel bodies at run time with the system's C++ compiler, and keeps them on disk.

A library's name holds a hash of all that it was made from, so an upgrade never finds a stale one,
and a hash of its own bytes, so a damaged one is never loaded.
"""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from liefm.codegen.cpp import library_source
from liefm.codegen.program import Pass
from liefm.kernels import _native

_INCLUDE = Path(_native.__file__).with_name("include")
_OPTIONS = ("-std=c++20", "-O2", "-shared", "-fPIC", "-pipe")
_CACHE_BYTES = 256 << 20


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@cache
def _headers() -> str:
    return _digest(b"".join(path.read_bytes() for path in sorted(_INCLUDE.glob("*.h"))))


@cache
def _generator() -> str:
    """Stands for all the code that turns a recorded function into a body."""
    package, layers = Path(__file__).parents[1], ("formulas", "codegen", "fusion")
    paths = sorted(path for layer in layers for path in package.glob(f"{layer}/*.py*"))
    return _digest(b"".join(path.read_bytes() for path in paths))


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)


@cache
def _temporary() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="liefm-", ignore_cleanup_errors=True)


def cache_folder() -> Path:
    """Code is loaded from this folder, so nobody else may be able to write to it."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(os.environ.get("LIEFM_CACHE") or Path(home, "liefm")).absolute() / "kernels"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if status.st_uid != os.getuid() or status.st_mode & 0o022:
            raise PermissionError("other users can write to it")
        if not os.access(folder, os.W_OK):
            raise PermissionError("it is read-only")
    except OSError as error:
        _warn_once(
            f"liefm cannot keep compiled kernels in {folder} ({error}), so each process compiles "
            "its own. Set LIEFM_CACHE to a folder of your own."
        )
        return Path(_temporary().name)
    return folder


def _cached(folder: Path, key: str) -> ctypes.CDLL | None:
    for path in folder.glob(f"{key}-*.so"):
        with suppress(OSError):
            if path.stem == f"{key}-{_digest(path.read_bytes())}":
                path.touch()
                return ctypes.CDLL(str(path))
            path.unlink()
    return None


def _forget_oldest(folder: Path) -> None:
    with suppress(OSError):  # another process is doing the same
        libraries = [(path.stat(), path) for path in folder.glob("*.so")]
        total = 0
        for status, path in sorted(libraries, key=lambda pair: -pair[0].st_mtime):
            total += status.st_size
            if total > _CACHE_BYTES:
                path.unlink()
        for path in folder.glob("tmp*"):  # left by a process that was killed while it compiled
            if path.stat().st_mtime < time.time() - 3600:
                shutil.rmtree(path)


def _compile(compiler: str, options: list[str], source: str, folder: Path, key: str) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        built = Path(scratch, "body.so")
        command = [
            *shlex.split(compiler),
            *options,
            f"-I{_INCLUDE}",
            "-xc++",
            "-",
            "-o",
            str(built),
        ]
        subprocess.run(command, input=source.encode(), capture_output=True, check=True)
        # Renaming is atomic, so processes that race each leave a whole library.
        path = built.replace(folder / f"{key}-{_digest(built.read_bytes())}.so")
    library = ctypes.CDLL(str(path))
    _forget_oldest(folder)
    return library


_broken_compilers: set[str] = set()


def compile_library(source: str, instruction_set: str, flags: str) -> ctypes.CDLL | None:
    """The source as a loaded library, or None, with a warning, if it cannot be compiled."""
    return _library(source, lambda: source, instruction_set, flags)


def _library(
    identity: str, source: Callable[[], str], instruction_set: str, flags: str
) -> ctypes.CDLL | None:
    """`identity` decides the source, which is made only if the cache has no library for it."""
    folder = cache_folder()
    options = [*_OPTIONS, *flags.split(), f"-DLIEFM_ISA={instruction_set}"]
    system = [platform.system(), platform.machine()]
    key = _digest("\n".join([*system, _headers(), *options, identity]).encode())
    compiler = os.environ.get("CXX") or "c++"
    if (library := _cached(folder, key)) or compiler in _broken_compilers:
        return library
    try:
        return _compile(compiler, options, source(), folder, key)
    except (OSError, subprocess.CalledProcessError) as error:
        said = getattr(error, "stderr", b"").decode(errors="replace").strip()[:500]
        _broken_compilers.add(compiler)
        _warn_once(
            f"liefm could not compile a kernel with {compiler!r} ({said or error}). Kernels that "
            "are not prebuilt will run op by op, which is far slower. Install g++ or clang++, or "
            "set CXX to a C++20 compiler."
        )
        return None


@cache
def compile_body(step: Pass, instruction_set: str, flags: str, double: bool) -> int:
    """The address of the body's `Version`, or 0 if it cannot be compiled. The caller is C++."""
    source = partial(library_source, step, double)
    if step.formula.known_by_name:
        identity = f"{_generator()} {step.formula.name} {step.derivatives} {double}"
        library = _library(identity, source, instruction_set, flags)
    else:
        library = compile_library(source(), instruction_set, flags)
    return ctypes.addressof(ctypes.c_char.in_dll(library, "liefm_version")) if library else 0
