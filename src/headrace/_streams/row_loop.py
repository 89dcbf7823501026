"""The generated loop of adjacent row steps. The compiler writes the code of each function."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress, repeat
from operator import length_hint
from typing import Any, NamedTuple, cast

from headrace._core.compiler.steps import Code, compile_steps, settle
from headrace._core.handlers.sequence import checked
from headrace._core.plan import records as r
from headrace._core.plan.one_shot import SETTLED
from headrace._core.plan.walk import walk
from headrace._core.rules import cleanup, notes
from headrace._core.rules.on_loop import stays_on_loop
from headrace._core.runtime.cached import cached
from headrace._core.runtime.pacing import Pace
from headrace._core.runtime.region import Region, Within, ambient, current
from headrace._core.site import Site
from headrace._observing.watch import step_of
from headrace._publishing.commit import Scope
from headrace._streams import items
from headrace._streams.open_stream import OpenStream
from headrace._streams.records import Each, Fold, FoldBy, Keep, Validate, keeps_rejects
from headrace._streams.snapshot import own_copy
from headrace._values.generate import generate


class Segment:
    """Row steps that run as one loop, and whether rows are numbered at each of its ends."""

    def __init__(self, sites: list[Site], numbered_in: bool, numbered_out: bool) -> None:
        self.sites = sites
        self.numbered_in = numbered_in
        self.numbered_out = numbered_out
        self.lister: Site | None = None  # A `>> list` after it, which the loop does itself.
        self.loops: dict[_Shape, Callable[..., Any]] = {}

    @property
    def is_alone(self) -> bool:
        return not (self.numbered_in or self.numbered_out)

    @cached
    def is_async_only(self) -> bool:
        """Whether it calls no plain function, which would need a thread."""
        plans = [site.plan for site in self.sites]
        inside = [each for plan in plans for part in plan.parts for each in walk(part)]
        is_keyed = any(isinstance(plan, Each) and plan.key is not None for plan in plans)
        leaves = (each for each in inside if not each.parts)
        is_async = all(type(each) is r.Call and each.awaits for each in leaves)
        return is_async and not is_keyed and not any(each.traits for each in inside)

    def is_lazy(self, region: Region) -> bool:
        if self.lister:
            # Then `list` may be able to do without a thread.
            return stays_on_loop(region) or self.is_async_only
        return not isinstance(self.sites[-1].plan, Fold)


class _Function(NamedTuple):
    """One function of a step, and how the loop must call it in this run."""

    step: Site
    site: Site
    needs_handlers: bool
    needs_region: bool


class _Shape(NamedTuple):
    """All that a loop's source depends on, besides its segment."""

    functions: tuple[_Function, ...]
    is_lazy: bool
    checks_token: bool
    has_listeners: bool


def run(segment: Segment, rows: Iterator[Any], opened: OpenStream) -> Any:
    region, last, is_lazy = opened.region, segment.sites[-1], segment.is_lazy(opened.home)
    names: dict[str, Any] = {"rows": rows, "token": region.token}
    if segment.is_alone:
        # Only an error needs a position, so count in C, without the ints that `enumerate` makes.
        ticks = repeat(True, sys.maxsize)
        names["rows"] = compress(rows, ticks)
        names["count"] = lambda: sys.maxsize - length_hint(ticks) - 1
    functions: list[_Function] = []
    for step in segment.sites:
        for site in step.children[: step.plan.functions]:
            n, rejects = len(functions), items.rejects_of(step, opened)
            names[f"handlers{n}"] = items.through_handlers(site, opened)
            names[f"region{n}"] = partial(items.item_region, site, opened)
            names[f"failed{n}"] = partial(items.fail, site, region, rejects)
            names[f"rejects{n}"], names[f"step{n}"] = rejects, step_of(step)
            needs_handlers = stays_on_loop(opened.home) or items.needs_handlers(site, opened)
            has_own = needs_region(step, opened, is_lazy=is_lazy)
            functions.append(_Function(step, site, needs_handlers, has_own))
    if isinstance(last.plan, Fold):
        names["first_total"] = partial(_first_total, last, opened)
    has_listeners = any(extension.hears_events() for extension in region.provided.extensions)
    shape = _Shape(tuple(functions), is_lazy, region.token.shared, has_listeners)
    if shape not in segment.loops:
        segment.loops[shape] = _loop(segment, shape, list(names))
    return segment.loops[shape](*names.values())


def needs_region(step: Site, opened: OpenStream, *, is_lazy: bool) -> bool:
    """Whether a function of `step` could tell if it ran in the region of the stream's reader."""
    if keeps_rejects(step.plan) or Pace in opened.region.provided:
        return True
    # A reader that catches an item's error must not publish what that item staged.
    return is_lazy and (Scope in opened.region.provided or _is_read_elsewhere(opened))


