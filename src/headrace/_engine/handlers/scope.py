"""The handler for `atomic`, and the commit scope that `fork` opens too."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from headrace._engine.rules import closing, commit, notes, open_stream, refusals
from headrace._engine.rules.bookmarks import Bookmarks
from headrace._engine.rules.cleanup import contained
from headrace._engine.runtime.effects import Job, off_loop
from headrace._engine.runtime.region import Region
from headrace._engine.site import Site, handles
from headrace._plan import build
from headrace._plan import records as r


class SinkWatch:
    """Inside a commit scope, refuses a step that comes after something was staged."""

    def __init__(self, region: Region) -> None:
        self._region = region
        self._scope = scope = region.find(commit.Scope)
        self._before = scope.count(region) if scope else 0

    def admit(self, follower: Site) -> None:
        if self._scope and self._scope.count(self._region) > self._before:
            with notes.Blaming(follower, self._region.run):
                raise build.after_sink(follower.plan)


@handles(r.Atomic)
def atomic(site: Site, value: Any, region: Region) -> Job:
    return in_scope(partial(site.children[0].execute, value), site, region)


def in_scope(start: Callable[[Region], Job], site: Site, region: Region) -> Job:
    """Run a job in a commit scope. Inside another, it leaves the publishing to that one."""
    own = None if region.find(commit.Scope) else commit.Scope(region)
    bookmarks = Bookmarks(own, site.plan)
    inside = own.region.provide(bookmarks) if own else Region(region)

    def job() -> Job:
        result = yield from start(inside)
        refusals.refuse_lazy_result(result, "atomic()")
        yield from open_stream.settle(inside, result)
        yield from closing.finished(region)
        region.run.raise_late_error()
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
            return (yield from contained(job(), inside))
    except BaseException as error:
        if own:
            bookmarks.close()
            commit.discard_all(own.close(), error)
        raise
