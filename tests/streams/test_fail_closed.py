"""Publishing where timeouts, signals and other processes get in the way."""

import asyncio
import contextvars
import os
import signal
import threading

import pytest

from headrace import Extract, Node, StepTimeout, WiringError, each, fork, stage, take
from headrace._core.runtime.region import Region, current
from headrace.io import StoreError, read_csv, write_csv, write_jsonl, write_lines
from headrace.testing import MemorySink
from tests.publishing.test_publishing import sink
from tests.support import (
    PATIENCE,
    every_way,
    no_thread_is_left_working,
    notes,
    output_of,
    python,
    raises,
    time_out_now,
)


def test_outputs_are_published_in_three_phases():
    log = []
    options = {"last": {"last": True, "appends": True}, "normal": {}, "first": {"first": True}}
    a, b, c = (sink(log, name, **options[name]) for name in options)
    (a & b & c).atomic().run([])
    assert log[3:] == ["publish first", "publish normal", "publish last"]
    with pytest.raises(ValueError, match="not both"):
        sink(log, "a", first=True, last=True).run([])
    assert log[-1] == "discard a"


def test_a_region_calls_back_once_the_latest_first_and_the_early_before_all():
    region, log = Region(current()), []
    region.on_exit(lambda error: log.append(("early", error)), early=True)
    region.on_exit(lambda error: log.append(("a", error)))
    region.on_exit(lambda error: region.on_exit(log.append) or 1 / 0)
    (problem,) = region.exit(error := KeyError())
    assert (log, type(problem)) == ([("early", error), ("a", error), error], ZeroDivisionError)
    assert region.exit(None) == []


def test_a_thread_that_stages_after_its_scope_has_failed_publishes_nothing():
    release, log, errors = threading.Event(), [], []
    started = threading.Event()

    def late(rows):
        started.set()
        assert release.wait(PATIENCE)
        errors.append(sink(log, "late").safe_run(rows).error)

    async def leave_a_task(rows):
        tasks.append(asyncio.create_task(Node(late).run_async(rows)))
        await asyncio.to_thread(started.wait, PATIENCE)
        raise KeyError

    async def main():
        await Node(leave_a_task).atomic().on_failure(str).run_async([1])
        release.set()
        await tasks[0]

    tasks = []
    asyncio.run(main())
    assert (log, type(errors[0])) == (["discard late"], WiringError)


@every_way
def test_a_fork_that_times_out_publishes_nothing_however_late_its_branches_stage(run):
    release, out, waiting = threading.Event(), MemorySink(append=True), threading.Barrier(3)

    def late(n):
        waiting.wait(PATIENCE)
        assert release.wait(PATIENCE)
        stage(publish=lambda: out.rows.append(n), discard=list)

    def expire(rows):
        waiting.wait(PATIENCE)
        time_out_now()

    with pytest.raises(StepTimeout):
        run(fork(each(late, workers=2) >> list, expire).with_timeout(PATIENCE), [1, 2])
    release.set()
    no_thread_is_left_working()
    assert out.rows == []


@every_way
def test_a_timeout_leaves_no_draft_though_the_sink_still_waits(run, tmp_path):
    release = threading.Event()

    def stuck(row):
        time_out_now()
        release.wait(PATIENCE)

    write_csv(tmp_path / "in.csv").run([{"n": 1}])
    rows = read_csv(tmp_path / "in.csv", rejects=write_jsonl(tmp_path / "bad.jsonl"))
    with pytest.raises(StepTimeout):
        run((rows >> each(stuck) >> write_csv(tmp_path / "out.csv")).with_timeout(PATIENCE))
    assert [name for name in os.listdir(tmp_path) if "out" in name] == []
    release.set()
    no_thread_is_left_working()
    assert os.listdir(tmp_path) == ["in.csv"]


def test_cancelling_leaves_no_draft_though_the_sink_still_waits(tmp_path):
    started, release = threading.Event(), threading.Event()
    node = each(lambda n: started.set() or release.wait(PATIENCE)) >> write_lines(tmp_path / "a")

    async def main():
        task = asyncio.create_task(node.run_async([1]))
        await asyncio.to_thread(started.wait, PATIENCE)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert os.listdir(tmp_path) == []
    release.set()


def test_a_timeout_during_publishing_says_so_and_is_not_retried():
    release, log = threading.Event(), []
    contexts = []
    slow = sink(
        log,
        "a",
        appends=True,
        prepare=lambda shared: contexts.append(contextvars.copy_context()),
        publish=lambda: (contexts[0].run(time_out_now), release.wait(PATIENCE)),
    )
    error = (slow & sink(log, "b")).atomic().with_timeout(PATIENCE).with_retry().safe_run([]).error
    release.set()
    no_thread_is_left_working()
    assert "being published: a, b" in notes(error)
    assert log == ["wrote a", "wrote b", "publish b"]


@pytest.mark.parametrize(
    ("error", "note"),
    [
        (StoreError("lost", transient=True), "outcome unknown: a, twin; not published: file"),
        (ConnectionResetError(), "outcome unknown: a, twin; not published: file"),
        (RuntimeError("of a driver"), "outcome unknown: a, twin; not published: file"),
        (StoreError("refused"), None),
    ],
)
def test_a_commit_whose_answer_was_lost_is_called_unknown(error, note):
    def commit():
        raise error

    log, shared = [], {"first": True, "transaction": "db"}
    node = (
        sink(log, "a", publish=commit, **shared) & sink(log, "twin", **shared) & sink(log, "file")
    )
    assert node.atomic().safe_run([]).error is error
    said = [line for line in notes(error).splitlines() if "published" in line]
    assert said == ([f"headrace: {note}"] if note else [])


