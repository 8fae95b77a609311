"""What the commands say to the user."""

import sys

_LONGEST = 1000


def printable(text: str) -> str:
    """Text from a file or its name, with nothing that a terminal would obey or could not show."""
    encoding = sys.stdout.encoding or "utf-8"
    plain = "".join(c if c.isprintable() or c == "\n" else "?" for c in text)
    return plain.encode(encoding, "replace").decode(encoding)


def say(kind: str, message: object) -> None:
    """One line on stderr."""
    line = " ".join(f"liefm: {kind} {message}".split())
    print(printable(line[:_LONGEST]), file=sys.stderr)


def cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return str(error) or "out of memory"
    expected = isinstance(error, OSError | ValueError | FloatingPointError | ImportError)
    return str(error) if expected else f"{type(error).__name__}: {error}"
