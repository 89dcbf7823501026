"""Running a plan through its handlers."""

from __future__ import annotations

from functools import partial
from typing import Any

from headrace._engine import handlers as handlers  # Importing them registers them.
from headrace._engine.observe.watch import Host, Watch
from headrace._engine.rules import refusals, runs
from headrace._engine.runtime.effects import Job, Outcome
from headrace._engine.runtime.keeper import Keeper
from headrace._engine.runtime.region import Region, current
from headrace._engine.shortcut.handover import Handover
from headrace._engine.site import Site
from headrace._plan.build import outside_graph
from headrace._plan.records import Observed, Plan, Retry, Using
from headrace._plan.walk import walk


def root(plan: Plan) -> Site:
    if plan.wires:
        raise outside_graph()
    return Site(plan)


def run(site: Site, value: Any) -> Outcome:
    return runs.run_sync(partial(as_seen_from_here(site).execute, value))


async def run_async(
    site: Site, value: Any, rest: Handover | None = None, since: int | None = None
) -> Outcome:
    """With `rest`, it goes on from where generated code has stopped."""
    keeper = Keeper() if site.once(_may_bind_a_thread) else None
    start = partial(_eager, rest or as_seen_from_here(site), value)
    try:
        return await runs.run_async(start, keeper, since)
    finally:
        if keeper is not None:
            keeper.finish()


def _may_bind_a_thread(site: Site) -> bool:
    return any(isinstance(each, Using) and not each.awaits for each in walk(site.plan))


def _eager(site: Site | Handover, value: Any, region: Region) -> Job:
    result = yield from site.execute(value, region)
    refusals.refuse_lazy_result(result, "run_async", allow_async=True)
    return result


def as_seen_from_here(site: Site) -> Site:
    """A run inside a step of an observed run is counted under that step."""
    if (found := current().find(Host)) is None:
        return site
    host = found.innermost().site
    assert isinstance(host, Site)
    assert host.step is not None
    assert host.watch is not None
    # Kept, since a step may run the same pipeline for every row.
    known: tuple[Plan, Site] | None = host.prepared.get(as_seen_from_here)
    if known is None or known[0] is not site.plan:
        step, watch = host.step._entry_for(site.plan), Watch(host.watch.observers, None)
        plan = site.plan
        if any(isinstance(each, Retry) for each in walk(plan)):
            plan = Observed((plan,), None, ())  # Counted apart, so that only last attempts add up.
        known = host.prepared[as_seen_from_here] = site.plan, Site(plan, step=step, watch=watch)
    return known[1]
