"""Handlers for the leaves of a plan: a user's function, and a constant."""

from __future__ import annotations

from types import GeneratorType
from typing import Any, cast

from headrace._engine.rules import notes
from headrace._engine.runtime.blocking import ON_LOOP
from headrace._engine.runtime.effects import Await, Job, LeaveLoop, off_loop
from headrace._engine.runtime.region import Region, ambient
from headrace._engine.site import Site, handles
from headrace._plan import one_shot
from headrace._plan import records as r
from headrace._plan.one_shot import REUSABLE, usage
from headrace._values.errors import RunningLoopError


@handles(r.Call)
def call(site: Site, value: Any, region: Region, *more: object) -> Job:
    run = region.run
    if not site.plan.awaits and run.on_loop():
        yield LeaveLoop()
    region.token.check()
    if site.plan.has_sink and isinstance(value, GeneratorType) and region.token.shared:
        value = region.token.until_cancelled(value)
    inside = Region(region)
    try:
        outer = ambient.set(inside)
        try:
            result = site.function(value, *more)
        finally:
            ambient.reset(outer)
        while (found := usage(type(result))) == "coroutine":
            result = yield from awaited(result, value, inside)
    except StopIteration as stop:
        notes.blame(carrier := notes.carried(stop), site, run)
        raise carrier from stop
    except Exception as error:
        notes.blame(error, site, run)
        notes.advise(error, value)
        raise
    finally:
        inside.returned = True
    if found not in REUSABLE and result is not value:
        return notes.remember_generator(result, site, run)
    return result


def awaited(coroutine: Any, given: Any, region: Region) -> Job:
    if region.run.blocks_a_loop or not any(map(one_shot.is_blocking, one_shot.iterators(given))):
        return (yield Await(coroutine, region))
    # Its `for` runs the steps before it, which must not block the shared loop or wait for it.
    if region.run.is_async:
        coroutine.close()
        raise RunningLoopError(ON_LOOP)
    from headrace._engine.runtime.tasks import await_apart

    yield from off_loop(region)
    return await_apart(coroutine, region)


@handles(r.Constant)
def constant(site: Site, value: Any, region: Region) -> Job:
    yield from ()
    return cast(r.Constant, site.plan).value
