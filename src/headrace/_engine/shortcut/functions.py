"""A site's generated function for each place, and the choice between that and its handler."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, cast

from headrace._engine.rules.on_loop import stays_on_loop
from headrace._engine.runtime.effects import Await, Job, LeaveLoop
from headrace._engine.runtime.region import Region, ambient
from headrace._engine.shortcut.code import Code, NeedsHandlers, Place, function_of, may_be_written
from headrace._engine.shortcut.handover import Handover
from headrace._engine.shortcut.trial import Trial
from headrace._engine.site import Site, handler_of

NEW_TRIAL = """\
    trial = Trial()
    trial.parent, token = region, region.token
"""

# One `try` for all the calls is quicker than one for each. The line tells which one failed.
_IN_TRIAL = """\
    trial.returned, left, outer = False, trial.__dict__, enter(trial)
    try:
        BODY
        trial.returned = True
        return result
    except {caught} as error:
        HAND_OVER
    except BaseException:
        trial.returned = True
        raise
    finally:
        leave(outer)
"""


def in_trial(
    code: Code, before: str, after: str, caught: str, **names: object
) -> Callable[..., Any]:
    """`before` makes the `trial` and its `token`. `after` is reached only with a `rest` to do.

    Errors of the class `caught` are handed over. Any other is for the handlers around the code.
    """
    names |= {"Trial": Trial, "enter": ambient.set, "leave": ambient.reset}
    template = before + _IN_TRIAL.format(caught=caught) + after
    return function_of("pipeline", template, [code], names)


class Shortcut(NamedTuple):
    """Its function gives the site's result, or a `Handover`; if it `awaits`, as a coroutine."""

    function: Callable[..., Any]
    awaits: bool


def code_for(site: Site, place: Place, value: str = "value", prefix: str = "") -> Code | None:
    try:
        return Code(site, place, value, prefix) if may_be_written(site.plan) else None
    except NeedsHandlers:
        return None


def shortcut_for(site: Site, place: Place) -> Shortcut | None:
    if place not in site.prepared:
        found = None
        if code := code_for(site, place):
            header = "async " * code.awaits + "def part(value, region):\n" + NEW_TRIAL
            found = Shortcut(in_trial(code, header, "    return rest", "Exception"), code.awaits)
        site.prepared[place] = found
    return cast("Shortcut | None", site.prepared[place])


def place_of(site: Site, region: Region) -> Place:
    """Where the handlers would call the steps of `site`."""
    if region.provided and stays_on_loop(region):
        return "on_loop"
    return "loop" if site.plan.awaits and region.run.is_async else "block"


def quickly(site: Site, value: Any, region: Region) -> Job:
    """The job of a site that has run before. That run has shown what its steps give."""
    if (shortcut := shortcut_for(site, place := place_of(site, region))) is None:
        return handler_of(site.plan)(site, value, region)
    return _taken(shortcut, place, site, value, region)


def _taken(shortcut: Shortcut, place: Place, site: Site, value: Any, region: Region) -> Job:
    if shortcut.awaits:
        result = yield Await(shortcut.function(value, region), region)
    else:
        if (place == "block") is region.run.on_loop():
            if place != "block":  # Each call finds its own way back to the loop.
                return (yield from handler_of(site.plan)(site, value, region))
            yield LeaveLoop()
        result = shortcut.function(value, region)
    return (yield from result.execute(value, region)) if type(result) is Handover else result


Site.quickly = quickly
