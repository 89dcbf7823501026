"""What a region leaves behind when it fails: nothing open, and nothing staged."""

from __future__ import annotations

from collections.abc import Callable

from headrace._engine.rules import notes
from headrace._engine.runtime.cancel import Cancelled
from headrace._engine.runtime.effects import Job, off_loop
from headrace._engine.runtime.region import OUTSIDE, Region, Within, current


def contained(job: Job, region: Region) -> Job:
    """Run `job` as the whole life of `region`."""
    try:
        result = yield from job
    except BaseException as error:
        if region.exits and not isinstance(error, GeneratorExit):
            yield from off_loop(region)
        fail(region, error)
        raise
    if region.exits:
        for problem in region.exit(None):
            raise problem
    return result


def fail(region: Region, error: BaseException) -> None:
    """End `region` with `error`, which no failure to clean up may mask."""
    if isinstance(error, KeyboardInterrupt):
        region.run.interrupt()
    region.run.has_stopped_short = True
    for problem in region.exit(error):
        if isinstance(problem, Exception):
            notes.also_failed(error, [problem])
        elif not isinstance(problem, Cancelled):  # That is only abandoned work being cut short.
            raise problem


class Cleanup:
    """Calls `action(error)` once, if `region` or any region around it fails.

    Each of them holds it, and not only the innermost: the thread in that one may be abandoned
    inside a call that never returns.
    """

    __slots__ = ("_regions", "action", "pending")

    def __init__(
        self, region: Region, action: Callable[[BaseException], object], *, early: bool = False
    ) -> None:
        self.action = action
        self.pending = [True]
        self._regions = list(region.lineage())
        for each in self._regions:
            each.on_exit(self, early=early)

    def extend_to(self, region: Region, *, early: bool) -> None:
        """Let `region`, and those around it, hold this too."""
        for each in region.lineage():
            if self.pending and each not in self._regions:
                self._regions.append(each)
                each.on_exit(self, early=early)

    def __call__(self, error: BaseException | None) -> None:
        if error is not None and self.withdraw():
            self.action(error)

    def withdraw(self) -> bool:
        """Call it off. Of all who try, and the regions themselves, only one is told True."""
        try:
            self.pending.pop()
        except IndexError:
            return False
        for region in self._regions:
            region.exits.pop(self, None)
        return True


class discard_on_failure:
    """A block in which a sink fills its draft. `discard` is called if the block fails.

    >>> draft = ["half a row"]
    >>> with discard_on_failure(draft.clear):
    ...     raise OSError
    Traceback (most recent call last):
    OSError
    >>> draft
    []

    Unlike `except`, it also acts at a timeout or Ctrl-C that abandons the block while it waits
    for a row. `discard` is then called from another thread. Call `stage` after the block.
    """

    def __init__(self, discard: Callable[[], object]) -> None:
        self._discard = discard

    def __enter__(self) -> None:
        region = current()
        self._cleanup = Cleanup(region, self._undo)
        if region.token.cancelled:
            self._cleanup(cancelled := Cancelled())
            raise cancelled

    def _undo(self, error: BaseException) -> None:
        with Within(OUTSIDE):  # A pipeline that it runs must not be cancelled with ours.
            self._discard()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self._cleanup(error)
        elif not self._cleanup.withdraw():
            raise Cancelled
