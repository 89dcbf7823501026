"""Running a step on a `concurrent.futures.Executor`, which may be in another process."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import CancelledError, Executor, Future
from typing import Any, NamedTuple

from headrace._engine import commit, entry, notes, oneshot, portable
from headrace._engine.observe.step import Step
from headrace._engine.observe.watch import Watch
from headrace._engine.runtime import blocking, pool
from headrace._engine.runtime.effects import Job, Outcome
from headrace._engine.runtime.region import Region
from headrace._engine.site import Site
from headrace._engine.streams.items import item_job
from headrace._plan import pickling

_NO_SCOPE = (
    "a sink in another process cannot publish together with the fork or atomic() around it. "
    "Put .atomic() inside the remote step, or move the sink out of it."
)


def submit(
    executor: Executor,
    site: Site,
    values: list[Any],
    crew: blocking.Crew,
    key: int,
    stops_at_error: bool,
) -> None:
    """Apply `site` to `values` as one task. Pass what `crew` gets for it to `receive`."""
    with notes.Blaming(site, crew.region.run):
        future = executor.submit(_Task(site, values, crew.region, stops_at_error))
    # Withdrawn only on an interruption. After a failure every task is waited for, to learn whether
    # it appended: Dask reports a task as cancelled while it is still running.
    token, deliver = (crew.region.parent or crew.region).token, crew.expect(key)

    def done(future: Future[Any]) -> None:
        token.unlisten(future.cancel)
        try:
            if isinstance(report := future.result(), _Report) and report.appended:
                commit.mark_appended(crew.region)
            deliver(Outcome(report))
        except CancelledError:
            deliver(Outcome(None, RuntimeError("the executor cancelled this step's task")))
        except BaseException as error:
            deliver(Outcome(None, error))

    token.listen(future.cancel)
    future.add_done_callback(done)


def receive(outcome: Outcome, site: Site, region: Region) -> list[Outcome]:
    """The outcome of each item. A failure of the executor itself is no item's, and is raised."""
    with notes.Blaming(site, region.run):
        report = outcome.unwrap()
    if not isinstance(report, _Report):
        return list(report)
    if site.step is not None:
        for step, counts in zip(_written_steps(site.step), report.counts, strict=True):
            step._absorb(counts)
    outcomes = portable.load_outcomes(report.outcomes)
    for _, error in outcomes:
        if error is not None and notes.own_notes(error):
            region.run.blamed[id(error)] = error, site
        elif error is not None:
            notes.blame(error, site, region.run)
    return outcomes


def run_all(executor: Executor, sites: Sequence[Site], value: Any, region: Region) -> list[Outcome]:
    with blocking.Crew.under(region) as crew:
        for key, site in enumerate(sites):
            submit(executor, site, [value], crew, key, True)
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
        site = self._site
        return _RemoteTask, (
            pickling.pack(site.plan),
            site.path(),
            self._values,
            self._stops_at_error,
            site.step is not None,
            self._region.open_scope is not None,
        )


class _Report(NamedTuple):
    outcomes: list[Any]
    counts: list[dict[str, Any]]
    appended: bool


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
) -> _Report:
    plan = pickling.unpack(packed)
    step = Step(plan, None, path, repeats=True) if traced else None
    site = Site(plan, None, path, step=step, watch=Watch((), None) if step else None, repeats=True)
    regions = []

    def start(region: Region) -> Job:
        regions.append(region.child(scope=commit.Scope(refusal=_NO_SCOPE) if in_scope else None))
        return _apply(site, values, stops_at_error, regions[0], remote=True)

    outcomes = entry.run_sync(start).unwrap()
    counts = [each._counts() for each in _written_steps(step)] if step else []
    return _Report(portable.dump_outcomes(outcomes), counts, regions[0].appended)


def _apply(
    site: Site, values: list[Any], stops_at_error: bool, region: Region, *, remote: bool = False
) -> Job:
    outcomes = []
    for value in values:
        try:
            result = yield from item_job(site, value, region)
            if remote:
                with notes.Blaming(site, region.run):
                    oneshot.refuse_lazy_result(result, "a step in another process")
            outcomes.append(Outcome(result))
        except Exception as error:
            outcomes.append(Outcome(None, error))
            if stops_at_error:
                break
    return outcomes


def _written_steps(step: Step) -> list[Step]:
    """The steps that both sides have: not those that flat_map picks."""
    found = [step]
    for each in found:
        found += [member for member in each._members if member is not None]
    return found
