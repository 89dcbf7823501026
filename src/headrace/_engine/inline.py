"""A whole plan as one function, which starts no run unless something unusual happens.

Each serves as a method of the node, so that `node.run` can be pickled before and after.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from headrace._engine import entry
from headrace._engine.observe.watch import Host
from headrace._engine.rules import notes, runs
from headrace._engine.runtime.cancel import interrupts
from headrace._engine.runtime.effects import Outcome
from headrace._engine.runtime.region import OUTSIDE, ambient, current
from headrace._engine.shortcut.code import function_of
from headrace._engine.shortcut.functions import NEW_TRIAL, code_for, in_trial
from headrace._engine.shortcut.handover import Handover
from headrace._engine.shortcut.trial import OutermostTrial
from headrace._engine.site import Site

_BARE = """\
def run(node, value=None, /):
    if ambient() is not OUTSIDE and has_rules():
        return with_rules()(node, value)
    since = clock.now
    try:
        BODY
        return result
    except BaseException as error:
        HAND_OVER
"""

_START = """\
def run(node, value=None, /):
    if (region := ambient()) is not OUTSIDE and Host in (region := current()).provided:
        return in_handlers(node, value)
    since = clock.now
"""
_START += NEW_TRIAL

# The trial's own token is cancelled only after a handover, so the code need not watch it.
_START_ASYNC = """\
async def run_async(node, value=None, /):
    if ambient() is not OUTSIDE:
        return await in_handlers(node, value)
    since, trial, token = clock.now, OutermostTrial(), OUTSIDE.token
    trial.parent, trial.tokens = OUTSIDE, []
"""

_END = """\
    result, error = {}
    if error is not None:
        raise error  # The notes below name the step.
    return result
"""
_END_SYNC = _END.format("go_on(rest, value, since)")
_END_ASYNC = _END.format("await go_on(rest, value, since, trial)")


def compile_plan(site: Site) -> Callable[..., Any]:
    if (code := code_for(site, "bare")) is None:
        return _in_trial(site)
    names = {**_NAMES, "go_on": _go_on, "with_rules": partial(site.once, _in_trial)}
    return function_of("pipeline", _BARE + _END_SYNC, [code], names)


def _in_trial(site: Site) -> Callable[..., Any]:
    if (code := code_for(site, "block")) is None:
        return in_handlers(site)
    names = {"go_on": _go_on, "in_handlers": in_handlers(site)}
    return in_trial(code, _START, _END_SYNC, "BaseException", **_NAMES, **names)


def compile_async(site: Site) -> Callable[..., Any]:
    if (code := code_for(site, "loop")) is None:
        return in_handlers_async(site)
    names = {"go_on": partial(_go_on_async, site), "in_handlers": in_handlers_async(site)}
    return in_trial(code, _START_ASYNC, _END_ASYNC, "BaseException", **_NAMES, **names)


def in_handlers(site: Site) -> Callable[..., Any]:
    def run(node: object, value: Any = None, /) -> Any:
        value, error = entry.run(site, value)
        if error is not None:
            raise error  # The notes below name the step.
        return value

    return run


def in_handlers_async(site: Site) -> Callable[..., Any]:
    async def run_async(node: object, value: Any = None, /) -> Any:
        value, error = await entry.run_async(site, value)
        if error is not None:
            raise error  # The notes below name the step.
        return value

    return run_async


def _has_rules() -> bool:
    """Whether the step that runs us can be cancelled, or is in a commit scope or a trace."""
    region = current()
    return region.token.shared or region.token.cancelled or bool(region.provided)


def _go_on(rest: Handover, value: Any, since: int) -> Outcome:
    return runs.run_sync(partial(rest.execute, value), since)


async def _go_on_async(
    site: Site, rest: Handover, value: Any, since: int, trial: OutermostTrial
) -> Outcome:
    if rest.is_interrupted:  # At once, since cleaning up takes time.
        trial.token.cancel()
    if interrupts((outcome := await entry.run_async(site, value, rest, since)).error):
        trial.token.cancel()
    return outcome


_NAMES: dict[str, Any] = {
    "ambient": ambient.get,
    "clock": notes.clock,
    "current": current,
    "has_rules": _has_rules,
    "Host": Host,
    "OutermostTrial": OutermostTrial,
    "OUTSIDE": OUTSIDE,
}
