"""Publishing outputs: at once, or together when a commit scope succeeds."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from headrace._engine import notes
from headrace._engine.runtime.region import Region, current
from headrace._values.errors import StreamAborted, TooManyRejects, WiringError, failures
from headrace._values.frozen import Frozen


class Output(Frozen):
    name: str | None
    publish: Callable[[], object]
    discard: Callable[[], object]
    prepare: Callable[[dict[Any, Any]], object] | None
    appends: bool
    first: bool
    region: Region
    holds_rejects: bool = False


class Scope:
    def __init__(self, *, refusal: str | None = None) -> None:
        self.outputs: list[Output] = []
        self.is_open = True
        self.refusal = refusal

    def take(self, region: Region) -> list[Output]:
        """Remove the outputs staged inside `region`. Of racing threads, one gets each."""
        taken = []
        for output in self.outputs.copy():
            if region in output.region.lineage():
                with suppress(ValueError):
                    self.outputs.remove(output)
                    taken.append(output)
        return taken


def stage(
    *,
    publish: Callable[[], object],
    discard: Callable[[], object],
    prepare: Callable[[dict[Any, Any]], object] | None = None,
    name: str | None = None,
    appends: bool = False,
    first: bool = False,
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
    that is called after the last `prepare`, for work that needs to know of them all.

    Say `appends=True` if publishing twice would double rows: a retry then stops rather than repeat
    it. Say `first=True` if `publish` itself can fail, as a commit can, to publish ahead of the
    others. `name` identifies the target, also in errors, so keep secrets out of it.
    """
    region = current()
    if submit([Output(name, publish, discard, prepare, appends, first, region)], region):
        for outer in region.lineage():
            if outer.scope is region.scope:
                outer.staged += 1


def submit(outputs: list[Output], region: Region) -> bool:
    """Publish now, or leave it to the open scope. Gives whether a scope took them."""
    if (scope := region.open_scope) is None:
        publish_all(outputs, region)
        return False
    # Added before the check, so that either we or the canceller will find them.
    scope.outputs += outputs
    try:
        region.token.check()
        if scope.refusal and outputs:
            raise WiringError(scope.refusal)
    except BaseException as error:
        discard_all(scope.take(region), error)
        raise
    return True


def publish_all(outputs: list[Output], region: Region) -> None:
    waiting = sorted(outputs, key=lambda output: not (output.first or output.appends))
    published: list[str] = []
    try:
        # A stream that was dropped half-read may have found too many rejects as it closed.
        if not all(output.holds_rejects for output in outputs):
            region.run.raise_late_error()
        shared: dict[Any, Any] = {}
        work = [partial(output.prepare, shared) for output in outputs if output.prepare]
        for prepare in work:
            region.token.check()
            if callable(rest := prepare()):
                work.append(partial(rest))
        # Marked first: after a timeout or a failed commit, nobody knows that the rows are not in.
        if any(output.appends for output in outputs):
            mark_appended(region)
        region.token.check()
        for output in waiting:
            output.publish()
            published.append(output.name or "output")
    except BaseException as error:
        left = waiting[len(published) :]
        if published:
            names = ", ".join(output.name or "output" for output in left)
            notes.add_note(error, f"published: {', '.join(published)}; not published: {names}")
        discard_all(left, error)
        raise


def discard_all(outputs: list[Output], error: BaseException) -> None:
    for output in outputs:
        try:
            output.discard()
        except Exception as problem:
            notes.also_failed(error, [problem])


def roll_back(region: Region, error: BaseException) -> None:
    """Discard what `region` staged, but keep the rejects that explain its failure."""
    outputs = region.scope.take(region) if region.scope else []
    kept = [output for output in outputs if output.holds_rejects and too_many_rejects(error)]
    discard_all([output for output in outputs if output not in kept], error)
    try:
        if kept:
            publish_all(kept, region)
    except Exception as problem:
        notes.also_failed(error, [problem])


def too_many_rejects(error: BaseException) -> bool:
    while isinstance(error, StreamAborted) and error.__cause__ is not None:
        error = error.__cause__
    return any(isinstance(each, TooManyRejects) for each in failures(error))


def mark_appended(region: Region) -> None:
    for outer in region.lineage():
        outer.appended = True
