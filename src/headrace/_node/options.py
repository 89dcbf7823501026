"""Types that several signatures share. Only type checkers import this."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Executor
from datetime import timedelta
from typing import TypeAlias, TypedDict, TypeVar

from headrace._values.errors import ErrorFilter
from headrace._values.rate import RateLimit
from headrace._values.rejected import Rejected

A = TypeVar("A")
B = TypeVar("B")

# Recursive, since only then does mypy take B from inside an awaitable rather than give up.
Eventually: TypeAlias = B | Awaitable["Eventually[B]"]
Member: TypeAlias = Callable[[A], Eventually[B]]
Rows: TypeAlias = Iterable[A] | AsyncIterable[A]
RejectsSink: TypeAlias = Callable[[Iterator[Rejected]], object]
Delay: TypeAlias = Callable[[Exception, int], float | timedelta | None]


class RetryOptions(TypedDict, total=False):
    max_attempts: int
    initial_delay: float | timedelta
    backoff_factor: float
    max_delay: float | timedelta | None
    jitter: float
    on: ErrorFilter


class RejectOptions(TypedDict, total=False):
    rejects: RejectsSink | None
    max_rejects: float | None


class EachOptions(RejectOptions, total=False):
    workers: int | None
    ordered: bool
    rate: float | RateLimit | None
    executor: Executor | None
    chunk_size: int
    reject_on: ErrorFilter
