"""`each` with many items in flight, on threads, on the event loop or on an executor."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count, islice
from typing import Any, cast

from headrace._core.rules import cleanup, notes
from headrace._core.rules.on_loop import prefers_loop
from headrace._core.runtime import pool
from headrace._core.runtime.blocking import TaskGroup
from headrace._core.runtime.cancel import Cancelled
from headrace._core.runtime.effects import Outcome
from headrace._core.runtime.region import Region
from headrace._core.site import Site
from headrace._streams import items
from headrace._streams.open_stream import OpenStream
from headrace._streams.records import Each
from headrace._streams.snapshot import own_copy

Pair = tuple[int, Any]


def apply(pairs: Iterator[Pair], site: Site, opened: OpenStream) -> Iterator[Pair]:
    child = site.children[0]
    rejects = items.rejects_of(site, opened)
    window = _Window(pairs, site, opened, stops_at_error=rejects is None)
    for chunk, outcomes in window:
        for (position, item), (result, error) in zip(chunk, outcomes, strict=False):
            if rejects is not None:
                rejects.seen += 1
            if error is None:
                yield position, result
            else:
                items.fail(child, opened.region, rejects, cast(Exception, error), item, position)


class _Window:
    """At most `workers` chunks run, and as many again wait for an earlier one to finish."""

    def __init__(
        self, pairs: Iterator[Pair], site: Site, opened: OpenStream, *, stops_at_error: bool
    ) -> None:
        self._pairs: Iterator[Pair] | None = pairs
        self._plan = cast(Each, site.plan)
        self._site = site.children[0]
        self._stops_at_error = stops_at_error
        self._group = TaskGroup.under(opened.region)
        self._keys = count()
        self._started: dict[int, list[Pair]] = {}
        self._regions: dict[int, Region] = {}
        self._finished: dict[int, list[Outcome]] = {}
        self._source_error: Exception | None = None
        self._opened = opened
        opened.reads_ahead = True
        opened.at_end(self._group.finish)
        opened.at_end(self._undo_unread)

    def __iter__(self) -> Iterator[tuple[list[Pair], list[Outcome]]]:
        started, finished = self._started, self._finished
        while self._pairs is not None or started:
            self._collect(wait=False)
            key = next(iter(started if self._plan.ordered else finished), -1)
            if key in finished:
                del self._regions[key]
                yield started.pop(key), finished.pop(key)
            elif not self._has_room():
                self._collect(wait=True)
            if self._has_room():
                self._start_next()
        if self._source_error is not None:
            raise self._source_error

    def _undo_unread(self, reason: BaseException | None) -> None:
        """Discard what unread items have staged, as one worker would not have run them."""
        for region in self._regions.values():
            cleanup.fail(region, Cancelled())

    def _has_room(self) -> bool:
        workers = self._plan.workers
        free = self._group.pending < workers and len(self._started) < 2 * workers
        return free and self._pairs is not None

    def _collect(self, *, wait: bool) -> None:
        group = self._group
        while (wait and group.pending) or group.has_news():
            wait = False
            if (arrived := group.next()) is None:
                continue
            key, outcome = arrived
            outcomes = [outcome] if self._plan.executor is None else self._unpack(key, outcome)
            self._finished[key] = outcomes
            if self._stops_at_error and outcomes[-1].error is not None:
                self._pairs = None

    def _unpack(self, key: int, outcome: Outcome) -> list[Outcome]:
        from headrace._remote import tasks as remote

        try:
            return remote.receive(outcome, self._site, self._group.region)
        except Exception as error:
            notes.add_note(error, f"in the task that starts at item {self._started[key][0][0]}")
            raise

    def _start_next(self) -> None:
        assert self._pairs is not None
        chunk: list[Pair] = []
        try:
            chunk.extend(islice(self._pairs, self._plan.chunk_size))
        except Exception as error:
            # The rows before it come out first, as they would with one worker.
            self._source_error = error
        if len(chunk) < self._plan.chunk_size:
            self._pairs = None
        if not chunk:
            return
        group, site, key = self._group, self._site, next(self._keys)
        group.check()
        self._started[key] = (
            chunk if self._stops_at_error else [(n, own_copy(row)) for n, row in chunk]
        )
        self._regions[key] = items.item_region(site, self._opened, group.region.token)
        own = Region(self._regions[key])
        if self._plan.executor is not None:
            from headrace._remote import tasks as remote

            values, limit = [item for _, item in chunk], items.deferred_limit(site, own)
            remote.submit(
                self._plan.executor, site, values, own, group, key, self._stops_at_error, limit
            )
        elif own.provided and (found := items.saved_result(site, chunk[0][1], own)):
            group.expect(key)(Outcome(found[0]))
        elif prefers_loop(site.plan, own):
            group.on_loop(key, items.item_job(site, chunk[0][1], own), pool.branch_context())
        else:
            group.on_thread(key, items.item_job(site, chunk[0][1], own), roam=True)
