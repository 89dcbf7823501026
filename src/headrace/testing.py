"""Fakes and faults for testing pipelines. Put them in with `patched` or `Node.replace`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count
from pickle import PicklingError
from typing import Any, Generic, NoReturn, TypeVar, overload

from headrace._core.combinators.etl import Load
from headrace._core.combinators.graphs import identity
from headrace._core.node import Node, pipeline
from headrace._core.options import Member, Rows
from headrace._core.plan import build, functions, text
from headrace._core.plan import records as r
from headrace._core.runtime import pacing
from headrace._patching import patched
from headrace._publishing.commit import stage
from headrace._streams import records
from headrace._streams.frames import as_rows
from headrace._values import checks
from headrace._values.errors import TooManyRejects
from headrace.extend import noted, sink

__all__ = [
    "InjectedFault",
    "MemorySink",
    "Spy",
    "fail_at_row",
    "fail_first",
    "no_delays",
    "patched",
]

A = TypeVar("A")
B = TypeVar("B")


class InjectedFault(Exception):
    """What `fail_first` and `fail_at_row` raise, unless they are given another error."""


class no_delays:
    """Skip the waits of retries and rate limits, on every thread, and list their lengths.

    >>> with no_delays() as waits:
    ...     fail_first(2, len).with_retry(initial_delay=60).run("tea")
    3
    >>> waits
    [60.0, 120.0]

    Timeouts still take real time.
    """

    def __enter__(self) -> list[float]:
        self._waits: list[float] = []
        pacing.recorders.append(self._waits)
        return self._waits

    def __exit__(self, *error: object) -> None:
        pacing.recorders[:] = [each for each in pacing.recorders if each is not self._waits]


class Spy(Node[A, B], Generic[A, B]):
    """A node that acts as `step`, and records each of its inputs in `calls`.

    >>> spy = Spy(len)
    >>> spy.run("tea"), spy.calls
    (3, ['tea'])

    With no `step`, it gives its input back.
    """

    @overload
    def __init__(self: Spy[Any, Any], /) -> None: ...
    @overload
    def __init__(self, step: Member[A, B], /) -> None: ...
    def __init__(self, step: object = None, /) -> None:
        self.calls: list[A] = []
        self._hold(_before(self.calls.append, step, "spy"))


class MemorySink(Load[Iterable[A], int]):
    """A sink that keeps its rows in the list `rows`, and returns how many it was given.

    >>> out = MemorySink()
    >>> out.run([1, 2]), out.rows
    (2, [1, 2])

    As with a file, a run that fails before the sink publishes leaves the rows as they were:

    >>> (out & (lambda rows: 1 / 0)).atomic().safe_run([3]).error, out.rows
    (ZeroDivisionError('division by zero'), [1, 2])

    Each run replaces the rows. With `append=True` it adds to them.
    """

    def __init__(self, *, append: bool = False) -> None:
        self.rows: list[A] = []
        collect = _Local(partial(_collect, self.rows, append))
        self._hold(sink(collect, name="memory_sink", replaces=not append)._plan)


def fail_first(calls: int, step: Member[A, B], /, *, error: Exception | None = None) -> Node[A, B]:
    """A node that raises `error` for its first `calls` calls, and then acts as `step`.

    >>> flaky = fail_first(1, len)
    >>> flaky.safe_run("tea").error, flaky.run("tea")
    (InjectedFault('call 1 of 1 that fail'), 3)

    The count carries on from one run to the next, so make a new one for each test.
    """
    checks.whole("calls", calls, least=0)
    numbers = count(1)

    def fault(value: object) -> None:
        if (number := next(numbers)) <= calls:
            raise InjectedFault(f"call {number} of {calls} that fail") if error is None else error

    return pipeline(_before(fault, step, "fail_first"))


def fail_at_row(
    position: int, /, *, error: Exception | None = None
) -> Callable[[Rows[A]], Iterator[A]]:
    """A stream step that raises `error` in place of the row at this zero-based position.

    >>> from headrace import Extract
    >>> (Extract("abc") >> fail_at_row(1) >> list).safe_run().error
    InjectedFault('at row 1')
    """
    checks.whole("position", position, least=0)

    faulty = r.Call((), None, partial(_faulty, position, error), "fail_at_row")
    # After a stream step, which closes the source and accepts an async one.
    return pipeline(r.Chain((records.each(identity), faulty), f"fail_at_row({position})"))


def _faulty(position: int, error: Exception | None, rows: Iterable[A]) -> Iterator[A]:
    for number, row in enumerate(rows):
        if number == position:
            raise InjectedFault(f"at row {position}") if error is None else error
        yield row


class _Local:
    """A function that refuses pickling: a copy in another process would record out of sight."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    def __reduce__(self) -> NoReturn:
        raise PicklingError(
            "Spy, MemorySink and fail_first work only in the test's own process: for the "
            "executor=, use a ThreadPoolExecutor."
        )


def _before(effect: Callable[[Any], object], step: object, name: str) -> r.Plan:
    def passing_on(value: Any = None) -> Any:
        effect(value)
        return value

    if step is None:
        return r.Call((), None, _Local(passing_on), name)
    least, most = functions.arity(step) or (1, 1)
    plan = build.step(step, name, "spread" if least > 1 else "value" if most else "nothing")
    first = r.Call((), None, _Local(passing_on), name, "value" if plan.takes_input else "nothing")
    return r.Chain((first, plan), f"{name}({text.subject(plan)})")


def _collect(target: list[A], append: bool, rows: Iterable[A]) -> int:
    draft = list(as_rows(rows))
    if target and not (draft or append) and (rejected := noted(TooManyRejects)) is not None:
        raise TooManyRejects(f"the sink is not emptied, since {rejected}")

    def publish() -> None:
        target[len(target) if append else 0 :] = draft

    name = f"memory_sink {id(target):x}"
    # It may stand in for any kind of sink.
    stage(publish=publish, discard=draft.clear, name=name, appends=append, upserts=None)
    return len(draft)
