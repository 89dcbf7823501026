"""Streams whose next row may be long in coming."""

import asyncio
import contextvars
import itertools
import json
import queue
import threading
from pathlib import Path

import pytest

from headrace import (
    Extract,
    Load,
    Node,
    Observer,
    RateLimit,
    RetryConfig,
    StepTimeout,
    WiringError,
    batch,
    each,
    each_batch,
    flatten,
    fork,
    keep,
    prefetch,
    take,
)
from headrace.io import append_jsonl, write_jsonl
from headrace.testing import MemorySink, fail_first, no_delays
from tests.support import (
    PATIENCE,
    Source,
    eventually,
    every_way,
    nearest_timeout,
    no_thread_is_left_working,
    notes,
    run_async,
    run_sync,
    same,
    same_later,
)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Broker:
    """Gives no more than five messages that have not been acknowledged."""

    def __init__(self):
        self.acked, self.is_closed = [], False

    async def messages(self, count=20):
        try:
            for n in range(count):
                while n - len(self.acked) >= 5:
                    await asyncio.sleep(0.001)
                yield n
        finally:
            self.is_closed = True

    def plain_messages(self):
        for n in range(20):
            eventually(lambda n=n: n - len(self.acked) < 5)
            yield n


def relay(rows):
    yield from rows


CONSUMERS = {
    "bare": lambda ack: each(same_later, workers=8) >> ack,
    "plain": lambda ack: each(same, workers=8, ordered=False) >> ack,
    "rejects": lambda ack: each(same_later, workers=8, rejects=list) >> ack,
    "observed": lambda ack: (each(same_later, workers=8) >> ack).observed(Observer()),
    "after steps": lambda ack: keep(lambda n: True) >> relay >> each(same, workers=8) >> ack,
    "twice": lambda ack: each(same, workers=8) >> each(same_later, workers=8, key=bool) >> ack,
    "in a fork": lambda ack: fork(each(same, workers=8) >> ack >> list, sum) >> (lambda r: r[0]),
    "in batches": lambda ack: each_batch(same_later, 50, within=0.001, workers=2) >> ack,
    "batched": lambda ack: batch(50, within=0.001) >> each(same, workers=2) >> flatten >> ack,
}


@every_way
@pytest.mark.parametrize("consumer", CONSUMERS)
@pytest.mark.parametrize("is_async", [True, False])
def test_a_result_never_waits_for_the_next_row(run, consumer, is_async):
    broker = Broker()
    source = Extract(broker.messages) if is_async else Extract(broker.plain_messages) >> prefetch(1)
    run(source >> CONSUMERS[consumer](each(broker.acked.append)) >> list, 20)
    assert sorted(broker.acked) == list(range(20))
    no_thread_is_left_working()


@pytest.mark.parametrize("consumer", [name for name in CONSUMERS if name != "in a fork"])
def test_a_reader_can_leave_while_the_source_is_idle(consumer):
    broker, bad = Broker(), MemorySink()
    checked = each(lambda n: 1 / n and n, rejects=bad, max_rejects=1)
    flow = broker.messages >> checked >> CONSUMERS[consumer](each(same))
    with flow.stream(20) as rows:
        assert sorted(itertools.islice(rows, 4)) == [1, 2, 3, 4]
    assert (broker.is_closed, [row.item for row in bad.rows]) == (True, [0])
    no_thread_is_left_working()


@every_way
@pytest.mark.parametrize("consumer", CONSUMERS)
def test_a_failure_or_a_timeout_ends_an_idle_source(run, consumer):
    broker = Broker()
    flow = broker.messages >> CONSUMERS[consumer](each(lambda n: 1 / (n - 4))) >> list
    with pytest.raises(ZeroDivisionError):
        run(flow, 20)
    assert broker.is_closed
    broker = Broker()
    soon = each(lambda n: threading.Timer(0.05, nearest_timeout().expire).start())
    with pytest.raises(StepTimeout):
        run((broker.messages >> CONSUMERS[consumer](soon) >> list).with_timeout(PATIENCE), 20)
    eventually(lambda: broker.is_closed)
    no_thread_is_left_working()


def test_a_failure_does_not_wait_for_a_plain_source_that_is_blocked():
    (inbox := queue.Queue()).put(0)
    flow = prefetch(4) >> each(lambda n: 1 / n) >> list
    assert isinstance(flow.safe_run(iter(inbox.get, None)).error, ZeroDivisionError)
    inbox.put(None)
    no_thread_is_left_working()


