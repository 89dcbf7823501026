"""What takes whole columns gives the same rows, errors, rejects and counts as what takes values."""

import asyncio
import csv
import threading
from collections import Counter
from contextlib import contextmanager
from random import Random
from unittest.mock import patch

import pytest
import sqlalchemy

from headrace import Failure, StepTimeout, each, fork, take
from headrace.extend import Block, blocks
from headrace.io import (
    DataError,
    StoreError,
    is_transient,
    read_csv,
    read_sql,
    write_csv,
    write_sql,
)
from headrace.io.sql.dialects import postgresql_copy
from headrace.io.sql.dialects.postgresql_copy import Copier
from headrace.io.sql.read import psycopg
from headrace.io.sql.write import column_checks
from headrace.io.sql.write.batches import RowBatch, StoredColumn
from headrace.io.sql.write.inserting import Inserter
from headrace.io.sql.write.load_tables import Target
from headrace.io.sql.write.pending_rows import PendingRows
from tests.io.differential import Shortcuts, outcome
from tests.io.helpers import rows
from tests.io.test_sql import table
from tests.servers import POSTGRESQL_DRIVER, execute, real

postgresql = pytest.mark.parametrize("database", real("postgresql"), indirect=True)

# For each type, usual texts and then odd ones, of which some are bad.
POOLS = {
    "SMALLINT": (
        ["0", "-7", "007", "", "32767"],
        ["-32768", "32768", "2.0", "1.000", "+1", " 1", "٣"],
    ),
    "BIGINT": (["5", "-0", "", "9" * 18], [str(2**63 - 1), str(2**63), "1_0", "-", "1e3"]),
    "DECIMAL(6, 2)": (["1.5", "-0.25", "3", "", "2.00"], ["1.555", "1.500", "12345", ".5", "NaN"]),
    "DECIMAL(40, 20)": (
        ["0.1", "123456789012.5", "1234567890123456"],
        ["0.1234567890123456789", "9007199254740993"],
    ),
    "DOUBLE PRECISION": (
        ["0.1", "5", "", "0.30000000000000004"],
        ["0.10000000000000001", "9007199254740993", "1e400", "inf", "1e-5"],
    ),
    "DATE": (
        ["2024-02-29", "", "0999-01-01"],
        ["2023-02-29", "0000-01-01", "20240131", "infinity"],
    ),
    "{moment}(3)": (
        ["2024-01-31T09:30:00", "2024-01-31 23:59:59", "", "2024-01-31 09:30:00.25"],
        [
            *(f"2024-01-31 {t}" for t in ("24:00:00", "23:59:60", "09:30", "09:30:00Z")),
            *(f"2024-01-31T09:30:00.{t}" for t in ("000000", "1234", "123000")),
        ],
    ),
    "{zoned}": (["2024-01-31T09:30:00", "2024-01-31 09:30:00"], ["2024-01-31T09:30:00+05:30"]),
    "BOOLEAN": (["1", "0", ""], ["yes", "2", "maybe"]),
    "VARCHAR(4)": (["a", "", "é'%s", "T"], ["abcde", "abcd ", "a\0", "\x1f", " "]),
    "TEXT": (["a\tb", "\\N", "\\.", "a\r\nb", "\\", ""], ["\0", "a\x1fb", "NULL"]),
}


def random_table(random, database):
    """Creates it, and gives the header and the rows for it."""
    moments = {"moment": "DATETIME", "zoned": "DATETIME"}
    if database.startswith("postgresql"):
        moments = {"moment": "TIMESTAMP", "zoned": "TIMESTAMPTZ"}
    kinds, oddness = random.sample(list(POOLS), 4), random.choice([0, 0.03, 0.1])
    columns = ", ".join(f"c{n} {kind.format(**moments)}" for n, kind in enumerate(kinds))
    definition = f"(id INTEGER PRIMARY KEY, u INTEGER UNIQUE CHECK (u <> 13), {columns})"
    options = " CHARSET utf8mb4" * database.startswith("mariadb")
    for name in "t", "old":
        execute(
            database, f"DROP TABLE IF EXISTS {name}", f"CREATE TABLE {name} {definition}{options}"
        )
    most = random.choice([20, 1000])
    return ["id", "u", "c0", "c1", "c2", "c3"], [
        [random.randrange(most), random.choice(["", random.randrange(most * 5)])]
        + [random.choice(POOLS[kind][random.random() < oddness]) for kind in kinds]
        for _ in range(random.randint(2, 24))
    ]


