import contextvars
import decimal
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from headrace import Extract, Node, StepTimeout, each, fork, parallel, stage
from headrace._core.runtime import pool
from headrace._core.runtime.mailbox import Mailbox
from headrace.testing import MemorySink, no_delays
from tests.support import (
    PATIENCE,
    eventually,
    every_way,
    no_thread_is_left_working,
    notes,
    output_of,
    raises,
    same,
    same_later,
)


def meeting(count):
    barrier = threading.Barrier(count, timeout=PATIENCE)
    return lambda value: barrier.wait() * 0


@every_way
def test_two_hundred_branches_overlap(run):
    assert run(parallel(*[meeting(200)] * 200)) == (0,) * 200


@every_way
def test_nested_groups_all_overlap(run):
    node = Node(meeting(64))
    for _ in range(6):
        node = parallel(node, node) >> sum
    assert run(node) == 0


def test_past_the_cap_groups_run_inline_but_timeouts_and_forks_get_threads(monkeypatch):
    monkeypatch.setattr(pool, "SOFT_CAP", 0)
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.01)
    eventually(lambda: not pool._alive)
    here, ident = threading.get_ident(), lambda _: threading.get_ident()
    assert parallel(ident, parallel(ident, ident)).run() == (here, (here, here))
    assert (each(ident, workers=3) >> set).run(range(9)) == {here}
    assert Node(ident).with_timeout(PATIENCE).run() != here
    assert fork(sum, sum).run(range(5000)) == (12497500, 12497500)


def test_a_group_runs_inline_when_the_system_gives_no_thread(monkeypatch):
    eventually(lambda: not pool._alive)
    monkeypatch.setattr(threading.Thread, "start", raises(RuntimeError("can't start new thread")))
    assert parallel(abs, str).run(-1) == (1, "-1")


def test_idle_threads_are_reused_and_then_retire():
    node = parallel(lambda _: threading.current_thread(), same)
    used = {node.run()[0] for _ in range(50)}
    assert len(used) < 10
    assert all(thread.daemon for thread in used)
    eventually(lambda: not any(thread.is_alive() for thread in used))


@every_way
@pytest.mark.parametrize("other", [same, same_later])
def test_every_branch_finishes_and_the_leftmost_error_is_raised(run, other):
    failed, finished = threading.Event(), []
    left, middle, right = KeyError(), OSError(), ValueError()

    def slow(value):
        assert failed.wait(PATIENCE)
        finished.append(value)

    def fail_late(value):
        assert failed.wait(PATIENCE)
        raise left

    def fail_first(value):
        failed.set()
        raise right

    with pytest.raises(KeyError) as caught:
        run(parallel(slow, Node(fail_late) | raises(middle), other, fail_first), 1)
    assert (caught.value, left.also_failed, finished) == (left, (middle, right), [1])
    assert "OSError raised in step 'fail'" in notes(left)
    assert "ValueError raised in step 'fail_first' (branch 4 of 4)" in notes(left)


def test_the_note_about_many_failures_is_short_but_none_is_lost():
    error = parallel(*[int] * 50).safe_run("x").error
    assert len(error.also_failed) == 49
    assert notes(error).endswith("and 39 more")


def test_a_filter_applies_only_when_every_failure_matches():
    def group():
        return Node(raises(KeyError())) | raises(OSError())

    with no_delays() as waits:
        group().with_retry(on=KeyError).safe_run()
        assert waits == []
        group().with_retry(on=(KeyError, OSError)).safe_run()
        assert len(waits) == 2
    assert isinstance(group().on_failure(str, on=KeyError).safe_run().error, KeyError)
    assert group().on_failure(type).run() is KeyError


@every_way
def test_each_branch_gets_its_own_copy_of_the_context(run):
    name = contextvars.ContextVar("name")
    barrier = threading.Barrier(2, timeout=PATIENCE)

    def branch(precision):
        def change(_):
            before = name.get(), decimal.getcontext().prec
            name.set(precision)
            decimal.getcontext().prec = precision
            barrier.wait()
            return before, name.get(), decimal.getcontext().prec

        return change

    with decimal.localcontext(prec=9):
        name.set("caller")
        assert run(parallel(branch(3), branch(4))) == ((("caller", 9), 3, 3), (("caller", 9), 4, 4))
        assert (name.get(), decimal.getcontext().prec) == ("caller", 9)


