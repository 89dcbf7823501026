"""Work that nobody waits for stops, lets go of what it holds, and publishes nothing."""

import asyncio
import contextlib
import itertools
import threading
from concurrent.futures import Executor, Future

import pytest

from headrace import (
    Extract,
    Node,
    StepTimeout,
    batch,
    each,
    flatten,
    fold,
    fork,
    join,
    keep,
    parallel,
    stage,
    take,
)
from headrace.extend import check_cancelled, source
from tests.support import (
    PATIENCE,
    Source,
    eventually,
    every_way,
    no_thread_is_left_working,
    raises,
    same,
)


def drain(rows):
    for _ in rows:
        pass


def cancel_once(node, started, value=None):
    """Cancel `run_async` once the event is set."""

    async def main():
        task = asyncio.create_task(node.run_async(value))
        assert await asyncio.to_thread(started.wait, PATIENCE)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())


ENDLESS = {
    "each": each(same),
    "keep": keep(lambda n: n == 0),
    "workers": each(same, workers=2),
    "batch": batch(2),
    "take": take(10**15),
    "started by a retry": Node(lambda rows: [rows])
    >> (Node(max) >> keep(lambda n: n == 0)).with_retry(),
    "flatten one": Node(lambda rows: [rows]) >> flatten,
    "flatten many": Node(lambda rows: (() for _ in rows)) >> flatten,
    "join": (Node(same) & Extract([])) >> join(same, same),
    "source": Node(lambda rows: source(lambda _: rows, name="read")).flat_map(same),
    "primed": Node(lambda rows: [rows]) >> (Node(max) >> take(10**15)).with_retry(),
    "fork": fork(drain, fold(0, max)),
}


@pytest.mark.parametrize("step", ENDLESS.values(), ids=ENDLESS)
@pytest.mark.parametrize("how", ["timeout", "timeout on the reader", "cancel"])
def test_every_stream_step_stops_when_it_is_abandoned(step, how):
    started = threading.Event()
    rows = Source(started.set() or n for n in itertools.count())
    if how == "cancel":
        cancel_once(step >> drain, started, rows)
    else:
        on_reader = how != "timeout" and step is not ENDLESS["fork"]
        node = (
            step >> Node(drain).with_timeout(0.05)
            if on_reader
            else (step >> drain).with_timeout(0.05)
        )
        assert isinstance(node.safe_run(rows).error, StepTimeout)
    no_thread_is_left_working()
    assert rows.closed or not started.is_set() or step is ENDLESS["flatten many"]


@pytest.mark.parametrize("loop_has_closed", [False, True])
def test_a_coroutine_made_after_cancellation_never_starts_and_its_scope_is_discarded(
    loop_has_closed,
):
    started, release, log = threading.Event(), threading.Event(), []

    async def never(value):
        log.append("started")

    def slow(value):
        stage(publish=lambda: log.append("published"), discard=lambda: log.append("discarded"))
        started.set()
        assert release.wait(PATIENCE)
        return never(value)

    async def main():
        task = asyncio.create_task(Node(slow).atomic().run_async())
        await asyncio.to_thread(started.wait, PATIENCE)
        task.cancel()
        await asyncio.wait([task])
        if not loop_has_closed:
            release.set()
            await asyncio.to_thread(lambda: eventually(lambda: log))

    asyncio.run(main())
    release.set()
    no_thread_is_left_working()
    assert log == ["discarded"]


def test_a_cancelled_group_waits_for_its_branches_to_clean_up():
    async def main():
        started, cleaned = asyncio.Barrier(3), []

        async def waits(value):
            try:
                await started.wait()
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0.01)
                cleaned.append(value)

        for node in (Node(waits) | waits, Node(lambda n: [n, n]) >> each(waits, workers=2) >> list):
            task = asyncio.create_task(node.run_async(1))
            await started.wait()
            task.cancel()
            await asyncio.wait([task])
            assert cleaned == [1, 1]
            cleaned.clear()

    asyncio.run(main())


async def waits_for_ever(value):
    await asyncio.Event().wait()


def until_cancelled(value):
    while True:
        threading.Event().wait(0.001)
        check_cancelled()


class Halt(BaseException):
    pass


@every_way
@pytest.mark.parametrize(
    "others", [[until_cancelled], [waits_for_ever], [raises(KeyError()), waits_for_ever]]
)
@pytest.mark.parametrize("order", [list, reversed])
def test_a_branch_that_raises_more_than_an_exception_stops_the_others(run, others, order):
    with pytest.raises(Halt):
        run(parallel(*order([*others, raises(Halt())])))
    no_thread_is_left_working()


def test_a_step_that_swallows_ctrl_c_is_the_last_to_run():
    def swallows(rows):
        with contextlib.suppress(KeyboardInterrupt):
            drain(rows)

    later = []
    with pytest.raises(KeyboardInterrupt):
        (each(Node(raises(KeyboardInterrupt())) >> same) >> swallows >> later.append).run([1])
    assert later == []


def test_a_group_or_run_that_starts_after_the_timeout_does_nothing():
    release, ran = threading.Event(), []
    inner = parallel(ran.append, ran.append)
    Node(lambda _: (release.wait(PATIENCE), inner.run())).with_timeout(0.01).safe_run()
    release.set()
    no_thread_is_left_working()
    assert ran == []


def test_no_prepare_starts_after_the_timeout():
    release, log = threading.Event(), []

    def two_outputs(value):
        stage(prepare=lambda _: release.wait(PATIENCE), publish=list, discard=list)
        stage(prepare=log.append, publish=list, discard=list)

    Node(two_outputs).atomic().with_timeout(0.05).safe_run()
    release.set()
    no_thread_is_left_working()
    assert log == []


class Idle(Executor):
    """Starts nothing."""

    def __init__(self):
        self.futures, self.asked = [], threading.Event()

    def submit(self, task):
        self.futures.append(future := Future())
        self.asked.set()
        return future


def test_tasks_that_have_not_started_are_withdrawn():
    executor = Idle()
    cancel_once(each(abs, executor=executor) >> list, executor.asked, [1])
    no_thread_is_left_working()
    assert [future.cancelled() for future in executor.futures] == [True]


def test_a_task_that_the_executor_cancels_fails_its_branch():
    class Refuses(Idle):
        def submit(self, task):
            (future := super().submit(task)).cancel()
            return future

    error = parallel(abs, abs, executor=Refuses()).safe_run(1).error
    assert ("cancelled" in str(error), len(error.also_failed)) == (True, 1)


@every_way
@pytest.mark.parametrize(
    "wrap",
    [
        lambda step: each(step, workers=2) >> list,
        lambda step: fork(drain, step),
        lambda step: each(float.hex, rejects=step) >> list,
        lambda step: Node(step).with_timeout(PATIENCE),
    ],
)
def test_more_than_an_exception_crosses_every_thread_as_itself(run, wrap):
    with pytest.raises(Halt):
        run(wrap(raises(Halt())), itertools.count())
    no_thread_is_left_working()
