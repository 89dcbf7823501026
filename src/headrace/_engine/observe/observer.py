"""The interface through which a run is followed, and the logging that is always on."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol

from headrace._plan import text

if TYPE_CHECKING:
    from logging import Logger

    from headrace._engine.observe.step import Step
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


class _Log(Observer):
    """Gives an error's type only, since its message can quote users' data."""

    def retrying(self, step: Step, error: Exception, delay: float) -> None:
        logger().warning("%s raised %s; retrying in %.3g s", _title(step), _kind(error), delay)

    def recovered(self, step: Step, error: Exception) -> None:
        logger().warning("%s raised %s; using its fallback", _title(step), _kind(error))

    def rejected(self, step: Step, row: Rejected) -> None:
        logger().info("%r rejected item %d", row.step, row.position)


def _title(step: Step) -> str:
    return repr(text.subject(step._plan)) + (f" ({step.path})" if step.path else "")


def _kind(error: Exception) -> str:
    return type(error).__name__


@cache
def logger() -> Logger:
    import logging

    log = logging.getLogger("headrace")
    log.addHandler(logging.NullHandler())
    return log


_LOG = _Log()


class _Observers(Protocol):
    observers: tuple[Observer, ...]


class _Reporting(Protocol):
    @property
    def reported_step(self) -> Step: ...
    @property
    def watch(self) -> _Observers | None: ...


def report(site: _Reporting, event: str, *details: Any) -> None:
    # Nobody can be listening to a logger before `logging` has been imported.
    if "logging" in sys.modules:
        tell(_LOG, event, site.reported_step, *details)
    for observer in site.watch.observers if site.watch else ():
        tell(observer, event, site.reported_step, *details)


def tell(listener: object, method: str, *details: Any) -> Any:
    try:
        return getattr(listener, method)(*details)
    except Exception:
        logger().exception("%s.%s failed", type(listener).__name__, method)
        return None
