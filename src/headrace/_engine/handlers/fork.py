"""The handler for `fork`."""

from __future__ import annotations

from functools import partial
from typing import Any

from headrace._engine.handlers import groups, items
from headrace._engine.handlers.broadcast import Broadcast
from headrace._engine.handlers.scope import in_scope
from headrace._engine.rules import notes, refusals
from headrace._engine.rules.open_stream import OpenStream
from headrace._engine.runtime.effects import Job, Outcome, off_loop
from headrace._engine.runtime.region import Region, Within
from headrace._engine.site import Site, handles
from headrace._plan import records as r


@handles(r.Fork)
def fork(site: Site, value: Any, region: Region) -> Job:
    return in_scope(partial(_share, site, value), site, region)


def _share(site: Site, source: Any, region: Region) -> Job:
    if not any(branch.takes_input for branch in site.plan.parts):
        refusals.refuse_dropping(source, "no branch of this fork takes input")
    yield from off_loop(region)
    branches = Broadcast(site.children, region, "a branch of fork")
    reading = Region(region).provide(branches.demand)
    try:
        # The source is closed before the branches hear of the end, since closing can fail.
        with Within(reading), OpenStream(site, reading, [source]) as opened:
            branches.start()
            branches.pump(items.rows_of(source, site, opened))
            if branches.failure is not None:
                opened.end(branches.failure)
    except Exception as error:
        notes.blame(error, site, region.run, reading=True)
        outcomes = [Outcome(None, error), *branches.finish(error)]
    except BaseException as error:
        branches.finish(error)
        raise
    else:
        outcomes = branches.finish(None)
    return tuple(groups.values(outcomes))
