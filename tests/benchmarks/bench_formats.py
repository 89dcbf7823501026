"""Parquet, Excel and JSON, and the stream steps that spill to disk."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import openpyxl
import polars
import pyarrow
import pyarrow.parquet
import xlsxwriter

from headrace import io, sort
from tests.benchmarks.bench_io import NAMES, Sale, drain, make_rows
from tests.benchmarks.harness import Figure, best, peak_memory


def sales(folder: Path, count: int) -> list[Sale]:
    io.write_csv(folder / "a.csv", NAMES).run(make_rows(count))
    return (io.read_csv(folder / "a.csv", Sale) >> list).run()


def versus(work, ours, theirs, count, target="", rounds=3) -> Figure:
    mine, other = best(ours, theirs, rounds=rounds)
    return Figure(work, mine / other, target, f"{count / mine:,.0f} rows/s")


def parquet(folder: Path) -> Iterator[Figure]:
    rows, path = sales(folder, count := 200_000), folder / "a.parquet"
    io.write_parquet(path).run(rows)
    ours = (io.read_parquet(path, Sale) >> drain).run
    from_csv = (io.read_csv(folder / "a.csv", Sale) >> drain).run
    yield versus("Parquet into records, time against read_csv(into=)", ours, from_csv, count)
    dicts = (io.read_parquet(path) >> list).run()
    yield versus(
        "Parquet into dicts, against Polars' iter_rows",
        (io.read_parquet(path) >> drain).run,
        lambda: drain(polars.read_parquet(path).iter_rows(named=True)),
        count,
    )
    yield versus(
        "dicts to Parquet, against pyarrow's from_pylist in memory",
        lambda: io.write_parquet(path).run(dicts),
        lambda: pyarrow.parquet.write_table(pyarrow.Table.from_pylist(dicts), path),
        count,
    )
    frame = polars.from_dicts(dicts, infer_schema_length=None)
    frame.with_columns(
        polars.col("sold_at").dt.cast_time_unit("ns").dt.replace_time_zone("UTC")
    ).write_parquet(path, row_group_size=1000)
    yield versus("zoned nanoseconds in small row groups, against read_csv", ours, from_csv, count)


def excel(folder: Path) -> Iterator[Figure]:
    rows, path = sales(folder, count := 20_000), folder / "a.xlsx"
    cells = [[getattr(value, "value", value) for value in vars(row).values()] for row in rows]

    def by_xlsxwriter(has_formulas=False):
        options = {"constant_memory": not has_formulas, "default_date_format": "yyyy-mm-dd hh:mm"}
        with xlsxwriter.Workbook(path, options) as book:
            sheet = book.add_worksheet()
            for number, row in enumerate([NAMES, *cells]):
                sheet.write_row(number, 0, row)
                if has_formulas and number:
                    sheet.write_formula(number, 0, "=ROW()", None, number)
                    sheet.merge_range(number, 9, number, 10, "")

    def by_openpyxl():
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        drain(book.active.values)
        book.close()

    yield versus(
        "records to Excel, against XlsxWriter",
        lambda: io.write_excel(path).run(rows),
        by_xlsxwriter,
        count,
    )
    ours = (io.read_excel(path, Sale) >> drain).run
    yield versus("Excel into records, against openpyxl's tuples", ours, by_openpyxl, count)
    by_xlsxwriter(has_formulas=True)
    yield versus("the same, with a formula and a merge in each row", ours, by_openpyxl, count)


def documents(folder: Path) -> Iterator[Figure]:
    io.write_json(path := folder / "a.json").run(sales(folder, count := 100_000))
    ours = (io.read_json(path) >> drain).run
    yield versus(
        "JSON into dicts, against json.loads", ours, lambda: json.loads(path.read_text()), count
    )


def megabytes(work: str, code: str, target: str = "") -> Figure:
    return Figure(work, peak_memory(f"from headrace import *\n{code}") / 1024, target, "MB at most")


def spilling(folder: Path) -> Iterator[Figure]:
    rows = [{"k": n * 7919 % 1_000_003, "v": str(n)} for n in range(500_000)]
    key = lambda row: row["k"]  # noqa: E731
    ours = sort(key) >> drain
    yield versus(
        "sort, spilling, against sorted in memory",
        lambda: ours.run(rows),
        lambda: sorted(rows, key=key),
        len(rows),
        rounds=2,
    )
    count = "assert (sort(lambda r: r['k']) >> (lambda rows: sum(1 for _ in rows))).run"
    narrow = "({'k': n * 7919 % 1000003, 'id': n, 'v': str(n)} for n in range(5_000_000))"
    yield megabytes("sorting 5 million rows", f"{count}({narrow}) == 5_000_000")
    uneven = "({'k': -n, 'v': str(n) * (20_000 if n % 100 == 99 else 1)} for n in range(500_000))"
    yield megabytes("sorting 600 MB, nearly all in one row of 100", f"{count}({uneven})")
    split = (
        "from headrace.io import write_csv\n"
        f"split_by(lambda r: r['k'], lambda k: write_csv(f'{folder}/keys/{{k}}.csv'))"
        ".run({'k': n % 10_000, 'v': str(n)} for n in range(ROWS))"
    )
    copy = (
        "from headrace.io import read_parquet, write_parquet\n"
        f"write_parquet('{folder}/big.parquet')"
        ".run({'n': n, 'v': f'{n:099}'} for n in range(ROWS))\n"
        f"(read_parquet('{folder}/big.parquet') >> (lambda rows: sum(1 for _ in rows))).run()"
    )
    for work, code in (("split_by with 10,000 keys", split), ("Parquet out and in", copy)):
        few, many = (
            megabytes(work, code.replace("ROWS", n)).ratio for n in ("500_000", "2_000_000")
        )
        yield Figure(f"{work}: memory for 4 times the rows", many / few, "<= 1.2", f"{many:.0f} MB")


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        for topic in (parquet, excel, documents, spilling):
            yield from topic(Path(folder))
