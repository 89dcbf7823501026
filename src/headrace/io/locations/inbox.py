"""An inbox is a pattern that on some days matches no file."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

is_inbox = ContextVar("headrace.inbox", default=False)


@contextmanager
def listing_an_inbox() -> Iterator[None]:
    outer = is_inbox.set(True)
    try:
        yield
    finally:
        is_inbox.reset(outer)
