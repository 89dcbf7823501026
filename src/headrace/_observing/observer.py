"""The interface through which a run is followed."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from headrace._core.rules.log import logger

if TYPE_CHECKING:
    from headrace._observing.step import Step
    from headrace._values.rejected import Rejected


class Observer:
    """Follows a run. Override what you need, and pass it to `observed`.

    >>> from headrace import Transform
    >>> class Printer(Observer):
    ...     def finished(self, step):
    ...         print(step.name, step.status)
    >>> (Transform(int) >> abs).observed(Printer()).run("-3")
    int ok
    abs ok
    chain ok
    3

    Methods are called on whichever thread runs the step. What they raise is logged, and changes
    nothing in the run.
    """

    def started(self, step: Step) -> None:
        """A step begins. Steps that run once for each item of a stream are not announced."""

    def finished(self, step: Step) -> None:
        """A step has ended; a lazy one, when its stream has."""

    def around(self, step: Step) -> AbstractContextManager[object] | None:
        """A context to enter around each call of a user's function, if any."""
        return None

    def retrying(self, step: Step, error: Exception, delay: float) -> None:
        """An attempt failed, and the next starts in `delay` seconds."""

    def recovered(self, step: Step, error: Exception) -> None:
        """A fallback is about to answer for `error`."""

    def rejected(self, step: Step, row: Rejected) -> None:
        """A row goes to the rejects sink."""


def tell(listener: object, method: str, *details: Any) -> Any:
    try:
        return getattr(listener, method)(*details)
    except Exception:
        logger().exception("%s.%s failed", type(listener).__name__, method)
        return None
