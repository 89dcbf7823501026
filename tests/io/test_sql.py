import sqlite3
import threading
from contextlib import closing
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest
import sqlalchemy
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace import each, fork, keep, parallel, take
from headrace.io import (
    DataError,
    StoreError,
    is_transient,
    read_jsonl,
    read_sql,
    write_sql,
)
from tests.io.helpers import Sale, Status, everything_in, failure, quick, rows, then_raise
from tests.io.test_writing import SALE, ZONE
from tests.servers import PASSWORD, execute, real

NUMBERS = [{"n": n} for n in range(1200)]


def table(database, name="t"):
    return execute(database, f"SELECT * FROM {name} ORDER BY 1")


def enumerate_as(column, values):
    return [{"n": n, column: value} for n, value in enumerate(values)]


def has_table(database, name):
    engine = sqlalchemy.create_engine(database, poolclass=sqlalchemy.NullPool)
    return sqlalchemy.inspect(engine).has_table(name)


def test_append_replace_and_upsert(database):
    assert write_sql(database, "t", key="k").run([{"k": "a", "v": 1}]).rows == 1
    write_sql(database, "t").run([{"v": 2, "K": "b"}])
    changes = [{"k": "b", "v": 3}, {"k": "A", "v": 4}, {"k": "a ", "v": 5}, {"k": "b", "v": 6}]
    write_sql(database, "t", "upsert", "k").run([*changes, {"k": "a"}])
    assert sorted(table(database)) == [("A", 4), ("a", 1), ("a ", 5), ("b", 6)]
    write_sql(database, "t", "replace").run([{"k": "z", "v": 0}])
    assert table(database) == [("z", 0)]


def test_no_rows(database):
    assert write_sql(database, "t").run([]).rows == 0
    assert not has_table(database, "t")
    write_sql(database, "t", columns=Sale).run([])
    assert table(database) == []
    sale = Sale(1, Decimal("1345.88"), datetime(2024, 1, 31), Status.PENDING)
    write_sql(database, "t").run([sale])
    assert rows(read_sql(database, "t")) == [{**vars(sale), "status": "pending"}]
    write_sql(database, "t", "replace").run([])
    assert table(database) == []


def test_values_survive(database):
    write_sql(database, "t").run([SALE])
    assert rows(read_sql(database, "t", into=Sale)) == [SALE]


@dataclass
class Everything:
    n: int
    whole: int
    real: float
    exact: Decimal
    truth: bool
    text: str | None
    day: date
    moment: datetime
    zoned: datetime
    status: Status
    uuid: UUID
    blob: bytes
    tags: list[Decimal]


exact = st.decimals(allow_nan=False, allow_infinity=False)
everything = st.builds(
    Everything,
    n=st.integers(0, 99),
    real=st.floats(allow_nan=False, allow_infinity=False),
    exact=exact,
    text=st.none() | st.text(st.characters(codec="utf-8", exclude_characters="\0")),
    zoned=st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1), timezones=st.just(ZONE)),
    tags=st.lists(exact, max_size=2),
)


@settings(quick, max_examples=25)
@given(records=st.lists(everything, min_size=1, max_size=3, unique_by=lambda record: record.n))
def test_records_come_back_the_same(database, records):
    execute(database, "DROP TABLE IF EXISTS t")
    write_sql(database, "t").run(records)
    found = rows(read_sql(database, "t", into=Everything))
    assert {record.n: record for record in found} == {record.n: record for record in records}


def test_a_column_of_mixed_numbers_loses_no_digit(database):
    numbers = [0.1 + 0.2, Decimal("1.5"), 2**60 + 1]
    write_sql(database, "t").run(enumerate_as("x", numbers))
    found = [Decimal(x) for _, x in table(database)]
    assert found == [Decimal(str(number)) for number in numbers]


def test_nested_values_fill_json_and_text_columns(database):
    execute(database, "CREATE TABLE t (n INTEGER, x JSON)")
    write_sql(database, "t").run(enumerate_as("x", [{"a": [1, None]}]))
    [(_, found)] = table(database)
    assert found in ({"a": [1, None]}, '{"a":[1,null]}')


def test_amounts_compare_as_numbers(database):
    write_sql(database, "t").run({"x": Decimal(text)} for text in ("9.50", "100.25", "20"))
    query = read_sql(
        database, "SELECT x FROM t WHERE x > :least ORDER BY x", {"least": Decimal(10)}
    )
    assert [row["x"] for row in rows(query)] == [20, 100.25]


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("DECIMAL(10, 2)", Decimal("1.00000000000000000005"), "round it first"),
        ("DECIMAL(10, 2)", "1.00000000000000000005", "round it first"),
        ("DOUBLE PRECISION", 2**53 + 1, "would be rounded"),
        ("DOUBLE PRECISION", Decimal("0.10000000000000000001"), "would be rounded"),
    ],
)
def test_a_value_that_a_column_would_round_is_refused(database, column, value, words):
    execute(database, f"CREATE TABLE t (x {column})")
    with pytest.raises(DataError, match=f"table t, row 2: column 'x': .*{words}"):
        write_sql(database, "t").run([{"x": 1}, {"x": value}])
    assert table(database) == []


