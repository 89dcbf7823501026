"""`read_new` over 100,000 rows of 8 columns on SQLite, beside `read_sql` for the same rows.

SQLite is the quickest source, so there `read_new` counts for the most. The rows are shuffled.
"""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path
from random import Random

from headrace import Load
from headrace.io import read_new, read_sql
from tests.benchmarks.bench_io import NAMES, Sale, make_rows
from tests.benchmarks.harness import Figure, best

ROWS = 100_000  # a minute apart
QUERY = "SELECT * FROM sales WHERE sold_at > :since"
START, HOUR, YEAR = datetime(2023, 12, 31), timedelta(hours=1), timedelta(days=365)


def counted(rows):
    return sum(1 for _ in rows)


def figures(into: type | None, rows: int, folder: str) -> Iterator[Figure]:
    shop, state = Path(folder, "shop.db"), Path(folder, "state.db")
    Random(0).shuffle(shuffled := list(make_rows(rows)))
    with closing(sqlite3.connect(shop)) as connection, connection:
        connection.execute(f"CREATE TABLE sales ({', '.join(NAMES)})")
        connection.executemany(f"INSERT INTO sales VALUES ({'?, ' * 7}?)", shuffled)
    names = map(str, count())

    def source(since):
        return read_sql(shop, QUERY, {"since": since}, into=into)

    def cursor(sale):
        return sale.sold_at if into else datetime.fromisoformat(sale["sold_at"])

    def key(sale):
        return sale.id if into else sale["id"]

    def load(lag, name, expected):
        new = read_new(source, cursor=cursor, key=key, start=START, lag=lag, name=name, state=state)
        assert (new >> Load(counted)).atomic().run() == expected

    load(YEAR, again := next(names), rows)
    plain, *times = best(
        lambda: (source(START) >> counted).run(),
        lambda: load(HOUR, next(names), rows),
        lambda: load(YEAR, next(names), rows),
        lambda: load(YEAR, again, 0),
        rounds=3,
    )
    cases = "60 rows inside lag", "all rows inside lag", "all inside lag, and loaded before"
    for case, time in zip(cases, times, strict=True):
        work = f"read_new / read_sql, {'records' if into else 'dicts'}, {case}"
        yield Figure(work, time / plain, "<= 3", f"{time / rows * 1e6:.1f} µs a row")


def measure() -> Iterator[Figure]:
    for into, rows in (None, ROWS), (Sale, ROWS // 4):
        with tempfile.TemporaryDirectory() as folder:
            yield from figures(into, rows, folder)
