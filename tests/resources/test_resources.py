import asyncio
import contextvars
import pickle
import sqlite3
import threading
from contextlib import asynccontextmanager, closing, contextmanager, nullcontext

import pytest

from headrace import Node, Reader, StepTimeout, WiringError, each, parallel, requires, take
from headrace._core.runtime.pool import IS_FREE_THREADED
from headrace.testing import MemorySink, no_delays
from tests.support import (
    PATIENCE,
    eventually,
    every_way,
    notes,
    raises,
    run_async,
    same_later,
    time_out_now,
)


class Resource:
    """Logs its life, would swallow any error, and checks that it is left where it was entered."""

    def __init__(self, kind):
        self.log, self.kind, self.fails_to_close = [], kind, None

    @contextmanager
    def _life(self, where):
        entered = where()
        self.log.append("open")
        try:
            yield self.log
        except BaseException as error:
            self.log.append(type(error).__name__ if isinstance(error, Exception) else "stopped")
        else:
            self.log.append("commit")
        if where() != entered:
            self.log.append("moved")
        if self.fails_to_close:
            raise self.fails_to_close

    @asynccontextmanager
    async def _async_life(self):
        with self._life(asyncio.current_task) as log:
            try:
                yield log
            finally:
                await asyncio.sleep(0)

    def around(self, node):
        opener = {
            "plain": lambda: self._life(threading.get_ident),
            "async": self._async_life,
            "hidden": lambda: self._async_life(),
        }[self.kind]
        return Reader(lambda log: node).using(opener)


@pytest.fixture(params=["plain", "async", "hidden"])
def resource(request):
    return Resource(request.param)


@every_way
@pytest.mark.parametrize("stays", [Node.on_loop, lambda node: node])
def test_it_is_opened_for_each_run_and_left_where_it_was_entered(run, resource, stays):
    flow = stays(resource.around(Node(abs) >> same_later >> abs >> same_later))
    assert run(each(flow, workers=2) >> list, [-1]) == [run(flow, -1)] == [1]
    assert resource.log == ["open", "commit"] * 2


@every_way
def test_it_is_shown_the_error_and_cannot_swallow_it(run, resource):
    with pytest.raises(KeyError, match=r"raised in step 'fail' \(using\)"):
        run(resource.around(Node(raises(KeyError()))))
    assert resource.log == ["open", "KeyError"]


@every_way
def test_a_failure_to_close_is_raised_but_masks_nothing(run, resource):
    resource.fails_to_close = OSError("commit failed")
    with pytest.raises(OSError, match="commit failed"):
        run(resource.around(Node(abs)), 1)
    with pytest.raises(OSError, match="commit failed"):
        run(resource.around(each(abs)) >> list, [1])
    with pytest.raises(KeyError) as caught:
        run(resource.around(Node(raises(KeyError()))))
    assert caught.value.also_failed == (resource.fails_to_close,)


@every_way
def test_a_retry_opens_it_afresh(run, resource):
    answers = ["x", "1"]
    with no_delays():
        assert run(resource.around(Node(lambda _: int(answers.pop(0)))).with_retry()) == 1
    assert resource.log == ["open", "ValueError", "open", "commit"]


@every_way
def test_it_is_left_after_a_timeout(run, resource):
    async def stalls(value):
        time_out_now()
        await asyncio.Event().wait()

    with pytest.raises(StepTimeout):
        run(resource.around(Node(stalls)).with_timeout(PATIENCE))
    eventually(lambda: resource.log == ["open", "StepTimeout"])


@every_way
def test_a_step_that_returns_after_its_timeout_commits_nothing(run, resource):
    def log_once_left(error):
        """Inside the run, since the end of `asyncio.run` would cancel a resource's leaving."""
        eventually(lambda: len(resource.log) > 1)
        return resource.log

    late = resource.around(Node(lambda _: time_out_now())).with_timeout(PATIENCE)
    assert run(late.on_failure(log_once_left, on=StepTimeout)) == ["open", "StepTimeout"]


async def first(rows):
    async for row in rows:
        return row


async def relay(rows):
    async for row in rows:
        yield 1 / row


async def countdown(n):
    while True:
        yield (n := n - 1)


@every_way
@pytest.mark.parametrize("stays", [Node.on_loop, lambda node: node])
def test_it_is_left_with_the_run_if_a_step_stops_reading(run, resource, stays):
    source = resource.around(Node(countdown))

    def log_after(flow, value):
        resource.log.clear()
        run(stays(source >> flow).on_failure(str), value)
        return resource.log

    for flow, end in (
        (Node(first), "commit"),
        (relay >> take(1) >> list, "commit"),
        (relay >> take(9) >> list, "ZeroDivisionError"),
    ):
        assert log_after(flow, 3)[:2] == ["open", end]


