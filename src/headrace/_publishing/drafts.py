"""Discarding what a sink has half written."""

from __future__ import annotations

from collections.abc import Callable

from headrace._core.rules.undo import Cleanup
from headrace._core.runtime.cancel import Cancelled
from headrace._core.runtime.region import OUTSIDE, Within, current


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
