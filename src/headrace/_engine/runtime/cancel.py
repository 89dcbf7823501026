"""Telling work to stop. No lock is taken, since Ctrl-C can land between any two lines."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

GRACE = 1.0


class Cancelled(BaseException):
    """Unwinds work whose result nobody waits for. No retry or fallback catches it."""


def interrupts(error: BaseException | None) -> bool:
    """Whether this asks everything to stop, rather than reporting a failure."""
    return error is not None and not isinstance(error, Exception)


class Token:
    """Once cancelled, work starts nothing new and has until `deadline` to clean up."""

    __slots__ = ("_listeners", "cancelled", "deadline")

    def __init__(self) -> None:
        self.cancelled = False
        self.deadline = 0.0
        self._listeners: dict[Callable[[], object], None] = {}

    def cancel(self, grace: float = GRACE) -> None:
        if not self.cancelled:
            self.deadline = monotonic() + grace
            self.cancelled = True
            for listener in self._listeners.copy():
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
        return max(0.0, self.deadline - monotonic()) if self.cancelled else GRACE

    def listen(self, listener: Callable[[], object]) -> None:
        """Call `listener` on cancellation, from any thread and perhaps twice."""
        self._listeners[listener] = None
        if self.cancelled:
            listener()

    def unlisten(self, listener: Callable[[], object]) -> None:
        self._listeners.pop(listener, None)


class ChildToken(Token):
    """Cancelled with its parent, until it is detached."""

    __slots__ = ("parent",)

    def __init__(self, parent: Token) -> None:
        super().__init__()
        self.parent = parent
        parent.listen(self._follow)

    def _follow(self) -> None:
        self.cancel(self.parent.grace_left())

    def detach(self) -> None:
        self.parent.unlisten(self._follow)
