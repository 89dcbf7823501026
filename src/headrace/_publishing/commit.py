"""Publishing outputs: at once, or together when a commit scope succeeds."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable
from functools import partial
from itertools import filterfalse
from typing import Any
from weakref import WeakKeyDictionary

from headrace._core.plan import one_shot
from headrace._core.plan import records as r
from headrace._core.rules import notes
from headrace._core.rules.cleanup import contained
from headrace._core.rules.undo import Cleanup
from headrace._core.runtime.cancel import interrupts
from headrace._core.runtime.effects import Job, off_loop
from headrace._core.runtime.extension import Extension
from headrace._core.runtime.region import OUTSIDE, Outlived, Region, Within, current
from headrace._core.site import Handler, Site
from headrace._publishing import receipts
from headrace._publishing.bookmarks import Bookmark, check_bookmarks, note_lost_sink, note_output
from headrace._publishing.receipts import Receipt, Receipts
from headrace._publishing.records import SINK, after_sink
from headrace._publishing.uninterrupted import uninterrupted
from headrace._values.errors import StreamAborted, TooManyRejects, WiringError, failures
from headrace._values.frozen import Frozen

_FIRST, _NORMAL, _LAST = range(3)


class Output(Frozen):
    name: str | None
    publish: Callable[[], object]
    discard: Callable[[], object]
    prepare: Callable[[dict[Any, Any]], object] | None
    appends: bool
    phase: int
    transaction: Hashable
    may_reject: bool = False
    holds_rejects: bool = False
    is_bookmark: bool = False


class Scope(Extension):
    """Outputs that wait to be published together. Once it is closed, it takes no more.

    No step may follow one that has staged an output here, since it would not find it published.
    """

    def __init__(self, outer: Region, *, refusal: str | None = None) -> None:
        self.region = Region(outer).provide(self)
        self._refusal = refusal
        self._process: int | None = os.getpid()
        self._waiting: dict[Output, tuple[Region, Cleanup]] = {}
        self._inside: WeakKeyDictionary[Region, set[Output]] = WeakKeyDictionary()

    @property
    def is_open(self) -> bool:
        return self._process == os.getpid()

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    def count(self, region: Region) -> int:
        """How many outputs, other than rejects, have been staged inside `region` and still wait."""
        return len(self._inside.get(region, ()))

    def around(self, proceed: Handler, site: Site, value: Any, region: Region) -> Job:
        if site.parent and type(site.parent.plan) is r.Graph and site.role():
            return _shared_wire(proceed, site, region)
        if isinstance(site.plan, r.Chain | r.Bind | r.Group):
            region = Region(region)  # To count what its own earlier steps have staged.
        return proceed(site, value, region)

    def needs_handlers(self, plan: r.Plan) -> bool:
        return False

    def on_event(self, event: str, site: Site, region: Region, *details: Any) -> None:
        if event != "follows" or not self.count(region):
            return
        is_next_sink = SINK in site.plan.traits and site.parent and site.parent.plan.kind == "group"
        # The steps that read `each(sink)` are part of it, also if a retry has begun on it.
        if not (is_next_sink or isinstance(details[0], one_shot.Lazy)):
            with notes.Blaming(site, region.run):
                raise after_sink(site.plan)

    def add(self, outputs: list[Output], region: Region) -> None:
        for output in outputs:
            for outer in () if output.holds_rejects else region.lineage():
                self._inside.setdefault(outer, set()).add(output)
            self._waiting[output] = (
                region,
                Cleanup(region, partial(self._roll_back, output, region)),
            )
        # Checked after adding, so that either we, or whoever cancels or closes, will find them.
        try:
            region.token.check()
            if outputs and (self._refusal or not self.is_open):
                raise WiringError(self._refusal or _TOO_LATE)
        except BaseException as error:
            discard_all(self._take(outputs), error)
            raise

    def close(self) -> list[Output]:
        """The outputs, which are now the caller's to publish or discard."""
        self._process = None
        return self._take(list(self._waiting.copy()))

    def _take(self, outputs: list[Output]) -> list[Output]:
        entries = [(output, self._waiting.pop(output, None)) for output in outputs]
        return [output for output, entry in entries if entry and entry[1].withdraw()]

    def _roll_back(self, output: Output, region: Region, error: BaseException) -> None:
        """Discard an output of a failed region, but keep rejects that explain the failure."""
        self._waiting.pop(output, None)
        for outer in region.lineage():
            self._inside.get(outer, set()).discard(output)
        if output.holds_rejects and too_many_rejects(error):
            publish_all([output], Region(region, token=self.region.token))
        else:
            if not output.holds_rejects:
                note_lost_sink(output.name or "a sink", region)
            discard_all([output], error)


