"""The `headrace` command. It imports an extra only when a job needs it."""

import sys
import traceback
from collections.abc import Sequence
from io import TextIOWrapper

from headrace.io import is_transient
from headrace.jobs.cli import commands
from headrace.jobs.cli.arguments import parse
from headrace.jobs.cli.signals import Terminated, TimedOut, terminating_cleanly
from headrace.jobs.errors import JobError, PartitionsFailed, describe, notes_of

__all__ = ["main"]

_TRY_LATER = 75  # EX_TEMPFAIL
_STOPS: dict[type, tuple[str, int]] = {
    Terminated: ("terminated", 143),
    TimedOut: ("stopped by --timeout", _TRY_LATER),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and give its exit status."""
    arguments = parse(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, TextIOWrapper) and sys.stdout.errors == "strict":
        # As for stderr. A name that the terminal cannot show must not fail a finished job.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with terminating_cleanly(getattr(arguments, "timeout", None)):
            getattr(commands, arguments.command)(arguments)
    except (KeyboardInterrupt, Terminated) as error:
        word, status = _STOPS.get(type(error), ("interrupted", 130))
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
        if isinstance(error, JobError | ModuleNotFoundError):
            return 2
        return _TRY_LATER if is_transient(error) else 1
    return 0
