"""Running a step on a `concurrent.futures.Executor`, which may be in another process."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import CancelledError, Executor, Future
from math import inf
from time import time
from typing import Any, NamedTuple

from headrace._core.handlers.sequence import check_input_is_used
from headrace._core.plan import pickling
from headrace._core.rules import notes, refusals, runs
from headrace._core.rules.cleanup import contained
from headrace._core.runtime import blocking, pool
from headrace._core.runtime.calls import counted
from headrace._core.runtime.cancel import Cancelled, TimeLimit
from headrace._core.runtime.effects import Job, Outcome
from headrace._core.runtime.pacing import turn
from headrace._core.runtime.region import Region
from headrace._core.site import Site
from headrace._observing.step import Step, Tally
from headrace._observing.watch import ObservedSite, Watch, step_of, watch_of
from headrace._publishing import commit, receipts
from headrace._remote import transport
from headrace._resuming.handlers import Relay
from headrace._resuming.recording import Recording
from headrace._resuming.reuse import Chunk, Early, Resuming, whole_checkpoint
from headrace._values.errors import StepTimeout
from headrace._values.rate import RateLimit

_NO_SCOPE = (
    "a sink in another process cannot publish together with the fork or atomic() around it. "
    "Put .atomic() inside the remote step, or move the sink out of it."
)
_ABANDONED = (
    "a task of this attempt was abandoned in another process, where it may have appended rows. "
    "Put the timeout and the retry inside the remote step."
)


def submit(
    executor: Executor,
    site: Site,
    values: list[Any],
    region: Region,
    group: blocking.TaskGroup,
    key: int,
    stops_at_error: bool,
    limit: RateLimit | None = None,
) -> None:
    """Apply `site` to `values` as one task. Pass what `group` gets for it to `receive`.

    The task waits for its turn under `limit`, unless the journal has all of its results.
    """
    chunk = None
    if early := Early.of(site, region):
        chunk = Chunk(early, values, region)
        if not (values := chunk.missing):
            return group.expect(key)(Outcome(chunk.merged([])))
    if limit is not None:
        blocking.drive(turn(limit, region)).unwrap()
    task = _Task(site, values, region, stops_at_error)
    with notes.Blaming(site, region.run):
        future = executor.submit(task)
    # Withdrawn only on an interruption. After a failure every task is waited for, to learn whether
    # it appended: Dask reports a task as cancelled while it is still running.
    token, deliver = group.region.parent.token, group.expect(key)

    def done(future: Future[Any]) -> None:
        token.unlisten(future.cancel)
        try:
            outcome = Outcome(report := future.result())
            if isinstance(report, _Report):
                if report.appended:
                    receipts.mark_appended(region)
                if report.fell_back and (call := region.find(Recording)):
                    call.note_fallback()
                if report.halt:
                    (outcome,) = transport.load_outcomes(report.halt, site.plan)
                elif chunk:  # Here, since the reader may be busy, or may have failed.
                    merged = chunk.merged(
                        transport.load_outcomes(report.outcomes, site.plan), report.to_record
                    )
                    outcome = Outcome(report._replace(loaded=merged))
            elif chunk:
                outcome = Outcome(chunk.merged(report))
        except CancelledError:
            return deliver(Outcome(None, RuntimeError("the executor cancelled this step's task")))
        except BaseException as error:
            outcome = Outcome(None, error)
        region.allow_repeat(task)
        deliver(outcome)

    token.listen(future.cancel)
    future.add_done_callback(done)


def receive(outcome: Outcome, site: Site, region: Region) -> list[Outcome]:
    """The outcome of each item. A failure of the executor itself is no item's, and is raised."""
    with notes.Blaming(site, region.run):
        report = outcome.unwrap()
    if not isinstance(report, _Report):
        return list(report)
    # A plain function of a stream step has no entry of its own.
    if report.tally is not None and (step := step_of(site) or step_of(site.parent)):
        step._absorb(report.tally, only_runs=step_of(site) is None)
    outcomes = report.loaded or transport.load_outcomes(report.outcomes, site.plan)
    for _, error in outcomes:
        if error is not None and notes.own_notes(error):
            region.run.blamed[id(error)] = error, site
        elif error is not None:
            notes.blame(error, site, region.run)
    return outcomes