@every_way
def test_after_a_timeout_the_work_starts_nothing_and_publishes_nothing(run):
    release, events, out = threading.Event(), [], MemorySink()
    attempts = []

    def slow(value):
        assert release.wait(PATIENCE)
        return value

    def slow_sink(rows):
        slow(rows)
        stage(publish=lambda: events.append("published"), discard=lambda: None)

    def failing(value):
        attempts.append(slow(value))
        raise KeyError

    group = parallel(
        slow >> Node(events.append),
        slow_sink,
        Node(failing).with_retry(initial_delay=0),
        each(slow) >> out,
    )
    with pytest.raises(StepTimeout, match=r"'parallel' did not finish within 0\.05 s") as caught:
        run(group.with_timeout(0.05), [1, 2])
    assert isinstance(caught.value, TimeoutError)
    release.set()
    no_thread_is_left_working()
    assert (events, out.rows) == ([], [])
    assert len(attempts) <= 1


def test_a_timeout_wakes_a_retry_sleep():
    node = Node(int).with_retry(initial_delay=3600).with_timeout(0.05)
    assert isinstance(node.safe_run("x").error, StepTimeout)
    no_thread_is_left_working()


def test_a_timed_out_attempt_is_retried():
    release, calls = threading.Event(), []

    def hangs_once(value):
        calls.append(value)
        return release.wait(PATIENCE) if len(calls) == 1 else "second"

    node = Node(hangs_once).with_timeout(0.2).with_retry(max_attempts=50, initial_delay=0)
    assert node.run() == "second"
    release.set()


def test_abandoned_work_does_not_hold_up_exit():
    code = """
        import asyncio, threading
        from headrace import Node
        stuck = Node(lambda _: threading.Event().wait()).with_timeout(0.01)
        print(type(stuck.safe_run().error).__name__)
        print(asyncio.run(stuck.on_failure(type).run_async()).__name__)
    """
    assert output_of(code).split() == ["StepTimeout", "StepTimeout"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
def test_groups_work_after_os_fork():
    code = """
        import os, warnings
        from headrace import parallel
        warnings.simplefilter("ignore")
        group = parallel(abs, str, abs)
        group.run(1)
        if os.fork():
            os.wait()
        else:
            print(group.run(-2))
    """
    assert output_of(code) == "(2, '-2', 2)\n"


def test_one_pipeline_serves_two_hundred_callers():
    barrier = threading.Barrier(200, timeout=PATIENCE)
    rows = each(abs) >> each(Node(same).with_retry(), workers=2) >> each(int) >> fork(sum, max)
    shared = parallel(range >> rows, Node(str) >> int)

    def call(n):
        barrier.wait()
        return shared.run(n)

    with ThreadPoolExecutor(200) as callers:
        results = list(callers.map(call, range(1, 201)))
    assert results == [((sum(range(n)), n - 1), n) for n in range(1, 201)]


@every_way
def test_after_a_timeout_no_further_row_step_starts(run):
    release, saved = threading.Event(), []
    with pytest.raises(StepTimeout):
        run((each(release.wait) >> each(saved.append) >> list).with_timeout(0.05), [PATIENCE])
    release.set()
    no_thread_is_left_working()
    assert saved == []


def test_an_abandoned_sink_stops_reading_a_users_generator():
    def endless():
        while True:
            yield time.sleep(0.001)

    assert isinstance(
        (Extract(endless) >> MemorySink()).with_timeout(0.05).safe_run().error, StepTimeout
    )
    no_thread_is_left_working()


def test_groups_and_forks_run_once_gevent_has_patched():
    code = """
        from headrace import each, fork, parallel
        node = parallel(sum, each(abs, workers=2) >> fork(min, max)).with_timeout(30)
        node.run([-1])
        from gevent import monkey
        monkey.patch_all()
        print(node.run([-1, 2]))
    """
    assert output_of(code) == "(1, (1, 2))\n"


def test_a_wait_too_short_to_measure_ends():
    box = Mailbox()
    assert not any(box.wait(1e-6 * (n % 10)) for n in range(5000))
    assert (each(abs, rate=1e6) >> sum).run([1] * 5000) == 5000


def test_a_stream_that_is_collected_while_a_context_variable_is_set_does_no_harm():
    code = """
        import contextvars, gc
        from headrace import each

        variables = [contextvars.ContextVar(str(n)) for n in range(40)]
        for allocations in range(1, 60):
            gc.disable()
            gc.collect(0)
            cycle = [each(abs, workers=2).run(iter(range(9)))]
            next(cycle[0])
            cycle.append(cycle)
            del cycle
            gc.set_threshold(gc.get_count()[0] + allocations)
            gc.enable()
            tokens = [variable.set(allocations) for variable in variables]
        print({variable.get() for variable in variables})
    """
    assert output_of(code, env={**os.environ, "PYTHONMALLOC": "debug"}) == "{59}\n"
