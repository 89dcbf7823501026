"""`write_sql(evolve=True)`, and the types that a copy gives a new table."""

import asyncio
import threading
from datetime import date, datetime
from decimal import Decimal

import pytest
import sqlalchemy

from headrace import StepTimeout, fork, parallel
from headrace.io import DataError, StoreError, read_csv, read_sql, write_sql
from tests.io.helpers import rows
from tests.io.test_sql import table
from tests.servers import execute, real

postgresql = pytest.mark.parametrize("database", real("postgresql"), indirect=True)
servers = pytest.mark.parametrize("database", real("postgresql", "mariadb"), indirect=True)


@pytest.fixture
def stock(database):
    write_sql(database, "t", key="id").run([{"id": 1, "n": 100}])
    return database


def columns(database, name="t"):
    engine = sqlalchemy.create_engine(database, poolclass=sqlalchemy.NullPool)
    return {column["name"]: column for column in sqlalchemy.inspect(engine).get_columns(name)}


def types(database, name="t"):
    return [repr(column["type"]) for column in columns(database, name).values()]


@pytest.mark.parametrize("mode", ["append", "upsert", "replace"])
def test_a_column_is_added_and_another_widened(stock, mode):
    new = {"id": 2, "n": 100.1, "day": date(2024, 1, 31)}
    with pytest.raises(DataError, match=r"no column for 'day'.*evolve=True"):
        write_sql(stock, "t", mode, "id").run([new])
    asyncio.run(write_sql(stock, "t", mode, "id", evolve=True).run_async([new]))
    old = [] if mode == "replace" else [{"id": 1, "n": 100, "day": None}]
    assert rows(read_sql(stock, "t")) == [*old, new]


def test_text_widens_a_column_but_a_bad_cell_does_not(stock, save):
    bad, before = [], types(stock)
    sink = write_sql(stock, "t", evolve=True, rejects=bad.extend)
    (read_csv(save("id,N\n2,n/a\n3,7\n")) >> sink).run()
    assert types(stock) == before
    source = read_csv(save("id,N\n4,n/a\n5,100.5\n6,\n"))
    with pytest.raises(DataError, match=r"row 1: column 'n'.*evolve=True would widen 'n'"):
        write_sql(stock, "t").run([{"id": 5, "n": "100.5"}])
    assert (source >> sink).run().rows == 2
    assert table(stock) == [(1, 100), (3, 7), (5, 100.5), (6, None)]
    assert [row.item["id"] for row in bad] == ["2", "4"]
    assert "evolve" not in str(write_sql(stock, "t").safe_run([{"id": 7, "n": "x"}]).error)


def test_a_number_that_a_float_would_round_is_kept(stock):
    write_sql(stock, "t").run([{"id": 2, "n": 2**53 + 1}])
    write_sql(stock, "t", evolve=True).run([{"id": 3, "n": 0.5}])
    assert table(stock) == [(1, 100), (2, 2**53 + 1), (3, 0.5)]


def test_a_column_waits_for_its_first_value(stock):
    sink = write_sql(stock, "t", "upsert", "id", evolve=True)
    sink.run([{"id": 1, "refund": None}])
    assert list(columns(stock)) == ["id", "n"]
    sink.run([{"id": 2, "refund": 9}, {"id": 3, "refund": 10}])
    for refund in None, 9, 10:
        write_sql(stock, "new", evolve=True).run([{"id": 1, "refund": refund}])
    for name in "t", "new":
        assert execute(stock, f"SELECT max(refund) FROM {name}") == [(10,)]
    assert write_sql(stock, "t", evolve=True).run([{"id": 4, "a": None}]).rows == 1
    assert write_sql(stock, "lone", evolve=True).run([{"a": None}]).rows == 1


@servers
@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("SMALLINT", -5, 2**40),
        ("INTEGER", 5, 2**70),
        ("DECIMAL(4, 2)", Decimal("1.25"), Decimal("123.125")),
        ("VARCHAR(3)", "a%'", "x" * 300),
        ("{moment}(0)", datetime(2024, 1, 31), datetime(2024, 1, 31, 0, 0, 0, 5)),
    ],
)
def test_a_widened_column_keeps_its_values_and_its_rules(database, kind, old, new):
    kind = kind.format(moment="TIMESTAMP" if database[0] == "p" else "DATETIME")
    default = str(old).replace("'", "''").replace("%", "%%")
    definition = f"v {kind} NOT NULL DEFAULT '{default}' CHECK (id <> 9 OR v IS NULL)"
    execute(database, f"CREATE TABLE t (id INT, {definition})", "INSERT INTO t (id) VALUES (1)")
    with pytest.raises(DataError, match="evolve=True would widen 'v'"):
        write_sql(database, "t").run([{"id": 2, "v": new}])
    write_sql(database, "t", evolve=True).run([{"id": 2, "v": new}, {"id": 3}])
    assert table(database) == [(1, old), (2, new), (3, old)]
    for row in {"id": 4, "v": None}, {"id": 9}:
        with pytest.raises(DataError):
            write_sql(database, "t", evolve=True).run([row])


