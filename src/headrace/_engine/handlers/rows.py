"""Steps that take one row at a time. Adjacent ones run as a single generated loop.

Where a run of such steps is cut into several segments, rows travel between them as
`(position, row)`, so that every error and reject gives the row's position at the start of the run.
"""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from itertools import compress, islice, repeat
from operator import itemgetter, length_hint
from typing import Any, cast

from headrace._engine.handlers import items, workers
from headrace._engine.handlers.call import checked
from headrace._engine.rules import cleanup, notes
from headrace._engine.rules.commit import Scope
from headrace._engine.rules.open_stream import OpenStream, stream
from headrace._engine.rules.stream import own_copy
from headrace._engine.runtime import blocking
from headrace._engine.runtime.codegen import generate
from headrace._engine.runtime.effects import Job, off_loop
from headrace._engine.runtime.pacing import Pace, turn
from headrace._engine.runtime.region import OUTSIDE, Region, Within, ambient, current
from headrace._engine.site import Site, handles
from headrace._plan import records as r
from headrace._values.rate import RateLimit


class Segment:
    """Row steps that run as one loop, and whether rows are numbered at each of its ends."""

    def __init__(self, sites: list[Site], numbered_in: bool, numbered_out: bool) -> None:
        self.sites = sites
        self.numbered_in = numbered_in
        self.numbered_out = numbered_out
        self.loops: dict[object, Callable[..., Any]] = {}

    @property
    def is_alone(self) -> bool:
        return not (self.numbered_in or self.numbered_out)


def fuse(chain: Site) -> list[Site]:
    """The members of a chain, but for those that run in the loop of the one before."""
    heads: list[Site] = []
    segments: list[Segment] = []
    last = None
    for site in chain.children:
        if not isinstance(site.plan, r.Each | r.Keep | r.Validate | r.Take | r.Fold):
            heads.append(site)
            last = None
        elif last is not None and _fuses(last, site):
            last.sites.append(site)
        else:
            if last is not None:
                last.numbered_out = True
            heads.append(site)
            segments.append(last := Segment([site], last is not None, False))
        if isinstance(site.plan, r.Fold):
            last = None
    # Set only when complete, since another thread may be doing the same.
    for segment in segments:
        segment.sites[0].prepared[_segment] = segment
    return heads


def _segment(site: Site) -> Segment:
    return Segment([site], False, False)


def _fuses(last: Segment, site: Site) -> bool:
    # Observed steps stay apart, to be timed apart.
    paced = isinstance(site.plan, r.Each) and site.plan.rate is not None
    loops = _is_loop(last.sites[0].plan) and _is_loop(site.plan)
    return loops and site.watch is None and not paced and len(last.sites) < 500


def _is_loop(plan: r.Plan) -> bool:
    if isinstance(plan, r.Each):
        return plan.workers == 1 and plan.executor is None
    return not isinstance(plan, r.Take)


@handles(r.Each, r.Keep, r.Validate, r.Take, r.Fold, r.FoldBy)
def rows(site: Site, value: Any, region: Region) -> Job:
    segment = site.once(_segment)
    if not isinstance(segment.sites[-1].plan, r.Fold):
        on_loop = partial(_body_async, segment, value) if _can_be_async(segment, region) else None
        return stream(site, region, partial(_body, segment, value), value, body_async=on_loop)
    yield from off_loop(region)
    try:
        with Within(region), OpenStream(site, region, [value]) as opened:
            return _body(segment, value, opened)
    except Exception as error:
        notes.blame(error, site, region.run, reading=True)
        raise


def _can_be_async(segment: Segment, region: Region) -> bool:
    return region.run.is_async and not any(
        site.watch
        or (isinstance(site.plan, r.Rejecting) and site.plan.keeps_rejects)
        or (isinstance(site.plan, r.Each) and site.plan.executor)
        for site in segment.sites
    )