@pytest.mark.parametrize("stays", [Node.on_loop, lambda node: node])
@pytest.mark.parametrize("after", [each(abs), Node(relay), Node(relay) >> each(abs, rejects=list)])
def test_it_is_left_where_it_was_entered_by_the_end_of_a_block(resource, stays, after):
    async def main():
        async with stays(resource.around(Node(countdown)) >> after).stream(9) as rows:
            await anext(rows)
        return resource.log.copy()

    assert asyncio.run(main()) == ["open", "commit"]


def test_a_stream_that_outlives_its_run_and_is_dropped_does_not_commit(resource):
    rows = resource.around(each(abs)).run([1, 2])
    next(rows)
    del rows
    if IS_FREE_THREADED:  # Python leaves the freeing to the thread that made the stream.
        eventually(lambda: len(resource.log) == 2)
    assert resource.log == ["open", "stopped"]


def test_it_is_left_after_cancellation(resource):
    async def main():
        task = asyncio.current_task()

        async def stalls(value):
            task.cancel()
            await asyncio.Event().wait()

        with pytest.raises(asyncio.CancelledError):
            await resource.around(Node(stalls)).on_loop().run_async()
        return resource.log.copy()

    assert asyncio.run(main()) == ["open", "stopped"]


@every_way
def test_a_stream_keeps_it_open_until_that_closes(run, resource):
    def rows(count):
        try:
            yield from range(count)
        finally:
            resource.log.append("rows closed")

    source, seen = resource.around(Node(rows)), each(lambda n: resource.log[-1])
    assert run(source >> seen >> list, 2) == ["open", "open"]
    assert run(source >> take(1) >> list, 9) == [0]
    with pytest.raises(KeyError):
        run(source >> each(raises(KeyError())) >> list, 9)
    with pytest.raises(KeyError):
        run(source >> (lambda rows: {}[next(rows)]), 9)
    lives = [resource.log[n : n + 3] for n in range(0, len(resource.log), 3)]
    assert lives[:3] == [["open", "rows closed", end] for end in ("commit", "commit", "KeyError")]
    assert lives[3] == ["open", "rows closed", "KeyError"]


@every_way
def test_a_failure_to_close_keeps_a_sink_from_publishing(run, resource):
    resource.fails_to_close, sink = OSError(), MemorySink()
    for flow in (resource.around(each(abs)) >> sink, resource.around(sink).atomic()):
        with pytest.raises(OSError):  # noqa: PT011
            run(flow, [1])
    assert sink.rows == []


@requires
def numbers(database, count):
    for (n,) in database.execute("VALUES (1), (2), (3)").fetchmany(count):
        yield database.execute("SELECT ?", [n]).fetchone()[0]


def connect():
    return closing(sqlite3.connect(":memory:"))


@every_way
def test_a_sqlite_connection_works_across_async_steps(run):
    flow = (Node(same_later) >> numbers >> list >> same_later >> len >> numbers >> sum).using(
        connect
    )
    assert run(flow, 2) == 3


def test_a_sqlite_connection_works_for_an_async_reader_of_its_stream():
    async def main():
        async with (numbers.using(connect) >> each(same_later)).stream(3) as rows:
            return [await anext(rows), await anext(rows)]

    assert asyncio.run(main()) == [1, 2]


def test_on_the_loop_no_thread_is_used(resource, no_threads):
    assert run_async(resource.around(parallel(abs, same_later)).on_loop(), -1) == (1, -1)


@every_way
def test_an_async_resource_may_set_context_and_a_deadline(run):
    session = contextvars.ContextVar("session", default=None)

    @asynccontextmanager
    async def opened():
        token = session.set("mine")
        async with asyncio.timeout(None) as deadline:
            yield deadline
        session.reset(token)

    @requires
    async def stalls(deadline, value):
        deadline.reschedule(0)
        await asyncio.Event().wait()

    flow = Reader(lambda _: Node(lambda _: session.get())).using(opened)
    assert run(flow >> (lambda inside: (inside, session.get()))) == ("mine", None)
    with pytest.raises(TimeoutError):
        run(stalls.using(opened))


def test_mistakes_name_the_way_out():
    with pytest.raises(WiringError, match=r"not using\(open_session\(\)\)"):
        numbers.using(nullcontext())
    with pytest.raises(WiringError, match="@contextmanager") as caught:
        numbers.using(dict).run(1)
    assert "using" in notes(caught.value)


def test_it_is_printed_pickled_and_traced():
    flow = (numbers >> list).using(connect)
    assert repr(flow) == "(numbers >> list).using(connect)"
    trace = pickle.loads(pickle.dumps(flow)).trace(2)
    assert (trace.result.value, trace["numbers"].rows_out) == ([1, 2], 2)
    assert "numbers" in trace.to_mermaid()
    assert "using" in flow.to_dot()
