"""Loading, exporting and copying 500,000 rows of 8 columns, beside COPY, petl and pandas.

The figures for the servers need `.ci/services start postgresql mariadb`.
"""

import csv
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from time import perf_counter

import sqlalchemy

from headrace.io import read_csv, read_sql, write_csv, write_sql
from tests import servers
from tests.benchmarks.bench_io import ROWS, make_file, memory
from tests.benchmarks.bench_sql_limits import is_running
from tests.benchmarks.harness import Figure, best

COLUMNS = """(
    id BIGINT PRIMARY KEY, client_id INTEGER, sold_at {moment}, status VARCHAR(16), product TEXT,
    quantity INTEGER, price DECIMAL(12, 2), note TEXT
)"""
TOTALS = """SELECT count(*), sum(client_id), count(quantity), round(sum(price)),
    count(DISTINCT sold_at), sum(length(product)), sum(length(note)) FROM sales"""
ROUNDS = 3


def connect(url):
    """A connection of the driver's own, with its usual settings."""
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    args, options = engine.dialect.create_connect_args(engine.url)
    return closing(engine.dialect.loaded_dbapi.connect(*args, **options))


def loading(url, *works):
    """The fastest time of each into a new table, which all must leave with the same totals."""
    columns = COLUMNS.format(moment="DATETIME" if url.startswith("mariadb") else "TIMESTAMP")
    times, totals = [float("inf")] * len(works), set()
    for _ in range(ROUNDS):
        for n, work in enumerate(works):
            servers.execute(url, "DROP TABLE IF EXISTS sales", f"CREATE TABLE sales {columns}")
            began = perf_counter()
            work()
            times[n] = min(times[n], perf_counter() - began)
            totals.update(servers.execute(url, TOTALS))
    assert len(totals) == 1, totals
    return times


def with_petl(path, url):
    import petl

    class Rows(petl.Table):
        """The least that the servers need. petl's own `select` and `convert` take far longer."""

        def __iter__(self):
            for row in filter(None, petl.fromcsv(str(path))):
                yield row if row[5] else (*row[:5], None, *row[6:])

    def load():
        with connect(url) as connection:
            if url.startswith("mariadb"):
                connection.cursor().execute("SET sql_mode = CONCAT(@@sql_mode, ',ANSI_QUOTES')")
            petl.appenddb(Rows(), connection, "sales")

    return load


def with_pandas(path, url):
    import pandas

    def load():
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
        frame = pandas.read_csv(path, parse_dates=["sold_at"], dtype={"quantity": "Int64"})
        with connect(url) as direct:  # which is the quicker for SQLite, and serves no other
            target = direct if url.startswith("sqlite") else engine
            frame.to_sql("sales", target, if_exists="append", index=False)

    return load


def figure(work, ours, theirs, target=""):
    return Figure(work, ours / theirs, target, f"{ours:.2f} s and {theirs:.2f} s")


def postgresql(path, url):
    dense = path.with_name("dense.csv")  # COPY refuses a blank line
    dense.write_bytes(path.read_bytes().replace(b"\n\n", b"\n"))

    def copy():
        with connect(url) as connection, dense.open("rb") as file:
            with connection.cursor().copy("COPY sales FROM STDIN (FORMAT csv, HEADER)") as stream:
                while data := file.read(2**16):
                    stream.write(data)
            connection.commit()

    append = read_csv(path) >> write_sql(url, "sales")
    upsert = read_csv(path) >> write_sql(url, "sales", "upsert", "id")
    works = with_petl(path, url), with_pandas(path, url), copy, append.run, upsert.run
    petl, pandas, native, we, upserting = loading(url, *works)
    yield figure("CSV into PostgreSQL ÷ COPY", we, native, "<= 2.5")
    yield figure("CSV into PostgreSQL ÷ petl", we, petl)
    yield figure("CSV into PostgreSQL ÷ pandas", we, pandas)
    yield figure("CSV into PostgreSQL as an upsert ÷ COPY", upserting, native)
    yield from exporting(path.parent, url)
    yield from copying(url)


def exporting(folder, url):
    import petl

    def theirs():
        with connect(url) as connection:
            petl.fromdb(connection, "SELECT * FROM sales").tocsv(str(folder / "petl.csv"))

    ours = read_sql(url, "sales") >> write_csv(folder / "ours.csv")
    peer, we = best(theirs, ours.run, rounds=ROUNDS)
    with (folder / "petl.csv").open(newline="") as one, (folder / "ours.csv").open() as other:
        for a, b in zip(csv.reader(one), csv.reader(other), strict=True):
            assert [*a[:2], a[2].replace(" ", "T"), *a[3:]] == b
    yield figure("PostgreSQL to CSV ÷ petl", we, peer)


def copying(url):
    import petl

    servers.execute(url, "ALTER TABLE sales RENAME TO old")

    def piped():
        with connect(url) as old, connect(url) as new:
            with (
                old.cursor().copy("COPY old TO STDOUT") as source,
                new.cursor().copy("COPY sales FROM STDIN") as target,
            ):
                for data in source:
                    target.write(data)
            new.commit()

    def theirs():
        with connect(url) as old, connect(url) as new:
            petl.appenddb(petl.fromdb(old, "SELECT * FROM old"), new, "sales")

    ours = read_sql(url, "old") >> write_sql(url, "sales")
    native, peer, we = loading(url, piped, theirs, ours.run)
    yield figure("table to table on PostgreSQL ÷ COPY piped into COPY", we, native)
    yield figure("table to table on PostgreSQL ÷ petl", we, peer)


def mariadb(path, url):
    petl, we = loading(url, with_petl(path, url), (read_csv(path) >> write_sql(url, "sales")).run)
    yield figure("CSV into MariaDB ÷ petl", we, petl)


def sqlite(path, url):
    ours = read_csv(path) >> write_sql(url, "sales")
    petl, pandas, we = loading(url, with_petl(path, url), with_pandas(path, url), ours.run)
    yield figure("CSV into SQLite ÷ petl", we, petl)
    yield figure("CSV into SQLite ÷ pandas", we, pandas)


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = make_file(folder / "small.csv", ROWS // 10), make_file(folder / "sales.csv", ROWS)
        for figures in postgresql, mariadb, sqlite:
            if not is_running(kind := figures.__name__):
                print(f"no figures for {kind}: .ci/services start {kind}", file=sys.stderr)
                continue
            with servers.new_database(kind, folder) as url:
                yield from figures(files[1], url)
                sink = f"write_sql({url!r}, 'sales', 'replace')"
                yield memory(kind, files, sink, f"read_sql({url!r}, 'sales')")
