import asyncio
import pickle
import threading
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from unittest.mock import patch

import pytest

from headrace import (
    Extract,
    Node,
    StepTimeout,
    WiringError,
    combine,
    each,
    graph,
    identity,
    parallel,
    spread,
    stage,
    when,
)
from headrace._core.plan import wires
from headrace._core.runtime import blocking
from headrace.testing import MemorySink, no_delays
from tests.support import PATIENCE, every_way, notes, raises, run_async, time_out_now


def inc(n):
    return n + 1


class Calls(Counter):
    def of(self, name, fn=inc, *, is_async=False):
        def call(value):
            self[name] += 1
            return fn(value)

        async def later(value):
            await asyncio.sleep(0)
            return call(value)

        return Node(later if is_async else call).named(name)


@pytest.fixture
def calls():
    return Calls()


def failing(times, error=OSError):
    faults = [error] * times

    def step(value):
        if faults:
            raise faults.pop()
        return value

    return step


@every_way
@pytest.mark.parametrize("group", [combine, parallel])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_wire_runs_once_in_each_run(run, calls, group, is_async):
    @graph
    def flow(x):
        a = x >> calls.of("a", is_async=is_async)
        b = a.named("also a") >> calls.of("b")
        return group(a, b, group(a, b) >> sum, x)

    assert [run(flow, 1), run(flow, 10)] == [(2, 3, 5, 1), (11, 12, 23, 10)]
    assert calls == {"a": 2, "b": 2}


@every_way
def test_a_wire_runs_only_if_it_is_needed(run, calls):
    @graph
    def flow(x):
        costly = x >> calls.of("costly")
        return when(x >> bool, combine(costly, costly)).otherwise(x)

    assert (run(flow, 0), calls.total()) == (0, 0)
    assert (run(flow, 1), calls.total()) == ((2, 2), 1)


@every_way
@pytest.mark.parametrize("workers", [1, 3])
def test_every_item_may_use_one_wire(run, calls, workers):
    def lazy(x):
        rate = x >> calls.of("rate", len)
        return x >> each(combine(identity, rate) >> spread(pow), workers=workers)

    assert run(graph(lazy) >> list, [1, 2, 3]) == [1, 8, 27]
    assert calls == {"rate": 1}


@every_way
def test_wires_overlap_where_parallel_says_so_though_they_are_named_before_it(run):
    barrier = threading.Barrier(2, timeout=PATIENCE)

    def meet(value):
        barrier.wait()
        return value

    @graph
    def flow(x):
        a, b = x >> meet, x >> meet
        return combine(a, b, parallel(a, b) >> sum)

    assert run(flow, 1) == (1, 1, 2)


@every_way
def test_a_shared_failure_is_reported_once(run, calls):
    @graph
    def flow(x):
        bad = x >> calls.of("bad", failing(9))
        return parallel(bad.on_failure(str), bad >> inc, bad >> inc)

    with pytest.raises(OSError, match="raised in step 'bad'") as caught:
        run(flow, 1)
    assert calls == {"bad": 1}
    assert not hasattr(caught.value, "also_failed")
    assert notes(caught.value).count("raised in") == 1


@every_way
@pytest.mark.parametrize("group", [combine, parallel])
def test_a_retry_keeps_what_succeeded_and_repeats_what_failed(run, calls, group):
    flaky = failing(1)

    @graph
    def flow(x):
        good, bad = x >> calls.of("good"), x >> calls.of("bad", flaky)
        return combine(group(good, bad).with_retry(), good, bad)

    with no_delays():
        assert run(flow, 1) == ((2, 1), 2, 1)
    assert calls == {"good": 1, "bad": 2}


@every_way
def test_a_retry_does_not_double_a_shared_wires_append(run):
    sink = MemorySink(append=True)

    @graph
    def flow(x):
        saved = x >> sink >> failing(1)
        return combine(saved.with_retry(), saved)

    with no_delays(), pytest.raises(OSError, match="not retried"):
        run(flow, [1])
    assert sink.rows == [1]


