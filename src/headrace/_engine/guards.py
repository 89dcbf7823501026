"""Handlers for the wrappers that deal with failure: retry, fallback, timeout and commit scope."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from headrace._engine import commit, groups, notes, oneshot
from headrace._engine.observe.observer import report
from headrace._engine.runtime.effects import Job, Sleep, off_loop
from headrace._engine.runtime.region import Region
from headrace._engine.runtime.waits import Paced
from headrace._engine.streams import flow
from headrace._engine.streams.prime import primed
from headrace._plan import records as r
from headrace._plan import text
from headrace._plan.nature import nature
from headrace._values.errors import ErrorFilter, Mistake, StepTimeout, StreamAborted, failures

if TYPE_CHECKING:
    from headrace._engine.site import Site


def contained(job: Job, region: Region) -> Job:
    """Run `job`. If it fails, leave no stream open and no output staged inside `region`."""
    try:
        return (yield from job)
    except BaseException as error:
        region.failed = True
        if isinstance(error, KeyboardInterrupt):
            region.run.token.cancel()
        if region.run.streams or (region.scope and region.scope.outputs):
            if not isinstance(error, GeneratorExit):
                yield from off_loop(region)
            flow.stop_within(region, error)
            commit.roll_back(region, error)
        raise


def _attempt(body: Site, value: Any, region: Region) -> Job:
    result = yield from body.execute(value, region)
    if oneshot.iterators(result):
        return (yield from primed(result, value, body, region))
    return result


def is_catchable(error: Exception) -> bool:
    """Wiring mistakes and other steps' failures are not this step's to recover from."""
    return not any(isinstance(each, Mistake | StreamAborted) for each in failures(error))


def _matches(on: ErrorFilter, error: Exception) -> bool:
    if not is_catchable(error):
        return False
    errors = map(notes.original, failures(error))
    if isinstance(on, type | tuple):
        return all(isinstance(each, on) for each in errors)
    for each in errors:
        answer: Any = on(each)
        if nature(type(answer)) == "coroutine":
            answer.close()
            raise TypeError("on= needs a plain predicate, not an async one")
        if not answer:
            return False
    return True


def retry(site: Site, value: Any, region: Region) -> Job:
    config, (body,) = cast(r.Retry, site.plan).config, site.children
    if body.plan.takes_input and oneshot.iterators(value):
        with notes.Blaming(site, region.run):
            oneshot.refuse_rereading(
                value,
                f"each attempt of {text.subject(body.plan)!r}",
                "Retry each row with each(step.with_retry()), put `>> list` before this step, or "
                "retry the whole flow from its source to its sink.",
            )
    failed = 0
    while True:
        attempt = region.child()
        try:
            return (yield from contained(_attempt(body, value, attempt), attempt))
        except Exception as error:
            failed += 1
            if not _matches(config.on, error):
                raise
            if failed == config.max_attempts:
                notes.add_note(error, f"gave up after {failed} attempt{'s' * (failed > 1)}")
                raise
            if attempt.appended:
                notes.add_note(
                    error,
                    "not retried: this attempt has published an append, or began to, and another "
                    "would double those rows. With .atomic() inside the retry, it appends last.",
                )
                raise
            delay = config.delay(failed)
            report(site, "retrying", notes.original(error), delay)
            notes.forget(error, region.run)
        yield Sleep(delay, region)
        for outer in region.lineage():
            if isinstance(outer, Paced) and (wait := outer.book()):
                yield Sleep(wait, region)


def recover(site: Site, value: Any, region: Region) -> Job:
    body, handler = site.children
    attempt, staged = region.child(), region.staged
    try:
        return (yield from contained(_attempt(body, value, attempt), attempt))
    except Exception as error:
        if not _matches(cast(r.Recover, site.plan).on, error):
            raise
        report(site, "recovered", notes.original(error))
        notes.hide_engine(error)
        region.staged = staged
        # Inside `except`, so that a handler's own error shows the one it was handling.
        result = yield from handler.execute(notes.original(error), region)
        notes.forget(error, region.run)
        return result


def timeout(site: Site, value: Any, region: Region) -> Job:
    seconds, (body,) = cast(r.Timeout, site.plan).seconds, site.children
    outcomes = yield from groups.together([body], value, region, seconds)
    with notes.Blaming(site, region.run):
        if outcomes is None:
            raise StepTimeout(f"{text.subject(body.plan)!r} did not finish within {seconds:g} s")
        (result,) = groups.values(outcomes)
        oneshot.refuse_lazy_result(result, "with_timeout")
    return result


def atomic(site: Site, value: Any, region: Region) -> Job:
    return in_scope(partial(site.children[0].execute, value), site, region)


def in_scope(start: Callable[[Region], Job], site: Site, region: Region) -> Job:
    """Run a job in a commit scope. Inside another, it leaves the publishing to that one."""
    outer = region.open_scope
    scope, outermost = outer or commit.Scope(), outer is None
    inside = region.child(scope=scope)

    def job() -> Job:
        result = yield from start(inside)
        oneshot.refuse_lazy_result(result, "atomic()")
        yield from flow.settle_rejects(inside, result)
        if outermost and scope.outputs:
            yield from off_loop(region)
            commit.publish_all(scope.take(inside), region)
        return result

    try:
        with notes.Blaming(site, region.run):
            return (yield from contained(job(), inside))
    finally:
        if outermost:
            scope.is_open = False
