"""Undoing something if the work around it fails."""

from __future__ import annotations

from collections.abc import Callable

from headrace._core.runtime.region import Region


class Cleanup:
    """Calls `action(error)` once, if `region` or any region around it fails.

    Each of them holds it, and not only the innermost: the thread in that one may be abandoned
    inside a call that never returns.
    """

    __slots__ = ("__weakref__", "_regions", "action", "pending")

    def __init__(
        self, region: Region, action: Callable[[BaseException], object], *, early: bool = False
    ) -> None:
        self.action = action
        self.pending = [True]
        self._regions = list(region.lineage())
        for each in self._regions:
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
