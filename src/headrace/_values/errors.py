"""The exceptions that headrace raises on its own account."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

ErrorFilter: TypeAlias = (
    "type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], bool]"
)


class UsageError(Exception):
    """A fault in the pipeline itself, which no retry, fallback or rejects sink may hide."""


class WiringError(UsageError, TypeError):
    """Steps are put together in a way that cannot work, or that would lose data."""


class SharedTargetError(WiringError, ValueError):
    """Two sinks write one target, so that one would undo the other's work."""


class RunningLoopError(UsageError, RuntimeError):
    """Waiting for a coroutine here would block the event loop."""


class StepTimeout(TimeoutError):
    """A node did not finish within its `with_timeout`."""


class InvalidRow(ValueError):
    """A value failed the check of `ensure` or `validate`. `errors` holds every reason."""

    @property
    def errors(self) -> tuple[object, ...]:
        return self.args

    def __str__(self) -> str:
        return "; ".join(map(str, self.args))


class TooManyRejects(Exception):
    """A step rejected more rows than `max_rejects` allows, or every row."""


class StreamAborted(Exception):
    """The stream that a step was reading was cut short by a failure elsewhere."""


class RemoteError(Exception):
    """Stands in for an exception that could not be carried back from another process."""


def failures(error: BaseException) -> tuple[BaseException, ...]:
    """`error`, and those of the branches that failed beside it."""
    return (error, *vars(error).get("also_failed", ()))


# So that a traceback shows the name that users import.
for _error in (InvalidRow, RemoteError, StepTimeout, StreamAborted, TooManyRejects, WiringError):
    _error.__module__ = "headrace"
SharedTargetError.__module__ = "headrace.extend"
