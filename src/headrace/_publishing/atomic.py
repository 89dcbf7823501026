"""`atomic`, and the commit scope that `fork` and `resumable` open too."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from headrace._core.plan.record import Plan
from headrace._core.rules import cleanup, notes, refusals
from headrace._core.runtime.effects import Job, off_loop
from headrace._core.runtime.region import Region
from headrace._core.site import Site, handles
from headrace._publishing import commit
from headrace._publishing.bookmarks import Bookmarks
from headrace._publishing.records import Atomic, checked_scope


def atomic(plan: Plan) -> Plan:
    return checked_scope(Atomic((plan,), None))


@handles(Atomic)
def _run(site: Site, value: Any, region: Region) -> Job:
    return in_scope(partial(site.children[0].execute, value), site, region)


def in_scope(start: Callable[[Region], Job], site: Site, region: Region) -> Job:
    """Run a job in a commit scope. Inside another, it leaves the publishing to that one."""
    own = None if region.find(commit.Scope) else commit.Scope(region)
    bookmarks = Bookmarks(own, site.plan)
    inside = own.region.provide(bookmarks) if own else Region(region)

    def job() -> Job:
        result = yield from start(inside)
        refusals.refuse_lazy_result(result, "atomic()")
        yield from cleanup.settled(inside, result)
        bookmarks.refuse_losses()
        if own and (bookmarks.begun or not own.is_empty):
            yield from off_loop(region)
        if own and (outputs := [*map(commit.as_output, bookmarks.close()), *own.close()]):
            # A rejects sink that runs during a `prepare` must know of the bookmarks too.
            commit.submit(outputs, Region(region).provide(bookmarks) if bookmarks.begun else region)
        # A timeout around this may have discarded the outputs, which is not to have published them.
        region.token.check()
        return result

    try:
        with notes.Blaming(site, region.run):
            return (yield from cleanup.contained(job(), inside))
    except BaseException as error:
        if own:
            bookmarks.close()
            commit.discard_all(own.close(), error)
        raise
