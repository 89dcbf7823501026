"""Several files read as one source."""

from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Any

from headrace import Failure
from headrace.extend import Reading, source
from headrace.jobs.assembly import AnyNode

Files = Callable[[], Iterable[str]]


def read_all(files: Files, read: Callable[[str], AnyNode], place: str) -> AnyNode:
    """A source of the records of each file in turn. `files` is called on every run."""
    return source(partial(_read, files, read), name="read_files", place=place)


def _read(
    files: Files, read: Callable[[str], AnyNode], reading: Reading
) -> Generator[Any, None, None]:
    for file in files():
        trace = read(file).trace()  # for the lines that it skips
        if isinstance(trace.result, Failure):
            raise trace.result.error
        yield from trace.result.value
        for reason, count in trace.root.skipped.items():
            for _ in range(count):
                reading.skip(reason)
