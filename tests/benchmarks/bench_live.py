"""Uneven calls, async rows and a queue's consumer, beside streamable, aiostream and plain code."""

import asyncio
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from random import Random
from statistics import quantiles

import aiostream
from streamable import stream

from headrace import Extract, Node, each, each_batch, prefetch
from tests.benchmarks.harness import Figure, best, peak_memory

ROWS = 100_000


def drain(rows):
    deque(rows, 0)


def on_a_loop(main):
    return lambda: asyncio.run(main())


async def listed(rows):
    return [row async for row in rows]


async def listed_by_aiostream(rows):
    return await aiostream.stream.list(rows)


def beside(work, target, ours, rounds=3, **peers):
    """The target is for the first of the peers."""
    mine, *theirs = best(ours, *peers.values(), rounds=rounds)
    for n, (name, other) in enumerate(zip(peers, theirs, strict=True)):
        detail = f"{mine * 1e3:.0f} ms against {other * 1e3:.0f} ms"
        yield Figure(f"{work} / {name.replace('_', ' ')}", mine / other, target * (n == 0), detail)


def uneven_calls():
    random = Random(2)
    waits = [1.0 if random.random() < 0.01 else 0.02 for _ in range(2000)]

    def by_pool():
        with ThreadPoolExecutor(50) as threads:
            drain(threads.map(time.sleep, waits))

    async def pause(seconds):
        await asyncio.sleep(seconds)

    async def by_gather():
        free = asyncio.Semaphore(50)

        async def limited(seconds):
            async with free:
                await pause(seconds)

        await asyncio.gather(*map(limited, waits))

    yield from beside(
        "50 workers, 1% of calls 50 times slower",
        "<= 1.1",
        lambda: (each(time.sleep, workers=50) >> drain).run(waits),
        rounds=1,
        pool_map=by_pool,
        streamable=lambda: drain(stream(waits).map(time.sleep, concurrency=50)),
    )
    by_aiostream = aiostream.stream.map(aiostream.stream.iterate(waits), pause, task_limit=50)
    yield from beside(
        "the same, async",
        "<= 1.1",
        on_a_loop(lambda: (each(pause, workers=50) >> list).run_async(waits)),
        rounds=1,
        a_semaphore_and_gather=on_a_loop(by_gather),
        streamable=on_a_loop(lambda: listed(stream(waits).map(pause, concurrency=50))),
        aiostream=on_a_loop(lambda: listed_by_aiostream(by_aiostream)),
    )


def async_rows():
    async def numbers(_=None):
        for n in range(ROWS):
            yield n

    async def same(n):
        return n

    def following(n):
        return n + 1

    async def by_hand():
        return [await same(n) for n in range(ROWS)]

    yield from beside(
        "each(async_step) >> list",
        "<= 1",
        on_a_loop(lambda: (each(same) >> list).run_async(range(ROWS))),
        streamable=on_a_loop(lambda: listed(stream(range(ROWS)).map(same))),
        by_hand=on_a_loop(by_hand),
    )
    flows = {
        "prefetch(1000)": numbers >> prefetch(1000) >> each(following) >> list,
        "on_loop": (Node(numbers) >> each(following) >> list).on_loop(),
    }
    for name, flow in flows.items():
        yield from beside(
            f"an async source through a plain step, with {name}",
            "<= 1.5",
            on_a_loop(flow.run_async),
            streamable=on_a_loop(lambda: listed(stream(numbers()).map(following))),
        )


async def time_to_acknowledge(consume):
    """The 95th percentile, with messages in bursts and lulls, and 20 ms for a write."""
    inbox, random, delays = asyncio.Queue(), Random(3), []

    async def write(sent):
        await asyncio.sleep(0.02)
        delays.extend(time.perf_counter() - each for each in sent)
        return sent

    task = asyncio.create_task(consume(inbox, write))
    for n in range(2000):
        inbox.put_nowait(time.perf_counter())
        await asyncio.sleep(random.expovariate(100) if n % 500 < 60 else 0.0003)
    inbox.put_nowait(None)
    await task
    assert len(delays) == 2000
    return quantiles(delays, n=20)[-1]


async def by_headrace(inbox, write):
    async def messages():
        while (message := await inbox.get()) is not None:
            yield message

    await (Extract(messages) >> each_batch(write, 50, within=0.1, workers=4) >> drain).run_async()


async def by_hand(inbox, write):
    free, is_open = asyncio.Semaphore(4), True
    async with asyncio.TaskGroup() as writes:
        while is_open and (first := await inbox.get()) is not None:
            sent = [first]
            try:
                async with asyncio.timeout(0.1):
                    while len(sent) < 50 and (is_open := (more := await inbox.get()) is not None):
                        sent.append(more)
            except TimeoutError:
                pass
            await free.acquire()
            writes.create_task(write(sent)).add_done_callback(lambda _: free.release())


CONSUMER = """
import asyncio, collections, threading
from headrace import Extract, each, each_batch, prefetch
from headrace.io import append_jsonl

async def messages():
    for n in range({count}):
        yield {{"n": n, "body": "x" * 200}}

async def write(batch):
    return batch

(
    Extract(messages) >> prefetch(1000)
    >> each(lambda m: 1 / (m["n"] % 1000) and m, rejects=append_jsonl("/dev/null"))
    >> each_batch(write, 50, within=0.1, workers=4, key=lambda m: m["n"] // 3)
    >> (lambda rows: collections.deque(rows, 0))
).run()
"""
STUCK = """
import itertools, threading
from headrace import each
step = each(lambda n: "x" * 10_000 if n else threading.Event().wait(), workers=8)
(step >> list).with_timeout({seconds}).safe_run(itertools.count())
"""


def measure():
    yield from uneven_calls()
    yield from async_rows()
    ours, theirs = (asyncio.run(time_to_acknowledge(each)) for each in (by_headrace, by_hand))
    detail = f"{ours * 1e3:.0f} ms against {theirs * 1e3:.0f} ms"
    yield Figure("95th percentile to acknowledge / by hand", ours / theirs, "<= 1.1", detail)
    small, large = (peak_memory(CONSUMER.format(count=n)) for n in (10**5, 10**6))
    yield Figure("memory over a million messages / a tenth", large / small, "<= 1.2")
    small, large = (peak_memory(STUCK.format(seconds=n)) for n in (0.5, 5))
    yield Figure("memory behind a stuck row, ten times as long", large / small, "<= 1.2")
