"""A plan as a plain function.

A short chain of calls becomes straight-line code, which costs little more than the calls. That
code only knows the case in which nothing happens: at an error, a coroutine or an iterator it
hands over to the handlers, which replay that one call's outcome and go on from there.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from headrace._engine import basic, commit, entry, oneshot
from headrace._engine.codegen import generate
from headrace._engine.runtime.effects import Outcome
from headrace._engine.runtime.region import OUTSIDE, FirstAttempt, ambient
from headrace._engine.site import Site
from headrace._plan import records as r
from headrace._plan.functions import adapt
from headrace._plan.nature import nature
from headrace._plan.walk import members

_LONGEST = 64

# `seen{n}` is the class of the last ordinary value, so one comparison clears the next.
_CALL = """
            if (value := call{n}(value)).__class__ is not seen{n}:
                if not ordinary("seen{n}", value):
                    handover = {n}, None, Outcome(value)
                    break"""

# Inlined only outside any other run, where there is no scope to roll back.
_FIRST_ATTEMPT = """
            if region() is not OUTSIDE or (
                value.__class__ is not given{n} and not reusable("given{n}", value)
            ):
                handover = {n}, value, None
                break
            outer = enter(attempt := FirstAttempt())
            try:
                result = call{n}(value)
            except Exception as error:
                handover = {n}, value, Outcome(None, error), attempt.appended
                break
            finally:
                leave(outer)
            if result.__class__ is not seen{n} and not reusable("seen{n}", result):
                handover = {n}, value, Outcome(result), attempt.appended
                break
            value = result"""

# One `try` for all the calls is quicker than one for each. The line tells which one failed.
_START = """\
def run(value=None, /):
    while True:
        try:"""

_END = """
            return value
        except Exception as error:
            handover = step_at[error.__traceback__.tb_lineno], None, Outcome(None, error)
            break
    value, error = go_on(*handover)
    if error is not None:
        raise error  # The notes below name the step.
    return value
"""


def compile_plan(site: Site) -> Callable[..., Any]:
    plan = site.plan
    steps = members(plan) if isinstance(plan, r.Chain) else [plan]
    calls = [_inlined(step) for step in steps] if len(steps) <= _LONGEST else [None]
    if any(call is None for call in calls):
        return _interpreted(site)
    source, step_at = _START, [0] * (_START.count("\n") + 2)
    names: dict[str, Any] = {}
    for n, (step, call) in enumerate(zip(steps, calls, strict=True)):
        source += (lines := (_FIRST_ATTEMPT if step.parts else _CALL).format(n=n))
        step_at += [n] * lines.count("\n")
        names |= {f"call{n}": call, f"seen{n}": None, f"given{n}": None}
    run = generate("pipeline", source + _END, names)
    seen = run.__globals__
    seen.update(Outcome=Outcome, OUTSIDE=OUTSIDE, FirstAttempt=FirstAttempt, step_at=step_at)
    seen.update(region=ambient.get, enter=ambient.set, leave=ambient.reset)
    seen.update(ordinary=partial(_ordinary, seen), reusable=partial(_reusable, seen))
    seen.update(go_on=partial(_go_on, site))
    return run


def _interpreted(site: Site) -> Callable[..., Any]:
    def run(value: Any = None, /) -> Any:
        value, error = entry.run_site(site, value)
        if error is not None:
            raise error  # The notes below name the step.
        return value

    return run


def _inlined(plan: r.Plan) -> Callable[[Any], Any] | None:
    if isinstance(plan, r.Constant):
        return lambda _: plan.value
    call = plan.parts[0] if isinstance(plan, r.Retry | r.Recover) else plan
    if isinstance(call, r.Call) and not (call.awaits or call.is_sink):
        return adapt(call.fn, call.passing)
    return None


def _ordinary(seen: dict[str, Any], name: str, value: object) -> bool:
    if nature(type(value)) in ("iterator", "coroutine"):
        return False
    seen[name] = type(value)
    return True


def _reusable(seen: dict[str, Any], name: str, value: object) -> bool:
    """As `_ordinary`, but a tuple has to be searched every time."""
    if type(value) is tuple:
        return not oneshot.iterators(value)
    return _ordinary(seen, name, value)


def _go_on(
    site: Site, at: int, value: Any, outcome: Outcome | None, appended: bool = False
) -> Outcome:
    first, *rest = site.children[at:] if isinstance(site.plan, r.Chain) else [site]
    if outcome is not None:
        first = Site(_replaying(first.plan, outcome, appended), first.parent, first.role)
    return entry.run_sync(partial(basic.through, [first, *rest], value))


def _replaying(plan: r.Plan, outcome: Outcome, appended: bool) -> r.Plan:
    """`plan`, with a call that has `outcome` the first time and is real after that."""
    if plan.parts:
        body = _replaying(plan.parts[0], outcome, appended)
        return plan.__replace__(parts=(body, *plan.parts[1:]))
    if not isinstance(plan, r.Call):
        return plan
    real, pending = adapt(plan.fn, plan.passing), [outcome]

    def replay(value: Any = None) -> Any:
        if appended:
            commit.mark_appended(ambient.get())
        return pending.pop().unwrap() if pending else real(value)

    return plan.__replace__(fn=replay, passing="value" if plan.takes_input else "nothing")
