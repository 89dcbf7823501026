"""Reading and writing 500,000 rows of 8 columns, with empty and quoted cells and blank lines."""

import csv
import filecmp
import os
import tempfile
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from enum import Enum
from itertools import chain
from pathlib import Path
from unittest import mock

from headrace.io import read_csv, write_csv
from tests import servers
from tests.benchmarks.harness import Figure, best, peak_memory

ROWS = 500_000


class Status(Enum):
    PENDING = "pending"
    COMPLETE = "complete"
    CANCELLED = "cancelled"


@dataclass
class Sale:
    id: int
    client_id: int
    sold_at: datetime
    status: Status
    product: str
    quantity: int | None
    price: Decimal
    note: str | None


NAMES = list(Sale.__annotations__)


def make_rows(count):
    start, statuses = datetime(2024, 1, 1), [status.value for status in Status]
    for n in range(count):
        sold_at = (start + timedelta(minutes=n)).isoformat()
        price = n * 7919 % 100_000 / 100
        product = f'{n % 811}" tin, red' if n % 20 == 0 else f"product {n % 811}"
        quantity, note = n % 12 if n % 20 != 7 else None, f"n{n}" if n % 3 else None
        yield n, n % 9973, sold_at, statuses[n % 3], product, quantity, price, note


def make_file(path, count, quoting=csv.QUOTE_MINIMAL):
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n", quoting=quoting)
        writer.writerow(NAMES)
        for n, row in enumerate(make_rows(count)):
            writer.writerow(row)
            file.write("\n" * (n % 10_000 == 9_999))
    return path


def drain(rows):
    return deque(rows, maxlen=1)


def sales_by_hand(path):
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            yield Sale(
                int(row["id"]),
                int(row["client_id"]),
                datetime.fromisoformat(row["sold_at"]),
                Status(row["status"]),
                row["product"],
                int(row["quantity"]) if row["quantity"] else None,
                Decimal(row["price"]),
                row["note"] or None,
            )


def typed_reading(path, folder):
    import polars as pl

    plain = folder / "plain.csv"
    with plain.open("w", newline="") as file:
        rows = (
            (*row[:4], f"product {row[0] % 811}", row[0] % 12, row[6], f"n{row[0]}")
            for row in make_rows(ROWS)
        )
        csv.writer(file, lineterminator="\n").writerows(chain([NAMES], rows))
    hand, we = best(lambda: drain(sales_by_hand(plain)), (read_csv(plain, Sale) >> drain).run)
    work = "DictReader loop ÷ read_csv(into=dataclass)"
    yield Figure(f"{work}, no empty or quoted cell", hand / we)

    types = {"sold_at": pl.Datetime, "status": pl.Enum(Status), "price": pl.Decimal(12, 2)}
    ours = read_csv(path, into=Sale) >> drain
    assert ours.run() == drain(sales_by_hand(path))
    hand, we, native = best(
        lambda: drain(sales_by_hand(path)),
        ours.run,
        lambda: pl.read_csv(path, schema_overrides=types),
    )
    yield Figure(work, hand / we, "", f"{ROWS / we:,.0f} rows/s")
    yield Figure("DictReader loop ÷ Polars read_csv", hand / native)

    quoted = make_file(folder / "quoted.csv", ROWS, csv.QUOTE_ALL)
    hand, we = best(lambda: drain(sales_by_hand(quoted)), (read_csv(quoted, Sale) >> drain).run)
    yield Figure(f"{work}, every cell quoted", hand / we)


def copying(path, folder):
    import polars as pl

    def by_hand():
        with path.open(newline="") as old, (folder / "hand.csv").open("w", newline="") as new:
            writer = csv.DictWriter(new, NAMES, lineterminator="\n")
            writer.writeheader()
            writer.writerows(csv.DictReader(old))

    hand, we, native = best(
        by_hand,
        (read_csv(path) >> write_csv(folder / "ours.csv")).run,
        lambda: pl.scan_csv(path, infer_schema=False).sink_csv(folder / "polars.csv"),
    )
    assert filecmp.cmp(folder / "hand.csv", folder / "ours.csv", shallow=False)
    work = "DictReader and DictWriter ÷"
    yield Figure(f"{work} read_csv >> write_csv", hand / we, "", f"{ROWS / we:,.0f} rows/s")
    yield Figure(f"{work} Polars scan_csv and sink_csv", hand / native)


def memory(store, files, sink, source):
    """Write each file to a store and read it back, each in a process of its own."""
    small, large = (
        peak_memory(
            "from headrace.io import *\n"
            f"written = (read_csv({str(path)!r}) >> {sink}).run()\n"
            f"assert ({source} >> (lambda rows: sum(1 for _ in rows))).run() == written.rows"
        )
        for path in files
    )
    work = f"peak memory at {ROWS:,} ÷ {ROWS // 10:,} rows, {store}"
    return Figure(work, large / small, "<= 1.2", f"{large / 1024:.0f} MiB")


def memories(path, folder):
    import boto3

    files = make_file(folder / "small.csv", ROWS // 10), path
    copy = str(folder / "copy.csv")
    yield memory("file", files, f"write_csv({copy!r})", f"read_csv({copy!r})")
    with servers.moto_server(folder) as url, mock.patch.dict(os.environ, servers.aws_settings(url)):
        boto3.Session().client("s3").create_bucket(Bucket="bench")
        yield memory("S3", files, "write_csv('s3://bench/a.csv')", "read_csv('s3://bench/a.csv')")


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path = make_file(folder / "sales.csv", ROWS)
        yield from typed_reading(path, folder)
        yield from copying(path, folder)
        yield from memories(path, folder)
