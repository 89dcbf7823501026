"""Which rows `read_new` takes for new."""

import json
import pickle
import shutil
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from operator import itemgetter
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

from headrace import Extract, Load, WiringError, each, flatten
from headrace.extend import Block, source
from headrace.io import (
    DataError,
    StoreError,
    list_files,
    read_csv,
    read_json,
    read_lines,
    read_new,
    read_sql,
    write_jsonl,
    write_lines,
    write_sql,
)
from headrace.io.incremental import positions
from headrace.io.incremental.digests import digest
from tests.incremental.helpers import ID, Feed, stored
from tests.io.helpers import Status
from tests.servers import execute

HOUR, NOON = timedelta(hours=1), datetime(2020, 1, 1, 12)


def load(rows, state, start=0, lag=5, key=itemgetter("at"), name="n"):
    options = {"start": start, "lag": lag, "name": name, "state": state}
    new = read_new(lambda since: rows, cursor=itemgetter("at"), key=key, **options)
    return (new >> Load(list)).atomic().run()


def test_ties_twins_and_late_rows_come_once(database):
    feed = Feed(database, 1, 10, 10)
    assert feed.load() == [1, 10, 10]
    feed.add(10, 6, 5, 11)
    assert feed.load() == [6, 10, 11]  # 5 is later than the lag allows
    assert feed.load() == []
    assert feed.asked == [0, 5, 6]


def test_rows_at_start_come_once_if_the_source_gives_them(state):
    rows = [{"at": 2}, {"at": 3}, {"at": 4}]
    assert (load(rows, state, start=3), load(rows, state, start=3)) == (rows[1:], [])


def test_a_row_that_the_source_leaves_out_for_a_night_is_not_doubled(state):
    assert [len(load(rows, state)) for rows in ([{"at": 1}], [], [{"at": 1}])] == [1, 0, 0]


def test_a_longer_lag_or_an_earlier_start_doubles_nothing(feed):
    feed.add(20)
    feed.load(start=2)
    assert (feed.load(lag=100), feed.asked[-1]) == ([], 15)


def test_a_step_may_change_its_rows(state):
    blocks = source(lambda reading: [Block(["id", "tags"], [[1], [["a"]]])], name="blocks")
    new = read_new(lambda _: blocks, cursor=ID, key=ID, start=0, lag=5, name="n", state=state)
    flow = (new >> each(lambda row: row["tags"].append("b")) >> Load(list)).atomic()
    assert (flow.run(), flow.run()) == ([None], [])


@pytest.mark.parametrize("size", [1, 100], ids=["rows", "blocks"])
def test_a_long_load_keeps_only_the_window(state, size):
    def read(reading):
        for n in range(0, 12_000, size):
            yield {"id": n} if size == 1 else Block(["id"], [range(n, n + size)])

    rows = source(read, name="rows")
    new = read_new(lambda _: rows, cursor=ID, key=ID, start=0, lag=150, name="n", state=state)
    flow = (new >> Load(list)).atomic()
    assert len(flow.run()) == 12_000
    [(seen,)] = execute(state, "SELECT seen FROM headrace_positions")
    assert json.loads(seen)["by_key"][0] == list(range(11_850, 12_000))
    assert flow.trace()["read_new"].skipped == {"old": 12_000}


def test_a_large_position_is_stored_in_parts(database, monkeypatch):
    monkeypatch.setattr(positions, "_PART", 25)
    feed = Feed(database, *range(30))
    assert (len(feed.load(lag=100)), feed.load(lag=100)) == (30, [])
    assert execute(database, "SELECT count(*) FROM headrace_positions")[0][0] > 10


def test_names_are_apart_and_stay_text(database):
    names = ["a", "A", "a ", "'; DROP TABLE x; -- %s :é"]
    feed = Feed(database, 1)
    assert [feed.load(name=name) for name in names * 2] == [[1]] * 4 + [[]] * 4


def test_dates(state):
    day, asked = date(2020, 1, 5), []
    new = read_new(
        lambda since: asked.append(since) or [day],
        cursor=lambda row: row,
        key=str,
        start=date.min,
        lag=timedelta(days=2),
        name="n",
        state=state,
    )
    assert [(new >> Load(list)).atomic().run() for _ in range(2)] == [[day], []]
    assert asked == [date.min, date(2020, 1, 2)]


def test_times_with_a_zone_are_compared_as_instants(state):
    zone = ZoneInfo("Europe/Berlin")
    early, late = (datetime(2020, 10, 25, 2, m, tzinfo=zone, fold=f) for m, f in ((50, 0), (10, 1)))
    options = {"start": NOON.replace(tzinfo=zone), "lag": timedelta(minutes=30)}
    assert len(load([{"at": early}], state, **options)) == 1
    assert load([{"at": early.astimezone(UTC)}, {"at": late}], state, **options) == [{"at": late}]


