"""Applying a step to one item of a stream, and what happens when that fails."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from headrace._core.handlers.graph import Values
from headrace._core.handlers.sequence import check_input_is_used
from headrace._core.plan import records as r
from headrace._core.rules import notes
from headrace._core.rules.cleanup import contained
from headrace._core.rules.on_loop import StayOnLoop
from headrace._core.runtime import blocking
from headrace._core.runtime.cancel import CancelToken
from headrace._core.runtime.effects import Job
from headrace._core.runtime.pacing import Pace, turn
from headrace._core.runtime.region import Region
from headrace._core.site import Site
from headrace._observing.watch import Host, step_of, watch_of
from headrace._streams.open_stream import OpenStream
from headrace._streams.records import keeps_rejects
from headrace._streams.rejects import Rejects
from headrace._values.errors import InvalidRow
from headrace._values.rate import RateLimit

# Streams within streams take a dozen frames a level, so steps this deep get a stack of their own.
_DEEP = 20

#: What holds where a stream was made holds for its items, wherever it is read.
CARRIED = (Values, StayOnLoop)


class DeferredRateLimit(NamedTuple):
    """A rate limit applied after the checkpoint lookup, so that saved results do not wait."""

    site: Site
    limit: RateLimit


def rows_of(source: Any, site: Site, opened: OpenStream) -> Iterator[Any]:
    """An iterator over the input of the stream step at `site`."""
    rows = opened.iterate(source)
    return watch.count_input(source, rows, site) if (watch := watch_of(site)) else rows


def item_region(site: Site, opened: OpenStream, token: CancelToken | None = None) -> Region:
    """Where `site`, a function of a stream step, runs for one item."""
    region = opened.item_region(token)
    for kind in CARRIED if opened.region.provided or opened.home.provided else ():
        if found := opened.home.find(kind):
            region.provide(found)
    if pace := opened.region.find(Pace):
        region.provide(pace)
        if deferred := opened.region.find(DeferredRateLimit):
            region.provide(deferred)
    if site.parent is not None and step_of(site.parent):
        region.provide(site.parent.once(Host))
    return region


def pace(rate: float | RateLimit, site: Site, opened: OpenStream) -> None:
    """Have the rows of the `each` at `site` wait for their turn, and their retries too."""
    limit = rate if isinstance(rate, RateLimit) else RateLimit(rate)
    opened.region = Region(opened.region).provide(Pace(limit, opened.region.find(Pace)))
    opened.region.provide(DeferredRateLimit(site.children[0], limit))


def deferred_limit(site: Site, region: Region) -> RateLimit | None:
    """The limit that an item of `site` has yet to wait for."""
    deferred = region.find(DeferredRateLimit)
    return deferred.limit if deferred and deferred.site is site else None


def item_job(site: Site, item: Any, own: Region) -> Job:
    check_input_is_used(item, site, own)
    if own.provided and (limit := deferred_limit(site, own)):
        for result in saved(item) if (saved := site.saved_results(own)) else ():
            return result
        yield from turn(limit, own)
    return (yield from contained(site.execute(item, own), own))


def needs_handlers(site: Site, opened: OpenStream) -> bool:
    """Whether the stream must run this function of its step through its handlers."""
    extensions = opened.region.provided.extensions
    if any(extension.needs_handlers(site.plan) for extension in extensions):
        return True
    is_paced = deferred_limit(site, opened.region) is not None
    return is_paced or not site.plan.takes_input


def is_plain_call(site: Site, opened: OpenStream) -> bool:
    """Whether a stream may call the function itself, with no handler around it."""
    is_call = type(site.plan) is r.Call and not (site.plan.awaits or site.needs_handler)
    return is_call and not needs_handlers(site, opened)


def through_handlers(site: Site, opened: OpenStream) -> Callable[[Any], Any]:
    is_free = site.plan.takes_input and not site.needs_handler
    if is_free and (saved := site.saved_results(opened.home)):
        return partial(_reuse_or_run_item, saved, site, opened)
    return partial(_run_item, site, opened)


def _reuse_or_run_item(
    saved: Callable[[Any], list[Any]], site: Site, opened: OpenStream, item: Any
) -> Any:
    """Look for a saved result first, since making a region and a job costs more than that."""
    for result in saved(item):
        return result
    return _run_item(site, opened, item)


def _run_item(site: Site, opened: OpenStream, item: Any) -> Any:
    own = item_region(site, opened)
    if site.plan.depth < _DEEP:
        return blocking.drive(item_job(site, item, own)).unwrap()
    with blocking.TaskGroup.under(own) as group:
        group.on_thread(0, item_job(site, item, group.region), force=True)
        return group.gather()[0].unwrap()


def rejects_of(site: Site, opened: OpenStream) -> Rejects | None:
    return Rejects(site, opened) if keeps_rejects(site.plan) else None


def fail(
    site: Site, region: Region, rejects: Rejects | None, error: Exception, item: Any, position: int
) -> None:
    """Set the item aside if there is a place for it, and otherwise raise."""
    error = notes.carried(error)
    notes.blame(error, site, region.run, item)
    notes.advise(error, item, region.run)
    notes.at_item(error, position)
    if rejects is None or not rejects.takes(error):
        raise error
    notes.forget(error, region.run)
    # Bounded, since the traceback of an exception object that is raised again keeps growing.
    notes.hide_engine(error, most=50)
    rejects.add(item, position, error.errors if isinstance(error, InvalidRow) else (error,))
