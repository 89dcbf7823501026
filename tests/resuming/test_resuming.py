"""What a rerun skips, and what it does not, among the other combinators."""

import asyncio
import pickle
import threading
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

import pytest

from headrace import (
    Extract,
    JournalError,
    Load,
    Node,
    StepTimeout,
    WiringError,
    combine,
    each,
    fork,
    graph,
    keep,
    requires,
    stage,
    when,
)
from headrace.io import write_jsonl
from headrace.testing import MemorySink, no_delays
from tests.resuming.steps import (
    JOURNAL,
    Bug,
    bug,
    fail_after,
    finish,
    stamped,
    stamped_later,
)
from tests.support import PATIENCE, every_way, notes, output_of, same, time_out_now

paid = Node(stamped).checkpoint(version=1)
paid_later = Node(stamped_later).checkpoint(version=1)
other = Node(stamped).checkpoint(version=1).named("other")


@graph
def diamond(item):
    shared = item >> paid
    return combine(shared >> other, shared >> same)


@requires
def with_client(client, item):
    return stamped(item)


@asynccontextmanager
async def session():
    yield object()


FLOWS = {
    "each": each(paid) >> list,
    "threads": each(paid, workers=4) >> list,
    "async": each(paid_later) >> list,
    "async workers": each(paid_later, workers=4) >> list,
    "on the loop": (each(paid, workers=2) >> list).on_loop(),
    "in a chain": each(same >> paid >> same) >> keep(bool) >> list,
    "parallel": each(paid | other) >> list,
    "whole": paid,
    "retry inside": each(Node(stamped).with_retry().checkpoint(version=1)) >> list,
    "timeout outside": each(paid.with_timeout(PATIENCE).with_retry()) >> list,
    "rate": each(paid.with_rate(1e6), rate=1e6, workers=2) >> list,
    "fork": fork(each(paid) >> list, each(other) >> list),
    "atomic": (each(paid) >> list).atomic(),
    "graph": each(diamond) >> list,
    "when": each(when(bool, paid).otherwise(other)) >> list,
    "flat_map": each(Node(same).flat_map(lambda _: Node(stamped).checkpoint(version=1))) >> list,
    "run by a step": each(lambda item: paid.run(item)) >> list,
    "nested": (each(paid) >> list).checkpoint(version=1),
    "in using": with_client.map(lambda n: each(n.checkpoint(version=1)) >> list).using(session),
    "around using": each(with_client.using(nullcontext).checkpoint(version=1)) >> list,
}


@every_way
@pytest.mark.parametrize("flow", FLOWS.values(), ids=FLOWS)
def test_a_rerun_gets_the_results_of_the_run_that_failed(flow, run):
    items = [0, 1, 2, 3]
    first = fail_after(flow, items, run)
    assert finish(flow, items, run) == first
    assert finish(flow, items, run) != first


def test_outside_resumable_a_checkpoint_does_nothing():
    lazy = Node(iter).checkpoint() >> list
    assert lazy.run([1]) == [1]
    assert paid.run(1) != paid.run(1)
    assert list(Path().iterdir()) == []


def test_nothing_loads_sqlite_until_a_run_is_resumable():
    code = """
        import sys, headrace
        step = headrace.Node(abs).checkpoint()
        step.run(1), step.resumable("unused")
        print("sqlite3" in sys.modules)
    """
    assert output_of(code) == "False\n"


def test_equal_items_are_as_many_calls_in_any_order():
    flow = each(paid) >> list
    a1, b, a2 = fail_after(flow, "aba")
    assert a1 != a2
    again = finish(flow, "baaca")
    assert again[:3] == [b, a1, a2]
    assert len(set(again)) == 5


def test_results_add_up_over_several_failures():
    flow = each(paid) >> list
    fail_after(flow, "a")
    second = fail_after(flow, "aab")
    assert finish(flow, "aab") == second


def test_inputs_that_only_compare_equal_have_keys_of_their_own():
    items = [1, 1.0, True, "1", b"1", [1], (1,), {1}, {"a": 1, "b": 2}, {"b": 2, "a": 1}, [[1]]]
    flow = each(Node(repr).checkpoint()) >> list
    fail_after(flow, items)
    assert finish(flow, items[::-1]) == list(map(repr, items[::-1]))


def test_sources_run_again_and_sinks_get_every_row():
    reads, sink = [], MemorySink()
    source = Extract(lambda: reads.append(1) or "ab")
    with pytest.raises(Bug) as caught:
        (source >> each(paid) >> list >> (sink & bug)).resumable(JOURNAL).run()
    assert "running again will resume: job.journal holds 2 results" in notes(caught.value)
    assert sink.rows == []
    trace = (source >> each(paid) >> sink).resumable(JOURNAL).trace()
    assert (len(reads), len(sink.rows), trace["checkpoint"].reused) == (2, 2, 2)
    assert "2 reused" in repr(trace)
    assert trace["stamped"].status == "not run"


