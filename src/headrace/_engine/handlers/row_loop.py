"""The generated loop of adjacent row steps."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress, repeat
from operator import length_hint
from typing import Any, cast

from headrace._engine.handlers import items
from headrace._engine.handlers.call import checked
from headrace._engine.rules import cleanup, notes
from headrace._engine.rules.commit import Scope
from headrace._engine.rules.on_loop import stays_on_loop
from headrace._engine.rules.open_stream import OpenStream
from headrace._engine.rules.stream import own_copy
from headrace._engine.runtime.pacing import Pace
from headrace._engine.runtime.region import OUTSIDE, Region, ambient, current
from headrace._engine.shortcut.code import Code, function_of
from headrace._engine.shortcut.trial import Trial
from headrace._engine.site import Site
from headrace._plan import records as r


class Segment:
    """Row steps that run as one loop, and whether rows are numbered at each of its ends."""

    def __init__(self, sites: list[Site], numbered_in: bool, numbered_out: bool) -> None:
        self.sites = sites
        self.numbered_in = numbered_in
        self.numbered_out = numbered_out
        self.lister: Site | None = None  # A `>> list` after it, which the loop does itself.
        self.loops: dict[object, Callable[..., Any]] = {}

    @property
    def is_alone(self) -> bool:
        return not (self.numbered_in or self.numbered_out)

    def is_lazy(self, region: Region) -> bool:
        if self.lister:
            return stays_on_loop(region)  # There `list` may be able to do without a thread.
        return not isinstance(self.sites[-1].plan, r.Fold)


# `seen{n}` is the class of the last ordinary result, so one comparison clears the next.
_CALL = """\
if type(result := call{n}({arguments})) is not seen{n}:
    result, seen{n} = settle{n}(item, result)"""

_CODE = """\
try:
    BODY
except Exception as error:
    HAND_OVER
if rest is not None:
    result, rest = rest, None
    result = go_on{n}(item, result)"""

# A trial that nothing was left in serves for the next item.
_CODE_IN_TRIAL = """\
if ambient() is not around:
    around, trial = ambient(), Trial()
    trial.parent, left = current(), trial.__dict__
trial.returned, entered = False, enter(trial)
try:
    BODY
    trial.returned = True
except Exception as error:
    HAND_OVER
    around = None
finally:
    leave(entered)
if rest is not None:
    result, rest = rest, None
    result = go_on{n}(item, result)"""

_STEP = """
        try:
            {call}
            {judge}
            {use}
        except Exception as error:
            fail{n}(error, {given}, {position})
            continue"""

# The same in a region of the item's own. One that nothing was left in serves for the next item.
_STEP_IN_REGION = """
        if own{n}.exits or ambient() is not reader{n}:
            own{n}, reader{n} = region{n}(), ambient()
        try:
            outer = enter(own{n})
            try:
                {call}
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


def run(segment: Segment, rows: Iterator[Any], opened: OpenStream) -> Any:
    region, last = opened.region, segment.sites[-1]
    names: dict[str, Any] = {"rows": rows, "token": region.token}
    if segment.is_alone:
        # Only an error needs a position, so count in C, without the ints that `enumerate` makes.
        ticks = repeat(True, sys.maxsize)
        names["rows"] = compress(rows, ticks)
        names["count"] = lambda: sys.maxsize - length_hint(ticks) - 1
    calls: list[tuple[Site, Site, bool]] = []
    is_lazy = segment.is_lazy(opened.home)
    for site in segment.sites:
        for child in _functions(site):
            n, rejects = len(calls), items.rejects_of(site, opened)
            names[f"call{n}"] = _callable(site, child, opened)
            is_direct = items.is_direct(child, opened)
            names[f"settle{n}"] = (
                partial(items.settle, child, opened) if is_direct else items.settled
            )
            if child.plan.parts:
                names[f"go_on{n}"] = partial(items.go_on, child, opened)
            names[f"fail{n}"] = partial(items.fail, child, region, rejects)
            names[f"rejects{n}"], names[f"step{n}"], names[f"seen{n}"] = rejects, site.step, None
            if in_region := _needs_region(site, opened, is_lazy=is_lazy):
                names[f"region{n}"] = partial(items.item_region, child, opened)
                names[f"own{n}"], names[f"reader{n}"] = OUTSIDE, None
            calls.append((site, child, in_region))
    if isinstance(last.plan, r.Fold):
        names["start"] = partial(_start, last, opened)
    wary = region.token.shared
    shape = wary, bool(region.provided), stays_on_loop(opened.home), *names
    if shape not in segment.loops:
        codes = [
            None if _is_reducer(site, child) else items.code_of(child, opened, f"item{n}_")
            for n, (site, child, _) in enumerate(calls)
        ]
        body = _loop_source(segment, calls, codes, wary=wary, is_lazy=is_lazy)
        source = f"def loop({', '.join(names)}):\n{body}"
        segment.loops[shape] = function_of("rows", source, filter(None, codes), _LOOP_GLOBALS)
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


def _loop_source(
    segment: Segment,
    calls: list[tuple[Site, Site, bool]],
    codes: list[Code | None],
    *,
    wary: bool,
    is_lazy: bool,
) -> str:
    last = segment.sites[-1].plan
    position = "count()" if segment.is_alone else "position"
    before, after = "", f"\n        yield {'position, ' * segment.numbered_out}item"
    if isinstance(last, r.FoldBy):
        before, after = "    totals = {}\n", "\n    return totals"
    elif isinstance(last, r.Fold):
        before, after = "    total = start()\n", "\n    return total"
    elif not is_lazy:
        before, after = "    kept = []\n", "\n        kept.append(item)\n    return kept"
    source = before + "    rest = around = None\n"
    source += f"    for {'' if segment.is_alone else 'position, '}item in rows:"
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
        call = _CALL
        if code := codes[n]:
            call = _CODE if code.place == "bare" else _CODE_IN_TRIAL
        call = call.format(n=n, arguments=arguments).replace("\n", "\n" + "    " * (3 + in_region))
        judge = "result = checked(result)" if isinstance(site.plan, r.Validate) else ""
        source += (_STEP_IN_REGION if in_region else _STEP).format(
            n=n, call=call, judge=judge, use=use, given=given, position=position
        )
    return source + after


_LOOP_GLOBALS = {
    "checked": checked,
    "own_copy": own_copy,
    "ambient": ambient.get,
    "enter": ambient.set,
    "leave": ambient.reset,
    "roll_back": cleanup.fail,
    "current": current,
    "Trial": Trial,
}
