"""The end of a region. One that fails leaves nothing open, and nothing half done."""

from __future__ import annotations

from headrace._core.rules import notes
from headrace._core.runtime.cancel import Cancelled
from headrace._core.runtime.effects import Job, off_loop
from headrace._core.runtime.region import Region


def contained(job: Job, region: Region) -> Job:
    """Run `job` as the whole life of `region`."""
    try:
        result = yield from job
    except BaseException as error:
        if region.exits and not isinstance(error, GeneratorExit):
            yield from off_loop(region)
        fail(region, error)
        raise
    if region.exits:
        succeed(region)
    return result


def succeed(region: Region) -> None:
    for problem in region.exit(None):
        raise problem


def settled(region: Region, result: object) -> Job:
    """Wait for the clean-up that the success of `region` depends on, and raise what that met."""
    run = region.run
    for state in run.states.copy().values():
        yield from state.settle(region, result)
    if run.closing:
        yield from run.closing.finished(region)
    run.raise_late_error()


def wait_for_abandoned(region: Region, error: BaseException | None, *, is_over: bool) -> Job:
    """See `Lingering.wait_if_abandoned`."""
    cancellation = None
    for each in region.run.lingering.copy():
        waiting = each.wait_if_abandoned(region, error, is_over=is_over)
        cancellation = (yield from waiting) or cancellation
    return cancellation


def fail(region: Region, error: BaseException) -> None:
    """End `region` with `error`, which no failure to clean up may mask."""
    if isinstance(error, KeyboardInterrupt):
        region.run.interrupt()
    region.run.has_failed_part = True
    for problem in region.exit(error):
        if isinstance(problem, Exception):
            notes.also_failed(error, [problem])
        elif not isinstance(problem, Cancelled):  # That is only abandoned work being cut short.
            raise problem
