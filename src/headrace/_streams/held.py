"""Keeping hold of the generators that steps make, to close them at the right time."""

from __future__ import annotations

from typing import Any

from headrace._core.iterators.closing import aclosed
from headrace._core.iterators.stopping import Demand, close
from headrace._core.plan import one_shot
from headrace._core.runtime.effects import Job
from headrace._core.runtime.extension import Extension
from headrace._core.runtime.region import Region, Run, Within
from headrace._core.site import Site


class Held(Extension):
    """Provided by whoever must see the steps' generators closed before it ends."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.generators: list[Any] = []

    def on_event(self, event: str, site: Site, region: Region, *details: Any) -> None:
        if event == "lazy_result" and region.run is self._run and not site.repeats:
            self.generators += filter(one_shot.is_lazy, one_shot.iterators(*details))

    def closed(self, reason: BaseException | None, region: Region) -> Job:
        """Close the latest first. One that fails to close does not keep the others open."""
        if not self.generators:
            return
        generator, region = self.generators.pop(), region.unstoppable().provide(Demand(reason))
        try:
            if one_shot.is_async(generator):
                yield from aclosed(generator, region)
            elif not getattr(generator, "gi_running", False):
                with Within(region):
                    close(generator, reason)
        finally:
            yield from self.closed(reason, region)