@contextmanager
def one_row_at_a_time():
    def write(self, batch, real=Inserter.write):
        return sum(map(self.write, batch.halves())) if batch.rows > 1 else real(self, batch)

    with (
        patch.object(Inserter, "write", write),
        patch("headrace.io.batching._selected", return_value=None),
    ):
        yield


def written(database, source, mode, has_rejects):
    execute(database, "DELETE FROM t", "INSERT INTO t (id, u) VALUES (1, 1), (2, 2)")
    bad = []
    rejects = {"rejects": bad.extend, "max_rejects": 1.0} if has_rejects else {}
    result = outcome(source >> write_sql(database, "t", mode, "id", **rejects))
    stored = "t::text" if database.startswith("postgresql") else "*"
    return result, repr(bad), repr(execute(database, f"SELECT {stored} FROM t ORDER BY id"))


def test_columns_are_written_as_rows_would_be(database, tmp_path, monkeypatch):
    monkeypatch.setattr(postgresql_copy, "FEWEST_ROWS", 2)
    targets = [
        (StoredColumn, "_of_texts"),
        (column_checks, "from_texts"),
        (column_checks, "as_they_are"),
    ]
    shortcuts = Shortcuts(*targets, *[(Copier, "load")] * database.startswith("postgresql"))
    for seed in range(40):
        random = Random(seed)
        header, cells = random_table(random, database)
        with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *cells])
        source = read_csv(tmp_path / "a.csv")
        how = random.choice(["append", "replace", "upsert"]), random.random() < 0.8
        if seed % 3 == 0:  # values with types, from a table of the same shape
            (source >> write_sql(database, "old", rejects=list, max_rejects=1.0)).run()
            source = read_sql(database, "old")
        with shortcuts.counting():
            quick = written(database, source, *how)
        with shortcuts.declined(), one_row_at_a_time():
            assert written(database, source, *how) == quick, seed
    shortcuts.each_was_taken_and_declined(2)


UNEVEN_WRITES = [
    {"mode": "append"},
    {"mode": "append", "evolve": True},
    {"mode": "replace", "by": "shop"},
    {"mode": "upsert", "key": "code"},
    {"mode": "upsert", "key": "code", "evolve": True},
    {"mode": "upsert", "key": "code", "delete_when": lambda row: row.get("note") == "gone"},
]


def uneven_rows(random, *, evolves):
    """Each leaves out some keys. A few are bad, and some of those have a key of their own."""
    pools = {
        "shop": ["a", "b", "b", None],
        "note": ["x", "", None, "gone"],
        "stars": [1, "2", "", None] * 5 + [9, "many"],
        "state": ["paid", None],
        "name": ["Ann"] * 20 + [None],
        **({"extra": [1.5, None]} if evolves else {}),
    }
    for n in range(random.randint(2, 30)):
        row = {"code": random.randrange(40)} if random.random() < 0.97 else {}
        row |= {name: random.choice(pool) for name, pool in pools.items() if random.random() < 0.8}
        row |= {"id": random.choice([None, 1000 * (n + 1)])} if random.random() < 0.1 else {}
        yield row | {"junk": object} if random.random() < 0.03 else row


