import asyncio
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from contextvars import Context
from unittest.mock import Mock, call

import pytest
from flask import Flask

from headrace import (
    Extract,
    Node,
    Reader,
    WiringError,
    combine,
    each,
    each_batch,
    fork,
    graph,
    keep,
    parallel,
    requires,
    spread,
    when,
)
from headrace._core.runtime.region import OUTSIDE, current
from headrace.testing import MemorySink, Spy, fail_first, no_delays, patched
from tests.support import PATIENCE, every_way, same, same_later


def charge(amount):
    return "real"


def fake(amount):
    return "fake"


@requires
def charge_to(account, amount):
    return "real"


@graph
def wired(amount):
    paid = amount >> charge
    return combine(paid, paid) >> set >> min


def picks_another(amount):
    return Node(same).flat_map(lambda amount: Extract(amount) >> charge)


rows = Node(lambda amount: [amount])
PIPELINES = {
    "alone": Node(charge),
    "chain": Node(same) >> charge >> same,
    "async": Node(same_later) >> charge >> same_later,
    "parallel": parallel(charge, charge) >> set >> min,
    "wrapped": Node(charge).with_timeout(PATIENCE).with_retry().or_else(same).atomic(),
    "branch": when(bool, charge).otherwise(same),
    "graph": wired,
    "each": rows >> each(same >> Node(charge)) >> min,
    "workers": rows >> each(charge, workers=2, rejects=MemorySink()) >> min,
    "batches": rows >> each_batch(each(charge) >> list, 2) >> min,
    "fork": rows >> fork(each(charge) >> min, list) >> spread(lambda paid, rows: paid),
    "flat_map": Node(same).flat_map(lambda amount: Node(same) >> charge),
    "flat_map in flat_map": Node(same).flat_map(picks_another),
    "flat_map for each row": rows >> each(Node(same).flat_map(lambda n: Node(charge))) >> min,
    "using": Reader(lambda resource: Node(same) >> charge).using(nullcontext),
    "run by a step": Node(lambda amount: INNER.run(amount)).with_timeout(PATIENCE),
}
INNER = Node(same) >> charge


@every_way
@pytest.mark.parametrize("name", PIPELINES)
def test_it_reaches_pipelines_that_are_built_and_compiled_and_only_in_its_block(name, run):
    pipeline = PIPELINES[name]
    assert [run(pipeline, 1) for _ in range(3)] == ["real"] * 3
    with patched(charge, fake):
        assert [run(pipeline, 1) for _ in range(3)] == ["fake"] * 3
    assert run(pipeline, 1) == "real"


def test_it_reaches_a_stream_and_a_task():
    flow = Node(range) >> each(charge)

    async def read():
        async with flow.stream(1) as stream:
            return [row async for row in stream]

    async def main():
        return await asyncio.create_task(read())

    with patched(charge, fake), flow.stream(1) as stream:
        assert [*stream, *flow.run(1), *asyncio.run(main())] == ["fake"] * 3


def test_a_step_is_named_as_for_replace():
    class Bank:
        def charge(self, amount):
            return "real"

    bank, node = Bank(), Node(charge).with_retry()
    for step, pipeline in [
        (bank.charge, Node(bank.charge)),
        (Bank.charge, Node(bank.charge)),
        (f"{__name__}.charge", node),
        (node, Node(same) >> node),
        ("pay", Node(same) >> node.named("pay")),
        (charge_to, charge_to.with_retry().using(nullcontext)),
    ]:
        with patched(step, fake):
            assert pipeline.run(1) == "fake"


def test_a_fake_may_call_what_it_stands_for_and_is_retried():
    spy = Spy(fail_first(2, charge))
    with patched(charge, spy), no_delays() as waits:
        assert Node(charge).with_retry().run(5) == "real"
    assert (spy.calls, len(waits)) == ([5, 5, 5], 2)


def test_the_innermost_block_wins_and_others_still_hold():
    flow = combine(charge, same)
    with patched(charge, fake), patched(same, str):
        with patched(charge, hex):
            assert flow.run(1) == ("0x1", "1")
        assert flow.run(1) == ("fake", "1")


def test_a_sink_can_be_patched():
    real, out = MemorySink(), MemorySink()
    with patched(real, out):
        (Extract([0, 1]) >> keep(bool) >> real).atomic().run()
    assert (real.rows, out.rows) == ([], [1])


def test_it_fails_if_nothing_matched_but_hides_no_other_error():
    with pytest.raises(LookupError, match="found no 'charge'"), patched(charge, fake):
        assert Node(lambda amount: charge(amount)).run(1) == "real"
    with pytest.raises(ValueError, match="invalid literal"), patched(charge, fake):
        Node(int).run("x")


def test_a_thread_with_a_context_of_its_own_keeps_the_real_step():
    seen = []
    thread = threading.Thread(target=Context().run, args=[lambda: seen.append(INNER.run(1))])
    with patched(charge, fake):
        thread.start()
        thread.join()
        assert (seen, INNER.run(1)) == (["real"], "fake")


def test_a_step_in_another_process_is_refused():
    with ProcessPoolExecutor(1) as pool:
        for flow in (each(charge, executor=pool) >> list, parallel(charge, same, executor=pool)):
            with pytest.raises(WiringError, match="another process"), patched(charge, fake):
                flow.run([1])


def test_it_reaches_a_view_through_a_test_client_and_takes_a_mock():
    app, mock = Flask(__name__), Mock(return_value="fake")
    app.get("/")(lambda: INNER.run(1))
    with patched(charge, mock):
        assert app.test_client().get("/").text == "fake"
    assert mock.call_args_list == [call(1)]


def test_blocks_may_end_in_any_order_as_fixtures_do():
    flow, first, second = combine(charge, same), patched(charge, fake), patched(same, str)
    assert (first.__enter__(), second.__enter__(), flow.run(1)) == (fake, str, ("fake", "1"))
    first.__exit__(None, None, None)
    assert flow.run(1) == ("real", "1")
    second.__exit__(None, None, None)
    assert (flow.run(1), current()) == (("real", 1), OUTSIDE)


def test_a_guard_need_not_match():
    with patched(charge, fake, required=False):
        assert Node(same).run(1) == 1


def test_a_reader_that_it_could_not_find_is_refused_before_any_real_call():
    for step, stand_in in [(charge_to.with_retry(), fake), (charge_to, charge_to)]:
        with pytest.raises(WiringError, match="not the configuration"):
            patched(step, stand_in)
