"""`async for` over a plain iterator, whose code may block and so runs on a thread."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from types import GeneratorType
from typing import Any, Self

from headrace._core.iterators import closing
from headrace._core.iterators.stopping import Stop, stop
from headrace._core.plan import one_shot
from headrace._core.plan.one_shot import END
from headrace._core.rules import on_loop
from headrace._core.runtime import blocking, calls, tasks
from headrace._core.runtime.cancel import ChildToken, Event
from headrace._core.runtime.dedicated_thread import DedicatedThread
from headrace._core.runtime.effects import Job, Outcome, Until
from headrace._core.runtime.region import Region, ambient, current
from headrace._values.errors import StreamAborted


async def as_async(rows: Iterator[Any]) -> AsyncIterator[Any]:
    for row in rows:
        yield row


class ThreadReader(AsyncIterator[Any]):
    """Pulls each row when it is asked for, always on the same thread and in the same context."""

    def __init__(
        self, rows: Iterator[Any], guard: Any, home: Region, thread: DedicatedThread | None
    ) -> None:
        self._rows, self._guard, self._thread = rows, guard, thread or DedicatedThread()
        outer = home if (outer := current()).is_outside else outer
        token = ChildToken(outer.token)
        self._region = calls.count_as_in(home, Region(outer, home.run, token))
        self._token, self._context = token, copy_context()
        self._context.run(ambient.set, self._region)
        self._is_closed = self._is_pulling = False
        self._aborted: str | None = None

    async def __anext__(self) -> Any:
        self._is_pulling = True  # First, so that whoever closes us meanwhile does not wait for it.
        if self._is_closed:
            if self._aborted is not None:
                raise StreamAborted(f"this stream was closed {self._aborted}")
            raise StopAsyncIteration
        try:
            done, outcomes = self._call(partial(next, self._rows, END))
            await tasks.until(done)
            self._is_pulling = False
        except asyncio.CancelledError as cancelled:
            self.close(cancelled)
            raise
        row, error = outcomes[0]
        if error is None and row is not END:
            return row
        self.close(error)
        if isinstance(error, StopAsyncIteration):
            raise RuntimeError("a step raised StopAsyncIteration") from error
        raise StopAsyncIteration if error is None else error

    def _call(self, function: Callable[[], Any]) -> tuple[Event, list[Outcome]]:
        done, outcomes = Event(), list[Outcome]()
        done.listen(calls.begin(self._region))
        self._thread.spawn(
            partial(self._context.run, _attempt, function, outcomes), lambda _: done.set()
        )
        return done, outcomes

    def close(self, reason: BaseException | None, why: str | None = None) -> None:
        """End the stream on its thread. The run waits for that, unless a pull is stuck there."""
        if self._is_closed or sys.is_finalizing():
            return
        self._is_closed, self._aborted = True, Stop(reason, why).why
        if self._is_pulling:
            self._token.cancel()
            self._context = self._context.copy()  # The pull is in it, perhaps on another thread.
        call = self._call(partial(stop, self._guard, reason, why))
        self._thread.finish()
        self._token.detach()
        run, patience = self._region.run, self._token.grace_left() if self._is_pulling else None
        may_wait = (run.is_async or not run.returned) and not self._thread.is_here()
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


def _waited_for(call: tuple[Event, list[Outcome]], patience: float | None, region: Region) -> Job:
    yield Until(call[0], region.unstoppable(), patience)
    for outcome in call[1]:
        outcome.unwrap()


class Readable(one_shot.Lazy):
    """A plain generator as an async step is given it, to be read with `async for` too."""

    def __init__(self, generator: GeneratorType[Any, Any, Any], region: Region) -> None:
        self._generator, self._region = generator, region
        self._reader: AsyncIterator[Any] | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if not on_loop.is_called_there(self._generator, self._region):
            blocking.refuse_on_loop(self._region)
        return next(self._generator)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if self._reader is None and on_loop.is_called_there(self._generator, self._region):
            self._reader = as_async(self._generator)
        elif self._reader is None:
            self._reader = ThreadReader(self._generator, None, self._region, None)
        return await anext(self._reader)

    def has_ended(self) -> bool:
        return self._generator.gi_frame is None

    def stop(self, reason: BaseException | None) -> None:
        self._generator.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._generator, name)
