"""Lazy work is done, refused or warned of, and never just left out."""

import io
import sqlite3
import warnings
from typing import NamedTuple

import pytest

from headrace import (
    Extract,
    Node,
    Transform,
    WiringError,
    batch,
    each,
    flatten,
    fork,
    graph,
    keep,
    parallel,
    requires,
    take,
    when,
)
from headrace.io import read_csv, write_csv, write_lines, write_sql
from headrace.testing import MemorySink, fail_first
from tests.support import every_way, notes, raises, same, same_later

DONE = Extract("done")


class Counted(NamedTuple):
    rows: object
    count: int


def relay(rows):
    yield from rows


async def arrive(rows):
    for row in rows:
        yield row


LAZY = {
    "each": each(same),
    "later steps": each(same) >> keep(bool) >> batch(2),
    "wrapped": each(same) >> enumerate,
    "retried": each(same).with_retry(),
    "named": (each(same) >> take(9)).named("lazy"),
    "generator": Node(relay),
    "async generator": Node(arrive),
    "map": Node(lambda rows: map(same, rows)),
    "in a tuple": Node(lambda rows: (1, (2, relay(rows)))),
    "in a named tuple": Node(lambda rows: Counted(relay(rows), 3)),
}
DROPPERS = {
    "constant": lambda lazy: lazy >> DONE,
    "function of nothing": lambda lazy: lazy >> Extract(lambda: 1),
    "retried source": lambda lazy: lazy >> Extract(lambda: 1).with_retry(),
    "group": lambda lazy: lazy >> parallel(DONE, DONE),
    "then": lambda lazy: lazy.then(DONE),
    "tap": lambda lazy: Node(same).tap(lazy),
    "when": lambda lazy: lazy >> when(Extract(False), list).otherwise(DONE),
    "test": lambda lazy: when(lazy, DONE).otherwise(DONE),
    "flat_map": lambda lazy: lazy >> DONE.flat_map(Extract),
    "fork": lambda lazy: lazy >> fork(DONE),
    "each": lambda lazy: Node(lambda rows: [rows]) >> each(lazy) >> each(DONE) >> list,
}


@every_way
@pytest.mark.parametrize("lazy", LAZY.values(), ids=LAZY)
@pytest.mark.parametrize("drop", DROPPERS.values(), ids=DROPPERS)
def test_no_combinator_drops_a_lazy_result(run, lazy, drop):
    with pytest.raises(WiringError, match="never be done"):
        run(drop(lazy), [1, 2, 3])


def test_what_has_no_work_left_may_be_dropped():
    with sqlite3.connect(":memory:") as database:
        assert (Node(database.execute) >> DONE).run("create table t (n)") == "done"
    database.close()
    assert (each(same) >> (lambda rows: (sum(rows), rows)) >> DONE).run([1]) == "done"


@pytest.mark.parametrize(
    "neglect",
    [
        lambda: each(same).run([1]) and None,
        lambda: (each(same) >> enumerate).run([1]) and None,
        lambda: (each(same) >> (lambda rows: "done")).run([1]),
        lambda: (each(same) >> (lambda rows: "done")).trace([1]),
    ],
)
def test_a_stream_that_your_own_code_never_reads_gives_one_warning(neglect):
    with pytest.warns(RuntimeWarning, match=r"'each\(same\)' was never read") as warned:
        neglect()
    assert [warning.filename for warning in warned] == [__file__]


def test_there_is_no_warning_where_nothing_is_lost_unseen():
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        each(same).run([1]).close()
        read_csv("absent.csv").run()
        (each(same) >> take(0) >> list).run([1])
        (each(same) >> raises(KeyError())).safe_run([1])
        ((each(same) & each(same)) >> flatten >> take(1) >> list).run([1, 2])
        (each(each(same).run) >> fork(flatten >> take(1) >> list)).run([[1, 2]] * 9)
        (each(same) >> Node(raises(KeyError())).on_failure(str)).run([1])
        (each(same) >> relay >> each(same) >> fail_first(1, list)).with_retry().run([1])
    assert warned == []


@every_way
def test_an_iterator_in_a_named_tuple_is_not_read_twice_and_is_covered_by_a_retry(run):
    total = Node(lambda counted: sum(counted.rows))
    counted = Node(lambda rows: Counted(relay(rows), 3))
    for sharing in (total & total, total.with_retry()):
        with pytest.raises(WiringError, match="only once"):
            run(counted >> sharing, [1, 2])
    assert run(counted.with_retry() >> total, [1, 2]) == 3
    with pytest.raises(WiringError, match="only once"):
        Extract(Counted(iter([]), 0))


@pytest.mark.parametrize(
    "sink",
    [write_csv("out.csv"), write_sql("sqlite:///a.db", "t", "replace"), MemorySink()],
    ids=["file", "table", "memory"],
)
@pytest.mark.parametrize(
    "repeat",
    [each, keep, lambda sink: each(Node(same).tap(sink).with_retry(), workers=2)],
)
def test_a_sink_that_replaces_is_not_run_for_each_item(sink, repeat):
    with pytest.raises(WiringError, match="once for each item"):
        repeat(sink)


def test_sinks_that_add_may_be_run_for_each_item(tmp_path, capfd):
    upsert = write_sql(tmp_path / "a.db", "t", "upsert", "n")
    assert len((batch(1) >> each(upsert) >> list).run([{"n": 1}, {"n": 2}])) == 2
    (batch(1) >> each(write_lines("/dev/stdout")) >> list).run("ab")
    assert capfd.readouterr().out == "a\nb\n"


def test_two_members_of_a_group_do_not_replace_one_file(tmp_path):
    out = tmp_path / "out.txt"
    with pytest.raises(WiringError, match="two sinks write"):
        (write_lines(out) & (sorted >> write_lines(out))).run(["a"])
    assert not out.exists()


@pytest.mark.parametrize("then", [Node(list), each(same) >> list, flatten >> list], ids=repr)
def test_a_node_where_data_should_be_names_flat_map(tmp_path, then):
    write_csv(path := tmp_path / "a.csv").run([{"n": 1}])
    assert "flat_map" in notes((Extract(path) >> read_csv >> then).safe_run().error)
    assert "flat_map" in notes((each(read_csv) >> flatten >> list).safe_run([path]).error)
    assert (Extract(path).flat_map(read_csv) >> list).run() == [{"n": "1"}]


def test_the_advice_for_a_handle_works():
    sharing = Node(same).tap(same) >> same_later
    with pytest.raises(WiringError, match=r"getvalue\(\).* dict") as caught:
        sharing.run(buffer := io.BytesIO(b"pdf"))
    assert ">> list" not in str(caught.value)
    assert sharing.run({"file": buffer}) == {"file": buffer}
    database = sqlite3.connect(":memory:")
    assert "fetchall()" in str(sharing.safe_run(database.cursor()).error)
    database.close()


def test_spread_is_advised_only_where_it_helps():
    class Service:
        def price(self, order): ...

    with pytest.raises(WiringError, match=r"It is a method.*obj\.price\.$"):
        Transform(Service.price)
    with pytest.raises(WiringError, match=r"only the error.*or_else"):
        Node(int).on_failure(lambda error, value: value)


def test_the_advice_for_a_reader_works():
    reader = requires(lambda config, n: n + config)
    for user in (Transform, Extract, fork, lambda step: graph(lambda wire: wire >> step)):
        with pytest.raises(WiringError, match=r"\.provide\(config\).*reader\.map\(lambda"):
            user(reader)
    assert (reader.map(each) >> list).provide(1).run([1]) == [2]
