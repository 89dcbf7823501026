"""Waits for a rate limit, and the switch behind `headrace.testing.no_delays`."""

from __future__ import annotations

from headrace._core.runtime.effects import Job, Sleep
from headrace._core.runtime.region import Region
from headrace._values.rate import RateLimit

# Global, so that it holds on any thread.
recorders: list[list[float]] = []


def skipped(seconds: float) -> bool:
    """Whether this wait is to be recorded and passed over."""
    active = recorders.copy()
    for recorder in active:
        recorder.append(seconds)
    return bool(active)


class Pace:
    """The rate limits around a step, each with the step's cost. Its retries keep to them too."""

    def __init__(self, limit: RateLimit, outer: Pace | None, cost: float = 1) -> None:
        self.limits: dict[RateLimit, float] = {**(outer.limits if outer else {}), limit: cost}


def turn(limit: RateLimit, region: Region, cost: float = 1) -> Job:
    """Wait for the next free start."""
    start, wait = limit._book(cost, at_once=bool(recorders))
    try:
        if wait:
            yield Sleep(wait, region)
    except BaseException:
        limit._give_back(start, cost)
        raise
