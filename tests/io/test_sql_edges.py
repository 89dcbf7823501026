"""Keys, automatic ids, triggers and generated columns, where a write could go wrong unseen."""

from datetime import date, datetime, timedelta

import pytest

from headrace.io import DataError, StoreError, read_csv, read_sql, write_sql
from tests.io.helpers import rows
from tests.io.test_sql import table
from tests.io.test_sql_evolve import columns, postgresql, servers, types
from tests.io.test_sql_modes import mariadb, numbered_key
from tests.servers import execute


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path}/a.db"


def test_a_key_matches_by_spelling(database, save):
    sink = write_sql(database, "t", "upsert", "id")
    (read_csv(save("Id,n\n1,a\n")) >> sink).run()
    sink.run([{"ID": "1", "n": "b"}, {"id": "2", "n": "c"}, {"I_D": "2", "n": "d"}])
    assert table(database) == [("1", "b"), ("2", "d")]


@pytest.mark.parametrize("exists", [False, True])
def test_two_spellings_make_one_column(database, exists):
    sink = write_sql(database, "t", evolve=exists)
    if exists:
        execute(database, "CREATE TABLE t (id INTEGER)")
    sink.run([{"id": 1, "Unit Price": 1, "Qty": 1}, {"id": 2, "unit_price": 2.5, "qty": 2}])
    assert list(columns(database)) == ["id", "Unit Price", "Qty"]
    assert table(database) == [(1, 1, 1), (2, 2.5, 2)]


@pytest.mark.parametrize("source", ["t", "SELECT * FROM t"])
@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        ("DATETIME", ["2020-01-01T01:02:03", "2020-01-02", "2020-01-03 01:02:03.500"]),
        ("DATETIME", ["2020-01-01 01:02:03.000000"]),
        ("DATETIME", ["2020-01-01 01:02:03Z"]),
        ("DATE", ["2020-01-01 00:00:00", "2020-01-02"]),
    ],
)
def test_a_time_in_sqlite_keeps_its_spelling(sqlite, source, kind, texts):
    held = [(text, n) for n, text in enumerate(texts)]
    execute(sqlite, *(f"CREATE TABLE {t} (at {kind} PRIMARY KEY, n INT)" for t in "tu"))
    execute(sqlite, *(f"INSERT INTO t VALUES {row}" for row in held))
    (read_sql(sqlite, source) >> write_sql(sqlite, "t", "upsert", "at")).run()
    (read_sql(sqlite, "t") >> write_sql(sqlite, "u")).run()
    assert table(sqlite) == table(sqlite, "u") == held


def test_an_upsert_finds_our_spelling_of_a_time_from_another(sqlite):
    execute(sqlite, *(f"CREATE TABLE {t} (at DATETIME PRIMARY KEY, n INT)" for t in "tu"))
    execute(sqlite, "INSERT INTO t VALUES ('2020-01-01 01:02:03', 0)")
    execute(sqlite, "INSERT INTO u VALUES ('2020-01-01T01:02:03', 2)")
    sink = write_sql(sqlite, "t", "upsert", "at")
    sink.run([{"at": "2020-01-01T01:02:03", "n": 1}])
    (read_sql(sqlite, "u") >> sink).run()
    [row] = rows(read_sql(sqlite, "u"))
    assert row["at"] == datetime(2020, 1, 1, 1, 2, 3)
    sink.run([{"at": row["at"] + timedelta(1), "n": 3}])
    assert table(sqlite) == [("2020-01-01 01:02:03", 2), ("2020-01-02 01:02:03", 3)]
