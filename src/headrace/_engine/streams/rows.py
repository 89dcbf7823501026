"""Steps that take one row at a time. Adjacent ones run as a single generated loop.

Between the stages of one run of such steps, rows travel as `(position, row)`, so that every error
and reject gives the row's position at the start of that run.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress, islice, repeat
from operator import itemgetter, length_hint
from typing import TYPE_CHECKING, Any, cast

from headrace._engine import notes
from headrace._engine.codegen import generate
from headrace._engine.runtime import blocking
from headrace._engine.runtime.effects import Job, off_loop
from headrace._engine.runtime.region import Region, ambient
from headrace._engine.runtime.waits import Paced
from headrace._engine.streams import items, workers
from headrace._engine.streams.flow import Flow, stream
from headrace._engine.streams.stream import own_copy
from headrace._plan import records as r
from headrace._values.errors import InvalidRow, WiringError
from headrace._values.validated import Validated

if TYPE_CHECKING:
    from headrace._engine.site import Site


class Link:
    """One stage of a run of row steps: the steps fused into it, and how its ends are joined."""

    def __init__(self, sites: list[Site], numbered_in: bool, numbered_out: bool) -> None:
        self.sites = sites
        self.numbered_in = numbered_in
        self.numbered_out = numbered_out
        self.loops: dict[bool, Callable[..., Any]] = {}

    @property
    def is_alone(self) -> bool:
        return not (self.numbered_in or self.numbered_out)


def link(members: Sequence[Site]) -> list[Site]:
    """The members of a chain that head a stage."""
    heads: list[Site] = []
    links: list[Link] = []
    last = None
    for site in members:
        if not isinstance(site.plan, r.Each | r.Keep | r.Validate | r.Take | r.Fold):
            heads.append(site)
            last = None
        elif last is not None and _fuses(last, site):
            last.sites.append(site)
        else:
            if last is not None:
                last.numbered_out = True
            heads.append(site)
            links.append(last := Link([site], last is not None, False))
        if isinstance(site.plan, r.Fold):
            last = None
    # Set only when complete, since another thread may be doing the same.
    for each in links:
        each.sites[0].link = each
    return heads


def _fuses(last: Link, site: Site) -> bool:
    # Observed steps stay apart, to be timed apart.
    paced = isinstance(site.plan, r.Each) and site.plan.rate is not None
    loops = _is_loop(last.sites[0].plan) and _is_loop(site.plan)
    return loops and site.watch is None and not paced and len(last.sites) < 500


def _is_loop(plan: r.Plan) -> bool:
    if isinstance(plan, r.Each):
        return plan.workers == 1 and plan.executor is None
    return not isinstance(plan, r.Take)


def rows(site: Site, value: Any, region: Region) -> Job:
    if site.link is None:
        site.link = Link([site], False, False)
    if not isinstance(site.link.sites[-1].plan, r.Fold):
        return stream(site, region, partial(_body, site.link, value), value)
    yield from off_loop(region)
    outer = ambient.set(region)
    try:
        with Flow(site, region, [value]) as flow:
            return _body(site.link, value, flow)
    except Exception as error:
        notes.blame(error, site, region.run, reading=True)
        raise
    finally:
        ambient.reset(outer)


def _body(link: Link, source: Any, flow: Flow) -> Any:
    plan = flow.site.plan
    rows = flow.open(source)
    if isinstance(plan, r.Each) and plan.rate is not None:
        flow.region = Paced(flow.region, plan.rate)
        rows = _paced(rows, flow.region)
    pairs = rows if link.numbered_in else enumerate(rows)
    if _is_loop(plan):
        return _run_loop(link, rows if link.is_alone else pairs, flow)
    pairs = islice(pairs, plan.count) if isinstance(plan, r.Take) else workers.apply(pairs, flow)
    return pairs if link.numbered_out else map(itemgetter(1), pairs)


def _paced(rows: Iterator[Any], region: Paced) -> Iterator[Any]:
    for row in rows:
        if wait := region.book():
            blocking.sleep(wait, region)
        yield row


# `seen{n}` is the class of the last ordinary result, so one comparison clears the next.
_CALL = """
        try:
            if (result := call{n}({arguments})).__class__ is not seen{n}:
                result, seen{n} = settle{n}(item, result)
            {use}
        except Exception as error:
            fail{n}(error, {given}, {position})
            continue"""

_DROP = """if not result:
                {count}continue"""

_KEY = """key = result
            total = totals[key] if key in totals else start()"""


def _run_loop(link: Link, rows: Iterator[Any], flow: Flow) -> Any:
    region, last = flow.region, link.sites[-1]
    names: dict[str, Any] = {"rows": rows, "token": region.token}
    if link.is_alone:
        # Only an error needs a position, so count in C, without the ints that `enumerate` makes.
        ticks = repeat(True, sys.maxsize)
        names["rows"] = compress(rows, ticks)
        names["count"] = lambda: sys.maxsize - length_hint(ticks) - 1
    calls = [(site, child) for site in link.sites for child in _functions(site)]
    for n, (site, child) in enumerate(calls):
        rejects = items.rejects_of(site, flow)
        names[f"call{n}"] = _callable(site, child, region)
        names[f"settle{n}"] = partial(items.settle, child, region)
        names[f"fail{n}"] = partial(items.fail, child, region, rejects)
        names[f"rejects{n}"], names[f"step{n}"], names[f"seen{n}"] = rejects, site.step, None
    if isinstance(last.plan, r.Fold):
        names["start"] = partial(_start, last, region)
    if (wary := region.can_be_cancelled) not in link.loops:
        source = f"def loop({', '.join(names)}):\n{_loop_source(link, calls, wary)}\n"
        link.loops[wary] = generate("rows", source, {"checked": _checked, "own_copy": own_copy})
    return link.loops[wary](*names.values())


def _functions(site: Site) -> list[Site]:
    return site.children[: cast(r.Streaming, site.plan).functions]


def _is_reducer(site: Site, child: Site) -> bool:
    return isinstance(site.plan, r.Fold) and child is site.children[-1]


def _callable(site: Site, child: Site, region: Region) -> Callable[..., Any]:
    function = items.item_function(child, region)
    if not _is_reducer(site, child):
        return function
    if isinstance(child.plan, r.Call) and child.plan.passing == "spread" and child.watch is None:
        return child.plan.fn
    return lambda total, item: function((total, item))


def _start(site: Site, region: Region) -> Any:
    with notes.Blaming(site, region.run):
        return items.settle(site, region, None, cast(r.Fold, site.plan).factory())[0]


def _loop_source(link: Link, calls: list[tuple[Site, Site]], wary: bool) -> str:
    last = link.sites[-1].plan
    position = "count()" if link.is_alone else "position"
    before, after = "", f"\n        yield {'position, ' * link.numbered_out}item"
    if isinstance(last, r.FoldBy):
        before, after = "    totals = {}\n", "\n    return totals"
    elif isinstance(last, r.Fold):
        before, after = "    total = start()\n", "\n    return total"
    source = before + f"    for {'' if link.is_alone else 'position, '}item in rows:"
    for n, (site, child) in enumerate(calls):
        arguments, use, given = "item", "item = result", "item"
        if _is_reducer(site, child):
            arguments = "total, item"
            use = "totals[key] = result" if isinstance(last, r.FoldBy) else "total = result"
        elif isinstance(site.plan, r.FoldBy):
            use = _KEY
        elif isinstance(site.plan, r.Validate):
            use = "item = checked(result)"
        elif isinstance(site.plan, r.Keep):
            use = _DROP.format(count=f"step{n}.filtered += 1; " * (site.step is not None))
        if wary:
            source += "\n        if token.cancelled:\n            token.check()"
        if isinstance(site.plan, r.Rejecting) and site.plan.keeps_rejects:
            source += f"\n        rejects{n}.seen += 1\n        given = own_copy(item)"
            given = "given"
        source += _CALL.format(n=n, arguments=arguments, use=use, given=given, position=position)
    return source + after


def _checked(result: Any) -> Any:
    if type(result) is not Validated:
        raise WiringError(
            f"validate needs a check that returns a Validated, not a {type(result).__name__}. "
            "To filter by a true or false answer, use keep."
        )
    if result._errors:
        raise InvalidRow(*result._errors)
    return result._value
