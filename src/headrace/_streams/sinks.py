"""The handler for sinks that are built with `headrace.extend.sink` and can set rows aside."""

from __future__ import annotations

from typing import Any, Self

from headrace._core.rules.undo import Cleanup
from headrace._core.runtime.effects import Job
from headrace._core.runtime.region import Region, current
from headrace._core.site import Site, handles
from headrace._publishing.commit import Scope
from headrace._publishing.sinks import sink, staged_execution
from headrace._streams.open_stream import OpenStream
from headrace._streams.records import RejectingSink
from headrace._streams.rejects import Rejects


class Writing:
    """Through this, a sink accounts for each of its rows, in order, inside one `with` block.

    The rejects sink runs during the block, and the share of rejects is judged at its end.
    """

    def __init__(self, site: Site) -> None:
        self._site = site
        self._rejects: Rejects | None = None

    def __enter__(self) -> Self:
        self._opened = OpenStream(self._site, current())
        self._rejects = Rejects(self._site, self._opened)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._rejects = None
        self._opened.end(error)

    def accept(self, count: int = 1) -> None:
        """Count rows that were written."""
        self._open_rejects().seen += count

    def reject(self, item: object, *errors: object) -> None:
        """Send a row to the rejects sink."""
        rejects = self._open_rejects()
        rejects.seen += 1
        rejects.add(item, rejects.seen - 1, errors)

    def _open_rejects(self) -> Rejects:
        if self._rejects is None:
            raise RuntimeError("a sink accepts and rejects rows only inside `with writing:`")
        return self._rejects


@handles(RejectingSink)
def rejecting_sink(site: Site[RejectingSink], value: Any, region: Region) -> Job:
    result = yield from sink(site, value, region, Writing(site))
    if (execution := staged_execution(site, region)) and (scope := region.find(Scope)):
        # Its `prepare` may yet reject rows, so for observers it lasts as long as the scope.
        execution.holds += 1
        finish = Cleanup(region, lambda error: execution.release(None))
        scope.region.on_exit(lambda error: execution.release(None) if finish.withdraw() else None)
    return result