def run_all(executor: Executor, sites: Sequence[Site], value: Any, region: Region) -> list[Outcome]:
    with blocking.TaskGroup.under(region) as group:
        for key, site in enumerate(sites):
            submit(executor, site, [value], group.region, group, key, True)
        arrived = group.gather()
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
        outcomes: list[Outcome] = self._context.run(
            blocking.drive, counted(job, self._region)
        ).unwrap()
        return outcomes

    def __reduce__(self) -> tuple[Any, ...]:
        site, region = self._site, self._region
        site.emit("sent", region)
        region.forbid_repeat(_ABANDONED, self)
        return _RemoteTask, (
            pickling.pack(site.plan),
            site.path(),
            self._values,
            self._stops_at_error,
            watch_of(site) is not None,
            region.find(commit.Scope) is not None,
            region.token.expires_at,
            region.find(Resuming) is not None,
        )


class _Report(NamedTuple):
    outcomes: list[Any]
    tally: Tally | None
    appended: bool
    halt: list[Any]  # What ended the whole task, such as `SystemExit`, if anything did.
    to_record: list[bool]  # For each outcome, whether it is a checkpoint's result.
    fell_back: bool
    loaded: list[Outcome] | None = None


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
    is_resuming: bool,
) -> _Report:
    plan = pickling.unpack(packed)
    step = Step(plan, None, path, repeats=True) if traced else None
    site = (
        ObservedSite(plan, step, Watch((), None), repeats=True)
        if step
        else Site(plan, repeats=True)
    )
    site.origin = path
    relays = [Relay(whole_checkpoint(site)) for _ in values] if is_resuming else []

    def start(region: Region) -> Job:
        if in_scope:
            region = commit.Scope(region, refusal=_NO_SCOPE).region
        if expires_at == inf:
            return (yield from _apply(site, values, stops_at_error, region, relays))
        # The calling process cannot cancel this task, so the task enforces the timeout itself.
        limit = TimeLimit(region.token, expires_at - time())
        call_off = limit.alarm()
        try:
            region = Region(region, token=limit)
            return (yield from _apply(site, values, stops_at_error, region, relays))
        except Cancelled:
            raise StepTimeout("this task's timeout passed, by the worker's clock") from None
        finally:
            call_off()

    # Even `SystemExit` goes back as a value: raised here, it would end a worker of Dask's.
    outcomes, error = runs.run_sync(start(whole := runs.begin()), whole)
    halt = transport.dump_outcomes([Outcome(None, error)], plan) if error is not None else []
    tally = step._tally(portable=True) if step else None
    pairs = zip(relays, outcomes or [], strict=False)
    to_record = [any(made is value for made in relay.made) for relay, (value, _) in pairs]
    fell_back = any(relay.recording.fell_back for relay in relays)
    dumped = transport.dump_outcomes(outcomes or [], plan)
    return _Report(dumped, tally, receipts.APPENDED in whole.marks, halt, to_record, fell_back)


def _apply(
    site: Site,
    values: list[Any],
    stops_at_error: bool,
    region: Region,
    relays: list[Relay] | None = None,
) -> Job:
    """Run `site` on each value, and give the outcomes.

    `relays` is None in this process. In another it is a list, which inside `resumable` has a relay
    for each value.
    """
    outcomes = []
    for index, value in enumerate(values):
        own = Region(region)
        if relays:
            own.provide(relays[index]).provide(relays[index].recording)
        try:
            check_input_is_used(value, site, own)
            result = yield from contained(site.execute(value, own), own)
            if relays is not None:
                with notes.Blaming(site, region.run):
                    refusals.refuse_lazy_result(result, "a step in another process")
            outcomes.append(Outcome(result))
        except Exception as error:
            outcomes.append(Outcome(None, error))
            if stops_at_error:
                break
    return outcomes
