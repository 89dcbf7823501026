import io
import re
import subprocess
import zipfile
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.chart import BarChart

from headrace import fork, split_by
from headrace.io import DataError, read_csv, read_excel, write_csv, write_excel
from tests.io.helpers import failure, quick, rows

TABLE = [["Item", "On hand"], ["Tea", 12], ["Rye", 0]]
TEXTS = ["=1+1", "+1", "007", "http://a.example", " a ", "_x000D_", "<r>a</r>", "a\nb", "é😀"]


@dataclass
class Stock:
    item: str
    on_hand: int | None


STOCK = [Stock("Tea", 12), Stock("Rye", 0)]


def book(table, change=lambda sheet: None):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    for row in table:
        workbook.active.append(row)
    change(workbook.active)
    workbook.save(file)
    return file


def edited(file, old, new, part="xl/worksheets/sheet1.xml"):
    result = io.BytesIO()
    with zipfile.ZipFile(file) as before, zipfile.ZipFile(result, "w", 8) as after:
        assert re.search(old, before.read(part))
        for name in before.namelist():
            data = before.read(name)
            after.writestr(name, re.sub(old, new, data, count=1) if name == part else data)
    return result


def written(given_rows):
    write_excel(file := io.BytesIO()).run(given_rows)
    return file


def problem(file, into=None, **options):
    return str(failure(read_excel(file, into, **options), DataError))


@quick
@given(
    st.lists(
        st.text(min_size=1)
        | st.sampled_from([*TEXTS, "a\r\nb", "_x005F_", "\0"])
        | st.booleans()
        | st.floats(allow_nan=False, allow_infinity=False)
        | st.integers(1 - 10**15, 10**15 - 1)
        | st.dates(date(1900, 3, 1))
        | st.datetimes(datetime(1900, 3, 1)).map(lambda at: at.replace(microsecond=123000))
        | st.times().map(lambda at: at.replace(microsecond=0))
        | st.integers(0, 10**8).map(lambda seconds: timedelta(seconds=seconds)),
        min_size=1,
        max_size=30,
    )
)
def test_values_survive_with_their_types(values):
    found = rows(read_excel(written({"n": "x", "v": value} for value in values)))
    # Excel has one kind of number, so a whole one is an int.
    values = [int(v) if type(v) is float and v % 1 == 0 and abs(v) < 2**53 else v for v in values]
    assert [(row["v"], type(row["v"])) for row in found] == [(v, type(v)) for v in values]


@pytest.mark.parametrize(
    "value",
    [
        10**15 + 1,
        Decimal("0.1234567890123456789"),
        date(1900, 2, 1),
        datetime(2024, 1, 1, tzinfo=UTC),
        datetime(2024, 1, 1, microsecond=1),
        time(9, tzinfo=UTC),
    ],
)
def test_what_excel_would_change_is_text_that_reads_back(value):
    @dataclass
    class Row:
        v: type(value)

    file = written([Row(value)])
    assert type(openpyxl.load_workbook(file).active["A2"].value) is str
    assert rows(read_excel(file, Row)) == [Row(value)]


def test_text_stays_text_and_decimals_show_their_places():
    sheet = openpyxl.load_workbook(written({"=a": t, "b": Decimal("1.10")} for t in TEXTS)).active
    assert {(cell.data_type, cell.hyperlink) for cell in sheet["A"]} == {("s", None)}
    assert (sheet["B2"].value, sheet["B2"].number_format) == (1.1, "0.00")


@pytest.mark.parametrize(
    "value", ["x" * 32768, "😀" * 16384, float("nan"), "\ud800", "_x0041_x0042_"], ids=range(5)
)
def test_what_no_cell_can_hold_is_refused(value):
    with pytest.raises(DataError, match="row 1: column 'v'"):
        written([{"v": value}])


def test_a_sheet_has_a_last_row(monkeypatch):
    monkeypatch.setattr("headrace.io.formats.excel.writing.MOST_ROWS", 3)
    assert rows(read_excel(written(STOCK), Stock)) == STOCK
    with pytest.raises(DataError, match="at most 2 rows"):
        written([*STOCK, *STOCK[:1]])


