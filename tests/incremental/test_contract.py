"""A row's identity is stated, and a position serves one job."""

import os
import re
import shutil
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from operator import attrgetter, itemgetter
from pathlib import Path

import pydantic
import pytest

from headrace import (
    Extract,
    Load,
    Node,
    Reader,
    WiringError,
    combine,
    each,
    fork,
    keep,
    split_by,
    stage,
)
from headrace._streams import spill
from headrace.extend import Block, source
from headrace.io import list_files, read_csv, read_jsonl, read_new, read_sql, write_jsonl, write_sql
from headrace.io.incremental import new_rows
from headrace.testing import MemorySink
from tests.incremental.helpers import ID, Feed, ids, stored
from tests.servers import execute
from tests.support import every_way, raises, same, same_later


def new(rows, state, **options):
    usual = {"cursor": itemgetter("at"), "start": 0, "lag": 5, "name": "n", "state": state}
    return read_new(rows if callable(rows) else lambda since: rows, **usual | options)


def load(rows, state, **options):
    return (new(rows, state, **{"key": ID} | options) >> Load(list)).atomic().run()


def upsert(state):
    return write_sql(state, "t", "upsert", "id", evolve=True)


def tokens(refusal):
    return re.findall(r'accept="([\w,]+)"', str(refusal.value))


# Identity


def test_without_a_key_a_row_may_change_back_under_one_cursor(database):
    for status in "open", "closed", "open":
        rows = [{"id": 1, "at": 9, "status": status}]
        (new(rows, database) >> upsert(database)).atomic().run()
        assert execute(database, "SELECT status FROM t") == [(status,)]


def test_with_a_key_nothing_else_in_a_row_counts(state):
    assert len(load([{"id": 1, "at": 1, "amount": "1.50"}], state)) == 1
    assert load([{"id": 1, "at": 1, "amount": "1.5000", "now": object()}], state) == []
    assert load([{"id": 1, "at": 2}], state) == [{"id": 1, "at": 2}]


@pytest.mark.parametrize("spills", [False, True])
@pytest.mark.parametrize("size", [None, 1, 7])
def test_rows_come_in_order_of_their_cursors_and_ties_as_given(state, size, spills, monkeypatch):
    monkeypatch.setattr(spill, "RUN_BYTES", 2000 if spills else spill.RUN_BYTES)
    rows = [{"id": n, "at": n * 7 % 10} for n in range(70)]

    def read(reading):
        for part in (rows[n : n + size] for n in range(0, 70, size)):
            yield Block(["id", "at"], [ids(part), [row["at"] for row in part]])

    given = source(read, name="blocks") if size else rows
    assert load(given, state) == sorted(rows, key=itemgetter("at"))


@dataclass
class Record:
    id: int


def test_a_source_may_reuse_its_row(state):
    def reusing(since):
        record = Record(0)
        for record.id in (2, 1):
            yield record

    assert load(reusing, state, cursor=attrgetter("id"), key=repr) == [Record(1), Record(2)]


def test_the_floor_allows_for_the_time_that_the_read_took(state, monkeypatch):
    noon, asked, clock = datetime(2020, 1, 1, 12), [], iter([0, 600, 0, 0])
    monkeypatch.setattr(new_rows, "monotonic", clock.__next__)
    options = {"start": datetime(2020, 1, 1), "lag": timedelta(hours=1)}
    for _ in range(2):
        load(lambda since: asked.append(since) or [{"id": 1, "at": noon}], state, **options)
    assert asked[1] == datetime(2020, 1, 1, 10, 50)


@pytest.mark.parametrize(("way_on", "expected"), [(0, [3]), (1, [2, 3])])
def test_an_unknown_row_in_place_of_a_loaded_one_is_refused(state, way_on, expected):
    load([{"id": 1, "at": 1}], state)
    rows = [{"id": 2, "at": 1}, {"id": 3, "at": 2}]
    with pytest.raises(WiringError, match=r"at the cursor 1 .* edit of key=.* deleted") as refusal:
        load(rows, state)
    assert ids(load(rows, state, accept=tokens(refusal)[way_on])) == expected
    assert ids(load([*rows, {"id": 4, "at": 1}], state)) == [4]


def test_a_row_that_has_moved_on_is_not_missing(state):
    load([{"id": 1, "at": 1}], state)
    assert ids(load([{"id": 1, "at": 2}, {"id": 2, "at": 1}], state)) == [2, 1]
    assert ids(load([{"id": 1, "at": 2}, {"id": 2, "at": 1}, {"id": 3, "at": 1}], state)) == [3]


