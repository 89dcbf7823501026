"""The driver that performs effects on an event loop. Imported only when one is needed."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from typing import Any, cast

from headrace._engine.runtime import blocking, pacing, pool, shared_loop
from headrace._engine.runtime.cancel import GRACE, Token, interrupts
from headrace._engine.runtime.effects import (
    START,
    Await,
    Effect,
    Job,
    LeaveLoop,
    Outcome,
    Sleep,
    Together,
    Until,
    ask,
    resume,
)
from headrace._engine.runtime.keeper import Keeper
from headrace._engine.runtime.region import Region, Run, ambient


async def drive(
    job: Job, token: Token, effect: Effect | None = None, keeper: Keeper | None = None
) -> Outcome:
    """With a `keeper`, the job leaves the loop for its thread only."""
    state = resume(job, START) if effect is None else effect
    while not isinstance(state, Outcome):
        if isinstance(state, LeaveLoop):
            state = await _on_thread(job, token, keeper)
        else:
            state = resume(job, await _perform(state))
    return state


async def _perform(effect: Await | Sleep | Until | Together) -> Outcome:
    try:
        match effect:
            case Await(coroutine, region):
                if region.token.cancelled:
                    coroutine.close()
                    region.token.check()
                outer = ambient.set(region)
                try:
                    return Outcome(await coroutine)
                finally:
                    ambient.reset(outer)
            case Sleep(seconds):
                await asyncio.sleep(0 if pacing.skipped(seconds) else seconds)
                return START
            case Until(signal, _, patience):
                await until(signal, patience)
                return START
            case Together():
                return Outcome(await _together(effect))
    except BaseException as error:
        return Outcome(None, error)


async def until(signal: Token, patience: float | None = None) -> None:
    """Wait until `signal` is cancelled, from any thread, or for `patience` seconds."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[None] = loop.create_future()
    wake = partial(_wake, future, threading.get_ident())
    signal.listen(wake)
    timer = None if patience is None else loop.call_later(patience, wake)
    try:
        await future
    finally:
        signal.unlisten(wake)
        if timer is not None:
            timer.cancel()


def _wake(future: asyncio.Future[None], thread: int) -> None:
    if threading.get_ident() != thread:
        with suppress(RuntimeError):  # The loop has closed.
            future.get_loop().call_soon_threadsafe(_wake, future, thread)
    elif not future.done():
        future.set_result(None)


async def _on_thread(job: Job, token: Token, keeper: Keeper | None) -> Effect | Outcome:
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

    spawn = partial(pool.spawn, force=True) if keeper is None or keeper.is_lent else keeper.spawn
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


async def _together(effect: Together) -> list[Outcome] | None:
    token, limit = effect.region.token, effect.limit
    tasks: dict[asyncio.Task[Outcome], int] = {}
    states: list[Effect | Outcome] = []
    ended = Token()

    def note_end(task: asyncio.Task[Outcome]) -> None:
        states[tasks.pop(task)] = outcome = outcome_of(task)
        if interrupts(outcome.error):
            token.cancel()
        if not tasks:
            ended.cancel()

    for index, job in enumerate(effect.jobs):
        # One that ends without waiting for anything needs no task.
        states.append(state := (context := pool.branch_context()).run(resume, job, START))
        if not isinstance(state, Outcome):
            tasks[task := start(job, effect.region, context, state)] = index
            task.add_done_callback(note_end)
        elif interrupts(state.error):
            token.cancel()
    try:
        if tasks:
            await until(ended, limit.seconds if limit else None)
    except asyncio.CancelledError:
        token.cancel()
        await until(ended, GRACE)
        raise
    if limit and tasks:
        limit.expire()
        await until(ended, GRACE)
    is_abandoned = limit.expired if limit else effect.abandons and token.cancelled
    return None if is_abandoned else cast(list[Outcome], states)


def start(
    job: Job, region: Region, context: Context, effect: Effect | None = None
) -> asyncio.Task[Outcome]:
    task = asyncio.create_task(_supervised(job, region.token, effect), context=context)
    region.run.tasks[task] = region.token
    task.add_done_callback(region.run.tasks.pop)
    return task


def outcome_of(task: asyncio.Task[Outcome]) -> Outcome:
    try:
        return task.result()
    except BaseException as error:
        return Outcome(None, error)


async def _supervised(job: Job, token: Token, effect: Effect | None) -> Outcome:
    """Drive `job` in a task of its own, which is cancelled with `token`."""
    task = asyncio.current_task()
    assert task is not None

    def cancel() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            task.get_loop().call_soon_threadsafe(task.cancel)

    token.listen(cancel)
    try:
        return await drive(job, token, effect)
    finally:
        token.unlisten(cancel)


def launch(
    job: Job,
    effect: Effect | None,
    region: Region,
    context: Context,
    done: Callable[[Outcome], object],
) -> None:
    """Start or continue `job` on the run's loop, from any thread."""

    def begin() -> None:
        task = start(job, region, context, effect)
        task.add_done_callback(lambda task: done(outcome_of(task)))

    if region.run.on_loop():
        begin()
    else:
        region.run.loop().call_soon_threadsafe(begin)


def await_apart(coroutine: Coroutine[Any, Any, Any], region: Region) -> Any:
    """Await `coroutine` on a loop of its own, on this thread, where it may block."""
    job = ask(Await(coroutine, region))
    try:
        loop = shared_loop.spares.pop()
    except IndexError:
        loop = asyncio.new_event_loop()
    task = loop.create_task(_supervised(job, region.token, None))
    try:
        return loop.run_until_complete(task).unwrap()
    finally:
        if task.cancel():  # Ctrl-C has landed in the loop itself.
            loop.run_until_complete(asyncio.wait([task], timeout=GRACE))
        shared_loop.spares.append(loop)


async def wind_up(run: Run) -> None:
    """Give the tasks of a cancelled run the time to clean up."""
    run.token.cancel()
    if run.tasks:
        await asyncio.wait(run.tasks, timeout=run.token.grace_left())


def wait_for_cancelled(run: Run) -> None:
    """As `wind_up`, from a sync run, whose tasks are on the shared loop."""
    if cancelled := [task for task, token in run.tasks.copy().items() if token.cancelled]:
        patience = run.token.grace_left()
        waiting = asyncio.wait(cancelled, timeout=patience)
        with suppress(TimeoutError):  # A step is blocking the loop.
            asyncio.run_coroutine_threadsafe(waiting, run.loop()).result(patience)
