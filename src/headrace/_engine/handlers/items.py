"""Applying a step to one item of a stream, and what happens when that fails."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

from headrace._engine.handlers.call import awaited
from headrace._engine.handlers.graph import Values
from headrace._engine.handlers.rejects import Rejects
from headrace._engine.handlers.reuse import Early, Toll, reused
from headrace._engine.observe.watch import Host
from headrace._engine.rules import notes, refusals
from headrace._engine.rules.cleanup import contained
from headrace._engine.rules.on_loop import StayOnLoop, stays_on_loop
from headrace._engine.rules.open_stream import OpenStream
from headrace._engine.runtime import blocking
from headrace._engine.runtime.cancel import Token
from headrace._engine.runtime.effects import Job
from headrace._engine.runtime.pacing import Pace, turn
from headrace._engine.runtime.region import Region
from headrace._engine.shortcut.code import Code
from headrace._engine.shortcut.functions import code_for
from headrace._engine.shortcut.handover import Handover
from headrace._engine.site import Site
from headrace._plan import records as r
from headrace._plan import text
from headrace._plan.one_shot import AWAITED, REUSABLE, usage
from headrace._values.errors import InvalidRow
from headrace._values.rate import RateLimit

# Streams within streams take a dozen frames a level, so steps this deep get a stack of their own.
_DEEP = 20

#: What holds where a stream was made holds for its items, wherever it is read.
CARRIED = (Values, StayOnLoop)


def rows_of(source: Any, site: Site, opened: OpenStream) -> Iterator[Any]:
    """An iterator over the input of the stream step at `site`."""
    rows = opened.iterate(source)
    return rows if site.watch is None else site.watch.count_input(source, rows, site)


def item_region(site: Site, opened: OpenStream, token: Token | None = None) -> Region:
    """Where `site`, a function of a stream step, runs for one item."""
    region = opened.item_region(token)
    for kind in CARRIED if opened.region.provided or opened.home.provided else ():
        if found := opened.home.find(kind):
            region.provide(found)
    if pace := opened.region.find(Pace):
        region.provide(pace)
        if toll := opened.region.find(Toll):
            region.provide(toll)
    if site.parent is not None and site.parent.step is not None:
        region.provide(site.parent.once(Host))
    return region


def pace(rate: float | RateLimit, opened: OpenStream) -> RateLimit:
    """The limit on pulling an `each`'s rows. Its rate now holds for their retries too."""
    limit = rate if isinstance(rate, RateLimit) else RateLimit(rate)
    opened.region = Region(opened.region).provide(Pace(limit, opened.region.find(Pace)))
    (step, *_) = cast(Site, opened.site).children
    if Early.of(step, opened.region) is None:
        return limit
    opened.region.provide(Toll(step, limit))
    return RateLimit(sys.float_info.max)


def toll_at(site: Site, region: Region) -> RateLimit | None:
    """The limit that an item of `site` has yet to wait for."""
    toll = region.find(Toll)
    return toll.limit if toll and toll.site is site else None


def item_job(site: Site, item: Any, own: Region) -> Job:
    if not site.plan.takes_input:
        with notes.Blaming(site, own.run):
            refusals.refuse_dropping(item, f"{text.subject(site.plan)!r} takes no input")
    if own.provided and (limit := toll_at(site, own)):
        for result in reused(site, item, own):
            return result
        yield from turn(limit, own)
    return (yield from contained(site.execute(item, own), own))


def is_direct(site: Site, opened: OpenStream) -> bool:
    """Whether a stream may call the function itself, with no handler around it."""
    plan = site.plan
    is_plain = isinstance(plan, r.Call) and plan.takes_input and not (plan.is_sink or plan.awaits)
    return is_plain and site.step is None and not stays_on_loop(opened.home)


def code_of(site: Site, opened: OpenStream, prefix: str) -> Code | None:
    """Lines that take `item` through a step of several parts."""
    plan = site.plan
    if not (plan.parts and plan.takes_input) or stays_on_loop(opened.home):
        return None
    is_free = not (opened.region.token.shared or opened.region.provided)
    bare = code_for(site, "bare", "item", prefix) if is_free else None
    return bare or code_for(site, "block", "item", prefix)


def go_on(site: Site, opened: OpenStream, item: Any, rest: Handover) -> Any:
    own = item_region(site, opened)
    return blocking.drive(contained(rest.execute(item, own), own)).unwrap()


def through_handlers(site: Site, opened: OpenStream) -> Callable[[Any], Any]:
    if site.step is None and site.plan.takes_input and (early := Early.of(site, opened.home)):
        return partial(_reuse_or_run_item, early, site, opened)
    return partial(_run_item, site, opened)


def _reuse_or_run_item(early: Early, site: Site, opened: OpenStream, item: Any) -> Any:
    """Most of the cost of a reused result would be that of making its region and its job."""
    if early.has_results:
        for result in early.look_up(item, opened.home)[1]:
            return result
    return _run_item(site, opened, item)


def _run_item(site: Site, opened: OpenStream, item: Any) -> Any:
    own = item_region(site, opened)
    if site.plan.depth < _DEEP:
        return blocking.drive(item_job(site, item, own)).unwrap()
    with blocking.Crew.under(own) as crew:
        crew.on_thread(0, item_job(site, item, crew.region), force=True)
        return crew.gather()[0].unwrap()


def settle(site: Site, opened: OpenStream, given: Any, result: Any) -> tuple[Any, type | None]:
    """Finish a direct call's result. Gives also its class, if others like it need nothing."""
    if usage(type(result)) in REUSABLE:
        return result, type(result)
    if usage(type(result)) in AWAITED:
        own = item_region(site, opened)
        try:
            result = blocking.drive(contained(awaited(result, given, own), own)).unwrap()
        finally:
            own.returned = True
    if result is not given:
        result = notes.remember_generator(result, given, site, opened.home.run)
    return result, None


def settled(given: Any, result: Any) -> tuple[Any, type]:
    """For a result that has been through the handlers."""
    return result, type(result)


def rejects_of(site: Site, opened: OpenStream) -> Rejects | None:
    keeps = isinstance(site.plan, r.Rejecting) and site.plan.keeps_rejects
    return Rejects(site, opened) if keeps else None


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
