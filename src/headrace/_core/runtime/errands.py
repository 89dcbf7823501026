"""Work that only one particular thread may do, which that thread does whenever it waits for us."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable

from headrace._core.runtime.mailbox import held_threads


class Errands:
    """The errands of one thread. They can be sent for as long as somebody holds the thread."""

    def __init__(self, thread: int) -> None:
        self.thread = thread
        self.holders: set[object] = set()
        self.wake: Callable[[], object] = bool  # Ends the wait that the thread is in.
        self._pending: dict[Callable[[], object], bool] = {}

    def is_here(self) -> bool:
        return self.thread == threading.get_ident()

    def send(self, errand: Callable[[], object]) -> None:
        """`errand` must not raise."""
        self._pending[errand] = True
        self.wake()

    def take_back(self, errand: Callable[[], object]) -> bool:
        """Withdraw it. Gives False if the thread has begun it."""
        return self._pending.pop(errand, False)

    def do(self) -> None:
        while self._pending and self.is_here():
            wake = self.wake
            for errand in self._pending.copy():
                if self.take_back(errand):
                    errand()
            self.wake = wake  # An errand may have waited too.

    def let_go(self, holder: object) -> None:
        self.holders.discard(holder)
        if not self.holders:
            held_threads.pop(self.thread, None)
        self.wake()


def hold_this_thread(holder: object) -> Errands:
    """A thread of the pool takes no other work until it is let go. Call `let_go` on it."""
    thread = threading.get_ident()
    errands: Errands = held_threads.setdefault(thread, Errands(thread))
    errands.holders.add(holder)
    return errands


def of_main_thread() -> Errands:
    return _main[0]


_main: list[Errands] = []


def _hold_main_thread() -> None:
    """The main thread is always held, since only it can set the handler of a signal."""
    _main[:] = [errands := Errands(threading.main_thread().ident or 0)]
    errands.holders.add(errands)
    held_threads.clear()
    held_threads[errands.thread] = errands


_hold_main_thread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_hold_main_thread)
