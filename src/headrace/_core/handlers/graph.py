"""Handlers for a graph, its input, and the wires that it uses more than once."""

from __future__ import annotations

from typing import Any, cast

from headrace._core.handlers.retry import BeforeRetry
from headrace._core.handlers.sequence import drop
from headrace._core.plan import build, one_shot, text
from headrace._core.plan import records as r
from headrace._core.rules import cleanup, notes, refusals
from headrace._core.rules.on_loop import prefers_loop, stays_on_loop
from headrace._core.runtime import blocking
from headrace._core.runtime.cancel import GRACE, Cancelled, ChildToken, Event, interrupts
from headrace._core.runtime.effects import Job, Outcome, Until, off_loop
from headrace._core.runtime.region import Attempt, NoRepeat, Region
from headrace._core.site import Site, handles

_WAY_OUT = "Put `>> list` before the wire is shared, or read it once, with fork(a, b)."


class Values:
    """What one run of a graph has been given, and has worked out so far."""

    def __init__(self, site: Site[r.Graph], given: Any, outer: Region) -> None:
        self.site, self.given, self.outer = site, given, outer.find(Values)
        self.key = site.plan.key
        self.region = Region(outer).provide(self)
        self.was_read = self.has_ended = False
        self.work: dict[int, _Work] = {}
        self.results: dict[int, Any] = {}


class _Work:
    """One working-out of a shared wire. It belongs to the graph, and not to whoever asked first."""

    outcome: Outcome | None = None

    def __init__(self, values: Values, use: Site[r.Shared], asker: Region) -> None:
        self._values, self._index = values, use.plan.index
        # A stream that the graph returned may ask after the graph's own region has ended.
        home = asker if values.has_ended else values.region
        # An asker with its own token may be cancelled while another branch still wants the result,
        # so the work then runs apart from it. Plain calls on the loop need not: nothing cuts in.
        is_instant = stays_on_loop(home) and not use.plan.awaits
        may_be_cancelled = asker.token is not home.token and not is_instant
        # Nor need work whose asker is cancelled only when the whole graph fails.
        self._is_vital = may_be_cancelled and _is_vital(use, values.site)
        self.is_apart = may_be_cancelled and not self._is_vital
        token = asker.token if self._is_vital else home.token
        self.region = Attempt(home, token=ChildToken(token) if self.is_apart else token)
        self.over = self.unwound = Event()  # Work apart is over as soon as it is abandoned.
        self.askers: set[Region] = set()

    def job(self, asker: Region) -> Job:
        region = self.region
        job = _worked_out(self._values.site.children[self._index], region, asker)
        try:
            self.outcome = Outcome((yield from cleanup.contained(job, region)))
        except GeneratorExit:
            raise
        except BaseException as error:
            if interrupts(error) and not self.is_apart:
                raise
            if not (interrupts(error) and region.token.cancelled):
                region.run.shared_errors.add(id(error))
                self.outcome = Outcome(None, error)
        finally:
            # Others who wait for it would begin it again. They are about to be cancelled too.
            if self.outcome is not None or not self._is_vital:
                self._finish()

    def _finish(self) -> None:
        if self.is_apart:
            cast(ChildToken, self.region.token).detach()
        if self.outcome is None:
            self._forget()
        elif self.outcome.error is None:
            self._values.results[self._index] = self.outcome.value
        self.over.set()

    def _forget(self) -> None:
        if self._values.work.get(self._index) is self:
            self._values.work.pop(self._index, None)

    def try_again(self) -> None:
        """A retry keeps what has succeeded, and what another branch is still waiting for."""
        if self.outcome is None and not self.askers and self.is_apart:
            self.abandon()
        elif self.outcome is not None and self.outcome.error is not None:
            self._forget()

    def abandon(self) -> None:
        self.region.token.cancel(grace=0)
        self._finish()


def _is_vital(site: Site, graph: Site) -> bool:
    """Whether nothing in the graph goes on after a failure here, or in a branch beside this."""
    while (parent := site.parent) is not None and parent is not graph:
        plan, site = parent.plan, parent
        stops = isinstance(plan, r.Group) and (plan.fail_fast or plan.operator != "|")
        if not (stops or type(plan) is r.Chain):
            return False
    return site is graph.children[-1]