def test_a_position_without_keys_cannot_serve_an_append_unasked(state, monkeypatch):
    rows = [{"id": 1, "at": 1}]
    (new(rows, state) >> MemorySink()).atomic().run()
    flow = (new(rows, state, key=ID) >> MemorySink()).atomic()
    with pytest.raises(WiringError, match="kept without key=") as refusal:
        flow.run()
    monkeypatch.setenv("HEADRACE_ACCEPT", tokens(refusal)[0])
    assert [flow.run(), flow.run()] == [1, 0]


# Kinds of sink


def staging(rows, **options):
    stage(publish=list(rows).clear, discard=list, **options)


@every_way
@pytest.mark.parametrize(
    "make",
    [
        lambda state, seen: write_sql(state, "t"),
        lambda state, seen: write_jsonl("{batch}.jsonl"),
        lambda state, seen: split_by(ID, lambda k: write_jsonl(f"{k}-{{batch}}.jsonl")),
        lambda state, seen: Load(seen.extend),
        lambda state, seen: Node(list) >> same >> Load(seen.extend).with_retry(),
        lambda state, seen: each(Load(seen.append), workers=2) >> list,
        lambda state, seen: each(Node(same_later) >> Load(seen.append)) >> list,
        lambda state, seen: staging,
    ],
)
def test_a_sink_that_would_double_rows_needs_a_key(feed, make, run):
    sink = make(feed.state, seen := [])
    for _ in range(3):  # The later runs are in generated code.
        with pytest.raises(WiringError, match=r"would get them twice\. Add key="):
            run((feed.new(key=None) >> sink).atomic())
    assert (seen, feed.waiting()) == ([], [1, 2, 3])
    run((feed.new() >> sink).atomic())
    assert feed.waiting() == []


def test_an_upsert_needs_none(feed):
    for sink in upsert(feed.state), lambda rows: staging(rows, upserts=True):
        with pytest.raises(WiringError, match=r"would keep the old values\. Drop key="):
            (feed.new() >> sink).atomic().run()
    assert (feed.new(key=None) >> upsert(feed.state)).atomic().run().rows == 3


