"""The handler for `with_rate`."""

from __future__ import annotations

from typing import Any

from headrace._core.plan import records as r
from headrace._core.rules import notes, refusals
from headrace._core.runtime.effects import Job
from headrace._core.runtime.pacing import Pace, turn
from headrace._core.runtime.region import Region
from headrace._core.site import Site, handles
from headrace._values import checks


@handles(r.Limited)
def limited(site: Site[r.Limited], value: Any, region: Region) -> Job:
    limit, (body,) = site.plan.rate, site.children
    for result in saved(value) if (saved := body.saved_results(region)) else ():
        return result
    cost = 1.0
    if site.plan.cost is not None:
        with notes.Blaming(site, region.run, value):
            refusals.refuse_sharing(value, "cost= and its step")
            cost = checks.number("what cost= gives", site.plan.cost(value), least=0)
    yield from turn(limit, region, cost)
    inside = Region(region).provide(Pace(limit, region.find(Pace), cost))
    return (yield from body.execute(value, inside))
