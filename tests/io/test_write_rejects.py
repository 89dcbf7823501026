import csv
import io
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import NamedTuple

import openpyxl
import pytest

from headrace import Node, Rejected, TooManyRejects, WiringError, each, fork
from headrace.io import DataError, read_csv, read_excel, write_excel, write_rejects, write_sql
from tests.io.helpers import failure, rows


@dataclass
class Line:
    line: str
    on_hand: int


@pytest.fixture(params=[("csv", read_csv), ("xlsx", read_excel)], ids=["csv", "xlsx"])
def kind(request, tmp_path):
    return tmp_path / f"rejects.{request.param[0]}", request.param[1]


def correct(path, changes):
    """As a person would: replace the cells that hold some texts."""
    if path.suffix == ".csv":
        data = path.read_bytes()
        for old, new in changes.items():
            data = data.replace(f",{old},".encode(), f",{new},".encode())
        path.write_bytes(data)
        return
    book = openpyxl.load_workbook(path)
    for cell in (cell for row in book.active for cell in row if cell.value in changes):
        cell.value = changes[cell.value]
    book.save(path)


def test_rejects_of_several_files_are_fixed_and_fed_back(kind, save):
    path, read = kind
    a = save("Line,On hand\nTea,1\n=Rye,some\n", "a.csv")
    b = save("on_hand;line;note\nmany;'+Oats;late\n", "b.csv")
    assert len(rows(read_csv([a, b], Line, rejects=write_rejects(path)))) == 1
    first, second = rows(read(path))
    assert list(first) == ["Line", "On hand", "note", "_file", "_line", "_errors"]
    assert (second["_file"], int(second["_line"])) == (str(b), 2)
    assert second["_errors"] == "column 'on_hand': 'many' is not a whole number"
    if path.suffix == ".csv":
        assert "\n'=Rye," in path.read_text("utf-8")
    correct(path, {"some": 2})
    assert rows(read(path, Line, rejects=write_rejects(path))) == [Line("=Rye", 2)]
    correct(path, {"many": 3})
    assert rows(read(path, Line, rejects=write_rejects(path))) == [Line("'+Oats", 3)]
    assert rows(read(path, Line)) == []


def test_a_row_that_did_not_fit_stays_bad_until_someone_has_looked(kind, save):
    path, read = kind
    rows(read_csv(save("line,on_hand\nTea,1\nRye,1,200\n"), Line, rejects=write_rejects(path)))
    assert "empty '_unparsed'" in str(failure(read(path, Line), DataError))
    failure(read(path, Line, rejects=write_rejects(path)), TooManyRejects)
    whole = '["Rye","1","200"]'
    correct(path, {"1": 1200, whole: "", '"' + whole.replace('"', '""') + '"': ""})
    assert rows(read(path, Line)) == [Line("Rye", 1200)]


def test_a_step_can_reject_records_and_values_that_have_no_text(kind):
    path, read = kind
    items = [Line("Tea", 0), Line("Rye", 1), {"line": b"\xff", "day": date(2024, 1, 31)}]
    assert (each(lambda row: 1 // row.on_hand, rejects=write_rejects(path)) >> list).run(items) == [
        1
    ]
    first, second = rows(read(path))
    assert (first["line"], first["_errors"][:17]) == ("Tea", "ZeroDivisionError")
    assert (second["line"], str(second["day"])) == ("b'\\xff'", "2024-01-31")


def test_rejects_can_be_a_sheet_of_the_report(save, tmp_path):
    path = tmp_path / "report.xlsx"
    source = read_csv(
        save("line,on_hand\nTea,1\nRye,x\n"), Line, rejects=write_rejects(path, sheet="Bad")
    )
    (source >> fork(write_excel(path, sheet="Good"), list)).run()
    assert [len(rows(read_excel(path, sheet=name))) for name in ("Good", "Bad")] == [1, 1]


@pytest.mark.parametrize(("suffix", "read"), [("csv", read_csv), ("xlsx", read_excel)])
def test_a_bad_cell_that_nobody_put_right_stays_bad(tmp_path, suffix, read):
    class Named(NamedTuple):
        name: str
        tag: str

    book = openpyxl.Workbook()
    for row in (["name", "tag"], ["Tea", "#1"], ["#N/A", "#2"], ["=A2", "#3"]):
        book.active.append(row)
    book.save(path := tmp_path / "in.xlsx")
    first, second = tmp_path / f"1.{suffix}", tmp_path / f"2.{suffix}"
    assert rows(read_excel(path, Named, rejects=write_rejects(first))) == [("Tea", "#1")]
    assert rows(read(first, Named, rejects=write_rejects(second), max_rejects=1.0)) == []
    assert rows(read(second, Named, rejects=write_rejects(first), max_rejects=1.0)) == []
    assert [row["name"] for row in rows(read(first))] == ["#N/A", "=A2"]


def test_a_fraction_is_never_fed_back_as_thousands(tmp_path):
    @dataclass
    class Amount:
        amount: Decimal

    write_rejects(path := tmp_path / "bad.csv").run(
        [Rejected({"amount": 2.125}, 0, "step", ("no",))]
    )
    assert (read_csv(path, Amount) >> list).run() == [Amount(Decimal("2.125"))]
    with pytest.raises(DataError, match="is not a number"):
        (read_csv(path, Amount, decimal=",", thousands=".") >> list).run()


@pytest.mark.parametrize("around", [lambda flow: flow, Node.atomic])
def test_two_steps_cannot_share_one_open_file(around):
    aside = write_rejects(out := io.BytesIO())
    flow = each(int, rejects=aside) >> each(lambda n: 1 / n, rejects=aside) >> list
    with pytest.raises(WiringError, match="an empty file of its own"):
        around(flow).run("1x0")
    assert out.getvalue().count(b"_errors") <= 1


def test_a_sinks_rejects_name_no_line_of_the_input(tmp_path):
    aside = write_rejects(tmp_path / "bad.csv")
    write_sql(tmp_path / "shop.db", "t", key="id", rejects=aside).run([{"id": 1}] * 2 + [{"id": 2}])
    (row,) = csv.DictReader((tmp_path / "bad.csv").read_text("utf-8-sig").splitlines())
    assert (row["id"], row["_file"], row["_line"]) == ("1", "", "")
