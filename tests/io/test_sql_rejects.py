"""Rows that a table refuses: errors with their place, and `write_sql(rejects=)`."""

import asyncio
import pickle
import threading

import pytest

from headrace import Observer, StepTimeout, TooManyRejects, batch, each, fork, keep
from headrace.io import DataError, StoreError, read_jsonl, read_sql, write_jsonl, write_sql
from tests.io.helpers import rows
from tests.io.test_sql import has_table, table
from tests.servers import execute, real


@pytest.fixture
def checked(database):
    execute(database, "CREATE TABLE t (n INTEGER PRIMARY KEY CHECK (n >= 0))")
    return database


def numbers(*values):
    return [{"n": n} for n in values]


def test_the_error_names_the_first_bad_row_and_has_the_drivers_as_its_cause(checked, caplog):
    with pytest.raises(DataError, match="table t, row 778: ") as caught:
        write_sql(checked, "t").run(numbers(*range(777), 5, "x", *range(1000, 2000)))
    assert type(caught.value.__cause__).__name__ in ("IntegrityError", "UniqueViolation")
    assert (table(checked), caplog.records) == ([], [])


def test_every_kind_of_bad_row_is_set_aside_in_order_and_counted(checked):
    bad = []
    given = [*numbers(1, 1, "x", -1), "text", {"n": object()}, *numbers(*range(2, 700))]
    trace = write_sql(checked, "t", rejects=bad.extend).trace(given)
    assert trace.result.value.rows == len(table(checked)) == 699
    assert [row.position for row in bad] == [1, 2, 3, 4, 5]
    assert [row.item for row in bad[:4]] == given[1:5]
    assert all(f"row {row.position + 1}: " in str(row.errors[0]) for row in bad)
    assert (trace["write_sql"].rows_in, trace["write_sql"].rejected) == (704, 5)


def test_a_fault_of_the_table_is_not_a_rows(checked):
    with pytest.raises(DataError, match="no column for 'x'"):
        write_sql(checked, "t", rejects=list, max_rejects=1.0).run([{"x": 1}])
    execute(checked, "CREATE VIEW v AS SELECT DISTINCT n FROM t")
    with pytest.raises(StoreError):
        write_sql(checked, "v", rejects=list, max_rejects=1.0).run(numbers(1))


@pytest.mark.parametrize("in_scope", [False, True])
@pytest.mark.parametrize(
    ("given", "limit", "words"),
    [
        ([-1, -2], None, "every row"),
        ([1, *range(-100, 0)], None, "100 in a row"),
        ([1, *range(-11, 0)], None, "more than a tenth"),
        ([1, -1, -2], 1, "max_rejects=1"),
    ],
)
def test_too_many_rejects_keep_only_the_rejects(checked, tmp_path, in_scope, given, limit, words):
    write_sql(checked, "t").run(numbers(99))
    sink = write_sql(checked, "t", "replace", rejects=write_sql(checked, "bad"), max_rejects=limit)
    with pytest.raises(TooManyRejects, match=words):
        (fork(sink, write_jsonl(tmp_path / "a")) if in_scope else sink).run(numbers(*given))
    assert table(checked) == [(99,)]
    assert len(table(checked, "bad")) == sum(n < 0 for n in given)
    assert not (tmp_path / "a").exists()


def test_the_rejects_of_earlier_steps_are_kept_too(checked):
    parse = each(lambda text: {"n": int(text)}, rejects=write_sql(checked, "unread"))
    flow = parse >> write_sql(checked, "t", rejects=write_sql(checked, "bad"), max_rejects=0)
    assert isinstance(flow.atomic().safe_run(["1", "x", "-1"]).error, TooManyRejects)
    assert [len(table(checked, name)) for name in ("t", "unread", "bad")] == [0, 1, 1]
    flow.atomic().run(["1", "x"])
    assert [len(table(checked, name)) for name in ("t", "unread", "bad")] == [1, 2, 1]


def test_children_are_judged_against_the_parents_of_their_scope(checked):
    execute(checked, "CREATE TABLE child (n INTEGER, FOREIGN KEY (n) REFERENCES t (n))")
    rejects = write_sql(checked, "bad")
    flow = fork(
        write_sql(checked, "child", rejects=rejects),
        keep(lambda row: row["n"] != 3) >> write_sql(checked, "t", rejects=rejects),
    )
    finished = []

    class Counts(Observer):
        def finished(self, step):
            if step.kind == "sink" and step.parent.kind != "sink":
                finished.append(step.rejected)

    written = asyncio.run(flow.observed(Counts()).run_async(numbers(1, -1, 2, 3)))
    assert [each.rows for each in written] == [2, 2]
    assert table(checked, "child") == table(checked) == [(1,), (2,)]
    assert len(table(checked, "bad")) == 3
    assert sorted(finished) == [1, 2]


