"""Cursors as whole numbers, so that dates, times and integers are compared and stored alike."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from itertools import repeat
from math import inf
from operator import floordiv, index, sub
from typing import Any

from headrace.io.errors import excerpt

_MICROSECOND, _DAY = timedelta(microseconds=1), timedelta(days=1)
_MOST_SKEW = timedelta(minutes=5)  # between the source's clock and ours
_FARTHEST_EAST = timedelta(hours=14)
_EXPECTED = {
    "integer": "an integer",
    "date": "a date",
    "time": "a datetime with no zone",
    "instant": "a datetime with a zone",
}


class Scale:
    """The cursors of one source: its kind is that of `start`. Times count from 1970."""

    def __init__(self, start: Any, lag: Any) -> None:
        self._start = start
        self._zero: Any
        self._unit: Any
        if isinstance(start, datetime):
            zone = None if start.utcoffset() is None else UTC
            self.kind = "instant" if zone else "time"
            self._zero, self._unit = datetime(1970, 1, 1, tzinfo=zone), _MICROSECOND
        elif isinstance(start, date):
            self.kind, self._zero, self._unit = "date", date(1970, 1, 1), _DAY
        elif type(start) is int:
            self.kind, self._zero, self._unit = "integer", 0, 1
        else:
            raise TypeError(
                "start is the cursor from which the first run reads: a datetime, a date or an "
                f"integer, not {excerpt(start)}"
            )
        if not isinstance(lag, type(self._unit)) or lag < self._unit or lag % self._unit:
            least = {"integer": "integer", "date": "timedelta of whole days"}
            raise (ValueError if isinstance(lag, type(self._unit)) else TypeError)(
                "lag is how far behind the highest cursor a row may still turn up: for this start, "
                f"a positive {least.get(self.kind, 'timedelta')}, not {excerpt(lag)}"
            )
        self.start, self.lag = self.number(start), lag // self._unit
        if self.kind == "date":
            self.lag += 1  # A row from just before midnight is a day behind one from just after.

    def number(self, cursor: Any) -> int:
        """A `TypeError` for a cursor of another kind."""
        return index((cursor - self._zero) // self._unit)

    def numbers(self, cursors: Sequence[Any]) -> list[int]:
        offsets = map(sub, cursors, repeat(self._zero))
        if self._unit is _MICROSECOND:  # Dividing a timedelta takes longer.
            return [(t.days * 86_400 + t.seconds) * 1_000_000 + t.microseconds for t in offsets]
        return list(map(index, map(floordiv, offsets, repeat(self._unit))))

    def units_in(self, seconds: float) -> int:
        """How far the cursors of a source move on in so long. Of integers, nobody knows."""
        return 0 if self.kind == "integer" else int(timedelta(seconds=seconds) // self._unit)

    def cursor(self, number: int) -> Any:
        if number == self.start:
            return self._start
        found = self._zero + number * self._unit
        return found.astimezone(self._start.tzinfo) if self.kind == "instant" else found

    def latest(self) -> float:
        """The last number that is not in the future. With no zone, time may be UTC or local."""
        if self.kind == "integer":
            return inf
        if self.kind == "date":
            return self.number((datetime.now(UTC) + _FARTHEST_EAST).date())
        now = datetime.now(UTC) + min(_MOST_SKEW, self.lag * self._unit / 2)
        if self.kind != "instant":
            now = max(now.replace(tzinfo=None), now.astimezone().replace(tzinfo=None))
        return self.number(now)

    def why_not(self, cursor: object) -> str:
        if cursor is None:
            return (
                "the cursor is None, so no run could tell whether the row is new; give it a "
                "value in the source, as with COALESCE, or leave such rows out there"
            )
        advice = "convert it in cursor="
        if isinstance(cursor, str):
            parse = (
                "int" if self.kind == "integer" else f"{type(self._zero).__name__}.fromisoformat"
            )
            advice += f" with {parse}(...), or read the rows with into="
        return f"the cursor is {excerpt(cursor)}, but start is {_EXPECTED[self.kind]}; {advice}"
