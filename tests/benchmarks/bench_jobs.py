"""A mapping job on a TSV of 500,000 rows and 8 columns: rename 3, keep 5, coerce 2, write CSV."""

import contextlib
import csv
import io
import random
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import petl
import polars

from headrace.jobs import load
from headrace.jobs.cli import main
from tests.benchmarks.harness import Figure, best, peak_memory

ROWS = 500_000
RENAMES = {"id": "record_id", "desc": "title", "total": "amount"}
KEPT = ["record_id", "title", "amount", "quantity", "country"]
JOB = """\
job:
  transforms:
    row:
      rename_keys: {{id: record_id, desc: title, total: amount}}
      accept_keys: [record_id, title, amount, quantity, country]
    values:
      amount: to_float
      quantity: to_integer
  source: {{path: "{source}", type: csv, opts: {{col_sep: "\\t", headers: true}}}}
  destination: {{path: "{target}", type: csv, opts: {{write_headers: true}}}}
"""


def make_job(folder: Path, rows: int, quoting=csv.QUOTE_MINIMAL) -> tuple[Path, Path]:
    """The data and the job file.

    One title in twenty has a comma and one in fifty has quotes. One total or quantity in twenty is
    empty, and there is a blank line after every 10,000 rows.
    """
    source, job = folder / f"{rows}-{quoting}.tsv", folder / f"{rows}-{quoting}.yml"
    pick = random.Random(0)
    with source.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n", quoting=quoting)
        writer.writerow(["id", "desc", "total", "quantity", "country", "day", "channel", "note"])
        for row in range(rows):
            title = "Oats, rolled" if row % 20 == 0 else f"Rye flour no. {pick.randrange(999)}"
            writer.writerow(
                [
                    f"r{row}",
                    '12" tin' if row % 50 == 1 else title,
                    f"{pick.randrange(100_000) / 100:.2f}" if row % 20 != 7 else "",
                    pick.randrange(50) if row % 20 != 13 else "",
                    pick.choice(["NO", "PT", "JP"]),
                    f"2031-04-{row % 28 + 1:02}",
                    "web",
                    f"n{row % 97}" if row % 3 else "",
                ]
            )
            file.write("\n" * (row % 10_000 == 9_999))
    job.write_text(JOB.format(source=source.as_posix(), target=(folder / "job.csv").as_posix()))
    return source, job


def by_hand(source: Path, target: Path) -> None:
    with (
        source.open(newline="", encoding="utf-8") as tsv,
        target.open("w", newline="", encoding="utf-8") as out,
    ):
        writer = csv.DictWriter(out, KEPT, lineterminator="\n")
        writer.writeheader()
        for row in csv.DictReader(tsv, delimiter="\t"):
            writer.writerow(
                {
                    "record_id": row["id"],
                    "title": row["desc"],
                    "amount": float(row["total"]) if row["total"] else None,
                    "quantity": int(row["quantity"]) if row["quantity"] else None,
                    "country": row["country"],
                }
            )


def with_petl(source: Path, target: Path) -> None:
    table = petl.fromtsv(str(source), encoding="utf-8").select(len).rename(RENAMES).cut(*KEPT)
    numbers = {
        "amount": lambda text: text and float(text),
        "quantity": lambda text: text and int(text),
    }
    table.convert(numbers, failonerror=True).tocsv(
        str(target), encoding="utf-8", lineterminator="\n"
    )


def own_integer(text):
    return int(text) if text else None


def with_polars(source: Path, target: Path) -> None:
    frame = polars.scan_csv(source, separator="\t", infer_schema=False).rename(RENAMES).select(KEPT)
    frame = frame.drop_nulls("record_id")
    frame.cast({"amount": polars.Float64, "quantity": polars.Int64}).sink_csv(target)


def as_command(job: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert main(["run", str(job)]) == 0


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source, job = make_job(folder, ROWS)
        peers = {
            peer: folder / f"{peer.__name__}.csv" for peer in (by_hand, with_petl, with_polars)
        }
        ours, command, loop, petl_time, polars_time = best(
            lambda: load(job).run(),
            partial(as_command, job),
            *(partial(peer, source, target) for peer, target in peers.items()),
        )
        output = (folder / "job.csv").read_bytes()
        assert all(target.read_bytes() == output for target in peers.values())
        rate = f"{ROWS / ours:,.0f} rows/s"
        yield Figure("mapping job, speed ÷ a DictReader loop's", loop / ours, "", rate)
        yield Figure("the same by `headrace run`, which counts rows", loop / command)
        yield Figure("mapping job, speed ÷ petl's", petl_time / ours)
        yield Figure("petl, speed ÷ the loop's", loop / petl_time)
        yield Figure("Polars, speed ÷ the loop's", loop / polars_time)

        own = folder / "own.yml"
        own.write_text(job.read_text().replace("to_integer", f"{__name__}:own_integer"))
        quoted, quoted_job = make_job(folder, ROWS, csv.QUOTE_ALL)
        for work, file, data in (
            ("with a user's own function", own, source),
            ("with every cell quoted", quoted_job, quoted),
        ):
            ours, loop = best(lambda f=file: load(f).run(), partial(by_hand, data, peers[by_hand]))
            assert (folder / "job.csv").read_bytes() == output
            yield Figure(f"mapping job {work}, speed ÷ the loop's", loop / ours)

        small, large = (
            peak_memory(f"from headrace.jobs import load; load({str(file)!r}).run()")
            for file in (make_job(folder, ROWS // 10)[1], job)
        )
        detail = f"{large / 1024:.0f} MiB"
        yield Figure("mapping job, memory at ten times the rows", large / small, "<= 1.1", detail)