def _body_async(segment: Segment, source: Any, opened: OpenStream) -> AsyncIterator[Any]:
    from headrace._engine.handlers import async_rows

    return async_rows.body(segment.sites, segment.numbered_in, segment.numbered_out, source, opened)


def _body(segment: Segment, source: Any, opened: OpenStream) -> Any:
    site = segment.sites[0]
    plan, rows = site.plan, items.rows_of(source, site, opened)
    if isinstance(plan, r.Each) and plan.rate is not None:
        rows = _paced(rows, items.pace(plan.rate, opened), opened.region)
    pairs = rows if segment.numbered_in else enumerate(rows)
    if _is_loop(plan):
        return _run_loop(segment, rows if segment.is_alone else pairs, opened)
    if isinstance(plan, r.Take):
        opened.home.run.has_stopped_short = True
        pairs = opened.stoppable(islice(pairs, plan.count))
    else:
        pairs = workers.apply(pairs, site, opened)
    return pairs if segment.numbered_out else map(itemgetter(1), pairs)


def _paced(rows: Iterator[Any], limit: RateLimit, region: Region) -> Iterator[Any]:
    for row in rows:
        blocking.drive(turn(limit, region)).unwrap()
        yield row


# `seen{n}` is the class of the last ordinary result, so one comparison clears the next.
_CALL = """
        try:
            if (result := call{n}({arguments})).__class__ is not seen{n}:
                result, seen{n} = settle{n}(item, result)
            {judge}
            {use}
        except Exception as error:
            fail{n}(error, {given}, {position})
            continue"""

# The same in a region of the item's own. One that nothing was left in serves for the next item.
_CALL_IN_REGION = """
        if own{n}.exits or ambient() is not reader{n}:
            own{n}, reader{n} = region{n}(), ambient()
        try:
            outer = enter(own{n})
            try:
                if (result := call{n}({arguments})).__class__ is not seen{n}:
                    result, seen{n} = settle{n}(item, result)
                {judge}
            except BaseException as error:
                roll_back(own{n}, error)
                reader{n} = None
                raise
            finally:
                leave(outer)
            {use}
        except Exception as error:
            fail{n}(error, {given}, {position})
            continue"""

_DROP = """if not result:
                {count}continue"""

_KEY = """key = result
            total = totals[key] if key in totals else start()"""


def _needs_region(site: Site, opened: OpenStream, *, is_lazy: bool) -> bool:
    """Whether a function of `site` could tell if it ran in the region of the stream's reader."""
    if isinstance(site.plan, r.Rejecting) and site.plan.keeps_rejects:
        return True
    if opened.region.find(Pace):
        return True
    # A reader that catches an item's error must not publish what that item staged. And a reader
    # outside any run has none of what the stream's own run provides.
    provided = opened.region.provided
    return is_lazy and (Scope in provided or (bool(provided) and current() is OUTSIDE))


def _run_loop(segment: Segment, rows: Iterator[Any], opened: OpenStream) -> Any:
    region, last = opened.region, segment.sites[-1]
    names: dict[str, Any] = {"rows": rows, "token": region.token}
    if segment.is_alone:
        # Only an error needs a position, so count in C, without the ints that `enumerate` makes.
        ticks = repeat(True, sys.maxsize)
        names["rows"] = compress(rows, ticks)
        names["count"] = lambda: sys.maxsize - length_hint(ticks) - 1
    calls: list[tuple[Site, Site, bool]] = []
    is_lazy = not isinstance(last.plan, r.Fold)
    for site in segment.sites:
        for child in _functions(site):
            n, rejects = len(calls), items.rejects_of(site, opened)
            names[f"call{n}"] = _callable(site, child, opened)
            is_direct = items.is_direct(child, opened)
            names[f"settle{n}"] = (
                partial(items.settle, child, opened) if is_direct else items.settled
            )
            names[f"fail{n}"] = partial(items.fail, child, region, rejects)
            names[f"rejects{n}"], names[f"step{n}"], names[f"seen{n}"] = rejects, site.step, None
            if in_region := _needs_region(site, opened, is_lazy=is_lazy):
                names[f"region{n}"] = partial(items.item_region, child, opened)
                names[f"own{n}"], names[f"reader{n}"] = OUTSIDE, None
            calls.append((site, child, in_region))
    if not is_lazy:
        names["start"] = partial(_start, last, opened)
    wary = region.token.shared
    if (shape := (wary, *names)) not in segment.loops:
        source = f"def loop({', '.join(names)}):\n{_loop_source(segment, calls, wary)}\n"
        segment.loops[shape] = generate("rows", source, _LOOP_GLOBALS)
    return segment.loops[shape](*names.values())


