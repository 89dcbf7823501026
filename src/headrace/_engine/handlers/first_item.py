"""Pulling the first item of a lazy result, so that a retry or fallback covers its start."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from functools import partial
from itertools import chain
from typing import Any

from headrace._engine.rules import notes
from headrace._engine.rules.open_stream import OpenStream, stream
from headrace._engine.rules.stream import END, Stream
from headrace._engine.runtime.cancel import ChildToken
from headrace._engine.runtime.effects import Await, Job, off_loop
from headrace._engine.runtime.region import Region, Within
from headrace._engine.site import Site
from headrace._plan import one_shot


def with_first_items(result: Any, given: Any, body: Site, region: Region) -> Job:
    passed_through = set(map(id, one_shot.iterators(given)))
    new: dict[int, Any] = {}
    for lazy in one_shot.iterators(result):
        if not one_shot.is_lazy(lazy) or id(lazy) in passed_through:
            continue
        with notes.Blaming(body, region.run):
            if one_shot.is_async(lazy):
                new[id(lazy)] = yield from _started_async(lazy, region)
                continue
            yield from off_loop(region)
            if isinstance(lazy, Stream):
                new[id(lazy)] = _started_stream(lazy, body, region)
                continue
            with Within(region):
                first = next(lazy, END)
        new[id(lazy)] = resumed = _resume(() if first is END else (first,), lazy)
        next(resumed)
    return one_shot.substitute(result, new)


def _started_async(lazy: Any, region: Region) -> Job:
    from headrace._engine.rules.async_source import in_one_task, next_row, resumed

    rows = in_one_task(lazy)
    return resumed((yield Await(next_row(rows), region)), rows)


def _started_stream(rest: Stream, body: Site, region: Region) -> Stream:
    # A stream obeys the token of its first reader, so this one must follow the real reader's too.
    token = ChildToken(region.token)
    try:
        with Within(Region(region, token=token)):
            first = next(rest, END)
    finally:
        token.detach()
    head = () if first is END else (first,)
    return stream(body, region, partial(_resume_stream, head, rest, token), rest)


def _resume_stream(
    head: tuple[Any, ...], rest: Stream, token: ChildToken, opened: OpenStream
) -> Iterator[Any]:
    token.follow(opened.region.token)
    opened.at_end(lambda reason: token.detach())
    return token.until_cancelled(chain(head, rest))


def _resume(head: tuple[Any, ...], rest: Any) -> Generator[Any, Any, Any]:
    try:
        yield None  # Taken at once, so that closing this always closes `rest`.
        yield from head
        return (yield from rest)
    finally:
        rest.close()
