import asyncio
import itertools
import threading

import pytest

from headrace import Node, each, take
from headrace.testing import fail_first, no_delays
from tests.support import (
    PATIENCE,
    Source,
    busy_threads,
    eventually,
    every_way,
    no_thread_is_left_working,
    same,
    same_later,
)


@every_way
def test_exactly_workers_items_run_at_once(run):
    barrier, running, peaks = threading.Barrier(8, timeout=PATIENCE), [], []

    def meet(n):
        running.append(n)
        barrier.wait()
        peaks.append(len(running))
        running.remove(n)
        return n

    assert run(each(meet, workers=8) >> list, range(40)) == list(range(40))
    assert max(peaks) == 8


def test_order_is_kept_unless_given_up():
    second_done = threading.Event()

    def first_is_slow(n):
        assert n or second_done.wait(PATIENCE)
        return n

    ordered = each(Node(first_is_slow).tap(lambda n: second_done.set()), workers=2)
    assert list(ordered.run([0, 1])) == [0, 1]
    second_done.clear()
    unordered = each(first_is_slow, workers=2, ordered=False).run([0, 1])
    assert next(unordered) == 1
    second_done.set()
    assert list(unordered) == [0]


@pytest.mark.parametrize(("window", "most"), [(None, 256), (8, 8), (4, 4)])
def test_behind_a_slow_row_the_window_grows_to_its_limit(window, most):
    threads, done, release = set(), [], threading.Event()

    def numbers():
        for n in itertools.count():
            threads.add(threading.get_ident())
            yield n

    def first_is_stuck(n):
        if n == 0:
            eventually(lambda: len(done) == most - 1)
            assert not release.wait(0.05)
            return source.pulled
        done.append(n)

    source = Source(numbers())
    assert (each(first_is_stuck, workers=4, window=window) >> next).run(source) == most
    assert threads == {threading.get_ident()}


@every_way
@pytest.mark.parametrize(
    "hide", [same, lambda f: lambda n: f(n), lambda f: Node(f).with_timeout(99).with_retry()]
)
def test_a_thousand_calls_in_flight_hold_no_thread_each(run, hide):
    barrier = asyncio.Barrier(1000)

    async def meet(n):
        if await barrier.wait() == 0:
            busy.append(busy_threads())
        return n

    busy = []
    assert run(each(hide(meet), workers=1000) >> list, range(1000)) == list(range(1000))
    assert busy[0] < 50


def test_results_before_a_failure_come_out_and_nothing_is_left_running():
    def source():
        yield from (1, 2)
        raise OSError

    for rows, error in ((source(), OSError), ([1, 2, 0, 4], ZeroDivisionError)):
        seen = []
        with pytest.raises(error):
            seen.extend(each(lambda n: 2 // n, workers=4).run(rows))
        assert seen == [2, 1]
    no_thread_is_left_working()


def test_items_in_flight_finish_before_the_error_is_raised():
    started, failed, finished = threading.Event(), threading.Event(), []

    def step(n):
        if n == 0:
            assert started.wait(PATIENCE)
            failed.set()
            raise KeyError
        started.set()
        assert failed.wait(PATIENCE)
        threading.Event().wait(0.05)
        finished.append(n)

    assert isinstance((each(step, workers=2) >> list).safe_run([0, 1]).error, KeyError)
    assert finished == [1]


def test_stopping_early_cancels_the_async_calls_in_flight(unannounced_stop):
    async def only_the_first_ends(n):
        return n and await asyncio.Event().wait()

    assert (each(only_the_first_ends, workers=5) >> take(1) >> list).run(range(9)) == [0]


@every_way
@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("step", [same, same_later])
def test_rate_spaces_out_the_starts(run, workers, step):
    with no_delays() as waits:
        assert run(each(step, workers=workers, rate=0.001) >> list, range(5)) == list(range(5))
    assert waits == pytest.approx([1000] * 4, abs=PATIENCE)


@pytest.mark.parametrize("workers", [1, 3])
def test_retries_count_against_the_rate(workers):
    flaky = fail_first(2, same).with_retry(initial_delay=0)
    with no_delays() as waits:
        assert (each(flaky, workers=workers, rate=0.001) >> list).run(range(3)) == [0, 1, 2]
    assert [wait for wait in waits if wait] == pytest.approx([1000] * 4, abs=PATIENCE)


def test_streams_that_came_out_can_be_read_after_an_early_stop(unannounced_stop):
    inner = Node(same_later) >> each(str)
    (first,) = (each(inner, workers=3) >> take(1) >> list).run([[1], [2], [3], [4]])
    assert list(first) == ["1"]


def test_a_rate_holds_after_other_row_steps():
    with no_delays() as waits:
        (each(abs) >> each(abs, rate=0.001) >> list).run(range(3))
    assert len(waits) == 2


def test_no_item_starts_after_one_has_failed():
    no_thread_is_left_working()
    started = []

    def step(n):
        started.append(n)
        if n == 1:
            eventually(lambda: len(started) >= 3)
            raise KeyError
        eventually(lambda: busy_threads() < 3 and len(started) >= 3)
        threading.Event().wait(0.05)

    assert isinstance((each(step, workers=3) >> list).safe_run(range(9)).error, KeyError)
    assert sorted(started) == [0, 1, 2]
