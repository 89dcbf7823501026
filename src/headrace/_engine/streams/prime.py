"""Pulling the first item of a lazy result, so that a retry or fallback covers its start."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from headrace._engine import notes, oneshot
from headrace._engine.runtime.effects import Await, Job, off_loop
from headrace._engine.runtime.region import Region, ambient
from headrace._engine.streams.flow import Flow, stream
from headrace._engine.streams.stream import END, Stream

if TYPE_CHECKING:
    from headrace._engine.site import Site


def primed(result: Any, given: Any, body: Site, region: Region) -> Job:
    passed_through = set(map(id, oneshot.iterators(given)))
    new: dict[int, Any] = {}
    for lazy in oneshot.iterators(result):
        if not oneshot.is_lazy(lazy) or id(lazy) in passed_through:
            continue
        with notes.Blaming(body, region.run):
            if oneshot.is_async(lazy):
                new[id(lazy)] = yield from _primed_async(lazy, region)
                continue
            yield from off_loop(region)
            outer = ambient.set(region)
            try:
                first = next(lazy, END)
            finally:
                ambient.reset(outer)
        head = () if first is END else (first,)
        if isinstance(lazy, Stream):
            new[id(lazy)] = stream(body, region, partial(_resume_stream, head, lazy), lazy)
        else:
            new[id(lazy)] = resumed = _resume(head, lazy)
            next(resumed)
    return oneshot.substitute(result, new)


def _primed_async(lazy: Any, region: Region) -> Job:
    from headrace._engine.streams.async_source import in_one_task, next_row, resumed

    rows = in_one_task(lazy)
    return resumed((yield Await(next_row(rows), region)), rows)


def _resume_stream(head: tuple[Any, ...], rest: Stream, flow: Flow) -> Iterator[Any]:
    return flow.region.token.until_cancelled(chain(head, rest))


def _resume(head: tuple[Any, ...], rest: Any) -> Generator[Any, Any, Any]:
    try:
        yield None  # Taken at once, so that closing this always closes `rest`.
        yield from head
        return (yield from rest)
    finally:
        rest.close()
