"""A queue for one reader.

Not `queue.SimpleQueue`: before Python 3.13 its `get` can block for ever when the timeout is tiny,
and gevent cannot patch one. Not `queue.Queue`: it holds a lock while Ctrl-C can land.
"""

from __future__ import annotations

import threading
from collections import deque
from typing import Any, Generic, TypeVar

T = TypeVar("T")

#: By thread id, the `Errands` of the threads that have any. Such a thread does them as it waits.
held_threads: dict[int, Any] = {}


class Mailbox(Generic[T]):
    __slots__ = ("_bell", "items", "lock_factory")

    def __init__(self) -> None:
        self.items: deque[T] = deque()
        self.lock_factory = threading.Lock  # Looked up now, since gevent may have replaced it.
        self._bell = self.lock_factory()
        self._bell.acquire()

    def put(self, item: T) -> None:
        self.items.append(item)
        self._ring()

    def _ring(self) -> None:
        try:
            self._bell.release()
        except RuntimeError:  # It has rung already.
            return

    def wait(self, timeout: float = -1) -> bool:
        """Wait for an item, and tell whether there is one. Do the thread's errands meanwhile."""
        while not self.items:
            if (own := held_threads.get(threading.get_ident())) is not None:
                own.wake = self._ring
                own.do()
            if not self._bell.acquire(True, timeout):
                return False
        return True

    def get(self) -> T:
        self.wait()
        return self.items.popleft()