@pytest.mark.parametrize("count", [1, 2, 7])
def test_prefetch_reads_that_far_ahead_on_one_thread_of_its_own(count):
    threads, ahead = set(), []

    def numbers():
        try:
            for n in range(30):
                threads.add(threading.get_ident())
                yield n
        finally:
            threads.add(threading.get_ident())

    def look(n):
        eventually(lambda: source.pulled >= min(30, n + 1 + (count + 1) // 2))
        ahead.append(source.pulled - n - 1)
        return n

    source = Source(numbers())
    assert (prefetch(count) >> each(look) >> list).run(source) == list(range(30))
    assert (max(ahead) <= count, source.closed) == (True, True)
    assert len(threads - {threading.get_ident()}) == len(threads) == 1


@every_way
def test_prefetch_copies_a_reused_row_and_gives_the_rows_before_an_error(run):
    def reusing(row):
        for row["n"] in range(3):
            yield row
        raise OSError

    seen = []
    with pytest.raises(OSError, match="raised in step 'reusing'"):
        run(reusing >> prefetch(9) >> each(seen.append) >> list, {})
    assert seen == [{"n": 0}, {"n": 1}, {"n": 2}]


@every_way
def test_a_batch_is_given_when_it_is_full_or_due(run):
    first_was_given = threading.Event()

    def rows(_):
        yield 0
        assert first_was_given.wait(PATIENCE)
        yield 1

    note = each(lambda rows: first_was_given.set() or rows)
    assert run(rows >> batch(5, within=0.01) >> note >> list) == [[0], [1]]
    assert run(batch(2, within=PATIENCE * 9) >> list, range(5)) == [[0, 1], [2, 3], [4]]


def test_live_steps_need_no_thread_on_the_loop(no_threads):
    flow = prefetch(3) >> batch(2, within=9) >> each(same_later) >> each_batch(same_later, 2)
    flow = Broker().messages >> flow >> each(same_later, workers=2) >> list
    assert run_async(flow.on_loop(), 3) == [[0, 1], [2]]


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("run", [run_sync, run_async])
def test_async_steps_into_a_list_do_not_cross_threads_for_each_row(run, workers, monkeypatch):
    monkeypatch.delattr("headrace._streams.waiting.blocking")
    monkeypatch.delattr("headrace._streams.row_loop.run")
    flow = each(same_later, workers=workers) >> keep(same_later) >> list
    assert run(flow, range(4)) == [1, 2, 3]


def test_an_async_step_may_pass_on_an_awaitable_in_a_stream():
    class Client:
        def __await__(self):
            raise AssertionError

    async def connect(n):
        return Client()

    assert type((each(connect) >> list).run([1])[0]) is Client


SPAN = contextvars.ContextVar("span")


async def in_a_span(count):
    token = SPAN.set("reading")
    try:
        for n in range(count):
            await asyncio.sleep(0)
            yield {"n": n}
    finally:
        SPAN.reset(token)


@every_way
def test_an_async_source_goes_straight_into_a_list_or_a_sink(run):
    listing = Node(in_a_span) >> list
    assert run(listing, 2) == run(listing, 2) == run(listing, 2) == [{"n": 0}, {"n": 1}]
    assert run(Node(in_a_span) >> write_jsonl("a.jsonl"), 2).rows == 2
    assert run(Node(Broker().messages) >> sum, 4) == 6

    async def count(rows):
        return len([row async for row in rows])

    assert run(Node(in_a_span) >> Load(lambda rows: count(rows)), 2) == 2


def test_a_sink_that_fails_closes_its_async_source():
    broker = Broker()
    result = (broker.messages >> Load(lambda rows: [1 / n for n in rows])).safe_run(20)
    assert (type(result.error), broker.is_closed) == (ZeroDivisionError, True)


@pytest.mark.parametrize("wanted", [1, 9])
@pytest.mark.parametrize("step", [each(dict), each(same_later) >> each(same_later, workers=2)])
@pytest.mark.parametrize("iterated", [same, aiter])
def test_each_read_may_be_a_task_of_its_own_as_for_a_heartbeat(step, wanted, iterated):
    async def main():
        async with (in_a_span >> step).stream(9) as rows:
            rows = iterated(rows)
            return [await asyncio.ensure_future(anext(rows)) for _ in range(wanted)]

    assert len(asyncio.run(main())) == wanted


def test_a_task_that_loops_over_a_stream_reads_its_source_itself():
    async def readers(count):
        for _ in range(count):
            yield id(asyncio.current_task())

    async def read(rows):
        return {row async for row in rows} == {id(asyncio.current_task())}

    async def main():
        async with (readers >> each(same)).on_loop().stream(3) as rows:
            return await asyncio.create_task(read(rows))

    assert asyncio.run(main())


@every_way
@pytest.mark.parametrize(
    ("between", "calls"),
    [(each(str), 3), (prefetch(50), 3), (each(str, workers=5), 3), (batch(2), 6)],
)
def test_no_call_is_started_for_a_row_that_take_will_not_read(run, between, calls):
    called = []
    assert len(run(each(called.append, workers=8) >> between >> take(3) >> list, range(99))) == 3
    assert len(called) == calls


def test_a_take_gets_all_its_rows_if_some_are_left_out_on_the_way():
    called = []
    step = each(lambda n: called.append(n) or 6 // n, workers=8, rejects=list, max_rejects=1)
    assert ((step >> take(2) >> list).run(range(99)), sorted(called)) == ([6, 3], [0, 1, 2])
    odd = each(same, workers=8) >> prefetch(4) >> keep(lambda n: n % 2)
    assert (odd >> take(3) >> list).run(range(99)) == [1, 3, 5]


def test_head_limits_an_unordered_step_but_take_lets_it_race():
    called, barrier = [], threading.Barrier(3, timeout=PATIENCE)
    each(called.append, workers=8, ordered=False).head(3, range(99))
    assert len(called) == 3
    race = each(lambda n: barrier.wait(), workers=3, ordered=False) >> take(1) >> list
    assert len(race.run(range(3))) == 1


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.mark.parametrize("workers", [1, 3])
def test_a_dead_letter_is_written_before_the_stream_goes_on_and_outlasts_a_failure(workers):
    def check(n):
        assert len(lines("dead.jsonl")) == (n + 1) // 2
        return 1 / (n - 39)

    odd = each(
        lambda n: (n % 2 and n) or int("x"), workers=workers, rejects=append_jsonl("dead.jsonl")
    )
    error = (odd >> each(check) >> list).atomic().safe_run(range(40)).error
    assert type(error) is ZeroDivisionError
    assert [row["item"] for row in lines("dead.jsonl")] == list(range(0, 40, 2))


def test_an_append_forbids_a_retry_once_it_has_written_except_of_rejects():
    def rows(count):
        yield from [{"n": 1}] * count
        raise OSError

    flow = (rows >> append_jsonl("log/a.jsonl")).with_retry(initial_delay=0)
    assert "gave up after 3" in notes(flow.safe_run(0).error)
    assert "not retried" in notes(flow.safe_run(1).error)
    assert lines("log/a.jsonl") == [{"n": 1}]
    flow = rows >> each(int, rejects=append_jsonl("dead.jsonl")) >> list
    assert "gave up after 3" in notes(flow.with_retry(initial_delay=0).safe_run(1).error)
    assert len(lines("dead.jsonl")) == 3


def test_an_append_does_not_join_a_line_that_was_cut():
    Path("a.jsonl").write_text('{"n"')
    append_jsonl("a.jsonl").run([{"n": 1}])
    assert Path("a.jsonl").read_text() == '{"n"\n{"n":1}\n'
    with pytest.raises(WiringError, match="head would run the sink"):
        append_jsonl("a.jsonl").head(1, [])


def test_a_call_and_its_retries_take_as_many_turns_as_it_costs():
    step = fail_first(1, len).with_retry(initial_delay=0).with_rate(RateLimit(0.01), cost=len)
    with no_delays() as waits:
        assert (each(step) >> list).run(["abc", "a", "ab"]) == [3, 1, 2]
    assert [wait for wait in waits if wait] == pytest.approx([300, 300, 100], abs=PATIENCE)
    assert "what cost= gives" in str(Node(abs).with_rate(1, cost=same).safe_run(-1).error)


def test_attempts_without_limit_wait_a_minute_at_most():
    with no_delays() as waits:
        assert fail_first(200, abs).with_retry(max_attempts=None).run(-1) == 1
    assert (len(waits), max(waits)) == (200, 60)
    assert RetryConfig(max_attempts=None, max_delay=600).delay(99) == 600


@pytest.mark.parametrize(
    "build",
    [
        lambda: prefetch(0),
        lambda: batch(2, within=0),
        lambda: each(abs, workers=4, window=3),
        lambda: each(abs, key="id"),
        lambda: each(abs, key=same_later),
        lambda: each_batch(list, 0),
        lambda: each_batch(list, 2, within=-1),
        lambda: Node(abs).with_rate(1, cost=3),
        lambda: append_jsonl("s3://bucket/a.jsonl"),
        lambda: append_jsonl("a.jsonl.gz"),
    ],
)
def test_a_bad_option_is_refused_while_the_pipeline_is_built(build):
    with pytest.raises((TypeError, ValueError), match=r"must be|takes a plain|needs an"):
        build()
