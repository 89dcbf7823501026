"""Handlers for the leaves of a plan: a user's function, and a constant."""

from __future__ import annotations

from types import CoroutineType, GeneratorType
from typing import Any

from headrace._engine.rules import notes, on_loop
from headrace._engine.rules.bookmarks import note_lost_sink, note_sink
from headrace._engine.rules.closing import Held
from headrace._engine.rules.commit import Scope
from headrace._engine.rules.stream import Stream
from headrace._engine.runtime.blocking import ON_LOOP
from headrace._engine.runtime.effects import Await, Job, LeaveLoop, off_loop
from headrace._engine.runtime.region import Region, ambient
from headrace._engine.shortcut.code import Code, NeedsHandlers, writes
from headrace._engine.shortcut.handover import Made
from headrace._engine.site import Site, handles
from headrace._plan import one_shot, text
from headrace._plan import records as r
from headrace._plan.functions import makes_generator
from headrace._plan.one_shot import AWAITED, REUSABLE, usage
from headrace._values.errors import RunningLoopError, WiringError
from headrace._values.validated import Validated

# Each keeps every row, so it makes no difference that they are given a list of them.
_COLLECTORS = (list, tuple, set, frozenset, dict, sorted)


@handles(r.Call)
def call(
    site: Site[r.Call], value: Any, region: Region, *more: object, made: Made | None = None
) -> Job:
    run, plan = region.run, site.plan
    if made is not None:
        pass
    elif plan.awaits:
        if type(value) is GeneratorType:
            from headrace._engine.rules.async_reading import Readable

            value = Readable(value, region)
    elif region.provided and on_loop.stays_on_loop(region):
        if is_lazy := bool(one_shot.iterators(value)):
            value = yield from _collected(site, value, region)
        if plan.has_sink or (is_lazy and on_loop.may_wait_for_loop(value, run)):
            yield from off_loop(region)
        elif not run.on_loop():
            return (yield from on_loop.there(call(site, value, region), region))
    elif run.on_loop():
        yield LeaveLoop()
    if plan.has_sink and isinstance(value, GeneratorType) and region.token.shared:
        value = region.token.until_cancelled(value)
    inside = Region(region) if made is None or made.trial is None else made.trial.moved_into(region)
    streams_before = run.inner_streams
    try:
        if made is None:
            region.token.check()
            outer = ambient.set(inside)
            try:
                result = site.function(value, *more)
            finally:
                ambient.reset(outer)
        else:
            result = made.outcome.unwrap()
        if not plan.awaits:
            site.gave = type(result)
        was_awaited = made is not None and plan.awaits
        if type(result) is CoroutineType and usage(type(value)) == "plain":
            result, was_awaited = (yield Await(result, inside)), True
        if usage(type(result)) in (("coroutine",) if was_awaited else AWAITED):
            result = yield from awaited(result, value, inside)
        if plan.awaits:
            site.gave = type(result)
    except StopIteration as stop:
        notes.blame(carrier := notes.carried(stop), site, run, value)
        raise carrier from stop
    except Exception as error:
        notes.blame(error, site, run, value)
        notes.advise(error, value, run)
        if plan.has_sink or plan.is_load:
            note_lost_sink(repr(text.name(plan)), region)
        raise
    finally:
        inside.returned = True
        if run.inner_streams != streams_before:  # Only a run closes them if the step fails.
            site.gave = Stream
    if (scope := region.find(Scope)) and (plan.is_sink or scope.count(inside)):
        with notes.Blaming(site, run):
            note_sink(plan, inside)
    if usage(type(result)) in REUSABLE or result is value:
        return result
    if any(isinstance(each, Stream) for each in one_shot.iterators(value)):
        run.wraps_streams |= not all(map(one_shot.is_async, one_shot.iterators(result)))
    result = notes.remember_generator(result, value, site, run)
    if (held := region.find(Held)) is not None and not site.repeats:
        held.add(result, run)
    return result


@writes(r.Call)
def _write_call(code: Code, site: Site[r.Call], given: str, into: str) -> None:
    plan = site.plan
    if makes_generator(plan.fn) or usage(site.gave or object) not in REUSABLE:
        raise NeedsHandlers  # The code would stop here every time.
    if plan.passing == "optional" or (plan.is_load and code.place != "bare"):
        function, arguments = code.bind(site.function), given
    else:
        function = code.bind(plan.fn)
        arguments = {"nothing": "", "spread": f"*{given}"}.get(plan.passing, given)
    # Until a step is known to give ordinary values, its input is kept for the handlers.
    result = "fresh" if given == into and site.gave is None else into
    code.call(f"{function}({arguments})", result, site.gave, awaits=plan.awaits)
    code.assign(into, result)


def _collected(site: Site, value: Any, region: Region) -> Job:
    """Lets `each(step) >> list` do without a thread."""
    if isinstance(value, Stream) and any(site.function is each for each in _COLLECTORS):
        from headrace._engine.rules import async_reading

        if async_reading.needs_no_thread(value, region):
            return (yield Await(async_reading.listed(value), region))
    return value


def awaited(awaitable: Any, given: Any, region: Region) -> Job:
    """What it gives is awaited in turn only if that is a coroutine: a client gives itself."""
    result = yield from _awaited_once(awaitable, given, region)
    while usage(type(result)) == "coroutine":
        result = yield from _awaited_once(result, given, region)
    return result


def _awaited_once(awaitable: Any, given: Any, region: Region) -> Job:
    coroutine = awaitable if usage(type(awaitable)) == "coroutine" else _coroutine_of(awaitable)
    lazy = list(filter(one_shot.is_blocking, one_shot.iterators(given)))
    if region.run.blocks_a_loop or not lazy:
        return (yield Await(coroutine, region))
    # A `for` runs the steps before it, which must not block the loop or wait for it.
    if not region.run.is_async:
        from headrace._engine.runtime.tasks import await_apart

        yield from off_loop(region)
        return await_apart(coroutine, region)
    if any(type(each) is GeneratorType for each in lazy):  # The others refuse a `for` themselves.
        coroutine.close()
        raise RunningLoopError(ON_LOOP)
    return (yield Await(coroutine, region))


async def _coroutine_of(awaitable: Any) -> Any:
    return await awaitable


def checked(result: Any, user: str = "validate") -> Any:
    """The value in what a check returned."""
    if type(result) is not Validated:
        advice = " To filter by a true or false answer, use keep." * (user == "validate")
        raise WiringError(
            f"{user} needs a check that returns a Validated, not a {type(result).__name__}.{advice}"
        )
    return result.get_or_raise() if result._errors else result._value


@handles(r.OnLoop)
def stay_on_loop(site: Site, value: Any, region: Region) -> Job:
    if region.run.is_async:
        region = Region(region).provide(on_loop.StayOnLoop(region.run))
    return site.children[0].execute(value, region)


@writes(r.OnLoop)
def _write_on_loop(code: Code, site: Site, given: str, into: str) -> None:
    if not code.is_on_loop:
        raise NeedsHandlers
    outside, code.place = code.place, "on_loop"
    code.part(site.children[0], given, into)
    code.place = outside


@handles(r.Constant)
def constant(site: Site[r.Constant], value: Any, region: Region) -> Job:
    yield from ()
    return site.plan.value


@writes(r.Constant)
def _write_constant(code: Code, site: Site[r.Constant], given: str, into: str) -> None:
    code.assign(into, code.bind(site.plan.value), is_reusable=True)