def _worked_out(site: Site, region: Region, asker: Region) -> Job:
    # The asker's extensions wrap the work, although it does not run in the asker's region.
    result = yield from (asker.provided.around or site.handler)(site, None, region)
    if one_shot.iterators(result):
        with notes.Blaming(site, region.run):
            refusals.refuse_rereading(result, f"each use of {text.subject(site.plan)!r}", _WAY_OUT)
    return result


@handles(r.Graph)
def graph(site: Site[r.Graph], value: Any, region: Region) -> Job:
    plan, values = site.plan, Values(site, value, region)
    if plan.rereads_input:
        with notes.Blaming(site, region.run):
            refusals.refuse_rereading(value, "each use of the graph's input", _WAY_OUT)
    try:
        result = yield from site.children[-1].execute(None, values.region)
    except GeneratorExit:
        raise
    except BaseException:
        yield from _end(values)
        raise
    yield from _end(values)
    if plan.takes_input and not values.was_read:
        drop(site, value, region, "no step that ran took the graph's input")
    return result


def _end(values: Values) -> Job:
    """Stop the work that only a branch which has timed out or been cancelled had asked for."""
    values.has_ended = True
    region, values.region = values.region, values.region.parent  # Breaks a reference cycle.
    late = [work for work in values.work.copy().values() if work.outcome is None]
    for index in values.results.copy():
        values.work.pop(index, None)
    for work in late:
        work.abandon()
    for work in late:
        # As at a timeout, a task is given time to clean up, and a thread is not waited for.
        if work.region.token in region.run.tasks.copy().values():
            yield Until(work.unwound, region.unstoppable(), GRACE)
        if work.region.exits:
            yield from off_loop(work.region)
            cleanup.fail(work.region, Cancelled())


def _values_of(site: Site[r.Input | r.Shared], region: Region) -> Values:
    values, key = region.find(Values), site.plan.key
    while values is not None and values.key != key:
        values = values.outer
    if values is None:
        with notes.Blaming(site, region.run):
            raise build.outside_graph()
    return values


@handles(r.Input)
def given(site: Site[r.Input], value: Any, region: Region) -> Job:
    yield from ()
    values = _values_of(site, region)
    if values.was_read and one_shot.iterators(values.given):
        with notes.Blaming(site, region.run):
            refusals.refuse_rereading(values.given, "each attempt", _WAY_OUT)
    values.was_read = True
    return values.given


@handles(r.Shared)
def shared(site: Site[r.Shared], value: Any, region: Region) -> Job:
    values, index = _values_of(site, region), site.plan.index
    while True:
        work = values.work.get(index)  # First, since the graph's end leaves only the result.
        if index in values.results:
            return values.results[index]
        if work is None or work.outcome is None:
            region.token.check()
            new = _Work(values, site, region) if work is None else None
            work = work or values.work.setdefault(index, cast(_Work, new))
            yield from _wait_for(work, work is new, site, region)
        if work.outcome is not None:
            if work.outcome.error is not None:
                _report_failure(work, region)
            return work.outcome.unwrap()


def _wait_for(work: _Work, starts: bool, site: Site, region: Region) -> Job:
    work.askers.add(region)
    try:
        if starts and not work.is_apart:
            return (yield from work.job(region))
        if starts:
            job = work.job(region)
            on_loop = prefers_loop(site.plan, region)
            work.unwound = blocking.start_apart(job, work.region, on_loop=on_loop)
        yield Until(work.over, region)
    except BaseException:
        _report_failure(work, region)
        raise
    finally:
        work.askers.discard(region)


def _report_failure(work: _Work, asker: Region) -> None:
    """A retry around the asker may work it out again, unless the work has forbidden that."""
    for key, mark in work.region.marks.copy().items():
        if type(mark) is NoRepeat:
            asker.forbid_repeat(mark, key)
    for region in asker.lineage():
        if type(region) is Attempt and Values in region.provided:
            region.mark(work, BeforeRetry(work.try_again))
