"""What 0.1.0's sinks wrote reads back whole. `released/samples.py` says how it was made."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from headrace.io import read_csv, read_jsonl, read_lines, read_sql, write_sql
from tests.released.samples import BLOBS, LINES, NOTES, SACKS, YEARS, Sack

FOLDER = Path(__file__).parent / "released" / "0.1.0"


def rows(source):
    return (source >> list).run()


@pytest.fixture
def database(tmp_path):
    return Path(shutil.copy(FOLDER / "mill.sqlite", tmp_path))


@pytest.mark.parametrize(
    ("read", "name", "options"),
    [
        (read_csv, "sacks.csv", {}),
        (read_csv, "sacks.tsv", {}),
        (read_csv, "sacks.csv.gz", {}),
        (read_csv, "semicolons.csv", {}),
        (read_csv, "spreadsheet.csv", {}),
        (read_csv, "utf-16.csv", {"encoding": "utf-16"}),
        (read_jsonl, "sacks.jsonl", {}),
        (read_jsonl, "sacks.jsonl.gz", {}),
    ],
)
def test_records_keep_every_digit_and_offset(read, name, options):
    assert repr(rows(read(FOLDER / name, into=Sack, **options))) == repr(SACKS)
    assert [row["note"] for row in rows(read(FOLDER / name, **options))] == NOTES


@pytest.mark.parametrize("name", ["lines.txt", "lines.txt.gz"])
def test_lines(name):
    assert rows(read_lines(FOLDER / name)) == LINES


def test_a_header_with_no_rows():
    assert rows(read_csv(FOLDER / "no-rows.csv", into=Sack)) == []


def test_one_column_keeps_its_empty_cell():
    assert rows(read_csv(FOLDER / "one-column.csv")) == [{"note": note} for note in NOTES]


def test_a_header_of_years():
    assert rows(read_csv(FOLDER / "years.csv")) == YEARS


def test_rejects():
    [row] = rows(read_jsonl(FOLDER / "rejects.jsonl"))
    assert (row["item"], row["position"], row["step"]) == ("x", 1, "int")


def test_tables(database):
    sacks = rows(read_sql(database, "sacks", into=Sack))
    assert sacks == SACKS
    assert [sack.sold.utcoffset() for sack in sacks] == [sack.sold.utcoffset() for sack in SACKS]
    assert rows(read_sql(database, "blobs")) == BLOBS


@pytest.mark.parametrize(("table", "key"), [("sacks", "id"), ("sales", "weighed")])
def test_an_upsert_finds_the_old_rows(database, table, key):
    changed = [replace(sack, note="sold") for sack in SACKS]
    write_sql(database, table, mode="upsert", key=key).run(changed)
    assert rows(read_sql(database, table, into=Sack)) == changed
