"""Typing cases for streams, traces and the test kit. Never executed."""

from collections.abc import AsyncIterator, Iterable, Iterator
from typing import assert_type

from headrace import (
    Extract,
    Node,
    Pipeline,
    Rejected,
    Result,
    Validated,
    batch,
    each,
    flatten,
    fold,
    fold_by,
    fork,
    join,
    keep,
    take,
    validate,
)
from headrace.testing import MemorySink, Spy, fail_at_row, fail_first


def size(text: str) -> int:
    return len(text)


def shout(text: str) -> str:
    return text.upper()


def half(n: int) -> float:
    return n / 2


def add(total: int, n: int) -> int:
    return total + n


def zero() -> int:
    return 0


def parse(text: str) -> Validated[str, int]:
    return Validated.valid(len(text))


async def fetch(key: str) -> float:
    return float(key)


async def fetch_size(key: str) -> int:
    return len(key)


async def arrive() -> AsyncIterator[str]:
    yield "row"


def total(rows: Iterable[int]) -> int:
    return sum(rows)


def joined(rows: Iterable[str]) -> str:
    return "".join(rows)


def set_aside(rows: Iterable[Rejected]) -> None: ...


def rows(words: Node[None, list[str]], numbers: Node[None, list[int]]) -> None:
    assert_type(words >> each(fetch, workers=9, rate=5), Pipeline[None, Iterator[float]])
    assert_type(words.each(lambda w: fetch(w), workers=9), Pipeline[None, Iterator[float]])
    assert_type(words >> each(size, rejects=set_aside), Pipeline[None, Iterator[int]])
    assert_type(words >> each(size, reject_on=KeyError), Pipeline[None, Iterator[int]])
    assert_type(words >> validate(parse, max_rejects=0.1), Pipeline[None, Iterator[int]])
    assert_type(words >> each(size) >> list, Pipeline[None, list[int]])
    assert_type(words >> take(2), Pipeline[None, Iterator[str]])
    assert_type(words >> batch(2) >> flatten, Pipeline[None, Iterator[str]])
    assert_type(take(2) >> total, Pipeline[Iterable[int], int])
    assert_type(take(2).run([1]), Iterator[int])
    assert_type(each(size) >> take(2) >> total, Pipeline[Iterable[str], int])
    assert_type(numbers >> fold(add, factory=zero), Pipeline[None, int])
    assert_type(numbers >> fold_by(half, 0, add), Pipeline[None, dict[float, int]])
    assert_type(numbers >> fork(total, each(half) >> list), Pipeline[None, tuple[int, list[float]]])
    words >> each(size, rejects=total)  # type: ignore[arg-type]
    words >> each(size, wokers=2)  # type: ignore[call-overload]
    words >> validate(size)  # type: ignore[arg-type]
    numbers >> validate(parse)  # type: ignore[operator]
    numbers >> keep(shout)  # type: ignore[operator]
    words >> fold(0, add)  # type: ignore[operator]
    numbers >> flatten  # type: ignore[operator]
    words >> take(2) >> total  # type: ignore[operator]
    # gap in pyrefly: Different inputs
    numbers >> fork(total, joined)  # type: ignore[operator]


def joins(words: Node[None, list[str]], numbers: Node[None, list[int]]) -> None:
    assert_type((words & numbers) >> join(size, half), Pipeline[None, Iterator[tuple[str, int]]])
    assert_type(
        (words | numbers) >> join(size, half, how="left"),
        Pipeline[None, Iterator[tuple[str, int | None]]],
    )
    assert_type(
        (words & numbers) >> join(size, half, how="full"),
        Pipeline[None, Iterator[tuple[str | None, int | None]]],
    )
    (numbers & words) >> join(size, half)  # type: ignore[arg-type]


def async_sources() -> None:
    assert_type(Extract(arrive) >> each(size), Pipeline[object, Iterator[int]])
    assert_type(Extract(arrive).each(lambda row: row.upper()), Pipeline[object, Iterator[str]])
    Extract(arrive) >> joined  # type: ignore[operator]


def kit(pipeline: Pipeline[str, int], count: Node[str, int], words: Node[None, list[str]]) -> None:
    assert_type(pipeline.trace("").result, Result[int])
    assert_type(pipeline.replace(count, size), Pipeline[str, int])
    assert_type(pipeline.replace(count, fetch_size), Pipeline[str, int])
    assert_type(pipeline.replace(size, Spy(size)), Pipeline[str, int])
    assert_type(pipeline.replace(fetch_size, size), Pipeline[str, int])
    assert_type(pipeline.replace(Extract(zero), Extract(5)), Pipeline[str, int])
    assert_type(pipeline.replace(Extract(zero), zero), Pipeline[str, int])
    assert_type(pipeline.replace("count", shout), Pipeline[str, int])
    assert_type(Spy(size).calls, list[str])
    assert_type(fail_first(2, fetch), Node[str, float])
    assert_type(words >> fail_at_row(1) >> MemorySink[str](), Pipeline[None, int])
    pipeline.replace(count, shout)  # type: ignore[arg-type]
    pipeline.replace(count, half)  # type: ignore[arg-type]
    # gap in pyrefly, ty: Different inputs
    pipeline.replace(size, half)  # type: ignore[call-overload]
    words >> MemorySink[int]()  # type: ignore[operator]
