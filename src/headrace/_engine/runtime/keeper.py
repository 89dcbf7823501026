"""One thread for a series of calls, for what is bound to the thread that opened it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from weakref import ref

from headrace._engine.runtime import pool
from headrace._engine.runtime.mailbox import Mailbox

T = TypeVar("T")

_here = threading.local()


class Keeper:
    """It takes a thread at the first call, and gives that back after `finish`.

    A run's keeper does its plain steps. A resource that is opened there *claims* it for its
    stream, and it is *lent* to whoever reads that stream with `async for`.
    """

    is_claimed = is_lent = _is_finished = False

    def __init__(self) -> None:
        self._inbox: Mailbox[Any] | None = None
        self._calls: set[object] = set()

    @staticmethod
    def claim() -> Keeper | None:
        """The one whose thread this is, unless it has been claimed."""
        if (keeper := _current()) is None or keeper.is_claimed:
            return None
        keeper.is_claimed = True
        return keeper

    def lend(self) -> Keeper | None:
        """Not while it is busy, since it may be waiting for the borrower."""
        if self._calls or self.is_lent:
            return None
        self.is_lent = True
        return self

    def is_here(self) -> bool:
        return _current() is self

    def spawn(self, work: Callable[[], T], done: Callable[[T], object]) -> None:
        """As `pool.spawn`, but after the calls that came before."""
        if self._is_finished:  # Abandoned work is winding down.
            pool.spawn(work, done, force=True)
            return
        if self._inbox is None:
            self._inbox = Mailbox()
            pool.spawn(partial(_serve, self._inbox, self._calls, ref(self)), bool, force=True)
        self._calls.add(work)
        self._inbox.put((work, done))

    def finish(self) -> None:
        inbox, self._inbox, self._is_finished = self._inbox, None, True
        if inbox is not None:
            inbox.put(None)

    __del__ = finish


def _current() -> Keeper | None:
    keeper: ref[Keeper] | None = getattr(_here, "keeper", None)
    return keeper() if keeper else None


def _next_call(inbox: Mailbox[Any]) -> Any:
    # This thread may have made the very stream whose freeing is to end it.
    while not inbox.wait(pool.LONGEST_SLEEP):
        pass
    return inbox.get()


def _serve(inbox: Mailbox[Any], calls: set[object], keeper: ref[Keeper]) -> None:
    _here.keeper = keeper
    while call := _next_call(inbox):
        work, done = call
        result = work()
        calls.discard(work)
        done(result)
        del call, work, done, result
    _here.keeper = None
