import asyncio
import sqlite3
import threading
from contextlib import asynccontextmanager, nullcontext
from contextvars import Context
from itertools import count

import pytest

from headrace import (
    Node,
    Reader,
    StreamAborted,
    Validated,
    WiringError,
    batch,
    combine,
    each,
    flatten,
    fold,
    keep,
    parallel,
    prefetch,
    sort,
    take,
    validate,
)
from headrace._core.iterators import closing
from headrace._core.iterators.thread_reader import ThreadReader
from headrace._core.runtime import tasks
from headrace.testing import MemorySink, patched
from tests.support import (
    PATIENCE,
    eventually,
    every_way,
    no_thread_is_left_working,
    notes,
    raises,
    run_async,
    same_later,
)


@pytest.fixture(autouse=True)
def _threads_are_given_back():
    yield
    no_thread_is_left_working()


class Source:
    def __init__(self):
        self.log = []

    def plain(self, count):
        try:
            for n in range(count):
                self.log.append(n)
                yield n
        finally:
            self.log.append("closed")

    async def later(self, count):
        try:
            for n in range(count):
                await asyncio.sleep(0)
                self.log.append(n)
                yield n
        finally:
            await asyncio.sleep(0)
            self.log.append("closed")


@pytest.fixture
def source():
    return Source()


def read_async(node, value, most=None):
    async def main():
        found = []
        async with node.stream(value) as rows:
            async for row in rows:
                found.append(row)
                if len(found) == most:
                    break
        return found

    return asyncio.run(main())


def read_sync(node, value, most=None):
    with node.stream(value) as rows:
        return [row for _, row in zip(range(most or 99), rows, strict=False)]


both_readers = pytest.mark.parametrize("read", [read_sync, read_async])
both_sources = pytest.mark.parametrize("kind", ["plain", "later"])


async def doubled(rows):
    async for row in rows:
        yield row * 2


STEPS = {
    "each": (each(same_later) >> each(str), ["0", "1", "2", "3", "4"]),
    "workers": (each(same_later, workers=3, rate=1e6), [0, 1, 2, 3, 4]),
    "keep": (keep(bool) >> take(2) >> validate(Validated.valid), [1, 2]),
    "reshape": (batch(2) >> each(reversed) >> flatten, [1, 0, 3, 2, 4]),
    "generator": (take(3) >> doubled >> each(abs), [0, 2, 4]),
}


@both_sources
@pytest.mark.parametrize(("steps", "rows"), STEPS.values(), ids=STEPS)
def test_on_the_loop_no_thread_is_used(source, kind, steps, rows, no_threads):
    assert read_async((Node(getattr(source, kind)) >> steps).on_loop(), 5) == rows
    assert source.log[-1] == "closed"


@both_readers
@both_sources
@pytest.mark.parametrize(("steps", "rows"), STEPS.values(), ids=STEPS)
@pytest.mark.parametrize("wrap", [lambda node: node, Node.with_retry, Node.observed])
def test_every_reader_gets_the_same_rows(source, read, kind, steps, rows, wrap):
    assert read(wrap(Node(getattr(source, kind)) >> steps), 5) == rows
    assert source.log[-1] == "closed"


@both_readers
@both_sources
@pytest.mark.parametrize("step", [each(same_later), each(abs, rejects=list), take(9) >> doubled])
def test_nothing_is_read_ahead_and_the_source_is_closed_on_the_way_out(source, read, kind, step):
    assert len(read(Node(getattr(source, kind)) >> step, 9, most=2)) == 2
    assert source.log == [0, 1, "closed"]


@both_readers
@both_sources
@pytest.mark.parametrize("workers", [1, 3])
def test_an_error_names_its_step_and_item(source, read, kind, workers):
    flow = Node(getattr(source, kind)) >> keep(bool) >> each(lambda n: 1 / (n - 3), workers=workers)
    with pytest.raises(ZeroDivisionError) as caught:
        read(flow, 50)
    assert "'<lambda>' (step 3 of 3), at item 3" in notes(caught.value)
    assert source.log[-1] == "closed"
    with pytest.raises(RuntimeError, match="StopIteration"):
        read(Node(getattr(source, kind)) >> each(raises(StopIteration())), 3)


@pytest.fixture
def trips(monkeypatch):
    """Lists each time that the event loop hands work to a thread and waits for it."""
    made = []
    for owner, name in (tasks, "_on_thread"), (ThreadReader, "__anext__"):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, real=real: made.append(1) or real(*given))
    return made


@pytest.mark.parametrize("step", [each(str) >> keep(len), each(str, rejects=list), sort(str)])
def test_prefetch_spares_plain_rows_a_trip_each(source, trips, step):
    flow = Node(source.plain) >> step >> prefetch(10)
    assert read_async(flow, 90) == read_sync(flow, 90)
    assert len(trips) < 5


