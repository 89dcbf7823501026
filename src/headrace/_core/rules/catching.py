"""Which errors a retry, a fallback or a rejects sink may answer for."""

from __future__ import annotations

import sys
from typing import Any

from headrace._core.plan.one_shot import AWAITED, usage
from headrace._core.rules import notes
from headrace._values.errors import ErrorFilter, StreamAborted, UsageError, failures


def matches(on: ErrorFilter, error: Exception) -> bool:
    """Whether `on` covers `error` and all that failed beside it."""
    # Wiring mistakes and other steps' failures are not this step's to recover from.
    # Nor is quitting the debugger.
    quitting = getattr(sys.modules.get("bdb"), "BdbQuit", UsageError)
    if any(isinstance(each, (UsageError, StreamAborted, quitting)) for each in failures(error)):
        return False
    errors = map(notes.original, failures(error))
    if isinstance(on, type | tuple):
        return all(isinstance(each, on) for each in errors)
    for each in errors:
        answer: Any = on(each)
        if usage(type(answer)) in AWAITED:
            getattr(answer, "close", bool)()
            raise TypeError("on= needs a plain predicate, not an async one")
        if not answer:
            return False
    return True
