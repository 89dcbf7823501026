"""The handlers for `resumable` and `checkpoint`. What needs SQLite is imported on first use."""

from __future__ import annotations

from contextlib import nullcontext, suppress
from functools import partial
from threading import RLock
from typing import TYPE_CHECKING, Any, cast

from headrace._core.plan import text
from headrace._core.rules import notes, refusals
from headrace._core.rules.cleanup import contained
from headrace._core.runtime.effects import Job, off_loop
from headrace._core.runtime.region import OUTSIDE, Region
from headrace._core.site import Site, handles
from headrace._observing.watch import step_of
from headrace._publishing import commit, receipts
from headrace._publishing.atomic import in_scope
from headrace._resuming import recording
from headrace._resuming.keys import CanonicalRepr
from headrace._resuming.recording import Recording
from headrace._resuming.records import Checkpoint, Preview, Resumable, inside_scope, sink_inside
from headrace._resuming.reuse import Resuming, RowByRow, journal_for
from headrace._values.errors import UsageError, WiringError

if TYPE_CHECKING:
    from headrace._resuming.session import Session


class Relay:
    """Stands in for the journal in another process, for one item of the checkpoint at `site`."""

    def __init__(self, site: Site | None) -> None:
        self.site, self.recording = site, Recording(None)
        self.made: list[object] = []


@handles(Resumable, Preview)
def resumable(site: Site[Resumable], value: Any, region: Region) -> Job:
    yield from off_loop(region)
    with notes.Blaming(site, region.run):
        if region.find(commit.Scope):
            raise inside_scope()
        journal = _OpenJournal(own := Region(region))
        inside = Region(own)
        # Without a journal that it can use, a preview works its few rows out.
        with suppress(UsageError) if isinstance(site.plan, Preview) else nullcontext():
            inside.provide(journal.open(site.plan))
    result = yield from contained(in_scope(partial(_whole, site, value), site, inside), own)
    yield from off_loop(region)
    journal.close(None)
    return result


class _OpenJournal:
    """Closed by the first region around it to fail, since a timeout may leave us inside a call.

    Any other that fails meanwhile waits for that, so no run returns with its journal still locked.
    """

    def __init__(self, region: Region) -> None:
        self._region, self._lock = region, RLock()
        self._inside: Resuming | None = None
        for each in region.lineage():
            each.on_exit(self._on_exit)

    def open(self, plan: Resumable) -> Resuming:
        from headrace._resuming.session import Session

        with self._lock:
            try:
                self._region.token.check()
                self._inside = Resuming(Session(plan))
            except BaseException as error:
                self.close(error)
                raise
            return self._inside

    def _on_exit(self, error: BaseException | None) -> None:
        if error is not None:
            self.close(error)

    def close(self, error: BaseException | None) -> None:
        with self._lock:
            inside, self._inside = self._inside, None
            try:
                if inside is not None and error is not None:
                    inside.session.fail(receipts.latest(self._region), error)
                elif inside is not None:
                    inside.session.succeed(has_rejects=inside.has_rejects)
            finally:
                for each in self._region.lineage():
                    each.exits.pop(self._on_exit, None)


def _whole(site: Site, value: Any, region: Region) -> Job:
    result = yield from site.children[0].execute(value, region)
    refusals.refuse_lazy_result(result, "resumable()")
    return result


@handles(Checkpoint)
def checkpoint(site: Site[Checkpoint], value: Any, region: Region) -> Job:
    if resuming := region.find(Resuming):
        return _journalled(journal_for(resuming.session, site), site, value, region)
    if (relay := region.find(Relay)) and region.find(Recording) is relay.recording:
        return _relayed(relay, site, value, region)
    return site.children[0].execute(value, region)


def _journalled(session: Session | RowByRow, site: Site, value: Any, region: Region) -> Job:
    plan, outer = cast(Checkpoint, site.plan), region.find(Recording)
    with notes.Blaming(site, region.run):
        key, spelling, found = session.look_up(plan, value, outer)
        if found:
            if step := step_of(site):
                step.reused += 1
            return found[0]
        result, call = yield from _worked_out(site, value, spelling, region)
        return result if call.fell_back else session.record(plan, key, result, outer, call.inner)


def _relayed(relay: Relay, site: Site[Checkpoint], value: Any, region: Region) -> Job:
    with notes.Blaming(site, region.run):
        if site is not relay.site:
            raise WiringError(
                f"the checkpoint {text.subject(site.plan)!r} is only a part of a step in another "
                "process, where the journal cannot be reached. Put .checkpoint() around the whole "
                "step, or split it: each(paid.checkpoint(), executor=pool) >> each(rest)."
            )
        if site.plan.version is None:
            raise WiringError(
                f"the checkpoint {text.subject(site.plan)!r} runs in another process, whose state "
                "cannot be compared, such as what a pool's initializer has loaded. Say what its "
                'results depend on, as in checkpoint(version=MODEL) or checkpoint(version="1").'
            )
        spelling = recording.spelled(value, site.plan, CanonicalRepr())
        result, call = yield from _worked_out(site, value, spelling, region)
    if not call.fell_back:
        relay.made.append(result)
    return result


def _worked_out(site: Site, value: Any, spelling: str, region: Region) -> Job:
    """Gives the result, and what was noted on the way to it."""
    call = Recording(region.find(Recording))
    inside = Region(region).provide(call).provide(site.once(_scope_that_refuses))
    result = yield from site.children[0].execute(value, inside)
    if not call.fell_back:
        recording.check_call(site.plan, value, spelling, result)
    return result, call


def _scope_that_refuses(site: Site) -> commit.Scope:
    return commit.Scope(OUTSIDE, refusal=sink_inside(text.subject(site.plan)))