SIGNALLED = """
import os, signal
from headrace import *
from headrace.io import *
def between(rows):
    stage(publish=lambda: [signal.raise_signal({number}) for _ in range({times})], discard=int,
          first=True, name="between")
sinks = write_sql("sqlite:///t.db", "t") & between & write_csv("t.csv")
job = Extract([{{"id": 1}}]) >> sinks.atomic()
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("times", "account"),
    [
        (1, "published: sqlite:///t.db, table t, between, t.csv"),
        (2, "published: sqlite:///t.db, table t; outcome unknown: between; not published: t.csv"),
    ],
)
def test_publishing_outlasts_one_signal_and_the_command_tells_of_it(
    tmp_path, number, times, account
):
    (tmp_path / "etl.py").write_text(SIGNALLED.format(number=int(number), times=times))
    code = f"""
        import os, signal, sys
        from headrace.jobs.cli import main
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.chdir({str(tmp_path)!r})
        sys.exit(main(["run", "etl.py:job"]))
    """
    with python(code) as process:
        _, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, err.splitlines()[-1]) == (128 + number, f"  {account}")
    assert (tmp_path / "t.csv").exists() == (times == 1)


def test_a_program_that_sigterm_would_kill_finishes_publishing_first(tmp_path):
    code = SIGNALLED.format(number=int(signal.SIGTERM), times=1)
    with python(f"import os; os.chdir({str(tmp_path)!r})\n{code}\njob.run()") as process:
        process.communicate(timeout=PATIENCE)
    assert (process.returncode, (tmp_path / "t.csv").exists()) == (-signal.SIGTERM, True)


def test_a_program_ends_only_once_publishing_on_another_thread_has(tmp_path):
    code = """
        import atexit, contextvars, functools, threading
        from headrace import *
        from tests.support import time_out_now
        ending = threading.Event()
        def publish(step):
            step.run(time_out_now)
            ending.wait()
            threading.Event().wait(0.1)
            print("published")
        def save(_):
            stage(publish=functools.partial(publish, contextvars.copy_context()), discard=int)
        Node(save).with_timeout(99).safe_run()
        atexit.register(ending.set)
    """
    assert output_of(code) == "published\n"


def test_a_forked_process_is_in_no_scope_of_its_parent(tmp_path):
    code = f"""
        import multiprocessing, os, warnings
        from concurrent.futures import ProcessPoolExecutor
        from headrace import *
        from headrace.io import write_lines

        warnings.simplefilter("ignore", DeprecationWarning)
        os.chdir({str(tmp_path)!r})
        forking = multiprocessing.get_context("fork")

        async def later(name):
            return name

        def save(name):
            return (Node(later) >> list >> write_lines(name)).run(name).rows

        def own_pool(names):
            with forking.Pool(1) as pool:
                return pool.map(save, names)

        save("a")
        with ProcessPoolExecutor(1, forking) as pool:
            (each(abs, executor=pool) >> fork(sum, max)).run([1])
            (each(save, executor=pool) >> list).run("b")
        Node(own_pool).atomic().run("c")
        save("d")
    """
    output_of(code)
    assert sorted(os.listdir(tmp_path)) == ["a", "b", "c", "d"]


@every_way
def test_a_plain_chain_that_a_step_runs_stops_at_the_timeout(run):
    charged = []
    inner = Node(lambda _: time_out_now()) >> charged.append
    with pytest.raises(StepTimeout):
        run(Node(lambda n: inner.run(n)).with_timeout(PATIENCE).with_retry(initial_delay=0))
    no_thread_is_left_working()
    assert charged == []


@pytest.mark.parametrize("wrap", [lambda node: node, lambda node: node.tap(id)])
def test_a_step_after_a_sink_is_refused_also_in_a_plain_chain_that_a_step_runs(wrap):
    inner = wrap(Node(lambda _: stage(publish=raises(KeyError()), discard=list)) >> str)
    with pytest.raises(WiringError, match="after a sink"):
        Node(lambda n: inner.run(n)).atomic().run()


def test_rows_that_a_retry_has_begun_to_save_may_still_be_read_in_a_scope():
    out = MemorySink(append=True)
    (Extract([[1], [2]]) >> each(out).with_retry() >> list).atomic().run()
    assert out.rows == [1, 2]


def test_items_that_workers_only_read_ahead_publish_nothing_from_a_scope(unannounced_stop):
    out, together = MemorySink(append=True), threading.Barrier(4, timeout=PATIENCE)

    def save(n):
        out.run([n])
        together.wait()

    (each(save, workers=4) >> take(1) >> list).atomic().run(range(4))
    assert out.rows == [0]


def test_a_discard_may_run_a_pipeline_after_a_timeout():
    removed = []
    remove = Node(removed.append) >> str

    def save(name):
        time_out_now()
        stage(publish=list, discard=lambda: remove(name))

    Node(save).with_timeout(PATIENCE).safe_run("draft")
    no_thread_is_left_working()
    assert removed == ["draft"]
