"""What streams cost, in time and in memory."""

import asyncio
import time
from collections.abc import Iterator

import streamable

from headrace import each, fold, fork, keep
from tests.benchmarks.harness import Figure, best, peak_memory

ITEMS = range(1_000_000)


def inc(n):
    return n + 1


def is_odd(n):
    return n & 1


def double(n):
    return n * 2


def add(total, n):
    return total + n


def chain_by_hand():
    total = 0
    for n in ITEMS:
        n = inc(n)
        if is_odd(n):
            total = add(total, double(n))
    return total


def chain_by_streamable():
    total = 0
    for n in streamable.stream(ITEMS).map(inc).filter(is_odd).map(double):
        total = add(total, n)
    return total


def summing(rows):
    total = 0
    for n in rows:
        total += n
    return total


def counting(rows):
    count = 0
    for _ in rows:
        count += 1
    return count


def fork_by_hand():
    total = count = 0
    for n in ITEMS:
        total += n
        count += 1
    return total, count


def slowly(rows):
    for n in rows:
        if n % 100 == 0:
            time.sleep(1e-5)


def memory(step, items):
    return peak_memory(
        "from headrace import each, fork\n"
        "from tests.benchmarks.bench_streams import inc, slowly\n"
        f"({step}).run(range({items}))"
    )


def measure() -> Iterator[Figure]:
    chain = each(inc) >> keep(is_odd) >> each(double) >> fold(0, add)
    assert chain.run(ITEMS) == chain_by_hand() == chain_by_streamable()
    hand, ours, peer = best(chain_by_hand, lambda: chain.run(ITEMS), chain_by_streamable, rounds=11)
    yield Figure("each, keep, each, fold / a hand loop", ours / hand, "", f"{ours:.2f} s")
    yield Figure("the same in streamable / a hand loop", peer / hand)

    both = fork(summing, counting)
    assert both.run(ITEMS) == fork_by_hand()
    hand, ours = best(fork_by_hand, lambda: both.run(ITEMS), rounds=11)
    yield Figure("fork into two sinks / a hand loop", ours / hand, "", f"{ours:.2f} s")

    for kind, sleep in (("def", time.sleep), ("async def", asyncio.sleep)):
        (ours,) = best(lambda sleep=sleep: (each(sleep, workers=100) >> list).run([0.01] * 2000))
        yield Figure(f"2,000 sleeps of 10 ms, 100 workers, {kind} / 0.2 s", ours / 0.2)

    for step in ("each(inc, workers=8) >> sum", "fork(sum, slowly)"):
        small, large = memory(step, 100_000), memory(step, 1_000_000)
        yield Figure(
            f"peak memory of {step}, 1M / 100,000 items", large / small, "<= 1.2", f"{large} kB"
        )
