"""Letting a short piece of work finish, though the program has been asked to stop."""

from __future__ import annotations

import signal
import threading
from types import FrameType
from typing import Any

from headrace._engine.runtime import pool

# A commit that hangs must not keep the program from ending for ever.
_PATIENCE_AT_EXIT = 30.0


class Uninterrupted:
    """Holds back Ctrl-C and SIGTERM until the block ends. A second signal is let through.

    Signals reach only the main thread. On any other, the danger is that the program ends.
    """

    def __init__(self, *, hold_signals: bool) -> None:
        self._numbers = (signal.SIGINT, signal.SIGTERM) if hold_signals else ()
        self._handlers: dict[int, Any] = {}
        self._held: int | None = None
        self._finished = threading.Event()

    def __enter__(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            pool.await_at_exit(self._finished, lambda: _PATIENCE_AT_EXIT)
            return
        for number in self._numbers:
            if signal.getsignal(number) not in (None, signal.SIG_IGN):
                self._handlers[number] = signal.signal(number, self._hold)

    def _hold(self, number: int, frame: FrameType | None) -> None:
        is_second, self._held = self._held is not None, number
        if is_second:
            self.__exit__()

    def __exit__(self, *error: object) -> None:
        self._finished.set()
        handlers, self._handlers = self._handlers, {}
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if self._held in handlers:
            if callable(handler := handlers[self._held]):
                handler(self._held, None)
            else:
                signal.raise_signal(self._held)
