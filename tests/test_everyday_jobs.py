"""The examples `paged_api` and `vendors`, run as their docstrings say."""

import ast
import json
import subprocess
import sys
from decimal import Decimal

import openpyxl
import pytest

from headrace.io import Glob, read_excel, read_parquet, read_sql
from tests.io.helpers import rows
from tests.support import ROOT


def run(script, folder, *arguments):
    command = [sys.executable, ROOT / "examples" / script, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.stderr, done.returncode) == ("", 0)
    return done.stdout.strip()


@pytest.mark.parametrize(
    ("name", "most"), [("paged_api/load.py", 20), ("vendors/consolidate.py", 15)]
)
def test_each_is_short(name, most):
    _, *statements = ast.parse((ROOT / "examples" / name).read_text()).body
    work = [s for s in statements if not isinstance(s, ast.Import | ast.ImportFrom | ast.ClassDef)]
    assert sum(each.end_lineno - each.lineno + 1 for each in work) <= most


def test_a_table_equals_its_api_every_night(tmp_path, database, monkeypatch):
    def next_day():
        print(file=server.stdin, flush=True)
        return json.loads(server.stdout.readline())

    def table():
        found = rows(read_sql(database, "SELECT * FROM orders ORDER BY id"))
        return [{key: value for key, value in row.items() if value is not None} for row in found]

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("SECRET", "millrace")
    command = [sys.executable, ROOT / "examples/paged_api/server.py"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1, text=True) as server:
        api = server.stdout.readline().strip()
        for _ in range(5):
            source = next_day()
            run("paged_api/load.py", tmp_path, api, database)
            assert table() == source
        source = next_day()
        run("paged_api/load.py", tmp_path, api, database)
        assert len(table()) == len(source) + 1
        run("paged_api/backfill.py", tmp_path, api, database, "2024-03")
        assert table() == source
        _, log = server.communicate()
    assert '" 429' in log
    assert log.count("POST /token") > 7  # One ran out in the middle of a night.


def test_vendors_files_and_their_fixed_rejects_are_loaded(tmp_path):
    run("vendors/samples.py", tmp_path)
    assert run("vendors/consolidate.py", tmp_path) == "{'2031-01': 2, '2031-02': 1} 3"
    for name, old, new in (("csv.csv", b"02-30", b"02-28"), ("json.csv", b",-3.0,", b",3.0,")):
        fixed = (tmp_path / "rejects" / name).read_bytes().replace(old, new)
        (tmp_path / "in" / name).write_bytes(fixed)
    book = openpyxl.load_workbook(tmp_path / "rejects/excel.xlsx")
    book.active["D2"] = 9.99
    book.save(tmp_path / "in/fixed.xlsx")
    assert run("vendors/consolidate.py", tmp_path) == "{'2031-02': 2, '2031-03': 1, '2031-01': 3} 6"
    amounts = [row["amount"] for row in rows(read_parquet(Glob(tmp_path / "out/*.parquet")))]
    assert sum(amounts) == Decimal("265.84")
    report = rows(read_excel(tmp_path / "out/report.xlsx"))
    assert [row["name"][0] + row["number"] for row in report] == [
        "W1",
        "N1",
        "S2",
        "S1",
        "N2",
        "W2",
    ]
