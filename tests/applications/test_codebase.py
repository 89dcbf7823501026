"""Readers where nodes go, timeouts on the caller's thread, and what `spread` takes."""

import asyncio
import gc
import operator
import pickle
import threading
import weakref
from collections import namedtuple
from contextlib import nullcontext

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace import (
    Extract,
    Node,
    Reader,
    StepTimeout,
    Validated,
    WiringError,
    combine,
    each,
    each_batch,
    graph,
    keep,
    parallel,
    requires,
    spread,
    validate,
    when,
)
from headrace.extend import check_cancelled
from headrace.testing import MemorySink, no_delays
from tests.support import PATIENCE, eventually, every_way, same, same_later, time_out_now


@requires
def share(total, parts):
    return total // parts


@requires
def is_over(limit, n):
    return n > limit


@requires
def check(limit, n):
    return Validated.valid(n) if n < limit else Validated.invalid("too many")


@requires
def fallback(total, anything):
    return -total


@pytest.mark.parametrize(
    ("build", "given", "expected"),
    [
        (lambda get: get(share).with_retry(max_attempts=2).with_timeout(5).on_loop(), 4, 3),
        (lambda get: get(share).with_rate(1000).named("split").checkpoint(version=1), 4, 3),
        (lambda get: get(share).on_failure(type, on=ArithmeticError), 0, ZeroDivisionError),
        (lambda get: get(share).on_failure(get(fallback)), 0, -12),
        (lambda get: get(share).or_else(get(fallback)), 0, -12),
        (lambda get: each(get(share).or_else(str), workers=2) >> list, [0, 6], ["0", 2]),
        (lambda get: each_batch(each(get(share)) >> list, 2) >> list, [1, 2, 3], [12, 6, 4]),
        (lambda get: keep(get(is_over)) >> list, [1, 13], [13]),
        (lambda get: validate(get(check), rejects=list, max_rejects=1) >> list, [1, 13], [1]),
        (lambda get: combine(str, get(share), get(is_over)), 4, ("4", 3, False)),
        (lambda get: parallel(get(share), same_later, fail_fast=True), 4, (3, 4)),
        (lambda get: when(get(is_over), str).otherwise(get(share)), 4, 3),
        (lambda get: when(bool, get(share)).when(callable, abs).otherwise(str), 0, "0"),
    ],
)
@every_way
def test_a_reader_goes_where_its_node_would(build, given, expected, run):
    reader, plain = build(same), build(lambda reader: reader.provide(12))
    assert isinstance(reader, Reader)
    assert repr(reader.provide(12)) == repr(plain)
    assert run(reader.provide(12), given) == run(plain, given) == expected
    assert run(reader.using(lambda: nullcontext(12)), given) == expected


def test_a_lifted_reader_is_checked_at_once_and_shows_itself():
    with pytest.raises(ValueError, match="workers"):
        each(share, workers=0)
    assert repr(each(share.with_timeout(5), workers=8)) == "each(share.with_timeout(5), workers=8)"


def test_every_node_of_a_reader_shares_its_rate_limit():
    limited = share.with_rate(0.01).using(lambda: nullcontext(12))
    with no_delays() as waits:
        limited.run(1), limited.run(1)
    assert max(waits) > 90


def for_words(step):
    return Node(repr) >> str.split >> each(step) >> list


def expressions(leaves):
    joins = [
        operator.rshift,
        operator.and_,
        operator.or_,
        combine,
        lambda a, b: when(bool, a).otherwise(b),
    ]
    wraps = [lambda a: a.named("x"), lambda a: a.with_retry(), lambda a: a >> str, for_words]
    return st.tuples(st.sampled_from(joins), leaves, leaves) | st.tuples(
        st.sampled_from(wraps), leaves
    )


@requires
def tagged(tag, value):
    return [tag, repr(value)]


LEAVES = [tagged, tagged.local(str), Reader(lambda tag: Node(repr) & repr), Node(repr) >> list]


@settings(max_examples=200)
@given(st.recursive(st.sampled_from(LEAVES), expressions, max_leaves=8))
def test_filling_a_reader_in_gives_the_plan_that_joining_its_nodes_gives(tree):
    def built(tree, get):
        if not isinstance(tree, tuple):
            return get(tree) if isinstance(tree, Reader) else tree
        build, *parts = tree
        return build(*(built(part, get) for part in parts))

    reader = tagged >> built(tree, same)
    for tag in 1, 2:
        plain = tagged.provide(tag) >> built(tree, lambda leaf, tag=tag: leaf.provide(tag))
        assert repr(reader.provide(tag)) == repr(plain)
        assert reader.provide(tag).run("a") == plain.run("a")


def test_a_reader_is_asked_once_for_each_place_that_it_has():
    asked = []
    twice = Reader(lambda config: asked.append(config) or Node(abs)) >> abs
    (twice & twice).provide(1)
    assert asked == [1, 1]


