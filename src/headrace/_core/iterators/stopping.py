"""Closing an iterator, and telling it why."""

from __future__ import annotations

from contextlib import suppress
from types import GeneratorType
from typing import Any
from weakref import WeakKeyDictionary, ref

from headrace._core.plan.one_shot import Lazy
from headrace._core.runtime.cancel import Event
from headrace._values.errors import StreamAborted

# A trace puts a generator around a step's own. Closing that must reach the one inside, but merely
# dropping it must not, since the step may hand out the same generator again.
wrapped_by: WeakKeyDictionary[Any, ref[Any]] = WeakKeyDictionary()


class Demand:
    """Tells the iterators before a reader, through any code between, why it has stopped reading."""

    def __init__(self, failure: BaseException | None = None, *, unwinds: object = None) -> None:
        self.failure = failure
        self.unwanted = Event()  # Set by one that reads ahead, once nobody wants more.
        self.unwinds = unwinds  # The run whose streams wait for no further row after that.

    def objection(self, run: object) -> BaseException | None:
        """What to raise rather than wait for a row that may never come."""
        if self.unwanted.is_set and run is self.unwinds:
            return Unwind(self.failure, None)
        if self.unwanted.is_set and self.failure is not None:
            error = StreamAborted("no more rows were wanted after a failure")
            error.__cause__ = self.failure
            return error
        return None


class Stop(BaseException):
    """Thrown into a generator to end it: for the failure `reason`, or because enough was read.

    With `why`, reading on raises, instead of looking like the end of the data.
    """

    def __init__(self, reason: BaseException | None, why: str | None) -> None:
        self.reason = reason
        self.why = why if reason is None else f"by a failure elsewhere ({type(reason).__name__})"


class Unwind(Stop):
    """Raised where a row is awaited. It ends every iterator from there up to their reader."""


def stop(generator: Any, reason: BaseException | None, why: str | None = None) -> None:
    """Throw `Stop` into a generator, unless it has ended or is running.

    One that is running belongs to abandoned work on another thread, which stops at its next item.
    """
    if generator is None or generator.gi_running or generator.gi_frame is None:
        return
    try:
        with suppress(StopIteration):
            generator.throw(Stop(reason, why))
    except ValueError as error:
        # With no frame of the generator's, this only says that another thread has just entered it.
        if error.__traceback__ and error.__traceback__.tb_next:
            raise


def close(source: Any, reason: BaseException | None) -> None:
    if isinstance(source, Lazy):
        source.stop(reason)
    elif hasattr(source, "__next__") and hasattr(source, "close"):
        if type(source) is GeneratorType and (wrapped := wrapped_by.get(source)):
            close(wrapped(), reason)
        source.close()