def test_sheets_of_one_scope_make_one_workbook(tmp_path):
    path = tmp_path / "a.xlsx"
    one, two = (write_excel(path, sheet=name) for name in ("One", "Two"))
    fork(two, one).run(STOCK)
    assert "say which sheet= to read; the workbook has 'One', 'Two'" in problem(path)
    assert "there is no sheet 'Six'" in problem(path, sheet="Six")
    assert [rows(read_excel(path, Stock, sheet=s)) for s in ("two ", 0, -1)] == [STOCK] * 3
    with pytest.raises(DataError, match="would lose its sheet 'Two'"):
        one.run(STOCK[:1])
    with pytest.raises(ValueError, match="two sinks write"):
        fork(one, two, write_excel(path, sheet="ONE")).run(STOCK[:1])
    assert rows(read_excel(path, Stock, sheet="One")) == STOCK
    split_by(lambda s: s.item, lambda k: write_excel(path, sheet=k, drop_other_sheets=True)).run(
        STOCK
    )
    assert openpyxl.load_workbook(path).sheetnames == ["Tea", "Rye"]
    assert [each.name for each in tmp_path.iterdir()] == ["a.xlsx"]
    with pytest.raises(ValueError, match="a sheet's name"):
        write_excel(path, sheet="2024/01")


@pytest.mark.parametrize(
    "file",
    [
        book([[], [None, *TABLE[0]], [None, *TABLE[1]], [" "], [], [None, *TABLE[2]], [""]]),
        book(
            [
                [" on_hand ", "note", "note", "ITEM"],
                ["12", "#N/A", 1, "Tea", "x"],
                [0.0, 1, 1, "Rye"],
            ]
        ),
        edited(book(TABLE), rb'dimension ref="\w+:\w+"', b'dimension ref="A1:A1"'),
        edited(book(TABLE), rb'<c r="B2"', b"<c"),
    ],
    ids=["blank rows and columns", "other columns", "wrong dimension", "no address"],
)
def test_sheets_as_people_and_programs_save_them(file):
    assert rows(read_excel(file, Stock)) == STOCK


def test_blank_rows_are_counted():
    trace = (read_excel(book([*TABLE[:2], [], [" "], TABLE[2]])) >> list).trace()
    assert trace["read_excel"].skipped == {"blank": 2}


@pytest.mark.parametrize("into", [None, Stock])
def test_an_unclear_header_names_its_option(into):
    clean = rows(read_excel(book(TABLE), into))
    for title in (lambda sheet: None, lambda sheet: sheet.merge_cells("A1:B1")):
        titled = book([["Stock"], [], *TABLE], title)
        assert "skip_rows=2" in problem(titled, into)
        assert rows(read_excel(titled, into, skip_rows=2)) == clean
    assert "skip_rows=2" in problem(book([["Stock"], ["As of today"], *TABLE]), into)
    assert "where the table begins" in problem(book([[None, 1]]), into, header=TABLE[0])
    assert "header=False" in problem(book(TABLE[1:]), into)
    assert rows(read_excel(book(TABLE[1:]), into, header=TABLE[0])) == clean
    twice = book([["item", "item", None], ["a", 1, 2]])
    assert "unique_names=True" in problem(twice, into)
    assert rows(read_excel(twice, unique_names=True)) == [{"item": "a", "item_2": 1, "column_3": 2}]


def test_a_value_under_no_name_is_not_dropped():
    assert "row 4: cell D4 holds 'x'" in problem(book([*TABLE, ["Oats", 1, None, "x"]]))


def test_numbers_as_text_and_text_as_numbers():
    def as_postcode(sheet):
        sheet["A3"].number_format = "00000"

    file = book([TABLE[0], [1042, "1.200"], [123, "-"], [None, None, "x"]], as_postcode)
    found = rows(read_excel(file, Stock, thousands=".", decimal=",", missing=["-"]))
    assert found == [Stock("1042", 1200), Stock("00123", None), Stock("", None)]


def test_dates_of_1904():
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"date_1904": True, "default_date_format": "d/m/yy"}) as made:
        made.add_worksheet().write_column(0, 0, ["day", date(2024, 1, 31)])
    assert rows(read_excel(file)) == [{"day": date(2024, 1, 31)}]