def test_rows_that_leave_out_keys_are_written_as_they_would_be_one_shape_at_a_time(database):
    ids = {"s": "INTEGER", "p": "SERIAL", "m": "INTEGER AUTO_INCREMENT"}[database[0]]
    uneven, real_write = Counter(), Inserter.write

    def counting(self, batch):
        uneven[self._updates] += bool(batch.absent)
        return real_write(self, batch)

    def result(given, options, has_rejects):
        execute(
            database,
            "DROP TABLE IF EXISTS t",
            f"CREATE TABLE t (id {ids} PRIMARY KEY, code INTEGER UNIQUE, shop VARCHAR(9), "
            "note VARCHAR(9), stars INTEGER CHECK (stars < 9), state VARCHAR(9) DEFAULT 'new', "
            "name VARCHAR(9) NOT NULL)",
            *(
                f"INSERT INTO t (code, note, stars, state, name) VALUES ({n}, 'o', 5, 'o', 'Bo')"
                for n in range(0, 40, 4)
            ),
        )
        bad = []
        rejects = {"rejects": bad.extend, "max_rejects": 1.0} if has_rejects else {}
        written = write_sql(database, "t", **options, **rejects).safe_run(given)
        # A failed attempt uses up automatic ids, so only those that a row gave must agree.
        stored = [
            repr(row | {"id": row["id"] % 1000 == 0 and row["id"]})
            for row in rows(read_sql(database, "t"))
        ]
        if isinstance(written, Failure):  # Its rejects sink is cut short, at no fixed row.
            return sorted(stored), str(written.error)
        return sorted(stored), [(each.position, each.item) for each in bad]

    for seed in range(36):
        random = Random(seed)
        options, has_rejects = UNEVEN_WRITES[seed % len(UNEVEN_WRITES)], random.random() < 0.8
        given = list(uneven_rows(random, evolves="evolve" in options))
        with patch.object(Inserter, "write", counting):
            quick = result(given, options, has_rejects)
        with patch.object(Target, "may_pad", lambda self: lambda name: False):
            assert result(given, options, has_rejects) == quick, seed
    assert min(uneven[True], uneven[False]) > 10


def test_one_wide_row_does_not_keep_the_rest_from_the_quick_path(tmp_path):
    given = [{"id": 0, "note": "rare"}, *({"id": n} for n in range(1, 5000))]
    with patch.object(PendingRows, "_given", autospec=True, side_effect=PendingRows._given) as slow:
        assert write_sql(tmp_path / "a.db", "t", "upsert", "id").run(given).rows == 5000
    assert slow.call_count < 500


def test_a_column_declared_as_text_is_joined_without_a_look_at_each_cell(save):
    (block,) = blocks(read_csv(save("a,b\n1,x\n")).run())
    assert block.types == [str, str]
    random, ways = Random(0), set()
    for _ in range(200):
        column = random.choices(["", "a", " ", "12", "\x1f", None, 3], k=random.randint(1, 3))
        with patch("headrace.io.sql.write.batches.map", side_effect=map, create=True) as looked:
            quick = StoredColumn.of(column, str)
        assert quick == StoredColumn.of(column)
        assert looked.called == (quick.of_type is not str)
        ways.add(looked.called)
    assert ways == {True, False}


def test_a_file_of_usual_cells_needs_no_rule_and_no_row(database, save, monkeypatch):
    execute(database, "CREATE TABLE t (id INTEGER PRIMARY KEY, n DECIMAL(6, 2), d DATE, s TEXT)")
    file = save(
        "id,n,d,s\n" + "".join(f'{n},1.5,,"a,b"\n\n{-n},,2024-01-31,\n' for n in range(1, 99))
    )
    monkeypatch.delattr("headrace.io.sql.write.value_rules.Rules.for_cell")
    monkeypatch.delattr("headrace.io.batching._getter")
    monkeypatch.delattr(RowBatch, "halves")
    if database.startswith("postgresql"):
        monkeypatch.setattr("headrace.io.sql.dialects.postgresql.PostgreSQL.insert", None)
    for mode in "append", "upsert", "replace":
        assert (read_csv(file) >> write_sql(database, "t", mode, "id")).run().rows == 196
    assert execute(database, "SELECT count(n), count(d), count(s) FROM t") == [(98, 98, 196)]