def test_a_rejected_item_is_tried_again():
    tried = []

    def ask(item):
        tried.append(item)
        return int(item)

    rejects = MemorySink()
    flow = each(Node(ask).checkpoint(), rejects=rejects) >> list
    fail_after(flow, "1x2")
    assert flow.resumable(JOURNAL).run("1x2") == [1, 2]
    assert (tried, [row.item for row in rejects.rows]) == (list("1x2x"), ["x"])


def test_the_first_run_hands_on_a_copy_too():
    rows = [[1]]
    (copy,) = finish(each(Node(same).checkpoint()) >> list, rows)
    assert (copy == rows[0], copy is rows[0]) == (True, False)


def test_what_was_in_flight_at_a_failure_is_kept():
    all_in = threading.Barrier(3, timeout=PATIENCE)

    def ask(item):
        all_in.wait()
        return stamped(item)

    flow = each(Node(ask).checkpoint(version=1), workers=3) >> list
    with pytest.raises(ValueError, match="holds 2 results"):
        flow.resumable(JOURNAL).run(["bad", "a", "b"])


def test_ctrl_c_leaves_the_journal():
    def interrupt(item):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt, match="holds 1 result"):
        (each(paid) >> each(interrupt) >> list).resumable(JOURNAL).run("ab")
    assert (each(paid) >> list).resumable(JOURNAL).trace("ab")["checkpoint"].reused == 1


def test_a_retry_around_resumable_resumes():
    seen = []

    def flaky(rows):
        seen.append(rows)
        return 1 / (len(seen) - 1)

    with no_delays():
        (each(paid) >> list >> flaky).resumable(JOURNAL).with_retry().run("ab")
    assert seen[0] == seen[1]


def test_a_timeout_frees_the_journal_while_its_call_still_runs():
    seen, release = [], threading.Event()

    def hang(result):
        seen.append(result)
        time_out_now()
        release.wait(PATIENCE)

    with pytest.raises(StepTimeout, match="running again will resume"):
        (paid >> hang).resumable(JOURNAL).with_timeout(PATIENCE).run("a")
    try:
        assert [finish(paid, "a")] == seen
    finally:
        release.set()


def test_a_cancelled_async_run_resumes():
    async def main():
        seen, reached = [], asyncio.Event()

        async def hang(result):
            seen.append(result)
            reached.set()
            await asyncio.Event().wait()

        task = asyncio.create_task((paid_later >> hang).resumable(JOURNAL).run_async("a"))
        await reached.wait()
        task.cancel()
        await asyncio.wait([task])
        assert [await paid_later.resumable(JOURNAL).run_async("a")] == seen

    asyncio.run(main())


@every_way
@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(
    "limited",
    [
        lambda workers: each(paid, rate=0.01, workers=workers),
        lambda workers: each(paid_later.with_retry(), rate=0.01, workers=workers),
        lambda workers: each(paid.with_timeout(PATIENCE).with_rate(0.01), workers=workers),
    ],
)
def test_only_new_calls_wait_for_the_rate(limited, workers, run):
    with no_delays() as waits:
        fail_after(limited(workers) >> list, "aabc", run)
        assert len(waits) == 3
        finish(limited(workers) >> list, "aaabcd", run)
        assert len(waits) == 4


def test_a_rate_still_holds_for_steps_beside_the_checkpoint():
    flow = each(paid >> same, rate=0.01) >> list
    with no_delays() as waits:
        fail_after(flow, "abc")
        finish(flow, "abc")
    assert len(waits) == 4


def test_a_result_that_skipped_the_rate_is_counted():
    flow = each(paid.with_retry(), rate=1e6) >> list
    fail_after(flow, "ab")
    step = flow.resumable(JOURNAL).trace("abc")["checkpoint"]
    assert (step.reused, step.attempts, step.status) == (2, 3, "ok")


def stages(row):
    stage(publish=list, discard=list)


def changes_its_input(row):
    return row.pop("id")


class LoadsBadly:
    def __reduce__(self):
        return int, ("x",)


def in_itself():
    (rows := []).append(rows)
    return rows


@pytest.mark.parametrize(
    ("step", "value", "message"),
    [
        (stages, 1, "holds a sink.*Move the sink"),
        (list, iter([1]), "is given an iterator.*>> list"),
        (len, (1, iter([1])), "is given an iterator"),
        (iter, [1], "gives an iterator"),
        (len, {"lock": threading.Lock()}, "cannot make a key.*type lock"),
        (len, [lambda: 1], "cannot make a key.*lambda"),
        (len, in_itself(), "cannot make a key.*contains itself"),
        (changes_its_input, {"id": 1}, "changed its input"),
        (lambda _: threading.Lock(), 1, "gave a lock that cannot be pickled"),
        (lambda _: LoadsBadly(), 1, "cannot be pickled and loaded again"),
    ],
)
def test_what_a_result_cannot_stand_in_for_is_refused_and_never_rejected(step, value, message):
    flow = each(Node(step).checkpoint(), rejects=MemorySink(), max_rejects=1.0) >> list
    with pytest.raises(WiringError, match=message):
        flow.resumable(JOURNAL).run([value])


