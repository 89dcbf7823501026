"""Which path runs, and the surprises that random plans do not reach. `tests/model` has the rest."""

import asyncio
import contextvars
import gc
import inspect
import itertools
import linecache
import pickle
import re
import sys
import threading
import weakref
from dataclasses import dataclass
from functools import partial, reduce
from unittest.mock import ANY, Mock, patch

import pytest

from headrace import (
    Extract,
    Node,
    Validated,
    WiringError,
    combine,
    each,
    ensure,
    failed_input,
    graph,
    parallel,
    spread,
    when,
)
from headrace.testing import MemorySink
from tests.support import (
    PATIENCE,
    Source,
    no_thread_is_left_working,
    notes,
    run_async,
    same,
)


def is_generated():
    return sys._getframe(2).f_code.co_filename.startswith("<headrace")


def where(value):
    return is_generated()


async def later(value):
    return value


async def stuck(value):
    await asyncio.sleep(PATIENCE)


PLAIN = [
    Node(where),
    (Node(same) >> where).named("part"),
    (Node(same) & same & same).zip() >> spread(max) >> where,
    Node(same).tap(same).then(where),
    when(bool, where).otherwise(where),
    Extract(1) >> where,
    ensure(Validated.valid) >> where,
    Node(where).with_retry(),
    Node(where).on_failure(same),
    Node(where).or_else(same),
]


@pytest.mark.parametrize("node", PLAIN, ids=repr)
def test_a_plain_pipeline_is_generated_from_its_second_run(node):
    whole = Node(same) >> node
    assert [whole.run(1) for _ in range(3)] == [False, True, True]


@pytest.mark.parametrize("node", PLAIN, ids=repr)
def test_a_stream_generates_it_at_once_also_in_a_trace(node):
    flow = each(Node(same) >> node) >> list
    assert flow.run([1]) == flow.atomic().run([1]) == [True]
    assert [flow.trace([1]).result.value for _ in range(3)] == [[True]] * 3


@pytest.mark.parametrize("node", PLAIN, ids=repr)
@pytest.mark.parametrize("rows", [["1", "22"], ["1", "x", "3"], ["1", None]])
def test_it_gives_the_trace_that_the_handlers_would(node, rows, monkeypatch):
    def account():
        inner = Node(lambda n: (Node(abs) >> same).run(n))
        parse = (
            Node(lambda text: (c for c in text)) >> "".join >> Node(int).with_retry(initial_delay=0)
        )
        trace = (
            each(parse >> inner >> node.named("last"), rejects=list, max_rejects=1.0) >> list
        ).trace(rows)
        steps = [
            (s.path, s.name, s.status, s.attempts, s.rows_out, s.error_type) for s in trace.steps
        ]
        return trace.result.value, steps

    answers, steps = account()
    monkeypatch.setattr("headrace._streams.row_loop.compile_steps", lambda *_, **__: None)
    assert account() == ([False] * len(answers), steps)
    assert set(answers) == {True}


def test_a_pipeline_that_a_step_runs_in_a_scope_keeps_its_handlers():
    inner = Node(same) >> where
    assert Node(lambda n: [inner.run(n), inner.run(n)]).atomic().run(1) == [False, False]
    assert inner.run(1)


def test_generated_code_carries_on_after_an_iterator_a_coroutine_or_a_failure():
    node = Node(iter) >> list >> (lambda text: later(text)) >> Node(int).or_else(len) >> where
    assert [node.run("ab") for _ in range(2)] == [False, True]


class Configured:
    args = None

    def __call__(self, value):
        return value


@pytest.mark.parametrize(
    "step", [Configured(), Mock(side_effect=same), partial(lambda _, value=0: value, ANY)]
)
def test_any_callable_is_given_its_input(step):
    node = Node(same) >> step
    assert [node.run(1), node.run(1), *each(step).run([1])] == [1, 1, 1]


def test_a_zip_of_the_wrong_width_is_refused_on_every_run():
    node = Node(abs).zip(3)
    for _ in range(3):
        with pytest.raises(WiringError, match="found nested pairs of only 1"):
            node.run(1)


def test_a_patch_of_run_reaches_a_pipeline_that_has_been_generated():
    node = Node(same) >> where
    assert [node.run(1), node.run(1)] == [False, True]
    with patch.object(Node, "run", return_value="patched"):
        assert node.run(1) == "patched"


