"""JSON Lines of 500,000 rows and 8 keys, with nulls, escapes and an occasional blank line."""

import json
import tempfile
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from pathlib import Path

from headrace.io import read_jsonl, write_jsonl
from tests.benchmarks.bench_io import NAMES, ROWS, Sale, Status, drain, make_rows
from tests.benchmarks.harness import Figure, best


def dicts_by_hand(path):
    with path.open(encoding="utf-8") as file:
        for line in file:
            if not line.isspace():
                yield json.loads(line)


def exact_dicts_by_hand(path):
    with path.open(encoding="utf-8") as file:
        for line in file:
            if not line.isspace():
                yield json.loads(line, parse_float=Decimal)


def sales_by_hand(path, is_exact=True):
    """Unless `is_exact`, a price passes through a float, which is quicker and may lose digits."""
    for row in exact_dicts_by_hand(path) if is_exact else dicts_by_hand(path):
        yield Sale(
            row["id"],
            row["client_id"],
            datetime.fromisoformat(row["sold_at"]),
            Status(row["status"]),
            row["product"],
            row["quantity"],
            row["price"] if is_exact else Decimal(str(row["price"])),
            row["note"],
        )


def write_by_hand(path, rows):
    with path.open("w", encoding="utf-8") as file:
        for row in rows:
            file.write(json.dumps(row) + "\n")


def compare(folder, rows, kind):
    path, copy = folder / "sales.jsonl", folder / "copy.jsonl"
    with path.open("w", encoding="utf-8") as file:
        for n, row in enumerate(rows):
            file.write(json.dumps(row) + "\n" * (1 + (n % 10_000 == 9_999)))
    dicts, sales = read_jsonl(path) >> drain, read_jsonl(path, Sale) >> drain
    assert (dicts.run(), sales.run()) == (drain(rows), drain(sales_by_hand(path)))
    pairs = {
        "read_jsonl": (lambda: drain(dicts_by_hand(path)), dicts.run),
        "read_jsonl(into=)": (lambda: drain(sales_by_hand(path)), sales.run),
        "the same, where the loop rounds": (lambda: drain(sales_by_hand(path, False)), sales.run),
        "write_jsonl": (lambda: write_by_hand(copy, rows), lambda: write_jsonl(copy).run(rows)),
    }
    for work, pair in pairs.items():
        hand, ours = best(*pair, rounds=3)
        rate = f"{len(rows) / ours:,.0f} rows/s"
        yield Figure(f"{work}{kind}: speed ÷ a json loop's", hand / ours, detail=rate)
    assert list(dicts_by_hand(copy)) == rows


def measure() -> Iterator[Figure]:
    rows = [dict(zip(NAMES, row, strict=True)) for row in make_rows(ROWS)]
    with tempfile.TemporaryDirectory() as name:
        yield from compare(Path(name), rows, "")
        for row in rows:
            row["client"] = {"tags": ["new", "web"], "score": row["id"] % 7}
        yield from compare(Path(name), rows, ", nested")
