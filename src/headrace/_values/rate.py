"""One limit on starts, for all who share it."""

from __future__ import annotations

from _thread import allocate_lock
from time import monotonic
from typing import NoReturn, final

from headrace._values import checks


@final
class RateLimit:
    """A limit on starts per second that several steps share, such as all calls to one API.

    >>> from headrace import Node, each
    >>> api = RateLimit(per_second=50)
    >>> one, many = Node(str.upper).with_rate(api), each(str.upper, rate=api) >> list
    >>> one.run("a"), many.run("bc")
    ('A', ['B', 'C'])

    It holds across runs and threads, but cannot be sent to another process.
    """

    def __init__(self, per_second: float) -> None:
        self._per_second = checks.number("a rate", per_second, least=0, strictly=True)
        self._free_at = 0.0
        self._given_back: list[tuple[float, float]] = []  # Each start, and its cost.
        self._lock = allocate_lock()

    @property
    def per_second(self) -> float:
        return self._per_second

    def _book(self, cost: float = 1, *, at_once: bool = False) -> tuple[float, float]:
        """Take the first free start. Gives its time, and the seconds until then."""
        with self._lock:
            now = monotonic()
            self._given_back = sorted(each for each in self._given_back if each[0] >= now)
            if self._given_back and self._given_back[0][1] >= cost:
                start, _ = self._given_back.pop(0)
            else:
                start = max(self._free_at, now)
                self._free_at = (now if at_once else start) + cost / self._per_second
        return start, start - now

    def _give_back(self, start: float, cost: float) -> None:
        """Free a start that its caller gave up on, so that it does not delay later callers."""
        with self._lock:
            self._given_back.append((start, cost))

    def __repr__(self) -> str:
        return f"RateLimit({self._per_second:g})"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a RateLimit cannot be copied, or sent to another process, where each copy would allow "
            "the whole rate. Limit the tasks instead: each(step, executor=pool, rate=limit)."
        )
