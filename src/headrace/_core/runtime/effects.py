"""What a handler may ask its driver to do."""

from __future__ import annotations

from collections.abc import Coroutine, Generator, Sequence
from typing import Any, NamedTuple, TypeAlias

from headrace._core.runtime.cancel import Event, TimeLimit
from headrace._core.runtime.region import Region


class Outcome(NamedTuple):
    """Errors travel as values, since futures convert some and overlook those that are falsy."""

    value: Any = None
    error: BaseException | None = None

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value

    def replayed(self) -> Job:
        """A job that ends as this did, for work that generated code has done already."""
        yield from ()
        return self.unwrap()


class Await(NamedTuple):
    coroutine: Coroutine[Any, Any, Any]
    region: Region


class Sleep(NamedTuple):
    seconds: float
    region: Region


class Until(NamedTuple):
    """Wait until other work sets `event`, but at most for `patience` seconds."""

    event: Event
    region: Region
    patience: float | None = None


class Endure(NamedTuple):
    """As `Until`, but to the end. Gives the error of a cancellation that came meanwhile."""

    event: Event
    region: Region
    patience: float


class Together(NamedTuple):
    """Run jobs at once. Gives their outcomes, or None if the time limit passes first.

    `region` has a token of its own, with which the driver stops the jobs. With `limit`, that is
    the token, and there is one job. With `abandons`, a job may cancel that token to be rid of the
    others, and then too it gives None.
    """

    jobs: Sequence[Job]
    region: Region
    awaits: bool
    limit: TimeLimit | None = None
    abandons: bool = False


class LeaveLoop:
    """What follows may block, so go on from a thread."""


Effect: TypeAlias = Await | Sleep | Until | Endure | Together | LeaveLoop
Job: TypeAlias = Generator[Effect, Any, Any]

START = Outcome()


def resume(job: Job, outcome: tuple[Any, BaseException | None]) -> Effect | Outcome:
    """Run `job` to its next effect, or to its end."""
    value, failure = outcome
    try:
        return job.send(value) if failure is None else job.throw(failure)
    except StopIteration as end:
        return tuple.__new__(Outcome, (end.value, None))  # Twice as quick as calling the class.
    except BaseException as error:
        return Outcome(None, error)


def ask(effect: Effect) -> Job:
    return (yield effect)


def off_loop(region: Region) -> Job:
    if region.run.on_loop():
        yield LeaveLoop()
