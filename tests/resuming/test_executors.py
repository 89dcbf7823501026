import pytest

from headrace import Node, WiringError, each, failed_input, parallel
from headrace.testing import MemorySink, no_delays
from tests.resuming.steps import JOURNAL, fail_after, finish, stamped, stamped_later
from tests.support import PATIENCE, every_way, same

paid = Node(stamped).checkpoint(version=1)


class Unused:
    def submit(self, task):
        raise AssertionError("a reused result needs no task")


@every_way
@pytest.mark.parametrize("chunk_size", [1, 3])
@pytest.mark.parametrize(
    "step",
    [paid, paid.with_timeout(PATIENCE).with_retry(), Node(stamped_later).checkpoint(version=1)],
    ids=repr,
)
def test_only_the_missing_items_are_sent(executor, step, chunk_size, run):
    flow = each(step, executor=executor, chunk_size=chunk_size) >> list
    b, d = fail_after(flow, "bd", run)
    second = fail_after(flow, "abcde", run)
    assert ([row[0] for row in second], second[1], second[3]) == (list("abcde"), b, d)
    assert finish(each(step, executor=Unused()) >> list, "abcde", run) == second


def test_the_trace_counts_what_was_reused_and_what_ran(executor):
    flow = each(paid, executor=executor, chunk_size=2) >> list
    fail_after(flow, "ab")
    trace = flow.resumable(JOURNAL).trace("acbde")
    counts = trace["checkpoint"].reused, trace["checkpoint"].attempts, trace["stamped"].attempts
    assert counts == (2, 5, 3)


def test_a_chunk_keeps_the_results_before_its_error(executor):
    flow = each(paid, executor=executor, chunk_size=4) >> list
    fail_after(flow, ["z"])
    with pytest.raises(ValueError, match=r"(?s)at item 1.*holds 2 results"):
        flow.resumable(JOURNAL).run(["a", "bad", "c", "z"])


def test_rejects_keep_their_positions_among_reused_items(executor):
    rejects = MemorySink()
    flow = each(paid, executor=executor, chunk_size=4, rejects=rejects) >> list
    first = fail_after(flow, ["a", "b"])
    assert flow.resumable(JOURNAL).run(["a", "bad", "b"]) == first
    assert [row.position for row in rejects.rows] == [1]


def test_the_branches_of_parallel_are_reused(executor):
    flow = parallel(paid, paid.named("other"), executor=executor)
    assert fail_after(flow, 1) == finish(flow, 1)


def test_only_tasks_wait_for_the_rate_and_each_once(executor):
    flow = each(paid, executor=executor, rate=0.01) >> list
    with no_delays() as waits:
        fail_after(flow, "abc")
        finish(flow, "abcde")
    assert len(waits) == 2 + 1


def test_a_checkpoint_that_is_part_of_a_remote_step_is_refused(pool):
    flow = each(paid >> same, executor=pool) >> list
    assert len(flow.run("a")) == 1
    with pytest.raises(WiringError, match=r"another process.*around the whole step"):
        flow.resumable(JOURNAL).run("a")


def test_a_step_that_failed_on_an_executor_has_its_input(executor):
    flow = each(Node(str.strip) >> parallel(float, stamped), executor=executor) >> list
    error = flow.resumable(JOURNAL).safe_run(["1", " bad "]).error
    for failure in (error, JOURNAL):
        assert failed_input(failure, float) == failed_input(failure, stamped) == "bad"
        with pytest.raises(LookupError, match="and not in"):
            failed_input(failure, str.strip)


def test_a_checkpoint_in_another_process_needs_a_version(pool):
    with pytest.raises(WiringError, match=r"another process.*initializer.*version="):
        finish(each(Node(abs).checkpoint(), executor=pool, rejects=list) >> list, [1])
    trusting = Node(abs).checkpoint(version=1, trust=[pool])  # which itself does not pickle
    assert finish(each(trusting, executor=pool) >> list, [-1]) == [1]
