"""Keeping the steps of an observed run up to date."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, Sized
from functools import partial
from time import perf_counter
from typing import Any, cast
from weakref import WeakKeyDictionary, WeakSet, ref

from headrace._core.iterators.stopping import wrapped_by
from headrace._core.plan import one_shot
from headrace._core.plan import records as r
from headrace._core.plan.walk import walk
from headrace._core.rules import notes
from headrace._core.runtime import blocking
from headrace._core.runtime.effects import Job, Outcome
from headrace._core.runtime.extension import Extension
from headrace._core.runtime.region import Region, Run
from headrace._core.site import Handler, Site
from headrace._observing.observer import Observer, tell
from headrace._observing.step import Status, Step
from headrace._values.block import Block
from headrace._values.errors import StreamAborted


class Observed(r.Wrapper):
    kind = "observed"
    observers: tuple[Observer, ...]

    def _depth(self, deepest: int) -> int:
        # Any pipeline that can be built can also be traced.
        return deepest + isinstance(self.parts[0], Observed)

    def named(self, label: str) -> r.Plan:
        return self.with_parts((self.parts[0].named(label),))


class ObservedSite(Site[Any]):
    """A site of an observed run. Only a plain function of a stream step has no `step`."""

    def __init__(
        self,
        plan: r.Plan,
        step: Step | None,
        watch: Watch,
        parent: Site | None = None,
        index: int | None = None,
        repeats: bool = False,
    ) -> None:
        super().__init__(plan, parent, index, repeats)
        self.step, self.watch, self.needs_handler = step, watch, step is not None
        if isinstance(plan, r.Call):
            self.function = watch.surround(self.function, self)
        if step is not None and not isinstance(plan, Observed):
            self.handler = partial(_watched, self.handler)

    def member(self, plan: r.Plan, index: int | None, repeats: bool) -> Site:
        if step := self.step:
            step = step._entry_for(plan) if index is None else step._members[index]
        return ObservedSite(plan, step, self.watch, self, index, repeats)

    def code_around(
        self, bind: Callable[[object], str], into: str, region: str
    ) -> tuple[list[str], list[str]]:
        """What `_watched` does for a row that meets nothing unusual."""
        here, step, clock = bind(self), bind(self.step), bind(perf_counter)
        began = f"{here}_began"
        before = [f"{bind(self.watch)}.calling = {here}"] * self.plan.is_step
        return [*before, f"{began} = {clock}()"], [
            f"except BaseException as error: {here}.account({began}, None, error, {region}); raise",
            f"if type({into}) not in PLAIN and iterators({into}):",
            f"    {into} = {here}.account({began}, {into}, None, {region})",
            "else:",
            f"    {step}._seconds += {clock}() - {began}",
            f"    {step}._starts += 1; {step}.status = 'ok'",
        ]

    def account(
        self, began: float, result: Any, error: BaseException | None, region: Region
    ) -> Any:
        """For generated code that has ended with an error or an iterator."""
        cast(Step, self.step)._seconds += perf_counter() - began
        job = Outcome(result, error).replayed()
        return blocking.drive(_watched(lambda *_: job, self, None, region)).value

    def emit(self, event: str, region: Region, *details: object) -> None:
        if event in ("retrying", "recovered", "rejected"):
            for observer in self.watch.observers:
                tell(observer, event, self.step, *details)
        elif event == "inlined" and self.step is not None:
            self.step.status = "ok"
        super().emit(event, region, *details)


def step_of(site: object) -> Step | None:
    return site.step if isinstance(site, ObservedSite) else None


def watch_of(site: object) -> Watch | None:
    return site.watch if isinstance(site, ObservedSite) else None


def _watched(handler: Handler, site: ObservedSite, value: Any, region: Region) -> Job:
    """Run `handler`, and account for it in the site's step."""
    step, watch = cast(Step, site.step), site.watch
    visit = Execution(site, region.run)
    if step._has_own_time:
        region = Region(region).provide(visit.host)
        if step.kind == "sink":
            region.provide(visit)
        if site.plan.takes_input:
            value = watch.receive(value, visit.host)
    began = perf_counter()
    try:
        result = yield from handler(site, value, region)
    except BaseException as error:
        visit.add_own_time(began)
        visit.release(error)
        raise
    visit.add_own_time(began)
    new = {}
    for lazy in one_shot.iterators(result):
        if one_shot.is_blocking(lazy):
            if lazy not in watch.meters:
                new[id(lazy)] = watch.measure(lazy, step)
            watch.meters[new.get(id(lazy), lazy)].hold(visit)
        elif one_shot.is_lazy(lazy) and step._has_own_time:
            # Async, so its meter is put on only if a stream step reads it.
            watch.meters.setdefault(lazy, _Meter(step))
    visit.release(None)
    return one_shot.substitute(result, new)


