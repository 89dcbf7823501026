"""Counting the work inside a `using`, which may outlast the step that was waiting for it."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, TypeVar

from headrace._engine.runtime.cancel import Token
from headrace._engine.runtime.region import Region

J = TypeVar("J", bound=Generator[Any, Any, Any])


class Calls:
    """Work counts itself before it checks its token, so what begins too late calls nothing."""

    def __init__(self) -> None:
        self.running: set[object] = set()
        self._ended: Token | None = None

    def begin(self) -> Callable[[], None]:
        """Gives the function that ends it."""

        def end() -> None:
            self.running.discard(end)
            if not self.running and self._ended is not None:
                self._ended.cancel()

        self.running.add(end)
        return end

    def signal_of_end(self) -> Token | None:
        """None if nothing is running."""
        self._ended = ended = Token()
        return ended if self.running else None


def begin(region: Region) -> Callable[[], object]:
    return calls.begin() if (calls := region.find(Calls)) else bool


def counted(job: J, region: Region) -> J:
    """For a job that is about to get a thread or a task of its own."""
    calls = region.provided.get(Calls)
    return job if calls is None else _counted(job, calls)  # type: ignore[return-value]


def _counted(job: Generator[Any, Any, Any], calls: Calls) -> Generator[Any, Any, Any]:
    end = calls.begin()
    try:
        return (yield from job)
    finally:
        end()


def count_as_in(home: Region, region: Region) -> Region:
    """A stream's work belongs to the `using` in which it was made, wherever it is read."""
    if (calls := home.provided.get(Calls)) is not region.provided.get(Calls):
        region.provided = {**region.provided, Calls: calls}
    return region
