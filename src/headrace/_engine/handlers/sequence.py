"""Handlers for the records that do one thing after another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from headrace._engine.handlers import rows
from headrace._engine.handlers.call import checked
from headrace._engine.handlers.scope import SinkWatch
from headrace._engine.rules import notes, refusals
from headrace._engine.rules.commit import Scope
from headrace._engine.rules.stream import Stream
from headrace._engine.runtime.effects import Job
from headrace._engine.runtime.region import Region
from headrace._engine.shortcut.code import MOST_LINES, Code, NeedsHandlers, writes
from headrace._engine.shortcut.functions import code_for, place_of
from headrace._engine.site import Site, handles
from headrace._plan import build, text
from headrace._plan import records as r
from headrace._values.errors import WiringError
from headrace._values.validated import Validated


def hand_over(value: Any, receiver: Site, region: Region) -> None:
    """Call this where `receiver` is the last that could read `value`."""
    if not receiver.plan.takes_input:
        with notes.Blaming(receiver, region.run):
            refusals.refuse_dropping(value, f"{text.subject(receiver.plan)!r} takes no input")


@handles(r.Chain)
def chain(site: Site, value: Any, region: Region) -> Job:
    steps = site.once(rows.fuse)
    if site.is_warm and site.watch is None:
        if (key := (_Stretch, place_of(site, region))) not in site.prepared:
            site.prepared[key] = list(_stretched(site, steps, region))
        steps = site.prepared[key]
    return through(steps, value, False, region)


class _Stretch(Site):
    """Neighbouring steps that are generated together, in a chain that cannot be as a whole."""

    is_warm = True

    def __init__(self, chain: Site, steps: list[Site]) -> None:
        super().__init__(r.Chain(tuple(step.plan for step in steps), None), repeats=chain.repeats)
        self.children = steps


def _stretched(chain: Site, steps: list[Site], region: Region) -> Iterator[Site]:
    stretch: list[Site] = []
    lines, place = 0, None
    for step in (*steps, None):
        code = step and code_for(step, place_of(step, region))
        if not code or code.place != place or lines + len(code.lines) > MOST_LINES:
            yield from [_Stretch(chain, stretch)] if 1 < len(stretch) < len(steps) else stretch
            stretch, lines, place = [], 0, code and code.place
        if step:
            stretch.append(step)
            lines += len(code.lines) if code else 0


def through(steps: Sequence[Site], value: Any, is_under_way: bool, region: Region) -> Job:
    """`is_under_way` if `value` is the result of an earlier step, rather than the input."""
    sinks = SinkWatch(region) if Scope in region.provided else None
    for step in steps:
        if is_under_way:
            first = step.children[0] if type(step) is _Stretch else step
            if not step.plan.takes_input:
                hand_over(value, first, region)
            # The steps that read `each(sink)` are part of it, also if a retry has begun on it.
            if sinks and not isinstance(value, Stream):
                sinks.admit(first)
        value, is_under_way = (yield from step.execute(value, region)), True
    return value


@writes(r.Chain)
def _write_chain(code: Code, site: Site, given: str, into: str) -> None:
    for step in site.children:
        if step is not site.children[0] and not step.plan.takes_input:
            code.expect_reusable(given)
        given = code.part(step, given, into)


@handles(r.Tap)
def tap(site: Site, value: Any, region: Region) -> Job:
    (effect,) = site.children
    with notes.Blaming(site, region.run):
        if effect.plan.takes_input:
            refusals.refuse_sharing(value, "tap and the step after it")
        dropped = yield from effect.execute(value, region)
        refusals.refuse_dropping(dropped, "tap drops this step's result")
    return value


@writes(r.Tap)
def _write_tap(code: Code, site: Site, given: str, into: str) -> None:
    code.expect_reusable(given)
    code.expect_reusable(code.part(site.children[0], given))
    code.assign(into, given)


@handles(r.Ensure)
def ensure(site: Site, value: Any, region: Region) -> Job:
    result = yield from site.children[0].execute(value, region)
    with notes.Blaming(site, region.run, value):
        return checked(result, "ensure")


@writes(r.Ensure)
def _write_ensure(code: Code, site: Site, given: str, into: str) -> None:
    verdict = code.part(site.children[0], given)
    code.expect(f"type({verdict}) is {code.bind(Validated)} and not {verdict}._errors")
    code.assign(value := code.variable(), f"{verdict}._value")
    code.expect_reusable(value)
    code.assign(into, value)


@handles(r.Branch)
def branch(site: Site, value: Any, region: Region) -> Job:
    *cases, chosen = site.children
    if any(test.plan.takes_input for test in cases[::2]):
        with notes.Blaming(site, region.run):
            way_out = "Put `>> list` before it, or choose the step while building the pipeline."
            refusals.refuse_rereading(value, "a test of when and its step", way_out)
    for test, step in zip(cases[::2], cases[1::2], strict=True):
        answer = yield from test.execute(value, region)
        with notes.Blaming(test, region.run):
            refusals.refuse_dropping(answer, "when asks only whether a test's result is true")
            if answer:
                chosen = step
                break
    if site.plan.takes_input:
        hand_over(value, chosen, region)
    return (yield from chosen.execute(value, region))


@writes(r.Branch)
def _write_branch(code: Code, site: Site, given: str, into: str) -> None:
    if site.plan.wires:  # Whether a wire has been worked out would depend on the way taken.
        raise NeedsHandlers
    *cases, otherwise = site.children
    code.expect_reusable(given)
    with ExitStack() as rest:
        for test, step in zip(cases[::2], cases[1::2], strict=True):
            code.expect_reusable(answer := code.part(test, given))
            # The handlers may be given the answer later, when a step has changed that object.
            with code.block(f"if {answer}:", asks=test):
                code.assign(answer, "True")
                code.part(step, given, into)
            rest.enter_context(code.block("else:"))
            code.assign(answer, "False")
        code.part(otherwise, given, into)


@handles(r.Bind)
def bind(site: Site, value: Any, region: Region) -> Job:
    sinks, is_read, current = SinkWatch(region), False, site
    # A loop, so that a function which returns another flat_map can go on without limit.
    while True:
        body, chooser = current.children
        is_read = _claim(value, body, is_read, region)
        result = yield from body.execute(value, region)
        sinks.admit(chooser)
        hand_over(result, chooser, region)
        node = yield from chooser.execute(result, region)
        with notes.Blaming(chooser, region.run):
            plan = _plan_of(node, site)
        current = site.adopt(plan, site.step and site.step._entry_for(plan), site.watch)
        if not isinstance(plan, r.Bind):
            if not _claim(value, current, is_read, region):
                hand_over(value, current, region)
            return (yield from current.execute(value, region))
        if current.step is not None:
            current.step.status = "ok"


def _claim(value: Any, reader: Site, is_read: bool, region: Region) -> bool:
    plan = reader.plan.parts[0] if isinstance(reader.plan, r.Bind) else reader.plan
    if is_read and plan.takes_input:
        with notes.Blaming(reader, region.run):
            refusals.refuse_sharing(value, "both sides of flat_map")
    return is_read or plan.takes_input


def _plan_of(node: object, site: Site) -> r.Plan:
    if not isinstance(node, build.Planned):
        raise WiringError(
            f"flat_map needs a function that returns a node, but {text.subject(site.plan.parts[1])}"
            f" returned a value of type {type(node).__name__}. To change the value, use map."
        )
    if node._plan.wires:
        raise build.outside_graph()
    if len([*site.lineage()]) - 1 > r.MAX_DEPTH:
        raise WiringError(f"flat_map has nested this pipeline more than {r.MAX_DEPTH} deep")
    return node._plan