def test_a_reader_that_gives_no_step_is_named():
    with pytest.raises(WiringError, match=r"Reader\(abs\) needs a node or a function, not .* int"):
        (share >> Reader(abs)).provide(1)


def test_a_chain_beside_a_reader_can_still_be_replaced():
    parse = Node(str.strip) >> int
    assert (parse >> share >> str).provide(12).replace(parse, len).run("abc") == "4"


def test_a_wire_joins_a_reader_inside_its_graph():
    @graph
    def both(parts):
        return combine(parts, parts >> share >> str).provide(12)

    assert both.run(4) == (4, "3")


def test_a_step_after_a_sink_is_refused_at_any_place_among_readers():
    with pytest.raises(WiringError, match="'share'"):
        (share >> range >> MemorySink() >> share).provide(12).atomic()


def test_a_reader_pickles_alike_before_and_after_it_is_used():
    reader = share.with_retry() >> (share & abs)
    before = pickle.dumps(reader)
    assert reader.provide(12).run(4) == pickle.loads(before).provide(12).run(4) == (4, 3)
    assert pickle.dumps(reader) == before


@pytest.mark.parametrize("opens", [False, True])
def test_a_request_lets_go_of_its_configuration_without_a_collection(opens):
    class Session:
        pass

    sessions = [Session()]
    alive, reader = weakref.ref(sessions[0]), (tagged >> len).with_retry() >> (tagged & abs) >> len
    gc.disable()
    try:
        if opens:
            assert reader.using(lambda: nullcontext(sessions.pop())).run(1) == 2
        else:
            assert reader.provide(sessions.pop()).run(1) == 2
        assert alive() is None
    finally:
        gc.enable()


def test_work_that_outlasts_a_first_run_keeps_its_steps():
    has_begun, has_returned = threading.Event(), threading.Event()

    def slowly(n):
        if n == 1:
            assert has_begun.wait(PATIENCE)
        else:
            has_begun.set()
            assert has_returned.wait(PATIENCE)
        return range(n)

    # The retry reads the first row, so the second is under way as the run returns.
    rows = each(slowly >> each(abs) >> each(str) >> list, workers=2).with_retry().run([1, 2])
    has_returned.set()
    assert list(rows) == [["0"], ["0", "1"]]


def in_place(step, seconds=PATIENCE):
    return Node(step).with_timeout(seconds, abandon=False)


def test_a_timeout_that_does_not_abandon_stays_on_the_callers_thread():
    here = Node(lambda value: threading.get_ident())
    flow = in_place(here >> same_later >> combine(same, here)).with_retry()
    assert {ident for _ in range(3) for ident in flow.run()} == {threading.get_ident()}


@every_way
def test_it_waits_for_the_call_starts_no_further_step_and_publishes_nothing(run):
    done, out = [], MemorySink()

    def slow(value):
        time_out_now()
        done.append("slow")
        return [value]

    for flow in (Node(slow) >> done.append, Node(slow) >> out, Node(slow)):
        done.clear()
        with pytest.raises(StepTimeout):
            run(in_place(flow))
        assert (done, out.rows) == (["slow"], [])


@every_way
def test_its_clock_ends_a_wait_or_an_async_step_and_a_retry_starts_it_afresh(run):
    async def never(value):
        await asyncio.Event().wait()

    waiting = Node(int).with_retry(initial_delay=PATIENCE * 9)
    for step in (never, waiting, lambda value: eventually(check_cancelled)):
        with pytest.raises(StepTimeout):
            run(in_place(step, 0.01), "x")
    attempts = [same, lambda value: time_out_now()]
    assert run(in_place(lambda value: attempts.pop()(value)).with_retry(initial_delay=0), 1) == 1


def test_a_late_call_keeps_its_own_error():
    with pytest.raises(ZeroDivisionError):
        in_place(lambda value: (time_out_now(), 1 / 0)).run()


@pytest.mark.parametrize("value", [{"a": 1, "b": 2}, {1, 2}, frozenset("ab"), "ab", b"ab"])
def test_spread_refuses_what_is_no_row_of_arguments(value):
    flow = (Node(same) >> spread(lambda a, b=0: (a, b))).or_else(str)
    good = [(1,), [1, 0], namedtuple("Pair", "a b")(1, 0)]
    for arguments in good:  # The later runs are of generated code.
        assert flow.run(arguments) == (1, 0)
        with pytest.raises(WiringError, match=f"not a {type(value).__name__}"):
            flow.run(value)


def test_under_trio_run_async_says_what_it_needs():
    with pytest.raises(RuntimeError, match="needs asyncio"):
        trio.run(Extract(1).run_async)
    assert trio.run(trio.to_thread.run_sync, Node(same_later).run, 1) == 1
