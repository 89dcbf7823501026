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


def make_job(folder: Path, rows: int) -> tuple[Path, Path]:
    """The data and the job file. One title in twenty has a comma, and so needs quotes."""
    source, job = folder / f"{rows}.tsv", folder / f"{rows}.yml"
    pick = random.Random(0)
    with source.open("w", encoding="utf-8") as file:
        file.write("id\tdesc\ttotal\tquantity\tcountry\tday\tchannel\tnote\n")
        for row in range(rows):
            title = "Oats, rolled" if row % 20 == 0 else f"Rye flour no. {pick.randrange(999)}"
            file.write(
                f"r{row}\t{title}\t{pick.randrange(100_000) / 100:.2f}\t{pick.randrange(50)}\t"
                f"{pick.choice(['NO', 'PT', 'JP'])}\t2031-04-{row % 28 + 1:02}\tweb\tn{row % 97}\n"
            )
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
                    "amount": float(row["total"]),
                    "quantity": int(row["quantity"]),
                    "country": row["country"],
                }
            )


def with_petl(source: Path, target: Path) -> None:
    table = petl.fromtsv(str(source), encoding="utf-8").rename(RENAMES).cut(*KEPT)
    table = table.convert({"amount": float, "quantity": int}, failonerror=True)
    table.tocsv(str(target), encoding="utf-8", lineterminator="\n")


def with_polars(source: Path, target: Path) -> None:
    frame = polars.scan_csv(source, separator="\t", infer_schema=False).rename(RENAMES).select(KEPT)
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
        yield Figure("mapping job, speed ÷ a DictReader loop's", loop / ours, ">= 1.5", rate)
        yield Figure("the same by `headrace run`, which counts rows", loop / command)
        yield Figure("mapping job, speed ÷ petl's", petl_time / ours, "> 1")
        yield Figure("petl, speed ÷ the loop's", loop / petl_time)
        yield Figure("Polars, speed ÷ the loop's", loop / polars_time)

        small, large = (
            peak_memory(f"from headrace.jobs import load; load({str(file)!r}).run()")
            for file in (make_job(folder, ROWS // 10)[1], job)
        )
        detail = f"{large / 1024:.0f} MiB"
        yield Figure("mapping job, memory at ten times the rows", large / small, "<= 1.1", detail)
