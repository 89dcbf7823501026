"""The handler for `observed`, and so for a trace."""

from __future__ import annotations

from typing import Any

from headrace._engine.observe.observer import Observer
from headrace._engine.observe.step import Step
from headrace._engine.observe.watch import Watch
from headrace._engine.rules.cleanup import contained
from headrace._engine.rules.ledger import Ledger, note_receipts
from headrace._engine.runtime.effects import Job
from headrace._engine.runtime.region import Region
from headrace._engine.site import Site, handles
from headrace._plan import records as r


@handles(r.Observed)
def observed(site: Site[r.Observed], value: Any, region: Region) -> Job:
    plan, step, outer = site.plan, site.step, site.watch
    observers = plan.observers
    if step is None:
        step = Step(plan, None, site.path())
    elif step.repeats and not site.repeats:
        # Run by a step of another trace, which adds up its runs. These observers want just this.
        observers, outer = (*observers, _AddsTo(step)), None
        step = Step(plan, None, site.path())
    watch = Watch(observers, outer)
    body, inside = site.adopt(plan.parts[0], step, watch), Ledger(region)
    try:
        return (yield from contained(body.execute(value, inside), inside))
    except BaseException as error:
        if site.parent is None and site.step is None:  # So that whoever reports the run can say.
            note_receipts(error, inside.receipts)
        # The traceback keeps these streams alive, and their steps would seem to be running.
        for meter in list(watch.open_meters):
            meter.end(GeneratorExit())
        raise


class _AddsTo(Observer):
    def __init__(self, total: Step) -> None:
        self._total = total

    def finished(self, step: Step) -> None:
        if step.parent is None:
            self._total._absorb(step._tally())