@servers
def test_a_widened_key_keeps_its_collation(database):
    collation = '"POSIX"' if database[0] == "p" else "utf8mb4_bin"
    execute(database, f"CREATE TABLE t (k VARCHAR(1) COLLATE {collation} PRIMARY KEY)")
    write_sql(database, "t", "upsert", "k", evolve=True).run([{"k": "ab"}, {"k": "AB"}])
    assert columns(database)["k"]["type"].collation == collation.strip('"')
    assert table(database) == [("AB",), ("ab",)]


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_a_failed_write_loses_nothing_and_adds_no_column(stock, mode):
    before = types(stock)
    write_sql(stock, "a").run([{"id": 0}])
    sinks = fork(*(write_sql(stock, name, mode, evolve=True) for name in "at"))
    with pytest.raises(DataError, match="table t, row 2"):
        sinks.run([{"id": 2, "n": 0.5, "new": "x"}] * 2)
    assert (table(stock), table(stock, "a")) == ([(1, 100)], [(0,)])
    assert types(stock) == before


@pytest.mark.parametrize("has_good_row", [False, True])
def test_a_row_that_only_the_database_refuses_changes_nothing(stock, has_good_row):
    before, bad = types(stock), []
    given = [{"id": 1, "n": 0.5, "new": "x"}] + [{"id": 2, "n": 3, "kept": "y"}] * has_good_row
    write_sql(stock, "t", evolve=True, rejects=bad.extend, max_rejects=1).run(given)
    assert [each.item["id"] for each in bad] == [1]
    if has_good_row:
        assert table(stock) == [(1, 100, None), (2, 3, "y")]
        execute(stock, "ALTER TABLE t DROP COLUMN kept")
    assert types(stock) == before


def test_a_timeout_and_a_retry_leave_each_row_once(stock):
    released, attempts = threading.Event(), iter([True, False])

    def slow_once(rejected):
        list(rejected)
        if next(attempts):
            released.wait(30)

    sink = write_sql(stock, "t", "upsert", "id", evolve=True, rejects=slow_once)
    given = [{"id": 2, "n": 0.5, "new": "x"}, {"id": None}]
    with pytest.raises(StepTimeout):
        sink.with_timeout(1).run(given)
    released.set()
    sink.with_retry(initial_delay=0.1).run(given)
    assert table(stock) == [(1, 100, None), (2, 0.5, "x")]


def test_runs_at_once_add_a_column_once(stock):
    def adding(n):
        return lambda _: write_sql(stock, "t", evolve=True).run([{"id": n, "new": n}])

    parallel(*map(adding, range(2, 6))).run(None)
    assert table(stock) == [(1, 100, None), *((n, None, n) for n in range(2, 6))]


def test_two_sinks_of_a_scope_evolve_one_table(stock):
    sinks = [write_sql(stock, "t", "upsert", "id", columns=["id", n], evolve=True) for n in "ab"]
    fork(*sinks).run([{"id": 1, "a": 2, "b": "x"}])
    assert rows(read_sql(stock, "t")) == [{"id": 1, "n": 100, "a": 2, "b": "x"}]


@postgresql
def test_a_domain_is_not_widened_nor_a_name_cut(database):
    execute(database, "CREATE DOMAIN d AS int CHECK (VALUE > 0)", "CREATE TABLE t (n d)")
    with pytest.raises(DataError, match="rounded"):
        write_sql(database, "t", evolve=True).run([{"n": 0.5}])
    with pytest.raises(StoreError, match="too long"):
        write_sql(database, "t", evolve=True).run([{"n" * 64: 1}])


def test_a_copy_takes_the_type_of_a_column_with_no_values(database, tmp_path):
    execute(database, "CREATE TABLE a (id INTEGER PRIMARY KEY, refund DECIMAL(10, 2), day DATE)")
    execute(database, "INSERT INTO a (id) VALUES (1)")
    other = f"sqlite:///{tmp_path}/other.db"
    copies = [
        read_sql(database, "a") >> write_sql(url, "b", "upsert", "id") for url in (database, other)
    ]
    for copy in copies:
        copy.run()
    execute(database, "INSERT INTO a VALUES (2, 9.5, '2024-01-31'), (3, 10.5, NULL)")
    for copy, url in zip(copies, (database, other), strict=True):
        copy.run()
        assert execute(url, "SELECT max(refund) FROM b") == [(10.5,)]
        assert rows(read_sql(url, "b")) == rows(read_sql(database, "a"))
    assert database.startswith("sqlite") or types(database, "b") == types(database, "a")


@postgresql
def test_a_copy_of_a_query_takes_only_types_that_every_database_has(database):
    execute(database, "CREATE TYPE mood AS ENUM ('a')", "CREATE DOMAIN d AS numeric(5, 1)")
    query = "SELECT 'a'::mood a, NULL::d b, NULL::int[] c, 1::numeric d, ROW(1, 2)::text e"
    (read_sql(database, query) >> write_sql(database, "t")).run()
    found = (
        "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 't'::regclass"
    )
    expected = ["text", "numeric(5,1)", "integer[]", "numeric", "text"]
    assert execute(database, f"{found} AND attnum > 0 ORDER BY attnum") == list(zip(expected))
