"""Setting bad rows aside, and deciding when there have been too many."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from headrace._engine import commit, notes
from headrace._engine.observe.observer import report
from headrace._engine.runtime.region import OUTSIDE
from headrace._engine.streams.feed import Feed
from headrace._engine.streams.flow import Flow
from headrace._plan import records as r
from headrace._plan import text
from headrace._values.errors import TooManyRejects, WiringError
from headrace._values.rejected import Rejected

if TYPE_CHECKING:
    from headrace._engine.site import Site


class Rejects:
    """The rejects sink of one step. Whoever runs the step counts its rows in `seen`."""

    def __init__(self, site: Site, flow: Flow) -> None:
        plan = cast(r.Rejecting, site.plan)
        self.seen = self._count = 0
        self._site, self._region, self._limit = site, flow.region, plan.max_rejects
        self._name = plan.label or text.subject(plan.parts[0] if plan.functions else plan)
        self._first: Rejected | None = None
        # Held back in a scope of its own, since its fate differs from the main output's.
        self._scope = commit.Scope()
        self._inside = flow.region.child(scope=self._scope)
        self._feed = Feed(site.children[-1:], self._inside, "the rejects sink")
        flow.at_end(self._finish)
        flow.region.run.rejects_open.add(self)
        self._feed.start()

    def add(self, item: Any, position: int, errors: tuple[Any, ...]) -> None:
        row = Rejected(item, position, self._name, errors)
        self._first = self._first or row
        self._count += 1
        if self._site.step is not None:
            self._site.step.rejected += 1
        report(self._site, "rejected", row)
        self._feed.pump(iter((row,)))
        if self._feed.failure is not None:
            raise self._feed.failure
        if isinstance(self._limit, int) and self._count > self._limit:
            raise self._too_many(f"more than max_rejects={self._limit}")

    def _finish(self, reason: BaseException | None) -> None:
        self._region.run.rejects_open.discard(self)
        keep = reason is None or commit.too_many_rejects(reason)
        try:
            (outcome,) = self._feed.finish(None if keep else reason)
            if keep:
                outcome.unwrap()
                self._refuse_unread()
                self._refuse_overwriting()
        except BaseException as error:
            reason, keep = error, False
            raise
        finally:
            self._scope.is_open = False
            outputs = self._scope.take(self._inside)
            if not keep and reason is not None:
                commit.discard_all(outputs, reason)
        if keep:
            kept = [each.__replace__(region=self._region, holds_rejects=True) for each in outputs]
            with notes.Blaming(self._site.children[-1], self._region.run):
                commit.submit(kept, self._region)
        if reason is None and self._count:
            if self._count == self.seen:
                raise self._too_many("which is every row")
            if isinstance(self._limit, float) and self._count / self.seen > self._limit:
                raise self._too_many(f"more than max_rejects={self._limit}")

    def _refuse_unread(self) -> None:
        if self._count and not self._feed.was_read:
            with notes.Blaming(self._site.children[-1], self._region.run):
                raise WiringError(
                    "the rejects sink returned without reading its rows. It is called once, with "
                    "all of them: for a list, pass its `extend`, not its `append`."
                )

    def _refuse_overwriting(self) -> None:
        runs = [outer.run for outer in self._region.lineage() if outer.run is not OUTSIDE.run]
        written = runs[-1].rejects_written
        for output in self._scope.outputs:
            if output.name is None or output.appends:
                continue
            earlier = written.get(output.name)
            if earlier is not None and not any(outer.failed for outer in earlier.lineage()):
                with notes.Blaming(self._site.children[-1], self._region.run):
                    raise WiringError(
                        f"{output.name} already holds rejects of this run, which these would "
                        "replace. Give each step, and each file that it reads, a rejects file of "
                        "its own, or append to a table."
                    )
            written[output.name] = self._region

    def _too_many(self, why: str) -> TooManyRejects:
        assert self._first is not None
        reasons = "; ".join(
            f"{type(e).__name__}: {e}" if isinstance(e, Exception) else str(e)
            for e in self._first.errors
        )
        error = TooManyRejects(
            f"{self._name!r} rejected {self._count} of {self.seen} rows, {why}. "
            f"The first was item {self._first.position}: {reasons}"
        )
        notes.blame(error, self._site, self._region.run)
        return error
