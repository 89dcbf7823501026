"""The threads. Work is never queued, so work that waits for other work cannot deadlock."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from functools import cache
from typing import Any, TypeAlias, TypeVar

from headrace._core.runtime.mailbox import Mailbox, held_threads

T = TypeVar("T")
_Inbox: TypeAlias = Mailbox[tuple[Callable[[], Any], Callable[[Any], object]]]

SOFT_CAP = 512
IDLE_SECONDS = 1.0
# Free-threaded Python frees an object that another thread drops only when its maker next runs.
IS_FREE_THREADED = "free-threading" in sys.version
LONGEST_SLEEP = 0.1 if IS_FREE_THREADED else -1

# Only single list, set and dict operations touch these; each is atomic, so nobody holds a lock.
_idle: list[_Inbox] = []
_alive: set[_Inbox] = set()
_cleaning_up: dict[threading.Event, Callable[[], float]] = {}


def spawn(work: Callable[[], T], done: Callable[[T], object], *, force: bool = False) -> bool:
    """Call `done(work())` on another thread, or give False if no thread may be had.

    Neither function may raise. `force` goes past the cap.
    """
    try:
        inbox = _idle.pop()
        if inbox.lock_factory is not threading.Lock:  # A real thread, from before gevent patched.
            _forget_threads()
            raise IndexError
    except IndexError:
        if len(_alive) >= SOFT_CAP and not force:
            return False
        inbox = Mailbox()
        try:
            threading.Thread(target=_serve, args=(inbox,), name="headrace", daemon=True).start()
        except RuntimeError:
            if force:
                raise
            return False
    inbox.put((work, done))
    return True


def _serve(inbox: _Inbox) -> None:
    _alive.add(inbox)
    while True:
        if not inbox.wait(IDLE_SECONDS):
            try:
                _idle.remove(inbox)
            except ValueError:
                if inbox in _alive:
                    continue  # Someone has just claimed this thread, and the work is on its way.
            _alive.discard(inbox)
            return
        work, done = inbox.items.popleft()
        result = work()
        if (held := held_threads.get(threading.get_ident())) is None:
            _idle.append(inbox)  # First, so that a caller woken by `done` finds this thread again.
        done(result)
        del work, done, result
        if held is not None:
            while held.holders:
                inbox.wait(0.1)
            _idle.append(inbox)


def is_here() -> bool:
    return threading.current_thread().name == "headrace"


def branch_context() -> Context:
    """A copy of the caller's context. `decimal` keeps a mutable object there, so copy that too."""
    context = copy_context()
    if "decimal" in sys.modules and (settings := context.get(_decimal_variable())) is not None:
        context.run(_decimal_variable().set, settings.copy())
    return context


@cache
def _decimal_variable() -> ContextVar[Any]:
    import decimal

    (empty := Context()).run(decimal.getcontext)
    return next(iter(empty))


def adopt_context(context: Context) -> None:
    """Keep what a step set while it ran elsewhere, as if it had run here."""
    for variable, value in context.items():
        if variable.get(context) is not value:
            variable.set(value)


def await_at_exit(finished: threading.Event, patience: Callable[[], float]) -> None:
    """Should the program end before `finished` is set, wait for `patience()` seconds."""
    for event in _cleaning_up.copy():
        if event.is_set():
            _cleaning_up.pop(event, None)
    _cleaning_up[finished] = patience


@atexit.register
def _finish_cleaning_up() -> None:
    with suppress(KeyboardInterrupt):
        for finished, patience in _cleaning_up.copy().items():
            finished.wait(patience())


def _forget_threads() -> None:
    _idle.clear()
    _alive.clear()
    _cleaning_up.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
