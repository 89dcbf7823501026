"""Queries as people write them, slow and hasty readers, and what a sink holds while it waits."""

import os
import time

import pytest

from headrace import batch, each, take
from headrace.io import DataError, read_sql, write_sql
from headrace.io.sql.write.pending_rows import PendingRows
from tests.io.helpers import rows
from tests.io.test_sql import table
from tests.servers import execute, real

mariadb = pytest.mark.parametrize("database", real("mariadb"), indirect=True)
servers = pytest.mark.parametrize("database", real("postgresql", "mariadb"), indirect=True)


def test_an_empty_list_serves_in(database):
    write_sql(database, "t").run([{"s": "a"}])
    for test, found in [("IN", []), ("not in", [{"s": "a"}])]:
        assert rows(read_sql(database, f"SELECT * FROM t WHERE s {test} :x", {"x": []})) == found


def test_each_database_has_its_own_quotes_and_comments(database):
    forms = {
        "s": ["'it''s :b' AS a, 1 AS [don't]"],
        "p": ["$$it's :b$$ AS a", "$q$it's :b$q$ AS a", r"E'it\'s :b' AS a"],
        "m": [r"'it\'s :b' AS a", "# don't\n \"it's :b\" AS a"],
    }
    execute(database, "SELECT 1")  # which makes a SQLite file
    for form in forms[database[0]]:
        [row] = rows(read_sql(database, f"SELECT {form}, :x AS b, 'z' AS c", {"x": 1}))
        assert (row["a"], row["b"]) == ("it's :b", 1)


@servers
def test_an_early_stop_does_not_read_the_rest(database):
    endless = {
        "p": "SELECT generate_series(1, 1e15) AS n",
        "m": "SELECT seq AS n FROM seq_1_to_1000000000000000",
    }
    first = read_sql(database, endless[database[0]]) >> take(1) >> list
    assert first.with_timeout(30).run() == [{"n": 1}]


@mariadb
def test_the_server_waits_for_a_slow_reader(database):
    impatient = f"{database}?init_command=SET+net_write_timeout%3D1"
    source = read_sql(impatient, "SELECT seq, REPEAT('x', 10000) FROM seq_1_to_5000")
    assert len(rows(source >> each(lambda row: row["seq"] == 1 and time.sleep(2.5)))) == 5000


@servers
def test_a_result_longer_than_one_fetch_comes_whole(database):
    write_sql(database, "t").run({"n": n} for n in range(4000))
    assert [row["n"] for row in rows(read_sql(database, "t"))] == list(range(4000))


@mariadb
def test_a_row_too_large_for_the_server_is_a_bad_row(database):
    [(packet,)] = execute(database, "SELECT @@max_allowed_packet")
    with pytest.raises(DataError, match=r"row 2: .*max_allowed_packet"):
        write_sql(database, "t").run([{"s": "a"}, {"s": "x" * packet}])


@pytest.mark.parametrize("wrap", [str, str.encode, lambda text: {"a": [text]}])
@pytest.mark.parametrize("first", [None, "small"])
def test_large_rows_make_small_batches(wrap, first):
    spool = PendingRows(None, None, "t", keeps_bad_rows=False)
    spool.fill([{"v": first and wrap(first)}] * 10 + [{"v": wrap("x" * 1_100_000)}] * 6)
    assert [each.rows for each in spool.batches()] == [12, 2, 2]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs a list of descriptors")
def test_many_sinks_in_a_scope_hold_few_descriptors(tmp_path):
    database, held = f"sqlite:///{tmp_path}/a.db", []

    def row(n):
        held.append(len(os.listdir("/proc/self/fd")))
        return {"n": n}

    (each(row) >> batch(1) >> each(write_sql(database, "t")) >> list).atomic().run(range(200))
    assert max(held) - held[0] < 5
    assert len(table(database)) == 200
