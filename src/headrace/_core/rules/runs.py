"""The life of a run: its region, its end, and how its error is handed to the caller."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from headrace._core.plan import one_shot
from headrace._core.rules import cleanup, notes
from headrace._core.rules.cleanup import contained
from headrace._core.runtime import blocking
from headrace._core.runtime.calls import counted
from headrace._core.runtime.cancel import Cancelled, interrupts
from headrace._core.runtime.effects import Job, Outcome
from headrace._core.runtime.region import OUTSIDE, Attempt, ExitCallback, Region, Run, current
from headrace._values.errors import StreamAborted, WiringError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from headrace._core.runtime.dedicated_thread import DedicatedThread

_ABANDONED = "this stream was being read by work that timed out or was cancelled"

# Generated code enters no region, so a run that one of its steps makes seems to be inside none.
# What such a run has left open is noted here, with its thread and the time by `notes.clock`.
_left_open: WeakKeyDictionary[ExitCallback, tuple[int, int]] = WeakKeyDictionary()


def adopt_inner_runs(region: Region) -> None:
    """Have `region` close what this thread's runs have left open since it began."""
    for close in filter(None, (known() for known in _left_open.keyrefs())):
        thread, tick = _left_open[close]
        if thread == region.run.thread and tick > region.run.since:
            region.on_exit(close, early=True)


def begin(since: int | None = None, loop: AbstractEventLoop | None = None) -> Region:
    """The region of a new run. One inside a step is inside that step's region too.

    `since` is `notes.clock.now` as it was when the run began, if that was before this call.
    """
    run = Run(outer := current(), loop)
    run.since = notes.clock.now if since is None else since
    return Attempt(outer, run, run.token)


def run_sync(job: Job, region: Region) -> Outcome:
    """Do `job` as the whole of the run that `region` begins."""
    try:
        outcome = blocking.drive(contained(_whole(job, region), region))
        if region.run.tasks:
            from headrace._core.runtime import tasks

            tasks.wait_for_cancelled(region.run)
        if region.run.lingering or region.run.late_errors:
            outcome = blocking.drive(_after_abandoned(outcome, region))
    finally:
        _end(region.run)
    if outcome.error is None:
        return outcome
    return _presented(notes.original(outcome.error), region)


async def run_async(start: Callable[[Region], Job], thread: DedicatedThread | None) -> Outcome:
    import asyncio

    import headrace._core.runtime.tasks as tasks

    if (loop := asyncio._get_running_loop()) is None:
        raise RuntimeError(
            "headrace needs asyncio here, and none of its event loops is running. Under trio, "
            "write `await trio.to_thread.run_sync(pipeline.run, value)`."
        )
    region = begin(None, loop)
    try:
        inner = Region(region)  # For the job to end in its own time, should we end ours first.
        job = counted(contained(_whole(start(inner), inner), inner), region)
        outcome = await tasks.drive(job, region.token, thread=thread)
        if interrupts(outcome.error):
            await tasks.wind_up(region.run)
        if outcome.error is None:
            region.exit(None)
        elif region.exits:  # The job may be on a thread, in a call that never returns.
            stop = await tasks.finish_on_thread(partial(_abandon, region, outcome.error))
            outcome = _stopped(outcome, stop)
        else:
            region.failed = True
        if outcome.error is not None and region.run.closing:
            await tasks.drive(region.run.closing.finished(region), region.token)
        if region.run.lingering or region.run.late_errors:
            outcome = await tasks.drive(_after_abandoned(outcome, region), region.token)
    finally:
        _end(region.run)
    return outcome if outcome.error is None else _presented(outcome.error, region)


def _whole(job: Job, region: Region) -> Job:
    result, run = (yield from job), region.run
    if run.states or run.closing or run.late_errors:
        yield from cleanup.settled(region, result)
        for state in run.states.copy().values():
            state.on_success(run)
    if region.exits and region.parent is OUTSIDE and one_shot.iterators(result):
        _left_open.update(dict.fromkeys(region.exits.copy(), (run.thread, notes.clock.tick())))
    if run.used_shared_loop and any(map(_is_async_generator, one_shot.iterators(result))):
        raise WiringError(
            "this async generator may belong to headrace's own event loop, which you cannot reach. "
            "Read it in the pipeline, with `>> each(step) >> list`, or use stream or run_async."
        )
    return result


def _is_async_generator(iterator: object) -> bool:
    return one_shot.is_lazy(iterator) and one_shot.is_async(iterator)


def _abandon(region: Region, error: BaseException) -> None:
    with suppress(KeyboardInterrupt, SystemExit):  # The run is ending as it is.
        cleanup.fail(region, error)


def _after_abandoned(outcome: Outcome, region: Region) -> Job:
    is_over = not one_shot.iterators(outcome.value)
    stop = yield from cleanup.wait_for_abandoned(region, outcome.error, is_over=is_over)
    if outcome.error is None:
        region.run.raise_late_error()
    return _stopped(outcome, stop).unwrap()


def _stopped(outcome: Outcome, cancellation: BaseException | None) -> Outcome:
    """A task's cancellation takes the place of a result or a failure, or it would be lost."""
    is_lost = cancellation is not None and not interrupts(outcome.error)
    return Outcome(None, cancellation) if is_lost else outcome


def _end(run: Run) -> None:
    run.returned = True
    for state in run.states.copy().values() if run.states else ():
        state.on_end(run)
    run.token.detach()


def _presented(error: Any, region: Region) -> Outcome:
    run = region.run
    if isinstance(error, Cancelled) and not run.token.parent.cancelled:
        # Either a step caught Ctrl-C, and the next would not start, or it read an abandoned stream.
        error = KeyboardInterrupt() if run.interrupted else StreamAborted(_ABANDONED)
    if interrupts(error):
        notes.note_progress(error, region)
    notes.also_failed(error, run.late_errors)
    run.blamed.clear()
    notes.hide_engine(error)
    return Outcome(None, error)