@pytest.mark.parametrize("end", ["break", "cancel", "error"])
def test_prefetched_plain_rows_keep_to_one_thread_and_are_closed_there(end):
    threads, log = set(), []

    def numbers(_):
        try:
            for n in count():
                threads.add(threading.get_ident())
                yield 1 / (n - 5) if end == "error" else n
        finally:
            threads.add(threading.get_ident())
            log.append("closed")

    async def read():
        async with (Node(numbers) >> each(abs) >> prefetch(2)).stream() as rows:
            async for _ in rows:
                log.append("row")
                if end == "break":
                    break
                if end == "cancel":
                    asyncio.current_task().cancel()
                    await asyncio.Event().wait()

    expected = {"cancel": asyncio.CancelledError, "error": ZeroDivisionError}
    with pytest.raises(expected[end]) if end in expected else nullcontext():
        asyncio.run(read())
    assert log.count("row") == (5 if end == "error" else 1)
    assert (log.count("closed"), len(threads - {threading.get_ident()})) == (1, 1)


@pytest.mark.parametrize("ahead", [prefetch(8), batch(1, within=PATIENCE)])
def test_plain_steps_after_a_prefetch_keep_the_streams_one_thread(source, trips, ahead):
    flow = Node(source.plain) >> ahead >> each(lambda row: threading.get_ident()) >> batch(50)
    (threads,) = read_async(flow, 40)
    assert (len(threads), len({*threads}), len(trips) < 5) == (40, 1, True)


def test_adjacent_plain_steps_share_a_trip(source, trips):
    flow = Node(source.later) >> each(abs) >> keep(bool) >> validate(Validated.valid) >> each(str)
    assert read_async(flow, 4) == ["1", "2", "3"]
    assert len(trips) == 4


def test_a_key_that_is_read_outside_its_run_is_still_inside_it():
    inner = Node(str)
    with patched(str, lambda n: -n):
        rows = sort(lambda n: inner.run(n)).run([1, 2, 3])
        assert Context().run(list, rows) == [3, 2, 1]


@pytest.mark.parametrize("ordered", [True, False])
def test_each_item_arrives_without_waiting_for_the_next(ordered, no_threads):
    async def main():
        received = asyncio.Event()

        async def slow(_):
            yield 1
            await asyncio.wait_for(received.wait(), PATIENCE)
            yield 2

        async with (Node(slow) >> each(same_later, workers=4, ordered=ordered)).stream() as rows:
            return [received.set() or row async for row in rows]

    assert asyncio.run(main()) == [1, 2]


def test_workers_overlap_and_are_cancelled_with_the_reader(source, no_threads):
    async def main():
        barrier, ended = asyncio.Barrier(4), []

        async def stalls(n):
            try:
                await barrier.wait()
                await asyncio.Event().wait()
            finally:
                ended.append(n)

        async def read():
            async with (Node(source.later) >> each(stalls, workers=3)).stream(9) as rows:
                await anext(rows)

        task = asyncio.create_task(read())
        await asyncio.wait_for(barrier.wait(), PATIENCE)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), sorted(ended), source.log, len(asyncio.all_tasks())

    assert asyncio.run(main()) == (True, [0, 1, 2], [0, 1, 2, "closed"], 1)


