"""An inbox is a pattern that on some days matches no file."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from headrace.io.locations.base import Location
from headrace.io.locations.local import LocalFile

_is_inbox = ContextVar("headrace.inbox", default=False)


@contextmanager
def listing_an_inbox() -> Iterator[None]:
    outer = _is_inbox.set(True)
    try:
        yield
    finally:
        _is_inbox.reset(outer)


def may_be_empty(pattern: Location) -> bool:
    """Not if its folder is missing, which is a slip or a disk that is not mounted."""
    if _is_inbox.get() and isinstance(pattern, LocalFile):
        return os.path.isdir(os.path.dirname(re.split(r"[*?[]", pattern.path)[0]) or ".")
    return _is_inbox.get()
