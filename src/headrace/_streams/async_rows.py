"""Row steps as async generators, for a stream that is read on the loop with no thread.

Each item goes through the same handlers as in `rows`. Steps with rejects or an executor, and those
that are observed, have no such form.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import Any, cast

from headrace._core.handlers.call import settled
from headrace._core.handlers.sequence import checked
from headrace._core.iterators import closing
from headrace._core.plan import records as r
from headrace._core.plan.one_shot import REUSABLE, usage
from headrace._core.rules import cleanup
from headrace._core.rules.on_loop import stays_on_loop
from headrace._core.runtime import pool, tasks
from headrace._core.runtime.calls import counted
from headrace._core.runtime.cancel import GRACE, Cancelled, ChildToken
from headrace._core.runtime.effects import Await, Job, Outcome, ask
from headrace._core.runtime.pacing import Pace, turn
from headrace._core.runtime.region import Region
from headrace._core.site import Site
from headrace._publishing.commit import Scope
from headrace._streams import items
from headrace._streams.async_reading import rows_of
from headrace._streams.open_stream import OpenStream, Streams
from headrace._streams.records import Each, Keep, Take, Validate

Pairs = AsyncIterator[tuple[int, Any]]


def body(
    sites: Sequence[Site], numbered_in: bool, numbered_out: bool, source: Any, opened: OpenStream
) -> AsyncIterator[Any]:
    rows, plan = rows_of(source, opened), sites[0].plan
    if not (numbered_in or numbered_out) and _is_loop(plan):
        return _one_by_one(rows, sites, opened, is_numbered=False)
    pairs = rows if numbered_in else _numbered(rows)
    if isinstance(plan, Each) and plan.rate is not None:
        pairs = _paced(pairs, partial(turn, items.pace(plan.rate, opened)), opened.region)
    if isinstance(plan, Take):
        opened.home.run.state(Streams).has_stopped_short = True
        pairs = _taken(pairs, plan.count)
    elif isinstance(plan, Each) and plan.workers > 1:
        pairs = _Window(pairs, sites[0], opened).results()
    else:
        pairs = _one_by_one(pairs, sites, opened, is_numbered=True)
    return pairs if numbered_out else (item async for _, item in pairs)


def _is_loop(plan: r.Plan) -> bool:
    if isinstance(plan, Each):
        return plan.workers == 1 and plan.rate is None
    return not isinstance(plan, Take)


async def _numbered(rows: AsyncIterator[Any]) -> Pairs:
    position = 0
    async for row in rows:
        yield position, row
        position += 1


async def _paced(pairs: Pairs, wait: Any, region: Region) -> Pairs:
    async for pair in pairs:
        (await tasks.drive(wait(region), region.token)).unwrap()
        yield pair


async def _taken(pairs: Pairs, count: int) -> Pairs:
    while count and (pair := await anext(pairs, None)):
        yield pair
        count -= 1


async def _one_by_one(
    rows: AsyncIterator[Any], sites: Sequence[Site], opened: OpenStream, *, is_numbered: bool
) -> AsyncIterator[Any]:
    steps = [(site, _direct(site, opened), isinstance(site.plan, Keep)) for site in sites]
    position, plain = -1, None  # `plain` is the last class that needed no care.
    async for row in rows:
        position, item = row if is_numbered else (position + 1, row)
        for site, function, is_test in steps:
            try:
                if type(item) is not plain and usage(type(item)) == "plain":
                    plain = type(item)
                if function is None or type(item) is not plain:
                    own = items.item_region(site.children[0], opened)
                    result = (await tasks.drive(_item_job(site, item, own), own.token)).unwrap()
                elif (kind := type(result := function(item))) is not plain and (
                    usage(kind) not in REUSABLE
                ):
                    result = await _settled(site.children[0], opened, item, result)
                if not is_test:
                    item = result
                elif not result:
                    break
            except Exception as error:
                items.fail(site.children[0], opened.region, None, error, item, position)
        else:
            yield (position, item) if is_numbered else item


def _direct(site: Site, opened: OpenStream) -> Callable[[Any], Any] | None:
    """The step's function, if it can be called here with no handler or region around it."""
    (child,), provided = site.children, opened.region.provided
    is_free = Scope not in provided and Pace not in provided and not isinstance(site.plan, Validate)
    is_quick = stays_on_loop(opened.home) and items.is_plain_call(child, opened)
    return child.function if is_free and is_quick else None


