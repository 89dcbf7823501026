"""Waits for a rate limit, and the switch behind `headrace.testing.no_delays`."""

from __future__ import annotations

import threading
from time import monotonic

# Global, so that it holds on any thread.
recorders: list[list[float]] = []


def skipped(seconds: float) -> bool:
    """Whether this wait is to be recorded and passed over."""
    active = recorders.copy()
    for recorder in active:
        recorder.append(seconds)
    return bool(active)


class Pace:
    """Lets items, and their retries, start at most `rate` times a second."""

    def __init__(self, rate: float, outer: Pace | None) -> None:
        self.outer = outer
        self._interval = 1 / rate
        self._free_at = 0.0
        self._lock = threading.Lock()

    def book(self) -> float:
        """Take the next free start, and give the seconds until then."""
        with self._lock:
            now = monotonic()
            wait = max(self._free_at - now, 0.0)
            self._free_at = now + (0 if recorders else wait) + self._interval
        return wait
