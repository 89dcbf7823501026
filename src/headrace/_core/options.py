"""Types that several signatures share. Only type checkers import this."""

from collections.abc import AsyncIterable, Awaitable, Callable, Hashable, Iterable, Iterator
from concurrent.futures import Executor
from datetime import timedelta
from typing import Any, Generic, Protocol, TypeAlias

from typing_extensions import TypedDict, TypeVar

from headrace._values.errors import ErrorFilter
from headrace._values.rate import RateLimit
from headrace._values.rejected import Rejected

A = TypeVar("A")
B = TypeVar("B")
In = TypeVar("In", contravariant=True)
Out = TypeVar("Out", covariant=True)

# Recursive, since only then does mypy take B from inside an awaitable rather than give up.
Eventually: TypeAlias = B | Awaitable["Eventually[B]"]
Member: TypeAlias = Callable[[A], Eventually[B]]
Rows: TypeAlias = Iterable[A] | AsyncIterable[A]
Item = TypeVar("Item", default=Any)
RejectsSink: TypeAlias = Callable[[Iterator[Rejected[Item]]], object]
Delay: TypeAlias = Callable[[Exception, int], float | timedelta | None]


class _Async(Protocol[In, Out]):
    def __call__(self, value: In, /) -> Awaitable[Out]: ...


# For constructors. It accepts no more than `Member`, but without `_Async` ty infers the union of
# a coroutine and its result. Elsewhere it would have ty pass an awaitable to a generic function.
Wrapped: TypeAlias = Member[A, B] | _Async[A, B]


# Closed, or ty would allow a misspelt keyword.
class RetryOptions(TypedDict, total=False, closed=True):
    max_attempts: int | None
    initial_delay: float | timedelta
    backoff_factor: float
    max_delay: float | timedelta | None
    jitter: float
    on: ErrorFilter


class _WorkerOptions(TypedDict, Generic[A], total=False):
    workers: int | None
    window: int | None
    key: Callable[[A], Hashable] | None
    ordered: bool | None
    rate: float | RateLimit | None
    executor: Executor | None
    rejects: RejectsSink[A] | None
    max_rejects: float | None
    reject_on: ErrorFilter


class EachOptions(_WorkerOptions[A], total=False, closed=True):
    chunk_size: int


class BatchOptions(_WorkerOptions[A], total=False, closed=True):
    within: float | timedelta | None
