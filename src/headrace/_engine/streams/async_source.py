"""Reading an async iterable from plain code."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

from headrace._engine.runtime import pool
from headrace._engine.runtime.blocking import Crew
from headrace._engine.runtime.effects import Await, ask
from headrace._engine.runtime.region import Region


def pull(source: AsyncIterator[Any], region: Region) -> Iterator[Any]:
    """One task reads all of `source`, a row for each request, as `async for` would."""
    loop = region.run.loop()
    arrived: deque[Any] = deque()
    wanted = asyncio.Semaphore(0)
    errors: list[Exception] = []

    async def read() -> None:
        try:
            try:
                async for row in source:
                    arrived.append(row)
                    crew.nudge()
                    await wanted.acquire()
            finally:
                if hasattr(source, "aclose"):
                    await source.aclose()
        except Exception as error:
            errors.append(error)

    with Crew.under(region) as crew, suppress(GeneratorExit):
        crew.on_loop(0, ask(Await(read(), crew.region)), pool.branch_context())
        while arrived or crew.pending:
            if arrived:
                yield arrived.popleft()
                loop.call_soon_threadsafe(wanted.release)
            else:
                crew.next()
    if errors:
        raise errors[0]
