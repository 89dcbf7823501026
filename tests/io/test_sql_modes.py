"""Append, replace and upsert give the same result on every database, and harm no other row."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace import fork
from headrace.io import DataError, StoreError, write_sql
from headrace.io.sql.write.inserting import Inserter
from tests.io.helpers import quick
from tests.io.test_sql import has_table, table
from tests.servers import execute, real

postgresql = pytest.mark.parametrize("database", real("postgresql"), indirect=True)
mariadb = pytest.mark.parametrize("database", real("mariadb"), indirect=True)
servers = pytest.mark.parametrize("database", real("postgresql", "mariadb"), indirect=True)


def numbered_key(database):
    kinds = {"s": "INTEGER", "p": "SERIAL", "m": "INTEGER AUTO_INCREMENT"}
    return f"id {kinds[database[0]]} PRIMARY KEY"


DEFAULTS = {"email": None, "name": None, "team": None, "boss": None, "score": 7}
TEAMS = (1, 2)

a_row = st.fixed_dictionaries(
    {"id": st.integers(0, 4)},
    optional={
        "email": st.sampled_from([None, "a", "b", "c"]),
        "team": st.sampled_from([None, *TEAMS, 9]),
        "boss": st.sampled_from([None, 0, 1]),
        "score": st.sampled_from([1, 2, None]),
    },
)
a_named_row = st.builds(lambda row, name: {**row, "name": name}, a_row, st.sampled_from("xy"))
# Rows with the same columns go to the database together, which is another path.
alike_rows = st.lists(
    st.fixed_dictionaries(
        {
            "id": st.integers(0, 4),
            "email": st.sampled_from([None, "a", "b", "c"]),
            "name": st.sampled_from("xy"),
            "boss": st.sampled_from([None, None, 0, 1]),
        }
    ),
    max_size=6,
)
a_write = st.tuples(
    st.sampled_from(["append", "replace", "upsert", "upsert"]),
    alike_rows | st.lists(a_named_row | a_row, max_size=6),
    st.booleans(),
)


def modelled(people, mode, rows):
    """The table after writing the rows one by one, and the positions of those that it refuses."""
    people, refused = {} if mode == "replace" else dict(people), []
    for position, row in enumerate(rows):
        new = {**people.get(row["id"], DEFAULTS), **row}
        emails = {other["email"] for key, other in people.items() if key != row["id"]} - {None}
        if (
            (row["id"] in people and mode != "upsert")
            or None in (new["name"], new["score"])
            or new["email"] in emails
            or new["team"] not in (None, *TEAMS)
            or new["boss"] not in (None, row["id"], *people)
        ):
            refused.append(position)
        else:
            people[row["id"]] = new
    return people, refused


@pytest.mark.parametrize("refers_to_itself", [False, True])
@settings(quick, max_examples=30)
@given(writes=st.lists(a_write, min_size=2, max_size=5))
def test_every_database_agrees_with_a_dict(database, refers_to_itself, writes):
    execute(
        database,
        "DROP TABLE IF EXISTS person",
        "DROP TABLE IF EXISTS team",
        "CREATE TABLE team (id INTEGER PRIMARY KEY)",
        "INSERT INTO team VALUES (1), (2)",
        f"CREATE TABLE person ({numbered_key(database)}, email VARCHAR(9) UNIQUE, "
        "name TEXT NOT NULL, team INTEGER, boss INTEGER, score INTEGER NOT NULL DEFAULT 7, "
        + "FOREIGN KEY (boss) REFERENCES person (id), " * refers_to_itself
        + "FOREIGN KEY (team) REFERENCES team (id))",
    )
    people = {}
    for mode, rows, keeps_rejects in writes:
        if not refers_to_itself:
            rows = [{name: row[name] for name in row if name != "boss"} for row in rows]
        expected, refused = modelled(people, mode, rows)
        rejected = []
        options = {"rejects": rejected.extend, "max_rejects": 1.0} if keeps_rejects else {}
        sink = write_sql(database, "person", mode, "id", **options)
        if refused and not keeps_rejects:
            with pytest.raises(DataError, match=f"table person, row {refused[0] + 1}:"):
                sink.run(rows)
        else:
            assert sink.run(rows).rows == len(rows) - len(refused)
            assert [(r.position, r.item) for r in rejected] == [(n, rows[n]) for n in refused]
            people = expected
        assert table(database, "person") == [
            (key, *map(people[key].get, DEFAULTS)) for key in sorted(people)
        ]


def test_a_sound_upsert_is_not_written_row_by_row(database, monkeypatch):
    execute(database, "CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER UNIQUE)")
    monkeypatch.delattr(Inserter, "_update_row")
    for offset in (0, 10):
        write_sql(database, "t", "upsert", "id").run({"id": n, "n": n + offset} for n in range(3))
    assert table(database) == [(0, 10), (1, 11), (2, 12)]


def test_an_update_is_not_checked_as_if_it_were_a_new_row(database):
    execute(
        database,
        "CREATE TABLE t (id INTEGER PRIMARY KEY, a INTEGER, b INTEGER DEFAULT 0, CHECK (a <= b))",
        "INSERT INTO t VALUES (1, 1, 9), (2, 1, 9)",
    )
    write_sql(database, "t", "upsert", "id").run([{"id": 1, "a": 5}, {"id": 2, "a": 6}])
    assert table(database) == [(1, 5, 9), (2, 6, 9)]


def test_a_primary_key_is_never_null(database):
    execute(database, "CREATE TABLE t (k VARCHAR(9) PRIMARY KEY, n INTEGER)")
    for row in ({"k": None, "n": 1}, {"n": 1}):
        with pytest.raises(DataError, match=r"row 1: .*\bk\b"):
            write_sql(database, "t").run([row])


def test_new_numbers_follow_the_ids_that_were_loaded(database):
    execute(database, f"CREATE TABLE t ({numbered_key(database)}, n INTEGER)")
    write_sql(database, "t").run([{"id": 1, "n": 1}, {"id": 7, "n": 2}, {"n": 3}])
    write_sql(database, "t").run([{"id": 3, "n": 4}, {"id": None, "n": 5}])
    execute(database, "INSERT INTO t (n) VALUES (6)")
    assert [n for _, n in table(database)] == [1, 4, 2, 3, 5, 6]


@pytest.mark.parametrize("rule", ["", "ON DELETE CASCADE", "ON DELETE SET NULL"])
def test_replace_leaves_the_tables_that_refer_to_it_alone(database, rule):
    execute(
        database,
        "CREATE TABLE t (id INTEGER PRIMARY KEY)",
        f"CREATE TABLE sale (id INTEGER, FOREIGN KEY (id) REFERENCES t (id) {rule})",
        "CREATE VIEW v AS SELECT * FROM t",
    )
    write_sql(database, "t", "replace").run([{"id": 1}])  # as no row refers to it yet
    write_sql(database, "sale").run([{"id": 1}])
    for name in "t" if database.startswith("sqlite") else "tv":
        replace = write_sql(database, name, "replace")
        for sink in (replace, fork(replace, write_sql(database, "sale"))):
            with pytest.raises(StoreError, match=r"'sale' refers to; use mode='upsert'"):
                sink.run([{"id": 1}])
    assert table(database) == table(database, "sale") == [(1,)]


@postgresql
def test_a_deferred_foreign_key_is_checked_once_all_is_written(database):
    execute(
        database,
        "CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1)",
        "CREATE TABLE sale (id INTEGER REFERENCES t INITIALLY DEFERRED)",
        "INSERT INTO sale VALUES (1)",
    )
    write_sql(database, "t", "replace").run([{"id": 1}, {"id": 2}])
    with pytest.raises(DataError, match=r"Key \(id\)=\(1\)"):
        write_sql(database, "t", "replace").run([{"id": 3}])
    assert table(database) == [(1,), (2,)]


@pytest.mark.parametrize("rule", ["REPLACE", "IGNORE"])
def test_a_conflict_clause_of_sqlite_drops_no_row(tmp_path, rule):
    database = f"sqlite:///{tmp_path}/a.db"
    execute(database, f"CREATE TABLE t (n UNIQUE ON CONFLICT {rule})")
    with pytest.raises(DataError, match="row 2"):
        write_sql(database, "t").run([{"n": 1}, {"n": 1}])


@servers
def test_autocommit_in_the_url_does_not_split_the_transaction(database):
    write_sql(database, "t", key="n").run([{"n": -1}])
    with pytest.raises(DataError, match="row 601"):
        write_sql(f"{database}?autocommit=true", "t", "replace").run(
            {"n": n % 600} for n in range(700)
        )
    assert table(database) == [(-1,)]


@mariadb
@pytest.mark.parametrize("query", ["", "?init_command=SET+sql_mode%3D'ANSI'"])
@pytest.mark.parametrize("name", ["t", "v", "w"])
def test_what_cannot_roll_back_is_refused_first(database, name, query):
    execute(
        database,
        "CREATE TABLE t ENGINE=MyISAM SELECT -1 AS n",
        "CREATE VIEW v AS SELECT * FROM t",
        "CREATE VIEW w AS SELECT x.n FROM v AS x",
    )
    with pytest.raises(StoreError, match="MyISAM cannot roll back"):
        write_sql(database + query, name, "replace").run([{"n": 1}])
    assert table(database) == [(-1,)]


@mariadb
def test_mariadb_makes_up_no_value(database):
    execute(database, "CREATE TABLE t (s TEXT, e ENUM('a', 'b') NOT NULL)")
    with pytest.raises(DataError, match="column 'e': the value is missing"):
        write_sql(database, "t").run([{"s": ""}])
    lax = "?init_command=SET+sql_mode%3D'EMPTY_STRING_IS_NULL'"
    write_sql(database + lax, "t").run([{"s": "", "e": "b"}])
    assert table(database) == [("", "b")]


def test_sqlite_knows_a_table_in_any_case(tmp_path):
    database = f"sqlite:///{tmp_path}/a.db"
    execute(database, "CREATE TABLE z (n INT PRIMARY KEY)", "CREATE TABLE a (n REFERENCES Z)")
    fork(write_sql(database, "A"), write_sql(database, "Z")).run([{"n": 1}])
    assert table(database, "a") == table(database, "z") == [(1,)]
    with pytest.raises(ValueError, match="two sinks write"):
        fork(write_sql(database, "A", "replace"), write_sql(database, "main.a")).run([{"n": 1}])


@postgresql
def test_postgresql_is_not_left_to_change_a_name(database):
    execute(database, "CREATE TABLE Orders (n INT)")
    with pytest.raises(StoreError, match="there is 'orders'"):
        write_sql(database, "Orders", "replace").run([{"n": 1}])
    with pytest.raises(StoreError, match="too long"):
        write_sql(database, "t").run([{"я" * 32: 1}])
    assert not has_table(database, "Orders")
    assert not has_table(database, "t")


def test_rows_that_leave_out_columns_stay_in_one_batch_and_get_their_defaults(
    database, monkeypatch
):
    execute(database, "CREATE TABLE t (id int, note varchar(9), size int DEFAULT 7)")
    batches, write = [], Inserter.write
    monkeypatch.setattr(Inserter, "write", lambda *args: batches.append(args) or write(*args))
    write_sql(database, "t").run(
        [{"id": n} if n % 2 else {"id": n, "note": "a"} for n in range(99)]
    )
    assert len(batches) == 1
    assert execute(database, "SELECT count(*), count(note) FROM t") == [(99, 50)]
    write_sql(database, "t", "replace").run(
        [{"id": 1, "size": 1, "Note": "a"}, {"id": 2, "note": "b"}]
    )
    assert execute(database, "SELECT * FROM t ORDER BY id") == [(1, "a", 1), (2, "b", 7)]
