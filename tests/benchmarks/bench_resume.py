"""What it costs to record a result and to reuse it, beside two caches."""

import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from time import perf_counter

from headrace import Node, each
from headrace._resuming.session import Session
from tests.benchmarks.harness import Figure, peak_memory

drain = partial(deque, maxlen=0)


class Stop(Exception):
    pass


def documents(count):
    return ({"id": n, "text": f"document {n}", "language": "en"} for n in range(count))


def ask(document):
    return {"id": document["id"], "answer": document["text"].upper()}


def stop(_):
    raise Stop


PAID = Node(ask).checkpoint()


def job(folder):
    return (each(PAID) >> drain >> stop).resumable(Path(folder, "journal"))


def with_journal(folder, rows):
    """The run fails at its end, and so keeps its journal. Opening and closing that are included."""
    assert isinstance(job(folder).safe_run(rows).error, Stop)


def fill_journal(folder, rows):
    """What `with_journal` leaves, but in one transaction and with no pipeline, to save time."""
    session = Session(job(folder)._plan)
    with closing(session.journal), session.journal._together():
        for row in rows:
            key, _, _ = session.look_up(PAID._plan, row, None)
            session.record(PAID._plan, key, ask(row), None)


def with_diskcache(folder, rows):
    import diskcache

    with diskcache.Cache(folder) as cache:
        drain(map(cache.memoize()(ask), rows))


def with_joblib(folder, rows):
    import joblib

    drain(map(joblib.Memory(folder, verbose=0).cache(ask), rows))


def measure() -> Iterator[Figure]:
    sizes = {with_journal: 10_000, with_diskcache: 10_000, with_joblib: 1_000}
    times = {(way, work): float("inf") for way in sizes for work in ("record", "reuse")}
    for _ in range(3):
        for way, size in sizes.items():
            rows = list(documents(size))
            with tempfile.TemporaryDirectory() as folder:
                for work in ("record", "reuse"):
                    began = perf_counter()
                    way(folder, rows)
                    times[way, work] = min(times[way, work], (perf_counter() - began) / size * 1e6)
    for work in ("record", "reuse"):
        ours = times[with_journal, work]
        for peer in with_diskcache, with_joblib:
            name, theirs = peer.__name__.removeprefix("with_"), times[peer, work]
            detail = f"{ours:.1f} µs and {theirs:.1f} µs"
            yield Figure(f"{work} a result / {name}", ours / theirs, detail=detail)

    with tempfile.TemporaryDirectory() as folder:
        code = f"""
from tests.benchmarks.bench_resume import *
with_journal({folder!r}, documents(1_000_000))
"""
        fill_journal(folder, documents(1_000_000))
        size = Path(folder, "journal").stat().st_size
        megabytes = peak_memory(code) / 1000
        assert Path(folder, "journal").stat().st_size == size, "results were recorded again"
    yield Figure("peak MB, resuming a million items", megabytes, "", f"{size / 1e6:.0f} MB file")
