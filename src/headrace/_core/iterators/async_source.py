"""Reading an async iterable: from plain code, and from one task after another."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import Any

from headrace._core.iterators.stopping import Demand
from headrace._core.plan.one_shot import END
from headrace._core.runtime import blocking
from headrace._core.runtime.cancel import Cancelled, ChildToken
from headrace._core.runtime.region import Region
from headrace._values.errors import StreamAborted


def pull(source: AsyncIterator[Any], region: Region) -> Iterator[Any]:
    rows, demand = in_one_task(source), region.find(Demand) or Demand()
    waiting = Region(region, token=(token := ChildToken(region.token)))

    def give_up() -> None:
        # A fork whose branch has failed need not wait for a row that may never come.
        if demand.failure is not None:
            token.cancel()

    demand.unwanted.listen(give_up)
    try:
        while (row := blocking.wait_for(next_row(rows), waiting)) is not END:
            yield row
    except Cancelled:
        region.token.check()
        raise StreamAborted("no more rows were wanted after a failure") from demand.failure
    finally:
        token.detach()
        demand.unwanted.unlisten(give_up)
        if not (region.run.on_loop() or sys.is_finalizing()):
            # With a token of its own, so that a cancelled run still closes its source.
            blocking.wait_for(_close(rows), region.unstoppable())


async def next_row(rows: AsyncIterator[Any]) -> Any:
    return await anext(rows, END)


async def _close(rows: Any) -> None:
    if hasattr(rows, "aclose") and not getattr(rows, "ag_running", False):
        await rows.aclose()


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
            await _close(source)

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
