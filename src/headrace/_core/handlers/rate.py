"""The handler for `with_rate`."""

from __future__ import annotations

from typing import Any

from headrace._core.plan import records as r
from headrace._core.runtime.effects import Job
from headrace._core.runtime.pacing import Pace, turn
from headrace._core.runtime.region import Region
from headrace._core.site import Site, handles


@handles(r.Limited)
def limited(site: Site[r.Limited], value: Any, region: Region) -> Job:
    limit, (body,) = site.plan.rate, site.children
    for result in saved(value) if (saved := body.saved_results(region)) else ():
        return result
    yield from turn(limit, region)
    inside = Region(region).provide(Pace(limit, region.find(Pace)))
    return (yield from body.execute(value, inside))
