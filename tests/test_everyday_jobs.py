"""The examples `paged_api` and `vendors`, run as their docstrings say."""

import ast
import subprocess
import sys
from decimal import Decimal

import openpyxl
import pytest

from headrace.io import Glob, read_excel, read_parquet
from tests.io.helpers import rows
from tests.servers import execute
from tests.support import ROOT


def run(script, folder, *arguments):
    command = [sys.executable, ROOT / "examples" / script, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.stderr, done.returncode) == ("", 0)
    return done.stdout.strip()


@pytest.mark.parametrize("name", ["paged_api/upsert.py", "vendors/consolidate.py"])
def test_each_is_short(name):
    _, *statements = ast.parse((ROOT / "examples" / name).read_text()).body
    work = [s for s in statements if not isinstance(s, ast.Import | ast.ImportFrom | ast.ClassDef)]
    assert sum(each.end_lineno - each.lineno + 1 for each in work) <= 15


def test_an_unreliable_api_is_upserted_on_two_days(tmp_path, database, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    command = [sys.executable, ROOT / "examples/paged_api/server.py"]
    with subprocess.Popen(command, stdout=-1, stderr=-1, text=True) as server:
        try:
            days = server.stdout.readline().split()
            printed = [run("paged_api/upsert.py", tmp_path, day, database) for day in days]
        finally:
            server.terminate()
        log = server.stderr.read()
    assert (printed, '" 429' in log, '" 500' in log) == (["5 rows", "6 rows"], True, True)
    assert execute(database, "SELECT id, credit, tier FROM customers ORDER BY id") == [
        *((n, 100, None) for n in (1, 2, 3)),
        *((n, 100.5, "gold") for n in (4, 5, 6, 7)),
    ]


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
