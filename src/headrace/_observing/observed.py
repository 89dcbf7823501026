"""`observed`, on which a trace is built."""

from __future__ import annotations

from typing import Any

from headrace._core.plan.record import Plan
from headrace._core.rules import notes
from headrace._core.rules.cleanup import contained
from headrace._core.runtime.effects import Job
from headrace._core.runtime.region import Region
from headrace._core.site import Site, handles
from headrace._observing.observer import Observer, tell
from headrace._observing.step import Step
from headrace._observing.watch import Observed, ObservedSite, Watch, step_of, watch_of


def observed(plan: Plan, observers: tuple[Observer, ...]) -> Plan:
    for observer in observers:
        if not isinstance(observer, Observer):
            raise TypeError(f"observed takes instances of Observer, not {observer!r}")
    return Observed((plan,), None, observers)


@handles(Observed)
def _run(site: Site[Observed], value: Any, region: Region) -> Job:
    plan, step, outer = site.plan, step_of(site), watch_of(site)
    observers = plan.observers
    if step is None:
        step = Step(plan, None, site.path())
    elif step.repeats and not site.repeats:
        # Run by a step of another trace, which adds up its runs. These observers want just this.
        observers, outer = (*observers, _AddsTo(step, outer)), None
        step = Step(plan, None, site.path())
    watch = Watch(observers, outer)
    body = ObservedSite(plan.parts[0], step, watch, site, None, site.repeats)
    inside = Region(region)
    try:
        return (yield from contained(body.execute(value, inside), inside))
    except BaseException as error:
        # The outermost run notes what it has published, for whoever reports the failure.
        if site.parent is None and step_of(site) is None:
            notes.note_progress(error, inside)
        # The traceback keeps these streams alive, and their steps would seem to be running.
        for meter in list(watch.open_meters):
            meter.end(GeneratorExit())
        raise


class _AddsTo(Observer):
    def __init__(self, total: Step, outer: Watch | None) -> None:
        self._total, self._observers = total, outer.observers if outer else ()

    def retrying(self, step: Step, error: Exception, delay: float) -> None:
        for observer in self._observers:
            tell(observer, "retrying", step, error, delay)

    def finished(self, step: Step) -> None:
        if step.parent is None:
            self._total._absorb(step._tally())
