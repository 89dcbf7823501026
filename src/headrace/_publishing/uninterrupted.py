"""Letting a short piece of work finish, though the program has been asked to stop."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

from headrace._core.runtime import errands, pool
from headrace._core.runtime.cancel import GRACE
from headrace._core.runtime.region import Region

# A commit that hangs must not keep the program from ending for ever.
_PATIENCE_AT_EXIT = 30.0


@contextmanager
def uninterrupted(region: Region, *, hold_signals: bool) -> Iterator[None]:
    """Hold back Ctrl-C and SIGTERM until the block ends. A second signal is let through."""
    if threading.current_thread() is threading.main_thread():
        with _held_here((signal.SIGINT, signal.SIGTERM) if hold_signals else ()):
            yield
        return
    # A signal's handler runs on the main thread, so here the danger is that the program ends.
    pool.await_at_exit(finished := threading.Event(), lambda: _PATIENCE_AT_EXIT)
    try:
        with _termination.held(_way_to_main_thread(region) if hold_signals else None):
            yield
    finally:
        finished.set()


@contextmanager
def _held_here(numbers: tuple[int, ...]) -> Iterator[None]:
    handlers: dict[int, Any] = {}
    held: list[int] = []

    def hold(number: int, frame: FrameType | None) -> None:
        held.append(number)
        if len(held) > 1:
            release()

    def release() -> None:
        restored = handlers.copy()
        handlers.clear()
        for number, handler in restored.items():
            signal.signal(number, handler)
        if held and held[-1] in restored:
            if callable(handler := restored[held[-1]]):
                handler(held[-1], None)
            else:
                signal.raise_signal(held[-1])

    for number in numbers:
        if signal.getsignal(number) not in (None, signal.SIG_IGN):
            handlers[number] = signal.signal(number, hold)
    try:
        yield
    finally:
        release()


def _way_to_main_thread(region: Region) -> Callable[[Callable[[], None]], object] | None:
    """A function that has the main thread make a call, if that runs our loop or waits for us."""
    main = errands.of_main_thread()
    for run in (each.run for each in region.lineage()):
        if run.thread == main.thread:
            return run.loop().call_soon_threadsafe if run.is_async else main.send
    return None


class _Termination:
    """By default SIGTERM ends the process at once. Only the main thread can set a handler."""

    def __init__(self) -> None:
        self._holders: set[object] = set()
        self._is_pending = False

    @contextmanager
    def held(self, on_main_thread: Callable[[Callable[[], None]], object] | None) -> Iterator[None]:
        if on_main_thread is None or not self._is_ours_to_set():
            yield
            return
        is_set = threading.Event()

        def update() -> None:
            self._update()
            is_set.set()

        self._holders.add(is_set)
        try:
            with suppress(RuntimeError):  # The loop has closed.
                on_main_thread(update)
                is_set.wait(GRACE)
            yield
        finally:
            self._holders.discard(is_set)
            with suppress(RuntimeError):
                on_main_thread(self._update)
            if self._is_pending and not self._holders:
                signal.raise_signal(signal.SIGTERM)

    def _is_ours_to_set(self) -> bool:
        return signal.getsignal(signal.SIGTERM) in (signal.SIG_DFL, self._handle)

    def _update(self) -> None:
        if self._is_ours_to_set():
            signal.signal(signal.SIGTERM, self._handle if self._holders else signal.SIG_DFL)
            if self._is_pending and not self._holders:
                signal.raise_signal(signal.SIGTERM)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        is_second, self._is_pending = self._is_pending, True
        if is_second or not self._holders:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)


_termination = _Termination()
