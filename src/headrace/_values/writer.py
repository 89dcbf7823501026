"""A value with its log."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Generic, ParamSpec, TypeVar, final

from headrace._values.frozen import Value
from headrace._values.joined import items_of, join

A = TypeVar("A")
E = TypeVar("E")
P = ParamSpec("P")
Log = TypeVar("Log", covariant=True)
Out = TypeVar("Out", covariant=True)


@final
class Writer(Value, Generic[Log, Out]):
    """A value, and the log entries made on the way to it.

    >>> doubled = Writer(["read"], 2).flat_map(lambda n: Writer(["doubled"], n * 2))
    >>> doubled.run()
    (['read', 'doubled'], 4)
    """

    log: tuple[Log, ...]
    value: Out

    if not TYPE_CHECKING:
        log = property(lambda self: items_of(vars(self)["log"]))

    def __init__(self, log: Sequence[Log], value: Out) -> None:
        if isinstance(log, str | bytes):
            raise TypeError("a Writer's log is a list of entries: write Writer([entry], value)")
        vars(self).update(log=tuple(log), value=value)

    def run(self) -> tuple[list[Log], Out]:
        """The log and the value."""
        return list(self.log), self.value

    def map(self, fn: Callable[[Out], A], /) -> Writer[Log, A]:
        """Change the value and keep the log."""
        return self.flat_map(lambda value: Writer((), fn(value)))

    def flat_map(self, fn: Callable[[Out], Writer[E, A]], /) -> Writer[Log | E, A]:
        """Go on with `fn(value)`, and add its log to this one."""
        after = fn(self.value)
        if not isinstance(after, Writer):
            raise TypeError(f"flat_map needs a Writer, not {type(after).__name__}: try map")
        whole: Writer[Log | E, A] = Writer((), after.value)
        vars(whole)["log"] = join(vars(self)["log"], vars(after)["log"])
        return whole

    def __getstate__(self) -> dict[str, object]:
        return self._values()

    def __iter__(self) -> Generator[Log, None, Out]:
        yield from self.log
        return self.value


def writes(fn: Callable[P, Generator[E, None, A]], /) -> Callable[P, Writer[E, A]]:
    """Make a generator function give a `Writer`: it yields log entries, and returns the value.

    >>> @writes
    ... def halve(n):
    ...     yield f"halving {n}"
    ...     return n // 2
    >>> halve(8).flat_map(halve).run()
    (['halving 8', 'halving 4'], 2)

    Inside it, `value = yield from other` adds another writer's log, and gives its value.
    """

    @wraps(fn)
    def collect(*args: P.args, **kwargs: P.kwargs) -> Writer[E, A]:
        entries, log = fn(*args, **kwargs), []
        if not isinstance(entries, Generator):
            raise TypeError("@writes needs a function that yields its log entries")
        while True:
            try:
                log.append(next(entries))
            except StopIteration as end:
                return Writer(log, end.value)

    return collect
