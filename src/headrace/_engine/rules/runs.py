"""The life of a run: its region, its end, and how its error is handed to the caller."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from headrace._engine.rules import closing, ledger, notes, open_stream, resources
from headrace._engine.rules.cleanup import contained, fail
from headrace._engine.runtime import blocking
from headrace._engine.runtime.calls import counted
from headrace._engine.runtime.cancel import Cancelled, interrupts
from headrace._engine.runtime.effects import Job, Outcome
from headrace._engine.runtime.region import Region, Run, current
from headrace._plan import one_shot
from headrace._values.errors import StreamAborted, WiringError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from headrace._engine.runtime.keeper import Keeper


def run_sync(start: Callable[[Region], Job], since: int | None = None) -> Outcome:
    """`since` is `notes.clock.now` as it was when the run began, if that was before this call."""
    region = _begin(None, since)
    try:
        outcome = blocking.drive(contained(_whole(start(region), region), region))
        if region.run.tasks:
            from headrace._engine.runtime import tasks

            tasks.wait_for_cancelled(region.run)
        if region.run.open_resources:
            outcome = blocking.drive(_after_resources(outcome, region))
    finally:
        _end(region)
    if outcome.error is None:
        return outcome
    return _presented(notes.original(outcome.error), region)


async def run_async(
    start: Callable[[Region], Job], keeper: Keeper | None = None, since: int | None = None
) -> Outcome:
    import asyncio

    import headrace._engine.runtime.tasks as tasks

    region = _begin(asyncio.get_running_loop(), since)
    try:
        inner = Region(region)  # For the job to end in its own time, should we end ours first.
        job = counted(contained(_whole(start(inner), inner), inner), region)
        outcome = await tasks.drive(job, region.token, keeper=keeper)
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
            await tasks.drive(closing.finished(region), region.token)
        if region.run.open_resources:
            outcome = await tasks.drive(_after_resources(outcome, region), region.token)
    finally:
        _end(region)
    return outcome if outcome.error is None else _presented(outcome.error, region)


def _begin(loop: AbstractEventLoop | None, since: int | None) -> ledger.Ledger:
    # A run inside a step shares that step's cancellation and commit scope.
    outer = current()
    run = Run(outer, loop)
    run.since = notes.clock.now if since is None else since
    return ledger.Ledger(outer, run, run.token)


def _whole(job: Job, region: Region) -> Job:
    result = yield from job
    if region.exits:
        yield from open_stream.settle(region, result)
    if region.run.closing:
        yield from closing.finished(region)
    region.run.raise_late_error()
    if region.run.unread:
        open_stream.warn_of_unread(region.run)
    held = one_shot.iterators(result) if region.run.used_shared_loop else ()
    if any(one_shot.is_lazy(each) and one_shot.is_async(each) for each in held):
        raise WiringError(
            "this async generator may belong to headrace's own event loop, which you cannot reach. "
            "Read it in the pipeline, with `>> each(step) >> list`, or use stream or run_async."
        )
    return result


def _abandon(region: Region, error: BaseException) -> None:
    with suppress(KeyboardInterrupt, SystemExit):  # The run is ending as it is.
        fail(region, error)


def _after_resources(outcome: Outcome, region: Region) -> Job:
    is_lazy = bool(one_shot.iterators(outcome.value))
    stop = yield from resources.all_left(region, outcome.error, streams_too=not is_lazy)
    if outcome.error is None:
        region.run.raise_late_error()
    return _stopped(outcome, stop).unwrap()


def _stopped(outcome: Outcome, cancellation: BaseException | None) -> Outcome:
    """A task's cancellation takes the place of a result or a failure, or it would be lost."""
    is_lost = cancellation is not None and not interrupts(outcome.error)
    return Outcome(None, cancellation) if is_lost else outcome


def _end(region: Region) -> None:
    region.run.returned = True
    if not region.run.is_streaming:
        region.run.resources.clear()
    region.run.token.detach()


def _presented(error: Any, region: ledger.Ledger) -> Outcome:
    run = region.run
    if isinstance(error, Cancelled) and not run.token.parent.cancelled:
        # Either a step caught Ctrl-C, and the next would not start, or it read an abandoned stream.
        error = KeyboardInterrupt() if run.interrupted else StreamAborted(open_stream.ABANDONED)
    if interrupts(error):
        ledger.note_receipts(error, region.receipts)
    notes.also_failed(error, run.late_errors)
    run.blamed.clear()
    notes.hide_engine(error)
    return Outcome(None, error)
