"""Handlers for calls, and for the records that do one thing after another."""

from __future__ import annotations

from collections.abc import Sequence
from types import GeneratorType
from typing import TYPE_CHECKING, Any, cast

from headrace._engine import notes, oneshot
from headrace._engine.runtime.effects import Await, Job, LeaveLoop, off_loop
from headrace._engine.runtime.region import Region, ambient
from headrace._engine.streams.stream import ON_LOOP
from headrace._plan import build, text
from headrace._plan import records as r
from headrace._plan.nature import nature
from headrace._values.errors import RunningLoopError, WiringError

if TYPE_CHECKING:
    from headrace._engine.site import Site


def call(site: Site, value: Any, region: Region) -> Job:
    run = region.run
    if not site.plan.awaits and run.on_loop():
        yield LeaveLoop()
    region.token.check()
    if site.plan.has_sink and isinstance(value, GeneratorType) and region.can_be_cancelled:
        value = region.token.until_cancelled(value)
    inside = region.child()
    try:
        outer = ambient.set(inside)
        try:
            result = site.function(value)
        finally:
            ambient.reset(outer)
        while (found := nature(type(result))) == "coroutine":
            result = yield from _awaited(result, value, inside)
    except StopIteration as stop:
        notes.blame(carrier := notes.carried(stop), site, run)
        raise carrier from stop
    except Exception as error:
        notes.blame(error, site, run)
        raise
    finally:
        inside.returned = True
    if found == "iterator" and result is not value:
        return notes.remember_generator(result, site, run)
    return result


def _awaited(coroutine: Any, given: Any, region: Region) -> Job:
    if region.run.blocks_a_loop or not any(map(oneshot.is_blocking, oneshot.iterators(given))):
        return (yield Await(coroutine, region))
    # Its `for` runs the steps before it, which must not block the shared loop or wait for it.
    if region.run.is_async:
        coroutine.close()
        raise RunningLoopError(ON_LOOP)
    from headrace._engine.runtime.tasks import await_apart

    yield from off_loop(region)
    return await_apart(coroutine, region)


def constant(site: Site, value: Any, region: Region) -> Job:
    yield from ()
    return cast(r.Constant, site.plan).value


def chain(site: Site, value: Any, region: Region) -> Job:
    return through(site.stages, value, region)


def through(stages: Sequence[Site], value: Any, region: Region) -> Job:
    staged = region.staged
    for stage in stages:
        if region.staged != staged:
            _refuse_after_sink(stage, region)
        value = yield from stage.execute(value, region)
    return value


def _refuse_after_sink(site: Site, region: Region) -> None:
    with notes.Blaming(site, region.run):
        raise build.after_sink(site.plan)


def tap(site: Site, value: Any, region: Region) -> Job:
    (effect,) = site.children
    with notes.Blaming(site, region.run):
        if effect.plan.takes_input:
            oneshot.refuse_sharing(value, "tap and the step after it")
        dropped = yield from effect.execute(value, region)
        oneshot.refuse_unread(dropped, "tap")
    return value


def branch(site: Site, value: Any, region: Region) -> Job:
    *cases, chosen = site.children
    if any(test.plan.takes_input for test in cases[::2]):
        with notes.Blaming(site, region.run):
            way_out = "Put `>> list` before it, or choose the step while building the pipeline."
            oneshot.refuse_rereading(value, "a test of when and its step", way_out)
    for test, step in zip(cases[::2], cases[1::2], strict=True):
        answer = yield from test.execute(value, region)
        with notes.Blaming(test, region.run):
            if answer:
                chosen = step
                break
    return (yield from chosen.execute(value, region))


def bind(site: Site, value: Any, region: Region) -> Job:
    staged, is_read, current = region.staged, False, site
    # A loop, so that a function which returns another flat_map can go on without limit.
    while True:
        body, chooser = current.children
        is_read = _claim(value, body, is_read, region)
        result = yield from body.execute(value, region)
        if region.staged != staged:
            _refuse_after_sink(chooser, region)
        node = yield from chooser.execute(result, region)
        with notes.Blaming(chooser, region.run):
            plan = _plan_of(node, site)
        current = site.adopt(plan, site.step and site.step._chosen(plan), site.watch)
        if not isinstance(plan, r.Bind):
            _claim(value, current, is_read, region)
            return (yield from current.execute(value, region))
        if current.step is not None:
            current.step.status = "ok"


def _claim(value: Any, reader: Site, is_read: bool, region: Region) -> bool:
    plan = reader.plan.parts[0] if isinstance(reader.plan, r.Bind) else reader.plan
    if is_read and plan.takes_input:
        with notes.Blaming(reader, region.run):
            oneshot.refuse_sharing(value, "both sides of flat_map")
    return is_read or plan.takes_input


def _plan_of(node: object, site: Site) -> r.Plan:
    if not isinstance(node, build.Planned):
        raise WiringError(
            f"flat_map needs a function that returns a node, but {text.subject(site.plan.parts[1])}"
            f" returned a value of type {type(node).__name__}. To change the value, use map."
        )
    if site.level > r.MAX_DEPTH:
        raise WiringError(f"flat_map has nested this pipeline more than {r.MAX_DEPTH} deep")
    return node._plan
