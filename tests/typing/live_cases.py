"""Typing cases for live streams and batches. Never executed."""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import assert_type

from headrace import Extract, Node, Pipeline, batch, each, each_batch, prefetch
from headrace.io import Written, append_jsonl, write_jsonl


def size(text: str) -> int:
    return len(text)


def sign(n: int) -> bool:
    return n < 0


def sizes(texts: Sequence[str]) -> list[int]:
    return [len(text) for text in texts]


async def fetch_all(keys: list[str]) -> list[float]:
    return [float(key) for key in keys]


async def arrive() -> AsyncIterator[str]:
    yield "row"


words, numbers = Extract(["a"]), Extract([1])

assert_type((words >> each(size, workers=2, key=size, window=9)).run(), Iterator[int])
assert_type((words >> each(size, key=lambda word: word.lower())).run(), Iterator[int])
assert_type(words.each(size, key=lambda word: word.lower()).run(), Iterator[int])
assert_type((words >> each_batch(sizes, 9)).run(), Iterator[int])
assert_type((words >> each_batch(fetch_all, 9, within=0.2, key=size)).run(), Iterator[float])
assert_type((words >> each_batch(Node(fetch_all).with_retry(), 9)).run(), Iterator[float])
assert_type((words >> batch(2, within=0.2)).run(), Iterator[list[str]])
assert_type((words >> prefetch(2)).run(), Iterator[str])
assert_type((Extract(arrive) >> prefetch(2) >> each(size)).run(), Iterator[int])
assert_type((Extract(arrive) >> list).run(), list[str])
assert_type((Extract(arrive) >> write_jsonl("a")).run(), Written)
assert_type((words >> append_jsonl("a")).run(), Written)
assert_type(Node(size).with_rate(5, cost=size).with_retry(max_attempts=None), Node[str, int])
counted: Pipeline[Iterable[str], Iterator[int]] = each_batch(sizes, 2) >> each(abs)

numbers >> each_batch(sizes, 9)  # type: ignore[arg-type]
numbers >> prefetch(2) >> each(size)  # type: ignore[arg-type]
each_batch(size, 9)  # type: ignore[arg-type]
words.each(size, key=sign)  # type: ignore[arg-type]
Node(size).with_rate(5, cost=sign)  # type: ignore[arg-type]
