"""The `headrace` logger. It is never shown an input, or an error's message, which may quote one."""

from __future__ import annotations

import sys
from functools import cache
from typing import TYPE_CHECKING

from headrace._core.plan import text

if TYPE_CHECKING:
    from logging import Logger

    from headrace._core.rules.notes import Located


@cache
def logger() -> Logger:
    import logging

    log = logging.getLogger("headrace")
    log.addHandler(logging.NullHandler())
    return log


def is_heard() -> bool:
    """Whether a handler would get a warning. Making one for nobody costs more than a fallback."""
    if "logging" not in sys.modules:
        return False
    log = logger()
    return bool(log.root.handlers or log.filters) or len(log.handlers) != 1


def warn(site: Located, error: Exception, what_follows: str) -> None:
    if is_heard():
        step = repr(text.subject(site.plan)) + (f" ({path})" if (path := site.path()) else "")
        logger().warning("%s raised %s; %s", step, type(error).__name__, what_follows)
