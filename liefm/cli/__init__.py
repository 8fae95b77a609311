"""The `liefm` command. torch is imported only once the arguments are known to be good."""

import json
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from liefm.cli.arguments import parser


def _terminate(number: int, frame: object) -> NoReturn:
    raise SystemExit(128 + number)  # unwinds, which removes partial files


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        from liefm.cli import commands

        if report := getattr(commands, arguments.command)(arguments):
            facts, text = report
            print(json.dumps(facts) if arguments.json else text)
    except KeyboardInterrupt as interrupt:
        print(f"liefm: interrupted. {interrupt}".strip(), file=sys.stderr)
        return 130
    except (OSError, ValueError, MemoryError, FloatingPointError, ImportError) as error:
        named = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}" if named else str(error) or "out of memory"  # type: ignore[union-attr]
        print("liefm: error:", " ".join(message.split()), file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, before)
    return 0
