"""The loaded rows above the floor, which the source will give again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from math import inf

from headrace.io.incremental.digests import digest
from headrace.io.incremental.positions import Listed


class Window:
    """Tells a row that was loaded from a new one, by its cursor and the digest of its key.

    A position of version 1 listed the digests of whole rows. Each of those is listed by its key
    from the first time that the source gives it again.
    """

    def __init__(self, by_key: Listed, by_row: Listed, *, has_keys: bool = True) -> None:
        """Without keys, as in an inbox, each row is given as its own."""
        self._digest: Callable[[object], str] = _key_digest if has_keys else digest
        # A row that the source leaves out for a night stays listed, lest it be doubled later.
        self._listed = Listed(list(by_key.cursors), list(by_key.digests))
        self._missing_keys = dict(Counter(zip(*by_key, strict=True)))
        self._missing_rows = dict(Counter(zip(*by_row, strict=True)))
        self._cursors = {*by_key.cursors, *by_row.cursors}
        self._given_at = dict.fromkeys(by_key.digests, -inf)  # The latest cursor of each key.
        self._revisited: set[int] = set()  # Listed cursors at which an unknown row has come.

    def has_had(self, cursor: int, key: object, row: object) -> bool:
        """Whether the row was loaded. Each listed row answers for one, so twins are counted."""
        if not self._cursors:
            return False
        known_as = self._digest(key)
        if self._given_at.get(known_as, inf) < cursor:
            self._given_at[known_as] = cursor
        if _take(self._missing_keys, (cursor, known_as)):
            return True
        if cursor in self._cursors:
            if self._missing_rows and _take(self._missing_rows, (cursor, digest(row))):
                self.add([cursor], [key])
                return True
            self._revisited.add(cursor)
        return False

    def in_doubt(self) -> set[int]:
        """The cursors at which a listed row is missing, and an unknown one may be that row.

        A row whose key has come with a later cursor was updated, and is not missing.
        """
        missing = {cursor for cursor, key in self._missing_keys if self._given_at[key] <= cursor}
        return self._revisited & missing.union(cursor for cursor, _ in self._missing_rows)

    def add(self, cursors: Iterable[int], keys: Iterable[object]) -> None:
        self._listed.cursors.extend(cursors)
        self._listed.digests.extend(map(self._digest, keys))

    def forget_missing(self, cursors: set[int]) -> None:
        """Forget the missing rows at these cursors, so that the user is not asked again."""
        gone = {pair: count for pair, count in self._missing_keys.items() if pair[0] in cursors}
        pairs = zip(*self._listed, strict=True)
        self._listed = Listed.of(pair for pair in pairs if not _take(gone, pair))
        self._missing_rows = {p: n for p, n in self._missing_rows.items() if p[0] not in cursors}

    def above(self, floor: int) -> tuple[Listed, Listed]:
        """What the next run must know: the rows listed by key, and those still listed whole."""
        by_row = Listed.of(Counter(self._missing_rows).elements())
        return self._listed.above(floor), by_row.above(floor)


def _key_digest(key: object) -> str:
    """Most keys are numbers, whose digits are shorter than a digest, and quicker to make."""
    return f"#{key}" if type(key) is int else digest(key)


def _take(counts: dict[tuple[int, str], int], pair: tuple[int, str]) -> bool:
    if (count := counts.pop(pair, 0)) > 1:
        counts[pair] = count - 1
    return count > 0
