"""Typing cases for graphs, resources, failure handling and async streams. Never executed."""

import asyncio
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Coroutine,
    Generator,
    Iterator,
)
from contextlib import asynccontextmanager, contextmanager
from typing import Any, assert_type

from headrace import (
    Extract,
    Node,
    Pipeline,
    RateLimit,
    Reader,
    Result,
    Validated,
    Wire,
    combine,
    each,
    ensure,
    graph,
    identity,
    parallel,
    requires,
    spread,
)


def size(text: str) -> int:
    return len(text)


def half(n: int) -> float:
    return n / 2


def repeat(text: str, times: int) -> list[str]:
    return [text] * times


def parse(text: str) -> Validated[str, int]:
    return Validated.valid(len(text))


async def size_later(text: str) -> int:
    return len(text)


def decorated(text: str) -> Awaitable[int]:
    return size_later(text)


def wrapped(text: str) -> Coroutine[Any, Any, int]:
    return size_later(text)


async def maybe(text: str) -> int | None:
    return None


def as_task(text: str) -> asyncio.Task[int]:
    return asyncio.create_task(size_later(text))


def graphs() -> None:
    @graph
    def flow(text: Wire[str]) -> Wire[list[str]]:
        count = text >> size_later
        assert_type(count, Pipeline[object, int])
        assert_type(parallel(text, count, fail_fast=True), Pipeline[object, tuple[str, int]])
        combine(count, text) >> spread(repeat)  # type: ignore[arg-type]
        count >> size  # type: ignore[operator]
        return combine(text, count) >> spread(repeat)

    assert_type(flow, Pipeline[str, list[str]])
    flow.run(1)  # type: ignore[arg-type]

    def wrong(text: Wire[str]) -> Wire[str]:
        return text >> size  # type: ignore[return-value]

    graph(size)  # type: ignore[arg-type]
    graph(wrong)


def awaitables() -> None:
    assert_type(Node(decorated) >> half, Pipeline[str, float])
    assert_type(Node(str.strip) >> as_task >> half, Pipeline[str, float])
    assert_type(combine(decorated, size), Pipeline[str, tuple[int, int]])
    # gap in ty: Declared awaitables
    assert_type(Extract(["a"]) >> each(decorated), Pipeline[object, Iterator[int]])
    assert_type(parallel(size_later, decorated), Pipeline[str, tuple[int, int]])
    assert_type(Node(str.strip) >> wrapped >> half, Pipeline[str, float])
    assert_type(Node(str.strip) >> maybe, Pipeline[str, int | None])
    Node(decorated) >> size  # type: ignore[operator]


async def failure() -> None:
    assert_type(Node(size).or_else(str.upper, on=KeyError), Pipeline[str, int | str])
    assert_type(Node(size).or_else(size_later), Pipeline[str, int])
    Node(size).or_else(half)  # type: ignore[arg-type]
    assert_type(Node(size).with_rate(RateLimit(5)).on_loop(), Node[str, int])
    assert_type(Node(size).with_retry(delay=lambda error, attempt: attempt / 2), Node[str, int])
    Node(size).with_retry(delay=1)  # type: ignore[call-overload]
    assert_type(ensure(parse), Node[str, int])
    ensure(size)  # type: ignore[arg-type]
    assert_type(parse("a").get_or_raise(), int)
    assert_type(await Node(size).safe_run_async("a"), Result[int])
    assert_type(Node(size) >> identity, Pipeline[str, int])
    assert_type(Node(size) & identity, Pipeline[str, tuple[int, str]])
    each(size, rate=RateLimit(5))


@contextmanager
def open_number() -> Generator[int]:
    yield 1


@asynccontextmanager
async def open_number_later() -> AsyncGenerator[int]:
    yield 1


@requires
def padded(width: int, text: str) -> bytes:
    return text.ljust(width).encode()


def resources(named: Reader[str, Node[str, int]], plain: Reader[int, int]) -> None:
    assert_type(padded.using(open_number), Pipeline[str, bytes])
    assert_type(padded.using(open_number_later), Pipeline[str, bytes])
    named.using(open_number)  # type: ignore[arg-type]
    plain.using(open_number)  # type: ignore[misc]


def whole(n: float) -> int:
    return round(n)


async def total(rows: AsyncIterable[int]) -> float:
    return sum([row async for row in rows])


async def halves(rows: AsyncIterable[int]) -> AsyncIterator[float]:
    async for row in rows:
        yield row / 2


async def streams() -> None:
    sizes = Node(str.split) >> each(size)
    with sizes.stream("a b") as rows:
        assert_type(rows, Iterator[int])
    async with sizes.stream("a b") as later:
        assert_type(later, AsyncIterator[int])
    assert_type(halves >> each(whole), Pipeline[AsyncIterable[int], Iterator[int]])
    sizes.stream(1)  # type: ignore[arg-type]
    Node(size).stream("a")  # type: ignore[misc]
    assert_type(sizes >> total, Pipeline[str, float])
    assert_type(sizes >> halves, Pipeline[str, AsyncIterator[float]])
    Node(str.split) >> each(str.upper) >> total  # type: ignore[operator]
    assert_type(sizes.head(2, "a b"), list[int])
    assert_type((Extract("a b") >> sizes).head(), list[int])
    assert_type(sizes.until("split"), Pipeline[str, Any])
