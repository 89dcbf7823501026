import contextvars
import functools
import threading

import pytest

from headrace import (
    Extract,
    Load,
    Node,
    StepTimeout,
    WiringError,
    batch,
    each,
    fork,
    parallel,
    stage,
)
from headrace.testing import MemorySink, fail_at_row, fail_first, no_delays
from tests.support import (
    PATIENCE,
    every_way,
    no_thread_is_left_working,
    notes,
    raises,
    run_async,
    same,
    same_later,
)


def sink(log, name, **options):
    """A user's own sink, which nothing declares to be one."""

    def write(rows):
        list(rows)
        events = {
            event: lambda *_, event=event: log.append(f"{event} {name}")
            for event in ("publish", "discard")
        }
        stage(**events | options, name=name)
        log.append(f"wrote {name}")

    return Load(write)


SCOPES = {
    "atomic &": lambda a, b: (a & b).atomic(),
    "atomic |": lambda a, b: (a | b).atomic(),
    "fork": fork,
    "nested": lambda a, b: (a.atomic() & fork(b)).atomic(),
    "inner run": lambda a, b: Node(lambda rows: (a.run(rows), (b & Extract(1)).run(rows))).atomic(),
    "workers": lambda a, b: (
        (Node(lambda rows: [rows]) >> each(a, workers=2) >> list) & b
    ).atomic(),
}


def test_outside_a_scope_a_sink_publishes_as_it_returns():
    (sink(log := [], "a") & sink(log, "b")).run([1])
    assert log == ["publish a", "wrote a", "publish b", "wrote b"]


@every_way
@pytest.mark.parametrize("scope", SCOPES.values(), ids=SCOPES)
def test_a_scope_publishes_when_all_has_succeeded(run, scope):
    log = []
    run(scope(sink(log, "a"), sink(log, "b")) >> (lambda _: log.append("after")), [1])
    assert [sorted(log[:2]), sorted(log[2:4]), log[4:]] == [
        ["wrote a", "wrote b"],
        ["publish a", "publish b"],
        ["after"],
    ]


@every_way
@pytest.mark.parametrize("scope", SCOPES.values(), ids=SCOPES)
def test_a_failed_scope_discards_what_was_staged(run, scope):
    log, written = [], threading.Event()
    first = Node(lambda rows: (sink(log, "a").run(rows), written.set()))
    late_failure = Node(list) >> (lambda _: written.wait(PATIENCE)) >> raises(KeyError())
    with pytest.raises(KeyError):
        run(scope(first, late_failure), [1])
    assert log == ["wrote a", "discard a"]


def test_every_prepare_comes_before_any_publish_and_they_share_a_dict():
    log, seen = [], []
    a, b = sink(log, "a", prepare=seen.append), sink(log, "b", prepare=seen.append, first=True)
    (a & b).atomic().run([])
    assert (seen[0] is seen[1], log[2:]) == (True, ["publish b", "publish a"])
    log.clear()
    assert (a & sink(log, "b", prepare=raises(OSError()))).atomic().safe_run([]).error
    assert log[2:] == ["discard a", "discard b"]


def test_a_prepare_can_leave_work_until_every_other_has_run():
    log = []
    a = sink(log, "a", prepare=lambda shared: lambda: log.append(f"rest of a, with {shared}"))
    (a & sink(log, "b", prepare=lambda shared: shared.update(b=1))).atomic().run([])
    assert log[2:] == ["rest of a, with {'b': 1}", "publish a", "publish b"]


def test_a_failure_while_publishing_lists_what_was_published():
    log = []
    broken = sink(log, "b", publish=lambda: 1 / 0)
    error = (sink(log, "a") & broken & sink(log, "c")).atomic().safe_run([]).error
    assert "published: a; not published: b, c" in notes(error)
    assert log[3:] == ["publish a", "discard b", "discard c"]


def test_a_failing_discard_masks_nothing_and_stops_no_other():
    log = []
    node = sink(log, "a", discard=lambda: 1 / 0) & sink(log, "b") & raises(KeyError())
    error = node.atomic().safe_run([]).error
    assert (type(error), type(error.also_failed[0]), log[-1]) == (
        KeyError,
        ZeroDivisionError,
        "discard b",
    )


FOLLOWING = {
    ">>": lambda sink, step: sink >> step,
    "group": lambda sink, step: (sink | len) >> step,
    "tap": lambda sink, step: Node(same).tap(sink) >> step,
    "retry": lambda sink, step: sink.with_retry() >> step,
    "inner scope": lambda sink, step: sink.atomic() >> step,
}


@pytest.mark.parametrize("scope", [Node.atomic, lambda node: fork(list >> node, list)])
@pytest.mark.parametrize("follow", FOLLOWING.values(), ids=FOLLOWING)
def test_a_step_after_a_sink_inside_a_scope_is_refused(scope, follow):
    with pytest.raises(WiringError, match=r"'print' comes after a sink.*Move it after"):
        scope(follow(MemorySink(), print))
    log = []
    with pytest.raises(WiringError, match="'append' comes after a sink"):
        scope(follow(sink(log, "a"), log.append)).run([1])
    assert log == ["wrote a", "discard a"]


def test_then_may_lead_to_another_sink_but_not_to_a_reader():
    a, b = MemorySink(), MemorySink()
    assert a.then(b).atomic().run([1]) == 1
    with pytest.raises(WiringError, match="after a sink"):
        a.then(print).atomic()
    with pytest.raises(WiringError, match="after a sink"):
        a.flat_map(Extract).atomic().run([1])
    with pytest.raises(WiringError, match="after a sink"):
        sink([], "own").then(print).atomic().run([1])


