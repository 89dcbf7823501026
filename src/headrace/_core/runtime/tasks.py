"""The driver that performs effects on an event loop. Imported only when one is needed."""

from __future__ import annotations

import asyncio
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from contextvars import Context, copy_context
from functools import partial
from time import monotonic
from typing import Any

from headrace._core.runtime import blocking, pacing, pool
from headrace._core.runtime.calls import counted
from headrace._core.runtime.cancel import GRACE, Cancelled, CancelToken, Event, interrupts
from headrace._core.runtime.dedicated_thread import DedicatedThread
from headrace._core.runtime.effects import (
    START,
    Await,
    Effect,
    Endure,
    Job,
    LeaveLoop,
    Outcome,
    Sleep,
    Together,
    Until,
    resume,
)
from headrace._core.runtime.region import Region, Run, ambient


async def drive(
    job: Job,
    token: CancelToken,
    effect: Effect | None = None,
    thread: DedicatedThread | None = None,
) -> Outcome:
    """Run `job` to its end. Its blocking parts go to `thread`, if one is given, or to the pool."""
    state = resume(job, START) if effect is None else effect
    while type(state) is not Outcome:
        if type(state) is LeaveLoop:
            state = await _on_thread(job, token, thread)
            continue
        value = error = None
        try:
            if type(state) is Await:
                if state.region.token.cancelled:
                    state.coroutine.close()
                    raise Cancelled
                outer = ambient.set(state.region)
                try:
                    value = await state.coroutine
                finally:
                    ambient.reset(outer)
            elif type(state) is Together:
                value = await _together(state)
            elif type(state) is Until:
                await until(state.event, state.patience)
            elif type(state) is Endure:
                value = await endure(state.event, state.patience)
            elif type(state) is Sleep:
                await asyncio.sleep(0 if pacing.skipped(state.seconds) else state.seconds)
        except BaseException as raised:
            error = raised
        state = resume(job, (value, error))
    return state


async def until(event: Event, patience: float | None = None) -> None:
    """Wait until `event` is set, from any thread, or for `patience` seconds."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[None] = loop.create_future()
    wake = partial(_wake, future, threading.get_ident())
    event.listen(wake)
    timer = None if patience is None else loop.call_later(patience, wake)
    try:
        await future
    finally:
        event.unlisten(wake)
        if timer is not None:
            timer.cancel()


async def endure(event: Event, patience: float) -> asyncio.CancelledError | None:
    """As `until`, but to the end. Gives the task's cancellation, if one came meanwhile."""
    deadline, cancellation = monotonic() + patience, None
    # A cancel scope of anyio's would cancel us again at every turn of the loop.
    is_anyio = "anyio._backends._asyncio" in sys.modules
    with sys.modules["anyio"].CancelScope(shield=True) if is_anyio else nullcontext():
        while not event.is_set and (left := deadline - monotonic()) > 0:
            try:
                await until(event, left)
            except asyncio.CancelledError as error:
                cancellation = error
    return cancellation


def _wake(future: asyncio.Future[None], thread: int) -> None:
    if threading.get_ident() != thread:
        with suppress(RuntimeError):  # The loop has closed.
            future.get_loop().call_soon_threadsafe(_wake, future, thread)
    elif not future.done():
        future.set_result(None)


