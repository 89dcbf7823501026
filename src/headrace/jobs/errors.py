"""What a mistake in a job, or its failure, looks like."""

import os
import sys
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from traceback import walk_tb

from headrace.io import DataError, StoreError
from headrace.jobs.outcomes import Partition


class JobError(ValueError):
    """A job that cannot run as written. `problems` holds one located message for each mistake."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class PartitionsFailed(Exception):
    """Some files of a partitioned job failed. `partitions` tells what became of every file."""

    def __init__(self, partitions: Sequence[Partition]) -> None:
        super().__init__(partitions)
        self.partitions = partitions

    def __str__(self) -> str:
        failed = [each for each in self.partitions if each.error]
        lines = [f"{len(failed)} of {len(self.partitions)} partitions failed:"]
        for each in failed:
            error = str(each.error).replace("\n", "\n    ")
            lines.append(error if error.startswith(each.source) else f"{each.source}: {error}")
        return "\n  ".join(lines)


class Unfit(ValueError):
    """A value that a transform cannot convert without losing or inventing something."""


def notes_of(error: BaseException) -> list[str]:
    return [str(note).removeprefix("headrace: ") for note in getattr(error, "__notes__", ())]


def describe(error: BaseException) -> str:
    """An error in a few lines: what went wrong and where, with no traceback."""
    notes, frames = notes_of(error), _users_place(error)
    if isinstance(error, OSError) and error.filename and error.strerror:
        message = f"{error.filename}: {error.strerror}"
    elif isinstance(error, _SELF_EXPLAINING):
        message = str(error)
    else:
        return "\n  ".join([f"{type(error).__name__}: {error}", *frames, *notes])
    if not frames:
        notes = [note for note in notes if not note.startswith("raised ")]
    return "\n  ".join([message, *frames, *notes])


def _users_place(error: BaseException) -> list[str]:
    """The line of the user's own code that raised `error`, if any did."""
    place: list[str] = []
    for frame, line in walk_tb(error.__traceback__):
        module, file = str(frame.f_globals.get("__name__", "headrace")), frame.f_code.co_filename
        is_installed = {"site-packages", "dist-packages"}.intersection(file.split(os.sep))
        if module.startswith(("headrace._", "headrace.io")):
            place = []  # a sink that pulls a stream is not the cause of that stream's error
        elif not is_installed and module.partition(".")[0] not in _NOT_THE_USERS:
            place = [f"at {file}:{line}"]
    return place


_NOT_THE_USERS = {"headrace", *sys.stdlib_module_names}
_SELF_EXPLAINING = (
    DataError,
    StoreError,
    FileNotFoundError,
    PermissionError,
    ImportError,
    JobError,
    PartitionsFailed,
)


def closest(word: object, known: Iterable[object]) -> str | None:
    """The known name that `word` is probably a slip for."""
    names = {str(name).casefold(): str(name) for name in known}
    matches = get_close_matches(str(word).casefold(), names, n=1, cutoff=0.7)
    return names[matches[0]] if matches else None


def hint(word: object, known: Iterable[object]) -> str:
    """The end of a message about an unknown name: the likely one, or else a short list.

    >>> hint("sorce", ["source", "destination"])
    "; did you mean 'source'?"
    """
    names = list(known)
    if match := closest(word, names):
        return f"; did you mean {match!r}?"
    return f"; expected one of: {', '.join(map(str, names))}" if 0 < len(names) <= 20 else ""
