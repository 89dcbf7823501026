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
