"""The `scsteer` command. Nothing heavy is imported until the arguments have been parsed."""

import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import TextIOWrapper
from typing import NoReturn

from scsteer.cli._console import describe, logging_to_stderr
from scsteer.cli._parser import parse

__all__ = ["main"]

_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
_SIGPIPE = 13


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. The exit code is 0, 1 for an error, 2 for bad usage, or 128 plus the signal that ended it."""
    args = parse(argv)
    if args.threads is not None:
        # The libraries read these when they are first imported.
        os.environ.update(dict.fromkeys(_THREAD_LIMITS, str(args.threads)))
    if isinstance(sys.stdout, TextIOWrapper):
        # Redirected on Windows, it would be in a code page that lacks most of the letters in users' labels.
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with _unwinding_on_sigterm(), logging_to_stderr(quiet=args.quiet):
            from scsteer.cli._commands import COMMANDS

            COMMANDS[args.command](args)
            sys.stdout.flush()
    except BrokenPipeError:
        # Python would flush stdout once more on its way out, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + _SIGPIPE
    except KeyboardInterrupt:
        print("scsteer: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except Exception as error:
        if args.debug:
            raise
        print(f"scsteer: error: {describe(error)}", file=sys.stderr)
        return 1
    return 0


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """A scheduler's SIGTERM becomes an exception, so that unfinished files are removed."""

    def stop(number: int, _: object) -> NoReturn:
        raise SystemExit(128 + number)

    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
