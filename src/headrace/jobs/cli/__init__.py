"""The `headrace` command. It imports an extra only when a job needs it."""

import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import TextIOWrapper

from headrace.jobs.cli import commands
from headrace.jobs.cli.arguments import parse
from headrace.jobs.errors import JobError, PartitionsFailed, describe, notes_of

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and give its exit status."""
    arguments = parse(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, TextIOWrapper) and sys.stdout.errors == "strict":
        # As for stderr. A name that the terminal cannot show must not fail a finished job.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _terminating_cleanly():
            getattr(commands, arguments.command)(arguments)
    except (KeyboardInterrupt, _Terminated) as error:
        word, status = ("terminated", 143) if type(error) is _Terminated else ("interrupted", 130)
        print("\n  ".join([f"headrace: {word}", *notes_of(error)]), file=sys.stderr)
        return status
    except (Exception, SystemExit) as error:  # a step's sys.exit(0) is no finished run
        if arguments.traceback:
            traceback.print_exception(error)
            for partition in error.partitions if isinstance(error, PartitionsFailed) else ():
                print(partition.traceback or "", end="", file=sys.stderr)
        elif isinstance(error, JobError):
            print(error, file=sys.stderr)
        else:
            print(f"headrace: {describe(error)}", file=sys.stderr)
        if isinstance(error, PartitionsFailed) and any(each.written for each in error.partitions):
            advice = "Run again with --skip-existing to do only the rest."
            print(f"The others are published. {advice}", file=sys.stderr)
        return 2 if isinstance(error, JobError | ModuleNotFoundError) else 1
    return 0


class _Terminated(SystemExit):
    pass


def _terminate(number: int, frame: object) -> None:
    raise _Terminated(128 + number)


@contextmanager
def _terminating_cleanly() -> Iterator[None]:
    """By default SIGTERM, which schedulers send, would leave staged files and workers behind."""
    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