class Host(Extension):
    """Provided to a step, so that the pipelines which it runs are counted under it."""

    def __init__(self, site: Site) -> None:
        self.site = cast(ObservedSite, site)
        self.inputs: list[_Meter] = []

    def around(self, proceed: Handler, site: Site, value: Any, region: Region) -> Job:
        if site.parent is None and not isinstance(site, ObservedSite):
            host = self.innermost()
            calling = host.site.watch.calling
            if calling and host.site.plan.functions and host.site in calling.lineage():
                host = calling.once(Host)
            site = host._site_for(site.plan)
        return proceed(site, value, region)

    def needs_handlers(self, plan: r.Plan) -> bool:
        return False

    def _site_for(self, plan: r.Plan) -> Site:
        # Kept, since a step may run the same pipeline for every row.
        known: tuple[r.Plan, Site] | None = self.site.prepared.get(Host._site_for)
        if known is None or known[0] is not plan:
            step = cast(Step, self.site.step)._entry_for(plan)
            # With retries it is counted apart, so that only last attempts add up.
            has_retry = any(isinstance(each, r.Retry) for each in walk(plan))
            whole = Observed((plan,), None, ()) if has_retry else plan
            known = plan, ObservedSite(whole, step, Watch(self.site.watch.observers, None))
            self.site.prepared[Host._site_for] = known
        return known[1]

    def innermost(self) -> Host:
        """The step whose code is running: this one, or an earlier one whose rows it is pulling."""
        for meter in self.inputs:
            if host := meter.pulled_host():
                return host.innermost()
        return self


class Execution:
    """One execution of a step. It lasts until the step has returned and its streams have ended."""

    def __init__(self, site: ObservedSite, run: Run) -> None:
        self.site, self.run = site, run
        self.step = step = cast(Step, site.step)
        self.host = Host(site)
        self.holds = 1
        self._error: BaseException | None = None
        self._began = perf_counter()
        step._starts += 1
        self._number = step._starts
        if not step.repeats and step._starts > 1:
            step._start_again()
        self.rows_before = step.rows_in
        if not step.repeats or step.status == "not run":
            step.status = "running"
        self._announce("started")

    def add_own_time(self, began: float) -> None:
        if self.step._has_own_time:
            self.step._seconds += perf_counter() - began

    def release(self, error: BaseException | None) -> None:
        if self._error is None or isinstance(error, Exception):
            self._error = error
        self.holds -= 1
        if self.holds:
            return
        step = self.step
        if not step._has_own_time:
            step._seconds += perf_counter() - self._began
        status = self._judge(self._error)
        self._error = None
        # One good item makes a repeated step "ok"; an abandoned attempt says nothing of a later.
        if step.status != "ok" if step.repeats else self._number == step._starts:
            step.status = status
        self._announce("finished")

    def _judge(self, error: BaseException | None) -> Status:
        if error is None:
            return "ok"
        if not isinstance(error, Exception) or isinstance(error, StreamAborted):
            return "stopped"
        lineage = list(notes.blame(error, self.site, self.run).lineage())
        if self.site not in lineage:
            return "stopped"
        for inner in lineage[: lineage.index(self.site)] if not self.step.repeats else ():
            if step := step_of(inner):
                step.status = "failed"
        self.step.error = shown = notes.original(error)
        self.step.error_type, self.step.error_line = type(shown).__name__, notes.source_line(shown)
        return "failed"

    def _announce(self, event: str) -> None:
        if not self.step.repeats:
            for observer in self.site.watch.observers:
                tell(observer, event, self.step)


