"""Text, as `read_csv` gives it, into a table that has types."""

from datetime import date, datetime
from decimal import Decimal

import pytest

from headrace.io import DataError, read_csv, read_sql, write_csv, write_sql
from tests.io.helpers import rows
from tests.servers import execute


@pytest.fixture
def typed(database):
    execute(
        database,
        "CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER, unit_price DECIMAL(6, 2), ok BOOLEAN,"
        " x DOUBLE PRECISION, day DATE, at TIMESTAMP NULL, note TEXT, d INTEGER DEFAULT 7)",
    )
    return database


HEADER = "ID,n,Unit Price,ok,x,day,at,note\n"
FILE = f"{HEADER}1,5.0,2.50,No,0.10000000000000001,2024-01-31,2024-01-31T09:30,a\n2,,, ,,,,\n"
ROWS = [
    [1, 5, Decimal("2.5"), False, 0.1, date(2024, 1, 31), datetime(2024, 1, 31, 9, 30), "a", 7],
    [2, None, None, None, None, None, None, "", 7],
]


def values(database):
    return [list(row.values()) for row in rows(read_sql(database, "t"))]


def test_text_becomes_the_columns_type_and_an_empty_cell_null(typed, save):
    (read_csv(save(FILE)) >> write_sql(typed, "t", "replace")).run()
    assert values(typed) == ROWS
    assert execute(typed, "SELECT id FROM t WHERE ok = false AND at = '2024-01-31 09:30:00'") == [
        (1,)
    ]


def test_a_table_comes_back_from_its_export(typed, save, tmp_path):
    (read_csv(save(FILE)) >> write_sql(typed, "t")).run()
    (read_sql(typed, "t") >> write_csv(tmp_path / "t.csv")).run()
    (read_csv(tmp_path / "t.csv") >> write_sql(typed, "t", "replace")).run()
    assert values(typed) == ROWS


def test_bad_text_is_refused_with_its_row(typed):
    for column, text, words in [
        ("day", "01/02/2024", "not an ISO date"),
        ("at", "01/02/2024 10:00", "not an ISO date"),
        ("day", "2024-01-31 10:00", "has a time"),
        ("at", "2024-01-31 10:00:00.0000001", "finer"),
        ("unit_price", "n/a", "not a number"),
        ("unit_price", "1,5", "not a number"),
        ("x", "NaN", "not a number"),
        ("n", "1.000", "thousands"),
        ("ok", "maybe", "not true or false"),
        ("id", "", "the key is missing"),
    ]:
        with pytest.raises(DataError, match=f"row 2: column '{column}': .*{words}"):
            write_sql(typed, "t", "upsert", "id").run([{"id": "1"}, {"id": "2", column: text}])
    assert values(typed) == []


def test_numbers_from_another_database_fit(typed):
    write_sql(typed, "t").run([{"id": 1, "ok": 1, "unit_price": 0.1 + 0.2, "n": 2.0}])
    assert execute(typed, "SELECT n FROM t WHERE ok AND ROUND(unit_price, 2) = 0.3") == [(2,)]


def test_a_sqlite_column_of_no_known_type_takes_any_text(tmp_path):
    database = f"sqlite:///{tmp_path}/a.db"
    execute(database, "CREATE TABLE t (a UUID, b STRING, c)")
    write_sql(database, "t").run([{"a": "x", "b": "y", "c": ""}])
    assert values(database) == [["x", "y", ""]]


def test_a_name_that_fits_two_columns_is_refused(database):
    execute(database, "CREATE TABLE t (a_b INTEGER, ab INTEGER)")
    with pytest.raises(DataError, match="no column for 'A B'"):
        write_sql(database, "t").run([{"A B": 1}])
