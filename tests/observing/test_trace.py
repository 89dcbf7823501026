import asyncio
import json
import threading

import pytest

from headrace import (
    Extract,
    Failure,
    Node,
    Success,
    batch,
    each,
    fold,
    fork,
    join,
    keep,
    take,
    when,
)
from headrace._observing import watch
from headrace.extend import source
from headrace.testing import MemorySink, fail_first, no_delays
from tests.support import PATIENCE, no_thread_is_left_working, raises, same, same_later

both_ways = pytest.mark.parametrize(
    "trace",
    [Node.trace, lambda node, x=None: asyncio.run(node.trace_async(x))],
    ids=["sync", "async"],
)


def statuses(trace):
    return [(step.name, step.status) for step in trace.steps]


def rows(step):
    return step.rows_in, step.rows_out, step.filtered, step.rejected


@both_ways
def test_a_failed_run_shows_what_ran_what_failed_and_what_did_not(trace):
    traced = trace(same_later >> (Node(len) | int) >> str, "x")
    assert isinstance(traced.result, Failure)
    assert statuses(traced) == [
        ("chain", "failed"),
        ("same_later", "ok"),
        ("parallel", "failed"),
        ("len", "ok"),
        ("int", "failed"),
        ("str", "not run"),
    ]
    assert traced["int"].error is traced.result.error
    assert traced["int"].path == "step 2 of 3 > branch 2 of 2"


@both_ways
def test_retries_fallbacks_and_branches(trace):
    flaky = fail_first(2, same).with_retry()
    node = flaky >> Node(int).on_failure(type) >> when(callable, repr).otherwise(abs)
    with no_delays():
        traced = trace(node, "x")
    assert traced.result == Success("<class 'ValueError'>")
    assert (traced["with_retry"].attempts, traced["with_retry"].status) == (3, "ok")
    assert [traced[name].status for name in ("on_failure", "int", "type", "repr", "abs")] == [
        "ok",
        "failed",
        "ok",
        "ok",
        "not run",
    ]


@both_ways
def test_flat_map_shows_the_node_that_it_picked(trace):
    traced = trace(Node(len).flat_map(lambda n: Node(str.upper) >> list), "ab")
    assert [step.name for step in traced.steps] == [
        "flat_map",
        "len",
        "<lambda>",
        "chain",
        "upper",
        "list",
    ]
    assert {step.status for step in traced.steps} == {"ok"}


@both_ways
def test_rows_are_counted_through_streams_and_forks(trace):
    node = (
        each(int, rejects=MemorySink().named("bad"), workers=2)
        >> keep(bool)
        >> fork(batch(2) >> MemorySink().named("out"), take(1) >> fold(0, max))
    )
    traced = trace(node, "10x230")
    assert rows(traced["each(int)"]) == (6, 5, 0, 1)
    assert rows(traced["keep(bool)"]) == (5, 3, 2, 0)
    assert [traced[name].rows_in for name in ("bad", "fork", "batch(2)", "out", "fold(max)")] == [
        1,
        3,
        3,
        2,
        1,
    ]
    assert {step.status for step in traced.steps} == {"ok"}


def test_a_join_counts_the_rows_that_it_drops():
    node = (Extract([1, 2, 2, None]) & Extract([2, 3, None])) >> join(same, same).named("j") >> list
    assert rows(node.trace()["j"]) == (7, 2, 4, 0)


def test_a_retried_flow_reports_its_last_attempt():
    def read(reading):
        reading.skip("blank")
        yield from "ab"

    with no_delays():
        traced = (source(read, name="read") >> list >> fail_first(1, len)).with_retry().trace()
    assert (traced["read"].rows_out, traced["read"].skipped, traced["read"].attempts) == (
        2,
        {"blank": 1},
        2,
    )


def test_many_rows_give_one_entry_for_each_step():
    pick = Node(same).flat_map(lambda n: Extract(n).named(f"row {n}"))
    traced = (each(Node(abs) >> pick) >> sum).trace(range(3000))
    assert (traced.result, traced["abs"].attempts) == (Success(4498500), 3000)
    assert len(traced.steps) < 30


