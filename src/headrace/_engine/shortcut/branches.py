"""The async members of `|`, as generated code runs them. Imported only when there is a loop."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

from headrace._engine.rules.closing import unstoppable
from headrace._engine.runtime import calls, pool, tasks
from headrace._engine.runtime.cancel import GRACE, ChildToken, Token
from headrace._engine.runtime.effects import Await, Job, Outcome
from headrace._engine.runtime.region import Region, ambient
from headrace._engine.shortcut.handover import Handover, Once
from headrace._engine.site import Site


class Branches:
    """A task for each member's generated function.

    As soon as one of them stops short, the handlers take over, and adopt those still running. Each
    goes on in its own task, to which its earlier steps may have bound a session or a variable.
    """

    def __init__(self, functions: Sequence[Callable[..., Any]], value: Any, outer: Region) -> None:
        self._loop = loop = asyncio.get_running_loop()
        self._token, self._all_ended = ChildToken(outer.token), Token()
        self._news: asyncio.Future[None] = loop.create_future()
        self._running, self.all_finished = len(functions), True
        self._adoptions: dict[int, asyncio.Future[tuple[Region, Region]]] = {}
        region, self._tasks = Region(outer, None, self._token), []
        for index, function in enumerate(functions):
            branch = self._branch(index, function, value, region)
            self._tasks.append(task := loop.create_task(branch, context=pool.branch_context()))
            task.add_done_callback(self._note_end)
        self._token.listen(self._cancel)

    async def ended(self) -> Self:
        """Once all have finished, or one has stopped short."""
        await self._wait(self._news)
        return self

    def results(self) -> list[Any]:
        return [task.result()[0] for task in self._tasks]

    async def _branch(
        self, index: int, function: Callable[..., Any], value: Any, region: Region
    ) -> Any:
        """Its result and error, since a task would let `SystemExit` and the like stop the loop."""
        end = calls.begin(region)
        try:
            if type(result := await function(value, region)) is not Handover:
                return result, None
            self._stop_short()
            self._token.check()  # Or we might wait for handlers that never come.
            region, around = await self._adoption(index)
            ambient.set(around)
            job = calls.counted(result.execute(value, region), region)
            return await tasks.drive(job, region.token)
        except GeneratorExit:
            raise
        except BaseException as error:
            return None, error
        finally:
            end()

    def _stop_short(self) -> None:
        self.all_finished = False
        self._tell()

    def _tell(self) -> None:
        if not self._news.done():
            self._news.set_result(None)

    def _note_end(self, task: asyncio.Task[Any]) -> None:
        self._running -= 1
        if task.cancelled() or task.result()[1] is not None:
            self._stop_short()
        if not self._running:
            self._token.unlisten(self._cancel)
            self._token.detach()
            self._all_ended.cancel()
            self._tell()

    def _cancel(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            for task in self._tasks:
                self._loop.call_soon_threadsafe(task.cancel)

    async def _wait(self, news: Awaitable[object]) -> None:
        try:
            await news
        except asyncio.CancelledError:
            self._token.cancel()
            await tasks.endure(self._all_ended, GRACE)
            raise

    def stand_ins(self, members: Sequence[Site]) -> list[Site]:
        return [Once(member, partial(self._rest, n)) for n, member in enumerate(members)]

    def _rest(self, index: int, site: Site, value: Any, region: Region) -> Job:
        if not (task := self._tasks[index]).done():
            yield Await(self._adopt(index, region, ambient.get()), unstoppable(region))
        return Outcome(*tasks.outcome_of(task)).unwrap()

    async def _adopt(self, index: int, region: Region, around: Region) -> None:
        if not (adoption := self._adoption(index)).done():
            adoption.set_result((region, around))
        await self._wait(asyncio.wait([self._tasks[index]]))

    def _adoption(self, index: int) -> asyncio.Future[tuple[Region, Region]]:
        """The region that the handlers give a branch, and the one that is current there."""
        return self._adoptions.setdefault(index, self._loop.create_future())