@every_way
def test_one_branchs_timeout_does_not_take_a_wire_from_the_others(run, calls):
    started, timed_out = threading.Event(), threading.Event()

    def slow(value):
        started.set()
        assert timed_out.wait(PATIENCE)
        return value

    def expire(value):
        assert started.wait(PATIENCE)
        time_out_now()

    @graph
    def flow(x):
        shared = x >> calls.of("slow", slow)
        optional = parallel(shared, x >> expire).with_timeout(PATIENCE)
        return combine(optional.on_failure(lambda _: timed_out.set(), on=StepTimeout), shared)

    assert run(flow, 7) == (None, 7)
    assert calls == {"slow": 1}


def test_a_retry_starts_afresh_on_a_wire_that_hung_and_the_end_stops_one(calls, no_threads):
    fates = []

    async def hang_twice(value):
        fates.append("started")
        if fates.count("started") == 3:
            return value
        try:
            await asyncio.Event().wait()
        finally:
            fates.append("cancelled")

    def flow(attempts, x):
        shared = x >> hang_twice
        tried = combine(shared, shared).with_timeout(0.01)
        return tried.with_retry(max_attempts=attempts, initial_delay=0)

    assert run_async(graph(lambda x: flow(3, x)), 1) == (1, 1)
    assert Counter(fates) == {"started": 3, "cancelled": 2}
    fates.clear()

    async def gave_up():
        await graph(lambda x: flow(1, x)).safe_run_async(1)
        return fates.copy()

    assert asyncio.run(gave_up()) == ["started", "cancelled"]


@every_way
def test_a_shared_wires_rejects_outlive_the_attempt_that_asked(run):
    kept, flaky = MemorySink(), failing(1)

    @graph
    def flow(x):
        rows = x >> each(int, rejects=kept) >> list
        return combine((rows >> flaky).atomic().with_retry(), rows).atomic()

    with no_delays():
        assert run(flow, ["1", "x"]) == ([1], [1])
    assert [row.item for row in kept.rows] == ["x"]


@every_way
def test_a_shared_sink_in_a_scope_is_refused_like_any_step_after_one(run):
    fates = []

    def save(value):
        stage(publish=lambda: fates.append("published"), discard=lambda: fates.append("discarded"))

    @graph
    def flow(x):
        saved = x >> save
        return combine(saved >> str, saved).atomic()

    with pytest.raises(WiringError, match="after a sink"):
        run(flow, 1)
    assert fates == ["discarded"]


def test_mistakes_are_refused_while_building():
    def forgets(x):
        x >> inc >> print
        return x

    with pytest.raises(WiringError, match="print' is connected to a wire of forgets, but never"):
        graph(forgets)
    with pytest.raises(WiringError, match="returned a value of type tuple"):
        graph(lambda x: (x, x))
    with pytest.raises(WiringError, match="'inc' is connected to no wire"):
        graph(lambda x: combine(x, inc))
    with pytest.raises(WiringError, match="not `step"):
        graph(Node(repr))
    assert graph(lambda x: combine(x, Extract(2))).run(1) == (1, 2)


@every_way
def test_a_wire_is_refused_outside_its_graph(run):
    escaped = []
    graph(lambda x: escaped.append(x >> inc) or escaped[0])
    for misuse in (
        escaped[0],
        graph(lambda x: combine(x, escaped[0])),
        graph(lambda x: x >> (lambda _: x.run())),
        graph(lambda x: x.flat_map(lambda _: x)),
    ):
        with pytest.raises(WiringError, match="outside its graph"):
            run(misuse, 1)


def test_a_wire_is_refused_in_another_process():
    with ProcessPoolExecutor(1) as pool:
        flow = graph(lambda x: x >> each(combine(identity, x), executor=pool) >> list)
        with pytest.raises(WiringError, match="another process"):
            flow.run([1])


@every_way
def test_an_iterator_is_neither_shared_nor_dropped(run):
    def shares(x):
        rows = x >> each(inc)
        return combine(rows >> list, rows >> list)

    for flow, value in (
        (graph(shares), [1]),
        (graph(lambda x: combine(x >> list, x >> list)), iter([1])),
        (graph(lambda x: (x >> list >> raises(OSError())).with_retry(initial_delay=0)), iter([1])),
    ):
        with pytest.raises(WiringError, match="read only once"):
            run(flow, value)
    with pytest.raises(WiringError, match="nothing would read"):
        run(
            each(inc) >> graph(lambda x: when(Extract(False), x >> list).otherwise(Extract(0))), [1]
        )
    assert run(each(inc) >> graph(lambda x: x >> each(inc)) >> list, [1]) == [3]