def test_errors_and_formulas_without_values_are_bad_cells():
    bad, file = [], book([TABLE[0], ["#N/A", "#DIV/0!"], ["Oats", "=1+1"], *TABLE[1:]])
    assert rows(read_excel(file, Stock, rejects=bad.extend)) == STOCK
    assert [str(error) for each in bad for error in each.errors] == [
        "<BytesIO>, sheet Sheet, row 2: cell A2 holds the error #N/A; mend it, or pass "
        "missing=['#N/A']",
        "<BytesIO>, sheet Sheet, row 2: cell B2 holds the error #DIV/0!; mend it, or pass "
        "missing=['#DIV/0!']",
        "<BytesIO>, sheet Sheet, row 3: cell B3 holds a formula with no saved value; open and save "
        "the workbook",
    ]
    assert bad[1].item == {"Item": "Oats", "On hand": "=1+1"}
    with xlsxwriter.Workbook(file := io.BytesIO()) as made:  # which saves 0 for every formula
        made.add_worksheet().write_column(0, 0, ["sum", "=1+1"])
    assert "A2 holds a formula with no saved value" in problem(file)


def test_a_merged_value_is_repeated_only_if_asked():
    file = book([*TABLE, [None, 5], ["Oats", 1]], lambda sheet: sheet.merge_cells("A3:A4"))
    assert "row 4: cell A4 is merged with A3; " in problem(file, Stock)
    found = rows(read_excel(file, Stock, fill_merged=True))
    assert found == [*STOCK, Stock("Rye", 5), Stock("Oats", 1)]


def test_hostile_and_foreign_files_are_refused():
    assert "zip bomb" in problem(edited(book(TABLE), b"<row", b" " * 20 * 2**20 + b"<row"))
    assert "max_size=" in problem(book(TABLE), max_size=10_000)
    assert "DTD" in problem(edited(book(TABLE), b"<worksheet", b"<!DOCTYPE a []><worksheet"))
    assert "damaged" in problem(edited(book(TABLE), b"</sheetData>.*", b""))
    assert "row 9999999 follows" in problem(edited(book(TABLE), b'row r="3"', b'row r="9999999"'))
    assert ".xls workbook" in problem(io.BytesIO(b"\xd0\xcf\x11\xe0" + bytes(999)))
    with pytest.raises(ValueError, match="open it with 'rb'"):
        read_excel(io.StringIO())


@pytest.mark.services
def test_libreoffice_reads_ours_and_we_read_its(tmp_path):
    def convert(kind, *names):
        profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
        command = [
            "soffice",
            profile,
            "--headless",
            "--convert-to",
            kind,
        ]
        subprocess.run([*command, "--outdir", "out", *names], cwd=tmp_path, check=True)

    values = [*TEXTS, 12, 0.1, True, date(2024, 1, 31), datetime(2024, 1, 31, 9, 30), time(9, 30)]
    ours = [{"n": "x", "v": value} for value in values]
    write_excel(tmp_path / "ours.xlsx").run(ours)
    formulas = [TABLE[0], ['="T"&"ea"', "=3*4"], ["Oats", "=1/0"], ["Rye", "=1-1"], ['=""', '=""']]
    (tmp_path / "formulas.xlsx").write_bytes(book(formulas).getvalue())
    write_csv(tmp_path / "plain.csv").run(STOCK)
    convert("xlsx:Calc MS Excel 2007 XML", "ours.xlsx", "formulas.xlsx", "plain.csv")
    convert("csv:Text - txt - csv (StarCalc):44,34,76", "ours.xlsx")
    out, bad = tmp_path / "out", []
    assert rows(read_excel(out / "ours.xlsx")) == ours
    shown = [*TEXTS, "12", "0.1", "TRUE", "2024-01-31", "2024-01-31 09:30:00", "09:30:00"]
    assert [row["v"] for row in rows(read_csv(out / "ours.csv"))] == shown
    assert rows(read_excel(out / "plain.xlsx", Stock)) == STOCK
    assert rows(read_excel(out / "formulas.xlsx", Stock, rejects=bad.extend)) == STOCK
    assert [each.errors[0].problems for each in bad] == [
        ("cell B3 holds the error #DIV/0!; mend it, or pass missing=['#DIV/0!']",)
    ]


