"""Which rows of an `each` may be read, started and passed on. It runs nothing itself."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from math import inf
from time import monotonic
from typing import Any

from headrace._core.runtime.effects import Outcome
from headrace._core.runtime.region import Region
from headrace._streams.records import Each


class Row:
    __slots__ = ("arrived", "call", "item", "key", "outcome", "position")

    def __init__(self, position: int, item: Any, arrived: float) -> None:
        self.position, self.item, self.arrived = position, item, arrived
        self.key: Hashable = None
        self.outcome: Outcome | None = None
        self.call: Call | None = None


class Call:
    """The rows that one worker is given together."""

    region: Region
    has_failed = is_reported = False
    due = inf

    def __init__(self) -> None:
        self.rows: list[Row] = []


class Window:
    """A row is held from when it is read until it is passed on.

    It joins the call that is being gathered, unless an earlier row of its key is in another call.
    Then it is parked until that call has ended.
    """

    def __init__(self, plan: Each, wanted: int | None) -> None:
        self._plan, self._size, self._within = plan, plan.rows_per_call, plan.within
        self._most = (plan.window or 64 * plan.workers) * self._size
        self._usual = min(self._most, 2 * plan.workers * self._size)
        self._wanted: float = inf if wanted is None else wanted
        self.held = self._running = 0
        self._out: deque[Row] = deque()  # If order counts every row, and otherwise the finished.
        self._gathering, self._gathered = Call(), deque[Call]()
        self._owners: dict[Hashable, Call] = {}
        self._parked: dict[Hashable, deque[Row]] = {}
        self._fails_at: float = inf  # The position of the row that will end the stream.

    @property
    def has_result(self) -> bool:
        return bool(self._out) and self._out[0].outcome is not None

    @property
    def lacking(self) -> int:
        """How many more rows would fill the next call."""
        return self._size - len(self._gathering.rows)

    def room(self) -> int:
        """How many rows to read now. It grows past the usual only behind a slow row."""
        if not (self.held or self._wanted):
            self._wanted = inf  # The reader has had all that it spoke of, and asks for more.
        # With a time limit, the next call is gathered while the workers are busy.
        calls = self._free_workers() + (self._within is not None) - len(self._gathered)
        free = calls * self._size - len(self._gathering.rows)
        return 0 if self._fails_at < inf else max(0, int(min(free, self._unused())))

    def _unused(self) -> float:
        return min((self._usual if self.has_result else self._most) - self.held, self._wanted)

    def _free_workers(self) -> int:
        return self._plan.workers - self._running

    def add(self, row: Row) -> None:
        """Hold a row that has been read. If it has its outcome already, it joins no call."""
        self.held += 1
        self._wanted -= 1
        if self._plan.ordered:
            self._out.append(row)
        if row.key in self._parked or not self._may_go(row):
            self._parked.setdefault(row.key, deque()).append(row)
        else:
            self._place(row)

    def _may_go(self, row: Row) -> bool:
        owner = self._owners.get(row.key)
        return owner is None or (owner is self._gathering and row.outcome is None)

    def _place(self, row: Row) -> None:
        if row.outcome is not None:
            return None if self._plan.ordered else self._out.append(row)
        row.call = call = self._gathering
        call.rows.append(row)
        if self._plan.key is not None:
            self._owners[row.key] = call
        if self._within is not None:
            call.due = min(call.due, row.arrived + self._within)
        if len(call.rows) == self._size:
            self._seal()

    def _seal(self) -> None:
        self._gathered.append(self._gathering)
        self._gathering = Call()

    def next_call(self, *, is_last: bool) -> Call | None:
        """A call to start now, if any. `is_last` says that no more rows will come."""
        while self._free_workers() and (call := self._next_gathered(is_last)):
            # Rows before a failure still come out first, as they would with one worker.
            if call.rows[0].position < self._fails_at:
                self._running += 1
                return call
        return None

    def _next_gathered(self, is_last: bool) -> Call | None:
        if self._gathering.rows and not self._gathered:
            is_stuck = self._fails_at < inf or (self._unused() <= 0 and not self.has_result)
            if is_last or is_stuck or self._gathering.due <= monotonic():
                self._seal()
        return self._gathered.popleft() if self._gathered else None

    def patience(self) -> float | None:
        """The seconds until the call that is being gathered must start."""
        is_timed = self._gathering.due < inf and self._free_workers()
        return max(0, self._gathering.due - monotonic()) if is_timed else None

    def end(self, call: Call, outcomes: list[Outcome]) -> None:
        self._running -= 1
        for row, outcome in zip(call.rows, outcomes, strict=False):
            row.outcome = outcome
            call.has_failed |= outcome.error is not None
            if not self._plan.ordered:
                self._out.append(row)
        if not call.has_failed:
            self.release(call)

    def release(self, call: Call) -> None:
        """Let later rows of its keys go on. After a failure, that waits until it is rejected."""
        for key in dict.fromkeys(row.key for row in call.rows) if self._owners else ():
            del self._owners[key]
            parked = self._parked.get(key)
            while parked and self._may_go(parked[0]):
                self._place(parked.popleft())
            if not parked:
                self._parked.pop(key, None)

    def stop_at(self, failed: Call) -> None:
        """Start no later row, since this call will end the stream."""
        self._fails_at = min(self._fails_at, failed.rows[0].position)

    def next_result(self) -> Row | None:
        if not self.has_result:
            return None
        self.held -= 1
        row = self._out.popleft()
        self._wanted += row.outcome is not None and row.outcome.error is not None
        return row
