"""The event loop of every sync run. It lasts as long as the process, as async clients expect."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import TYPE_CHECKING, Any

from headrace._core.runtime import pool
from headrace._core.runtime.mailbox import Mailbox

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from concurrent.futures import ThreadPoolExecutor

# Empty or of one entry. Threads may race to fill it, and `setdefault` picks one with no lock.
_running: dict[None, tuple[AbstractEventLoop, int]] = {}
# Collecting a parent's loop would take its descriptors out of the poller that both still share.
inherited: list[object] = []


def get() -> tuple[AbstractEventLoop, int]:
    """The loop, and the id of its thread."""
    if not _running:
        ready: Mailbox[BaseException | None] = Mailbox()
        threading.Thread(
            target=Context().run, args=(_serve, ready), name="headrace loop", daemon=True
        ).start()
        if (error := ready.get()) is not None:
            raise error
    return _running[None]


def _serve(ready: Mailbox[BaseException | None]) -> None:
    import asyncio

    try:
        mine = asyncio.new_event_loop(), threading.get_ident()
    except BaseException as error:
        return ready.put(error)
    mine[0].set_default_executor(_executor())
    if _running.setdefault(None, mine) is not mine:
        mine[0].close()
        return ready.put(None)
    ready.put(None)
    asyncio.set_event_loop(mine[0])
    if pool.IS_FREE_THREADED:
        _keep_waking(mine[0])
    while True:  # One step's task may stop the loop, or exit, but the other runs need it still.
        with suppress(SystemExit, KeyboardInterrupt):
            mine[0].run_forever()


def _keep_waking(loop: AbstractEventLoop) -> None:
    """Wake the loop now and then, so that this thread frees the objects that others drop."""
    loop.call_later(pool.LONGEST_SLEEP, _keep_waking, loop)


def _executor() -> ThreadPoolExecutor:
    """One that never queues, or a run's `to_thread` calls could starve or deadlock another's."""
    from concurrent.futures import Future, ThreadPoolExecutor

    class Unqueued(ThreadPoolExecutor):
        def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
            future: Future[Any] = Future()

            def work() -> None:
                if future.set_running_or_notify_cancel():
                    try:
                        future.set_result(fn(*args, **kwargs))
                    except BaseException as error:
                        future.set_exception(error)

            pool.spawn(work, bool, force=True)
            return future

    return Unqueued()


def is_here() -> bool:
    return bool(_running) and _running[None][1] == threading.get_ident()


def is_this(loop: object) -> bool:
    return bool(_running) and _running[None][0] is loop


def _forget() -> None:
    inherited.append(_running.pop(None, None))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
