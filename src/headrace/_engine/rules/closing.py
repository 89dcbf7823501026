"""Closing that has to wait, which on an event loop cannot be done where the need arises."""

from __future__ import annotations

from collections import deque
from time import monotonic
from typing import Any

from headrace._engine.rules.open_stream import close
from headrace._engine.rules.stream import Demand
from headrace._engine.runtime import blocking
from headrace._engine.runtime.cancel import GRACE, Token
from headrace._engine.runtime.effects import Await, Job
from headrace._engine.runtime.region import Region, Run, Within
from headrace._plan import one_shot


class Held:
    """The generators that steps have made, for whoever must see them closed before it ends."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._generators: list[Any] = []

    def add(self, result: Any, run: Run) -> None:
        if run is self._run:
            self._generators += filter(one_shot.is_lazy, one_shot.iterators(result))

    def __len__(self) -> int:
        return len(self._generators)

    def closed(self, reason: BaseException | None, region: Region) -> Job:
        """Close the latest first. One that fails to close does not keep the others open."""
        if not self._generators:
            return
        generator, region = self._generators.pop(), unstoppable(region).provide(Demand(reason))
        try:
            if one_shot.is_async(generator):
                yield from _aclosed(generator, region)
            elif not getattr(generator, "gi_running", False):
                with Within(region):
                    close(generator, reason)
        finally:
            yield from self.closed(reason, region)


def unstoppable(region: Region) -> Region:
    """For clean-up, which a cancelled run must do too."""
    return Region(region, token=Token())


def aclose_soon(rows: Any, region: Region) -> None:
    if _can_close(rows):
        soon(_aclosed(rows, region), region.run)


def _can_close(rows: Any) -> bool:
    is_open = getattr(rows, "ag_frame", True) is not None and not getattr(rows, "ag_running", False)
    return is_open and hasattr(rows, "aclose")


def _aclosed(rows: Any, region: Region) -> Job:
    if _can_close(rows):
        yield Await(_aclose(rows), unstoppable(region))


async def _aclose(rows: Any) -> None:
    import asyncio

    # While we came to the loop, the thread that read it may have begun to close it.
    deadline = monotonic() + GRACE
    while getattr(rows, "ag_running", False) and monotonic() < deadline:
        await asyncio.sleep(0.001)
    if _can_close(rows):
        await rows.aclose()


def soon(job: Job, run: Run) -> None:
    """Do it now if this thread may wait, and otherwise after the closing that came before."""
    if not run.on_loop():
        blocking.drive(job).unwrap()
        return
    if run.closing is None:
        run.closing = Queue(run)
    run.closing.add(job)


def finished(region: Region) -> Job:
    """Wait for what `soon` has put off. Its errors are among the run's late ones."""
    if (queue := region.run.closing) is not None and not queue.is_idle:
        yield Await(queue.finish(), unstoppable(region))


class Queue:
    """Done by the task that waits for it, as a generator expects, or else by one of its own."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._jobs: deque[Job] = deque()
        self._busy: Token | None = None
        self._task: object = None

    @property
    def is_idle(self) -> bool:
        return not (self._jobs or self._busy)

    def add(self, job: Job) -> None:
        if self.is_idle:
            self._run.loop().call_soon(self._go_on_alone)
        self._jobs.append(job)

    def _go_on_alone(self) -> None:
        if self._jobs and not self._busy:
            self._task = self._run.loop().create_task(self._finish_alone())

    async def _finish_alone(self) -> None:
        await self.finish()
        if self._run.returned and not self._run.is_streaming:
            self._run.raise_late_error()  # For the loop to log, as nobody else will hear of it.

    async def finish(self) -> None:
        from headrace._engine.runtime import tasks

        while self._busy is not None:
            await tasks.until(self._busy)
        self._busy, interrupt = (done := Token()), None
        while self._jobs:
            _, error = await tasks.drive(self._jobs.popleft(), Token())
            if isinstance(error, Exception):
                self._run.late_errors.append(error)
            else:
                interrupt = interrupt or error
        self._busy = None
        done.cancel()
        if interrupt is not None:
            raise interrupt
