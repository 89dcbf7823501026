"""Good data is not replaced by an error message, by nothing, or beside what the role cannot see."""

import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
import sqlalchemy

from headrace import Extract, TooManyRejects, distinct, each, fork, split_by
from headrace.extend import SharedTargetError
from headrace.io import (
    DataError,
    Glob,
    StoreError,
    read_csv,
    read_excel,
    read_json,
    read_jsonl,
    read_lines,
    read_parquet,
    read_sql,
    write_csv,
    write_excel,
    write_json,
    write_jsonl,
    write_lines,
    write_parquet,
    write_sql,
)
from headrace.testing import MemorySink
from tests.io.helpers import failure, rows
from tests.servers import execute, new_database, real
from tests.support import every_way

GOOD = [{"Item No": "1"}]
DB = "sqlite:///a.db"

every_sink = pytest.mark.parametrize(
    ("write", "read"),
    [
        (write_csv("a.csv"), read_csv("a.csv")),
        (write_csv("a.tsv.gz"), read_csv("a.tsv.gz")),
        (write_jsonl("a.jsonl"), read_jsonl("a.jsonl")),
        (write_json("a.json"), read_json("a.json")),
        (write_parquet("a.parquet"), read_parquet("a.parquet")),
        (write_excel("a.xlsx"), read_excel("a.xlsx")),
        (write_sql(DB, "t", "replace", evolve=True), read_sql(DB, "t")),
    ],
    ids=repr,
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@every_way
@every_sink
def test_rows_from_a_file_must_share_a_column_with_the_old_ones(save, write, read, run):
    write.run(GOOD)
    denied = read_jsonl(save('{"error": "denied"}\n', "in.jsonl"), allow_empty=True)
    for source in denied, read_csv(save("Service unavailable\nTry later\n")):
        with pytest.raises(DataError, match=r"columns 'Item No', and .* delete it first"):
            run(source >> each(dict) >> list >> write)
    assert rows(read) == GOOD
    assert run(read_csv(save("item_no,more\n2,3\n")) >> write).rows == 1
    assert run(Extract([{"other": 1}]) >> write).rows == 1


@pytest.mark.parametrize(
    ("read", "good", "bad"),
    [(read_jsonl, '{"id": 1}\n', '{"error": "denied"}\n'), (read_csv, "id\n1\n", "Busy\nWait\n")],
)
def test_the_file_column_is_not_one_that_they_share(save, read, good, bad):
    job = read(save(good, "in.txt"), file_column="source") >> write_jsonl("out.jsonl")
    assert job.run().rows == job.run().rows == 1
    save(bad, "in.txt")
    with pytest.raises(DataError, match="it is not replaced"):
        job.run()


def test_a_file_with_no_rows_must_share_a_column_with_the_others(save):
    save("id,n\n1,2\n", "b.csv"), save("ID\n", "c.csv")
    assert len(rows(read_csv(Glob("*.csv")))) == 1
    save("Quota exceeded\n", "a.csv")
    assert "a.csv: it has no rows" in str(failure(read_csv(Glob("*.csv")), DataError))


@every_sink
def test_a_count_of_rejects_is_believed_but_empties_nothing(write, read):
    flow = each(lambda text: {"Item No": str(int(text))}, rejects=list, max_rejects=5)
    assert (flow >> write_sql(DB, "log")).run("x").rows == 0
    for sink in write, MemorySink():
        sink.run(GOOD)
        with pytest.raises(TooManyRejects, match=r"not emptied, since .* rejected 1 of 1"):
            (flow >> sink).run("x")
    assert rows(read) == GOOD


def test_nor_do_a_sinks_own_rejects(database):
    execute(database, "CREATE TABLE t (n INTEGER CHECK (n > 0))", "INSERT INTO t VALUES (1)")
    with pytest.raises(TooManyRejects, match="not emptied"):
        write_sql(database, "t", "replace", rejects=list, max_rejects=5).run([{"n": 0}])
    write_json("a.json").run(GOOD)
    with pytest.raises(TooManyRejects, match="not emptied"):
        write_json("a.json", rejects=list, max_rejects=5).run([{"n": object()}])
    assert (execute(database, "SELECT n FROM t"), rows(read_json("a.json"))) == ([(1,)], GOOD)


def test_what_only_resembles_a_page_or_a_row_is_read(save):
    assert rows(read_lines(save("<ada> hi\n<alan> hello\n", "chat.txt")))[0] == "<ada> hi"
    expected = [{"region": "north", "2023": "1", "2024": "2"}]
    assert rows(read_csv(save("region,2023,2024\nnorth,1,2\n"))) == expected
    assert "header" in str(failure(read_csv(save("Ada,1815,1852\nAlan,1912,1954\n")), DataError))


# What the role cannot see

FAMILY = (
    "CREATE TABLE parent (id INTEGER PRIMARY KEY)",
    "CREATE TABLE lone (id INTEGER PRIMARY KEY)",
    "CREATE TABLE child (id INTEGER, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE)",
    *(f"INSERT INTO {table} VALUES (1)" for table in ("parent", "lone", "child")),
)


@pytest.fixture(params=real("postgresql", "mariadb"))
def restricted(request, tmp_path):
    """A database, and the URL of a role that can write `parent` and `lone`, and not see `child`."""
    name = user = f"u{uuid.uuid4().hex[:12]}"
    with new_database(request.param, tmp_path) as url:
        if request.param == "postgresql":
            grants = (
                f"CREATE ROLE {user} LOGIN PASSWORD 'p'",
                f"GRANT ALL ON parent, lone, child TO {user}",
                "ALTER TABLE child ENABLE ROW LEVEL SECURITY",
            )
        else:
            user += "@'127.0.0.1'"
            grants = [f"CREATE USER {user} IDENTIFIED BY 'p'"]
            grants += [f"GRANT ALL ON {table} TO {user}" for table in ("parent", "lone")]
        execute(url, *FAMILY, *grants)
        yield url, sqlalchemy.make_url(url).set(username=name, password="p")
        execute(url, "DROP TABLE child, parent, lone", f"DROP USER {user}")


def test_replace_reaches_no_hidden_row(restricted):
    url, as_loader = restricted
    with pytest.raises(StoreError, match=r"mode='replace' .* use mode='upsert'"):
        write_sql(as_loader, "parent", "replace").run([{"id": 1}])
    assert execute(url, "SELECT * FROM child") == [(1,)]
    assert write_sql(as_loader, "lone", "replace").run([{"id": 2}]).rows == 1
    if url.startswith("postgresql"):
        policy = "CREATE POLICY adds ON child FOR INSERT WITH CHECK (true)"
        execute(url, policy)
        with pytest.raises(StoreError, match="must see every row"):
            write_sql(as_loader, "child", "replace").run([{"id": 1}])


@pytest.mark.parametrize("kind", real("postgresql"))
def test_the_hour_that_clocks_repeat_has_distinct_times(kind, tmp_path):
    query = (
        "SELECT at FROM generate_series(timestamptz '2026-10-25 00:00Z', "
        "timestamptz '2026-10-25 01:30Z', interval '30 min') AS at"
    )
    with new_database(kind, tmp_path) as url:
        berlin = read_sql(f"{url}?options=-c%20timezone%3DEurope/Berlin", query)
        found = rows(berlin >> distinct(lambda row: row["at"]))
    assert [str(row["at"])[11:] for row in found][1:3] == ["02:30:00+02:00", "02:00:00+01:00"]
    assert len(found) == 4


# Disks


def test_keys_that_differ_in_case_are_refused_where_the_disk_ignores_it(monkeypatch):
    by_city = split_by(str, lambda city: write_lines(f"{city}.txt"))
    real_exists = os.path.exists

    def exists(path):
        folder, name = os.path.split(os.path.abspath(path))
        return real_exists(folder) and name.lower() in map(str.lower, os.listdir(folder))

    with monkeypatch.context() as patch:
        patch.setattr(os.path, "exists", exists)
        with pytest.raises(SharedTargetError, match=r"PARIS\.txt, which on this disk is also"):
            by_city.run(["Paris", "PARIS", "Lyon"])
    assert os.listdir() == []


def test_a_target_that_cannot_be_replaced_fails_before_anything_is_published(monkeypatch):
    def as_on_windows(old, new):
        raise PermissionError(13, "The process cannot access the file", new)

    write_csv("a.csv").run(GOOD)
    execute(DB, "CREATE TABLE t (n INTEGER)")
    for name in "rename", "replace":
        monkeypatch.setattr(os, name, as_on_windows)
    with pytest.raises(PermissionError, match=r"a\.csv"):
        fork(write_sql(DB, "t"), write_csv("a.csv")).run([{"n": 1}])
    assert (execute(DB, "SELECT * FROM t"), rows(read_csv("a.csv"))) == ([], GOOD)


def test_rows_that_hold_a_unicode_line_separator_are_not_replaced_by_an_error():
    write_jsonl("a.jsonl").run(good := [{"note": "one\u2028two"}])
    Path("in.jsonl").write_text('{"error": "denied"}\n')
    with pytest.raises(DataError, match="not replaced"):
        (read_jsonl("in.jsonl") >> write_jsonl("a.jsonl")).run()
    assert rows(read_jsonl("a.jsonl")) == good


def test_the_next_run_removes_the_draft_of_a_killed_one_but_no_live_draft():
    def drafts():
        return len(list(Path().glob(".*.tmp")))

    def meanwhile():
        yield "a"
        write_lines("b.txt").run(["b"])
        yield str(drafts())

    dying = "write_lines('a.txt').run(os.kill(os.getpid(), 9) for _ in 'a')"
    subprocess.run([sys.executable, "-c", f"import os; from headrace.io import *; {dying}"])
    assert drafts() == 1
    for pid, times in [(1, None), (2, (1, 1))]:  # A new draft and an old one, of another machine.
        (draft := Path(f".a.txt.{'0' * 8}-{pid}.{'0' * 16}.tmp")).touch()
        os.utime(draft, times)
    write_lines("a.txt").run(meanwhile())
    assert (Path("a.txt").read_text(), drafts()) == ("a\n2\n", 1)