@both_readers
def test_rejects_are_published_and_judged(read, source):
    kept = MemorySink()
    assert read(Node(source.later) >> each(lambda n: 6 // n, rejects=kept), 9, most=2) == [6, 3]
    assert [row.item for row in kept.rows] == [0]


@both_readers
def test_a_resource_is_left_after_the_generators_inside_it(read, source):
    @asynccontextmanager
    async def opened():
        yield
        source.log.append("left")

    flow = Reader(lambda _: Node(source.later) >> doubled >> each(same_later)).using(opened)
    assert read(flow, 9, most=1) == [0]
    assert source.log == [0, "closed", "left"]


def test_rows_cannot_be_read_after_the_block(source):
    async def main():
        async with (Node(source.later) >> each(same_later)).stream(9) as rows:
            await anext(rows)
        await anext(rows)

    with pytest.raises(StreamAborted, match="`with` block ended"):
        asyncio.run(main())
    with each(abs).stream([1, 2]) as rows:
        next(rows)
    with pytest.raises(StreamAborted, match="`with` block ended"):
        next(rows)


@pytest.mark.parametrize("step", [each(same_later), each(same_later, rejects=list)])
def test_a_stream_that_was_cut_short_never_seems_to_have_ended(step):
    closed = []

    async def idles(_):
        try:
            yield 0
            await asyncio.Event().wait()
        finally:
            closed.append(True)

    async def main():
        async with (idles >> step).stream() as rows:
            await anext(rows)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(rows), 0.001)
            with pytest.raises(StreamAborted):
                await anext(rows)
        async with (idles >> step).stream() as rows:
            await anext(rows)
        with pytest.raises(StreamAborted):
            await anext(rows)
        async with (idles >> step).stream() as rows:
            await anext(rows)
            pending = asyncio.ensure_future(anext(rows))
            await asyncio.sleep(0)
        assert (pending.cancelled(), closed) == (True, [True] * 3)

    asyncio.run(main())


def test_stop_async_iteration_from_a_step_does_not_end_a_stream(source):
    for kind in (source.plain, source.later):
        with pytest.raises(RuntimeError, match="StopAsyncIteration"):
            read_async(kind >> each(raises(StopAsyncIteration())), 3)


async def total(rows):
    return sum([row async for row in rows])


async def first(rows):
    return await anext(rows)


@every_way
@both_sources
def test_an_async_step_reads_a_stream_with_async_for(run, source, kind):
    rows = Node(getattr(source, kind))
    assert run(rows >> total, 4) == run(rows >> each(abs) >> total, 4) == 6
    source.log.clear()
    assert run(rows >> each(abs) >> first, 4) == 0
    eventually(lambda: source.log == [0, "closed"])
    with pytest.raises(KeyError, match="at item 0"):
        run(rows >> each(raises(KeyError())) >> total, 4)


def test_a_half_read_source_is_closed_before_the_run_returns(source, no_threads):
    async def main():
        await (Node(source.later) >> each(same_later) >> first).run_async(9)
        return source.log.copy()

    assert asyncio.run(main()) == [0, "closed"]


def test_a_stream_is_read_once_in_one_way():
    async def twice(rows):
        return await total(rows), await total(rows)

    with pytest.raises(WiringError, match="second time"):
        run_async(each(abs) >> twice, [1])
    with pytest.raises(WiringError, match=r"async with pipeline\.stream"):
        run_async(each(abs), [1])


def test_plain_steps_stay_on_the_callers_loop(no_threads):
    def here(_):
        return asyncio.get_running_loop() and threading.get_ident()

    flow = parallel(here, Node(here).with_timeout(PATIENCE), combine(here, here) >> max)
    flow = (flow >> each(here) >> list).with_retry().atomic().on_loop()
    assert run_async(flow) == [threading.get_ident()] * 3


def test_plain_steps_go_back_to_the_loop_from_a_thread():
    def here(*_):
        return threading.get_ident()

    for inside in (
        Node(range) >> each(here, rejects=list) >> max,
        Node(range) >> fold(0, here),
        Node(range) >> MemorySink() >> here,
    ):
        assert run_async(Node(abs) >> inside.on_loop(), 2) == threading.get_ident()
    assert run_async(Node(here).on_loop() >> here) != threading.get_ident()


def test_errors_that_a_thread_causes_name_on_loop():
    database = sqlite3.connect(":memory:")
    for step in (Node(database.execute), Node(lambda _: asyncio.get_running_loop())):
        with pytest.raises((sqlite3.ProgrammingError, RuntimeError), match=r"add \.on_loop\(\)"):
            run_async(step, "SELECT 1")
        assert run_async((step >> bool).on_loop(), "SELECT 1")
    database.close()


class Client:
    """As the clients of Redis and asyncpg do, it connects when it is awaited, and gives itself."""

    connections = 0

    def __await__(self):
        self.connections += 1
        yield from asyncio.sleep(0).__await__()
        return self


@every_way
def test_any_awaitable_is_awaited_once(run):
    flow = Node(lambda _: Client())
    assert run(flow).connections == run(flow >> same_later).connections == 1
    assert run(each(flow) >> each(lambda c: c.connections) >> list, "ab") == [1, 1]
    assert run(each(flow.with_retry()) >> list, "a")[0].connections == 1
    assert run((each(flow, rejects=list) >> list).on_loop(), "a")[0].connections == 1


def test_a_future_is_awaited():
    flow = Node(lambda n: asyncio.gather(same_later(n), same_later(-n))).on_loop()
    assert run_async(flow >> sum, 2) == 0


def test_a_stream_that_was_made_on_the_thread_that_reads_it_is_closed_once_dropped(source):
    """Which thread reads it is a matter of timing, and on free-threaded Python that matters."""
    for _ in range(100):
        source.log.clear()
        run_async(Node(source.plain) >> each(abs) >> first, 4)
        eventually(lambda: source.log == [0, "closed"])


def test_closing_waits_for_a_generator_that_has_just_begun_to_close(source):
    async def main():
        await anext(rows := source.later(3))
        await asyncio.gather(rows.aclose(), closing._aclose(rows))

    asyncio.run(main())
    assert source.log == [0, "closed"]