def test_nothing_is_published_if_the_rejects_cannot_be(checked):
    execute(checked, "CREATE TABLE bad (other INTEGER)")
    with pytest.raises(DataError, match="table bad"):
        write_sql(checked, "t", rejects=write_sql(checked, "bad")).run(numbers(1, -1))
    assert table(checked) == []


def test_rejects_are_discarded_when_another_sink_fails(checked, tmp_path):
    sinks = fork(
        write_sql(checked, "t", rejects=write_jsonl(tmp_path / "out/bad.jsonl")),
        write_sql(checked, "u", key="n"),
    )
    with pytest.raises(DataError, match="table u, row 2"):
        sinks.run(numbers(1, 1))
    assert (table(checked), has_table(checked, "u")) == ([], False)
    assert list(tmp_path.glob("out/*")) == []


def test_a_retry_writes_and_counts_its_rejects_once(checked, tmp_path):
    attempts = iter([ConnectionResetError(), None])

    def flaky(rejected):
        rejected = list(rejected)
        if error := next(attempts):
            raise error
        return rejected

    sink = write_sql(checked, "t", rejects=flaky >> write_jsonl(tmp_path / "bad.jsonl"))
    trace = sink.with_retry(initial_delay=0).trace(numbers(1, -1, 2))
    assert (trace.result.value.rows, trace["write_sql"].rejected) == (2, 1)
    assert table(checked) == [(1,), (2,)]
    assert [row["item"] for row in rows(read_jsonl(tmp_path / "bad.jsonl"))] == numbers(-1)


def test_a_timeout_publishes_neither_rows_nor_rejects(checked):
    timed_out = threading.Event()

    def slow(rejected):
        timed_out.wait(30)
        return list(rejected)

    sink = write_sql(checked, "t", "replace", rejects=slow >> write_sql(checked, "bad"))
    with pytest.raises(StepTimeout):
        sink.with_timeout(0.3).run(numbers(1, -1))
    timed_out.set()
    write_sql(checked, "t").run(numbers(1))  # which waits for the abandoned transaction
    assert (table(checked), has_table(checked, "bad")) == ([(1,)], False)


def test_each_batch_may_have_rejects(checked):
    sink = write_sql(checked, "t", rejects=write_sql(checked, "bad"))
    trace = (batch(2) >> each(sink) >> list).atomic().trace(numbers(1, -1, 2, 3, 4, 4))
    assert [written.rows for written in trace.result.value] == [1, 2, 1]
    assert sum(step.rejected for step in trace.steps) == len(rows(read_sql(checked, "bad"))) == 2


def test_rows_that_are_all_bad_create_no_table(database):
    bad = []
    assert write_sql(database, "t", rejects=bad.extend, max_rejects=1.0).run([1, 2]).rows == 0
    assert ([row.item for row in bad], has_table(database, "t")) == ([1, 2], False)


def test_the_sink_shows_and_pickles_its_rejects(tmp_path):
    sink = write_sql(tmp_path / "a.db", "t", rejects=write_jsonl("bad.jsonl"))
    assert "rejects=write_jsonl('bad.jsonl')" in repr(pickle.loads(pickle.dumps(sink)))
    assert "bad.jsonl" in sink.to_mermaid()
    with pytest.raises(TypeError, match="once for each item"):
        each(sink)
    with pytest.raises(ValueError, match="needs rejects="):
        write_sql(tmp_path / "a.db", "t", max_rejects=1)


@pytest.mark.parametrize("database", real("postgresql"), indirect=True)
@pytest.mark.parametrize("fault", [{"n": "x"}, {"id": 0}])
def test_bad_rows_do_not_have_their_batch_halved(database, fault, monkeypatch):
    execute(database, "CREATE TABLE t (id int PRIMARY KEY, n int)")
    monkeypatch.delattr("headrace.io.sql.write.batches.RowBatch.halves")
    given = [{"id": n, "n": "1", **(fault if n % 100 == 50 else {})} for n in range(1000)]
    assert write_sql(database, "t", rejects=(bad := []).extend).run(given).rows == 990
    assert [row.position for row in bad] == list(range(50, 1000, 100))
    assert execute(database, "SELECT count(*) FROM t") == [(990,)]
