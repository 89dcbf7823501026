"""The steps that read their input apart from their reader: `prefetch`, and `batch` by time."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from itertools import chain
from time import monotonic
from typing import Any, TypeAlias

from headrace._core.runtime.blocking import TaskGroup
from headrace._streams import waiting
from headrace._streams.feed import Feed
from headrace._streams.reshape import Reshaping
from headrace._streams.waiting import Wait

#: Gives lists of the step's rows, and what it waits for between them.
Policy: TypeAlias = Callable[[Reshaping, Any, TaskGroup], Iterator[list[Any] | Wait]]


def prefetched(size: int, step: Reshaping, source: Any, group: TaskGroup) -> Iterator[Any]:
    feed = Feed(source, step.site, step.opened, group.nudge, copies=True)
    wanted = step.opened.wanted.rows if step.opened.wanted else 0
    while not feed.has_ended:
        _forget_news(group)
        most = min(size, wanted) if wanted > 0 else size
        feed.allow(most)
        # Half at a time, so that the other half can be read meanwhile.
        if rows := feed.take(max(1, most // 2)):
            is_all, wanted = wanted == len(rows), wanted - len(rows)
            feed.allow(0 if is_all else min(most - len(rows) + 1, wanted if wanted > 0 else size))
            yield rows
        elif not feed.has_ended:
            yield Wait()
    if feed.error is not None:
        raise feed.error


def timed_batches(
    size: int, within: float, step: Reshaping, source: Any, group: TaskGroup
) -> Iterator[Any]:
    step.expect_batches_of(size)
    feed, due = Feed(source, step.site, step.opened, group.nudge), 0.0
    rows: list[Any] = []
    while rows or not feed.has_ended:
        _forget_news(group)
        more = feed.take(size - len(rows))
        if more and not rows:
            due = feed.since + within
        rows += more
        if rows and (len(rows) == size or feed.has_ended or due <= monotonic()):
            feed.allow(0 if step.opened.wanted else size)
            yield [rows]
            rows = []
        elif not (more or feed.has_ended):
            yield Wait(max(0, due - monotonic()) if rows else None)
    if feed.error is not None:
        raise feed.error


def _forget_news(group: TaskGroup) -> None:
    group.check()
    while group.has_news():
        group.take(0)


def _group(step: Reshaping) -> TaskGroup:
    step.opened.at_end((group := TaskGroup.under(step.opened.region)).finish)
    return group


def plainly(policy: Policy, step: Reshaping, source: Any) -> Iterator[Any]:
    lists = waiting.blocking(policy(step, source, group := _group(step)), group)
    return step.opened.stoppable(chain.from_iterable(lists))


async def on_loop(policy: Policy, step: Reshaping, source: Any) -> AsyncIterator[Any]:
    async for rows in waiting.on_loop(policy(step, source, group := _group(step)), group):
        for row in rows:
            yield row
