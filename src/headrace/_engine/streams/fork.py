"""The handler for `fork`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from headrace._engine import groups, guards, notes
from headrace._engine.runtime.effects import Job, Outcome, off_loop
from headrace._engine.runtime.region import Region, ambient
from headrace._engine.streams.feed import Feed
from headrace._engine.streams.flow import Flow

if TYPE_CHECKING:
    from headrace._engine.site import Site


def fork(site: Site, value: Any, region: Region) -> Job:
    return guards.in_scope(partial(_share, site, value), site, region)


def _share(site: Site, source: Any, region: Region) -> Job:
    yield from off_loop(region)
    feed = Feed(site.children, region, "a branch of fork")
    outer = ambient.set(region)
    try:
        # The source is closed before the branches hear of the end, since closing can fail.
        with Flow(site, region, [source]) as flow:
            feed.start()
            feed.pump(flow.open(source))
            if feed.failure is not None:
                flow.end(feed.failure)
    except Exception as error:
        notes.blame(error, site, region.run, reading=True)
        outcomes = [Outcome(None, error), *feed.finish(error)]
    except BaseException as error:
        feed.finish(error)
        raise
    else:
        outcomes = feed.finish(None)
    finally:
        ambient.reset(outer)
    return tuple(groups.values(outcomes))