def one_call(site: Site, opened: OpenStream) -> Callable[[Any], Any]:
    """A function of a stream step that is not worth a generated loop, such as a key."""
    assert site.parent is not None
    if not items.is_direct(site, opened) or _needs_region(site.parent, opened, is_lazy=True):
        return items.through_handlers(site, opened)
    function = site.function
    return lambda item: items.settle(site, opened, item, function(item))[0]


def _functions(site: Site) -> list[Site]:
    return site.children[: cast(r.Streaming, site.plan).functions]


def _is_reducer(site: Site, child: Site) -> bool:
    return isinstance(site.plan, r.Fold) and child is site.children[-1]


def _callable(site: Site, child: Site, opened: OpenStream) -> Callable[..., Any]:
    is_direct = items.is_direct(child, opened)
    function = child.function if is_direct else items.through_handlers(child, opened)
    if not _is_reducer(site, child):
        return function
    if is_direct and cast(r.Call, child.plan).passing == "spread" and child.watch is None:
        return cast(r.Call, child.plan).fn
    return lambda total, item: function((total, item))


def _start(site: Site, opened: OpenStream) -> Any:
    with notes.Blaming(site, opened.home.run):
        return items.settle(site, opened, None, cast(r.Fold, site.plan).factory())[0]


def _loop_source(segment: Segment, calls: list[tuple[Site, Site, bool]], wary: bool) -> str:
    last = segment.sites[-1].plan
    position = "count()" if segment.is_alone else "position"
    before, after = "", f"\n        yield {'position, ' * segment.numbered_out}item"
    if isinstance(last, r.FoldBy):
        before, after = "    totals = {}\n", "\n    return totals"
    elif isinstance(last, r.Fold):
        before, after = "    total = start()\n", "\n    return total"
    source = before + f"    for {'' if segment.is_alone else 'position, '}item in rows:"
    for n, (site, child, in_region) in enumerate(calls):
        arguments, use, given = "item", "item = result", "item"
        if _is_reducer(site, child):
            arguments, given = "total, item", "(total, item)"
            use = "totals[key] = result" if isinstance(last, r.FoldBy) else "total = result"
        elif isinstance(site.plan, r.FoldBy):
            use = _KEY
        elif isinstance(site.plan, r.Keep):
            use = _DROP.format(count=f"step{n}.filtered += 1; " * (site.step is not None))
        if wary:
            source += "\n        if token.cancelled:\n            token.check()"
        if isinstance(site.plan, r.Rejecting) and site.plan.keeps_rejects:
            source += f"\n        rejects{n}.seen += 1\n        given = own_copy(item)"
            given = "given"
        call = _CALL_IN_REGION if in_region else _CALL
        judge = "result = checked(result)" if isinstance(site.plan, r.Validate) else ""
        source += call.format(
            n=n, arguments=arguments, judge=judge, use=use, given=given, position=position
        )
    return source + after


_LOOP_GLOBALS = {
    "checked": checked,
    "own_copy": own_copy,
    "ambient": ambient.get,
    "enter": ambient.set,
    "leave": ambient.reset,
    "roll_back": cleanup.fail,
}
