"""What is closed, when, on which thread; and that nothing piles up in a long run."""

import asyncio
import gc
import itertools
import threading
import traceback
import weakref

import pytest

from headrace import (
    Extract,
    Node,
    TooManyRejects,
    WiringError,
    batch,
    each,
    flatten,
    fold,
    fork,
    parallel,
    stage,
    take,
)
from headrace._core.runtime.region import OUTSIDE, ambient, current
from headrace.extend import source
from headrace.testing import MemorySink, fail_at_row, no_delays
from tests.support import PATIENCE, Source, every_way, notes, raises, run_async, same, same_later


class Unclosable(Source):
    def close(self):
        raise OSError


@pytest.mark.parametrize(
    "node",
    [each(int) >> list, fold(0, lambda _, n: int(n)), each(same) >> (lambda rows: int(next(rows)))],
    ids=repr,
)
def test_an_error_in_closing_masks_nothing_and_is_not_lost(node):
    error = node.safe_run(Unclosable("x")).error
    assert [type(each) for each in (error, *error.also_failed)] == [ValueError, OSError]


def test_the_error_of_a_dropped_stream_is_kept_beside_a_later_one():
    error = (each(same) >> next >> int).safe_run(Unclosable("x")).error
    assert [type(each) for each in (error, *error.also_failed)] == [ValueError, OSError]


@pytest.mark.parametrize("make", [same, lambda rows: each(same).run(rows)])
def test_a_source_is_closed_even_if_its_owner_still_holds_it(make):
    def closes(build, rows):
        held = make(rows)
        build(held).run()
        return rows.closed

    assert closes(lambda held: Extract(lambda: held) >> take(1) >> list, Source("ab"))
    assert closes(lambda held: source(lambda _: held, name="read") >> take(1) >> list, Source("ab"))
    assert closes(lambda held: Extract([held, "c"]) >> flatten >> list, Source("ab"))


def test_a_retried_generator_is_closed_and_a_retried_stream_is_still_one():
    held = (n for n in range(9))
    (Extract(lambda: held).with_retry() >> take(1) >> list).run()
    assert list(held) == []
    stream = each(same).with_retry().run([1])
    assert list(stream) == [1]
    with pytest.raises(WiringError):
        list(stream)


@pytest.mark.parametrize("guard", [same, Node.with_retry])
def test_an_async_source_is_read_on_demand_and_closed_before_the_next_step(guard):
    log = []

    async def arrive():
        try:
            for n in range(9):
                log.append(n)
                yield n
        finally:
            log.append("closed")

    held = arrive()
    node = guard(Extract(lambda: held)) >> take(2) >> list >> (lambda _: log.copy())
    assert run_async(node) == [0, 1, "closed"]


def test_an_async_source_that_fails_to_close_fails_the_run():
    async def arrive():
        try:
            yield 1
        finally:
            raise OSError

    assert isinstance((Extract(arrive) >> take(1) >> list).safe_run().error, OSError)


def test_run_async_primes_publishes_discards_and_closes_off_the_loop():
    threads = []

    def here():
        threads.append(threading.get_ident())

    async def staging(value):
        stage(publish=here, discard=here)

    async def lazily(value):
        return (here() for _ in "a")

    run_async(Node(staging).atomic())
    run_async((Node(staging) & (same_later >> Node(fails_later))).atomic().on_failure(str))
    run_async(Node(lazily).with_retry() >> list)
    assert len(threads) == 3
    assert threading.get_ident() not in threads


async def fails_later(value):
    raise KeyError


@every_way
def test_a_wait_between_async_attempts_is_a_wait(run):
    with no_delays() as waits, pytest.raises(KeyError):
        run(Node(fails_later).with_retry())
    assert waits == [0.1, 0.2]