def _shared_wire(proceed: Handler, site: Site, region: Region) -> Job:
    """Run a shared wire, and refuse it if it stages an output, since its users come after it."""
    outer = region.find(Scope)
    scope = outer or Scope(region)
    inside = Region(region) if outer else scope.region

    def job() -> Job:
        result = yield from proceed(site, None, inside)
        if scope.count(inside) and (graph := site.parent):
            with notes.Blaming(graph, region.run):
                raise after_sink(graph.plan)
        if not outer and not scope.is_empty:  # What is left are rejects.
            yield from off_loop(region)
            submit(scope.close(), region)
        return result

    return contained(job(), inside)


class _LateRejects(list[Output]):
    """The outputs of rejects sinks that ran during a `prepare`, and join the others."""


_LEFT_BEHIND = (
    "this sink ran in a task that a failed or timed-out step left behind, so it may not publish. "
    "To start a task that is on its own, give create_task context=contextvars.Context()."
)
_TOO_LATE = (
    "this sink ran after the fork or atomic() around it had ended, so it could not publish with "
    "the others. Read every stream, and wait for every thread and task, inside the scope."
)


def stage(
    *,
    publish: Callable[[], object],
    discard: Callable[[], object],
    prepare: Callable[[dict[Any, Any]], object] | None = None,
    name: str | None = None,
    appends: bool = False,
    upserts: bool | None = False,
    first: bool = False,
    last: bool = False,
    transaction: Hashable = None,
    may_reject: bool = False,
) -> None:
    """Hand over a sink's finished but still invisible output. Call it last in the sink.

    >>> from headrace import Load
    >>> shelf = []
    >>> @Load
    ... def save(rows):
    ...     draft = list(rows)
    ...     stage(publish=lambda: shelf.extend(draft), discard=draft.clear, appends=True)
    >>> (save & (lambda rows: 1 / 0)).atomic().safe_run([1, 2]).error
    ZeroDivisionError('division by zero')
    >>> shelf
    []

    Outside `fork` and `.atomic()` the output is published at once. Inside, it is published when
    the outermost of them succeeds, and otherwise discarded, perhaps from another thread.

    Every `prepare` of a scope runs before its first `publish`, so put there whatever may fail.
    All are given the same dict, in which sinks can share a transaction. If one returns a function,
    that is called after the last `prepare`, for work that needs to know of them all. Outputs that
    one commit publishes give an equal `transaction`, so that an error tells their fate rightly.

    Say `appends=True` if publishing twice would double rows: a retry then stops rather than repeat
    it. Say `first=True` if `publish` itself can fail, as a commit can, to publish ahead of the
    others; appends do so anyway. Say `last=True` for what must appear only once the others have,
    such as a marker file. `name` identifies the target, also in errors, so keep secrets out of it.

    Say `upserts=True` if a row takes the place of an earlier one with its key, so that `read_new`
    may give it rows again, or None if that makes no difference to it.

    Say `may_reject=True` if `prepare` uses the sink's `Writing`. The outputs of the scope's rejects
    sinks are then prepared in a later round, with the same dict, and published with the rest.
    """
    if first and last:
        discard()
        raise ValueError("an output is published first or last, not both")
    phase = _LAST if last else _FIRST if first or appends else _NORMAL
    output = Output(name, publish, discard, prepare, appends, phase, transaction, may_reject)
    try:
        if appends or last:
            check_bookmarks(partial(_refuse_apart_from, name, last, transaction))
        note_output(name, upserts, current())
    except WiringError as error:
        discard_all([output], error)
        raise
    submit([output], current())


def _refuse_apart_from(
    name: str | None, is_last: bool, transaction: Hashable, bookmark: Bookmark[Any]
) -> None:
    if is_last:
        raise WiringError(
            f"{name or 'an output'} cannot be published last, since {bookmark.name} must be. "
            "Move it after the .atomic()."
        )
    if transaction is None or transaction != bookmark.transaction:
        raise WiringError(
            f"the append to {name or 'an output'} cannot commit together with {bookmark.name}, so "
            "a crash between the two would double its rows. Append to a table through the "
            "same URL as state=, or upsert, or write a file with {batch} in its name."
        )


def as_output(bookmark: Bookmark[Any]) -> Output:
    steps = bookmark.publish, bookmark.discard, bookmark.prepare
    transaction = bookmark.transaction or bookmark
    return Output(bookmark.name, *steps, False, _FIRST, transaction, is_bookmark=True)


