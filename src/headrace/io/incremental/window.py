"""The rows within `lag` of the highest cursor, which the next run will be given again."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable
from functools import cached_property
from itertools import compress

from headrace.io.incremental.positions import Seen

_MOST_BLOCKS = 8  # that wait undigested, in the hope of falling behind the window


class Window:
    """Rows up to `floor` are old. Above it, a row is old as often as earlier runs loaded it."""

    def __init__(self, seen: Seen, lag: int) -> None:
        # A row that the source leaves out for a night stays listed, lest it be doubled later.
        self._old, self._lag = seen, lag
        self._cursors: list[int] = []
        self._digests: list[str] = []
        self._blocks: deque[tuple[int, list[int], Iterable[str]]] = deque()
        self._relisted: dict[str, list[str]] = {}
        self._revisited: set[int] = set()
        self._prune_at, self._most_blocks = 10_000, _MOST_BLOCKS
        self._in_order = self.matched = 0
        self.has_new = False
        self.highest = self.old_highest = max(seen.cursors, default=seen.floor)
        # Another `lag` or `start` does not move it: lower would double rows, and higher lose some.
        self.floor = seen.floor

    @cached_property
    def _unmatched(self) -> dict[str, int]:
        left, self._in_order = self._old.digests[self._in_order :], -1
        return dict(Counter(left))  # which is quicker to change

    def matches(self, digest: str) -> bool:
        """Whether an earlier run loaded such a row, and this one has not yet been given it."""
        if left := self._unmatched.get(digest):
            self._unmatched[digest] = left - 1
            self.matched += 1
        return bool(left)

    def matches_all(self, digests: list[str]) -> bool:
        """A quick way for rows that come in the same order as before. If not, none is matched."""
        at = self._in_order
        if at < 0 or self._old.digests[at : at + len(digests)] != digests:
            return False
        self._in_order += len(digests)
        self.matched += len(digests)
        return True

    def unmatch(self, digest: str) -> None:
        self._unmatched[digest] += 1
        self.matched -= 1

    def relist(self, old: str, new: str) -> None:
        """A row that was loaded has another digest from now on."""
        self._relisted.setdefault(old, []).append(new)

    def add(self, cursor: int, digest: str) -> None:
        self.has_new = True
        if cursor > self.highest:
            self.highest = cursor
        elif cursor <= self.old_highest:
            self._revisited.add(cursor)
        self._cursors.append(cursor)
        self._digests.append(digest)
        if len(self._cursors) > self._prune_at:
            self._prune()

    def add_later_rows(self, top: int, cursors: list[int], digests: Iterable[str]) -> None:
        """Those above `old_highest`. In a long load, most need never be digested."""
        self._blocks.append((top, cursors, digests))
        self.highest, self.has_new = max(self.highest, top), True
        if len(self._blocks) > self._most_blocks and self._blocks[0][0] > self._next_floor:
            self._most_blocks = 0  # The window is wide, and rows are quicker to digest when fresh.
        while self._blocks and (
            len(self._blocks) > self._most_blocks or self._blocks[0][0] <= self._next_floor
        ):
            self._settle_block()

    def has_changed_rows(self) -> bool:
        """Whether a loaded row is gone, and a new one has its cursor."""
        old = zip(self._old.cursors, self._old.digests, strict=True)
        return any(cursor in self._revisited and self._unmatched.get(row) for cursor, row in old)

    def seen(self) -> Seen:
        old, floor = self._old, self._next_floor
        if not (self.has_new or self._relisted or floor > old.floor):
            return old
        while self._blocks:
            self._settle_block()
        digests = old.digests
        if relisted := self._relisted:
            digests = [relisted[each].pop() if relisted.get(each) else each for each in digests]
        self._cursors, self._digests = old.cursors + self._cursors, digests + self._digests
        self._prune()
        return old._replace(floor=floor, cursors=self._cursors, digests=self._digests)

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
