"""A resource is left by its owner, once every call inside it has returned."""

import asyncio
import random
import signal
import socket
import sqlite3
import threading
from collections import Counter
from contextlib import asynccontextmanager, closing, contextmanager, suppress

import pytest
import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse

from headrace import Node, Reader, StepTimeout, each, parallel
from tests.support import PATIENCE, eventually, every_way, python, raises, time_out_now


class Session:
    def __init__(self):
        self.log, self.began, self.may_end = [], threading.Event(), threading.Event()

    def stuck(self, value):
        """Lets itself go a moment after it has been abandoned."""
        self.began.set()
        self.may_end.wait(0.05 if value is None else PATIENCE)
        self.log.append("call ended")

    @contextmanager
    def plain(self):
        try:
            yield
        except BaseException as error:
            self.log.append(type(error).__name__)

    @asynccontextmanager
    async def later(self):
        with self.plain():
            yield


@pytest.fixture(params=["plain", "later"])
def session(request):
    session = Session()
    session.around = lambda node: Reader(lambda _: node).using(getattr(session, request.param))
    return session


@every_way
def test_it_waits_for_a_call_that_a_timeout_inside_has_abandoned(session, run):
    step = Node(lambda value: time_out_now() or session.stuck(value)).with_timeout(PATIENCE)
    with pytest.raises(StepTimeout):
        run(session.around(step))
    assert session.log == ["call ended", "StepTimeout"]


@every_way
def test_fail_fast_waits_for_it(session, run):
    fails = Node(lambda _: session.began.wait(PATIENCE)) >> raises(KeyError())
    group = parallel(session.around(Node(session.stuck)), fails, fail_fast=True)
    log = run(group.on_failure(lambda error: session.log.copy()))
    assert (len(log), log[0]) == (2, "call ended")


def test_a_timeout_around_it_does_not_wait_but_its_owner_does(session):
    step = Node(lambda value: time_out_now() or session.stuck(value))
    with pytest.raises(StepTimeout):
        session.around(step).with_timeout(PATIENCE).run("until released")
    assert session.log == []
    session.may_end.set()
    eventually(lambda: session.log == ["call ended", "StepTimeout"])


def test_no_number_of_cancellations_ends_the_wait(session):
    async def main():
        task = asyncio.create_task(session.around(Node(session.stuck)).run_async("until released"))
        await asyncio.to_thread(session.began.wait, PATIENCE)
        for _ in range(3):
            task.cancel()
            await asyncio.wait([task], timeout=0.01)
        assert not task.done()
        session.may_end.set()
        await asyncio.wait([task])
        return task.cancelled(), session.log[0], len(session.log)

    assert asyncio.run(main()) == (True, "call ended", 2)


@every_way
@pytest.mark.parametrize(
    "moved",
    [
        lambda rows: rows >> Node(list).with_timeout(PATIENCE),
        lambda rows: (rows | abs) >> (lambda pair: list(pair[0])),
    ],
    ids=["read on another thread", "opened on another thread"],
)
def test_a_stream_is_left_on_the_thread_that_entered_it(run, moved):
    rows = Reader(lambda _: Node(range) >> each(abs))
    assert run(moved(rows.using(lambda: closing(sqlite3.connect(":memory:")))), 2) == [0, 1]


@pytest.mark.parametrize("how", ["with_timeout(9).run()", "run_async()"])
def test_sigterm_lets_publishing_finish_on_any_thread(how):
    code = f"""
        import asyncio, os, time
        from headrace import combine, stage

        def output(publish):
            return lambda _: stage(publish=publish, discard=bool)

        kill = output(lambda: (os.kill(os.getpid(), 15), time.sleep(0.3)))
        done = combine(kill, output(lambda: print("published"))).atomic().{how}
        asyncio.run(done) if asyncio.iscoroutine(done) else None
        time.sleep(30)
    """
    with python(code) as process:
        assert process.communicate(timeout=PATIENCE) == ("published\n", "")
    assert process.returncode == -signal.SIGTERM


def test_a_thousand_requests_that_disconnect_leave_every_resource():
    seen, chance, app = Counter(), random.Random(0), FastAPI()
    lock = threading.Lock()

    @contextmanager
    def connection(owner=threading.get_ident):
        running, entered_by = [], owner()
        with lock:
            seen["entered"] += 1
        try:
            yield running
        finally:
            with lock:
                seen["left" if owner() == entered_by and not running else "misused"] += 1

    @asynccontextmanager
    async def client():
        with connection(asyncio.current_task) as running:
            yield running

    def steps(running):
        def query(row):
            running.append(row)
            threading.Event().wait(chance.random() / 500)
            return f"{running.pop()}\n"

        return Node(range) >> each(query, workers=2)

    flows = Reader(steps).using(lambda: connection()), Reader(steps).using(client)

    @app.get("/{kind}")
    async def rows(kind: int):
        async def body():
            async with flows[kind].stream(4) as lines:
                async for line in lines:
                    yield line

        return StreamingResponse(body())

    async def request(port, turn):
        async with turn:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(b"GET /%d HTTP/1.1\r\nHost: a\r\n\r\n" % chance.randrange(2))
            await reader.readline()
            with suppress(TimeoutError):
                await asyncio.wait_for(reader.readuntil(b"0\r\n\r\n"), chance.random() / 20)
            writer.close()

    async def main():
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            serving, turn = asyncio.create_task(server.serve([listener])), asyncio.Semaphore(20)
            await asyncio.gather(*(request(listener.getsockname()[1], turn) for _ in range(1000)))
            server.should_exit = True
            await serving
        await asyncio.to_thread(eventually, lambda: seen.total() == 2 * seen["entered"])

    asyncio.run(main())
    assert seen["left"] == seen["entered"] > 500
