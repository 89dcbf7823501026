"""Everyday work that is neither a trivial chain nor a clean file, beside the same by hand."""

import csv
import random
import tempfile
from collections import deque
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout
from functools import partial, reduce
from io import StringIO
from operator import itemgetter, rshift
from time import process_time

import toolz

from headrace import Node, Validated, Writer, distinct, each, requires, sort, split_by
from headrace.io import read_csv, write_csv
from headrace.jobs.cli import main
from tests.benchmarks.bench_records import Order, cells, orders, totalled
from tests.benchmarks.harness import Figure, best

drain = partial(deque, maxlen=0)
JOB = read_csv("in.csv", into=Order) >> each(Node(totalled) >> totalled) >> write_csv("out.csv")


def beside(work, target, count, ours, theirs):
    mine, other = best(ours, theirs, rounds=7, clock=process_time)
    return Figure(work, mine / other, target, f"{mine / count * 1e6:.2f} µs each")


def command():
    def run():
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            assert main(["run", f"{__name__}:JOB"]) == 0

    write_csv("in.csv").run(records := orders(40_000))
    yield beside("`headrace run` of each(a >> b) / a script", "<= 1.3", len(records), run, JOB.run)


def monads():
    def logged(links):
        writer = Writer([], 0)
        for _ in range(links):
            writer = writer.flat_map(lambda n: Writer(["step"], n + 1))
        assert len(writer.log) == links

    def zipped(links):
        assert len(reduce(Validated.zip, map(Validated.invalid, range(links))).errors) == links

    for name, chain in ("Writer.flat_map", logged), ("Validated.zip", zipped):
        long, short = partial(chain, 16_000), partial(chain, 1600)
        yield beside(f"{name}, 16,000 links / 1,600", "<= 13", 16_000, long, short)


def reshaping():
    chance, count = random.Random(1), 100_000
    rows = [
        {"id": chance.randrange(count), "name": f"Customer {n}", "region": "nsew"[n % 4]}
        | {"quantity": n % 20, "weight": chance.random()}
        for n in range(count)
    ]
    key, region, records = itemgetter("id"), itemgetter("region"), orders(40_000)

    def split():
        with ExitStack() as stack:
            files = {k: stack.enter_context(open(f"{k}.txt", "w", newline="")) for k in "nsew"}
            writers = {k: csv.writer(file) for k, file in files.items()}
            for row in rows:
                writers[region(row)].writerow(row.values())

    ours = partial(split_by(region, lambda k: write_csv(f"{k}.csv")).run, rows)
    yield beside("split_by into four CSV files / by hand", "<= 2.5", count, ours, split)
    ours, hand = partial((sort(key) >> drain).run, rows), lambda: sorted(map(dict, rows), key=key)
    yield beside("sort / copying the rows, and sorted", "<= 3", count, ours, hand)
    ours, peer = (
        partial((distinct() >> drain).run, records),
        lambda: drain(toolz.unique(records, cells)),
    )
    yield beside("distinct() of dataclasses / toolz with a key", "<= 3", len(records), ours, peer)
    keyed = distinct(key) >> drain
    ours, outside = partial(keyed.atomic().run, rows), partial(keyed.run, rows)
    yield beside("a key function in a commit scope / outside", "<= 1.3", count, ours, outside)


def failing():
    texts = ["x" if n % 10 < 3 else str(n) for n in range(20_000)]
    safe = toolz.excepts(ValueError, int, lambda error: 0)
    for name, step in [
        ("on_failure", Node(int).on_failure(lambda error: 0, on=ValueError)),
        ("or_else", Node(int).or_else(len, on=ValueError)),
    ]:
        ours, peer = partial((each(step) >> drain).run, texts), lambda: drain(map(safe, texts))
        yield beside(f"{name}, 30% failing / toolz's excepts", "<= 10", len(texts), ours, peer)


def scale(config, n):
    return n * config["factor"]


@contextmanager
def session():
    yield {"factor": 1}


def per_request():
    """By hand, too, each request configures its three steps and then runs them."""
    requests, config = range(3000), {"factor": 1}
    reader = requires(scale) >> requires(scale) >> requires(scale)

    def configured(config, n):
        for step in [partial(scale, config) for _ in range(3)]:
            n = step(n)
        return n

    def opened(n):
        with session() as config:
            return configured(config, n)

    def over(function):
        return lambda: drain(map(function, requests))

    ours, hand = over(lambda n: reader.provide(config).run(n)), over(partial(configured, config))
    yield beside("provide for each request / by hand", "<= 15", len(requests), ours, hand)
    ours = over(reader.using(session).run)
    yield beside("using for each request / by hand", "<= 15", len(requests), ours, over(opened))
    picks = Node(abs).flat_map(lambda n: Node(partial(scale, {"factor": n})))
    ours = partial((each(picks) >> drain).run, requests)
    hand = over(lambda n: partial(scale, {"factor": abs(n)})(n))
    yield beside("flat_map for each row / by hand", "<= 30", len(requests), ours, hand)


def handlers():
    run = reduce(rshift, [Node(abs)] * 100)._runner.run
    (time,) = best(lambda: drain(map(run, range(300))), rounds=9, clock=process_time)
    yield Figure("µs for a step in the handlers", time / 30_000 * 1e6)


def measure():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for part in command, monads, reshaping, failing, per_request, handlers:
            yield from part()