@pytest.mark.services
@pytest.mark.parametrize("database", real("postgresql", "mariadb"), indirect=True)
@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("INTEGER", 1.5),
        ("DECIMAL(10, 2)", 2.555),
        ("FLOAT(10)", 2**24 + 1),
        ("FLOAT(10)", "16777217"),
        ("DECIMAL(10)", Decimal("1345.88")),
        ("TIMESTAMP", SALE.sold_at),
        ("TIMESTAMP", SALE.sold_at.isoformat()),
        ("TIMESTAMP(0)", datetime(2024, 1, 31, microsecond=5)),
        ("DATE", datetime(2024, 1, 31, 9)),
        ("VARCHAR(2)", "abc"),
        ("FLOAT(10)", Decimal("1234567.89")),
    ],
)
def test_a_value_that_a_server_would_cut_is_refused(database, column, value):
    execute(database, f"CREATE TABLE t (x {column})")
    with pytest.raises(DataError, match=r"row 1: column 'x': .*(would|finer|too long)"):
        write_sql(database, "t").run([{"x": value}])


def test_nan_never_becomes_null(database):
    sink = write_sql(database, "t")
    if database.startswith("postgresql"):
        sink.run([{"x": float("nan")}])
        assert str(table(database)) == "[(nan,)]"
    else:
        with pytest.raises(DataError, match="nan cannot be stored"):
            sink.run([{"x": float("nan")}])


def test_no_key_is_dropped(database):
    write_sql(database, "t").run([{"a": 1}, {"a": 2, "b": 3}])
    assert table(database) == [(1, None), (2, 3)]
    with pytest.raises(DataError, match="no column for 'c'"):
        write_sql(database, "t").run([{"a": 4}, {"c": 5}])
    with pytest.raises(DataError, match="are one column"):
        write_sql(database, "t").run([{"a": 4, "A": 5}])
    write_sql(database, "t", "replace", columns=["a", "b"]).run([{"a": 6, "c": 7}, (8, 9)])
    assert table(database) == [(6, None), (8, 9)]


def test_names_and_values_stay_text(database):
    name, column = 'a"b`; DROP TABLE t %s', "50% :x ?'\"`"
    row = {"select": "'); DROP TABLE t; -- %s :y", column: 1}
    write_sql(database, name).run([row])
    write_sql(database, name + "2", "upsert", "select").run([row, row])
    assert rows(read_sql(database, name)) == rows(read_sql(database, name + "2")) == [row]


def test_an_upsert_needs_a_real_key(database):
    write_sql(database, "t").run([{"k": 1}])
    with pytest.raises(StoreError, match=r"(?i)unique"):
        write_sql(database, "t", "upsert", "k").run([{"k": 1}])
    with pytest.raises(DataError, match="row 2: column 'k': the key is missing"):
        write_sql(database, "u", "upsert", "k").run([{"k": 1}, {"k": None}])
    with pytest.raises(DataError, match="no 'id', which key= names"):
        write_sql(database, "u", "upsert", "id").run([{"k": 1}])


def test_queries(database):
    write_sql(database, "t").run(NUMBERS)
    assert rows(read_sql(database, "t")) == NUMBERS
    chosen = read_sql(database, "select n from t where n in :ns and n > :n", {"ns": [1, 2], "n": 1})
    assert rows(chosen) == [{"n": 2}]
    assert rows(read_sql(database, "SELECT '5% :x' AS a")) == [{"a": "5% :x"}]
    select = sqlalchemy.select(sqlalchemy.table("t", sqlalchemy.column("n"))).limit(1)
    assert rows(read_sql(sqlalchemy.make_url(database), select)) == [{"n": 0}]
    assert "use AS" in str(failure(read_sql(database, "SELECT n, n FROM t"), DataError))
    assert "missing" in str(failure(read_sql(database, "missing"), StoreError))
    assert "'n'" in str(failure(read_sql(database, "SELECT * FROM t WHERE n = :n"), StoreError))


def test_a_table_in_a_schema(database):
    schema = {"s": "main", "p": "public"}.get(database[0], database.rpartition("/")[2])
    write_sql(database, f"{schema}.t").run([{"n": 1}])
    assert rows(read_sql(database, f"{schema}.t")) == rows(read_sql(database, "t")) == [{"n": 1}]


