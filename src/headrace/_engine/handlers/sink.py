"""The handler for sinks that are built with `headrace.extend.sink` and can set rows aside."""

from __future__ import annotations

from typing import Any, Self

from headrace._engine.handlers.call import call
from headrace._engine.handlers.rejects import Rejects
from headrace._engine.observe.watch import Execution
from headrace._engine.rules.cleanup import Cleanup
from headrace._engine.rules.commit import Scope
from headrace._engine.rules.open_stream import OpenStream
from headrace._engine.runtime.effects import Job
from headrace._engine.runtime.region import Region, current
from headrace._engine.site import Site, handles
from headrace._plan import records as r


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


@handles(r.RejectingSink)
def rejecting_sink(site: Site[r.RejectingSink], value: Any, region: Region) -> Job:
    result = yield from call(site, value, region, Writing(site))
    scope, execution = region.find(Scope), region.find(Execution)
    if scope and execution and execution.site is site:
        # Its `prepare` may yet reject rows, so for observers it lasts as long as the scope.
        execution.holds += 1
        finish = Cleanup(region, lambda error: execution.release(None))
        scope.region.on_exit(lambda error: execution.release(None) if finish.withdraw() else None)
    return result
