"""A plan as a plain function.

A short chain of calls becomes straight-line code, which costs little more than the calls. That
code only knows the case in which nothing happens: at an error, a coroutine or an iterator it
hands over to the handlers, which replay that one call's outcome and go on from there.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from inspect import isgeneratorfunction
from typing import Any

from headrace._engine import entry
from headrace._engine.handlers import sequence
from headrace._engine.rules import cleanup, ledger, notes, runs
from headrace._engine.runtime.cached import cached
from headrace._engine.runtime.codegen import generate
from headrace._engine.runtime.effects import Outcome
from headrace._engine.runtime.region import OUTSIDE, ExitCallback, Region, ambient, current
from headrace._engine.site import Site
from headrace._plan import one_shot
from headrace._plan import records as r
from headrace._plan.functions import adapt
from headrace._plan.walk import members

_LONGEST = 64

# `seen{n}` is the class of the last ordinary value, so one comparison clears the next.
_CALL = """
            if (value := call{n}(value)).__class__ is not seen{n}:
                if not ordinary("seen{n}", value):
                    handover = {n}, UNKNOWN, Outcome(value)
                    break"""

# Before a step that would drop an iterator, or read it twice. A tuple may hold one.
_CHECK_INPUT = """
            if value.__class__ is not given{n} and not reusable("given{n}", value):
                handover = {n}, value, None
                break"""

# Inlined only outside any other run, which would have to hear of an append.
_FIRST_ATTEMPT = """
            if region() is not OUTSIDE:
                handover = {n}, value, None
                break
            outer = enter(attempt := FirstAttempt())
            try:
                result = call{n}(value)
            except Exception as error:
                handover = {n}, value, Outcome(None, error), attempt
                break
            finally:
                leave(outer)
            if result.__class__ is not seen{n} and not reusable("seen{n}", result):
                handover = {n}, value, Outcome(result), attempt
                break
            value = result"""

# One `try` for all the calls is quicker than one for each. The line tells which one failed.
_START = """\
def run(value=None, /):
    if region() is not OUTSIDE and has_rules():
        return interpreted(value)
    since = clock.now
    while True:
        try:"""

_END = """
            return value
        except Exception as error:
            handover = step_at[error.__traceback__.tb_lineno], value, Outcome(None, error)
            break
    value, error = go_on(since, *handover)
    if error is not None:
        raise error  # The notes below name the step.
    return value
"""


class _FirstAttempt(ledger.Ledger):
    """The region of an inlined attempt, made without the cost of setting any field."""

    parent, run, token, provided = None, OUTSIDE.run, OUTSIDE.token, OUTSIDE.provided
    failed = returned = False
    __init__ = object.__init__

    @cached
    def exits(self) -> dict[ExitCallback, bool]:
        return {}

    def pass_on(self, region: Region) -> None:
        """Let the real attempt, which replays this one, know what happened in it."""
        for outer in ledger.ledgers(region):
            outer.appended |= self.appended
            outer.remote_tasks.update(self.remote_tasks)
        cleanup.Cleanup(region, partial(cleanup.fail, self))


def compile_plan(site: Site) -> Callable[..., Any]:
    plan = site.plan
    steps = members(plan) if isinstance(plan, r.Chain) else [plan]
    calls = [_inlined(step) for step in steps] if len(steps) <= _LONGEST else [None]
    if any(call is None for call in calls):
        return _interpreted(site)
    source, step_at = _START, [0] * (_START.count("\n") + 2)
    names: dict[str, Any] = {}
    for n, (step, call) in enumerate(zip(steps, calls, strict=True)):
        lines = _FIRST_ATTEMPT if step.parts else _CALL
        if step.parts or (n and not step.takes_input):
            lines = _CHECK_INPUT + lines
        source += lines.format(n=n)
        step_at += [n] * lines.count("\n")
        names |= {f"call{n}": call, f"seen{n}": None, f"given{n}": None}
    run = generate("pipeline", source + _END, names)
    seen = run.__globals__
    seen.update(Outcome=Outcome, OUTSIDE=OUTSIDE, FirstAttempt=_FirstAttempt, clock=notes.clock)
    seen.update(region=ambient.get, enter=ambient.set, leave=ambient.reset, has_rules=_has_rules)
    seen.update(ordinary=partial(_ordinary, seen), reusable=partial(_reusable, seen))
    seen.update(UNKNOWN=notes.UNKNOWN)
    seen.update(go_on=partial(_go_on, site), interpreted=_interpreted(site), step_at=step_at)
    return run


def _interpreted(site: Site) -> Callable[..., Any]:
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


def _inlined(plan: r.Plan) -> Callable[[Any], Any] | None:
    if isinstance(plan, r.Constant):
        return lambda _: plan.value
    call = plan.parts[0] if isinstance(plan, r.Retry | r.Recover) else plan
    if isinstance(call, r.Call) and not (
        call.awaits or call.is_sink or isgeneratorfunction(call.fn)
    ):
        return adapt(call.fn, call.passing)
    return None


def _ordinary(seen: dict[str, Any], name: str, value: object) -> bool:
    if one_shot.usage(type(value)) not in one_shot.REUSABLE:
        return False
    seen[name] = type(value)
    return True


def _reusable(seen: dict[str, Any], name: str, value: object) -> bool:
    """As `_ordinary`, but a tuple has to be searched every time."""
    if isinstance(value, tuple):
        return not one_shot.iterators(value)
    return _ordinary(seen, name, value)


def _go_on(
    site: Site,
    since: int,
    at: int,
    value: Any,
    outcome: Outcome | None,
    attempt: _FirstAttempt | None = None,
) -> Outcome:
    """Run the steps from the one `at`, which is given `value` and may have had its `outcome`."""
    first, *rest = site.children[at:] if isinstance(site.plan, r.Chain) else [site]
    if outcome is not None:
        first = Site(first.plan, first.parent, first.index)
        _replay(first.children[0] if first.plan.parts else first, outcome, attempt)
    is_under_way = at > 0 and outcome is None
    return runs.run_sync(partial(sequence.through, [first, *rest], value, is_under_way), since)


def _replay(site: Site, outcome: Outcome, attempt: _FirstAttempt | None) -> None:
    """Give a call `outcome` the first time. It is real after that."""
    if not isinstance(site.plan, r.Call):
        return
    real, pending = site.function, [outcome]

    def replay(value: Any = None) -> Any:
        if not pending:
            return real(value)
        if attempt is not None:
            attempt.pass_on(ambient.get())
        return pending.pop().unwrap()

    vars(site)["function"] = replay