def submit(outputs: list[Output], region: Region) -> None:
    """Publish now, or leave it to the scope that `region` is in."""
    if scope := region.find(Scope):
        return scope.add(outputs, region)
    if (late := region.find(_LateRejects)) is not None and outputs[0].holds_rejects:
        return late.extend(outputs)
    # A task that has outlived its step is free only of a scope or a timeout that ended well.
    origin = region
    while outlived := origin.find(Outlived):
        origin = outlived.step
        scope = origin.find(Scope)
        if (scope or origin.token.cancelled) and any(each.failed for each in origin.lineage()):
            discard_all(outputs, error := WiringError(_LEFT_BEHIND))
            raise error
        if scope and scope.is_open:
            return scope.add(outputs, origin)
    publish_all(outputs, region)


def publish_all(outputs: list[Output], region: Region) -> None:
    outputs = _prepared(outputs, region)
    # Should we die half-way, a bookmark that has not moved only repeats rows.
    final = {output.transaction for output in outputs if output.is_bookmark}
    in_order = sorted(outputs, key=lambda output: (output.transaction in final, output.phase))
    waiting = {output: Receipt(output.name) for output in in_order}
    issued = Receipts(waiting.values())
    try:
        with uninterrupted(region, hold_signals=len(outputs) > 1):
            region.token.check()
            # Recorded before a last check, so that either we stop or whoever cancels knows of it.
            if any(output.appends for output in outputs):
                receipts.mark_appended(region)
            receipts.record(issued, region)
            region.token.check()
            with Within(_unstoppable(region)):
                _publish(waiting)
    except BaseException as error:
        for receipt in issued:
            if receipt.state == "being published":
                receipt.state = "not published"
        issued.note_on(error)
        discard_all(list(waiting), error)
        raise


def _unstoppable(region: Region) -> Region:
    """A region in no scope that cannot be cancelled, for a `publish` that runs a pipeline."""
    inside = Region(region, token=OUTSIDE.token)
    inside.provided = region.outside.provided
    return inside


def _prepared(outputs: list[Output], region: Region) -> list[Output]:
    """The outputs, with the rejects that preparing them gave. On failure none is left staged."""
    begun: list[Output] = []
    later = _LateRejects(outputs)
    shared: dict[Any, Any] = {}
    try:
        # A stream that was dropped half-read may have found too many rejects as it closed.
        if not all(output.holds_rejects for output in outputs):
            region.run.raise_late_error()
        while later:
            now, inside = list(later), region
            if any(output.may_reject for output in now):
                # Rejects stay out of a transaction that may yet be undone for too many of them.
                now = [each for each in now if not each.holds_rejects] or [
                    each for each in now if each.may_reject
                ]
                inside = Region(region).provide(later).withdraw(Scope)
            begun += now
            later[:] = filterfalse(set(now).__contains__, later)
            with Within(inside):
                _prepare(now, shared, region)
    except BaseException as error:
        keeps_rejects = bool(begun and later) and too_many_rejects(error)
        discard_all(begun if keeps_rejects else begun + later, error)
        try:
            if keeps_rejects:
                publish_all(later, region)
        except Exception as problem:
            notes.also_failed(error, [problem])
        raise
    return begun


def _prepare(outputs: list[Output], shared: dict[Any, Any], region: Region) -> None:
    work = [partial(output.prepare, shared) for output in outputs if output.prepare]
    for prepare in work:
        region.token.check()
        if callable(rest := prepare()):
            work.append(partial(rest))


def _publish(waiting: dict[Output, Receipt]) -> None:
    """Publish in turn, leaving in `waiting` those that are still to be discarded."""
    groups: dict[Hashable, list[Receipt]] = {}
    for output, receipt in waiting.items():
        groups.setdefault(output.transaction or output, []).append(receipt)
    for output in list(waiting):
        state: receipts.State = "outcome unknown"
        try:
            output.publish()
            state = "published"
            del waiting[output]
        except BaseException as error:
            if _was_refused(output, error):
                state = "not published"
            raise
        finally:
            for receipt in groups.pop(output.transaction or output, ()):
                receipt.state = state


def _was_refused(output: Output, error: BaseException) -> bool:
    """Whether `publish` is known to have had no effect, unlike a commit whose answer was lost."""
    if interrupts(error) or isinstance(error, ConnectionError | TimeoutError):
        return False
    return not getattr(error, "transient", output.phase == _FIRST)


def discard_all(outputs: list[Output], error: BaseException) -> None:
    for output in outputs:
        try:
            with Within(OUTSIDE):  # A pipeline that it runs must not be cancelled with ours.
                output.discard()
        except Exception as problem:
            notes.also_failed(error, [problem])


def too_many_rejects(error: BaseException) -> bool:
    while isinstance(error, StreamAborted) and error.__cause__ is not None:
        error = error.__cause__
    return any(isinstance(each, TooManyRejects) for each in failures(error))
