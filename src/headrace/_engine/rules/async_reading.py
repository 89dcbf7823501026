"""`async for` over a stream: on the loop where its steps allow that, and otherwise on a thread."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, Self
from weakref import WeakMethod, ref

from headrace._engine.rules import closing, notes, on_loop
from headrace._engine.rules.open_stream import OpenStream
from headrace._engine.rules.stream import END, Stop, Stream, stop
from headrace._engine.runtime import blocking, calls, tasks
from headrace._engine.runtime.cancel import Cancelled, ChildToken, Token
from headrace._engine.runtime.effects import Job, Outcome, Until
from headrace._engine.runtime.keeper import Keeper
from headrace._engine.runtime.region import OUTSIDE, Region, ambient, current
from headrace._plan import one_shot
from headrace._values.errors import StreamAborted

_IN_MEMORY = (list, tuple, range, dict, set, frozenset, str)


def needs_no_thread(source: Any, region: Region) -> bool:
    """Whether a step in `region` can read `source` on the loop without holding that up."""
    if isinstance(source, Stream):
        opened = source.opened
        return (
            opened.body_async is not None
            and not opened.has_begun
            and opened.home.run.is_async
            and opened.keeper is None
            and all(needs_no_thread(each, opened.home) for each in opened.sources)
        )
    if hasattr(source, "__aiter__") or isinstance(source, _IN_MEMORY):
        return True
    return on_loop.stays_on_loop(region) and not on_loop.may_wait_for_loop(source, region.run)


class Reader:
    """How one stream is being read. It is chosen at the first row, and kept by the stream."""

    def __init__(self, stream: Stream, keeper: Keeper | None = None) -> None:
        opened, home = stream.opened, stream.opened.home
        self.pending: asyncio.Task[Any] | None = None  # The task that is waiting for a row.
        self.rows: AsyncIterator[Any]
        if home.run.on_loop() and needs_no_thread(stream, home):
            opened.is_on_loop = True
            self.rows = _on_the_loop(opened, ref(stream.guard))
        else:
            keeper = opened.keeper or keeper
            rows = ThreadReader(stream.rows, stream.guard, home, keeper and keeper.lend())
            self.rows = rows
            opened.close_on_its_thread = WeakMethod(rows.close)

    async def next_row(self, stream: Stream) -> Any:
        if stream.opened.aborted is not None:
            raise StreamAborted(f"this stream was closed {stream.opened.aborted}")
        self.pending = asyncio.current_task()
        try:
            return await self.rows.__anext__()
        finally:
            self.pending = None


async def listed(stream: Stream) -> list[Any]:
    return [row async for row in stream]


async def _on_the_loop(opened: OpenStream, guard: ref[Any]) -> AsyncIterator[Any]:
    """The guard is never pulled, but ending it closes what the stream holds, as for any reader.

    It is held weakly, since asyncio keeps a dropped generator alive for a while.
    """
    run, reason = opened.home.run, None
    if opened.body_async is not None:
        opened.begin()
        try:
            async for row in opened.body_async(opened):
                yield row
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
        return _as_async(opened.iterate(source))
    rows: AsyncIterator[Any] = aiter(source)
    if not isinstance(source, Stream):
        opened.at_end(lambda _: closing.aclose_soon(rows, opened.home), first=True)
    elif source.reader is None and source.opened.aborted is None:
        source.reader = Reader(source)
        return source.reader.rows  # Our own reader keeps track of who is waiting.
    return rows


def rows_inside(item: Any, opened: OpenStream) -> AsyncIterator[Any]:
    """The same for an item that is itself an iterable, of which nothing was known beforehand."""
    if hasattr(item, "__aiter__"):
        return aiter(item)  # type: ignore[no-any-return]
    if needs_no_thread(item, opened.home):
        return _as_async(iter(item))
    return ThreadReader((row for row in item), None, opened.home, None)


async def _as_async(rows: Iterator[Any]) -> AsyncIterator[Any]:
    for row in rows:
        yield row


class ThreadReader(AsyncIterator[Any]):
    """Pulls each row when it is asked for, always on the same thread and in the same context."""

    def __init__(
        self, rows: Iterator[Any], guard: Any, home: Region, keeper: Keeper | None
    ) -> None:
        self._rows, self._guard, self._keeper = rows, guard, keeper or Keeper()
        outer = home if (outer := current()) is OUTSIDE else outer
        token = ChildToken(outer.token)
        self._region = calls.count_as_in(home, Region(outer, home.run, token))
        self._token, self._context = token, copy_context()
        self._context.run(ambient.set, self._region)
        self._is_closed = self._is_pulling = False
        self._aborted: str | None = None

    async def __anext__(self) -> Any:
        if self._is_closed:
            if self._aborted is not None:
                raise StreamAborted(f"this stream was closed {self._aborted}")
            raise StopAsyncIteration
        self._is_pulling = True
        try:
            row, error = await self._result(self._call(partial(next, self._rows, END)))
            self._is_pulling = False
        except asyncio.CancelledError as cancelled:
            self.close(cancelled)
            raise
        if error is None and row is not END:
            return row
        self.close(error)
        if isinstance(error, StopAsyncIteration):
            raise RuntimeError("a step raised StopAsyncIteration") from error
        raise StopAsyncIteration if error is None else error

    def _call(self, function: Callable[[], Any]) -> tuple[Token, list[Outcome]]:
        done, outcomes = Token(), list[Outcome]()
        done.listen(calls.begin(self._region))
        self._keeper.spawn(
            partial(self._context.run, _attempt, function, outcomes), lambda _: done.cancel()
        )
        return done, outcomes

    @staticmethod
    async def _result(call: tuple[Token, list[Outcome]]) -> Outcome:
        await tasks.until(call[0])
        return call[1][0]

    def close(self, reason: BaseException | None, why: str | None = None) -> None:
        """End the stream on its thread. The run waits for that, unless a pull is stuck there."""
        if self._is_closed or sys.is_finalizing():
            return
        self._is_closed, self._aborted = True, Stop(reason, why).why
        if self._is_pulling:
            self._token.cancel()
            self._context = self._context.copy()  # The pull is in it, perhaps on another thread.
        call = self._call(partial(stop, self._guard, reason, why))
        self._keeper.finish()
        self._token.detach()
        run, patience = self._region.run, self._token.grace_left() if self._is_pulling else None
        may_wait = (run.is_async or not run.returned) and not self._keeper.is_here()
        if run.on_loop() or may_wait:
            closing.soon(_waited_for(call, patience, self._region), run)

    def __del__(self) -> None:
        with suppress(RuntimeError):  # The loop has closed, or the program is ending.
            self.close(None)


def _attempt(function: Callable[[], Any], outcomes: list[Outcome]) -> None:
    try:
        outcomes.append(Outcome(function()))
    except BaseException as error:
        outcomes.append(Outcome(None, error))


def _waited_for(call: tuple[Token, list[Outcome]], patience: float | None, region: Region) -> Job:
    yield Until(call[0], closing.unstoppable(region), patience)
    for outcome in call[1]:
        outcome.unwrap()


class Readable(one_shot.Lazy):
    """A plain generator as an async step is given it, to be read with `async for` too."""

    def __init__(self, generator: Generator[Any, Any, Any], region: Region) -> None:
        self._generator, self._region = generator, region
        self._reader: AsyncIterator[Any] | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if not needs_no_thread(self._generator, self._region):
            blocking.refuse_on_loop(self._region)
        return next(self._generator)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if self._reader is None and needs_no_thread(self._generator, self._region):
            self._reader = _as_async(self._generator)
        elif self._reader is None:
            self._reader = ThreadReader(self._generator, None, self._region, None)
        return await anext(self._reader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._generator, name)
