"""What `write_sql` refuses so that no data is lost, and what it must not refuse."""

import asyncio
import uuid
from datetime import UTC, datetime

import pytest

from headrace import WiringError, fork, keep
from headrace.io import DataError, StoreError, read_csv, read_jsonl, read_sql, write_csv, write_sql
from tests.io.helpers import rows
from tests.io.test_sql import has_table, table
from tests.servers import execute, real

postgresql = pytest.mark.parametrize("database", real("postgresql"), indirect=True)
mariadb = pytest.mark.parametrize("database", real("mariadb"), indirect=True)
servers = pytest.mark.parametrize("database", real("postgresql", "mariadb"), indirect=True)


def test_a_source_with_no_rows_does_not_empty_a_table(database, save, web, tmp_path):
    sink, other = write_sql(database, "t", "replace"), write_sql(database, "u", columns=["n"])
    sink.run([{"n": 1}])
    for source in read_csv(save("n\n")), read_jsonl(web.serve("/a.jsonl", 204)):
        for flow in source >> sink, source >> fork(other, sink, write_csv(tmp_path / "new.csv")):
            with pytest.raises(DataError, match=r"table t is not emptied.*allow_empty=True"):
                flow.run()
            with pytest.raises(DataError, match="not emptied"):
                asyncio.run(flow.with_timeout(60).run_async())
    assert (table(database), has_table(database, "u")) == ([(1,)], False)
    assert not (tmp_path / "new.csv").exists()


def test_a_table_may_be_emptied_on_purpose_or_stay_empty(database, save):
    sink, empty = write_sql(database, "t", "replace"), save("n\n", "empty.csv")
    assert (read_csv(empty) >> sink).run().rows == 0
    for source in read_csv(empty, allow_empty=True), read_csv(save("n\n1\n")) >> keep(lambda _: 0):
        sink.run([{"n": 1}])
        (source >> sink).run()
        assert table(database) == []
    assert (read_csv(empty) >> sink).run().rows == 0


def test_a_column_with_no_name_leads_to_the_option(tmp_path, save):
    file, sink = save(",a\n0,x\n"), write_sql(tmp_path / "a.db", "t")
    with pytest.raises(DataError, match="unique_names=True"):
        (read_csv(file) >> sink).run()
    assert (read_csv(file, unique_names=True) >> sink).run().rows == 1


@postgresql
def test_one_name_in_two_schemas_is_two_tables(database):
    execute(database, "CREATE SCHEMA a", "CREATE SCHEMA b")
    sinks = [write_sql(f"{database}?options=-csearch_path%3D{s}", "t", "replace") for s in "ab"]
    for n in 1, 2:
        fork(*sinks).with_timeout(60).run([{"n": n}])
        assert table(database, "a.t") == table(database, "b.t") == [(n,)]


def test_one_table_is_not_replaced_twice(database):
    with pytest.raises(WiringError, match="two sinks write"):
        (write_sql(database, "t", "replace") & write_sql(database, "t", "replace")).run([])


@servers
def test_nor_is_it_through_two_urls(database):
    write_sql(database, "t").run([{"n": 1}])
    sinks = [write_sql(f"{database}?connect_timeout={n}", "t", "replace") for n in (20, 30)]
    with pytest.raises(StoreError, match="two sinks write this table"):
        fork(*sinks).with_timeout(60).run([{"n": 2}])
    assert table(database) == [(1,)]


@pytest.mark.parametrize("database", ["sqlite", *real("postgresql")], indirect=True)
def test_a_deferred_constraint_fails_before_anything_is_published(database, tmp_path):
    execute(
        database,
        "CREATE TABLE t (id INTEGER PRIMARY KEY,"
        " boss INTEGER REFERENCES t DEFERRABLE INITIALLY DEFERRED)",
    )
    other = f"sqlite:///{tmp_path}/other.db"
    sinks = fork(
        write_sql(other, "t"), write_csv(tmp_path / "a.csv"), write_sql(database, "t", rejects=list)
    )
    with pytest.raises(DataError, match=r"(?i)table t: .*foreign key"):
        sinks.run([{"id": 1, "boss": None}, {"id": 2, "boss": 3}])
    assert (table(database), has_table(other, "t")) == ([], False)
    assert not (tmp_path / "a.csv").exists()
    sinks.run([{"id": 1, "boss": 2}, {"id": 2, "boss": 1}])
    assert table(database) == [(1, 2), (2, 1)]


@postgresql
def test_values_may_be_swapped_under_a_deferred_unique_constraint(database):
    execute(database, "CREATE TABLE t (id int PRIMARY KEY, n int UNIQUE INITIALLY DEFERRED)")
    sink = write_sql(database, "t", "upsert", "id")
    for first, second in (1, 2), (2, 1):
        sink.run([{"id": 1, "n": first}, {"id": 2, "n": second}])
    with pytest.raises(DataError, match="unique"):
        sink.run([{"id": 3, "n": 1}])
    assert table(database) == [(1, 2), (2, 1)]


@mariadb
def test_a_parameter_does_not_lose_its_zone(database):
    with pytest.raises(ValueError, match="time zone"):
        rows(read_sql(database, "SELECT :at", {"at": datetime(2024, 1, 31, tzinfo=UTC)}))


@pytest.fixture
def with_summer_time(database):
    """The URL, in a zone of its own that is an hour ahead from 31 March to 27 October 2024."""
    name = f"test_{uuid.uuid4().hex}"
    [(zone,)] = execute(
        database,
        "INSERT INTO mysql.time_zone (Use_leap_seconds) VALUES ('N')",
        "SET @z = LAST_INSERT_ID()",
        f"INSERT INTO mysql.time_zone_name VALUES ('{name}', @z)",
        "INSERT INTO mysql.time_zone_transition_type"
        " VALUES (@z, 0, 0, 0, 'W'), (@z, 1, 3600, 1, 'S')",
        "INSERT INTO mysql.time_zone_transition VALUES (@z, 1711846800, 1), (@z, 1729990800, 0)",
        "SELECT @z",
    )
    yield f"{database}?init_command=SET+time_zone%3D'{name}'"
    tables = (f"mysql.time_zone{end}" for end in ("", "_name", "_transition", "_transition_type"))
    execute(database, *(f"DELETE FROM {each} WHERE Time_zone_id = {zone}" for each in tables))


@mariadb
def test_an_hour_that_comes_twice_is_not_confused(database, with_summer_time):
    execute(
        database,
        "CREATE TABLE a (n INT, at TIMESTAMP(1) NULL)",
        "CREATE TABLE b LIKE a",
        "SET time_zone = '+00:00'",
        "INSERT INTO a VALUES (1, '2024-10-27 00:30:00.5'), (2, '2024-10-27 01:30:00.5')",
        "INSERT INTO a VALUES (3, NULL)",
    )
    clock = datetime(2024, 10, 27, 1, 30, 0, 500_000)
    for query in "a", "SELECT * FROM a ORDER BY n":
        found = [row["at"] for row in rows(read_sql(with_summer_time, query))]
        assert found == [clock, clock.replace(tzinfo=UTC), None]
    with pytest.raises(DataError, match=r"row 2: column 'at'.*time zone"):
        (read_sql(with_summer_time, "a") >> write_sql(with_summer_time, "b")).run()
    with pytest.raises(DataError, match=r"row 1: .*at"):  # the hour that never comes
        write_sql(with_summer_time, "b").run([{"at": datetime(2024, 3, 31, 1, 30)}])