def test_a_sink_in_one_branch_does_not_stop_the_steps_of_another():
    written, out = threading.Event(), MemorySink()
    other = Node(lambda _: written.wait(PATIENCE)) >> str
    assert (
        parallel(lambda rows: (out.run(rows), written.set()), other).atomic().run([1])[1] == "True"
    )
    assert (each(int, rejects=out) >> list >> len).atomic().run("1x") == 1


@every_way
@pytest.mark.parametrize("inlined", [True, False])
@pytest.mark.parametrize(
    "through", [same, lambda out: out | len, lambda out: same_later >> out, lambda out: fork(out)]
)
def test_retry_stops_once_an_attempt_has_published_an_append(run, inlined, through):
    out = MemorySink(append=True)
    node = through(out) >> fail_first(1, same)
    node = Node(node.run) if inlined else node.with_retry()
    with no_delays(), pytest.raises(Exception, match="call 1") as caught:
        run(node.with_retry(), [1])
    assert "not retried: this attempt has published an append" in notes(caught.value)
    assert out.rows == [1]


@pytest.mark.parametrize(
    "call", [Node.run, run_async, lambda node, rows: contextvars.copy_context().run(node.run, rows)]
)
def test_a_plain_function_that_appends_and_then_fails_is_not_retried(call):
    out = MemorySink(append=True)

    def write(rows):
        call(out, rows)
        raise OSError

    assert "not retried" in notes(Node(write).with_retry().safe_run([1]).error)
    assert out.rows == [1]
    assert fail_first(1, len).with_retry(initial_delay=0).run("a") == 1


def test_batches_can_be_loaded_all_or_nothing():
    out = MemorySink(append=True)
    load = (each(int) >> batch(2) >> each(out) >> sum).atomic()
    assert (load.safe_run("123x").error is not None, out.rows) == (True, [])
    assert (load.run("123"), out.rows) == (3, [1, 2, 3])
    assert isinstance((each(out) >> sum >> print).atomic().safe_run([[1]]).error, WiringError)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda out, flaky: (out & flaky).atomic().with_retry(),
        lambda out, flaky: (out & flaky).with_retry().atomic(),
        lambda out, flaky: (flaky >> out).with_retry(),
        lambda out, flaky: out & flaky.with_retry(),
        lambda out, flaky: (Node(same) >> fork(out, list >> flaky)).with_retry(),
        lambda out, flaky: Node(
            Node(lambda rows: (out & flaky).run(rows)).with_retry().run
        ).atomic(),
    ],
)
def test_retry_never_doubles_rows(arrange):
    out = MemorySink(append=True)
    with no_delays():
        arrange(out, fail_first(2, same)).run([1, 2])
    assert out.rows == [1, 2]


def test_a_sink_that_replaces_is_retried():
    out = MemorySink()
    with no_delays():
        (out >> fail_first(1, same)).with_retry().run([1])
    assert out.rows == [1]


def test_a_fallback_discards_what_its_failed_body_staged():
    lost, kept = MemorySink(), MemorySink()
    body = Node(lambda rows: lost.run(rows)) & raises(KeyError())
    ((body.on_failure(str) >> len) & kept).atomic().run([1])
    assert (lost.rows, kept.rows) == ([], [1])


def test_work_that_timed_out_inside_a_scope_is_not_published_with_it():
    release, log = threading.Event(), []
    publish = functools.partial(log.append, "publish late")
    late = Node(lambda rows: (release.wait(PATIENCE), stage(publish=publish, discard=list)))
    timed = (sink(log, "early") & late).with_timeout(0.1).on_failure(type)
    finish = Node(lambda _: (release.set(), no_thread_is_left_working()))
    assert (timed & finish).atomic().run([])[0] is StepTimeout
    assert not [event for event in log if event.startswith("publish")]


def test_a_sink_abandoned_by_a_timeout_never_sees_a_false_end_of_data():
    release, saw = threading.Event(), []

    def slow_sink(rows):
        for _ in rows:
            release.wait(PATIENCE)
        saw.append("the end")

    assert isinstance(
        (each(same) >> Node(slow_sink).with_timeout(0.1)).safe_run([1, 2]).error, StepTimeout
    )
    release.set()
    no_thread_is_left_working()
    assert saw == []


def test_a_failed_stream_publishes_nothing():
    out = MemorySink()
    assert (fail_at_row(1) >> out).safe_run([1, 2]).error
    assert out.rows == []


def test_a_sink_under_a_timeout_gets_every_row_of_a_generator():
    out = MemorySink()
    (Extract(lambda: (n for n in range(3))) >> out).with_timeout(PATIENCE).run()
    assert out.rows == [0, 1, 2]


def test_a_scope_publishes_nothing_if_a_stream_that_is_still_held_had_too_many_rejects():
    out, kept = MemorySink(), []
    first = each(int, rejects=list, max_rejects=0.1) >> (
        lambda rows: kept.append(rows) or [next(rows)]
    )
    assert (first >> out).atomic().safe_run("x12").error
    assert out.rows == []


def test_a_sink_that_runs_after_its_scope_has_ended_is_refused():
    log = []
    (rows,) = (each(sink(log, "a")) >> (lambda rows: [rows])).atomic().run([[1]])
    with pytest.raises(WiringError, match="after the fork or atomic"):
        list(rows)
    assert log == ["discard a"]
