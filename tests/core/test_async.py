import asyncio
import contextvars
import decimal
import functools
import sqlite3
import threading

import pytest

from headrace import (
    Extract,
    Node,
    StepTimeout,
    combine,
    each,
    fold,
    fork,
    join,
    keep,
    parallel,
    spread,
    when,
)
from headrace.testing import MemorySink, fail_first
from tests.support import (
    PATIENCE,
    every_way,
    no_thread_is_left_working,
    notes,
    run_async,
    run_traced,
    same,
    same_later,
    time_out_now,
)


def hidden(fn):
    @functools.wraps(fn)
    def wrapper(*args):
        return fn(*args)

    return wrapper


async def add(a, b):
    return a + b


async def twice_removed(value):
    return same_later(value)


async def this_loop(value):
    return asyncio.get_running_loop()


@every_way
@pytest.mark.parametrize("step", [same_later, hidden(same_later), twice_removed])
def test_no_coroutine_is_passed_on(run, step):
    assert run(Node(abs) >> step >> str, -1) == "1"
    assert run(Node(step).with_retry() & step | step, 1) == ((1, 1), 1)
    assert run(when(step, str).otherwise(float), 0) == 0.0
    assert run(Extract.constant(Node(str)).flat_map(step).tap(step), 1) == "1"
    assert run(keep(step) >> each(step) >> fold(0, hidden(add)), [0, 1, 2]) == 3
    assert run(join(step, step) >> list, ([1, 2], [2])) == [(2, 2)]
    assert run(spread(add), (1, 2)) == 3


def test_a_step_that_is_only_sometimes_async_is_awaited_then():
    node = Node(lambda n: same_later(n) if n % 2 else n) >> str
    assert [node.run(n) for n in range(4)] == ["0", "1", "2", "3"]
    assert list(each(lambda n: same_later(n) if n % 2 else n).run(range(4))) == [0, 1, 2, 3]


def test_every_run_uses_one_loop():
    stream = Extract("ab") >> each(this_loop, workers=2) >> list >> spread(lambda a, b: a)
    node = combine(this_loop, parallel(this_loop, this_loop) >> set >> set.pop, stream)
    (loop,) = set(node.run())
    no_thread_is_left_working()
    assert set(node.run()) == {loop}


def test_a_lazy_result_uses_that_loop_too():
    loop, stream = combine(this_loop, Extract("ab") >> each(this_loop)).run()
    assert list(stream) == [loop, loop]


@pytest.mark.parametrize(
    "node",
    [
        Node(hidden(same_later)),
        Node(same_later).on_failure(str),
        parallel(same_later, same),
        each(same_later, workers=2) >> list,
    ],
    ids=repr,
)
def test_run_inside_a_loop_names_run_async(node):
    async def main():
        assert parallel(len, len).run("a") == (1, 1)
        node.run("a")

    with pytest.raises(RuntimeError, match="run_async"):
        asyncio.run(main())


def test_async_steps_run_on_the_callers_loop_with_no_thread(monkeypatch):
    from headrace._core.runtime import pool

    monkeypatch.delattr(pool, "spawn")

    async def main():
        barrier = asyncio.Barrier(100)

        async def meet(value):
            await barrier.wait()
            return asyncio.get_running_loop()

        guarded = Node(meet).with_timeout(PATIENCE).with_retry().on_failure(same_later)
        loops = await (Extract(1) >> same_later >> parallel(*[guarded] * 100)).run_async()
        assert set(loops) == {asyncio.get_running_loop()}

    asyncio.run(main())


def test_plain_steps_never_block_the_loop():
    async def main():
        loop, answered = asyncio.get_running_loop(), threading.Event()

        def needs_the_loop(value):
            answered.clear()
            loop.call_soon_threadsafe(answered.set)
            assert answered.wait(PATIENCE)
            return value

        def lazily(value):
            yield needs_the_loop(value)

        step = Node(needs_the_loop)
        node = step >> same_later >> step >> same_later >> Node(lazily).with_retry() >> list
        assert (
            await (node >> same_later >> fold(0, lambda _, n: needs_the_loop(n))).run_async(1) == 1
        )

    asyncio.run(main())


def test_a_stretch_of_plain_steps_stays_on_one_thread():
    query = fail_first(1, lambda db: db.execute("select 7").fetchone()).with_retry(
        initial_delay=0.01
    )
    node = Node(sqlite3.connect) >> (query & sqlite3.Connection.close)
    assert run_async(node, ":memory:") == ((7,), None)


