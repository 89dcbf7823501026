"""Typed records, clean and dirty, beside a loop that is written by hand for each job.

Times are this process's CPU, so a server's own work is left out. The figures for PostgreSQL need
`.ci/services start postgresql`.
"""

import csv
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import dataclass, fields, replace
from datetime import date, timedelta
from decimal import Decimal
from operator import attrgetter
from pathlib import Path
from random import Random
from time import process_time

import pydantic

from headrace import each, keep
from headrace.io import read_csv, read_sql, write_csv, write_jsonl, write_sql
from tests import servers
from tests.benchmarks.bench_sql import connect
from tests.benchmarks.bench_sql_limits import is_running
from tests.benchmarks.harness import Figure, best

ROWS = 40_000
COLUMNS = """customer text, region text, day date, quantity int, price numeric(12, 2),
    weight float8, note text"""


@dataclass
class Order:
    id: int
    customer: str
    region: str
    day: date
    quantity: int
    price: Decimal
    weight: float
    note: str | None


NAMES = [field.name for field in fields(Order)]
Model = pydantic.create_model("Model", **{f.name: (f.type, ...) for f in fields(Order)})
cells = attrgetter(*NAMES)


def orders(count=ROWS):
    random = Random(1)
    return [
        Order(
            n,
            f"Customer {random.randrange(count // 5)}",
            random.choice(["north", "south", "east", "west"]),
            date(2024, 1, 1) + timedelta(random.randrange(700)),
            random.randrange(20),
            Decimal(random.randrange(100, 99999)) / 100,
            round(random.random() * 50, 3),
            random.choice([None, "rush", "gift, wrapped", "ok"]),
        )
        for n in range(count)
    ]


def totalled(o):
    total = o.price * o.quantity
    return Order(o.id, o.customer.upper(), o.region, o.day, o.quantity, total, o.weight, o.note)


def drain(rows):
    deque(rows, 0)


def saved(share_of_bad_ids):
    random = Random(0)
    spoilt = (
        replace(o, id=f"x{o.id}") if random.random() < share_of_bad_ids else o for o in orders()
    )
    write_csv(path := f"orders-{share_of_bad_ids}.csv").run(spoilt)
    return path


def read_by_hand(path):
    bad = []
    with open(path, newline="") as file:
        next(lines := csv.reader(file))
        for line in lines:
            try:
                a, b, c, d, e, f, g, h = line
                day = date.fromisoformat(d)
                yield Order(int(a), b, c, day, int(e), Decimal(f), float(g), h or None)
            except ValueError as error:
                bad.append((line, str(error)))


def write_by_hand(rows):
    with open("by-hand.csv", "w", newline="") as file:
        csv.writer(file).writerows(map(cells, rows))


def beside(work, target, ours, by_hand):
    times = best(ours, by_hand, clock=process_time)
    detail = " against ".join(f"{each * 1e3:.0f} ms" for each in times)
    return Figure(f"{work} / by hand", times[0] / times[1], target, detail)


def from_models():
    models = [Model(**vars(order)) for order in orders()]

    def dump():
        with open("by-hand.jsonl", "w") as file:
            file.writelines(model.model_dump_json() + "\n" for model in models)

    lines, table = write_jsonl("out.jsonl"), write_csv("out.csv")
    yield beside("pydantic rows to JSON Lines", "<= 1.4", lambda: lines.run(models), dump)
    yield beside(
        "pydantic rows to CSV", "<= 1.3", lambda: table.run(models), lambda: write_by_hand(models)
    )


def from_csv():
    table = write_csv("out.csv")
    for share, target in (0.01, "<= 2"), (0.3, "<= 6"):
        path = saved(share)
        reading = read_csv(path, Order, rejects=drain, max_rejects=0.9) >> drain
        work = f"read_csv(into=, rejects=), {share:.0%} bad"
        yield beside(work, target, reading.run, lambda path=path: drain(read_by_hand(path)))
    path = saved(0)
    yield beside(
        "CSV through keep and each to CSV",
        "<= 1.3",
        (read_csv(path, Order) >> keep(lambda o: o.quantity) >> each(totalled) >> table).run,
        lambda: write_by_hand(totalled(o) for o in read_by_hand(path) if o.quantity),
    )


def copy(connection, table, rows):
    with connection.cursor().copy(f"COPY {table} FROM STDIN") as stream:
        for row in rows:
            stream.write_row(cells(row))


def postgresql(url):
    def load(rows, table="plain"):
        with connect(url) as connection:
            connection.execute(f"DELETE FROM {table}")
            copy(connection, table, rows)
            connection.commit()

    def load_first_of_each_key():
        with connect(url) as connection:
            connection.execute("DELETE FROM keyed; CREATE TEMP TABLE staged (LIKE keyed)")
            copy(connection, "staged", repeats)
            insert = "INSERT INTO keyed TABLE staged ON CONFLICT DO NOTHING RETURNING id"
            connection.execute(insert).fetchall()
            connection.commit()

    def select():
        with connect(url) as connection, connection.cursor("rows") as cursor:
            cursor.itersize = 2000
            yield from (Order(*row) for row in cursor.execute("TABLE source"))

    for table, key in ("plain", ""), ("source", ""), ("keyed", "PRIMARY KEY"):
        servers.execute(url, f"CREATE TABLE {table} (id bigint {key}, {COLUMNS})")
    load(orders(), "source")
    path, random = saved(0.01), Random(0)
    models = [Model(**vars(order)) for order in orders()]
    repeats = [
        replace(o, id=max(0, o.id - 5)) if random.random() < 0.01 else o for o in orders(ROWS // 2)
    ]
    source, sink = read_sql(url, "source", into=Order), write_sql(url, "plain", "replace")
    yield beside(
        "CSV into PostgreSQL with rejects=, 1% bad",
        "<= 2",
        (read_csv(path) >> write_sql(url, "plain", "replace", rejects=drain)).run,
        lambda: load(read_by_hand(path)),
    )
    yield beside(
        "records into PostgreSQL with rejects=, 1% repeated keys",
        "<= 7",
        lambda: write_sql(url, "keyed", "replace", rejects=drain).run(repeats),
        load_first_of_each_key,
    )
    yield beside("pydantic rows to SQL", "<= 2.5", lambda: sink.run(models), lambda: load(models))
    yield beside("read_sql(into=)", "<= 2.8", (source >> drain).run, lambda: drain(select()))
    yield beside(
        "read_sql(into=) through a step into a table",
        "<= 2.3",
        (source >> each(totalled) >> sink).run,
        lambda: load(map(totalled, select())),
    )


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield from from_models()
        yield from from_csv()
        if not is_running("postgresql"):
            print("no figures for postgresql: .ci/services start postgresql", file=sys.stderr)
            return
        with servers.new_database("postgresql", Path(folder)) as url:
            yield from postgresql(url)