def test_a_step_may_return_the_input_that_it_changed():
    def annotate(row):
        row["stamp"] = stamped(1)
        return row

    step = Node(annotate).checkpoint(version=1)
    assert fail_after(step, {"id": 1}) == finish(step, {"id": 1})


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: write_jsonl("out").checkpoint(), WiringError, "holds a sink"),
        (lambda: (paid >> write_jsonl("out")).checkpoint(), WiringError, "holds a sink"),
        (lambda: each(int, rejects=list).checkpoint(), WiringError, "rejects="),
        (lambda: graph(lambda x: (x >> paid).checkpoint()), WiringError, "a wire would bypass"),
        (lambda: paid.resumable("j").checkpoint(), WiringError, "goes around"),
        (lambda: paid.resumable("j").resumable("k"), WiringError, "Move resumable"),
        (lambda: (paid & Node(stamped).checkpoint()).resumable("j"), WiringError, "two checkp"),
        (lambda: (write_jsonl("out") >> same).resumable("j"), WiringError, "after a sink"),
        (lambda: paid.checkpoint(version=threading.Lock()), TypeError, "version= takes data"),
        (lambda: paid.resumable("s3://bucket/j"), ValueError, "on this machine"),
        (lambda: paid.resumable("j", if_stale="reuse"), ValueError, "if_stale"),
        (lambda: paid.resumable("j", max_age=0), ValueError, "max_age"),
        (lambda: paid.resumable("j", accept=True), TypeError, "token"),
    ],
)
def test_mistakes_fail_while_the_pipeline_is_built(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_resumable_inside_another_scope_is_refused():
    with pytest.raises(WiringError, match="Move resumable"):
        paid.resumable(JOURNAL).atomic().run(1)


def test_checkpoints_that_are_made_for_each_item_must_be_the_same_step():
    flow = each(Node(same).flat_map(lambda n: Node(lambda _: n).checkpoint())) >> list
    with pytest.raises(WiringError, match="two checkpoints are named"):
        flow.resumable(JOURNAL).run([1, 2])


def appends(publish):
    return Load(lambda rows: stage(publish=publish, discard=list, appends=True))


@pytest.mark.parametrize("if_stale", ["refuse", "redo"])
def test_a_run_that_ended_during_an_append_is_not_resumed_unasked(if_stale):
    def lose_the_answer():
        raise ConnectionError

    with pytest.raises(ConnectionError, match="while an append was being published"):
        (paid >> appends(lose_the_answer)).resumable(JOURNAL).run(1)
    with pytest.raises(JournalError, match="would double") as caught:
        finish(paid >> appends(list), 1, if_stale=if_stale)
    finish(paid >> appends(list), 1, if_stale=if_stale, accept=caught.value.token)


def test_a_token_covers_one_doubtful_append():
    def lose_the_answer():
        raise ConnectionError

    flow = paid >> appends(lose_the_answer)
    flow.resumable(JOURNAL).safe_run(1)
    job = flow.resumable(JOURNAL, accept=flow.resumable(JOURNAL).safe_run(1).error.token)
    assert [type(job.safe_run(1).error) for _ in "12"] == [ConnectionError, JournalError]


def test_an_append_that_is_known_to_have_failed_is_no_obstacle():
    def refuse():
        error = Bug()
        error.transient = False
        raise error

    with pytest.raises(Bug, match="running again will resume"):
        (paid >> appends(refuse)).resumable(JOURNAL).run(1)
    finish(paid >> appends(list), 1)


def test_the_views_show_both_and_hide_the_version():
    job = (each(Node(stamped).checkpoint(version="secret")) >> list).resumable("j")
    assert repr(job) == "(each(stamped.checkpoint()) >> list).resumable('j')"
    for drawn in (job.to_mermaid(), job.to_dot(), job._repr_html_()):
        assert ("checkpoint" in drawn, "resumable" in drawn, "secret" in drawn) == (1, 1, 0)
    assert (Node(same) & abs & str).checkpoint().zip().run(-1) == (-1, 1, "-1")


def test_a_pickled_pipeline_resumes_the_originals_journal():
    first = fail_after(paid, 1)
    assert pickle.loads(pickle.dumps(paid.resumable(JOURNAL))).run(1) == first


def test_a_fake_inside_a_checkpoint_is_a_change():
    fail_after(paid, 1)
    job = paid.named("stamped").resumable(JOURNAL).replace(stamped, same)
    with pytest.raises(JournalError, match="has changed"):
        job.run(1)


def test_excerpts_leave_the_journal_alone():
    flow = (each(paid) >> each(same)).named("rows")
    first = fail_after(flow >> list, "ab")
    job = (flow >> list).resumable(JOURNAL).named("job")
    before = Path(JOURNAL).read_bytes()
    assert job.until("rows").head(1, "ab") == job.head(1, "ab") == first[:1]
    assert job.head(3, "abc")[:2] == first
    assert job.head(3, "abc") != job.head(3, "abc")  # The new result was not recorded.
    assert Path(JOURNAL).read_bytes() == before
    assert job.until("list").run("ab") != first
    assert job.until("job").run("ab") != first
    assert job.step("job").run("ab") != first
    assert job.run("ab") == first
