"""What a `resumable` provides to the steps inside it: the journal, and early lookups there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

from headrace._core.plan import records as r
from headrace._core.rules import notes
from headrace._core.runtime.effects import Outcome
from headrace._core.runtime.extension import Extension
from headrace._core.runtime.region import Region
from headrace._core.site import Site
from headrace._observing.watch import step_of
from headrace._resuming.keys import CanonicalRepr
from headrace._resuming.recording import Recording, spelled
from headrace._resuming.records import Checkpoint
from headrace._values.checks import is_list_like

if TYPE_CHECKING:
    from headrace._resuming.session import Session

_PASSING_ON = r.Retry | r.Timeout | r.Limited | r.OnLoop | r.Recover


class Resuming(Extension):
    has_rejects = False

    def __init__(self, session: Session) -> None:
        self.session = session

    def on_event(self, event: str, site: Site, region: Region, *details: Any) -> None:
        if event == "rejected":
            self.has_rejects = True
        elif event == "appending" and not self.session.journal.appending:
            self.session.journal.mark_appending(True)

    def saved_results(self, site: Site, region: Region) -> Callable[[Any], list[Any]] | None:
        if (early := Early.of(site, region)) is None or not self.session.journal.on_offer():
            return None
        return lambda value: early.look_up(value, region)[1]


def whole_checkpoint(site: Site) -> Site | None:
    """The checkpoint that is all of this step, but for wrappers that pass its result on."""
    while isinstance(site.plan, _PASSING_ON):
        site = site.children[0]
    return site if isinstance(site.plan, Checkpoint) else None


def journal_for(session: Session, point: Site) -> Session | RowByRow:
    return RowByRow(session) if point.once(_takes_batches) else session


def _takes_batches(point: Site) -> bool:
    site = point
    while (parent := site.parent) and not site.index and isinstance(parent.plan, _PASSING_ON):
        site = parent
    return parent is not None and not site.index and parent.plan.takes_batches


class RowByRow:
    """A session for the step of an `each_batch`, whose rows may be grouped otherwise next time.

    Rows are looked up singly before they are grouped, so a longer list holds none that is saved.
    """

    def __init__(self, session: Session) -> None:
        self._session = session

    def look_up(
        self, plan: Checkpoint, rows: Any, outer: Recording | None
    ) -> tuple[Any, str, list[Any]]:
        found = [self._session.look_up(plan, row, outer) for row in rows]
        results = [saved[0] for _, _, saved in found if saved]
        if len(results) == len(rows):
            return None, "", [results]
        return [key for key, _, _ in found], spelled(rows, plan, CanonicalRepr()), []

    def record(
        self,
        plan: Checkpoint,
        keys: Any,
        results: Any,
        outer: Recording | None,
        inner: Sequence[int] = (),
    ) -> Any:
        if not is_list_like(results) or len(results) != len(keys):
            return results  # Which `each_batch` refuses.
        pairs = zip(keys, results, strict=True)
        return [self._session.record(plan, key, result, outer, inner) for key, result in pairs]


class Early:
    """Looks up a step that is one checkpoint, so that a result waits for no rate or worker."""

    def __init__(self, session: Session, site: Site, point: Site, outer: Recording | None) -> None:
        self._site, self._point, self._outer = site, point, outer
        self._session = journal_for(session, point)
        self._plan = cast(Checkpoint, point.plan)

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
        if found and (point := step_of(self._point)):
            point.reused += 1
            for site in self._point.lineage():
                if step := step_of(site):
                    step._starts, step.status = step._starts + 1, "ok"
                if site is self._site:
                    break
        return key, found

    def record(self, key: bytes, result: object) -> Any:
        return self._session.record(self._plan, key, result, self._outer)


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
