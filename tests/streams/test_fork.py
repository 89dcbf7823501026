import collections
import itertools
import threading

import pytest

from headrace import Node, StreamAborted, batch, each, flatten, fork, take
from headrace.testing import fail_at_row
from tests.support import (
    PATIENCE,
    Source,
    eventually,
    every_way,
    no_thread_is_left_working,
    notes,
    raises,
    same_later,
)


@every_way
def test_one_pass_feeds_every_branch_also_in_forks_within_forks(run):
    source = Source(range(5000))
    node = fork(
        sum, fork(max, batch(7) >> flatten >> fork(list, min)), take(3) >> each(same_later) >> list
    )
    assert run(node, source) == (sum(range(5000)), (4999, (list(range(5000)), 0)), [0, 1, 2])
    assert (source.pulled, source.closed) == (5000, True)


def test_a_slow_branch_holds_back_the_source():
    source = Source(range(100_000))

    def slow(rows):
        return max(source.pulled - row for row in rows)

    def stuck_at_first(rows):
        eventually(lambda: source.pulled > 8)
        threading.Event().wait(0.05)
        return source.pulled, sum(1 for _ in rows)

    lag, (pulled, count) = fork(slow, stuck_at_first).run(source)
    assert lag <= 3 * 1024
    assert (pulled < 100, count) == (True, 100_000)


def test_a_slow_sources_rows_are_not_held_back():
    arrived = threading.Semaphore(0)

    def one_at_a_time():
        for n in range(300):
            yield n
            assert arrived.acquire(timeout=PATIENCE)
            assert arrived.acquire(timeout=PATIENCE)

    acknowledge = each(lambda n: arrived.release() or n) >> sum
    assert fork(acknowledge, fork(acknowledge)).run(one_at_a_time()) == (44850, (44850,))


def test_reading_stops_once_every_branch_has():
    source = Source(itertools.count())
    assert fork(take(2) >> list, next, lambda rows: "unread").run(source) == ([0, 1], 0, "unread")
    assert source.closed


@every_way
@pytest.mark.parametrize("broken", ["source", "branch"])
def test_a_failure_raises_inside_the_other_branches(run, broken):
    error, met = OSError(), []

    def bystander(rows):
        try:
            sum(rows)
        except StreamAborted as aborted:
            met.append(aborted.__cause__)  # Swallowing it must not hide the failure.

    fault = fail_at_row(50, error=error)
    if broken == "source":
        node = fault >> fork(bystander, sum)
    else:
        node = fork(bystander, fault >> sum, sum)
    with pytest.raises(OSError) as caught:  # noqa: PT011
        run(node, source := Source(itertools.count()))
    assert (caught.value, met, source.closed) == (error, [error], True)
    assert not hasattr(error, "also_failed")
    assert notes(error).count("raised in") == 1
    no_thread_is_left_working()


def test_a_fallback_in_one_branch_does_not_answer_for_another():
    called = []
    node = fork((each(abs) >> sum).on_failure(called.append), fail_at_row(1) >> sum)
    assert node.safe_run(itertools.count()).error
    assert called == []


def test_several_failures_are_all_kept():
    left, right, barrier = KeyError(), OSError(), threading.Barrier(2, timeout=PATIENCE)
    wait = each(abs) >> sum >> (lambda _: barrier.wait())
    assert fork(wait >> raises(left), wait >> raises(right)).safe_run([1]).error is left
    assert left.also_failed == (right,)


@pytest.mark.parametrize("make", [dict, collections.OrderedDict, lambda: [0]])
def test_each_branch_gets_its_own_copy_of_a_row(make):
    row = make()

    def reusing():
        for n in range(50):
            row[0] = n
            yield row

    def spoil(rows):
        for mine in rows:
            mine[0] = None

    _, read = fork(spoil, list).run(reusing())
    assert [each[0] for each in read] == list(range(50))
    assert {type(each) for each in read} == {type(row)}


def test_a_branch_that_timed_out_never_sees_a_false_end_of_data():
    release, saw = threading.Event(), []

    def slow(rows):
        for _ in rows:
            release.wait(PATIENCE)
        saw.append("the end")

    late = Node(slow).with_timeout(0.05).on_failure(lambda error: "late")
    assert fork(late, sum).run(range(1000)) == ("late", 499500)
    release.set()
    no_thread_is_left_working()
    assert saw == []


def test_a_stream_kept_past_its_branch_does_not_look_empty():
    kept = []
    fork(kept.append, sum).run([1, 2])
    with pytest.raises(StreamAborted):
        list(kept[0])


def test_a_branch_that_has_read_enough_holds_nobody_back_while_it_works_on():
    done = threading.Event()
    early = take(1) >> list >> (lambda _: done.wait(PATIENCE))
    assert fork(early, lambda rows: (sum(rows), done.set())[0]).run(range(9000)) == (True, 40495500)