PLAIN = "CREATE TABLE t (id int PRIMARY KEY, n int)"
COUNT = "CREATE FUNCTION f() RETURNS {} LANGUAGE plpgsql AS $$ BEGIN {}; END $$"
UNLIKE_INSERT = {
    "rule": [PLAIN, "CREATE RULE r AS ON INSERT TO t WHERE new.id = 5 DO INSTEAD NOTHING"],
    "view": ["CREATE TABLE u (id int PRIMARY KEY, n int)", "CREATE VIEW t AS TABLE u"],
    "identity": ["CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int)"],
    "generated": ["CREATE TABLE t (id int PRIMARY KEY, n int GENERATED ALWAYS AS (1) STORED)"],
    "itself": ["CREATE TABLE t (id int PRIMARY KEY, n int REFERENCES t)"],
    "trigger": [
        PLAIN,
        COUNT.format("trigger", "UPDATE t SET n = n + 1; RETURN NULL"),
        "CREATE TRIGGER g AFTER INSERT ON t EXECUTE FUNCTION f()",
    ],
    "function": [
        PLAIN,
        COUNT.format("bigint", "RETURN (SELECT count(*) FROM t)"),
        "ALTER TABLE t ADD CHECK (f() < 10)",
    ],
}


@postgresql
@pytest.mark.parametrize("mode", ["append", "upsert"])
@pytest.mark.parametrize("case", UNLIKE_INSERT)
def test_copy_is_not_used_where_it_differs_from_insert(database, case, mode):
    execute(database, *UNLIKE_INSERT[case])
    sink = write_sql(database, "t", mode, "id")

    def work():
        execute(database, "DELETE FROM t")
        result = sink.safe_run([{"id": n, "n": (n + 1) % 64} for n in range(64)])
        return repr(result), table(database)

    shortcuts = Shortcuts((Copier, "load"))
    shortcuts.both_ways(work)
    assert not shortcuts.taken["load", True]


@postgresql
def test_an_upsert_needs_no_right_to_temporary_tables(database):
    execute(database, PLAIN)
    read_only = "CREATE EVENT TRIGGER e ON ddl_command_start EXECUTE FUNCTION f()"
    execute(database, COUNT.format("event_trigger", "RAISE insufficient_privilege"), read_only)
    write_sql(database, "t", "upsert", "id").run({"id": n, "n": n} for n in range(200))
    assert table(database) == [(n, n) for n in range(200)]


@postgresql
def test_copy_keeps_a_sequence_ahead_and_names_a_bad_character(database):
    execute(database, 'CREATE TABLE t (id serial PRIMARY KEY, "5%%" text)')
    given = [{"id": n, "5%": "a"} for n in range(100)]
    with pytest.raises(DataError, match=r"row 101: column '5%'.*cannot be written"):
        write_sql(database, "t").run([*given, {"id": 100, "5%": "\ud800"}])
    for mode in "append", "upsert":
        write_sql(database, "t", mode, "id").run(given)
    write_sql(database, "t").run([{"5%": "b"}])
    assert table(database)[-1] == (100, "b")


def test_blocks_keep_to_scopes_timeouts_and_retries(database, save):
    source = read_csv(save("id\n" + "".join(f"{n}\n" for n in [*range(200), 7, *range(200, 400)])))
    execute(database, "CREATE TABLE t (id INTEGER PRIMARY KEY)", "CREATE TABLE a (id INTEGER)")
    with pytest.raises(DataError, match="table t, row 201"):
        (source >> fork(write_sql(database, "a"), write_sql(database, "t"))).run()
    released, waits = threading.Event(), iter([True, None, False])

    def rejects(rejected):
        list(rejected)
        if (wait := next(waits)) is None:
            raise ConnectionResetError
        if wait:
            released.wait(30)

    flow = source >> write_sql(database, "t", rejects=rejects)
    with pytest.raises(StepTimeout):
        flow.with_timeout(1).run()
    released.set()
    assert asyncio.run(flow.atomic().with_retry(initial_delay=0).run_async()).rows == 400
    assert (table(database), table(database, "a")) == (list(zip(range(400))), [])