def test_a_step_that_fails_for_the_first_time_in_generated_code_has_its_stream_closed():
    source, mine, kept = Source([1, 2]), Source([1, 2]), [each(same).run([1])]

    def peek(fails):
        if fails:
            assert is_generated()
            kept.append(rows := each(same).run(source))
            next(rows)
            raise OSError

    node = Node(same) >> peek
    node.run(False)
    next(earlier := each(same).run(mine))
    assert isinstance(node.safe_run(True).error, OSError)
    assert (source.closed, mine.closed, list(earlier), list(kept[0])) == (True, False, [2], [1])


def test_a_branch_that_raises_generator_exit_ends_every_run():
    async def leave(fails):
        await asyncio.sleep(0)
        if fails:
            raise GeneratorExit

    async def main():
        node = Node(leave) | later
        for _ in range(3):
            await node.run_async(False)
            with pytest.raises(GeneratorExit):
                await node.run_async(True)

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


def test_plans_too_long_wide_or_deep_for_one_function_still_run():
    def inc(n):
        return n + 1

    deep = reduce(lambda node, _: when(bool, node).otherwise(same), range(90), Node(inc))
    long = reduce(Node.map, [inc] * 2000, Node(inc))
    wide = reduce(Node.__and__, [Extract(1)] * 300).zip() >> sum
    for node, result in (deep, 2), (long, 2002), (wide, 300):
        assert [node.run(1) for _ in range(3)] == [result] * 3


def test_a_value_is_let_go_after_its_last_use():
    class Large:
        pass

    made = []

    def make(value):
        made.append(weakref.ref(large := Large()))
        return large

    node = (
        Node(make)
        >> make
        >> (Node(make) & make)
        >> len
        >> Node(same).tap(make)
        >> (lambda _: [each() for each in made])
    )
    for _ in range(3):
        made.clear()
        assert node.run() == [None] * 5


def test_a_pipeline_that_refers_to_itself_is_collected():
    class Service:
        def __init__(self):
            self.flow = Node(self.step) >> self.step

        def step(self, value):
            return value

    service = Service()
    assert [service.flow.run(1) for _ in range(3)] == [1] * 3
    gone, service = weakref.ref(service), None
    gc.collect()
    assert gone() is None


def test_the_way_taken_holds_though_the_step_changes_what_its_test_gave():
    def drain(items):
        return 1 / items.pop()

    node = when(same, drain).otherwise(len)
    assert node.run([1]) == node.run([1]) == 1
    error = node.safe_run([0]).error
    assert isinstance(error, ZeroDivisionError)
    assert "'drain' (case 1)" in notes(error)


def test_a_step_may_begin_to_give_coroutines_or_iterators():
    kinds = {"plain": len, "coroutine": later, "iterator": iter}
    node = Node(same) >> (lambda kind: kinds[kind](kind)) >> (Node(same) & same)
    assert node.run("plain") == node.run("plain") == (5, 5)
    assert node.run("coroutine") == ("coroutine", "coroutine")
    with pytest.raises(WiringError, match="two members of `&` would read the same"):
        node.run("iterator")


def test_the_input_of_a_step_that_fails_in_generated_code_is_kept():
    node = Node(str.strip) >> (Node(len) & int)
    assert node.run("1") == node.run("1")
    assert failed_input(node.safe_run(" x ").error, int) == "x"


def test_a_retry_around_a_graph_works_its_wires_out_again():
    calls = []

    def flaky(n):
        calls.append("flaky")
        return 1 / (n or calls.count("flaky") - 1)

    @graph
    def both(given):
        top = given >> Node(same).tap(lambda _: calls.append("top"))
        return combine(top >> same, given >> flaky, top >> same)

    node = both.with_retry(initial_delay=0)
    assert node.run(1) == node.run(1)
    calls.clear()
    assert node.run(0) == (0, 1, 0)
    assert calls == ["top", "flaky", "top", "flaky"]


def test_a_branch_that_falls_back_meets_another_and_keeps_its_context():
    variable = contextvars.ContextVar("variable", default=None)

    async def mark(barrier):
        variable.set("marked")
        return barrier

    async def meet(barrier):
        if barrier:
            await barrier.wait()
        return variable.get()

    async def fails_first(barrier):
        if barrier:
            raise ValueError
        return await meet(barrier)

    node = parallel(Node(mark) >> Node(fails_first).or_else(meet), meet)

    async def main():
        async with asyncio.timeout(PATIENCE):
            return [await node.run_async(each) for each in (None, None, asyncio.Barrier(2))]

    assert asyncio.run(main()) == [("marked", None)] * 3
    assert variable.get() is None


