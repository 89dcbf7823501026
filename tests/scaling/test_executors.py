import contextvars
import itertools
import json
import multiprocessing
import os
import pickle
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import pytest

import headrace.dask
from headrace import Node, RemoteError, WiringError, each, keep, parallel, take
from headrace.testing import MemorySink, fail_first, no_delays
from tests.scaling import steps
from tests.support import PATIENCE, Source, eventually, every_way, notes, same, same_later


def processes():
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


@pytest.fixture(scope="module")
def pool():
    with processes() as executor:
        yield executor


@pytest.fixture(scope="module")
def dask(cluster):
    return headrace.dask.executor(cluster.client)


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(2) as executor:
        yield executor


@pytest.fixture(params=["pool", "dask"])
def remote(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["threads", "pool", "dask"])
def executor(request):
    return request.getfixturevalue(request.param)


@every_way
@pytest.mark.parametrize("chunk_size", [1, 4])
def test_order_is_kept(run, executor, chunk_size):
    node = each(same_later >> Node(str), executor=executor, chunk_size=chunk_size) >> list
    assert run(node, range(10)) == list("0123456789")
    assert run(parallel(abs, same_later, executor=executor), -1) == (1, -1)


def test_the_work_is_done_elsewhere(remote):
    assert os.getpid() not in (each(steps.pid, executor=remote) >> set).run(range(4))
    assert os.getpid() not in parallel(steps.pid, steps.pid, executor=remote).run()


def test_read_ahead_is_bounded(executor):
    source = Source(itertools.count())
    assert (each(abs, executor=executor, workers=2, chunk_size=3) >> take(2) >> list).run(
        source
    ) == [0, 1]
    assert (source.pulled <= 2 * 2 * 3, source.closed) == (True, True)


def test_an_error_names_its_step_and_item(executor):
    seen = []
    node = (
        keep(str.strip) >> each(Node(same) >> int, executor=executor, chunk_size=3) >> seen.extend
    )
    error = node.safe_run("1 234x6").error
    assert (type(error), seen) == (ValueError, [1, 2, 3, 4])
    assert notes(error) == "headrace: raised in step 'int' (step 2 of 3 > step 2 of 2), at item 5"


def test_parallel_raises_the_leftmost_error_and_keeps_the_rest(executor):
    error = parallel(len, Node(int) | float, abs, executor=executor).safe_run("x").error
    assert [type(each) for each in (error, *error.also_failed)] == [
        ValueError,
        ValueError,
        TypeError,
    ]
    assert "'int' (branch 2 of 3 > branch 1 of 2)" in notes(error)


def test_rejects_and_trace_counts_hold(executor):
    bad = MemorySink()
    inner = (keep(str.strip) >> each(int) >> sum).named("inner")
    traced = (each(inner, executor=executor, chunk_size=2, rejects=bad) >> list).trace(
        ["1 2", "x", "3"]
    )
    assert (traced.result.value, [(row.item, row.position) for row in bad.rows]) == (
        [3, 3],
        [("x", 1)],
    )
    outer, filtering = traced["each(inner)"], traced["keep(strip)"]
    assert (outer.rows_in, outer.rows_out, outer.rejected) == (3, 2, 1)
    assert (filtering.attempts, filtering.rows_in, filtering.filtered) == (3, 5, 1)


def test_an_error_or_result_that_cannot_cross_fails_only_its_item(remote):
    bad = []
    node = each(steps.awkward, executor=remote, chunk_size=6, rejects=bad.extend) >> list
    assert node.run(["a", "arguments", "frozen", "lock", "result", "b"]) == ["a", "b"]
    arguments, frozen, lock, result = (row.errors[0] for row in bad)
    assert (type(arguments), str(arguments), arguments.code) == (steps.TwoArguments, "7: no", 7)
    assert frozen == steps.Frozen(7)
    assert (type(lock), str(lock)) == (RemoteError, "tests.scaling.steps.HoldsALock: locked out")
    assert "could not be pickled" in notes(result)
    for error in (arguments, frozen, lock):
        assert "raise errors[kind]" in "".join(traceback.format_exception(error))
    assert "'awkward' (step 1 of 2), at item 3" in notes(lock)


def test_a_lambda_goes_to_dask_but_is_named_by_a_process_pool(pool, dask):
    step = Node(lambda n: n + 1).named("shortcut")
    assert (each(step, executor=dask) >> list).run([1]) == [2]
    with pytest.raises(pickle.PicklingError, match=r"'shortcut'.*top level"):
        (each(step, executor=pool, rejects=list) >> list).run([1])
    assert (each(abs, executor=pool) >> list).run([-1]) == [1]


def test_dask_runs_identical_tasks_and_leaves_their_data_alone(dask, tmp_path):
    (each(steps.append_line, executor=dask) >> list).run([tmp_path / "log"] * 5)
    assert (tmp_path / "log").read_text() == "line\n" * 5
    looks_like_tasks = [(abs, -1), {"key": "x"}]
    assert (each(same, executor=dask, chunk_size=2) >> list).run(
        looks_like_tasks
    ) == looks_like_tasks


