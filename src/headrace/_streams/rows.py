"""Steps that take one row at a time. Adjacent ones run as a single generated loop.

Where a run of such steps is cut into several segments, rows travel between them as
`(position, row)`, so that every error and reject gives the row's position at the start of the run.
"""

from __future__ import annotations

from collections.abc import AsyncIterator
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import Any

from headrace._core.plan import records as r
from headrace._core.rules import notes
from headrace._core.rules.on_loop import stays_on_loop
from headrace._core.runtime.effects import Job, off_loop
from headrace._core.runtime.region import Region, Within
from headrace._core.site import Site, handles
from headrace._observing.watch import watch_of
from headrace._publishing.bookmarks import Request
from headrace._streams import items, row_loop, waiting
from headrace._streams.open_stream import OpenStream, Streams, Wanted
from headrace._streams.records import (
    Each,
    EachBatch,
    Fold,
    FoldBy,
    Keep,
    Take,
    Validate,
    is_loop,
    keeps_rejects,
)
from headrace._streams.row_loop import Segment
from headrace._streams.stream import stream

_ROW_STEPS = Each, Keep, Validate, Take, Fold


def _fuse(steps: list[Site]) -> list[Site]:
    """The steps of a chain, but for those that run in the loop of the one before."""
    heads: list[Site] = []
    segments: list[Segment] = []
    last = None
    for site in steps:
        if last is not None and _is_lister(last, site):
            last.lister, last = site, None
        elif not isinstance(site.plan, _ROW_STEPS):
            heads.append(site)
            last = None
        elif last is not None and _fuses(last, site):
            last.sites.append(site)
        else:
            if last is not None:
                last.numbered_out = True
            heads.append(site)
            segments.append(last := Segment([site], last is not None, False))
        if isinstance(site.plan, Fold):
            last = None
    # Set only when complete, since another thread may be doing the same.
    for segment in segments:
        segment.sites[0].prepared[_segment] = segment
    return heads


def _segment(site: Site) -> Segment:
    return Segment([site], False, False)


def _fuses(last: Segment, site: Site) -> bool:
    # Observed steps stay apart, to be timed apart.
    paced = isinstance(site.plan, Each) and site.plan.rate is not None
    loops = is_loop(last.sites[0].plan) and is_loop(site.plan)
    return loops and watch_of(site) is None and not paced and len(last.sites) < 500


def _is_lister(last: Segment, site: Site) -> bool:
    if type(plan := site.plan) is not r.Call or plan.is_load:
        return False
    return plan.fn is list and plan.passing == "value" and _fuses(last, site)


@handles(Each, EachBatch, Keep, Validate, Take, Fold, FoldBy, fuse=_fuse)
def rows(site: Site, value: Any, region: Region) -> Job:
    segment = site.once(_segment)
    if segment.is_lazy(region):
        on_loop = partial(_body_async, segment, value) if _can_be_async(segment, region) else None
        lazy = stream(site, region, partial(_body, segment, value), value, body_async=on_loop)
        lazy.opened.is_async_only = segment.is_async_only
        lazy.opened.calls_on_threads = not (segment.is_async_only or stays_on_loop(region))
        lazy.opened.is_live |= isinstance(site.plan, Each) and site.plan.within is not None
        return (yield from segment.lister.execute(lazy, region)) if segment.lister else lazy
    yield from off_loop(region)
    inside = Region(region)
    try:
        with Within(inside), OpenStream(site, region, [value]) as opened:
            return _body(segment, value, opened)
    except Exception as error:
        notes.blame(error, site, region.run, reading=True)
        raise
    finally:
        inside.returned = True


def _can_be_async(segment: Segment, region: Region) -> bool:
    return (region.run.is_async or segment.is_async_only) and not any(
        watch_of(site)
        or keeps_rejects(site.plan)
        or (isinstance(site.plan, Each) and site.plan.executor)
        for site in segment.sites
    )


def _body_async(segment: Segment, source: Any, opened: OpenStream) -> AsyncIterator[Any]:
    from headrace._streams import async_rows

    _prepare(segment.sites[0], opened)
    return async_rows.body(segment, source, opened)


def _body(segment: Segment, source: Any, opened: OpenStream) -> Any:
    _prepare(site := segment.sites[0], opened)
    if isinstance(plan := site.plan, Each) and not is_loop(plan):
        from headrace._streams.workers import Workers

        workers = Workers(segment, source, opened)
        return waiting.blocking(workers.steps(), workers.group)
    rows = items.rows_of(source, site, opened)
    pairs = rows if segment.numbered_in else enumerate(rows)
    if not isinstance(plan, Take):
        return row_loop.run(segment, rows if segment.is_alone else pairs, opened)
    pairs = opened.stoppable(islice(pairs, plan.count))
    if not site.repeats and (request := opened.home.find(Request)):
        pairs = request.counted(pairs, plan.count)
    return pairs if segment.numbered_out else map(itemgetter(1), pairs)


def _prepare(site: Site, opened: OpenStream) -> None:
    if isinstance(plan := site.plan, Each) and plan.rate is not None:
        items.pace(plan.rate, site, opened)
    elif isinstance(plan, Take):
        opened.home.run.state(Streams).has_stopped_short = True
        if opened.wanted is None or opened.wanted.rows > plan.count:
            opened.wanted = Wanted(plan.count, any_will_do=plan.label == "head")
