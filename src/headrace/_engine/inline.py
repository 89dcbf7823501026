"""A whole plan as one function, which starts no run unless something unusual happens."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from headrace._engine import entry
from headrace._engine.observe.watch import Host
from headrace._engine.rules import notes, runs
from headrace._engine.rules.ledger import Ledger
from headrace._engine.runtime.cancel import Token
from headrace._engine.runtime.effects import Outcome
from headrace._engine.runtime.region import OUTSIDE, ambient, current
from headrace._engine.shortcut.code import function_of
from headrace._engine.shortcut.functions import code_for, in_trial, shortcut_for
from headrace._engine.shortcut.handover import Handover
from headrace._engine.site import Site

_END = """\
    result, error = go_on(rest, value, since)
    if error is not None:
        raise error  # The notes below name the step.
    return result
"""

_BARE = """\
def run(value=None, /):
    if ambient() is not OUTSIDE and has_rules():
        return with_rules()(value)
    since = clock.now
    try:
        BODY
        return result
    except Exception as error:
        rest = handover(error, locals())
"""

_START = """\
def run(value=None, /):
    if (region := ambient()) is not OUTSIDE and Host in (region := current()).provided:
        return in_handlers(value)
    since = clock.now
"""


def compile_plan(site: Site) -> Callable[..., Any]:
    if (code := code_for(site, "bare")) is None:
        return _in_trial(site)
    names = {**_NAMES, "with_rules": partial(site.once, _in_trial)}
    return function_of("pipeline", _BARE + _END, [code], names)


def _in_trial(site: Site) -> Callable[..., Any]:
    if (code := code_for(site, "block")) is None:
        return in_handlers(site)
    return in_trial(code, _START, _END, **_NAMES, in_handlers=in_handlers(site))


def in_handlers(site: Site) -> Callable[..., Any]:
    def run(value: Any = None, /) -> Any:
        value, error = entry.run(site, value)
        if error is not None:
            raise error  # The notes below name the step.
        return value

    return run


def _has_rules() -> bool:
    """Whether the step that runs us can be cancelled, or is in a commit scope or a trace."""
    region = current()
    return region.token.shared or region.token.cancelled or bool(region.provided)


def _go_on(rest: Handover, value: Any, since: int) -> Outcome:
    return runs.run_sync(partial(rest.execute, value), since)


_NAMES: dict[str, Any] = {
    "ambient": ambient.get,
    "current": current,
    "OUTSIDE": OUTSIDE,
    "Host": Host,
    "has_rules": _has_rules,
    "clock": notes.clock,
    "go_on": _go_on,
}


def compile_async(site: Site) -> Callable[[Any], Coroutine[Any, Any, tuple[Any, Any]]]:
    """Its coroutine gives the result and the error."""
    if (shortcut := shortcut_for(site, "loop")) is None:
        return partial(entry.run_async, site)
    (function, awaits), clock = shortcut, notes.clock

    async def run(value: Any) -> tuple[Any, Any]:
        if ambient.get() is not OUTSIDE:
            return await entry.run_async(site, value)
        region, since = Ledger(OUTSIDE, None, Token()), clock.now
        try:
            result = await function(value, region) if awaits else function(value, region)
        except GeneratorExit:
            raise
        except BaseException as error:
            return await runs.cut_short(region, error)
        if result.__class__ is not Handover:
            return result, None
        return await entry.run_async(site, value, result, since)

    return run