@every_way
def test_context_variables_flow_from_step_to_step(run):
    name = contextvars.ContextVar("name")

    async def rename(_):
        name.set(name.get() + " async")

    assert run(Node(name.set) >> rename >> (lambda _: name.get()), "plain") == "plain async"


def test_cancellation_reaches_every_branch():
    release, later = threading.Event(), []

    async def main():
        loop, started, cancelled = (
            asyncio.get_running_loop(),
            asyncio.Semaphore(0),
            asyncio.Semaphore(0),
        )

        async def waits(value):
            started.release()
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.release()

        def blocks(value):
            loop.call_soon_threadsafe(started.release)
            release.wait(PATIENCE)

        branches = (
            waits,
            hidden(waits),
            parallel(hidden(waits), blocks),
            each(waits, workers=2) >> list,
        )
        task = asyncio.create_task(
            parallel(*[Node(b) >> later.append for b in branches]).run_async("ab")
        )
        for _ in range(6):
            await started.acquire()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        for _ in range(5):
            await cancelled.acquire()

    asyncio.run(main())
    release.set()
    no_thread_is_left_working()
    assert later == []


@every_way
def test_a_timeout_cancels_an_async_step(run):
    cancelled = threading.Event()
    started = threading.Event()

    async def waits(value):
        try:
            started.set()
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    with pytest.raises(StepTimeout):
        run(Node(waits).with_timeout(0.1))
    no_thread_is_left_working()
    assert cancelled.is_set() == started.is_set()


@every_way
def test_an_async_error_is_retried_and_named(run):
    async def broken(value):
        raise KeyError

    assert run(fail_first(1, same_later).with_retry(initial_delay=0.001), 1) == 1
    with pytest.raises(KeyError) as caught:
        run(Node(same) >> broken)
    assert "'broken' (step 2 of 2)" in notes(caught.value)


async def collect(rows):
    found = list(rows)
    return await same_later(len(found))


@pytest.mark.parametrize("run", [Node.run, run_traced])
def test_an_async_step_may_read_a_stream_that_needs_the_loop(run):
    for workers in (1, 2):
        assert run(each(same_later, workers=workers) >> collect, [1]) == 1
    assert run(each(same_later) >> fork(collect, collect), range(100)) == (100, 100)
    assert run(each(same_later >> Node(int), rejects=collect) >> list, "1x2") == [1, 2]


async def relay(rows):
    for row in rows:
        yield row


async def gather_rows(rows):
    return [row async for row in rows]


@pytest.mark.parametrize(
    "reader", [Node(collect), enumerate >> Node(collect), relay >> each(str) >> list], ids=repr
)
def test_run_async_refuses_to_read_a_stream_on_the_callers_loop(reader):
    calls = []
    with pytest.raises(RuntimeError, match=r"batch\(500\) >> each"):
        run_async(each(calls.append) >> reader, [1])
    assert calls == []


@every_way
@pytest.mark.parametrize("guard", [same, Node.with_retry])
@pytest.mark.parametrize("slow_reader", [False, True])
def test_an_async_sources_own_timeout_holds(run, guard, slow_reader):
    ended = threading.Event()

    async def stalls():
        try:
            async with asyncio.timeout(None) as limit:
                yield 1
                limit.reschedule(0.01 + asyncio.get_running_loop().time())
                if slow_reader:
                    yield 2
                await asyncio.Event().wait()
        finally:
            ended.set()

    with pytest.raises(TimeoutError):
        run(guard(Extract(stalls)) >> each(lambda n: n == 2 and ended.wait(PATIENCE)) >> list)


@pytest.mark.parametrize("wrap", [Node.atomic, lambda node: node.with_timeout(PATIENCE)])
@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("sink", [same, Node.atomic])
def test_a_task_that_outlives_its_step_publishes_only_if_that_ended_well(wrap, fails, sink):
    async def main():
        go, out, tasks = asyncio.Event(), MemorySink(), []

        async def audit():
            await go.wait()
            return await sink(out).run_async([1])

        async def step(value):
            tasks.append(asyncio.create_task(audit()))
            if fails:
                1 / 0 if wrap is Node.atomic else time_out_now()

        await wrap(Node(step)).on_failure(str).run_async()
        go.set()
        (result,) = await asyncio.gather(*tasks, return_exceptions=True)
        assert ("left behind" in str(result), out.rows) == (fails, [] if fails else [1])

    asyncio.run(main())


@every_way
def test_a_task_that_a_later_step_awaits_is_in_their_scope(run):
    out = MemorySink()

    async def start(rows):
        go = asyncio.Event()
        return go, asyncio.create_task(save(go, rows))

    async def save(go, rows):
        await go.wait()
        await out.run_async(rows)

    async def finish(started):
        started[0].set()
        await started[1]
        raise KeyError

    with pytest.raises(KeyError):
        run((Node(start) >> finish).atomic(), [1])
    assert out.rows == []


