"""One thread for a series of calls, for what is bound to the thread that opened it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from headrace._engine.runtime import pool
from headrace._engine.runtime.mailbox import Mailbox

T = TypeVar("T")


class Keeper:
    """It takes a thread at the first call, and gives that back after `finish`."""

    def __init__(self) -> None:
        self._inbox: Mailbox[Any] | None = None

    def spawn(self, work: Callable[[], T], done: Callable[[T], object]) -> None:
        """As `pool.spawn`, but after the calls that came before."""
        if self._inbox is None:
            self._inbox = Mailbox()
            pool.spawn(partial(_serve, self._inbox), bool, force=True)
        self._inbox.put((work, done))

    def finish(self) -> None:
        inbox, self._inbox = self._inbox, None
        if inbox is not None:
            inbox.put(None)

    __del__ = finish


def _serve(inbox: Mailbox[Any]) -> None:
    while call := inbox.get():
        call[1](call[0]())
        del call