def _is_read_elsewhere(opened: OpenStream) -> bool:
    """A reader outside any run has none of what the stream's own run provides."""
    return bool(opened.region.provided) and current().is_outside


def one_call(site: Site, opened: OpenStream) -> Callable[[Any], Any]:
    """A function of a stream step that is not worth a generated loop, such as a key."""
    is_plain = items.is_plain_call(site, opened) and not stays_on_loop(opened.home)
    if not is_plain:
        return items.through_handlers(site, opened)
    function = site.function

    def call(item: Any) -> Any:
        if type(result := function(item)) in SETTLED:
            return result
        return settle(site, item, result, items.item_region(site, opened))

    if not _is_read_elsewhere(opened):
        return call
    in_its_run = items.item_region(site, opened)

    def call_in_its_run(item: Any) -> Any:
        with Within(in_its_run):
            return call(item)

    return call_in_its_run


def _first_total(site: Site, opened: OpenStream) -> Any:
    with notes.Blaming(site, opened.home.run):
        start = cast(Fold, site.plan).factory()
        return start if type(start) in SETTLED else settle(site, None, start, opened.item_region())


def _loop(segment: Segment, shape: _Shape, parameters: list[str]) -> Callable[..., Any]:
    last, names = segment.sites[-1].plan, dict(_HELPERS)
    before, each_row, after = [], [f"yield {'position, ' * segment.numbered_out}item"], []
    if isinstance(last, FoldBy):
        before, each_row, after = ["totals = {}"], [], ["return totals"]
    elif isinstance(last, Fold):
        before, each_row, after = ["total = first_total()"], [], ["return total"]
    elif not shape.is_lazy:
        before, each_row, after = ["kept = []"], ["kept.append(item)"], ["return kept"]
    body = []
    for n, function in enumerate(shape.functions):
        before.append(f"own{n} = reader{n} = None")
        body += _step(n, function, shape, "count()" if segment.is_alone else "position", names)
    header = f"for {'' if segment.is_alone else 'position, '}item in rows:"
    lines = [*before, header, *indented([*body, *each_row]), *after]
    source = "\n".join([f"def loop({', '.join(parameters)}):", *indented(lines), ""])
    return generate("rows", source, names)


def _step(
    n: int, function: _Function, shape: _Shape, position: str, names: dict[str, Any]
) -> list[str]:
    """Lines that take `item` through one function, or go on to the next row."""
    step, given, use = function.step, "item", ["item = result"]
    if isinstance(step.plan, Fold) and function.site is step.children[-1]:
        given = "(total, item)"
        use = ["totals[key] = result" if isinstance(step.plan, FoldBy) else "total = result"]
    elif isinstance(step.plan, FoldBy):
        use = ["key = result", "total = totals[key] if key in totals else first_total()"]
    elif isinstance(step.plan, Keep):
        count = f"step{n}.filtered += 1; " if step_of(step) else ""
        use = [f"if not result: {count}continue"]
    code = _code(n, function, shape, given, f"own{n}" if function.needs_region else f"region{n}()")
    lines, has_own = [], function.needs_region or code.uses_region
    if code.uses_region:
        code = _code(n, function, shape, given, f"own{n}")
    names |= code.names
    call = code.lines + ["result = checked(result)"] * isinstance(step.plan, Validate)
    if has_own:
        # A region that nothing was left in serves for the next item.
        is_used = f"ambient() is not reader{n} or own{n}.exits"
        lines.append(f"if {is_used}: own{n}, reader{n} = region{n}(), ambient()")
    if function.needs_region or (has_own and shape.has_listeners):
        call = [
            f"own{n}.returned, outer = False, enter(own{n})",
            "try:",
            *indented(call),
            f"except BaseException as error: fail(own{n}, error); reader{n} = None; raise",
            f"finally: leave(outer); own{n}.returned = True",
        ]
    if keeps_rejects(step.plan):
        lines += [f"rejects{n}.seen += 1", f"{(given := 'given')} = own_copy(item)"]
    failure = f"except Exception as error: failed{n}(error, {given}, {position}); continue"
    return [*lines, "try:", *indented([*call, *use]), failure]


def _code(n: int, function: _Function, shape: _Shape, given: str, region: str) -> Code:
    code = not function.needs_handlers and compile_steps(
        function.site,
        given,
        "result",
        region,
        prefix=f"f{n}_",
        checks_token=shape.checks_token,
        has_listeners=shape.has_listeners,
    )
    check = ["token.check()"] * shape.checks_token
    return code or Code([*check, f"result = handlers{n}({given})"], {}, [], False)


def indented(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]


_HELPERS: dict[str, Any] = {
    "ambient": ambient.get,
    "checked": checked,
    "enter": ambient.set,
    "fail": cleanup.fail,
    "leave": ambient.reset,
    "own_copy": own_copy,
}
