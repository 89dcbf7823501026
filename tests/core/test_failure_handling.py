import asyncio
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from headrace import (
    Failure,
    InvalidRow,
    Node,
    RateLimit,
    RetryConfig,
    Success,
    Validated,
    WiringError,
    each,
    ensure,
    parallel,
)
from headrace._values import rate
from headrace.testing import MemorySink, no_delays
from tests.support import PATIENCE, eventually, every_way, raises, run_async, same_later


@every_way
def test_delay_chooses_a_wait_or_leaves_the_usual_one(run):
    seen = []

    def delay(error, attempt):
        seen.append((type(error), attempt))
        return {1: 7, 2: timedelta(minutes=1)}.get(attempt)

    config = RetryConfig(max_attempts=4, initial_delay=1)
    with no_delays() as waits, pytest.raises(KeyError):
        run(Node(raises(KeyError())).with_retry(config, delay=delay))
    assert (waits, seen) == ([7, 60, 4], [(KeyError, 1), (KeyError, 2), (KeyError, 3)])
    with pytest.raises(TypeError, match="delay= gives must be a number, not str"):
        run(Node(int).with_retry(delay=lambda error, attempt: "5"), "x")
    with pytest.raises(TypeError, match="initial_delay"):
        Node(int).with_retry(delay=5)


@every_way
def test_or_else_gives_the_same_input_to_the_other(run):
    number = Node(int).or_else(float, on=ValueError)
    assert [run(number, "2"), run(number, "2.5"), run(number.or_else(same_later), "x")] == [
        2,
        2.5,
        "x",
    ]
    with pytest.raises(TypeError, match="step 'int'"):
        run(number, None)
    with pytest.raises(ValueError, match=r"step 'float' \(fallback\)") as caught:
        run(number, "x")
    assert "int()" in str(caught.value.__context__)
    assert repr(number) == "int.or_else(float)"


@every_way
def test_or_else_loses_and_doubles_no_row(run):
    first, second, fail = MemorySink(append=True), MemorySink(), raises(OSError())
    with pytest.raises(WiringError, match="read only once"):
        run(first.or_else(second), iter([1]))
    with pytest.raises(OSError, match="or_else was not tried"):
        run((first >> fail).or_else(second), [1])
    assert (first.rows, second.rows) == ([1], [])
    run((first & fail).or_else(second).atomic(), [2])
    assert (first.rows, second.rows) == ([1], [2])


@every_way
@pytest.mark.parametrize("on_executor", [False, True])
def test_fail_fast_does_not_wait_for_a_call_that_is_stuck(run, on_executor):
    started, over, after, sink = threading.Event(), threading.Event(), [], MemorySink()

    def stuck(value):
        started.set()
        assert over.wait(PATIENCE)
        return value

    def fail(value):
        assert started.wait(PATIENCE)
        raise KeyError

    with ThreadPoolExecutor(3) as pool:
        branches = Node(stuck) >> after.append, fail, Node(stuck) >> sink
        flow = parallel(*branches, fail_fast=True, executor=pool if on_executor else None)
        with pytest.raises(KeyError, match=r"'fail' \(branch 2 of 3\)"):
            run(flow, [1])
        over.set()
    assert (after, sink.rows) == ([], [])
    assert run(parallel(abs, same_later, fail_fast=True), -1) == (1, -1)


@every_way
def test_fail_fast_cancels_async_branches_and_may_be_retried(run):
    ended, faults, started = [], [KeyError()], threading.Event()

    async def stalls(value):
        try:
            if not started.is_set():
                started.set()
                await asyncio.Event().wait()
        finally:
            ended.append(value)

    def flaky(value):
        assert started.wait(PATIENCE)
        if faults:
            raise faults.pop()

    with no_delays():
        assert run(parallel(stalls, flaky, fail_fast=True).with_retry(on=KeyError), 1) == (
            None,
            None,
        )
    eventually(lambda: ended == [1, 1])


@pytest.fixture
def waits(monkeypatch):
    """The waits that a limit asks for, while its clock stands still."""
    asked, real = [], RateLimit._book

    def book(self, cost=1, **options):
        start, wait = real(self, cost)
        asked.append(round(wait, 6))
        return start, wait

    monkeypatch.setattr(rate, "monotonic", lambda: 100.0)
    monkeypatch.setattr(RateLimit, "_book", book)
    with no_delays():
        yield asked


@every_way
def test_one_limit_holds_across_steps_runs_threads_and_retries(run, waits):
    limit, answers = RateLimit(10), ["x", "1"]
    one = Node(abs).with_rate(limit)
    run(parallel(one, one), 1)
    run(each(abs, rate=limit, workers=2) >> list, [1, 2])
    run(Node(lambda _: int(answers.pop(0))).with_retry().with_rate(limit))
    assert sorted(waits) == [0, 0.1, 0.2, 0.3, 0.4, 0.5]


def test_a_turn_that_is_given_up_goes_to_the_next_caller():
    limit = RateLimit(0.001)
    impatient = Node(same_later).with_rate(limit).with_timeout(0.001).on_failure(type)
    Node(abs).with_rate(limit).run(1)
    assert [run_async(impatient).__name__ for _ in range(5)] == ["StepTimeout"] * 5
    assert 990 < limit._book()[1] <= 1000


def test_a_limit_is_not_silently_multiplied():
    with pytest.raises(TypeError, match="each copy would allow the whole rate"):
        pickle.dumps(Node(abs).with_rate(5))
    with pytest.raises(ValueError, match="above 0"):
        RateLimit(0)


def positive(n):
    return Validated.valid(n) if n > 0 else Validated.invalid("not positive", "bad")


@every_way
def test_ensure_gives_the_value_or_every_reason(run):
    assert run(ensure(positive), 1) == run(ensure(Node(same_later) >> positive), 1) == 1
    with pytest.raises(InvalidRow, match=r"step 'ensure\(positive\)'") as caught:
        run(ensure(positive), 0)
    assert caught.value.errors == ("not positive", "bad")
    with pytest.raises(WiringError, match="returns a Validated, not a bool"):
        run(ensure(bool), 1)
    kept = []
    assert run(each(ensure(positive), rejects=kept.extend) >> list, [0, 1]) == [1]
    assert kept[0].errors == ("not positive", "bad")


def test_get_or_raise_and_safe_run_async():
    assert positive(1).get_or_raise() == 1
    with pytest.raises(InvalidRow, match="not positive; bad"):
        positive(0).get_or_raise()
    assert asyncio.run(Node(int).safe_run_async("1")) == Success(1)
    assert isinstance(asyncio.run(Node(int).safe_run_async("x")), Failure)