@pytest.mark.parametrize(
    "node",
    [
        Node(len) & len,
        fold(0, max),
        fork(list),
        each(abs).with_retry() >> list,
        Node(len).with_retry(),
        Node(same_later),
    ],
    ids=repr,
)
def test_a_run_leaves_the_callers_context_as_it_was(node):
    async def main():
        await node.run_async([1])
        return ambient.get()

    node.run([1])
    assert ambient.get() is asyncio.run(main()) is OUTSIDE


ALIVE = weakref.WeakSet()


class Watched(Exception):
    def __init__(self):
        ALIVE.add(self)


def watched_failure(n):
    if n:
        raise Watched


@every_way
@pytest.mark.parametrize(
    "step",
    [
        each(Node(watched_failure).on_failure(type)),
        each(Node(watched_failure).with_retry(initial_delay=0).on_failure(type)),
        each(watched_failure, rejects=fold(0, lambda total, _: total), max_rejects=1.0),
        each(parallel(same, same_later) >> (lambda _: (Node(abs) & abs).run(1))),
        each(same_later, workers=3),
        each(Node(same).flat_map(lambda n: Node(lambda _: (n for _ in "a")) >> list)),
        each(lambda n: (each(same) >> list).run([n])),
    ],
    ids=repr,
)
def test_nothing_piles_up_from_row_to_row(run, step, caplog):
    def leftovers(rows):
        for _ in rows:
            pass
        gc.collect()
        region = current()
        return (
            len(ALIVE),
            len(region.token._listeners),
            len(region.run.tasks),
            max(len(outer.exits) for outer in region.lineage()),
            len(region.run.generators),
        )

    caplog.set_level("ERROR", "headrace")
    assert max(run(step >> leftovers, range(100))) < 10


def test_a_failure_in_a_fork_reaches_the_steps_before_it():
    bad = MemorySink()
    node = each(int, rejects=bad) >> fork(fail_at_row(1) >> list)
    assert node.safe_run(itertools.cycle("1x")).error
    assert bad.rows == []


@pytest.mark.parametrize("node", [fork(list), fold(0, max)], ids=repr)
def test_an_error_of_the_input_is_noted_as_such(node):
    assert "raised by the input of" in notes(node.safe_run(1 // n for n in [0]).error)


def test_a_rejects_sink_that_has_staged_is_discarded_when_the_stream_fails():
    log, staged = [], threading.Event()

    def first_only(rows):
        next(rows)
        stage(publish=lambda: log.append("publish"), discard=lambda: log.append("discard"))
        staged.set()

    (
        each(int, rejects=first_only) >> (lambda rows: (next(rows), staged.wait(PATIENCE), 1 / 0))
    ).safe_run("x12")
    assert log == ["discard"]


def test_a_failing_rejects_sink_stops_an_endless_stream():
    error = (each(int, rejects=raises(OSError())) >> list).safe_run(itertools.repeat("x")).error
    assert isinstance(error, OSError)


def test_too_many_rejects_names_its_step_and_keeps_a_failure_to_publish_them():
    def sink(rows):
        list(rows)
        stage(publish=lambda: 1 / 0, discard=list)

    error = (each(int, rejects=sink) >> list).atomic().safe_run("x").error
    assert (type(error), type(error.also_failed[0])) == (TooManyRejects, ZeroDivisionError)
    assert "raised in step 'each(int)'" in notes(error)


def test_a_sibling_branchs_rejects_are_kept_when_one_has_too_many():
    beside = MemorySink()
    node = fork(
        each(int, rejects=beside) >> fold(0, max),
        each(float, rejects=list, max_rejects=5000) >> fold(0, max),
    )
    assert isinstance(node.safe_run(itertools.cycle("1x")).error, TooManyRejects)
    assert beside.rows


def test_an_error_read_after_the_run_shows_none_of_the_engine():
    with pytest.raises(ZeroDivisionError) as caught:
        list((each(Node(same) >> (lambda n: 1 / n)) >> batch(1)).run([0]))
    assert len(traceback.extract_tb(caught.tb)) == 2
