"""One thread for a series of calls, for what is bound to the thread that opened it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from weakref import ref

from headrace._core.runtime import pool
from headrace._core.runtime.mailbox import Mailbox

T = TypeVar("T")

_here = threading.local()


class DedicatedThread:
    """Runs calls in order on one thread, for resources such as SQLite connections.

    The thread comes from the pool at the first call, and goes back after `finish`. Under
    `run_async`, one of these runs the plain steps of a pipeline that opens such a resource. If the
    resource stays open for a stream, it `claim`s the thread, and `lend`s it to the stream's reader.
    """

    is_claimed = is_lent = _is_finished = False

    def __init__(self) -> None:
        self._inbox: Mailbox[Any] | None = None
        self._calls: set[object] = set()

    @staticmethod
    def claim() -> DedicatedThread | None:
        """Take the one that is running this call, unless there is none or it has been taken."""
        if (thread := _current()) is None or thread.is_claimed:
            return None
        thread.is_claimed = True
        return thread

    def lend(self) -> DedicatedThread | None:
        """Gives None while a call is running, since that call may be waiting for the borrower."""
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


def _current() -> DedicatedThread | None:
    thread: ref[DedicatedThread] | None = getattr(_here, "thread", None)
    return thread() if thread else None


def _next_call(inbox: Mailbox[Any]) -> Any:
    # This thread may have made the very stream whose freeing is to end it.
    while not inbox.wait(pool.LONGEST_SLEEP):
        pass
    return inbox.get()


def _serve(inbox: Mailbox[Any], calls: set[object], thread: ref[DedicatedThread]) -> None:
    _here.thread = thread
    while call := _next_call(inbox):
        work, done = call
        result = work()
        calls.discard(work)
        done(result)
        del call, work, done, result
    _here.thread = None