@pytest.mark.parametrize("around", [same, lambda node: parallel(node, later)])
def test_cancelling_reaches_a_pipeline_that_an_async_step_runs_on_a_thread(around):
    began, release, ran = threading.Event(), threading.Event(), []
    inner = Node(lambda _: (began.set(), release.wait(PATIENCE))) >> ran.append
    out = MemorySink(append=True)

    async def step(is_real):
        if is_real:
            await out.run_async([1])
            await asyncio.to_thread(inner.run)

    node = around(Node(later) >> step)

    async def main():
        await node.run_async(False)
        task = asyncio.create_task(node.run_async(True))
        await asyncio.to_thread(began.wait, PATIENCE)
        task.cancel()
        with pytest.raises(asyncio.CancelledError) as caught:
            await task
        release.set()
        return caught.value

    assert "published" in notes(asyncio.run(main()))
    no_thread_is_left_working()
    assert ran == []


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with Python 3.12")
def test_branches_run_under_an_eager_task_factory():
    nodes = parallel(later, later), parallel(later, Node(later).with_timeout(PATIENCE))

    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        return [await node.run_async(1) for node in nodes for _ in range(3)]

    assert asyncio.run(main()) == [(1, 1)] * 6


def test_an_error_keeps_the_one_that_its_step_was_handling():
    @dataclass(frozen=True)
    class Missing(Exception):
        pass

    def look_up(key):
        try:
            return {}[key]
        except KeyError:
            raise Missing  # noqa: B904

    node = Node(int).or_else(Node(same) >> look_up).atomic()
    for _ in range(3):
        error = node.safe_run("x").error
        chain = error, error.__context__, error.__context__.__context__
        assert [*map(type, chain)] == [Missing, KeyError, ValueError]


def test_the_truth_of_an_answer_is_asked_once():
    class Unsure:
        def __init__(self, value):
            self.errors = [OSError()]

        def __bool__(self):
            if self.errors:
                raise self.errors.pop()
            return True

    node = when(Unsure, same).otherwise(same)
    for _ in range(3):
        assert "raised in step 'Unsure' (test 1)" in notes(node.safe_run(1).error)


def raising_at_line(count, error):
    """A trace function that raises inside generated code, as a signal's handler may."""

    def trace(frame, event, argument):
        nonlocal count
        if not frame.f_code.co_filename.startswith("<headrace"):
            return None
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        count -= event == "line" and bool(re.search(r"(bound|\bv)\d|return result", line))
        if count < 0:
            raise error
        return trace

    return trace


@pytest.mark.parametrize("node", PLAIN[:7], ids=repr)
def test_an_error_from_outside_is_raised_at_whichever_line_it_lands(node):
    node, outer = Node(same) >> node, sys.gettrace()
    node.run(1), node.run(1)
    for count in itertools.count():
        sys.settrace(raising_at_line(count, error := TimeoutError()))
        try:
            result = node.safe_run(1)
        finally:
            has_raised = sys.gettrace() is None
            sys.settrace(outer)
        if not has_raised:
            break
        assert result.error is error
    assert count > 3


@pytest.mark.parametrize("around", [same, Node.with_retry, Node.atomic])
def test_a_generator_that_is_dropped_by_a_later_step_closes_at_once(around):
    closed = []

    def lines(name):
        try:
            yield from name
        finally:
            closed.append(name)

    def first(rows):
        return next(iter(rows))

    node = (
        Node(same) >> (lambda name: lines(name) if name else "-") >> first >> (lambda _: [*closed])
    )
    for flow, empty, full in (around(node), "", "a"), (around(each(node) >> list), [""], ["a"]):
        flow.run(empty), flow.run(empty)
        closed.clear()
        assert flow.run(full) == [full]


def test_ctrl_c_closes_a_stream_that_the_step_had_opened():
    closed = []

    def source():
        try:
            yield 1
        finally:
            closed.append(True)

    def peek(value):
        rows = (Extract(source) >> each(same)).run()
        next(rows)
        raise KeyboardInterrupt

    node, caught = Node(peek).with_retry(), []
    for count in 1, 2, 3:
        with pytest.raises(KeyboardInterrupt) as error:
            node.run(1)
        caught.append(error)
        assert len(closed) == count


@pytest.mark.parametrize("around", [same, lambda node: parallel(node, later)])
def test_a_task_that_a_cancelled_step_leaves_behind_may_not_publish(around):
    out, left_behind = MemorySink(), []

    async def save(signal):
        await signal.wait()
        await out.run_async([1])

    async def step(signals):
        left_behind.append(asyncio.create_task(save(signals[1])))
        signals[0].set()
        await asyncio.sleep(PATIENCE)

    node = around(Node(later) >> step)

    async def main():
        task = asyncio.create_task(node.run_async(signals := (asyncio.Event(), asyncio.Event())))
        await signals[0].wait()
        task.cancel()
        await asyncio.wait([task])
        signals[1].set()
        await left_behind.pop()

    for _ in range(3):
        with pytest.raises(WiringError, match="left behind"):
            asyncio.run(main())


