"""Handlers for the records that do one thing after another."""

from __future__ import annotations

from typing import Any

from headrace._core.plan import build, text
from headrace._core.plan import records as r
from headrace._core.plan.one_shot import PLAIN
from headrace._core.plan.record import MAX_DEPTH
from headrace._core.rules import notes, refusals
from headrace._core.runtime.effects import Job
from headrace._core.runtime.region import Region
from headrace._core.site import FUSERS, Site, handles
from headrace._values.errors import WiringError
from headrace._values.validated import Validated


@handles(r.Chain)
def chain(site: Site, value: Any, region: Region) -> Job:
    steps = site.once(_steps)
    for step in steps:
        if (region.exits or not step.plan.takes_input) and step is not steps[0]:
            follow(step, value, region)
        value = yield from step.execute(value, region)
    return value


def _steps(chain: Site) -> list[Site]:
    steps, fusers = chain.children, set()
    for step in steps:
        if type(step.plan) in FUSERS:
            fusers.add(FUSERS[type(step.plan)])
    for fuse in fusers:
        steps = fuse(steps)
    return steps


def follow(step: Site, value: Any, region: Region) -> None:
    """`step` is about to be given the result of the one before."""
    check_input_is_used(value, step, region)
    step.emit("follows", region, value)


def check_input_is_used(value: Any, receiver: Site, region: Region) -> None:
    """Refuse to drop an iterator. Call this where `receiver` is the last that could read it."""
    if not receiver.plan.takes_input:
        drop(receiver, value, region, f"{text.subject(receiver.plan)!r} takes no input")


def drop(site: Site, value: Any, region: Region, why: str) -> None:
    """Nothing is going to get `value`. If it is an unread iterator, blame `site` for that."""
    with notes.Blaming(site, region.run):
        refusals.refuse_dropping(value, why)


@handles(r.Tap)
def tap(site: Site, value: Any, region: Region) -> Job:
    (effect,) = site.children
    if effect.plan.takes_input:
        with notes.Blaming(site, region.run):
            refusals.refuse_sharing(value, "tap and the step after it")
    drop(site, (yield from effect.execute(value, region)), region, "tap drops this step's result")
    return value


@handles(r.Ensure)
def ensure(site: Site, value: Any, region: Region) -> Job:
    return ensured(site, value, (yield from site.children[0].execute(value, region)), region)


def ensured(site: Site, given: Any, verdict: Any, region: Region) -> Any:
    with notes.Blaming(site, region.run, given):
        return checked(verdict, "ensure")


def checked(result: Any, user: str = "validate") -> Any:
    """The value in what a check returned."""
    if type(result) is not Validated:
        advice = " To filter by a true or false answer, use keep." * (user == "validate")
        raise WiringError(
            f"{user} needs a check that returns a Validated, not a {type(result).__name__}.{advice}"
        )
    return result.get_or_raise() if result._errors else result._value


@handles(r.Branch)
def branch(site: Site, value: Any, region: Region) -> Job:
    *cases, chosen = site.children
    if any(test.plan.takes_input for test in cases[::2]):
        with notes.Blaming(site, region.run):
            way_out = "Put `>> list` before it, or choose the step while building the pipeline."
            refusals.refuse_rereading(value, "a test of when and its step", way_out)
    for test, step in zip(cases[::2], cases[1::2], strict=True):
        if is_true(test, (yield from test.execute(value, region)), region):
            chosen = step
            break
    if site.plan.takes_input:
        check_input_is_used(value, chosen, region)
    return (yield from chosen.execute(value, region))


def is_true(test: Site, answer: Any, region: Region) -> bool:
    with notes.Blaming(test, region.run):
        refusals.refuse_dropping(answer, "when asks only whether a test's result is true")
        return bool(answer)


@handles(r.Bind)
def bind(site: Site, value: Any, region: Region) -> Job:
    is_read, current = False, site
    # A loop, so that a function which returns another flat_map can go on without limit.
    while True:
        body, chooser = current.children
        is_read = _claim(value, body, is_read, region)
        result = yield from body.execute(value, region)
        if region.exits or not chooser.plan.takes_input:
            follow(chooser, result, region)
        node = yield from chooser.execute(result, region)
        try:
            current = site.adopt(_plan_of(node, site))
        except WiringError as error:
            notes.blame(error, chooser, region.run)
            raise
        if not isinstance(current.plan, r.Bind):
            if not _claim(value, current, is_read, region):
                check_input_is_used(value, current, region)
            return (yield from current.execute(value, region))
        current.emit("inlined", region)


def _claim(value: Any, reader: Site, is_read: bool, region: Region) -> bool:
    if type(value) in PLAIN:  # Any number may read it.
        return True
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
    if site.once(_depth) > MAX_DEPTH:
        raise WiringError(f"flat_map has nested this pipeline more than {MAX_DEPTH} deep")
    return node._plan


def _depth(site: Site) -> int:
    return len([*site.lineage()]) - 1
