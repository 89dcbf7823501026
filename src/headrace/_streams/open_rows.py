"""`Node.stream`: a run whose rows its caller reads, and which ends with the caller's block."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import Any, Generic, TypeVar

from headrace._core.iterators import closing
from headrace._core.rules import cleanup, notes, runs
from headrace._core.runtime import blocking
from headrace._core.runtime.cancel import GRACE, CancelToken
from headrace._core.runtime.dedicated_thread import DedicatedThread
from headrace._core.runtime.effects import Await, Job, Outcome
from headrace._core.runtime.region import Region
from headrace._core.site import Site
from headrace._streams import open_stream
from headrace._streams.held import Held
from headrace._streams.open_stream import Streams
from headrace._streams.reshape import passed_on
from headrace._streams.stream import Stream
from headrace._values.errors import WiringError

Row = TypeVar("Row", covariant=True)

_WHY = "when its `with` block ended"


class OpenRows(Generic[Row]):
    """What `stream` gives: a context manager, plain or async, for a pipeline's rows."""

    def __init__(self, site: Site, value: Any) -> None:
        self._site, self._value = site, value
        self._rows: Stream | None = None

    def _started(self, region: Region) -> Job:
        if self._rows is not None:
            raise WiringError("this stream is open already: call stream() again for each reader")
        site, held = self._site, Held(region.run)
        region.run.is_still_read = True
        result = yield from site.execute(self._value, Region(region).provide(held))
        latest = [each.opened for each in open_stream.still_open(region)[:1]]
        # The stream that `using` gives has been passed on already.
        is_ready = type(result) is Stream and latest == [result.opened] and latest[0].keeps_resource
        self._rows = result if is_ready else passed_on(site, region, result)
        self._streams, self._held = open_stream.still_open(region), held
        return self._rows

    def _closed(self, error: BaseException | None) -> Job:
        rows, self._rows = self._rows, None
        assert rows is not None
        region, (last, *others) = rows.opened.home, self._streams
        region.run.state(Streams).has_stopped_short = True
        if rows.reader is not None and (pending := rows.reader.pending) is not None:
            import asyncio

            pending.cancel()
            yield Await(asyncio.wait([pending], timeout=GRACE), region.unstoppable())
        try:
            last.close(error, _WHY)
            if self._held.generators:
                closing.soon(self._held.closed(error, region), region.run)
            yield from closing.finished(region)
        finally:
            for stream in others:  # Those that a step's own code was reading.
                stream.close(error, _WHY)
            region.run.state(Streams).kept.clear()
        yield from closing.finished(region)
        region.run.raise_late_error()

    def __enter__(self) -> Iterator[Row]:
        return _unwrapped(runs.run_sync(self._started(region := runs.begin()), region))  # type: ignore[no-any-return]

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _end(blocking.drive(self._closed(error)), error)

    async def __aenter__(self) -> AsyncIterator[Row]:
        import asyncio

        from headrace._streams.async_reading import StreamReader

        if is_first := self._rows is None:
            self._thread = DedicatedThread()  # A source may be bound to the thread that opened it.
        outcome = await runs.run_async(self._started, self._thread)
        if outcome.error is not None and is_first:
            self._thread.finish()
        rows = _unwrapped(outcome)
        thread = None if self._thread.is_claimed else self._thread
        rows.reader = StreamReader(rows.opened, rows.rows, rows.guard, thread)
        rows.reader.owner = asyncio.current_task()
        return rows  # type: ignore[no-any-return]

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        from headrace._core.runtime import tasks

        assert self._rows is not None
        region = self._rows.opened.home
        outcome = await tasks.drive(self._closed(error), CancelToken())
        self._thread.finish()
        # We may have been cancelled again, or a call may still be running.
        waiting = cleanup.wait_for_abandoned(region, error, is_over=True)
        stop, _ = await tasks.drive(waiting, CancelToken())
        outcome = outcome if stop is None else Outcome(None, stop)
        _end(outcome, error)


def _unwrapped(outcome: Outcome) -> Any:
    if outcome.error is not None:
        raise outcome.error  # The notes below name the step.
    return outcome.value


def _end(closed: Outcome, error: BaseException | None) -> None:
    """A failure to close does not mask the error that ended the block."""
    if closed.error is None or closed.error is error:
        return
    notes.hide_engine(closed.error)
    if error is None or isinstance(error, GeneratorExit) or not isinstance(closed.error, Exception):
        raise closed.error
    notes.also_failed(error, [closed.error])
