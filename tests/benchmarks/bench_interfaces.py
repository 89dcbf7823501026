"""Each feature through each way of running it, beside `run`, and at ten times the size.

The rows are dicts of uneven length, some with a key left out, and one in fifty is bad.
"""

import asyncio
import gc
import tempfile
import tracemalloc
from collections import deque
from collections.abc import Iterator
from contextlib import chdir, nullcontext, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from io import StringIO
from itertools import count
from operator import itemgetter
from pathlib import Path
from random import Random
from time import process_time

from headrace import (
    Extract,
    Node,
    Validated,
    batch,
    combine,
    concat,
    distinct,
    each,
    each_batch,
    flatten,
    fold_by,
    fork,
    graph,
    io,
    join,
    keep,
    prefetch,
    requires,
    sort,
    split_by,
    validate,
    when,
)
from headrace.jobs.cli import main
from tests.benchmarks.harness import Figure, best

FEW, MANY = 2000, 20_000
JOB = None  # What the command runs.
drain, number, shop, names = partial(deque, maxlen=0), itemgetter("id"), itemgetter("shop"), count()


@dataclass
class Review:
    id: int
    shop: str
    stars: int
    text: str | None = None


def reviews(size):
    chance = Random(size)
    for n in range(size):
        row = {"id": n, "shop": f"shop {int(chance.paretovariate(1)) % 9}"}
        row["stars"] = "n/a" if n % 50 == 49 else str(chance.randrange(5))
        if n % 7 != 6:
            row["text"] = "très bon, " * min(int(chance.paretovariate(1)), 300)
        yield row


def scored(row):
    return {**row, "stars": int(row["stars"])}


def tidied(row):
    return {**row, "shop": row["shop"].title()}


async def tidied_later(row):
    return tidied(row)


def checked(row):
    return Validated.valid(row) if row["stars"].isdecimal() else Validated.invalid("no stars")


@graph
def both_ways(row):
    tidy = row >> tidied
    return combine(tidy >> len, tidy >> shop)


def lazy_features(rows):
    """These give a stream."""
    source, tidy = Extract(rows), Node(tidied)
    dirty = {"into": Review, "rejects": drain}
    return {
        "each(a >> b), keep": source >> each(tidy >> tidied) >> keep(number),
        "each(rejects=)": source >> each(scored, rejects=drain),
        "each(workers=)": source >> each(tidied, workers=4),
        "each(workers=, key=)": source >> each(tidied, workers=4, key=shop),
        "each(async)": source >> each(tidied_later),
        "each(async, workers=)": source >> each(tidied_later, workers=4),
        "each_batch": source >> each_batch(each(tidied) >> list, 100),
        "validate(rejects=)": source >> validate(checked, rejects=drain),
        "retry and fallback": source >> each(Node(scored).with_retry(max_attempts=1).or_else(tidy)),
        "when, & and tap": source >> each(when(number, tidy & shop).otherwise(tidy).tap(len)),
        "graph": source >> each(both_ways),
        "batch, flatten": source >> batch(100) >> flatten,
        "batch(within=)": source >> batch(100, within=1) >> flatten,
        "prefetch": source >> prefetch(1000),
        "concat, distinct": concat(source, source) >> distinct(number),
        "sort": source >> sort(shop),
        "join": (source & source) >> join(number, number),
        "using": (source >> each(requires(lambda _, row: tidied(row)))).using(nullcontext),
        "read_csv": io.read_csv("in.csv"),
        "read_csv(into=)": io.read_csv("in.csv", **dirty),
        "read_jsonl(into=)": io.read_jsonl("in.jsonl", **dirty),
        "read_json": io.read_json("in.json"),
        "read_parquet": io.read_parquet("in.parquet"),
        "read_sql(into=)": io.read_sql(Path("in.db"), "reviews", **dirty),
    }


def whole_features(rows):
    """These end in a sink, or a total."""
    source, database = Extract(rows), Path("out.db")

    def new_rows():
        state = {"name": f"night {next(names)}", "state": database}
        new = io.read_new(lambda since: rows, cursor=number, key=number, start=-1, lag=9, **state)
        return (new >> io.write_sql(database, "log")).atomic().run()

    upsert = partial(io.write_sql, database, "latest", "upsert", key="id")
    paid = each(Node(tidied).checkpoint())
    return {
        "fold_by": source >> fold_by(shop, 0, lambda total, row: total + 1),
        "fork": source >> fork(io.write_csv("a.csv"), io.write_jsonl("a.jsonl")),
        "split_by": source >> split_by(shop, lambda name: io.write_csv(f"{name}.csv", Review)),
        "atomic": (source >> each(Node(tidied) >> tidied) >> io.write_csv("b.csv")).atomic(),
        "checkpoint": (source >> paid >> drain).resumable("journal"),
        "write_parquet": source >> io.write_parquet("out.parquet"),
        "write_sql": source >> io.write_sql(database, "all", "replace"),
        "write_sql(rejects=)": source >> io.write_sql(database, "all", "replace", rejects=drain),
        "an upsert": source >> upsert(),
        "read_new": Extract(new_rows),
    }


def features(size):
    rows = list(reviews(size))
    sinks = io.write_csv("in.csv"), io.write_jsonl("in.jsonl"), io.write_json("in.json")
    for sink in *sinks, io.write_parquet("in.parquet"), io.write_sql(Path("in.db"), "reviews"):
        sink.run(rows)
    return lazy_features(rows), whole_features(rows)


def by_the_command(job):
    global JOB
    JOB = job
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        assert main(["run", f"{__name__}:JOB"]) == 0


def streamed(flow):
    with flow.stream() as rows:
        drain(rows)


async def streamed_async(flow):
    async with flow.stream() as rows:
        async for _ in rows:
            pass


def interfaces(flow, *, is_lazy):
    job = flow >> Node(drain) >> len if is_lazy else flow
    ways = {
        "run": job.run,
        "run_async": lambda: asyncio.run(job.run_async()),
        "trace": lambda: job.trace().result.value,
        "command": partial(by_the_command, job),
    }
    if is_lazy:
        ways["stream"] = partial(streamed, flow)
        ways["async stream"] = lambda: asyncio.run(streamed_async(flow))
        ways["prefetched"] = lambda: asyncio.run(streamed_async(flow >> prefetch(1000)))
    return ways


def peak(work):
    gc.collect()
    tracemalloc.start()
    work()
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return most


def measured(size):
    """For each feature, the time of each interface, and the memory of `run`."""
    found = {}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        lazy, whole = features(size)
        for name, flow in (lazy | whole).items():
            ways = interfaces(flow, is_lazy=name in lazy)
            times = best(*ways.values(), rounds=2, clock=process_time)
            found[name] = dict(zip(ways, times, strict=True)), peak(ways["run"])
    return found


def measure() -> Iterator[Figure]:
    few, many = measured(FEW), measured(MANY)
    for name, (times, _) in many.items():
        detail = ", ".join(f"{way} {time / times['run']:.1f}" for way, time in [*times.items()][1:])
        yield Figure(f"{name}: µs a row; the others / run", times["run"] / MANY * 1e6, "", detail)
    growths = [
        (time / few[name][0][way], f"{name}, {way}")
        for name, (times, _) in many.items()
        for way, time in times.items()
    ]
    yield Figure("time at ten times the rows, at worst", max(growths)[0], "<= 15", max(growths)[1])
    most, name = max((memory / few[name][1], name) for name, (_, memory) in many.items())
    # A set grows fourfold at a time, so ten times the keys may take sixteen times the room.
    yield Figure("memory at ten times the rows, at worst", most, "<= 16", name)
