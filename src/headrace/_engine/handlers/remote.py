"""Running a step on a `concurrent.futures.Executor`, which may be in another process."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError, Executor, Future
from math import inf
from time import time
from typing import Any, NamedTuple

from headrace._engine.handlers import transport
from headrace._engine.handlers.items import item_job
from headrace._engine.observe.step import Step, Tally
from headrace._engine.observe.watch import Watch
from headrace._engine.rules import commit, ledger, notes, refusals, runs
from headrace._engine.runtime import blocking, pool
from headrace._engine.runtime.cancel import Cancelled, TimeLimit
from headrace._engine.runtime.effects import Job, Outcome
from headrace._engine.runtime.region import Region
from headrace._engine.site import Site
from headrace._plan import pickling
from headrace._values.errors import StepTimeout

_NO_SCOPE = (
    "a sink in another process cannot publish together with the fork or atomic() around it. "
    "Put .atomic() inside the remote step, or move the sink out of it."
)


def submit(
    executor: Executor,
    site: Site,
    values: list[Any],
    region: Region,
    crew: blocking.Crew,
    key: int,
    stops_at_error: bool,
) -> None:
    """Apply `site` to `values` as one task. Pass what `crew` gets for it to `receive`."""
    task = _Task(site, values, region, stops_at_error)
    with notes.Blaming(site, region.run):
        future = executor.submit(task)
    # Withdrawn only on an interruption. After a failure every task is waited for, to learn whether
    # it appended: Dask reports a task as cancelled while it is still running.
    token, deliver = (crew.region.parent or crew.region).token, crew.expect(key)

    def done(future: Future[Any]) -> None:
        token.unlisten(future.cancel)
        try:
            outcome = Outcome(report := future.result())
            if isinstance(report, _Report):
                if report.appended:
                    ledger.mark_appended(region)
                if report.halt:
                    (outcome,) = transport.load_outcomes(report.halt)
        except CancelledError:
            return deliver(Outcome(None, RuntimeError("the executor cancelled this step's task")))
        except BaseException as error:
            outcome = Outcome(None, error)
        for each in ledger.ledgers(region):
            each.remote_tasks.discard(task)
        deliver(outcome)

    token.listen(future.cancel)
    future.add_done_callback(done)


def receive(outcome: Outcome, site: Site, region: Region) -> list[Outcome]:
    """The outcome of each item. A failure of the executor itself is no item's, and is raised."""
    with notes.Blaming(site, region.run):
        report = outcome.unwrap()
    if not isinstance(report, _Report):
        return list(report)
    if report.tally is not None and (step := site.step or _counted_as(site)):
        step._absorb(report.tally, only_runs=site.step is None)
    outcomes = transport.load_outcomes(report.outcomes)
    for _, error in outcomes:
        if error is not None and notes.own_notes(error):
            region.run.blamed[id(error)] = error, site
        elif error is not None:
            notes.blame(error, site, region.run)
    return outcomes


def _counted_as(site: Site) -> Step | None:
    """A plain function of a stream step has no entry of its own."""
    return site.parent.step if site.parent else None


def run_all(executor: Executor, sites: Sequence[Site], value: Any, region: Region) -> list[Outcome]:
    with blocking.Crew.under(region) as crew:
        for key, site in enumerate(sites):
            submit(executor, site, [value], crew.region, crew, key, True)
        arrived = crew.gather()
    outcomes = []
    for site, outcome in zip(sites, arrived, strict=True):
        try:
            outcomes += receive(outcome, site, region)
        except Exception as error:
            outcomes.append(Outcome(None, error))
    return outcomes


class _Task:
    """Called as it is, it takes part in the run like any thread. Pickled, it becomes remote.

    It is one opaque object with no arguments, because Dask looks inside lists and keywords.
    """

    __name__ = "headrace"

    def __init__(self, site: Site, values: list[Any], region: Region, stops_at_error: bool) -> None:
        self._site, self._values, self._region = site, values, region
        self._stops_at_error = stops_at_error
        self._context = pool.branch_context()

    def __call__(self) -> list[Outcome]:
        job = _apply(self._site, self._values, self._stops_at_error, self._region)
        outcomes: list[Outcome] = self._context.run(blocking.drive, job).unwrap()
        return outcomes

    def __reduce__(self) -> tuple[Any, ...]:
        site, region = self._site, self._region
        for each in ledger.ledgers(region):
            each.remote_tasks.add(self)
        return _RemoteTask, (
            pickling.pack(site.plan),
            site.path(),
            self._values,
            self._stops_at_error,
            site.watch is not None,
            region.find(commit.Scope) is not None,
            region.token.expires_at,
        )


class _Report(NamedTuple):
    outcomes: list[Any]
    tally: Tally | None
    appended: bool
    halt: list[Any]  # What ended the whole task, such as `SystemExit`, if anything did.


class _RemoteTask:
    __name__ = "headrace"

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __call__(self) -> _Report:
        return _work(*self._arguments)


def _work(
    packed: pickling.Packed,
    path: str,
    values: list[Any],
    stops_at_error: bool,
    traced: bool,
    in_scope: bool,
    expires_at: float,
) -> _Report:
    plan = pickling.unpack(packed)
    step = Step(plan, None, path, repeats=True) if traced else None
    site = Site(plan, step=step, watch=Watch((), None) if step else None, repeats=True)
    site.role = path
    ledgers = []

    def start(region: Region) -> Job:
        ledgers.append(region := ledger.Ledger(region))
        if in_scope:
            region = commit.Scope(region, refusal=_NO_SCOPE).region
        if expires_at == inf:
            return (yield from _apply(site, values, stops_at_error, region, remote=True))
        # The driver cannot reach us, so we keep its timeout ourselves.
        limit = TimeLimit(region.token, expires_at - time())
        alarm = threading.Timer(limit.seconds, limit.expire)
        alarm.daemon = True
        alarm.start() if limit.seconds > 0 else limit.expire()
        try:
            region = Region(region, token=limit)
            return (yield from _apply(site, values, stops_at_error, region, remote=True))
        except Cancelled:
            raise StepTimeout("this task's timeout passed, by the worker's clock") from None
        finally:
            alarm.cancel()

    # Even `SystemExit` goes back as a value: raised here, it would end a worker of Dask's.
    outcomes, error = runs.run_sync(start)
    halt = transport.dump_outcomes([Outcome(None, error)]) if error is not None else []
    tally = step._tally(portable=True) if step else None
    return _Report(transport.dump_outcomes(outcomes or []), tally, ledgers[0].appended, halt)


def _apply(
    site: Site, values: list[Any], stops_at_error: bool, region: Region, *, remote: bool = False
) -> Job:
    outcomes = []
    for value in values:
        try:
            result = yield from item_job(site, value, Region(region))
            if remote:
                with notes.Blaming(site, region.run):
                    refusals.refuse_lazy_result(result, "a step in another process")
            outcomes.append(Outcome(result))
        except Exception as error:
            outcomes.append(Outcome(None, error))
            if stops_at_error:
                break
    return outcomes
