"""Handing one thread's rows to readers on other threads, through a bounded buffer.

Rows are appended to a list that the readers can already see. So a fast source hands over whole
chunks, and a slow one never sits on a half-filled chunk while it waits for its next row.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from time import monotonic
from typing import Any

from headrace._core.iterators.stopping import Demand, Unwind
from headrace._core.rules import notes, refusals
from headrace._core.runtime.blocking import TaskGroup, refuse_on_loop
from headrace._core.runtime.cancel import Cancelled, interrupts
from headrace._core.runtime.effects import START, Job, Outcome
from headrace._core.runtime.mailbox import Mailbox
from headrace._core.runtime.region import Region
from headrace._core.site import Site
from headrace._observing.watch import watch_of
from headrace._streams.open_stream import OpenStream
from headrace._streams.snapshot import own_copy
from headrace._streams.stream import stream
from headrace._values.errors import StreamAborted

# Chunks grow only while they pass quickly. Slow rows tend to be large, and gain nothing.
_SMALLEST, _LARGEST = 8, 1024
_QUICK_SECONDS = 0.02


class _Chunk(list[Any]):
    sealed = False


class _Reader:
    def __init__(self) -> None:
        self.chunks: Mailbox[_Chunk | None] = Mailbox()
        self.bell: Mailbox[None] = Mailbox()
        self.chunks_read = 0
        self.idle_at: tuple[_Chunk, int] | None = None  # How far it had read when it last waited.
        self.started = False
        self.wants_more = True

    def wake(self) -> None:
        self.chunks.put(None)
        self.bell.put(None)


class Broadcast:
    """Runs each site on a thread, with a stream of all the rows as its input."""

    def __init__(self, sites: Sequence[Site], region: Region, wrapper: str) -> None:
        self.failure: BaseException | None = None
        self.demand = Demand()
        self._group = TaskGroup.under(region)
        self._sites, self._wrapper = sites, wrapper
        self._readers = [_Reader() for _ in sites]
        self._outcomes = [START] * len(sites)
        self._chunk, self._chunks_opened = _Chunk(), 0
        self._size, self._opened_at = _SMALLEST, 0.0
        self._attention = self._has_mutable_rows = self._is_awaited = False
        self.is_live = False  # The rows come from an async or prefetched source.

    def start(self) -> None:
        self._open_chunk()
        self._group.region.token.listen(partial(self._abort, Cancelled()))
        for key, site in enumerate(self._sites):
            job = self._branch(site, self._readers[key], Region(self._group.region))
            self._group.on_thread(key, job, force=True)

    @property
    def was_read(self) -> bool:
        return all(reader.started for reader in self._readers)

    def pump(self, rows: Iterator[Any]) -> None:
        """Pass on `rows`, until they end, a reader fails or no reader wants more."""
        plain = None
        while self._is_wanted():
            append = self._chunk.append
            for row in islice(rows, self._size - len(self._chunk)):
                if row.__class__ is not plain:
                    if isinstance(row, dict | list):
                        # Copied here as well, since the source may reuse it for the next row.
                        self._has_mutable_rows, row = True, own_copy(row)
                    else:
                        plain = row.__class__
                append(row)
                if self._attention:
                    self._ring()
                    if not self._is_wanted():
                        return
            if len(self._chunk) < self._size:
                return
            self._turn_chunk()

    def wait_until_read(self) -> None:
        """Wait until every reader has dealt with the rows so far, and has asked for the next."""
        self._is_awaited = True
        while self.failure is None and not all(map(self._has_read_all, self._readers)):
            self._wait()

    def _has_read_all(self, reader: _Reader) -> bool:
        chunk, count = reader.idle_at or (None, 0)
        return not reader.wants_more or (chunk is self._chunk and count == len(self._chunk))

    def finish(self, reason: BaseException | None) -> list[Outcome]:
        """End the data, or abort it for `reason`. Gives each reader's outcome."""
        try:
            if reason is None:
                self._end_data()
            else:
                self._abort(reason)
            while self._group.pending and not interrupts(reason) and self._group.can_wait():
                self._wait()
        except BaseException as error:
            reason = error
            raise
        finally:
            self._group.finish(reason)
        return self._outcomes

    def _is_wanted(self) -> bool:
        return self.failure is None and any(reader.wants_more for reader in self._readers)

    def _turn_chunk(self) -> None:
        self._chunk.sealed = True
        self._ring()
        while self.failure is None and any(
            reader.wants_more and reader.chunks_read < self._chunks_opened - 1
            for reader in self._readers
        ):
            self._wait()
        while self._group.has_news():
            self._wait()
        quick = monotonic() - self._opened_at < _QUICK_SECONDS
        self._size = min(self._size * 2, _LARGEST) if quick else max(self._size // 2, _SMALLEST)
        self._open_chunk()

    def _open_chunk(self) -> None:
        self._chunk, self._opened_at = _Chunk(), monotonic()
        self._chunks_opened += 1
        for reader in self._readers:
            if reader.wants_more:
                reader.chunks.put(self._chunk)

    def _wait(self) -> None:
        if (arrived := self._group.next()) is not None:
            self._outcomes[arrived[0]] = arrived[1]

    def _ring(self) -> None:
        self._attention = False
        for reader in self._readers:
            if not reader.bell.items:
                reader.bell.put(None)

    def _end_data(self) -> None:
        for reader in self._readers:
            reader.chunks.put(None)
        self._chunk.sealed = True
        self._ring()

    def _abort(self, reason: BaseException) -> None:
        if self.failure is None:
            self.failure = self.demand.failure = reason
        self.demand.unwanted.set()
        for reader in self._readers:
            reader.wake()
        self._attention = True
        self._group.nudge()

    def _branch(self, site: Site, reader: _Reader, region: Region) -> Job:
        try:
            rows = stream(site, region, partial(self._read, reader), chunked=True)
            rows.opened.is_live = self.is_live
            if watch := watch_of(site):
                watch.measure(rows, None)
            result = yield from site.execute(rows, region)
            with notes.Blaming(site, region.run):
                refusals.refuse_lazy_result(result, self._wrapper)
            return result
        except BaseException as error:
            self._abort(error)
            raise
        finally:
            self._leave(reader)

    def _leave(self, reader: _Reader, reason: object = None) -> None:
        reader.wants_more = False
        if not self._is_wanted():
            self.demand.unwanted.set()
        reader.wake()
        self._attention = True
        self._group.nudge()

    def _read(self, reader: _Reader, opened: OpenStream) -> Iterator[list[Any]]:
        refuse_on_loop(opened.region)
        reader.started = True
        opened.at_end(partial(self._leave, reader))
        if (demand := opened.region.find(Demand)) and demand.unwinds is opened.home.run:
            demand.unwanted.listen(partial(self._leave, reader))
        while (chunk := reader.chunks.get()) is not None:
            done = 0
            while not (chunk.sealed and done == len(chunk)):
                self._check(reader, opened)
                if rows := chunk[done:]:
                    done += len(rows)
                    yield list(map(own_copy, rows)) if self._has_mutable_rows else rows
                    continue
                # Ask first and look again, or a row appended in between would ring no bell.
                self._attention = True
                if done == len(chunk) and not chunk.sealed:
                    reader.idle_at = chunk, done
                    if self._is_awaited:
                        self._group.nudge()
                    reader.bell.get()
            reader.chunks_read += 1
            self._group.nudge()
        self._check(reader, opened)

    def _check(self, reader: _Reader, opened: OpenStream) -> None:
        opened.region.token.check()
        demand = None if reader.wants_more else opened.region.find(Demand)
        if demand and isinstance(objection := demand.objection(opened.home.run), Unwind):
            raise objection
        if interrupts(self.failure):
            raise Cancelled
        if self.failure is not None:
            name = type(self.failure).__name__
            raise StreamAborted(
                f"the rows stopped at a failure elsewhere ({name})"
            ) from self.failure
        if not reader.wants_more:
            raise StreamAborted("this stream was closed when the branch that read it returned")