class _Meter:
    """Sits on one stream. The time of each pull is the producer's, and not the consumer's."""

    def __init__(self, producer: Step) -> None:
        self.producer = producer
        self.consumer = _NOBODY
        self._visits: list[Execution] = []
        self._generator: Callable[[], Any] = lambda: None

    def pulled_host(self) -> Host | None:
        is_pulled = getattr(self._generator(), "gi_running", False)
        return next((visit.host for visit in self._visits[:1] if is_pulled), None)

    def hold(self, visit: Execution) -> None:
        visit.holds += 1
        self._visits.append(visit)

    def end(self, error: BaseException | None) -> None:
        visits, self._visits = self._visits, []
        for visit in visits:
            visit.release(error)

    def around(self, source: Iterator[Any]) -> Iterator[Any]:
        self.producer._writes = True
        next(rows := self._rows(source))
        self._generator = ref(rows)
        return rows

    def _rows(self, source: Iterator[Any]) -> Iterator[Any]:
        producer, clock = self.producer, perf_counter
        began = None
        try:
            yield None  # Taken at once, so that a stream which is never read ends too.
            began = clock()
            for row in source:
                spent = clock() - began
                consumer = self.consumer
                producer._seconds += spent
                consumer._seconds -= spent
                count = len(row) if type(row) is Block else 1
                producer.rows_out += count
                consumer.rows_in += count
                began = None
                yield row
                began = clock()
        except BaseException as error:
            self._finish(began, error)
            raise
        self._finish(began, None)

    def _finish(self, began: float | None, error: BaseException | None) -> None:
        if began is not None:
            spent = perf_counter() - began
            self.producer._seconds += spent
            self.consumer._seconds -= spent
        self.end(error)


# Takes the counts at an end of a stream where there is no step, or none that is timed by its pulls.
_NOBODY = Step(r.Constant((), None, None), None, "")


class Watch:
    """The observers of one run, and the meters on its streams."""

    def __init__(self, observers: Sequence[Observer], outer: Watch | None) -> None:
        self.observers: tuple[Observer, ...] = (*(outer.observers if outer else ()), *observers)
        self.meters: WeakKeyDictionary[Any, _Meter] = outer.meters if outer else WeakKeyDictionary()
        self.open_meters: WeakSet[_Meter] = WeakSet()
        self.calling: ObservedSite | None = None  # Generated code enters no region to say so.

    def measure(self, lazy: Any, producer: Step | None) -> Any:
        """`lazy` with a meter on it."""
        rows: Any
        meter = _Meter(producer if producer and producer._has_own_time else _NOBODY)
        if isinstance(lazy, one_shot.Lazy) and lazy.intercept(meter.around):
            rows = lazy
        else:
            rows = meter.around(lazy)
            wrapped_by[rows] = ref(lazy)
        self.meters[rows] = meter
        self.open_meters.add(meter)
        return rows

    def receive(self, value: Any, host: Host) -> Any:
        """Note that this step has been handed `value`, and so is the one that will read it."""
        step = cast(Step, host.site.step)
        for lazy in one_shot.iterators(value):
            if one_shot.is_lazy(lazy) and (meter := self.meters.get(lazy)):
                meter.consumer, step._reads = step, True
                host.inputs.append(meter)
        if step.kind == "sink" and not host.inputs:
            if isinstance(value, Sized):
                step.rows_in, step._reads = step.rows_in + len(value), True
            elif isinstance(value, Iterator) and one_shot.usage(type(value)) != "handle":
                step._reads = True
                return _counted(value, step)
        return value

    def count_input(self, source: Any, rows: Iterator[Any], site: Site) -> Iterator[Any]:
        """Count what a stream step reads, where no earlier step has put a meter on it."""
        meter = self.meters.get(source) if one_shot.is_lazy(source) else None
        if meter is not None and one_shot.is_async(source):
            return meter.around(rows)
        if (step := step_of(site)) is None or meter is not None:
            return rows
        step._reads = True
        if isinstance(source, Sized) and (size := len(source)) and not step.repeats:
            total = step.rows_in + size
            step._share = lambda: step.rows_in / total
        return _counted(rows, step)

    def surround(self, function: Callable[..., Any], site: Site) -> Callable[..., Any]:
        """`function`, called inside the contexts that observers ask for."""
        asking = [each for each in self.observers if type(each).around is not Observer.around]
        step = next(filter(None, map(step_of, site.lineage())), None)
        if not asking or step is None:
            return function

        async def awaited(coroutine: Any) -> Any:
            with _Contexts(asking, step):
                return await coroutine

        def surrounded(*values: Any) -> Any:
            with _Contexts(asking, step):
                result = function(*values)
            return awaited(result) if one_shot.usage(type(result)) in one_shot.AWAITED else result

        return surrounded


def _counted(rows: Iterator[Any], step: Step) -> Iterator[Any]:
    for row in rows:
        step.rows_in += 1
        yield row


class _Contexts:
    """Enters the observers' contexts. It hides the step's error, so that none can swallow it."""

    def __init__(self, observers: Sequence[Observer], step: Step) -> None:
        asked = (tell(observer, "around", step) for observer in observers)
        self._contexts = [context for context in asked if context is not None]

    def __enter__(self) -> None:
        for context in self._contexts:
            tell(context, "__enter__")

    def __exit__(self, *error: object) -> None:
        for context in reversed(self._contexts):
            tell(context, "__exit__", None, None, None)
