"""Pulling the first item of a lazy result, so that a retry or fallback covers its start."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

from headrace._core.plan import one_shot
from headrace._core.rules import notes
from headrace._core.runtime.effects import Await, Job, off_loop
from headrace._core.runtime.region import Region, Within
from headrace._core.site import Site


def with_first_items(result: Any, given: Any, body: Site, region: Region) -> Job:
    passed_through = set(map(id, one_shot.iterators(given)))
    new: dict[int, Any] = {}
    for lazy in one_shot.iterators(result):
        if one_shot.is_lazy(lazy) and id(lazy) not in passed_through:
            with notes.Blaming(body, region.run):
                new[id(lazy)] = yield from _started(lazy, body, region)
    return one_shot.substitute(result, new)


def _started(lazy: Any, body: Site, region: Region) -> Job:
    if one_shot.is_async(lazy):
        from headrace._core.iterators.async_source import in_one_task, next_row, resumed

        rows = in_one_task(lazy)
        return resumed((yield Await(next_row(rows), region)), rows)
    yield from off_loop(region)
    if isinstance(lazy, one_shot.Lazy) and (own := lazy.started(body, region)) is not None:
        return own
    with Within(region):
        first = next(lazy, one_shot.END)
    next(again := _resume(() if first is one_shot.END else (first,), lazy))
    return again


def _resume(head: tuple[Any, ...], rest: Any) -> Generator[Any, Any, Any]:
    try:
        yield None  # Taken at once, so that closing this always closes `rest`.
        yield from head
        return (yield from rest)
    finally:
        if not getattr(rest, "gi_running", False):  # Abandoned work may be inside it.
            rest.close()
