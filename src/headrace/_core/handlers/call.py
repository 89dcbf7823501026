"""Handlers for the leaves of a plan: a user's function, and a constant."""

from __future__ import annotations

from types import CoroutineType, GeneratorType
from typing import Any

from headrace._core.plan import one_shot
from headrace._core.plan import records as r
from headrace._core.plan.one_shot import AWAITED, PLAIN, REUSABLE, SETTLED, usage
from headrace._core.rules import notes, on_loop
from headrace._core.runtime.blocking import ON_LOOP
from headrace._core.runtime.effects import Await, Job, LeaveLoop, off_loop
from headrace._core.runtime.region import Region, ambient
from headrace._core.site import Site, handles
from headrace._values.errors import RunningLoopError


@handles(r.Call)
def call(site: Site, value: Any, region: Region, extra: object = None) -> Job:
    """`extra` is a second argument for the function, as some sinks take."""
    if type(value) not in PLAIN:
        value = yield from _as_input(site, value, region)
    if site.plan.awaits:
        pass  # Calling it only makes a coroutine, which any thread can do.
    elif region.provided and on_loop.is_called_there(value, region):
        if not region.run.on_loop():
            return (yield from on_loop.there(call(site, value, region, extra), region))
    elif region.run.loop_thread and region.run.on_loop():
        yield LeaveLoop()
    if region.token.cancelled:
        region.token.check()
    inside = Region(region)
    outer = ambient.set(inside)
    try:
        try:
            result = site.function(value) if extra is None else site.function(value, extra)
        except Exception as error:
            blame(site, value, error, region)
            raise
        finally:
            ambient.reset(outer)
        if type(result) in SETTLED:
            return result
        return (yield from settled(site, value, result, inside))
    finally:
        inside.returned = True


def blame(site: Site, given: Any, error: Exception, region: Region) -> None:
    """Note the step on its error.

    A job is a generator, and so cannot raise `StopIteration`. For one of those, this raises an
    error that carries it.
    """
    carrier = notes.carried(error)
    notes.blame(carrier, site, region.run, given)
    notes.advise(carrier, given, region.run)
    if carrier is not error:
        raise carrier from error


def _as_input(site: Site[Any], value: Any, region: Region) -> Job:
    if site.plan.awaits and type(value) is GeneratorType:
        from headrace._core.iterators.thread_reader import Readable

        return Readable(value, region)
    if usage(type(value)) == "lazy" and isinstance(value, one_shot.Lazy):
        return (yield from value.as_input_of(site.plan, region))
    if site.plan.reads_rows and hasattr(value, "__anext__") and one_shot.is_async(value):
        from headrace._core.iterators.async_source import Pullable, listed

        if site.plan.keeps_rows:
            with notes.Blaming(site, region.run):
                return (yield Await(listed(value), region))
        return Pullable(value, region)
    return value


def settled(site: Site, given: Any, result: Any, region: Region) -> Job:
    """Await a step's result, and any coroutine that this returns, and keep track of a lazy one.

    Other awaitables are returned as they are, because some clients return `self` when awaited.
    """
    kinds: tuple[str, ...] = AWAITED
    try:
        while usage(type(result)) in kinds:
            if type(result) is CoroutineType and type(given) in PLAIN:
                result = yield Await(result, region)
            else:
                result = yield from _awaited(result, given, region)
            kinds = ("coroutine",)
    except Exception as error:
        blame(site, given, error, region)
        raise
    if usage(type(result)) in REUSABLE or result is given:
        return result
    result = notes.remember_generator(result, given, site, region.run)
    for lazy in (each for each in one_shot.iterators(given) if isinstance(each, one_shot.Lazy)):
        region.run.wraps_lazy_input |= not all(map(one_shot.is_async, one_shot.iterators(result)))
        lazy.note_wrapped(result)
    site.emit("lazy_result", region, result)
    return result


def _awaited(awaitable: Any, given: Any, region: Region) -> Job:
    coroutine = awaitable if usage(type(awaitable)) == "coroutine" else _coroutine_of(awaitable)
    lazy = list(filter(one_shot.is_blocking, one_shot.iterators(given)))
    if lazy and not region.run.blocks_a_loop:
        # A `for` in the coroutine would run the earlier steps, which must not block the run's loop.
        if not region.run.is_async:
            from headrace._core.runtime.spare_loops import await_apart

            yield from off_loop(region)
            return await_apart(coroutine, region)
        if GeneratorType in map(type, lazy):  # Our own streams refuse such a `for` themselves.
            coroutine.close()
            raise RunningLoopError(ON_LOOP)
    return (yield Await(coroutine, region))


async def _coroutine_of(awaitable: Any) -> Any:
    return await awaitable


@handles(r.OnLoop)
def stay_on_loop(site: Site, value: Any, region: Region) -> Job:
    if region.run.is_async:
        region = Region(region).provide(on_loop.StayOnLoop(region.run))
    return site.children[0].execute(value, region)


@handles(r.Constant)
def constant(site: Site[r.Constant], value: Any, region: Region) -> Job:
    yield from ()
    return site.plan.value