def test_bad_rows_can_be_rejected_into_the_database_being_read(database):
    good = {"sale_id": 1, "price": "9.90", "sold_at": "2024-01-31", "status": "pending"}
    write_sql(database, "t").run([{**good, "price": "n/a"}, *[good] * 1500])
    assert "row 1: column 'price'" in str(failure(read_sql(database, "t", into=Sale), DataError))
    source = read_sql(database, "t", into=Sale, rejects=write_sql(database, "bad"))
    assert (source >> take(2) >> write_sql(database, "good")).run().rows == 2
    [rejected] = rows(read_sql(database, "bad"))
    assert '"price":"n/a"' in rejected["item"]


def test_a_table_can_be_rewritten_from_itself_by_several_branches(database):
    write_sql(database, "t").run(NUMBERS)
    evens = keep(lambda row: row["n"] % 2 == 0) >> write_sql(database, "t", "replace")
    step = each(lambda row: {"n": 1 // row["n"] * 0 + row["n"]}, rejects=write_sql(database, "bad"))
    (read_sql(database, "t") >> step >> fork(evens, write_sql(database, "copy"))).run()
    assert [len(table(database, name)) for name in ("t", "copy", "bad")] == [599, 1199, 1]


def test_sinks_on_one_database_share_a_transaction(database):
    write_sql(database, "t").run([{"n": -1}])
    sinks = fork(
        write_sql(database, "t", "replace"),
        write_sql(database, "fresh"),
        write_sql(database, "keyed", key="n"),
    )
    with pytest.raises(DataError, match="table keyed, row 1201") as caught:
        sinks.run([*NUMBERS, {"n": 0}])
    assert not is_transient(caught.value)
    assert table(database) == [(-1,)]
    assert not has_table(database, "fresh")
    assert not has_table(database, "keyed")
    sinks.run(NUMBERS)
    assert [len(table(database, name)) for name in ("t", "fresh", "keyed")] == [1200] * 3


@pytest.mark.parametrize("order", [("sale", "line", "note"), ("note", "line", "sale")])
@pytest.mark.parametrize("rule", ["", "ON DELETE CASCADE"])
def test_tables_with_foreign_keys_are_replaced_together(database, order, rule):
    refers = "(n INTEGER PRIMARY KEY, FOREIGN KEY (n) REFERENCES {} (n) {})".format
    execute(
        database,
        "CREATE TABLE sale (n INTEGER PRIMARY KEY)",
        f"CREATE TABLE line {refers('sale', rule)}",
        f"CREATE TABLE note {refers('line', rule)}",
    )
    a, b, c = (write_sql(database, name, "replace") for name in order)
    for n in (1, 1, 2):
        (a & b & c).atomic().run([{"n": n}])
        assert [table(database, name) for name in order] == [[(n,)]] * 3


def test_a_refusal_by_one_database_leaves_another_as_it_was(database, tmp_path):
    other = f"sqlite:///{tmp_path}/other.sqlite"
    both = (write_sql(other, "t") & write_sql(database, "t", key="n")).atomic()
    both.run([{"n": 1}])
    with pytest.raises(DataError):
        both.run([{"n": 1}])
    assert table(other) == table(database) == [(1,)]


def test_two_sinks_may_append_to_a_table_but_not_replace_it(database):
    fork(write_sql(database, "t"), write_sql(database, "t")).run([{"n": 1}])
    with pytest.raises(ValueError, match="two sinks write"):
        fork(write_sql(database, "t"), write_sql(database, "t", "replace")).run([{"n": 2}])
    assert table(database) == [(1,), (1,)]


@pytest.mark.parametrize("is_new", [True, False])
def test_replacing_at_the_same_time_doubles_nothing(database, is_new):
    if not is_new:
        write_sql(database, "t").run([{"n": -1}])
    barrier = threading.Barrier(3, timeout=30)

    def together(_):
        yield from NUMBERS
        barrier.wait()

    parallel(*[(together >> write_sql(database, "t", "replace")).run] * 3).run(None)
    assert len(table(database)) == len(NUMBERS)


def test_a_retry_from_source_to_sink_appends_once(database):
    attempts = iter([ConnectionResetError(), None])

    def flaky(_):
        yield from NUMBERS
        if error := next(attempts):
            raise error

    (flaky >> write_sql(database, "t")).with_retry(on=is_transient, initial_delay=0).run(None)
    assert len(table(database)) == len(NUMBERS)


def test_a_locked_database_is_transient(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(StoreError, match="locked") as caught:
            write_sql(f"sqlite:///{tmp_path}/a.db?timeout=0", "t").run(NUMBERS)
    assert is_transient(caught.value)


def test_reading_a_mistyped_path_makes_no_database(tmp_path):
    assert "typo.db" in str(failure(read_sql(tmp_path / "typo.db", "t"), FileNotFoundError))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "mysql", "mariadb"])
def test_a_server_that_is_down_is_transient_and_no_secret_shows(closed_port, scheme):
    place = f"127.0.0.1:{closed_port}/shop"
    source = read_sql(f"{scheme}://alice:hunter2@{place}?password=hunter2", "SELECT 'hunter2'")
    error = failure(source, StoreError)
    assert f"{place}: cannot connect" in str(error)
    assert is_transient(error)
    shown = everything_in(error) + repr(source) + source.to_mermaid()
    assert "hunter2" not in shown
    assert "alice" not in shown


@pytest.mark.services
@pytest.mark.parametrize("database", real("postgresql", "mariadb"), indirect=True)
def test_wrong_credentials(database):
    url = database.replace(f"headrace:{PASSWORD}", "alice:hunter2")
    for node in (read_sql(url, "t") >> list, write_sql(url, "t")):
        with pytest.raises(PermissionError, match="cannot connect") as caught:
            node.run(then_raise([], AssertionError()))
        assert not is_transient(caught.value)
        assert "hunter2" not in everything_in(caught.value)
        assert "alice" not in everything_in(caught.value)


@pytest.mark.services
@pytest.mark.parametrize("database", real("mariadb"), indirect=True)
def test_a_table_that_cannot_roll_back_is_refused(database):
    execute(database, "CREATE TABLE t (n INT) ENGINE=MyISAM")
    with pytest.raises(StoreError, match="MyISAM cannot roll back"):
        write_sql(database, "t").run(NUMBERS)


@pytest.mark.parametrize(
    ("url", "options", "words"),
    [
        ("shop.db", {}, "expected a database URL"),
        ("postgresql://alice:x@hunter2@127.0.0.1/shop", {}, "%40"),
        (Path("postgresql://alice:hunter2@127.0.0.1/shop"), {}, "must be a string"),
        ("sqlite://", {}, "in memory"),
        (Path("a.db"), {"mode": "merge"}, "mode must be"),
        (Path("a.db"), {"mode": "upsert"}, "needs key="),
    ],
)
def test_mistakes_fail_while_building(url, options, words):
    with pytest.raises(ValueError, match=words) as caught:
        write_sql(url, "t", **options)
    assert "hunter2" not in everything_in(caught.value)


def test_a_parameter_is_only_ever_outside_quotes_and_comments(database):
    write_sql(database, "t").run([{"n": 1}])
    query = """SELECT ' :x 5%' AS a, '{"k":1}' AS b, :n AS c -- it's :y\n/* :z */"""
    assert rows(read_sql(database, query, {"n": 1})) == [{"a": " :x 5%", "b": '{"k":1}', "c": 1}]


@pytest.mark.services
@pytest.mark.parametrize("database", real("postgresql"), indirect=True)
def test_a_parameter_can_be_cast(database):
    query = "SELECT :day::date AS a, '1'::int AS b, (ARRAY[1, 2])[2:2] AS c"
    found = rows(read_sql(database, query, {"day": "2024-01-31"}))
    assert found == [{"a": date(2024, 1, 31), "b": 1, "c": [2]}]


def test_an_enum_parameter_finds_what_was_written(database):
    write_sql(database, "t").run([{"s": Status.PENDING}, {"s": Status.SHIPPED}])
    params = {"one": Status.PENDING, "all": list(Status)}
    query = "\ufeffSELECT s FROM t WHERE s = :one AND s IN :all"
    assert rows(read_sql(database, query, params)) == [{"s": "pending"}]


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM t WHERE k = 'hunter2'",
        "update t\nset k = 'hunter2'",
        "SET k = 'hunter2'; SELECT 1",
    ],
)
def test_a_statement_is_not_taken_for_a_table(statement):
    with pytest.raises(ValueError, match="one query") as caught:
        read_sql(Path("a.db"), statement)
    assert "hunter2" not in everything_in(caught.value)


def test_a_column_is_read_into_the_same_field_everywhere(database):
    @dataclass
    class Shift:
        id: str
        starts: time

    write_sql(database, "t").run([{"id": UUID(int=5)}])
    execute(database, "ALTER TABLE t ADD starts TIME", "UPDATE t SET starts = '09:30:00'")
    assert rows(read_sql(database, "t", into=Shift)) == [Shift(str(UUID(int=5)), time(9, 30))]


def test_half_a_character_is_a_data_error(database):
    with pytest.raises(DataError, match=r"row 1: column 'x': '\\ud800' cannot be written"):
        write_sql(database, "t").run([{"x": "\ud800"}])


def test_a_rejected_line_may_hold_anything(database, save):
    rows(read_jsonl(save("{\0\n{}\n"), rejects=write_sql(database, "bad")))
    assert [row["item"] for row in rows(read_sql(database, "bad"))] == [r"'{\x00'"]
