"""`async for` over a stream: on the loop where its steps allow that, and otherwise on a thread."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator
from typing import Any
from weakref import WeakMethod, ref

from headrace._core.iterators import closing
from headrace._core.iterators.async_source import in_one_task
from headrace._core.iterators.stopping import Demand, stop
from headrace._core.iterators.thread_reader import ThreadReader, as_async
from headrace._core.rules import notes, on_loop
from headrace._core.runtime.cancel import Cancelled
from headrace._core.runtime.dedicated_thread import DedicatedThread
from headrace._core.runtime.region import Region, current
from headrace._streams.open_stream import IN_MEMORY, OpenStream, StreamBase, Streams
from headrace._values.errors import StreamAborted


def needs_no_thread(source: Any, region: Region, *, is_for_threads: bool = False) -> bool:
    """Whether a step in `region` can read `source` on the loop without holding that up."""
    if isinstance(source, StreamBase):
        return _can_stay_on_loop(source.opened, is_for_threads=is_for_threads)
    if hasattr(source, "__aiter__") or isinstance(source, IN_MEMORY):
        return True
    return on_loop.is_called_there(source, region)


def _can_stay_on_loop(opened: OpenStream, *, is_for_threads: bool = False) -> bool:
    """Whether this stream, and those before it, can be read by their async forms.

    A prefetch reads those before it on its own thread, so they need none. That does not count if
    its rows are for plain steps, which are better off on one thread, where they keep a connection.
    """
    is_for_threads |= opened.calls_on_threads
    has_async_form = opened.body_async is not None and not opened.has_begun
    may_use_it = (opened.home.run.is_async or opened.is_async_only) and opened.thread is None
    if not (has_async_form and may_use_it):
        return False
    return (opened.prefetches and not is_for_threads) or all(
        needs_no_thread(each, opened.home, is_for_threads=is_for_threads) for each in opened.sources
    )


class StreamReader:
    """How one stream is being read. It is chosen at the first row, and kept by the stream."""

    def __init__(
        self,
        opened: OpenStream,
        rows: Iterator[Any],
        guard: Any,
        thread: DedicatedThread | None = None,
    ) -> None:
        self.owner: asyncio.Task[Any] | None = None  # The task that has it in an `async with`.
        self.pending: asyncio.Task[Any] | None = None  # The task that is waiting for a row.
        self._latest: asyncio.Task[Any] | None = None
        self.rows: AsyncIterator[Any]
        if opened.home.run.on_loop() and _can_stay_on_loop(opened):
            opened.is_on_loop = True
            self.rows = _on_the_loop(opened, ref(guard))
        else:
            thread = opened.thread or thread
            self.rows = reader = ThreadReader(rows, guard, opened.home, thread and thread.lend())
            opened.close_on_its_thread = WeakMethod(reader.close)

    async def next_row(self, stream: StreamBase, *, is_iterated: bool = False) -> Any:
        """A task other than the owner may be one of many, unless it is in an `async for`."""
        if stream.opened.aborted is not None:
            raise StreamAborted(f"this stream was closed {stream.opened.aborted}")
        self.pending = asyncio.current_task()
        if self._latest is not self.pending and self.owner not in (None, self.pending):
            self._latest = self.pending
            if not (is_iterated and _has_a_loop(self.pending)):
                stream.opened.home.run.state(Streams).is_read_by_many_tasks = True
        try:
            return await self.rows.__anext__()
        finally:
            self.pending = None


def _has_a_loop(task: Any) -> bool:
    """Not if it was made for one row, as by `create_task(anext(rows))`."""
    return getattr(task.get_coro(), "cr_code", None) is not StreamReader.next_row.__code__


async def listed(stream: Any) -> list[Any]:
    stream.opened.listed_in = kept = list[Any]()
    others = [row async for row in stream.read_async()]
    return kept or others


async def _on_the_loop(opened: OpenStream, guard: ref[Any]) -> AsyncIterator[Any]:
    """A stream's rows, from its async form.

    `guard` is its plain generator, which is never pulled. Ending that closes what the stream holds.
    It is held weakly, since asyncio keeps a dropped generator alive for a while.
    """
    run, reason, kept = opened.home.run, None, opened.listed_in
    if opened.body_async is not None:
        opened.begin()
        try:
            async for row in opened.body_async(opened):
                if kept is None:
                    yield row
                else:
                    kept.append(row)
                if opened.has_ended:
                    break
                if opened.region.token.cancelled:
                    raise Cancelled
            else:
                opened.note_last_row()
                stop(guard(), None)
        except GeneratorExit:
            raise
        except BaseException as error:
            if opened.has_ended and isinstance(error, asyncio.CancelledError):
                raise  # Whoever has closed it is waiting for this task.
            if isinstance(reason := error, Exception):
                notes.blame(error, opened.site, run, reading=opened.site.plan.takes_input)
            stop(guard(), error)
    if run.closing is not None:
        await run.closing.finish()
    if reason is None:
        run.raise_late_error()
        next(guard() or iter(()), None)  # It raises if the stream was closed for a failure.
        return
    if run.returned:
        notes.hide_engine(reason)
    raise reason


def rows_of(source: Any, opened: OpenStream) -> AsyncIterator[Any]:
    """An async iterator over the input of a stream step, which is closed with its stream."""
    if not hasattr(source, "__aiter__"):
        return as_async(opened.iterate(source))
    opened.pass_on_wanted(source)
    if isinstance(source, StreamBase):
        stream: Any = source
        return stream.read_async()  # type: ignore[no-any-return]
    rows: AsyncIterator[Any] = aiter(source)
    has_one_task = current().find(Demand) is not None  # That of a feed.
    if opened.home.run.state(Streams).is_read_by_many_tasks and not has_one_task:
        rows = in_one_task(rows)
    opened.at_end(lambda _: closing.aclose_soon(rows, opened.home), first=True)
    return rows


def rows_inside(item: Any, opened: OpenStream) -> AsyncIterator[Any]:
    """The same for an item that is itself an iterable, of which nothing was known beforehand."""
    if hasattr(item, "__aiter__"):
        return aiter(item)  # type: ignore[no-any-return]
    if needs_no_thread(item, opened.home):
        return as_async(iter(item))
    return ThreadReader((row for row in item), None, opened.home, None)
