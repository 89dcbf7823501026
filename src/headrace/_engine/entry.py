"""Starting a run, and ending it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from headrace._engine import notes, oneshot
from headrace._engine.guards import contained
from headrace._engine.runtime import blocking
from headrace._engine.runtime.cancel import Cancelled, interrupts
from headrace._engine.runtime.effects import Job, Outcome
from headrace._engine.runtime.region import Region, Run, current
from headrace._engine.streams import flow
from headrace._values.errors import WiringError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from headrace._engine.site import Site


def run_sync(start: Callable[[Region], Job]) -> Outcome:
    region = _begin(None)
    try:
        outcome = blocking.drive(contained(_whole(start(region), region), region))
    finally:
        _end(region)
    if outcome.error is None:
        return outcome
    return _presented(notes.original(outcome.error), region)


async def run_async(site: Site, value: Any) -> Outcome:
    import asyncio

    from headrace._engine.runtime import tasks

    region = _begin(asyncio.get_running_loop())
    job = contained(_whole(_eager(site, value, region), region), region)
    try:
        outcome = await tasks.drive(job, region.token)
        if interrupts(outcome.error):
            await tasks.wind_up(region.run)
    finally:
        _end(region)
    return outcome if outcome.error is None else _presented(outcome.error, region)


def run_site(site: Site, value: Any) -> Outcome:
    return run_sync(partial(site.execute, value))


def _begin(loop: AbstractEventLoop | None) -> Region:
    # A run inside a step shares that step's cancellation and commit scope.
    outer = current()
    run = Run(outer, loop)
    return Region(outer, run, run.token, outer.scope)


def _whole(job: Job, region: Region) -> Job:
    result = yield from job
    yield from flow.settle_rejects(region, result)
    if region.run.has_own_loop and any(map(oneshot.is_async, oneshot.iterators(result))):
        raise WiringError(
            "this async iterator may belong to the run's event loop, which now ends. Read it in "
            "the pipeline, with `>> each(step) >> list`, or use run_async."
        )
    return result


def _eager(site: Site, value: Any, region: Region) -> Job:
    result = yield from site.execute(value, region)
    oneshot.refuse_lazy_result(result, "run_async", allow_async=True)
    return result


def _end(region: Region) -> None:
    run = region.run
    run.returned = True
    run.token.detach()
    run.release()


def _presented(error: BaseException, region: Region) -> Outcome:
    run = region.run
    if isinstance(error, Cancelled) and not run.token.parent.cancelled:
        # Only Ctrl-C cancels a run from within. A step caught it, and the next would not start.
        error = KeyboardInterrupt()
    notes.also_failed(error, run.late_errors)
    run.blamed.clear()
    notes.hide_engine(error)
    return Outcome(None, error)
