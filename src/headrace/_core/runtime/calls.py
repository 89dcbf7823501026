"""Counting the work in a region, which may outlast the step that was waiting for it."""

from __future__ import annotations

from collections.abc import Callable, Generator
from functools import partial
from typing import Any, TypeVar

from headrace._core.runtime.cancel import Event
from headrace._core.runtime.region import Region

J = TypeVar("J", bound=Generator[Any, Any, Any])


class Calls:
    """Provide one to learn when all the threads and tasks inside a region have ended.

    Work counts itself before it checks its token, so what begins too late calls nothing.
    """

    def __init__(self) -> None:
        self.running: set[object] = set()
        self._ended: Event | None = None

    def begin(self) -> Callable[[], None]:
        """Count one more. Gives the function to call at its end."""
        self.running.add(work := object())
        return partial(self._end, work)

    def _end(self, work: object) -> None:
        self.running.discard(work)
        if not self.running and self._ended is not None:
            self._ended.set()

    def next_end(self) -> Event | None:
        """An event for when nothing is running any more; None if nothing is now."""
        self._ended = ended = Event()
        return ended if self.running else None


def begin(region: Region) -> Callable[[], object]:
    return calls.begin() if (calls := region.find(Calls)) else bool


def counted(job: J, region: Region) -> J:
    """The job, counted while it runs. Use it where a job gets a thread or a task of its own."""
    calls = region.provided.get(Calls)
    return job if calls is None else _counted(job, calls)  # type: ignore[return-value]


def _counted(job: Generator[Any, Any, Any], calls: Calls) -> Generator[Any, Any, Any]:
    end = calls.begin()
    try:
        return (yield from job)
    finally:
        end()


def count_as_in(home: Region, region: Region) -> Region:
    """An iterator's work counts in the region that made it, wherever it is read."""
    if (calls := home.find(Calls)) is not region.find(Calls):
        region.provided = region.provided.but(Calls, calls)
    return region
