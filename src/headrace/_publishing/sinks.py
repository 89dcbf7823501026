"""The handler for a declared sink."""

from __future__ import annotations

from functools import partial
from types import GeneratorType
from typing import Any

from headrace._core.handlers.call import call
from headrace._core.rules.on_loop import StayOnLoop
from headrace._core.rules.undo import Cleanup
from headrace._core.runtime.effects import Job
from headrace._core.runtime.region import Region
from headrace._core.site import Site, handles
from headrace._observing.step import Step
from headrace._observing.watch import Execution
from headrace._publishing.commit import Scope
from headrace._publishing.records import Sink


@handles(Sink)
def sink(site: Site, value: Any, region: Region, *more: object) -> Job:
    if isinstance(value, GeneratorType) and region.token.shared and not site.plan.awaits:
        value = region.token.until_cancelled(value)
    # It blocks, so it leaves the loop even inside `on_loop`.
    inside = Region(region).withdraw(StayOnLoop) if region.find(StayOnLoop) else region
    result = yield from call(site, value, inside, *more)
    if execution := staged_execution(site, region):
        step = execution.step
        Cleanup(region, partial(_count_discarded, step, step.rows_in - execution.rows_before))
    return result


def staged_execution(site: Site, region: Region) -> Execution | None:
    """What observers know of this run of a sink, if its output waits in a commit scope."""
    found = region.find(Execution)
    return found if found and found.site is site and region.find(Scope) else None


def _count_discarded(step: Step, rows: int, error: BaseException) -> None:
    step.discarded += rows