@pytest.mark.parametrize("in_a_block", [False, True])
@pytest.mark.parametrize(
    ("cursor", "words"),
    [
        (None, "the cursor is None.*COALESCE"),
        ("2020-01-02", r"start is a datetime with no zone.*datetime\.fromisoformat"),
        (NOON.replace(tzinfo=UTC), "start is a datetime with no zone"),
        (NOON.date(), "start is a datetime"),
        (datetime.now() + timedelta(days=2), "in the future"),
    ],
    ids=["none", "text", "zone", "date", "future"],
)
def test_a_bad_cursor_is_refused(state, cursor, words, in_a_block):
    block = Block(["at"], [[NOON, cursor]])
    rows = source(lambda reading: [block], name="block") if in_a_block else list(block)
    with pytest.raises(DataError, match=f"read_new 'n', row 2: .*{words}"):
        load(rows, state, NOON, HOUR)
    assert len(load([{"at": NOON}], state, NOON, HOUR)) == 1


def test_a_fraction_is_no_cursor_and_an_opaque_key_is_refused(state):
    with pytest.raises(DataError, match=r"1\.5, but start is an integer"):
        load([{"at": 1.5}], state)
    with pytest.raises(DataError, match=r"a key cannot be compared.*type object"):
        load([{"at": 1, "client": object()}], state, key=itemgetter("client"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"lag": None}, "a positive integer, not None"),
        ({"lag": 0}, "a positive integer, not 0"),
        ({"lag": HOUR}, "a positive integer"),
        ({"start": NOON, "lag": 3600}, "a positive timedelta"),
        ({"start": NOON, "lag": -HOUR}, "a positive timedelta"),
        ({"start": NOON.date(), "lag": 36 * HOUR}, "whole days"),
        ({"start": "2020-01-01"}, "a datetime, a date or an integer"),
        ({"cursor": "at"}, r"lambda row: row\['at'\]"),
        ({"key": "id"}, r"key is a function of a row: lambda row: row\['id'\]"),
        ({"cursor": None}, "or a node with none of them"),
        ({"name": ""}, "name is text"),
        ({"source": "orders"}, "lambda since: read_sql"),
    ],
)
def test_a_slip_is_refused_while_building(options, words):
    usual = {"source": range, "cursor": abs, "start": 0, "lag": 1, "name": "n", "state": Path("s")}
    options = usual | options
    with pytest.raises((TypeError, ValueError), match=words):
        read_new(options.pop("source"), **options)


def test_a_node_may_take_since_or_ignore_it(state):
    for name, node in ("a", Extract(lambda since: range(since, 3))), ("b", Extract([0, 1, 2])):
        new = read_new(node, cursor=abs, key=abs, start=1, lag=1, name=name, state=state)
        assert [(new >> Load(list)).atomic().run() for _ in range(2)] == [[1, 2], []]


def test_another_kind_of_cursor_is_refused(state):
    load([{"at": 1}], state)
    with pytest.raises(ValueError, match=r"kind 'integer'.*use another name="):
        load([], state, NOON, HOUR)


def test_a_table_is_copied_with_its_types(database):
    execute(database, "CREATE TABLE s (id INTEGER, n INTEGER)", "INSERT INTO s VALUES (1, NULL)")
    whole = read_sql(database, "s")
    new = read_new(lambda _: whole, cursor=ID, key=ID, start=0, lag=5, name="n", state=database)
    flow = (new >> write_sql(database, "t")).atomic()
    flow.run()
    execute(database, "INSERT INTO s VALUES (2, 7)")
    flow.run()
    assert execute(database, "SELECT * FROM t ORDER BY id") == [(1, None), (2, 7)]


def test_a_paged_api(web, state):
    rows = [{"id": n} for n in (1, 2, 3)]

    def page(handler):
        query = {k: int(v) for k, [v] in parse_qs(urlsplit(handler.path).query).items()}
        found, at = [row for row in rows if row["id"] > query["since"]], query.get("at", 0)
        body = {"items": found[at : at + 2], "next": at + 2 if found[at + 2 :] else None}
        handler.reply(json.dumps(body).encode())

    url = web.serve("/rows", page)

    def pages(since):
        return read_json(
            f"{url}?since={since}", at="items", next_page=lambda b, _: {"at": b["next"]}
        )

    new = read_new(pages, cursor=ID, key=ID, start=0, lag=3, name="n", state=state)
    flow = (new >> write_jsonl("{batch}.jsonl")).atomic()
    counts = [flow.run().rows]
    rows += [{"id": 2}, {"id": 4}]
    counts.append(flow.run().rows)
    rows.clear()
    assert [*counts, flow.run().rows] == [3, 2, 0]


