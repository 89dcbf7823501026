"""Looking a checkpoint's result up early, so that it waits for no rate limit and no executor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from headrace._engine.handlers.resume import Resuming
from headrace._engine.rules import notes
from headrace._engine.rules.recording import Recording
from headrace._engine.runtime.effects import Outcome
from headrace._engine.runtime.region import Region
from headrace._engine.site import Site
from headrace._plan import records as r
from headrace._values.rate import RateLimit

if TYPE_CHECKING:
    from headrace._engine.rules.session import Session

_PASSING_ON = r.Retry | r.Timeout | r.Limited | r.OnLoop | r.Recover


def whole_checkpoint(site: Site) -> Site | None:
    """The checkpoint that is all of this step, but for wrappers that pass its result on."""
    while isinstance(site.plan, _PASSING_ON):
        site = site.children[0]
    return site if isinstance(site.plan, r.Checkpoint) else None


class Early:
    """The lookups for a step that is one checkpoint."""

    def __init__(self, session: Session, site: Site, point: Site, outer: Recording | None) -> None:
        self._session, self._site, self._point, self._outer = session, site, point, outer
        self._plan = cast(r.Checkpoint, point.plan)
        self.has_results = session.journal.on_offer() > 0

    @classmethod
    def of(cls, site: Site, region: Region) -> Early | None:
        resuming = region.find(Resuming)
        point = resuming and site.once(whole_checkpoint)
        if not (resuming and point):
            return None
        return cls(resuming.session, site, point, region.find(Recording))

    def look_up(self, value: object, region: Region) -> tuple[bytes, list[Any]]:
        """The key, and a list of the result if there is one. The step is then counted as run."""
        try:
            key, _, found = self._session.look_up(self._plan, value, self._outer)
        except Exception as error:
            notes.blame(error, self._point, region.run)
            raise
        if found and self._point.step is not None:
            self._point.step.reused += 1
            for site in self._point.lineage():
                assert site.step is not None
                site.step._starts, site.step.status = site.step._starts + 1, "ok"
                if site is self._site:
                    break
        return key, found

    def record(self, key: bytes, result: object) -> Any:
        return self._session.record(self._plan, key, result, self._outer)


def reused(site: Site, value: object, region: Region) -> list[Any]:
    """A list of the step's result, if it is one checkpoint and the journal has that."""
    early = Early.of(site, region)
    return early.look_up(value, region)[1] if early and early.has_results else []


class Toll(NamedTuple):
    """The rate of an `each`, for which only those items of `site` wait that are not reused."""

    site: Site
    limit: RateLimit


class Chunk:
    """The items of one task for an executor, of which only the `missing` are sent."""

    def __init__(self, early: Early, values: Sequence[object], region: Region) -> None:
        self._early = early
        self._items = [early.look_up(value, region) for value in values]
        pairs = zip(values, self._items, strict=True)
        self.missing = [value for value, (_, found) in pairs if not found]

    def merged(self, outcomes: Sequence[Outcome], to_record: Sequence[bool] = ()) -> list[Outcome]:
        """The outcome of every item, up to the last that was tried."""
        merged, tried = [], enumerate(outcomes)
        for key, found in self._items:
            if found:
                merged.append(Outcome(found[0]))
                continue
            index, outcome = next(tried, (0, None))
            if outcome is None:
                break
            if to_record and to_record[index] and outcome.error is None:
                outcome = Outcome(self._early.record(key, outcome.value))
            merged.append(outcome)
        return merged
