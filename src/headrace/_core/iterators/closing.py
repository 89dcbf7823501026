"""Closing that has to wait. Plain code on an event loop cannot wait, so there it is queued."""

from __future__ import annotations

from collections import deque
from time import monotonic
from typing import Any

from headrace._core.runtime import blocking
from headrace._core.runtime.cancel import GRACE, CancelToken, Event
from headrace._core.runtime.effects import Await, Job
from headrace._core.runtime.region import Region, Run


def aclose_soon(rows: Any, region: Region) -> None:
    if _can_close(rows):
        soon(aclosed(rows, region), region.run)


def _can_close(rows: Any) -> bool:
    is_open = getattr(rows, "ag_frame", True) is not None and not getattr(rows, "ag_running", False)
    return is_open and hasattr(rows, "aclose")


def aclosed(rows: Any, region: Region) -> Job:
    if _can_close(rows):
        yield Await(_aclose(rows), region.unstoppable())


async def _aclose(rows: Any) -> None:
    import asyncio

    # While we came to the loop, the thread that read it may have begun to close it.
    deadline = monotonic() + GRACE
    while getattr(rows, "ag_running", False) and monotonic() < deadline:
        await asyncio.sleep(0.001)
    await close_async(rows)


async def close_async(rows: Any) -> None:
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
    if region.run.closing is not None:
        yield from region.run.closing.finished(region)


class Queue:
    """The closing that has been put off, in order.

    An async generator expects to be closed by the task that read it, so whoever waits for the queue
    does the work. If nobody does, the queue starts a task of its own.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._jobs: deque[Job] = deque()
        self._busy: Event | None = None
        self._task: object = None

    @property
    def is_idle(self) -> bool:
        return not (self._jobs or self._busy)

    def finished(self, region: Region) -> Job:
        if not self.is_idle:
            yield Await(self.finish(), region.unstoppable())

    def add(self, job: Job) -> None:
        if self.is_idle:
            self._run.loop().call_soon(self._go_on_alone)
        self._jobs.append(job)

    def _go_on_alone(self) -> None:
        if self._jobs and not self._busy:
            self._task = self._run.loop().create_task(self._finish_alone())

    async def _finish_alone(self) -> None:
        await self.finish()
        if self._run.returned and not self._run.is_still_read:
            self._run.raise_late_error()  # For the loop to log, as nobody else will hear of it.

    async def finish(self) -> None:
        from headrace._core.runtime import tasks

        while self._busy is not None:
            await tasks.until(self._busy)
        self._busy, interrupt = (done := Event()), None
        while self._jobs:
            _, error = await tasks.drive(self._jobs.popleft(), CancelToken())
            if isinstance(error, Exception):
                self._run.late_errors.append(error)
            else:
                interrupt = interrupt or error
        self._busy = None
        done.set()
        if interrupt is not None:
            raise interrupt
