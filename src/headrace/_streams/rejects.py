"""Setting bad rows aside, and deciding when there have been too many."""

from __future__ import annotations

from functools import partial
from typing import Any, cast

from headrace._core.iterators.stopping import Demand
from headrace._core.plan import text
from headrace._core.rules import catching, log, notes
from headrace._core.rules.undo import Cleanup
from headrace._core.runtime.cancel import Cancelled
from headrace._core.runtime.region import OUTSIDE, Region, current
from headrace._core.site import Site
from headrace._observing.watch import step_of
from headrace._publishing import commit, inputs
from headrace._publishing.records import UNSTAGED
from headrace._streams.broadcast import Broadcast
from headrace._streams.open_stream import OpenStream
from headrace._streams.records import Each, Rejecting
from headrace._values.errors import InvalidRow, TooManyRejects, WiringError
from headrace._values.rejected import Rejected

# With no `max_rejects`, more than this looks like an outage or a bug rather than bad rows.
_USUAL_COUNT, _USUAL_SHARE, _LONGEST_STREAK = 10, 0.1, 100


class Rejects:
    """The rejects sink of one step. Whoever runs the step counts its rows in `seen`."""

    def __init__(self, site: Site, opened: OpenStream) -> None:
        plan = cast(Rejecting, site.plan)
        self.seen = self._count = self._streak = self._seen_at_last = 0
        self._site, self._opened, self._limit = site, opened, plan.max_rejects
        self._on = plan.reject_on if isinstance(plan, Each) else Exception
        self._name = plan.label or text.subject(plan.parts[0] if plan.functions else plan)
        self._first: Rejected | None = None
        # Held back in a scope of its own, since its fate differs from the main output's.
        self._scope = commit.Scope(
            Region(opened.home, token=opened.region.token).provide(inputs.OfRejects())
        )
        self._sink = Broadcast(site.children[-1:], self._scope.region, "the rejects sink")
        opened.at_end(self._finish)
        opened.keeps_rejects = True
        opened.end_with_its_region()
        self._sink.start()

    def takes(self, error: Exception) -> bool:
        return catching.matches(may_be_a_rows_fault, error) and catching.matches(self._on, error)

    def add(self, item: Any, position: int, errors: tuple[Any, ...]) -> None:
        self._streak = self._streak + 1 if self.seen == self._seen_at_last + 1 else 1
        self._set_aside(item, position, errors)

    def add_alike(self, item: Any, position: int, error: BaseException) -> None:
        """For a further row of a call that has failed, which counts once towards a streak."""
        self._set_aside(item, position, error.errors if isinstance(error, InvalidRow) else (error,))

    def _set_aside(self, item: Any, position: int, errors: tuple[Any, ...]) -> None:
        self._opened.region.token.check()
        row = Rejected(item, position, self._name, errors)
        self._first = self._first or row
        self._count += 1
        self._seen_at_last = self.seen
        if step := step_of(self._site):
            step.rejected += 1
        if log.is_heard():
            log.logger().info("%r rejected item %d", row.step, row.position)
        self._site.emit("rejected", self._opened.home, row)
        self._sink.pump(iter((row,)))
        if UNSTAGED in self._site.plan.parts[-1].traits:
            self._sink.wait_until_read()  # No later row is to be acted on before this one is safe.
        if self._sink.failure is not None:
            raise self._sink.failure
        if isinstance(self._limit, int) and self._count > self._limit:
            raise self._too_many(f"more than max_rejects={self._limit}")
        if self._limit is None and self._streak >= _LONGEST_STREAK:
            raise self._too_many(f"the last {self._streak} in a row", "a count or a share", row)

    def _finish(self, reason: BaseException | None) -> None:
        reader = self._opened.region
        is_abandoned = reason is None and reader.token.cancelled
        reason = Cancelled() if is_abandoned else reason
        keep = reason is None or commit.too_many_rejects(reason)
        try:
            (outcome,) = self._sink.finish(None if keep else reason)
            if keep:
                outcome.unwrap()
                self._refuse_unread()
        except BaseException as error:
            commit.discard_all(self._scope.close(), error)
            raise
        if keep:
            self._submit(self._scope.close())
        elif reason is not None:
            commit.discard_all(self._scope.close(), reason)
        if is_abandoned:
            raise Cancelled
        if reason is None and self._count:
            self._judge_share()

    def _submit(self, outputs: list[commit.Output]) -> None:
        """Give the outputs to the scope of the stream's reader or, if that has ended, its maker."""
        region = self._opened.region
        if (scope := region.find(commit.Scope)) and not scope.is_open:
            region = self._opened.home
        with notes.Blaming(self._site.children[-1], region.run):
            try:
                _refuse_overwriting(outputs, region, self._opened.home)
            except WiringError as error:
                commit.discard_all(outputs, error)
                raise
            if outputs:
                commit.submit([each.__replace__(holds_rejects=True) for each in outputs], region)

    def _judge_share(self) -> None:
        demand, limit = current().find(Demand), self._limit
        if self._opened.is_cut_short and demand is not None and demand.unwanted.is_set:
            return  # Some of these rows were never asked for, and we cannot know which.
        if isinstance(limit, float) and limit == 1:
            return
        if self._count == self.seen:
            error = self._too_many("which is every row", "1.0")
            if not isinstance(limit, int):
                raise error
            # A stated count is believed, as on a quiet night, but no sink may be emptied for it.
            notes.forget(error, self._opened.home.run)
            for fact in error, inputs.Empty(self._name):
                inputs.note(fact, self._opened.item_region(), self._opened.home)
        if isinstance(limit, float) and self._count / self.seen > limit:
            raise self._too_many(f"more than max_rejects={limit}")
        if limit is None and self._count > _USUAL_COUNT and self._count / self.seen > _USUAL_SHARE:
            raise self._too_many("more than a tenth", "a count or a share")

    def _refuse_unread(self) -> None:
        if self._count and not self._sink.was_read:
            with notes.Blaming(self._site.children[-1], self._opened.home.run):
                raise WiringError(
                    "the rejects sink returned without reading its rows. It is called once, with "
                    "all of them: for a list, pass its `extend`, not its `append`."
                )

    def _too_many(
        self, why: str, setting: str | None = None, latest: Rejected | None = None
    ) -> TooManyRejects:
        shown = latest or self._first
        assert shown is not None
        reasons = "; ".join(
            f"{type(e).__name__}: {e}" if isinstance(e, Exception) else str(e) for e in shown.errors
        )
        advice = f" If so many can be bad rows, set max_rejects to {setting}." if setting else ""
        error = TooManyRejects(
            f"{self._name!r} rejected {self._count} of {self.seen} rows, {why}.{advice} "
            f"The {'last' if latest else 'first'} was item {shown.position}: {reasons}"
        )
        notes.blame(error, self._site, self._opened.home.run)
        return error


def _refuse_overwriting(outputs: list[commit.Output], region: Region, home: Region) -> None:
    # The reader may be in no run: generated code, or a task that has outlived its step.
    around = [*home.lineage(), *region.lineage()]
    runs = [each for each in around if each.run is not OUTSIDE.run] or around
    written = runs[-1].mark(Rejects, set[str]()) if runs else set()
    for output in outputs:
        if output.name is None or output.appends:
            continue
        if output.name in written:
            raise WiringError(
                f"{output.name} already holds rejects of this run, which these would replace. Give "
                "each step, and each file that it reads, a rejects file of its own, or append to a "
                "table."
            )
        written.add(output.name)
        Cleanup(region, partial(_forget, written, output.name))


def _forget(written: set[str], name: str, error: BaseException) -> None:
    """The attempt that wrote these rejects has failed, so another may write them again."""
    written.discard(name)


def may_be_a_rows_fault(error: Exception) -> bool:
    if isinstance(error, SyntaxError):
        # Parsers of data, such as those of XML, raise subclasses of their own.
        return type(error).__module__ != "builtins"
    return not isinstance(error, NameError | ImportError | MemoryError)
