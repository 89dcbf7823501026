"""The input of a step that has other things to wait for besides its next row."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from time import monotonic
from typing import Any

from headrace._core.iterators import closing
from headrace._core.iterators.stopping import Demand, Stop
from headrace._core.rules.on_loop import stays_on_loop
from headrace._core.runtime import blocking
from headrace._core.runtime.calls import count_as_in
from headrace._core.runtime.cancel import GRACE, ChildToken, Event, interrupts
from headrace._core.runtime.effects import Await, Job, Until
from headrace._core.runtime.region import Region, Within
from headrace._core.site import Site
from headrace._observing.watch import watch_of
from headrace._streams import items
from headrace._streams.open_stream import OpenStream, StreamBase, is_async_only
from headrace._streams.snapshot import own_copy
from headrace._streams.stream import is_awaited


class InTurn:
    """Reads each row when it is asked for, on the reader's thread, which its source may need."""

    has_ended = False
    error: BaseException | None = None  # It is raised after the rows before it have come out.
    since = 0.0

    def __init__(self, rows: Iterator[Any]) -> None:
        self._rows = rows

    def take(self, most: int) -> list[Any]:
        rows: list[Any] = []
        try:
            rows.extend(islice(self._rows, most))
        except Exception as error:
            self.error = error
        self.has_ended = len(rows) < most
        return rows


class Feed:
    """Reads ahead on a task or thread of its own, as far as it is allowed. `wake` tells of rows."""

    error: BaseException | None = None
    since = 0.0  # When the oldest row that is waiting came.

    def __init__(
        self,
        source: Any,
        site: Site,
        opened: OpenStream,
        wake: Callable[[], object],
        *,
        copies: bool = False,
    ) -> None:
        self._source, self._site, self._opened = source, site, opened
        opened.has_feed = True
        self._wake, self._copies = wake, copies
        self._rows: deque[Any] = deque()
        self._taken = self._allowed = 0
        self._is_awaited = self._is_done = False
        self._has_room = Event()
        self._thread: int | None = None
        self._demand = Demand(unwinds=opened.home.run)
        self._token = ChildToken(opened.region.token)
        self._region = Region(opened.region, token=self._token).provide(self._demand)
        count_as_in(opened.home, self._region)
        is_async = is_async_only(source) and hasattr(source, "__aiter__") and not watch_of(site)
        self._is_task = is_async or (opened.is_on_loop and _suits_the_loop(source, opened.home))
        if self._is_task:
            opened.home.run.loop()  # It raises if there can be none.
            job = self._as_task()
        else:
            # The source is closed where it is read.
            self._inner = OpenStream(site, self._region, opened.sources)
            self._inner.wanted, self._inner.reads_ahead, opened.sources = opened.wanted, True, []
            job = self._on_thread()
        opened.reads_ahead = True
        self._ended = blocking.start_apart(job, self._region, on_loop=self._is_task)
        self._ended.listen(self._note_end)
        opened.at_end(self._finish, first=True)

    @property
    def has_ended(self) -> bool:
        return self._is_done and not self._rows

    def allow(self, count: int) -> None:
        """Let it hold this many rows."""
        if self._taken + count > self._allowed:
            self._allowed = self._taken + count
            self._has_room.set()

    def take(self, most: int) -> list[Any]:
        """The rows that are there now. If there are none, `wake` is called for the next."""
        self.allow(most)
        self._is_awaited = not self._rows
        count, pop = min(most, len(self._rows)), self._rows.popleft
        self._taken += count
        return [pop() for _ in range(count)]

    def _note_end(self) -> None:
        self._is_done = True
        self._wake()

    def _add(self, row: Any) -> None:
        if not self._rows:
            self.since = monotonic()
        self._rows.append(own_copy(row) if self._copies else row)
        if self._is_awaited:
            self._is_awaited = False
            self._wake()

    def _may_read(self, count: int) -> Job:
        """Wait until one more than `count` rows may be read. Gives False if none is wanted."""
        while True:
            self._has_room = event = Event()
            # A task waits to be cancelled, or that might come while it closes its source.
            if self._demand.unwanted.is_set and not self._is_task:
                return False
            if count < self._allowed:
                return True
            yield Until(event, self._region)

    def _on_thread(self) -> Job:
        self._thread, unwanted, count = threading.get_ident(), self._demand.unwanted, 0
        yield from ()
        try:
            with Within(self._region), suppress(Stop), self._inner:
                if blocking.drive(self._may_read(0)).unwrap():
                    try:
                        for row in items.rows_of(self._source, self._site, self._inner):
                            self._add(row)
                            is_full = (count := count + 1) >= self._allowed or unwanted.is_set
                            if is_full and not blocking.drive(self._may_read(count)).unwrap():
                                break
                    except Exception:
                        if not unwanted.is_set:
                            raise
                if unwanted.is_set:
                    raise Stop(self._demand.failure, None)
        except BaseException as error:
            self.error = error

    def _as_task(self) -> Job:
        try:
            yield from self._may_read(0)
            yield Await(self._read(), self._region)
        except BaseException as error:
            self.error = error

    async def _read(self) -> None:
        from headrace._core.runtime.tasks import drive
        from headrace._streams.async_reading import rows_of

        add, count = self._add, 0
        generators = list(_async_sources(self._source))
        try:
            async for row in rows_of(self._source, self._opened):
                add(row)
                if (count := count + 1) >= self._allowed:
                    (await drive(self._may_read(count), self._token)).unwrap()
        finally:
            for generator, path in generators:  # Each expects the task that read it to close it.
                if not any(each.has_feed for each in path):
                    await closing.close_async(generator)

    def _finish(self, reason: BaseException | None) -> None:
        self._demand.failure, had_ended = reason, self._is_done
        self._demand.unwanted.set()
        self._has_room.set()
        if self._is_task or interrupts(reason):
            self._token.cancel()
        if had_ended or sys.is_finalizing() or self._thread == threading.get_ident():
            self._token.detach()
        else:
            closing.soon(self._stopped(reason), self._opened.home.run)

    def _stopped(self, reason: BaseException | None) -> Job:
        """After an early stop the steps before us end in order, however long a read takes."""
        region, token = self._opened.region, self._token
        try:
            if reason is None and not token.cancelled:
                yield Until(self._ended, region)
            else:
                yield Until(self._ended, region.unstoppable(), min(GRACE, token.grace_left()))
        finally:
            token.cancel(grace=0)
            token.detach()
        if isinstance(self.error, Exception) and self.error is not reason:
            raise self.error


def _suits_the_loop(source: Any, region: Region) -> bool:
    """Plain steps over plain rows do not: they are far quicker if they stay on one thread."""
    from headrace._streams.async_reading import needs_no_thread  # It imports asyncio.

    is_plain = not (is_awaited(source) or is_async_only(source) or stays_on_loop(region))
    return not is_plain and needs_no_thread(source, region)


def _async_sources(source: Any, *path: OpenStream) -> Iterator[tuple[Any, tuple[OpenStream, ...]]]:
    """The async iterators that `source` is read from, each with the streams on the way."""
    if isinstance(source, StreamBase):
        for each in source.opened.sources:
            yield from _async_sources(each, *path, source.opened)
    elif hasattr(source, "__anext__"):
        yield source, path