def test_a_lazy_step_is_charged_its_own_time(monkeypatch):
    now = [1.0]
    monkeypatch.setattr(watch, "perf_counter", lambda: now[0])

    def spend(seconds):
        def step(value):
            now[0] += seconds
            return value

        return Node(step).named(f"spend {seconds}")

    def read(_):
        for n in range(3):
            now[0] += 1000
            yield n

    def write(rows):
        for _ in rows:
            now[0] += 1

    for first in (Node(read), Node(read).with_retry()):
        traced = (first >> each(spend(100)) >> keep(spend(10)) >> write).trace()
        names = "read", "each(spend 100)", "keep(spend 10)", "write", "chain"
        assert [traced[name].seconds for name in names] == [3000, 300, 30, 2, 3332]


def test_a_lazy_failure_marks_its_own_step_and_stops_the_others():
    traced = (each(str) >> (each(int) >> keep(bool)).named("parse") >> list).trace("1x")
    assert statuses(traced) == [
        ("chain", "failed"),
        ("each(str)", "stopped"),
        ("parse", "failed"),
        ("each(int)", "failed"),
        ("keep(bool)", "stopped"),
        ("list", "stopped"),
    ]


def test_a_step_run_per_item_is_failed_only_if_that_ended_the_run():
    step = Node(same) >> int
    assert (each(step) >> list).trace("1x")["int"].status == "failed"
    assert (each(step, rejects=list) >> list).trace("1x")["int"].status == "ok"


def test_a_timeout_is_marked_on_the_wrapper():
    release = threading.Event()
    traced = (Node(release.wait) >> str).with_timeout(0.05).trace(PATIENCE)
    assert (traced.root.error_type, traced["str"].status) == ("StepTimeout", "not run")
    release.set()
    no_thread_is_left_working()


def test_a_lazy_result_goes_on_counting():
    traced = each(abs).trace([1, 2])
    assert traced.root.status == "running"
    assert list(traced.result.value) == [1, 2]
    assert (traced.root.status, traced.root.rows_out) == ("ok", 2)


def test_text_json_and_diagrams_hold_no_message_or_value():
    node = Extract("hunter2") >> (each(float, rejects=list) >> list | raises(KeyError("hunter2")))
    traced = node.trace()
    for view in (
        str(traced),
        traced.to_json(),
        traced.to_mermaid(),
        traced.to_dot(),
        traced._repr_html_(),
    ):
        assert "KeyError" in view
        assert "hunter" not in view
    failed = json.loads(traced.to_json())["children"][1]["children"][1]
    assert (failed["path"], failed["error"]["type"]) == ("step 2 of 2 > branch 2 of 2", "KeyError")
    assert failed["error"]["line"].startswith("support.py:")


def test_the_text_is_a_tree(monkeypatch):
    monkeypatch.setattr(watch, "perf_counter", lambda: 1.0)
    traced = (
        keep(bool) >> sum >> (Node(str) & len).with_retry(max_attempts=2, initial_delay=0) >> print
    ).trace([0, 1])
    assert str(traced).splitlines() == [
        "chain                          failed, 0.0 ms",
        "├─ keep(bool)                  ok, 0.0 ms, 2 in, 1 out, 1 filtered",
        "├─ sum                         ok, 0.0 ms, 1 in",
        "├─ with_retry(max_attempts=2)  failed, 0.0 ms, 2 attempts",
        "│  └─ combine                  failed, 0.0 ms, 2 attempts",
        "│     ├─ str                   ok, 0.0 ms, 2 attempts",
        "│     └─ len                   failed, 0.0 ms, 2 attempts, TypeError",
        "└─ print                       not run",
    ]


def test_looking_up_a_step_needs_a_unique_name():
    with pytest.raises(KeyError, match="2 steps are named 'abs'; the names are chain, abs"):
        (Node(abs) >> abs).trace(1)["abs"]


def test_a_trace_closes_a_generator_exactly_when_a_run_would():
    def fails_to_close():
        try:
            yield from range(9)
        finally:
            raise OSError

    assert isinstance((Extract(fails_to_close) >> take(2) >> list).trace().result.error, OSError)
    shared = (n for n in range(9))
    assert [(Extract(lambda: shared) >> next).trace().result.value for _ in "ab"] == [0, 1]


def test_an_async_source_is_charged_its_own_time(monkeypatch):
    now = [1.0]
    monkeypatch.setattr(watch, "perf_counter", lambda: now[0])

    async def arrive():
        for n in range(3):
            now[0] += 10
            yield n

    traced = (Extract(arrive) >> each(str) >> list).trace()
    assert (traced["arrive"].seconds, traced["arrive"].rows_out) == (30, 3)
    assert (traced["each(str)"].seconds, traced["each(str)"].rows_in) == (0, 3)
