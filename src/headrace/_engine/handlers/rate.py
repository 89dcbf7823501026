"""The handler for `with_rate`."""

from __future__ import annotations

from typing import Any

from headrace._engine.handlers.reuse import reused
from headrace._engine.runtime.effects import Job
from headrace._engine.runtime.pacing import Pace, turn
from headrace._engine.runtime.region import Region
from headrace._engine.site import Site, handles
from headrace._plan import records as r


@handles(r.Limited)
def limited(site: Site[r.Limited], value: Any, region: Region) -> Job:
    limit = site.plan.rate
    for result in reused(site.children[0], value, region) if region.provided else ():
        return result
    yield from turn(limit, region)
    inside = Region(region).provide(Pace(limit, region.find(Pace)))
    return (yield from site.children[0].execute(value, inside))
