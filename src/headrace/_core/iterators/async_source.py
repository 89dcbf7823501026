"""Reading an async iterable: from plain code, and from one task after another."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterator
from typing import Any
from weakref import ref

from headrace._core.iterators.closing import close_async
from headrace._core.iterators.stopping import Demand
from headrace._core.plan.one_shot import END
from headrace._core.rules.undo import Cleanup
from headrace._core.runtime import blocking
from headrace._core.runtime.cancel import Cancelled, ChildToken
from headrace._core.runtime.region import Region


def pull(source: AsyncIterator[Any], region: Region) -> Iterator[Any]:
    rows: Any = in_one_task(source)
    demand = region.find(Demand) or Demand()
    waiting = Region(region, token=(token := ChildToken(region.token)))

    def give_up() -> None:
        if demand.objection(region.run) is not None:
            token.cancel()

    demand.unwanted.listen(give_up)
    try:
        while (row := blocking.wait_for(next_row(rows), waiting)) is not END:
            yield row
    except Cancelled:
        region.token.check()
        if (objection := demand.objection(region.run)) is None:
            raise
        raise objection from objection.__cause__
    finally:
        token.detach()
        demand.unwanted.unlisten(give_up)
        if rows.ag_frame is not None and not (region.run.on_loop() or sys.is_finalizing()):
            # With a token of its own, so that a cancelled run still closes its source.
            blocking.wait_for(close_async(rows), region.unstoppable())


class Pullable:
    """An async iterator as a plain sink is given it, to be read with `for` too."""

    def __init__(self, source: AsyncIterator[Any], region: Region) -> None:
        self._source, self._rows = source, pull(source, region)
        rows = ref(self._rows)  # Once the sink has returned, dropping it closes the source.
        Cleanup(region, lambda error: _close_unless_running(rows()), early=True)

    def __iter__(self) -> Iterator[Any]:
        return self._rows

    def __next__(self) -> Any:
        return next(self._rows)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def __aiter__(self) -> AsyncIterator[Any]:
        return self._source


def _close_unless_running(rows: Any) -> None:
    if rows is not None and not rows.gi_running:
        rows.close()


async def listed(rows: AsyncIterable[Any]) -> list[Any]:
    return [row async for row in rows]


async def next_row(rows: AsyncIterator[Any]) -> Any:
    return await anext(rows, END)


async def in_one_task(source: Any) -> AsyncGenerator[Any, None]:
    """The rows of `source`, whose timeouts, task groups and context all belong to one task."""
    arrived: asyncio.Queue[Any] = asyncio.Queue()
    wanted = asyncio.Semaphore(0)
    closing = False

    async def read() -> None:
        try:
            async for row in source:
                arrived.put_nowait(row)
                await wanted.acquire()
        except asyncio.CancelledError as cancelled:
            # If the source asked for this, as its timeout would, it makes its own error of it.
            if not closing and hasattr(source, "athrow"):
                await source.athrow(cancelled)
            raise
        finally:
            arrived.put_nowait(END)
            await close_async(source)

    task = asyncio.create_task(read())
    try:
        while (row := await arrived.get()) is not END:
            yield row
            wanted.release()
        await task
    finally:
        if not task.done():
            closing = True
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled():
                task.result()


async def resumed(first: Any, rest: AsyncGenerator[Any, None]) -> AsyncIterator[Any]:
    try:
        if first is not END:
            yield first
            async for row in rest:
                yield row
    finally:
        await rest.aclose()
