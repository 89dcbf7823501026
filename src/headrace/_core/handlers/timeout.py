"""The handler for `with_timeout`."""

from __future__ import annotations

from typing import Any

from headrace._core.handlers import groups
from headrace._core.plan import one_shot, text
from headrace._core.plan import records as r
from headrace._core.rules import notes, refusals
from headrace._core.rules.cleanup import contained
from headrace._core.rules.on_loop import prefers_loop
from headrace._core.runtime import blocking
from headrace._core.runtime.cancel import Cancelled, TimeLimit
from headrace._core.runtime.effects import Job, Outcome, Together, off_loop
from headrace._core.runtime.region import Region
from headrace._core.site import Site, handles
from headrace._values.errors import StepTimeout


@handles(r.Timeout)
def timeout(site: Site[r.Timeout], value: Any, region: Region) -> Job:
    inside = Region(region)
    return contained(_limited(site, value, inside), inside)


def _limited(site: Site[r.Timeout], value: Any, region: Region) -> Job:
    seconds, (body,) = site.plan.seconds, site.children
    timed = Region(region, token=(limit := TimeLimit(region.token, seconds)))
    try:
        # What the job opens once it has been abandoned, no region around it will close.
        job = contained(body.execute(value, timed), timed)
        if site.plan.abandons:
            outcomes = yield Together([job], timed, prefers_loop(body.plan, region), limit)
        else:
            yield from off_loop(region)
            outcomes = _in_place(job, limit)
    finally:
        limit.detach()
    if outcomes and outcomes[0].error is None and not one_shot.iterators(outcomes[0].value):
        return outcomes[0].value
    with notes.Blaming(site, region.run):
        if outcomes is None:
            error = StepTimeout(f"{text.subject(body.plan)!r} did not finish within {seconds:g} s")
            notes.blame(error, site, region.run, value)
            notes.note_progress(error, region)
            raise error
        (result,) = groups.values(outcomes)
        refusals.refuse_lazy_result(result, "with_timeout")
    return result


def _in_place(job: Job, limit: TimeLimit) -> list[Outcome] | None:
    """As `Together`, but on this thread, and so to the end of the call that is running."""
    call_off = limit.alarm()
    try:
        outcome = blocking.drive(job)
    finally:
        call_off()
    is_cut_short = outcome.error is None or isinstance(outcome.error, Cancelled)
    return None if limit.expired and is_cut_short else [outcome]
