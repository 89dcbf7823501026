"""Every type in the servers' own catalogues: a value is copied and stored exactly, or refused."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

import pytest
import sqlalchemy
from sqlalchemy.exc import DBAPIError

from headrace import each
from headrace.io import JSON_NULL, DataError, read_csv, read_sql, write_csv, write_jsonl, write_sql
from tests.io.helpers import rows
from tests.io.test_writing import ZONE
from tests.servers import execute, real

postgresql = pytest.mark.parametrize("database", real("postgresql"), indirect=True)
mariadb = pytest.mark.parametrize("database", real("mariadb"), indirect=True)

# Each type is tried with every one of these that the server takes for it.
TEXTS = [
    *["", " ", "a", "A b ", "NULL", 'q"\\,{}', "é€😀", "0", "1", "-1", "101", "00123", "2.50", "t"],
    *["16777217", "1234567.9", "0.30000000000000004", "1e-30", "9223372036854775807", "2155"],
    *["12345678901234567890.123456789", "NaN", "Infinity", "-infinity", "0044-03-15 BC"],
    *["2024-01-31", "2024-01-31 09:30:00.123456", "2024-01-31 09:30:00+05:30", "12024-01-31"],
    *["09:30:00.5", "24:00:00", "-838:59:59", "-00:00:01.5", "09:30:00+05:30:15", "36 hours"],
    *["1 mon", "1 year -2 days 03:00:00", "1 day -01:00:00", "-1 days -01:00:00", "3 days"],
    *['"123"', '"hello"', '""', "null", "true", '{"a": [1.10, null, 0.10000000000000001]}'],
    *["[1, [2]]", '{"a": 1, "a": 2}', "1e400", "\\x00ff", "<a>b</a>", "a & !b", "$.a", "a,b"],
    *["(1.5,2)", "((0,0),(1,1))", "[(0,0),(1,1)]", "<(0,0),2>", "{1,2,3}", "(0,1)", "0/16B3748"],
    *["10.0.0.1", "10.0.0.0/8", "::1", "08:00:2b:01:02:03", "10:20:10,14", "headrace=r/headrace"],
    *["123e4567-e89b-12d3-a456-426614174000", "pg_class", "int4", "pi", "now()", "english"],
    *["simple", "public", "headrace", '"C"', "+(int4,int4)", "||/", "empty", "[1,5)", "(,2.50]"],
    *["[2024-01-01,)", "[2024-01-01,infinity]", "{}", "{[1,3),[5,)}", "{[2024-01-01,2024-02-01)}"],
]


@pytest.fixture
def run(database):
    engine = sqlalchemy.create_engine(database, poolclass=sqlalchemy.NullPool)
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        yield lambda statement, *values: connection.exec_driver_sql(statement, values)


def copy(database, old="a", new="b"):
    """The rows that were refused, by number."""
    refused = []
    sink = write_sql(database, new, rejects=refused.extend, max_rejects=1.0)
    (read_sql(database, old) >> sink).run()
    assert all("column '" in str(row.errors[0]) for row in refused)
    return {row.item["n"]: str(row.errors[0]) for row in refused}


_TRY = """
CREATE FUNCTION takes(given text, kind text) RETURNS bool LANGUAGE plpgsql AS $$
BEGIN EXECUTE format('SELECT CAST(%%L AS %%s)', given, kind); RETURN true;
EXCEPTION WHEN OTHERS THEN RETURN false; END $$
"""


@postgresql
def test_every_type_of_postgresql_is_copied_exactly(database, run):
    run(_TRY)
    run("CREATE TYPE mood AS ENUM ('a', 'A b ', '', '1'); CREATE TYPE pair AS (x real, y int)")
    found = run(
        "SELECT format_type(oid, -1), typarray <> 0, EXISTS (SELECT FROM pg_opclass WHERE "
        "opcintype = t.oid AND opcdefault AND opcmethod = 403) FROM pg_type t WHERE typtype IN "
        "('b', 'r', 'm', 'e') AND typinput <> 'array_in'::regproc OR typname = 'pair'"
    ).all()
    assert len(found) > 70
    with_sizes = [
        "numeric(10, 2)",
        "varchar(3)",
        "char(4)",
        "bit(3)",
        "timestamp(0)",
        "interval(0)",
    ]
    without_values, wrong = [], {}
    for number, (kind, has_array, is_ordered) in enumerate(
        [*found, *((kind, True, False) for kind in with_sizes)]
    ):
        run(f"CREATE DOMAIN d{number} AS {kind}")
        v = f"CAST(given AS {kind})"
        columns = [f"{v} AS v", f"CAST({v} AS d{number}) AS in_domain"]
        if has_array and "vector" not in kind.replace("tsvector", ""):
            columns += [
                f"ARRAY[{v}, NULL] AS list",
                f"ARRAY[[{v}], [{v}]] AS grid",
                f"array_fill({v}, '{{1}}', '{{0}}') AS from_zero",
                f"ARRAY[CAST({v} AS d{number})] AS domains",
            ]
        if is_ordered:
            run(f"CREATE TYPE r{number} AS RANGE (subtype = {kind})")
            columns.append(f"r{number}({v}, NULL) AS span")
        texts = run("SELECT array_agg(x) FROM unnest(%s::text[]) x WHERE takes(x, %s)", TEXTS, kind)
        if not (texts := texts.scalar()):
            without_values.append(kind)
            continue
        for n, text in enumerate(texts):
            literal = "'" + text.replace("'", "''").replace("%", "%%") + "'"
            select = f"SELECT {n} AS n, {', '.join(columns).replace('given', literal)}"
            run(f"INSERT INTO a {select}" if n else f"CREATE TABLE a AS {select}")
        run("CREATE TABLE b (LIKE a)")
        refused = copy(database)
        old, new = (dict(run(f"SELECT n, t::text FROM {t} t").all()) for t in "ab")
        if kind == "json":  # whose spacing is not kept, nor the form of a huge exponent
            old, new = (
                {n: row.replace(" ", "").replace("E+", "e") for n, row in t.items()}
                for t in (old, new)
            )
        wrong |= {
            (kind, texts[n]): refused.get(n) or (old[n], new[n])
            for n in old
            if old[n] != new.get(n)
        }
        run("DROP TABLE a, b")
    # A number in one of these stands for an object that is missing, or that has no name of its own.
    for kind, text in list(wrong):
        if kind in ("regclass", "regproc") and text.isdigit() and "column 'v'" in wrong[kind, text]:
            del wrong[kind, text]
    assert not wrong, "\n".join(map(str, wrong.items()))
    # These hold the server's own workings, and take no input at all.
    assert all(kind.startswith("pg_") or kind == "gtsvector" for kind in without_values)


@mariadb
def test_every_type_of_mariadb_is_copied_exactly(database, run):
    names = run(
        "SELECT t.name FROM mysql.help_topic t JOIN mysql.help_category c USING (help_category_id) "
        "WHERE c.name IN ('Data Types', 'Geometry Constructors') UNION SELECT plugin_name "
        "FROM information_schema.plugins WHERE plugin_type = 'DATA TYPE'"
    )
    sizes = ["", "(3)", "(8, 2)", " UNSIGNED", "('a', 'b', '1', 'q\"\\\\')"]
    kinds = {name.removesuffix(" Data Type") for (name,) in names} | {"GEOMETRY"}
    shapes = [
        "POINT(1 2)",
        "LINESTRING(0 0,1 1)",
        "POLYGON((0 0,1 1,0 1,0 0))",
        "MULTIPOINT(1 2)",
        "MULTILINESTRING((0 0,1 1))",
        "MULTIPOLYGON(((0 0,1 1,0 1,0 0)))",
        "GEOMETRYCOLLECTION(POINT(1 2))",
    ]
    values = [*(("%s", t) for t in TEXTS), *(("ST_GeomFromText(%s)", s) for s in shapes)]
    seen, wrong = set(), {}
    for kind in sorted(name + size for name in kinds for size in sizes):
        try:
            run(f"CREATE OR REPLACE TABLE a (n INT, v {kind} NULL) CHARSET utf8mb4")
        except DBAPIError:
            continue  # a page of the help that is no type, or a size that the type does not take
        _, definition = run("SHOW CREATE TABLE a").one()
        if definition in seen or "SERIAL" in kind:
            continue
        seen.add(definition)
        for n, (mark, text) in enumerate(values):
            with suppress(DBAPIError):
                run(f"INSERT INTO a VALUES ({n}, {mark})", text)
        run("CREATE OR REPLACE TABLE b LIKE a")
        refused = copy(database)
        exact = "v * 1e0" if "float" in definition else "CAST(v AS BINARY)"
        old, new = (dict(run(f"SELECT n, {exact} FROM {t}").all()) for t in "ab")
        assert old, kind
        wrong |= {
            (kind, values[n][1]): refused.get(n) or (old[n], new[n])
            for n in old
            if old[n] != new.get(n) and not (n in refused and re.search(rb"-00|^00", old[n]))
        }  # but for dates with a year, a month or a day of 0
    assert len(seen) > 50
    assert wrong == {}


EAST = datetime(2024, 1, 1, 12, tzinfo=ZONE)
DOMAINS = (
    "CREATE DOMAIN price AS numeric(10, 2); CREATE DOMAIN day AS date; "
    "CREATE DOMAIN moment AS timestamp; CREATE DOMAIN label AS text; "
    "CREATE DOMAIN prices AS price[]; CREATE DOMAIN positive AS int CHECK (VALUE > 0); "
    "CREATE TYPE item AS (cost numeric(4, 1), name text); CREATE TYPE mood AS ENUM ('a')"
)
CHANGED = {
    "sqlite": [("STRING", "00123"), ("STRING", "1e3"), ("UUID", "2.50"), ("REAL", b"1")],
    "postgresql": [
        ("price", Decimal("2.555")),
        ("prices", [Decimal("2.555")]),
        ("day", "01/02/2024"),
        ("day[]", "{01/02/2024}"),
        ("moment", EAST),
        ("positive", -1),
        ("mood", "A"),
        ("item", "(2.55,a)"),
        ("int", 2**40),
        ("int[]", [1.5]),
        ("int[]", "{1,,2}"),
        ("int[]", "{1}{2}"),
        ("int[]", {"a": 1}),
        ("timestamp[]", [EAST]),
        ("tsrange", "[2024-01-01 12:00+05:00,)"),
        ("daterange", "[01/02/2024,)"),
        ("datemultirange", "{[2024-01-01 10:00,)}"),
        ("money", Decimal("2.555")),
        ("money[]", [2.555]),
        ("numeric(5, -2)", 12345),
        ("numeric(3, 1)", 100),
        ("real", 0.123456789),
        ("real", 1e300),
        ("interval(0)", timedelta(seconds=1.6)),
        ("interval year", "13 months"),
        ("interval day", timedelta(hours=5)),
        ("interval", 5),
        ("time", timedelta(hours=25)),
        ("time", EAST.replace(tzinfo=None)),
        ("time", "09:30:00+05:00"),
        ("timestamp(0)", "12024-01-31 09:30:00.5"),
        ("varchar(2)", "ab "),
        ("name", "n" * 64),
        ('"char"', "ab"),
        ("text", "a\0"),
        ("bit(2)", 10),
        ("jsonb", "hello"),
        ("jsonb", [float("nan")]),
        ("tsquery", "a b"),
        ("point", "here"),
    ],
    "mariadb": [
        ("double(6, 2)", 2.555),
        ("float", 0.123456789),
        ("double", float("inf")),
        ("time", timedelta(seconds=1.6)),
        ("time", "930"),
        ("time", EAST.replace(tzinfo=None)),
        ("date", 240131),
        ("year", 69),
        ("bit(2)", 4),
        ("enum('a', 'b')", "1"),
        ("enum('a', 'b')", "A"),
        ("set('a', 'b')", "3"),
        ("char(3)", "a "),
        ("varchar(2)", "ab "),
        ("tinytext", "é" * 127 + "  "),
        ("binary(3)", b"a"),
        ("timestamp NOT NULL DEFAULT '2000-01-01'", None),
    ],
}
KEPT = {
    "sqlite": [("STRING", "x", "x"), ("JSON", [1], "[1]"), ("", "007", "007")],
    "postgresql": [
        ("label", "", ""),
        ("price", "2.5", Decimal("2.50")),
        ("float8[]", [1, 2.5], [1.0, 2.5]),
        ("text[]", '["a", null, ""]', ["a", None, ""]),
        ("text[]", '{ a b , "c\\"", NULL, "NULL" }', ["a b", 'c"', None, "NULL"]),
        ("bytea[]", [b"\0"], [b"\0"]),
        ("jsonb[]", [{"a": 1}, [2], "3", None], [{"a": 1}, [2], "3", None]),
        ("jsonb", '{"a": 1}', {"a": 1}),
        ("money", 1234.5, "$1,234.50"),
        ("point", "1.0, 2", "(1,2)"),
        ("real", 0.1, 0.1),
        ("time", "9:30 PM", time(21, 30)),
        ("interval", timedelta(hours=-1), timedelta(hours=-1)),
        ("interval year", "2 years", "2 years"),
        ("date", datetime(2024, 1, 31), date(2024, 1, 31)),
    ],
    "mariadb": [
        ("bit(8)", "5", b"\x05"),
        ("bit(3)", "101", b"\x05"),
        ("float", 1234567, 1234567.0),
        ("time(1)", timedelta(seconds=-1.5), timedelta(seconds=-1.5)),
        ("time", "-1 day, 23:00:00", timedelta(hours=-1)),
        ("set('a', 'b')", ["b", "a"], "a,b"),
        ("enum('it''s', 'b')", "it's", "it's"),
    ],
}


def cases(database, table):
    family = re.match(r"\w+", database)[0]
    if family == "postgresql":
        execute(database, DOMAINS)
    for n, (kind, *values) in enumerate(table[family]):
        execute(
            database, f"CREATE TABLE t{n} (v {kind})" + " CHARSET utf8mb4" * (family == "mariadb")
        )
        yield f"t{n}", kind, *values


def test_a_value_that_its_column_would_change_is_refused(database):
    for table, kind, value in cases(database, CHANGED):
        error = getattr(write_sql(database, table).safe_run([{"v": value}]), "error", None)
        assert isinstance(error, DataError), (kind, value, error)
        # psycopg2 puts the values into the statement, so the server cannot say which it refuses.
        is_unnamed = "psycopg2" in database and error.__cause__ and kind in ("jsonb", "tsquery")
        assert ("row 1: " if is_unnamed else "row 1: column 'v': ") in str(error)


def test_a_value_that_its_column_keeps_is_taken(database):
    for table, kind, value, stored in cases(database, KEPT):
        write_sql(database, table).run([{"v": value}])
        assert rows(read_sql(database, table)) == [{"v": stored}], kind


@mariadb
@pytest.mark.parametrize(
    "query",
    [
        "SELECT x AS `5%` FROM t WHERE n > :n ORDER BY n DESC;",
        "SELECT x AS `5%` FROM t WHERE n > :n ORDER BY n DESC LIMIT :most -- the last",
        "WITH a AS (SELECT * FROM t LIMIT 9) SELECT x AS `5%` FROM a WHERE n > :n ORDER BY n DESC",
        sqlalchemy.select(sqlalchemy.column("x").label("5%"))
        .select_from(sqlalchemy.table("t"))
        .order_by(sqlalchemy.desc(sqlalchemy.column("n")))
        .limit(9),
    ],
)
def test_a_query_gives_every_digit_of_a_float_in_order(database, query):
    execute(
        database,
        "CREATE TABLE t (n INT, x FLOAT)",
        "INSERT INTO t VALUES (1, 1234567), (3, 0.1), (2, 16777216)",
    )
    found = rows(read_sql(database, query, {"n": 0, "most": 9}))
    assert found == [{"5%": x} for x in (0.1, 16777216, 1234567)]


class Document(NamedTuple):
    typed: dict[str, int] | None
    untyped: Any


@postgresql
def test_json_null_is_not_sql_null(database):
    query = "SELECT 'null'::jsonb AS typed, 'null'::jsonb AS untyped UNION ALL SELECT NULL, NULL"
    assert [row["typed"] for row in rows(read_sql(database, query))] == [JSON_NULL, None]
    assert rows(read_sql(database, query, into=Document)) == [(None, JSON_NULL), (None, None)]


@postgresql
def test_arrays_ranges_and_intervals_come_back_from_a_file(database, tmp_path):
    execute(
        database,
        "CREATE TABLE a AS SELECT ARRAY[1.50, NULL] AS list, tstzrange('2024-01-01', NULL) AS span,"
        " '{[1,3)}'::int4multirange AS spans, '1 mon'::interval AS month, '-1 hour'::interval AS"
        " hour, 'infinity'::date AS day, '{\"a\": 1.10}'::jsonb AS document",
        "CREATE TABLE b (LIKE a)",
    )
    (read_sql(database, "a") >> write_csv(tmp_path / "a.csv")).run()
    (read_csv(tmp_path / "a.csv") >> write_sql(database, "b")).run()
    assert execute(database, "SELECT * FROM a EXCEPT SELECT * FROM b") == []


@postgresql
def test_a_servers_styles_change_no_value(database):
    name = database.rpartition("/")[2]
    settings = ["DateStyle = 'SQL, DMY'", "IntervalStyle = sql_standard", "extra_float_digits = 0"]
    execute(database, *(f"ALTER DATABASE {name} SET {setting}" for setting in settings))
    row = {"at": EAST, "span": timedelta(days=-1, hours=1), "x": 0.1 + 0.2}
    write_sql(database, "t").run([row])
    assert rows(read_sql(database, "t")) == [row]


def test_sqlite_text_that_a_datetime_would_cut_is_read_as_text(tmp_path):
    database, fine = f"sqlite:///{tmp_path}/a.db", "2024-01-31 09:30:00.123456789"
    execute(database, "CREATE TABLE t (at DATETIME)", f"INSERT INTO t VALUES ('{fine}')")
    assert rows(read_sql(database, "t")) == [{"at": fine}]


class NaTType(datetime):
    """As pandas' NaT is: a datetime of the year 1 that equals nothing."""

    def __ne__(self, other):
        return True


