"""Handlers for the wrappers that deal with failure: retry, fallback and timeout."""

from __future__ import annotations

from typing import Any

from headrace._engine.handlers import groups
from headrace._engine.handlers.first_item import with_first_items
from headrace._engine.handlers.sequence import hand_over
from headrace._engine.observe.observer import report
from headrace._engine.rules import notes, refusals
from headrace._engine.rules.bookmarks import delivers, kept_in, note_lost_sink
from headrace._engine.rules.catching import matches
from headrace._engine.rules.cleanup import contained
from headrace._engine.rules.ledger import Ledger, note_receipts
from headrace._engine.rules.on_loop import prefers_loop
from headrace._engine.rules.recording import Recording
from headrace._engine.runtime.cancel import TimeLimit
from headrace._engine.runtime.effects import Job, Sleep, Together
from headrace._engine.runtime.pacing import Pace, turn
from headrace._engine.runtime.region import Region
from headrace._engine.shortcut.code import Code, NeedsHandlers, writes
from headrace._engine.site import Site, handles
from headrace._plan import one_shot, text
from headrace._plan import records as r
from headrace._values import checks
from headrace._values.errors import StepTimeout


def _attempt(body: Site, value: Any, region: Region) -> Job:
    result = yield from body.execute(value, region)
    if one_shot.iterators(result):
        return (yield from with_first_items(result, value, body, region))
    return result


def _why_not_again(attempt: Ledger) -> str | None:
    # In this order, since a task that reports an append is then struck off.
    if attempt.remote_tasks:
        return (
            "a task of this attempt was abandoned in another process, where it may have appended "
            "rows. Put the timeout and the retry inside the remote step."
        )
    if attempt.appended:
        return (
            "this attempt has published an append, or began to, and another would double those "
            "rows. With .atomic() around the attempt, it appends last."
        )
    return None


@handles(r.Retry)
def retry(site: Site[r.Retry], value: Any, region: Region) -> Job:
    config, (body,) = site.plan.config, site.children
    if body.plan.takes_input and one_shot.iterators(value):
        with notes.Blaming(site, region.run):
            refusals.refuse_rereading(
                value,
                f"each attempt of {text.subject(body.plan)!r}",
                "Retry each row with each(step.with_retry()), put `>> list` before this step, or "
                "retry the whole flow from its source to its sink.",
            )
    failed = 0
    while True:
        attempt = Ledger(region)
        try:
            return (yield from contained(_attempt(body, value, attempt), attempt))
        except Exception as error:
            failed += 1
            if not matches(config.on, error):
                raise
            if failed == config.max_attempts:
                notes.add_note(error, f"gave up after {failed} attempt{'s' * (failed > 1)}")
                raise
            if reason := _why_not_again(attempt):
                notes.add_note(error, f"not retried: {reason}")
                raise
            attempt.was_retried = True
            delay = _delay(site.plan, notes.original(error), failed)
            report(site, "retrying", notes.original(error), delay)
            notes.forget(error, region.run)
        yield Sleep(delay, region)
        for limit in pace.limits if (pace := region.find(Pace)) else ():
            yield from turn(limit, region)
        for prepare in attempt.before_retry:
            prepare()


def _delay(plan: r.Retry, error: Exception, failed: int) -> float:
    chosen = None if plan.delay is None else plan.delay(error, failed)
    if chosen is None:
        return plan.config.wait_after(error, failed)
    return checks.seconds("the wait that delay= gives", chosen)


@handles(r.Recover, r.OrElse)
def recover(site: Site[r.Recover | r.OrElse], value: Any, region: Region) -> Job:
    (body, fallback), repeats = site.children, isinstance(site.plan, r.OrElse)
    if (
        repeats
        and one_shot.iterators(value)
        and body.plan.takes_input
        and fallback.plan.takes_input
    ):
        with notes.Blaming(site, region.run):
            refusals.refuse_rereading(value, "both sides of or_else", "Put `>> list` before it.")
    attempt = Ledger(region)
    try:
        if repeats and site.plan.takes_input and not body.plan.takes_input:
            hand_over(value, body, region)
        return (yield from contained(_attempt(body, value, attempt), attempt))
    except Exception as error:
        if not matches(site.plan.on, error):
            raise
        if repeats and (reason := _why_not_again(attempt)):
            notes.add_note(error, f"or_else was not tried: {reason}")
            raise
        if kept_in(region) and delivers(body.plan):
            note_lost_sink(repr(text.subject(body.plan)), attempt)
        report(site, "recovered", notes.original(error))
        if call := region.find(Recording):
            call.note_fallback()
        notes.hide_engine(error)
        # Inside `except`, so that a fallback's own error shows the one it was handling.
        result = yield from fallback.execute(value if repeats else notes.original(error), region)
        notes.forget(error, region.run)
        return result


@writes(r.Retry, r.Recover, r.OrElse)
def _write_first_attempt(code: Code, site: Site, given: str, into: str) -> None:
    if type(site.plan) is not r.Recover:
        if code.place == "bare":  # Only a region would hear that the attempt has appended.
            raise NeedsHandlers
        code.expect_reusable(given)
    code.expect_reusable(result := code.part(site.children[0], given))
    code.assign(into, result)


@handles(r.Timeout)
def timeout(site: Site[r.Timeout], value: Any, region: Region) -> Job:
    inside = Ledger(region)
    return contained(_limited(site, value, inside), inside)


def _limited(site: Site[r.Timeout], value: Any, region: Ledger) -> Job:
    seconds, (body,) = site.plan.seconds, site.children
    timed = Region(region, token=(limit := TimeLimit(region.token, seconds)))
    try:
        # What the job opens once it has been abandoned, no region around it will close.
        job = contained(body.execute(value, timed), timed)
        outcomes = yield Together([job], timed, prefers_loop(body.plan, region), limit)
    finally:
        limit.detach()
    if outcomes and outcomes[0].error is None and not one_shot.iterators(outcomes[0].value):
        return outcomes[0].value
    with notes.Blaming(site, region.run):
        if outcomes is None:
            error = StepTimeout(f"{text.subject(body.plan)!r} did not finish within {seconds:g} s")
            notes.blame(error, site, region.run, value)
            note_receipts(error, region.receipts)
            raise error
        (result,) = groups.values(outcomes)
        refusals.refuse_lazy_result(result, "with_timeout")
    return result