def test_threads_that_async_steps_ask_for_are_never_queued():
    together = threading.Barrier(50, timeout=PATIENCE)
    meet = each(lambda _: asyncio.to_thread(together.wait), workers=50)
    assert (meet >> sorted).run(range(50)) == list(range(50))


def test_an_async_step_that_reads_a_stream_has_the_same_loop_in_every_run():
    async def read(rows):
        return list(rows) and asyncio.get_running_loop()

    node = each(same) >> read
    assert node.run([1]) is node.run([1])


@every_way
def test_a_stream_smuggled_onto_the_loop_is_refused_rather_than_hung(run):
    async def unpack(box):
        return list(box[0])

    smuggle = Node(lambda rows: [rows]) >> unpack
    for node in (each(same_later) >> smuggle, fork(smuggle, smuggle)):
        with pytest.raises(RuntimeError, match=">> list"):
            run(node, range(100))


async def arrive():
    variable = contextvars.ContextVar("variable")
    token, task = variable.set(1), asyncio.current_task()
    for n in range(5):
        yield n
        assert asyncio.current_task() is task
    variable.reset(token)


@every_way
@pytest.mark.parametrize("guard", [same, Node.with_retry])
def test_an_async_source_is_read_by_one_task(run, guard):
    assert run(guard(Extract(arrive)) >> each(str) >> "".join) == "01234"


def test_run_does_not_hand_out_an_async_generator_whose_loop_has_closed():
    with pytest.raises(TypeError, match="run_async"):
        Extract(arrive).with_retry().run()
    assert list(each(abs).run(Extract(arrive).run())) == [0, 1, 2, 3, 4]


def test_a_cancelled_run_waits_for_the_clean_up_of_a_streams_async_steps():
    async def main():
        started, cleaned = asyncio.Barrier(3), []

        async def waits(n):
            try:
                await started.wait()
                await asyncio.Event().wait()
            finally:
                cleaned.append(await same_later(n))

        task = asyncio.create_task((each(waits, workers=2) >> list).run_async([1, 2]))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])
        assert sorted(cleaned) == [1, 2]

    asyncio.run(main())


@every_way
def test_the_callers_decimal_context_stays_its_own(run):
    async def main():
        with decimal.localcontext() as context:
            await Node(abs).run_async(1)
            assert decimal.getcontext() is context

    with decimal.localcontext() as context:
        run(Node(same_later), 1)
        assert decimal.getcontext() is context
    asyncio.run(main())


def test_an_async_client_serves_any_number_of_runs():
    async def serve(reader, writer):
        while line := await reader.readline():
            writer.write(line.upper())
        writer.close()

    async def connect(_):
        server = await asyncio.start_server(serve, "127.0.0.1")
        return server, *await asyncio.open_connection(*server.sockets[0].getsockname())

    server, reader, writer = Node(connect).run()

    async def ask(text):
        writer.write(text + b"\n")
        return await reader.readline()

    async def hang_up(_):
        writer.write_eof()
        await reader.read()
        writer.close()
        server.close()
        await writer.wait_closed()

    assert [Node(ask).run(text) for text in (b"a", b"b")] == [b"A\n", b"B\n"]
    Node(hang_up).run()


def test_a_step_that_blocks_the_shared_loop_cannot_wait_for_it():
    async def blocking(value):
        return parallel(Node(same_later).run, same).run(value)

    with pytest.raises(RuntimeError, match="run_async"):
        Node(blocking).run()


def test_a_timeout_closes_an_async_source_and_leaves_no_task():
    release, closed = threading.Event(), threading.Event()

    async def rows():
        try:
            yield 1
        finally:
            closed.set()

    node = Extract(rows) >> each(lambda _: (time_out_now(), release.wait(PATIENCE))) >> fold(0, max)
    assert isinstance(node.with_timeout(PATIENCE).safe_run().error, StepTimeout)
    release.set()
    no_thread_is_left_working()
    assert closed.is_set()
    assert not asyncio.all_tasks(Node(this_loop).run())


@every_way
def test_a_fork_does_not_wait_for_an_async_source_once_a_branch_has_failed(run):
    async def quiet():
        yield 1
        await asyncio.Event().wait()

    with pytest.raises(ZeroDivisionError) as caught:
        run(Extract(quiet) >> each(same) >> fork(lambda rows: next(rows) / 0, list))
    assert not hasattr(caught.value, "also_failed")
