"""What the combinators cost."""

import asyncio
import compileall
import functools
import operator
import time
from collections.abc import Iterator
from itertools import repeat

import cytoolz
import toolz

from headrace import Node, parallel
from tests.benchmarks.harness import ROOT, Figure, best, in_fresh_process


def inc(n):
    return n + 1


async def inc_later(n):
    return n + 1


def calls(function, count=100_000, value=1):
    def work():
        for _ in repeat(None, count):
            function(value)

    return work


def runs(node, count=100_000, value=1):
    def work():
        for _ in repeat(None, count):
            node.run(value)

    return work


def chain_by_hand(n):
    return inc(inc(inc(inc(inc(inc(inc(inc(inc(inc(n))))))))))


def retry_by_hand(n):
    for attempt in range(3):
        try:
            return inc(n)
        except Exception:
            if attempt == 2:
                raise
            time.sleep(0.1 * 2**attempt)


def build_and_run(steps):
    return lambda: functools.reduce(operator.rshift, [inc] * (steps - 1), Node(inc)).run(0)


def import_time(module):
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    return float(in_fresh_process(code))


def measure() -> Iterator[Figure]:
    chain = functools.reduce(operator.rshift, [Node(inc)] * 10)
    peers = [library.compose_left(*[inc] * 10) for library in (toolz, cytoolz)]
    assert chain.run(1) == chain.run(1) == chain_by_hand(1)  # The second run generates its code.
    hand, pure, compiled, ours = best(*map(calls, [chain_by_hand, *peers]), runs(chain), rounds=25)
    yield Figure("10 steps / hand-written calls", ours / hand, "", f"{ours * 1e4:.0f} ns")
    yield Figure("10 steps / toolz", ours / pure, "< 1")
    yield Figure("10 steps / cytoolz", ours / compiled)

    hand, ours = best(calls(retry_by_hand, 10_000), runs(Node(inc).with_retry(), 10_000), rounds=25)
    yield Figure("retry on success / a hand-written loop", ours / hand, "", f"{ours * 1e5:.0f} ns")

    theirs, ours = best(
        calls(lambda n: asyncio.run(inc_later(n)), 500), runs(Node(inc_later), 500), rounds=15
    )
    yield Figure("run of one async step / asyncio.run", ours / theirs, "", f"{ours * 2e3:.0f} us")

    sleepers = parallel(*[time.sleep] * 200)
    # The pause lets the threads retire, so that each round pays for starting them.
    _, one, many = best(lambda: time.sleep(1.3), lambda: time.sleep(0.1), lambda: sleepers.run(0.1))
    yield Figure("200 branches sleeping 0.1 s / one sleep", many / one)

    small, large = best(build_and_run(1000), build_and_run(10_000), rounds=9)
    yield Figure(
        "build and first run, 10,000 / 1,000 steps", large / small, "<= 15", f"{large:.2f} s"
    )

    # As an installer does; an editable install may have no bytecode.
    compileall.compile_dir(ROOT / "src", quiet=1)
    ours, theirs = map(
        min, zip(*[(import_time("headrace"), import_time("toolz")) for _ in range(15)], strict=True)
    )
    yield Figure("import headrace / import toolz", ours / theirs, "", f"{ours * 1e3:.1f} ms")