@every_way
def test_an_inner_graph_may_use_the_outer_ones_wires(run, calls):
    @graph
    def outer(x):
        base = x >> calls.of("base", sum)

        @graph
        def inner(y):
            own = combine(y, base) >> calls.of("own", sum)
            return combine(own, own) >> sum

        return x >> each(inner) >> list

    assert run(outer, [1, 2]) == [8, 10]
    assert calls == {"base": 1, "own": 2}


def diamonds(x):
    for _ in range(30):
        x = combine(x >> inc, x >> abs) >> max
    return x


@every_way
def test_thirty_diamonds_cost_what_their_steps_do(run):
    flow = graph(diamonds)
    assert run(pickle.loads(pickle.dumps(flow)), 0) == 30
    assert run(flow.replace(inc, abs).atomic(), -5) == 5
    for view in (
        repr(flow),
        repr(flow.trace(0)),
        flow.to_mermaid(),
        flow.to_dot(),
        flow._repr_html_(),
    ):
        assert view.count("inc") == 30


def test_text_and_diagrams_show_the_true_graph():
    @graph
    def flow(text):
        words = text >> str.split
        return parallel(words >> len, words >> max) >> repr

    assert (
        repr(flow)
        == "graph(flow: wire1 = text >> split; parallel(wire1 >> len, wire1 >> max) >> repr)"
    )
    from headrace._observing import diagram
    from headrace._observing.graph import Graph

    arrows = {(a.start.lines[0], a.end.lines[0]) for a in Graph(diagram.unrun(flow._plan)).arrows}
    assert arrows == {
        *[("text", "split"), ("split", "len"), ("split", "max")],
        *[("len", "parallel"), ("max", "parallel"), ("parallel", "repr")],
    }
    trace = flow.trace("a b")
    assert (trace["split"].attempts, trace["split"].status) == (1, "ok")
    assert "wire1 = chain" in repr(trace)


def test_a_graph_pickled_by_another_process_can_be_part_of_a_graph():
    with patch.object(wires, "_keys", count()):  # As each process counts from the start.
        saved = pickle.dumps(graph(lambda x: combine(shared := x >> abs, shared)))
    with patch.object(wires, "_keys", count()):
        outer = graph(lambda x: x >> pickle.loads(saved))
    assert repr(pickle.loads(saved)) in repr(outer)
    assert outer.run(-2) == (2, 2)


def test_an_outer_wire_in_an_inner_graph_is_not_taken_for_a_loose_step():
    @graph
    def outer(x):
        size = x >> abs
        return combine(size, graph(lambda nothing: nothing.then(size)))

    assert outer.run(-2) == (2, 2)


@pytest.mark.parametrize("recovers", [False, True])
def test_a_shared_wire_is_begun_once_though_fail_fast_cancels_its_asker(recovers):
    async def main():
        log, begun, awaited, recovered = [], asyncio.Event(), asyncio.Event(), asyncio.Event()

        async def slow(x):
            log.append("begun")
            begun.set()
            try:
                await recovered.wait()
            except asyncio.CancelledError:
                log.append("cancelled")
                raise
            return x

        async def fail(x):
            await begun.wait()
            await awaited.wait()
            raise ValueError

        async def go_on(x):
            await begun.wait()
            awaited.set()

        async def recover(error):
            recovered.set()

        @graph
        def flow(x):
            first = x >> slow
            # It is worked out apart from the branches, so it outlives them, and waits for `first`.
            second = (x >> go_on).then(first)
            racing = parallel(first, second.with_timeout(PATIENCE), x >> fail, fail_fast=True)
            return (racing.on_failure(recover) if recovers else racing).then(combine(first, second))

        return await flow.safe_run_async(7), log

    with patch.object(blocking, "start_apart", wraps=blocking.start_apart) as apart:
        result, log = asyncio.run(main())
    if recovers:
        assert (result.value, log, apart.call_count) == ((7, 7), ["begun"], 2)
    else:
        assert type(result.error) is ValueError
        assert (log, apart.call_count) == (["begun", "cancelled"], 1)