async def _on_thread(
    job: Job, token: CancelToken, thread: DedicatedThread | None
) -> Effect | Outcome:
    """Let a thread drive `job` until it needs the loop again."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[Effect | Outcome] = loop.create_future()
    context = copy_context()
    finished = threading.Event()

    def wind_down(state: Effect | Outcome) -> None:
        # Nobody awaits the job now. Its token is cancelled, so this only runs its clean-up.
        if not isinstance(state, Outcome):
            blocking.drive(job, blocking.perform(state))
        finished.set()

    def deliver(state: Effect | Outcome) -> None:
        if future.cancelled():
            token.cancel()
            spawn(partial(wind_down, state), bool)
        else:
            future.set_result(state)

    def done(state: Effect | Outcome) -> None:
        if isinstance(state, Outcome):
            finished.set()
        try:
            loop.call_soon_threadsafe(deliver, state)
        except RuntimeError:  # The loop has closed.
            token.cancel()
            wind_down(state)

    spawn = partial(pool.spawn, force=True) if thread is None or thread.is_lent else thread.spawn
    spawn(partial(context.run, blocking.drive_until_async, job), done)
    try:
        state = await future
    except asyncio.CancelledError as error:
        token.cancel()
        if future.done() and not future.cancelled():
            spawn(partial(wind_down, future.result()), bool)
        pool.await_at_exit(finished, token.grace_left)
        return Outcome(None, error)
    pool.adopt_context(context)
    return state


class _Ended(Event):
    """The event that all the jobs of a `Together` have ended."""

    __slots__ = ("_token", "running")

    def __init__(self, token: CancelToken, running: int) -> None:
        Event.__init__(self)
        self._token, self.running = token, running

    def __call__(self, outcome: Outcome) -> None:
        self.running -= 1
        if outcome.error is not None and interrupts(outcome.error):
            self._token.cancel()
        if not self.running:
            self.set()


async def _together(effect: Together) -> list[Outcome] | None:
    jobs, region, _, limit, abandons = effect
    loop, ended = asyncio.get_running_loop(), _Ended(token := region.token, len(jobs))
    branches = []
    for each in jobs:
        job = counted(each, region)
        branches.append(branch := Branch(region, ended))
        state = (context := pool.branch_context()).run(resume, job, START)
        if isinstance(state, Outcome):  # It has waited for nothing, and so needs no task.
            branch.end(state)
        else:
            branch.start(job, state, context, loop)
    try:
        if ended.running:
            await until(ended, limit.seconds if limit else None)
    except asyncio.CancelledError:
        token.cancel()
        await endure(ended, GRACE)
        raise
    if limit and ended.running:
        limit.expire()
        await until(ended, GRACE)
    is_abandoned = limit.expired if limit else abandons and token.cancelled
    return None if is_abandoned else [branch.outcome for branch in branches]


class Branch:
    """A job in a task. It reports from inside, as a callback would cost a turn of the loop."""

    __slots__ = ("_done", "_job", "_region", "_task", "outcome")

    def __init__(self, region: Region, done: Callable[[Outcome], object]) -> None:
        self._region, self._done = region, done
        self._task: Any = None
        self._job: Job | None = None

    def start(
        self, job: Job, effect: Effect | None, context: Context, loop: asyncio.AbstractEventLoop
    ) -> asyncio.Task[Outcome]:
        task = loop.create_task(self._drive(job, effect), context=context)
        if self._task is None:  # It has not begun eagerly, and may be cancelled before it does.
            self._task = task
            self._job = job
            task.add_done_callback(self._never_began)
        if not task.done():
            self._region.run.tasks[task] = self._region.token
        return task

    async def _drive(self, job: Job, effect: Effect | None) -> Outcome:
        if self._task is None:
            self._task = asyncio.current_task()
        self._task.remove_done_callback(self._never_began)
        self._job = None
        (token := self._region.token).listen(self._cancel)
        try:
            outcome = await drive(job, token, effect)
        except Exception as error:  # No thread could be had.
            outcome = Outcome(None, error)
        token.unlisten(self._cancel)
        self.end(outcome)
        return outcome

    def _cancel(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    def _never_began(self, task: asyncio.Task[Outcome]) -> None:
        if self._job is not None:
            with suppress(
                RuntimeError
            ):  # Its clean-up yielded an effect, which nobody can perform.
                self._job.close()
        try:
            outcome = task.result()
        except BaseException as error:
            outcome = Outcome(None, error)
        self.end(outcome)

    def end(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self._region.run.tasks.pop(self._task, None)
        self._done(outcome)


def launch(
    job: Job,
    effect: Effect | None,
    region: Region,
    context: Context,
    done: Callable[[Outcome], object],
) -> None:
    """Start or continue `job` in a task that is cancelled with the region, from any thread."""
    branch = Branch(region, done)
    if region.run.on_loop():
        branch.start(job, effect, context, asyncio.get_running_loop())
    else:
        loop = region.run.loop()
        loop.call_soon_threadsafe(branch.start, job, effect, context, loop)


async def wind_up(run: Run) -> None:
    """Give the tasks of a cancelled run the time to clean up."""
    run.token.cancel()
    for task in run.tasks.copy():
        task.add_done_callback(partial(_set, ended := Event()))
        await endure(ended, run.token.grace_left())


def _set(event: Event, result: object) -> None:
    event.set()


async def finish_on_thread(work: Callable[[], object]) -> asyncio.CancelledError | None:
    """Do clean-up that may block, and must not raise. Gives a cancellation, as `endure` does."""
    done, cancellation = Event(), None
    pool.spawn(partial(copy_context().run, work), partial(_set, done), force=True)
    while not done.is_set:
        cancellation = await endure(done, GRACE) or cancellation
    return cancellation


def wait_for_cancelled(run: Run) -> None:
    """As `wind_up`, from a sync run, whose tasks are on the shared loop."""
    if cancelled := [task for task, token in run.tasks.copy().items() if token.cancelled]:
        patience = run.token.grace_left()
        waiting = asyncio.wait(cancelled, timeout=patience)
        with suppress(TimeoutError):  # A step is blocking the loop.
            asyncio.run_coroutine_threadsafe(waiting, run.loop()).result(patience)
