"""The handler for `with_retry`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace._core.handlers.first_item import with_first_items
from headrace._core.plan import one_shot, text
from headrace._core.plan import records as r
from headrace._core.rules import log, notes, refusals
from headrace._core.rules.catching import matches
from headrace._core.rules.cleanup import contained
from headrace._core.runtime.effects import Job, Sleep
from headrace._core.runtime.pacing import Pace, turn
from headrace._core.runtime.region import Attempt, Region
from headrace._core.site import Site, handles
from headrace._values import checks

_WAY_OUT = (
    "Retry each row with each(step.with_retry()), put `>> list` before this step, or retry the "
    "whole flow from its source to its sink."
)


@handles(r.Retry)
def retry(site: Site[r.Retry], value: Any, region: Region) -> Job:
    (body,), failed = site.children, 0
    if body.plan.takes_input and one_shot.iterators(value):
        with notes.Blaming(site, region.run):
            readers = f"each attempt of {text.subject(body.plan)!r}"
            refusals.refuse_rereading(value, readers, _WAY_OUT)
    while True:
        attempt = Attempt(region)
        try:
            return (yield from contained(attempted(body, value, attempt), attempt))
        except Exception as error:
            failed += 1
            if (delay := next_delay(site, error, attempt, failed)) is None:
                raise
        yield from pause(delay, attempt)


def attempted(body: Site, value: Any, attempt: Attempt) -> Job:
    result = yield from body.execute(value, attempt)
    if one_shot.iterators(result):
        return (yield from with_first_items(result, value, body, attempt))
    return result


def next_delay(
    site: Site[r.Retry], error: Exception, attempt: Attempt, failed: int
) -> float | None:
    """The seconds to wait before another attempt, or None if there is to be none."""
    plan, cause = site.plan, notes.original(error)
    if not matches(plan.config.on, error):
        return None
    if failed == plan.config.max_attempts:
        notes.add_note(error, f"gave up after {failed} attempt{'s' * (failed > 1)}")
        return None
    for reason in attempt.why_not_repeat():
        notes.add_note(error, f"not retried: {reason}")
        return None
    attempt.was_retried = True
    if plan.delay is None or (chosen := plan.delay(cause, failed)) is None:
        delay = plan.config.wait_after(cause, failed)
    else:
        delay = checks.seconds("the wait that delay= gives", chosen)
    log.warn(site, cause, f"retrying in {delay:.3g} s")
    site.emit("retrying", attempt, cause, delay)
    notes.forget(error, attempt.run)
    return delay


def pause(delay: float, attempt: Attempt) -> Job:
    """Wait for the next attempt, which must keep to the rate limits around it too."""
    region = attempt.parent
    yield Sleep(delay, region)
    for limit, cost in pace.limits.items() if (pace := region.find(Pace)) else ():
        yield from turn(limit, region, cost)
    for mark in attempt.marks.copy().values():
        if isinstance(mark, BeforeRetry):
            mark.prepare()


class BeforeRetry:
    """A mark for an attempt, whose function is called if another attempt follows."""

    def __init__(self, prepare: Callable[[], object]) -> None:
        self.prepare = prepare