AROUND_A_PAUSE = [same, Node.on_loop, lambda node: node.with_timeout(PATIENCE)]


@pytest.mark.parametrize("around", AROUND_A_PAUSE)
def test_a_task_that_a_step_has_started_is_not_cancelled_with_a_later_step(around):
    started = []

    async def wait(signals):
        signals[0].set()
        await signals[1].wait()
        return "audited"

    audit = Node(wait) >> later

    async def start(signals):
        started.append(asyncio.create_task(audit.run_async(signals)))

    node = around(Node(start) >> stuck)

    async def main():
        task = asyncio.create_task(node.run_async(signals := (asyncio.Event(), asyncio.Event())))
        await signals[0].wait()
        task.cancel()
        await asyncio.wait([task])
        signals[1].set()
        return await started.pop()

    assert [asyncio.run(main()) for _ in range(3)] == ["audited"] * 3


@pytest.mark.parametrize("around", AROUND_A_PAUSE)
@pytest.mark.parametrize(
    "beside", [same, lambda node: parallel(node, later) >> Node(min).on_loop()]
)
def test_nor_does_what_it_appends_forbid_the_retry_of_a_later_step(around, beside):
    out = MemorySink(append=True)

    def start(errors):
        return [asyncio.create_task(out.run_async([1])), errors]

    async def flaky(given):
        task, errors = given
        await task
        if errors:
            raise errors.pop()
        return []

    node = around(Node(start).on_loop() >> beside(Node(flaky)).with_retry(initial_delay=0))
    assert [run_async(node, [OSError()]) for _ in range(3)] == [[]] * 3


def test_a_lazy_proxy_is_not_made_to_load_its_object():
    loads = []

    class Proxy:
        @property
        def __class__(self):
            loads.append(self)
            return int

    node = Node(same) >> (lambda lazy: Proxy() if lazy else None) >> (Node(same) & same) >> len
    flow = each(node) >> each(lambda _: Proxy()) >> each(callable) >> list
    for lazy in False, True, True:
        assert (node.run(lazy), flow.run([lazy])) == (2, [False])
    assert loads == []


@pytest.mark.parametrize("around", [same, lambda step: Node(same) >> step])
def test_work_that_a_row_has_left_behind_is_free_once_its_scope_has_ended_well(around):
    node = (each(around(lambda row: contextvars.copy_context())) >> list).atomic()
    for _ in range(3):
        (context,), out = node.run([1]), MemorySink()
        context.run(out.run, [1])
        assert out.rows == [1]


def test_a_branch_that_falls_back_keeps_its_task():
    variable = contextvars.ContextVar("variable")

    async def begin(value):
        return asyncio.current_task(), variable.set(value)

    async def fail(value):
        raise OSError

    async def end(begun):
        variable.reset(begun[1])
        return asyncio.current_task() is begun[0]

    branch = Node(begin) >> Node(fail).or_else(end)
    node = parallel(branch, parallel(later, branch))
    assert [run_async(node, 1) for _ in range(3)] == [(True, (1, True))] * 3


@pytest.mark.parametrize("node", [Node(later) >> later, Node(same) >> same], ids=repr)
def test_the_methods_that_run_stay_methods(node):
    def seen(method):
        copy = pickle.loads(pickle.dumps(method))
        kind = inspect.signature(method), inspect.iscoroutinefunction(method)
        return repr(copy), repr(method), method.__doc__, kind

    before = seen(node.run), seen(node.run_async)
    for _ in range(3):
        assert node.run(1) == run_async(node, 1) == 1
        assert (seen(node.run), seen(node.run_async)) == before


def test_a_step_that_runs_a_stream_keeps_its_handler_so_that_a_failure_closes_it():
    def first(sources):
        rows = each(same).run(sources[0])
        return 1 / next(rows)

    node = (Node(same) >> first).on_failure(same)
    assert node.run([[1]]) == node.run([[1]]) == 1
    error = node.run([source := Source([0, 1])])
    assert isinstance(error, ZeroDivisionError)
    assert source.closed


def test_it_may_read_a_stream_with_rejects_that_another_run_has_returned():
    aside = MemorySink(append=True)
    summing = Node(lambda held: sum(held[0])).with_retry()
    assert summing.run([[1]]) == summing.run([[1]])
    assert summing.run([each(int, rejects=aside).run("1x2")]) == 3
    assert summing.run([each(each(int, rejects=aside) >> sum).run(["1y2"])]) == 3
    assert [row.item for row in aside.rows] == ["x", "y"]
