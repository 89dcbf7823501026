"""The handler for `on_failure` and `or_else`."""

from __future__ import annotations

from typing import Any

from headrace._core.handlers.retry import attempted
from headrace._core.handlers.sequence import check_input_is_used
from headrace._core.plan import one_shot
from headrace._core.plan import records as r
from headrace._core.rules import log, notes, refusals
from headrace._core.rules.catching import matches
from headrace._core.rules.cleanup import contained
from headrace._core.runtime.effects import Job
from headrace._core.runtime.region import Attempt, Region
from headrace._core.site import Site, handles


@handles(r.Recover, r.OrElse)
def recover(site: Site[r.Recover], value: Any, region: Region) -> Job:
    (body, fallback), repeats = site.children, isinstance(site.plan, r.OrElse)
    both_read = repeats and body.plan.takes_input and fallback.plan.takes_input
    if both_read and one_shot.iterators(value):
        with notes.Blaming(site, region.run):
            refusals.refuse_rereading(value, "both sides of or_else", "Put `>> list` before it.")
    if repeats and site.plan.takes_input:
        check_input_is_used(value, body, region)
    attempt = Attempt(region)
    try:
        return (yield from contained(attempted(body, value, attempt), attempt))
    except Exception as error:
        if not may_recover(site, error, attempt):
            raise
        # Inside `except`, so that a fallback's own error shows the one it was handling.
        result = yield from fallback.execute(value if repeats else notes.original(error), region)
        notes.forget(error, region.run)
        return result


def may_recover(site: Site[r.Recover], error: Exception, attempt: Attempt) -> bool:
    if not matches(site.plan.on, error):
        return False
    for reason in attempt.why_not_repeat() if isinstance(site.plan, r.OrElse) else ():
        notes.add_note(error, f"or_else was not tried: {reason}")
        return False
    log.warn(site, cause := notes.original(error), "using its fallback")
    site.emit("recovered", attempt, cause)
    notes.hide_engine(error)
    return True