async def _settled(site: Site, opened: OpenStream, given: Any, result: Any) -> Any:
    own = items.item_region(site, opened)
    job = cleanup.contained(settled(site, given, result, own), own)
    return (await tasks.drive(job, own.token)).unwrap()


def _item_job(site: Site, item: Any, own: Region) -> Job:
    result = yield from items.item_job(site.children[0], item, own)
    return checked(result) if isinstance(site.plan, Validate) else result


def _result(outcome: Outcome, site: Site, opened: OpenStream, item: Any, position: int) -> Any:
    if isinstance(outcome.error, Exception):
        items.fail(site.children[0], opened.region, None, outcome.error, item, position)
    return outcome.unwrap()


class _Window:
    """At most `workers` items run, and as many again wait to be passed on.

    A task of its own reads the source, so that a result need not wait for the next row.
    """

    def __init__(self, pairs: Pairs, site: Site, opened: OpenStream) -> None:
        self._site, self._opened, self._plan = site, opened, cast(Each, site.plan)
        self._token = ChildToken(opened.region.token)
        self._running = asyncio.Semaphore(self._plan.workers)
        self._unread = asyncio.Semaphore(2 * self._plan.workers)
        self._ready: asyncio.Queue[asyncio.Task[Outcome]] = asyncio.Queue()
        self._items: dict[asyncio.Task[Outcome], tuple[int, Any, Region]] = {}
        self._has_failed = False
        region = opened.item_region(self._token)
        self._feeder = tasks.start(
            counted(ask(Await(self._feed(pairs), region)), region), region, pool.branch_context()
        )
        self._feeder.add_done_callback(self._ready.put_nowait)
        opened.reads_ahead = True
        opened.at_end(self._finish, first=True)

    async def _feed(self, pairs: Pairs) -> None:
        while await self._unread.acquire() and await self._running.acquire():
            if self._has_failed or (pair := await anext(pairs, None)) is None:
                return
            outer = items.item_region(self._site.children[0], self._opened, self._token)
            task = tasks.start(
                counted(_item_job(self._site, pair[1], Region(outer)), outer),
                outer,
                pool.branch_context(),
            )
            self._items[task] = (*pair, outer)
            task.add_done_callback(self._note_end)
            if self._plan.ordered:
                self._ready.put_nowait(task)

    def _note_end(self, task: asyncio.Task[Outcome]) -> None:
        error = tasks.outcome_of(task).error
        self._has_failed |= error is not None
        self._running.release()
        if not self._plan.ordered:
            self._ready.put_nowait(task)

    async def results(self) -> Pairs:
        is_fed = False
        while not is_fed or self._items:
            if (task := await self._ready.get()) is self._feeder:
                is_fed = True
                continue
            if not task.done():
                await asyncio.wait([task])
            self._opened.region.token.check()
            position, item, _ = self._items.pop(task)
            self._unread.release()
            yield (
                position,
                _result(tasks.outcome_of(task), self._site, self._opened, item, position),
            )
        self._opened.region.token.check()
        tasks.outcome_of(self._feeder).unwrap()  # The rows before its error have come out first.

    def _finish(self, reason: BaseException | None) -> None:
        self._token.cancel()
        self._token.detach()
        closing.soon(self._stopped(), self._opened.home.run)

    def _stopped(self) -> Job:
        region = self._opened.home.unstoppable()
        yield Await(asyncio.wait([self._feeder, *self._items], timeout=GRACE), region)
        # With one worker these items would not have run, so what they staged must not count.
        for *_, outer in self._items.values():
            cleanup.fail(outer, Cancelled())
