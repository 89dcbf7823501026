"""Applying a step to one item of a stream, and what happens when that fails."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from headrace._engine import guards, notes
from headrace._engine.runtime import blocking
from headrace._engine.runtime.effects import Job
from headrace._engine.runtime.region import Region
from headrace._engine.streams.flow import Flow
from headrace._engine.streams.rejects import Rejects
from headrace._plan import records as r
from headrace._plan.nature import nature
from headrace._values.errors import InvalidRow

if TYPE_CHECKING:
    from headrace._engine.site import Site

# Streams within streams take a dozen frames a level, so steps this deep get a stack of their own.
_DEEP = 20


def item_job(site: Site, item: Any, region: Region) -> Job:
    own = region.child()
    return guards.contained(site.execute(item, own), own)


def item_function(site: Site, region: Region) -> Callable[[Any], Any]:
    """What to call for each item. Its results still need `settle`."""
    return site.function if site.function_is_direct else partial(_run_item, site, region)


def _run_item(site: Site, region: Region, item: Any) -> Any:
    if site.plan.depth < _DEEP:
        return blocking.drive(item_job(site, item, region)).unwrap()
    with blocking.Crew.under(region) as crew:
        crew.on_thread(0, item_job(site, item, crew.region), force=True)
        return crew.gather()[0].unwrap()


def settle(site: Site, region: Region, given: Any, result: Any) -> tuple[Any, type | None]:
    """Finish a per-item call's result. Gives also its class, if others like it need nothing."""
    if nature(type(result)) in ("plain", "tuple"):
        return result, type(result)
    while nature(type(result)) == "coroutine":
        result = blocking.wait_for(result, region)
    if result is not given and site.function_is_direct:
        result = notes.remember_generator(result, site, region.run)
    return result, None


def checked_function(site: Site, flow: Flow) -> Callable[[Any, int], Any]:
    """`function(item, position)`, for steps that are not worth a fused loop."""
    function, region = item_function(site, flow.region), flow.region

    def checked(item: Any, position: int) -> Any:
        try:
            return settle(site, region, item, function(item))[0]
        except Exception as error:
            fail(site, region, None, error, item, position)

    return checked


def rejects_of(site: Site, flow: Flow) -> Rejects | None:
    keeps = isinstance(site.plan, r.Rejecting) and site.plan.keeps_rejects
    return Rejects(site, flow) if keeps else None


def fail(
    site: Site, region: Region, rejects: Rejects | None, error: Exception, item: Any, position: int
) -> None:
    """Set the item aside if there is a place for it, and otherwise raise."""
    error = notes.carried(error)
    notes.blame(error, site, region.run)
    notes.at_item(error, position)
    if rejects is None or not guards.is_catchable(error):
        raise error
    notes.forget(error, region.run)
    # Bounded, since the traceback of an exception object that is raised again keeps growing.
    notes.hide_engine(error, most=50)
    rejects.add(item, position, error.errors if isinstance(error, InvalidRow) else (error,))