class Timestamp(datetime):
    nanosecond = 1

    def isoformat(self):
        return super().isoformat() + ".000000001"


def test_pandas_mark_for_no_time_is_no_value_in_every_sink(database, tmp_path):
    given = [{"n": 1, "at": NaTType(1, 1, 1)}]
    write_sql(database, "t").run(given)
    write_csv(tmp_path / "a.csv").run(given)
    write_jsonl(tmp_path / "a.jsonl").run(given)
    assert execute(database, "SELECT * FROM t") == [(1, None)]
    assert (tmp_path / "a.csv").read_text() == "n,at\n1,\n"
    assert (tmp_path / "a.jsonl").read_text() == '{"n":1,"at":null}\n'


def test_nanoseconds_are_not_dropped(database):
    write_sql(database, "t").run([{"at": datetime(2024, 1, 31)}])
    with pytest.raises(DataError, match="finer fraction"):
        write_sql(database, "t").run([{"at": Timestamp(2024, 1, 31)}])


@pytest.mark.parametrize("database", real("postgresql"), indirect=True)
def test_a_new_table_keeps_the_sources_types_through_a_step_where_the_values_do(database):
    columns = "a numeric(10,2), b date, c text[], d numeric(4,1), e int"
    execute(database, f"CREATE TABLE old ({columns})")
    execute(database, "INSERT INTO old VALUES (1.5, NULL, '{x}', 2.5, 123)")
    step = each(lambda row: {**row, "d": row["d"] / 4, "e": f"{row['e']:05}"})
    (read_sql(database, "old") >> step >> write_sql(database, "t")).run()
    query = """SELECT format_type(atttypid, atttypmod) FROM pg_attribute
        WHERE attrelid = 't'::regclass AND attnum > 0 ORDER BY attnum"""
    assert execute(database, query) == [
        *zip(["numeric(10,2)", "date", "text[]", "numeric", "text"])
    ]
    assert execute(database, "TABLE t") == [
        (Decimal("1.5"), None, ["x"], Decimal("0.625"), "00123")
    ]
