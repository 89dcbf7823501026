"""Waits for a rate limit, and the switch behind `headrace.testing.no_delays`."""

from __future__ import annotations

from threading import Lock
from time import monotonic

from headrace._engine.runtime.region import Region

# Global, so that it holds on any thread.
recorders: list[list[float]] = []


def skipped(seconds: float) -> bool:
    """Whether this wait is to be recorded and passed over."""
    active = recorders.copy()
    for recorder in active:
        recorder.append(seconds)
    return bool(active)


class Paced(Region):
    """A region whose items, and their retries, start at most `rate` times a second."""

    def __init__(self, outer: Region, rate: float) -> None:
        super().__init__(outer, outer.run, outer.token, outer.scope)
        self._interval = 1 / rate
        self._free_at = 0.0
        self._lock = Lock()

    def book(self) -> float:
        """Take the next free start, and give the seconds until then."""
        with self._lock:
            now = monotonic()
            wait = max(self._free_at - now, 0.0)
            self._free_at = now + (0 if recorders else wait) + self._interval
        return wait
