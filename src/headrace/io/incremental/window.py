"""The rows within `lag` of the highest cursor, which the next run will be given again."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable
from itertools import compress

from headrace.io.incremental.positions import Seen

_MOST_BLOCKS = 64  # that wait undigested, in the hope of falling behind the window


class Window:
    """Rows up to `floor` are old. Above it, a row is old as often as earlier runs loaded it."""

    def __init__(self, seen: Seen, start: int, lag: int) -> None:
        self._kind, self._lag = seen.kind, lag
        # A row that the source leaves out for a night stays listed, lest it be doubled later.
        self._cursors, self._digests = seen.cursors, seen.digests
        self._unmatched = dict(Counter(seen.digests))  # which is quicker to change
        self._blocks: deque[tuple[int, list[int], Iterable[str]]] = deque()
        self._prune_at = 10_000
        self.highest = self.old_highest = max(seen.cursors, default=seen.floor)
        # It never sinks, even for a longer lag: the digests of the rows below it are gone.
        self.floor = max(seen.floor, start - 1, self.highest - lag)

    def admits(self, cursor: int, digest: str) -> bool:
        """Whether a row is new, in which case it is now listed."""
        if cursor <= self.floor:
            return False
        if left := self._unmatched.get(digest):
            self._unmatched[digest] = left - 1
            return False
        if cursor > self.highest:
            self.highest = cursor
        self._cursors.append(cursor)
        self._digests.append(digest)
        if len(self._cursors) > self._prune_at:
            self._prune()
        return True

    def add(self, cursors: list[int], digests: Iterable[str]) -> None:
        """List rows that are new for certain. In a long load, most need never be digested."""
        self._blocks.append((top := max(cursors), cursors, digests))
        self.highest = max(self.highest, top)
        if len(self._blocks) > _MOST_BLOCKS:
            self._settle_block()

    def seen(self) -> Seen:
        while self._blocks:
            self._settle_block()
        self._prune()
        return Seen(self._kind, self._next_floor, self._cursors, self._digests)

    @property
    def _next_floor(self) -> int:
        return max(self.floor, self.highest - self._lag)

    def _settle_block(self) -> None:
        top, cursors, digests = self._blocks.popleft()
        if top > self._next_floor:
            self._cursors += cursors
            self._digests += digests
            if len(self._cursors) > self._prune_at:
                self._prune()

    def _prune(self) -> None:
        floor = self._next_floor
        if min(self._cursors, default=floor) <= floor:
            kept = [cursor > floor for cursor in self._cursors]
            self._cursors = list(compress(self._cursors, kept))
            self._digests = list(compress(self._digests, kept))
        self._prune_at = max(self._prune_at, 2 * len(self._cursors))
