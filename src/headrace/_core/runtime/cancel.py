"""Signals between threads and tasks. They take no lock, since Ctrl-C can land anywhere."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from math import inf
from time import monotonic, time
from typing import TypeVar

T = TypeVar("T")

GRACE = 1.0


class Cancelled(BaseException):
    """Unwinds work whose result nobody waits for. No retry or fallback catches it."""


def interrupts(error: BaseException | None) -> bool:
    """Whether this asks everything to stop, rather than reporting a failure."""
    return error is not None and not isinstance(error, Exception)


class Event:
    """Something that happens once, such as the end of some work. Wait for it with `Until`."""

    __slots__ = ("_listeners", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self._listeners: dict[Callable[[], object], None] = {}

    def set(self) -> None:
        if not self.is_set:
            self.is_set = True
            for listener in self._listeners.copy():
                listener()

    def listen(self, listener: Callable[[], object]) -> None:
        """Call `listener` once this is set, from any thread and perhaps twice."""
        self._listeners[listener] = None
        if self.is_set:
            listener()

    def unlisten(self, listener: Callable[[], object]) -> None:
        self._listeners.pop(listener, None)


class CancelToken:
    """Once cancelled, work starts nothing new, and has a grace period in which to clean up.

    Work under a token that is not `shared` need not check it: no other thread or task can cancel
    it. `expires_at` is when the nearest timeout will, by the clock that other processes have too.
    """

    __slots__ = ("_grace_ends", "_listeners", "cancelled", "expires_at", "shared")

    def __init__(self, shared: bool = True) -> None:
        self.cancelled = False
        self.shared = shared
        self.expires_at = inf
        self._grace_ends = 0.0
        self._listeners: dict[Callable[[], object], None] = {}

    def cancel(self, grace: float = GRACE) -> None:
        """All the work inside is stopped before any of it is woken, and so before we return."""
        stopped, ends = [self], monotonic() + grace
        listeners: list[Callable[[], object]] = []
        for token in stopped:
            if not token.cancelled:
                token._grace_ends, token.cancelled = ends, True
                for listener in token._listeners.copy():
                    if isinstance(listener, ChildToken):
                        stopped.append(listener)
                    else:
                        listeners.append(listener)
        for listener in listeners:
            listener()

    def check(self) -> None:
        if self.cancelled:
            raise Cancelled

    def until_cancelled(self, rows: Iterable[T]) -> Iterator[T]:
        for row in rows:
            if self.cancelled:
                raise Cancelled
            yield row

    def grace_left(self) -> float:
        return max(0.0, self._grace_ends - monotonic()) if self.cancelled else GRACE

    def listen(self, listener: Callable[[], object]) -> None:
        """Call `listener` on cancellation, from any thread and perhaps twice."""
        self._listeners[listener] = None
        if self.cancelled:
            listener()

    def unlisten(self, listener: Callable[[], object]) -> None:
        self._listeners.pop(listener, None)


class ChildToken(CancelToken):
    """Cancelled with its parent, until it is detached."""

    __slots__ = ("parent",)

    def __init__(self, parent: CancelToken, shared: bool = True) -> None:
        CancelToken.__init__(self, shared)
        self.follow(parent)

    def follow(self, parent: CancelToken) -> None:
        self.parent = parent
        self.expires_at = parent.expires_at
        if parent.shared:
            parent.listen(self)

    def __call__(self) -> None:
        """Its parent was cancelled already."""
        self.cancel(self.parent.grace_left())

    def detach(self) -> None:
        self.parent._listeners.pop(self, None)  # As `unlisten`, less a call for every run.


class TimeLimit(ChildToken):
    """The token of a timeout. Whoever waits for the work calls `expire` after `seconds`."""

    __slots__ = ("expired", "seconds")

    def __init__(self, parent: CancelToken, seconds: float) -> None:
        super().__init__(parent)
        self.seconds = seconds
        self.expired = False
        self.expires_at = min(self.expires_at, time() + seconds)

    def expire(self) -> None:
        self.expired = True
        self.cancel(grace=0)

    def alarm(self) -> Callable[[], object]:
        """Have another thread call `expire`, if nobody waits. Gives what calls that off."""
        timer = threading.Timer(self.seconds, self.expire)
        timer.daemon = True
        timer.start() if self.seconds > 0 else self.expire()
        return timer.cancel
