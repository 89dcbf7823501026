"""The handler for a declared sink."""

from __future__ import annotations

from functools import partial
from types import GeneratorType
from typing import Any

from headrace._core.handlers.call import call
from headrace._core.rules import notes
from headrace._core.rules.on_loop import StayOnLoop
from headrace._core.rules.undo import Cleanup
from headrace._core.runtime.effects import Job
from headrace._core.runtime.region import Region, Within
from headrace._core.site import Site, handles
from headrace._observing.step import Step
from headrace._observing.watch import Execution
from headrace._publishing import receipts
from headrace._publishing.bookmarks import Bookmark, check_bookmarks
from headrace._publishing.commit import Scope
from headrace._publishing.inputs import OfRejects
from headrace._publishing.records import Sink, UnstagedSink
from headrace._values.errors import WiringError


@handles(Sink)
def sink(site: Site, value: Any, region: Region, extra: object = None) -> Job:
    if isinstance(value, GeneratorType) and region.token.shared and not site.plan.awaits:
        value = region.token.until_cancelled(value)
    # It blocks, so it leaves the loop even inside `on_loop`.
    inside = Region(region).withdraw(StayOnLoop) if region.find(StayOnLoop) else region
    result = yield from call(site, value, inside, extra)
    if execution := staged_execution(site, region):
        step = execution.step
        Cleanup(region, partial(_count_discarded, step, step.rows_in - execution.rows_before))
    return result


@handles(UnstagedSink)
def unstaged_sink(site: Site[UnstagedSink], value: Any, region: Region) -> Job:
    def before_first_row() -> None:
        # Dead letters may come twice, and must not keep their job from being tried again.
        if not region.find(OfRejects):
            receipts.mark_appended(region)

    if not region.find(OfRejects):
        with notes.Blaming(site, region.run), Within(region):
            check_bookmarks(partial(_refuse_new_rows, site.plan.place or site.plan.name))
    if isinstance(value, GeneratorType) and region.token.shared:
        value = region.token.until_cancelled(value)
    return (yield from call(site, value, Region(region).withdraw(StayOnLoop), before_first_row))


def _refuse_new_rows(place: str, bookmark: Bookmark[Any]) -> None:
    raise WiringError(
        f"the append to {place} cannot commit together with {bookmark.name}, so a failed run would "
        "double its rows. Write a file with {batch} in its name."
    )


def staged_execution(site: Site, region: Region) -> Execution | None:
    """What observers know of this run of a sink, if its output waits in a commit scope."""
    found = region.find(Execution)
    return found if found and found.site is site and region.find(Scope) else None


def _count_discarded(step: Step, rows: int, error: BaseException) -> None:
    step.discarded += rows