@pytest.mark.parametrize(
    ("code", "number", "shown"),
    [(r"00000\-0000", 21340001, "02134-0001"), ("000-00", 1234567, "12345-67"), ("000", 7, "007")],
)
def test_a_code_in_groups_keeps_its_zeros(tmp_path, code, number, shown):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"] = "zip", number
    book.active["A2"].number_format = code
    book.save(path := tmp_path / "a.xlsx")
    assert rows(read_excel(path)) == [{"zip": shown}]


def test_a_sheet_that_is_a_chart_is_not_lost(tmp_path):
    book = openpyxl.Workbook()
    book.create_chartsheet("Trend").add_chart(BarChart())
    book.save(path := tmp_path / "a.xlsx")
    with pytest.raises(DataError, match="would lose its sheet 'Trend'"):
        write_excel(path, sheet="Sheet").run([{"a": 1}])


def repacked(file, rename=lambda name: name, change=lambda data: data):
    result = io.BytesIO()
    with zipfile.ZipFile(file) as before, zipfile.ZipFile(result, "w") as after:
        for name in before.namelist():
            after.writestr(rename(name), change(before.read(name)))
    return result


def as_strict(data):
    usual, strict = b"schemas.openxmlformats.org/", b"purl.oclc.org/ooxml/"
    return re.sub(usual + rb"(spreadsheetml|officeDocument)/2006", strict + rb"\1", data)


@pytest.mark.parametrize(
    "how",
    [
        {"change": as_strict},
        {"rename": lambda name: name.replace("/", "\\")},
        {"rename": str.upper},
        {
            "rename": lambda name: name.replace("styles.xml", "my looks.xml"),
            "change": lambda data: data.replace(b"styles.xml", b"my%20looks.xml"),
        },
    ],
    ids=["strict", "backslashes", "capitals", "styles elsewhere"],
)
def test_parts_are_found_by_their_relationships(how):
    file = repacked(book([["item", "day"], ["Rye", date(2024, 5, 1)]]), **how)
    assert rows(read_excel(file)) == [{"item": "Rye", "day": date(2024, 5, 1)}]


@pytest.mark.parametrize(("stored", "shown"), [(b"1042.0", "1042"), (b"5.5512E9", "5551200000")])
def test_a_whole_number_has_no_fraction_however_it_is_stored(stored, shown):
    file = edited(book([TABLE[0], [987654, 1]]), b"987654", stored)
    assert rows(read_excel(file, Stock)) == [Stock(shown, 1)]


def test_the_declared_total_of_a_table_is_skipped_and_counted():
    columns = [
        {"header": "Item", "total_string": "Total"},
        {"header": "On hand", "total_function": "sum", "total_value": 12},
    ]
    with xlsxwriter.Workbook(file := io.BytesIO()) as made:
        table = {"data": TABLE[1:], "total_row": True, "columns": columns}
        made.add_worksheet().add_table("B2:C5", table)
    trace = (read_excel(file, Stock) >> list).trace()
    assert trace.result.value == STOCK
    assert trace.steps[1].skipped == {"blank": 1, "total": 1}


LATE_NOTE = [*TABLE, *[["Oats", 1]] * 30, ["Hay", 2, "damp"]]


@pytest.mark.parametrize(
    ("table", "option", "value", "last"),
    [
        ([*TABLE, ["Hay", "#N/A"]], "missing", ["#N/A"], ["Hay", None]),
        (LATE_NOTE, "unique_names", True, ["Hay", 2, "damp"]),
        ([[None, "item", "kg"], [0, "Rye", 1]], "unique_names", True, [0, "Rye", 1]),  # pandas'
        ([["Harvest"], ["farm", 2021, 2022], ["north", 1, 2]], "skip_rows", 1, ["north", 1, 2]),
        (LATE_NOTE[1:], "header", False, ["Hay", 2, "damp"]),
    ],
)
def test_a_refusal_names_the_option_that_then_reads_the_sheet(table, option, value, last):
    assert f"{option}={value!r}" in problem(book(table))
    assert list(rows(read_excel(book(table), **{option: value}))[-1].values()) == last


def test_a_number_where_a_date_belongs_says_what_to_change():
    @dataclass
    class Delivery:
        day: date

    assert "45365 is a number, not a date; in a workbook, format the cell as a date" in problem(
        book([["day"], [45365]]), Delivery
    )
