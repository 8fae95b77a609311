"""Turns a file's bytes into blocks of text."""

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Generator
from pathlib import Path

BLOCK = 2**22  # characters that are parsed at a time, which bounds the working memory
_LONGEST_LINE = 2**24
# After any byte-order mark. The last takes any bytes, so numbers survive every other code page.
_ENCODINGS = ["utf-8", "cp1252", "latin-1"]
_SAMPLE = 2**16  # bytes that decide the encoding
# Ends between two characters in UTF-8 and in UTF-16 alike.
_WHOLE_CHARACTERS = re.compile(rb"(?s)(?:..)*[\0-\x7f]{2}")
_DAMAGED = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def _require_one_member(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if len(names := archive.namelist()) != 1:
            raise ValueError(f"this archive holds {len(names)} files: unpack the one to read")


def _decoded(stream: io.BufferedReader) -> io.TextIOWrapper:
    from bs4.dammit import UnicodeDammit

    sample = stream.peek() or b"\n"
    if len(sample) == _SAMPLE and (whole := _WHOLE_CHARACTERS.match(sample)):
        sample = whole.group()
    encoding = UnicodeDammit(sample, user_encodings=_ENCODINGS).original_encoding
    return io.TextIOWrapper(stream, encoding or "utf-8", errors="replace")


def blocks(path: Path) -> Generator[str, None, None]:
    """The text in runs of whole lines, each of which ends in a line feed."""
    from fsspec.core import OpenFile
    from fsspec.implementations.local import LocalFileSystem

    try:
        if path.suffix.lower() == ".zip":
            _require_one_member(path)
        with OpenFile(LocalFileSystem(), str(path.absolute()), compression="infer") as file:
            text = _decoded(io.BufferedReader(file, _SAMPLE))
            while block := text.read(BLOCK) + (rest := text.readline(_LONGEST_LINE)):
                if len(rest) == _LONGEST_LINE:
                    raise ValueError(f"a line is longer than {_LONGEST_LINE:,} characters")
                # Files that were joined have byte-order marks in the middle.
                yield block.replace("\ufeff", "").removesuffix("\n") + "\n"
    except _DAMAGED as error:
        raise ValueError(f"the compressed data is damaged ({error})") from None
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
