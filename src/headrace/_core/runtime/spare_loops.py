"""Loops for async steps that read a plain stream, and so would block the shared loop."""

from __future__ import annotations

import asyncio
import atexit
import os
import threading
from collections.abc import Coroutine
from contextvars import copy_context
from functools import partial
from typing import Any

from headrace._core.runtime import shared_loop
from headrace._core.runtime.cancel import GRACE
from headrace._core.runtime.effects import Await, ask
from headrace._core.runtime.mailbox import held_threads
from headrace._core.runtime.region import Region, Run
from headrace._core.runtime.tasks import Branch

spares: list[asyncio.AbstractEventLoop] = []  # The latest to be used is used again.


def await_apart(coroutine: Coroutine[Any, Any, Any], region: Region) -> Any:
    """Await `coroutine` on a loop of its own, on this thread, where it may block."""
    job = ask(Await(coroutine, region))
    try:
        loop = spares.pop()
    except IndexError:
        loop = asyncio.new_event_loop()
    # In a run of its own, since ours would wait for the task on another loop.
    own = Region(region, Run(None))
    task = Branch(own, bool).start(job, None, copy_context(), loop)
    # The coroutine may close a stream whose resource only this thread can leave.
    if (held := held_threads.get(threading.get_ident())) is not None:
        held.wake = partial(loop.call_soon_threadsafe, held.do)
        held.wake()
    try:
        return loop.run_until_complete(task).unwrap()
    finally:
        if task.cancel():  # Ctrl-C has landed in the loop itself.
            loop.run_until_complete(asyncio.wait([task], timeout=GRACE))
        if held is not None:
            held.wake = bool
        spares.append(loop)


@atexit.register
def _close() -> None:
    while spares:
        spares.pop().close()


def _forget() -> None:
    shared_loop.inherited.append(spares.copy())
    spares.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