def test_files_not_seen_before(database, tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    new = read_new(Extract(lambda: list_files(inbox / "*.csv")), name="inbox", state=database)
    rows = (
        each(lambda path: read_csv(path).run()) >> flatten >> each(lambda r: {"id": int(r["id"])})
    )
    flow = (new >> rows >> write_sql(database, "t")).atomic()
    assert flow.run().rows == 0
    (inbox / "b.csv").write_text("id\n1\n")
    flow.run()
    (inbox / "a.csv").write_text("id\nx\n")
    assert isinstance(flow.safe_run().error, ValueError)
    (inbox / "a.csv").write_text("id\n2\n")
    assert [flow.run().rows, flow.run().rows, stored(database)] == [1, 0, [1, 2]]
    with pytest.raises(FileNotFoundError):
        list_files(inbox / "*.txt")


def test_a_missing_inbox_is_an_error(state):
    new = read_new(Extract(lambda: list_files("inbx/*.csv")), name="inbox", state=state)
    with pytest.raises(FileNotFoundError, match="no file matches"):
        new.head()


def test_an_inbox_and_batches_in_s3(bucket, state):
    new = read_new(Extract(lambda: list_files(f"{bucket}/in/*")), name="inbox", state=state)
    flow = (new >> write_lines(f"{bucket}/out/{{batch}}.txt")).atomic()
    flow.run()
    write_lines(f"{bucket}/in/a").run(["x"])
    assert list(read_lines(flow.run().location).run()) == [f"{bucket}/in/a"]
    assert len(list_files(f"{bucket}/out/00000[12].txt")) == 2


def test_it_pickles(state):
    new = read_new(range, cursor=abs, key=abs, start=3, lag=1, name="n", state=state)
    flow = (new >> write_lines("{batch}.txt")).atomic()
    assert pickle.loads(pickle.dumps(flow)).run().location == "000001.txt"


@dataclass
class Pair:
    b: object
    a: object


def test_what_a_digest_ignores_and_what_it_does_not():
    same = [{"a": 1, "b": "x"}, {"b": "x", "a": 1, "c": None}, Pair("x", 1)]
    assert len(set(map(digest, same))) == 1
    values = [
        1,
        "1",
        1.0,
        True,
        b"1",
        [1],
        [[1]],
        ["1"],
        {"a": 1},
        {1: 1},
        "",
        [],
        {},
        [None],
        None,
    ]
    assert len({digest({"a": value}) for value in values}) == len(values)


# What positions-v1.sqlite has seen. Neither may ever change: every release must open that file.
KEPT = {
    "at": NOON,
    "text": 'é"\n',
    "numbers": [1, -2.5, Decimal("1.10"), True, None],
    "times": (date(2020, 1, 1), time(1, 2), HOUR, NOON.replace(tzinfo=timezone(HOUR))),
    "others": {"bytes": b"\0", "id": UUID(int=1), "set": {"x", "y"}, "status": Status.SHIPPED},
    "record": Pair(Path("a"), None),
}


def test_a_position_of_version_1_opens(state):
    shutil.copy(Path(__file__).with_name("positions-v1.sqlite"), "state.db")
    assert load([KEPT] * 3, state, NOON - 9 * HOUR, HOUR, name="orders") == [KEPT]
    inbox = read_new(Extract(["inbox/a.csv", "inbox/b.csv"]), name="inbox", state=state)
    assert (inbox >> write_lines("{batch}.txt")).atomic().run().rows == 1
    assert Path("000002.txt").read_text() == "inbox/b.csv\n"
    assert load([KEPT | {"more": 1}] * 3, state, NOON - 9 * HOUR, HOUR, name="orders") == []
    feed = Feed(state, 4, 5, 6, 11)  # 10 is left out for a night, and so stays listed whole.
    assert feed.load() == [6, 11]
    feed.add(10, 10)
    assert [feed.load(), feed.load()] == [[10], []]


def test_a_position_of_version_1_serves_an_upsert_and_refuses_a_changed_row(state):
    shutil.copy(Path(__file__).with_name("positions-v1.sqlite"), "state.db")
    with pytest.raises(WiringError, match="cannot tell if that is new"):
        load([KEPT | {"text": "edited"}], state, NOON - 9 * HOUR, HOUR, name="orders")
    new = Feed(state, 4, 5, 6, 10, 11).new(key=None)
    (new >> write_sql(state, "t", "upsert", "id")).atomic().run()
    assert stored(state) == [6, 10, 11]


def test_a_position_of_version_2_opens(state):
    """It has loaded 1, 6 and 10 into t by key, and the same into u with none."""
    shutil.copy(Path(__file__).with_name("positions-v2.sqlite"), "state.db")
    feed = Feed(state, 1, 6, 7, 10, 10)
    assert (feed.new() >> write_sql(state, "t")).atomic().run().rows == 2
    new = feed.new(key=None, name="all")
    assert (new >> write_sql(state, "u", "upsert", "id")).atomic().run().rows == 4
    assert (stored(state), stored(state, "u")) == ([1, 6, 7, 10, 10], [1, 6, 7, 10])


@pytest.mark.parametrize(
    ("change", "words"),
    [("version = 3", "version 3 of its format.*upgrade"), ("seen = '{'", "damaged; restore it")],
)
def test_a_position_that_cannot_be_read_is_refused(database, change, words):
    (feed := Feed(database, 1)).load()
    execute(database, f"UPDATE headrace_positions SET {change}")
    with pytest.raises(StoreError, match=words):
        feed.load()
