"""The `liefm` command. torch is imported only once the arguments are known to be good."""

import json
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NoReturn

from liefm.cli.arguments import parser
from liefm.cli.messages import cause, printable, say


def _terminate(number: int, frame: object) -> NoReturn:
    raise SystemExit(128 + number)  # unwinds, which removes partial files


def _run(arguments: Namespace) -> None:
    from liefm.cli import commands

    if report := getattr(commands, arguments.command)(arguments):
        facts, text = report
        try:
            strict = json.dumps(facts, allow_nan=False)
        except ValueError:
            raise FloatingPointError(f"the result is not finite: {text}") from None
        print(strict if arguments.json else printable(text), flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as it is under nohup
                stack.callback(signal.signal, number, signal.signal(number, _terminate))
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *_, **__: say("warning:", message)
        try:
            _run(arguments)
        except KeyboardInterrupt as interrupt:
            say("interrupted.", interrupt)
            return 130
        except Exception as error:
            if sys.flags.dev_mode:  # python -X dev shows the traceback
                raise
            say("error:", cause(error))
            return 1
    return 0