def test_rejects_may_go_to_any_kind_of_sink(feed):
    check = each(lambda row: row | {"n": 1 // (row["id"] - 2)}, rejects=write_sql(feed.state, "r"))
    assert (feed.new(key=None) >> check >> upsert(feed.state)).atomic().run().rows == 2


@every_way
@pytest.mark.parametrize("join", [Node.__and__, Node.__or__, Node.then])
def test_two_sources_serve_both_kinds_in_one_scope(feed, join, run):
    appending = feed.new() >> write_sql(feed.state, "log")
    flow = join(appending, feed.new(key=None, name="all") >> upsert(feed.state)).atomic()
    run(flow), run(flow)
    assert stored(feed.state, "log") == stored(feed.state) == [1, 2, 3]


# It moves only with a sink


@pytest.mark.parametrize(
    "make",
    [
        lambda new: (new >> list).atomic(),
        lambda new: (new >> list).atomic() >> write_jsonl("late.jsonl"),
        lambda new: ((new >> list) & (Extract([{}]) >> Load(list))).atomic(),
        lambda new: (new >> each(same, rejects=Load(list)) >> list).atomic(),
    ],
    ids=["a look", "a sink after the scope", "another's sink", "only rejects"],
)
def test_rows_that_no_sink_took_are_refused(feed, make):
    with pytest.raises(WiringError, match=r"no sink .* has taken the rows.*Load\(function\)"):
        make(feed.new()).run()
    assert feed.waiting() == [1, 2, 3]


@pytest.mark.parametrize(
    "step",
    [
        Load(raises(OSError())).on_failure(repr),
        each(Load(raises(OSError())).on_failure(repr)) >> list,
        Node(lambda rows: Load(raises(OSError())).safe_run(rows)),
    ],
)
def test_a_load_must_succeed(feed, step):
    for _ in range(3):
        with pytest.raises(WiringError, match="a failure was recovered"):
            (feed.new() >> list >> step).atomic().run()
    assert feed.waiting() == [1, 2, 3]


def test_rows_may_all_be_left_out_on_purpose(feed):
    (feed.new() >> keep(lambda row: False) >> each(Load(print)) >> list).atomic().run()
    assert feed.waiting() == []


def test_a_load_may_come_from_a_resource(feed):
    saving = Reader(lambda file: Load(lambda rows: print(ids(rows), file=file)))
    (feed.new() >> saving.using(partial(open, "log", "w"))).atomic().run()
    assert (Path("log").read_text(), feed.waiting()) == ("[1, 2, 3]\n", [])


# One job


def test_another_job_cannot_go_on_from_the_position(database):
    feed = Feed(database, 1, 2)
    (feed.new() >> write_sql(database, "t")).atomic().run()
    feed.add(3)
    with pytest.raises(WiringError, match=r"has fed table t, which.*another name=") as refusal:
        (feed.new() >> write_sql(database, "u")).atomic().run()
    moved = (feed.new(accept=tokens(refusal)[0]) >> write_sql(database, "u")).atomic()
    assert [moved.run().rows, moved.run().rows, stored(database, "u")] == [1, 0, [3]]
    with pytest.raises(WiringError, match="has fed table u"):  # The token has been spent.
        (feed.new(accept=tokens(refusal)[0]) >> write_sql(database, "t")).atomic().run()


def test_a_job_may_gain_an_output_and_split_by_other_keys(feed):
    split = split_by(ID, lambda key: write_jsonl(f"{key}-{{batch}}.jsonl"))
    (feed.new() >> split).atomic().run()
    feed.add(4)
    assert (feed.new() >> fork(split, write_sql(feed.state, "t"))).atomic().run()[1].rows == 1


def test_a_table_that_has_gone_is_refused(database):
    feed = Feed(database)
    (flow := (feed.new() >> write_sql(database, "t")).atomic()).run()  # which makes no table
    feed.add(1)
    flow.run()
    execute(database, "DROP TABLE t")
    with pytest.raises(WiringError, match="into table t, which is no longer there") as refusal:
        flow.run()
    (feed.new(accept=tokens(refusal)[0]) >> write_sql(database, "t")).atomic().run()
    feed.add(2)
    assert flow.run().rows == 1


def test_another_source_is_refused_and_tokens_add_up(state):
    def job(shop, table, accept=None):
        write_sql(shop := f"sqlite:///{shop}.db", "s", "replace").run([{"id": 1, "at": 1}])
        rows = new(lambda since: read_sql(shop, "s") >> keep(bool), state, key=ID, accept=accept)
        return (rows >> write_sql(state, table)).atomic().run()

    job("eu", "t")
    with pytest.raises(WiringError, match=r"source sqlite:///eu\.db.*is sqlite:///us") as refusal:
        job("us", "u")
    with pytest.raises(WiringError, match="has fed table t") as second:
        job("us", "u", tokens(refusal)[0])
    assert job("us", "u", tokens(second)[0]).rows == 0


def test_a_source_may_have_since_in_its_place(state):
    Path("0.csv").write_text("id\n9\n")
    Path("4.csv").write_text("id\n9\n10\n")
    options = {"cursor": lambda row: int(row["id"])}
    nights = [load(lambda since: read_csv(f"{since}.csv"), state, **options) for _ in range(2)]
    assert list(map(ids, nights)) == [["9"], ["10"]]


# An inbox


def test_a_renamed_file_is_not_new_but_a_copy_is(state):
    inbox = read_new(Extract(lambda: list_files("*.csv")), name="n", state=state)
    flow = (inbox >> Load(list)).atomic()
    Path("a.csv").write_text("1")
    flow.run()
    os.rename("a.csv", "b.csv")
    assert flow.run() == []
    shutil.copy2("b.csv", "c.csv")
    assert flow.run() == ["c.csv"]
    for name in "b.csv", "c.csv":
        os.remove(name)
    Path("d.csv").write_text("1")
    os.utime("d.csv", (1, 1))
    assert [flow.run(), flow.run()] == [["d.csv"], []]


def test_a_sink_that_using_makes_is_remembered(database):
    def job(*tables):
        sinks = [Reader(partial(write_sql, table=t)).using(opened) for t in tables]
        return (new([{"id": 1, "at": 9}], database, key=ID) >> list >> combine(*sinks)).atomic()

    opened = partial(nullcontext, database)
    assert [each.rows for each in job("a", "b").run()] == [1, 1]
    assert [each.rows for each in job("a", "b").run()] == [0, 0]
    with pytest.raises(WiringError, match="has fed table a, which this job does not write"):
        job("b").run()


def test_a_place_with_the_date_in_it_is_known_by_its_name(database, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for day in 1, 2:
        write_jsonl(f"in-{day}.jsonl").run([{"id": day, "at": 10 * day}])
        export = read_jsonl(f"in-{day}.jsonl").named("export")
        daily = write_jsonl(f"out/{day}/{{batch}}.jsonl").named("daily")
        assert (new(export, database, key=ID) >> daily).atomic().run().rows == 1


def test_a_source_may_reuse_a_model(database):
    class Row(pydantic.BaseModel):
        id: int

    def rows(since):
        row = Row(id=0)
        for row.id in 1, 2, 3:
            yield row

    number = attrgetter("id")
    assert [*map(number, load(rows, database, cursor=number, key=number))] == [1, 2, 3]