def test_a_table_is_read_in_blocks_that_are_bounded_in_size(database):
    write_sql(database, "t").run({"s": "x" * (1 if n < 700 else 300_000)} for n in range(720))
    found = (read_sql(database, "t") >> (lambda rows: list(blocks(rows)))).run()
    assert {type(block) for block in found} == {Block}
    assert sum(map(len, found)) == 720
    assert len(found) < 100
    assert max(sum(map(len, block.columns[0])) for block in found) < 1_300_000


def test_the_rows_before_an_error_arrive(tmp_path):
    url, seen = f"sqlite:///{tmp_path}/a.db", []
    write_sql(url, "t").run({"s": "[]" if n < 12 else "["} for n in range(13))
    with pytest.raises(StoreError, match="malformed JSON"):
        (read_sql(url, "SELECT json(s) FROM t") >> each(seen.append) >> list).run()
    assert len(seen) >= 11  # the driver itself reads one row ahead


@postgresql
def test_an_error_in_a_later_fetch_is_raised(database):
    source = read_sql(database, "SELECT 1 / (5000 - n) AS n FROM generate_series(1, 6000) n")
    assert len(rows(source >> take(150))) == 150
    with pytest.raises(StoreError, match="division by zero"):
        rows(source)


HANG_UP = (
    "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
    "WHERE datname = current_database() AND pid <> pg_backend_pid()"
)


@postgresql
def test_a_connection_that_is_lost_in_a_read_or_a_copy_may_be_retried(database, monkeypatch):
    source = read_sql(database, "SELECT generate_series(1, 50000) AS id")
    reading = source >> each(lambda row: row["id"] == 1 and execute(database, HANG_UP)) >> list
    assert is_transient(reading.safe_run().error)
    execute(database, PLAIN)
    real_copy, fates = Copier._copy, [HANG_UP]

    def copy(*args):
        if fates:
            execute(database, fates.pop())
        real_copy(*args)

    monkeypatch.setattr(Copier, "_copy", copy)
    flow = (source >> write_sql(database, "t")).with_retry(on=is_transient, initial_delay=0)
    assert (flow.run().rows, fates, len(table(database))) == (50000, [], 50000)


SPELLINGS = {
    "bigint": ["0", "-9223372036854775808"],
    "numeric": ["1.50", "-0.0000001", "0.00000000", "100", "1e-50", "1e45", "NaN", "Infinity"],
    "date": ["2024-01-31", "0001-01-01", "infinity", "0044-03-15 BC", "12024-01-31"],
    "timestamp": ["2024-01-31", "2024-01-31 09:30:00.5", "0044-03-15 09:30:00.5 BC", "-infinity"],
}


@postgresql
def test_texts_that_stay_unread_are_the_drivers_values(database, tmp_path):
    shortcuts = Shortcuts((psycopg, "spelled"))

    def read(query):
        (read_sql(database, query) >> write_csv(tmp_path / "a.csv")).run()
        return repr(rows(read_sql(database, query))), (tmp_path / "a.csv").read_text()

    for seed in range(15):
        choose = Random(seed).choice
        cells = [
            [f"{choose(['NULL', *map(repr, texts)])}::{kind}" for kind, texts in SPELLINGS.items()]
            for _ in range(3)
        ]
        query = "VALUES " + ", ".join(f"({', '.join(row)})" for row in cells)
        with shortcuts.counting():
            assert read(query) == read(sqlalchemy.text(query.replace(":", r"\:"))), seed
    if POSTGRESQL_DRIVER == "psycopg":
        shortcuts.each_was_taken_and_declined(5)