@pytest.mark.parametrize("step", [steps.lazily, each(abs)], ids=["generator", "stream"])
def test_a_lazy_remote_result_is_refused_with_the_fix(remote, step):
    with pytest.raises(WiringError, match=r"another process.*`>> list` or a sink"):
        (each(step, executor=remote, rejects=list) >> list).run([[1]])


def test_a_remote_append_stops_a_retry(executor, tmp_path):
    node = each(steps.append_line, executor=executor) >> list >> fail_first(1, len)
    with no_delays():
        error = node.with_retry().safe_run([tmp_path / "log"]).error
    assert ("not retried" in notes(error), (tmp_path / "log").read_text()) == (True, "line\n")


def test_a_remote_sink_cannot_join_a_scope(remote, tmp_path):
    with pytest.raises(WiringError, match="inside the remote step"):
        (each(steps.append_line, executor=remote) >> list).atomic().run([tmp_path / "log"])
    assert not (tmp_path / "log").exists()


def test_a_broken_pool_fails_the_run_and_rejects_nothing():
    bad = []
    with processes() as executor, pytest.raises(BrokenProcessPool):
        (each(os._exit, executor=executor, rejects=bad.extend) >> list).run([1])
    assert bad == []


def test_a_thread_pool_shares_the_callers_context_and_scope(threads):
    name, out = contextvars.ContextVar("name"), MemorySink()
    name.set("caller")
    assert parallel(lambda _: name.get(), executor=threads).run() == ("caller",)
    assert parallel(out, abs, executor=threads).atomic().safe_run([1]).error
    assert out.rows == []


def test_the_test_kit_refuses_to_record_in_another_process(pool):
    with pytest.raises(pickle.PicklingError, match="ThreadPoolExecutor") as caught:
        (each(MemorySink(append=True), executor=pool) >> list).run([[1]])
    assert "starts at item 0" in notes(caught.value)


def test_an_append_by_a_task_still_in_flight_stops_a_retry(remote, tmp_path):
    tasks = each(steps.fail_or_append, executor=remote, workers=2, ordered=False)
    node = (tasks >> list).with_retry()
    assert "not retried" in notes(node.safe_run([tmp_path / "log", None]).error)
    assert (tmp_path / "log").read_text() == "line\n"


def test_a_chunk_stops_at_its_first_error(executor, tmp_path):
    node = each(steps.fail_or_append, executor=executor, chunk_size=2) >> list
    assert isinstance(node.safe_run([None, tmp_path / "log"]).error, OSError)
    assert not (tmp_path / "log").exists()


def test_an_error_that_pickles_without_its_notes_gets_them_back(remote):
    error = (each(json.loads, executor=remote) >> list).safe_run(["1", "x"]).error
    assert (type(error), error.pos) == (json.JSONDecodeError, 0)
    assert notes(error) == "headrace: raised in step 'loads' (step 1 of 2), at item 1"


def test_a_result_that_cannot_be_loaded_fails_only_its_item(remote):
    bad = []
    node = each(steps.result_of, executor=remote, chunk_size=2, rejects=bad.extend) >> list
    assert (node.run([False, True]), [row.position for row in bad]) == ([None], [1])
    assert "raised in step 'result_of'" in notes(bad[0].errors[0])


def test_an_error_whose_message_pickle_would_change_keeps_it(remote):
    error = parallel(steps.refuse, executor=remote).safe_run("no").error
    assert (type(error), str(error)) == (steps.Prefixed, "refused: no")


def test_a_task_that_a_timeout_abandons_neither_publishes_nor_is_run_again(remote, tmp_path):
    # Both workers must be up and have the module, or the task would be given up unstarted.
    (each(steps.pid, executor=remote) >> list).run(range(8))
    tasks = each(steps.append_when_told, executor=remote) >> list
    error = tasks.with_timeout(1.5).with_retry().safe_run([tmp_path]).error
    assert "not retried: a task of this attempt was abandoned" in notes(error)
    time.sleep(0.5)  # The worker keeps the timeout by its own clock.
    (tmp_path / "go").touch()
    eventually(lambda: (tmp_path / "ended").exists() or not (tmp_path / "started").exists())
    assert not (tmp_path / "log").exists()


def test_a_task_that_finishes_in_time_is_not_disturbed_by_its_timeout(executor, tmp_path):
    node = each(steps.append_line, executor=executor) >> list
    node.with_timeout(PATIENCE).with_retry().run([tmp_path / "log"])
    assert (tmp_path / "log").read_text() == "line\n"


def test_a_step_that_exits_ends_the_run_and_no_worker(executor):
    with pytest.raises(SystemExit, match="bad file"):
        (each(sys.exit, executor=executor, rejects=list) >> list).run(["bad file"] * 4)
    assert (each(abs, executor=executor) >> sum).run([-1] * 4) == 4
