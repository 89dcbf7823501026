"""No row is lost or doubled in silence when a source has a limit, or when something changes."""

import os
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from itertools import count
from operator import attrgetter, itemgetter
from pathlib import Path

import pydantic
import pytest
import sqlalchemy

from headrace import Extract, Node, WiringError, each, keep, take
from headrace.io import (
    DataError,
    StoreError,
    list_files,
    read_new,
    read_sql,
    write_jsonl,
    write_lines,
    write_sql,
)
from headrace.jobs.cli.report import summary
from tests.incremental.helpers import Feed, ids, stored
from tests.servers import execute
from tests.support import every_way, same

SINCE = "SELECT * FROM s WHERE id > :since"


def job(source, state, cursor=itemgetter("id"), mode="append", **options):
    new = read_new(source, cursor=cursor, name="n", state=state, **{"start": 0, "lag": 2} | options)
    only_id = each(lambda row: {"id": cursor(row)})
    key = "id" if mode == "upsert" else None
    return (new >> only_id >> write_sql(state, "t", mode, key)).atomic()


def fill(url, *numbers):
    write_sql(url, "s").run({"id": n} for n in numbers)


def limited(url, way, order):
    query = f"{SINCE} {order}"
    table = sqlalchemy.table("s", sqlalchemy.column("id"))
    select = table.select().where(table.c.id > sqlalchemy.bindparam("since")).limit(4)
    select = select.order_by(sqlalchemy.text(order[9:])) if order else select
    reused = take(4) >> each(same) >> list

    def lazily(since):
        yield from read_sql(url, f"{query} LIMIT 4", {"since": since}).run()

    return {
        "limit": lambda since: read_sql(url, f"{query} limit 4", {"since": since}) >> keep(bool),
        "parameter": lambda since: read_sql(url, f"{query} LIMIT :n", {"since": since, "n": 4}),
        "select": lambda since: read_sql(url, select, {"since": since}),
        "generator": lazily,
        "take": lambda since: read_sql(url, query, {"since": since}) >> take(4),
        "reused": lambda since: reused.run(read_sql(url, query, {"since": since}).run()),
    }[way]


every_limit = pytest.mark.parametrize(
    "way", ["limit", "parameter", "select", "generator", "take", "reused"]
)


@every_way
@every_limit
def test_a_limit_in_order_catches_up_or_says_that_it_cannot(state, way, run):
    fill(state, *range(9, 0, -1))
    flow = job(limited(state, way, "ORDER BY id"), state)
    assert [run(flow).rows for _ in range(5)] == [4, 2, 2, 1, 0]
    fill(state, 9, 9, 10)
    assert run(flow).rows == 2
    with pytest.raises(WiringError, match=r"before it came to a new row.*Raise the limit"):
        run(flow)


@every_limit
@pytest.mark.parametrize("order", ["", "ORDER BY id DESC"])
def test_a_limit_out_of_order_is_refused_once_it_is_reached(database, way, order):
    fill(database, 1, 2)
    flow = job(limited(database, way, order), database)
    assert flow.run().rows == 2
    fill(database, 20, 30, 4)
    with pytest.raises(WiringError, match=r"stopped at its (LIMIT 4|take\(4\)).*ORDER BY"):
        flow.run()
    assert stored(database) == [1, 2]


def test_the_limit_of_a_look_up_does_not_count(state):
    fill(state, 2, 1)

    def look_up(row):
        return row if list(read_sql(state, "SELECT * FROM s LIMIT 2").run()) else None

    def source(since):
        list(read_sql(state, "SELECT * FROM s LIMIT 1").run())
        return read_sql(state, f"{SINCE} -- LIMIT 2", {"since": since}) >> each(look_up)

    assert [job(source, state).run().rows for _ in range(2)] == [2, 0]


@pytest.mark.parametrize("hours", [-11, 0, 13])
def test_sqlite_misses_no_time_of_another_zone(state, hours):
    start = datetime(2020, 1, 1, tzinfo=timezone(timedelta(hours=9)))
    zone, query = timezone(timedelta(hours=hours)), "SELECT * FROM s WHERE at > :since"
    new = read_new(
        lambda since: read_sql(state, query, {"since": since}),
        cursor=lambda row: datetime.fromisoformat(row["at"]),
        start=start,
        lag=timedelta(minutes=5),
        name="n",
        state=state,
    )
    for n in (1, 2):
        write_sql(state, "s").run([{"at": (start + timedelta(hours=n)).astimezone(zone)}])
        assert len((new >> list).atomic().run()) == 1


def test_a_later_start_or_a_shorter_lag_skips_nothing(feed):
    feed.add(10)
    feed.load()
    feed.add(7, 11, 30)
    assert feed.load(start=20, lag=1) == [7, 11, 30]


def test_a_start_that_was_too_late_can_be_corrected(feed):
    assert [feed.load(start=start) for start in (9, 2, 0)] == [[], [2, 3], []]


def test_a_date_may_be_late_across_midnight_or_from_the_east(state):
    today = (datetime.now(UTC) + timedelta(hours=14)).date()
    days = [today]
    options = {"start": date(2020, 1, 1), "lag": timedelta(days=1)}
    flow = job(lambda since: days, state, same, **options)
    flow.run()
    days.append(today - timedelta(days=1))
    assert flow.run().rows == 1


def test_a_query_may_gain_a_column(database):
    fill(database, 1, 2, 2)
    counts = []
    for columns in "id", "id, 7 AS n", "id, 7 AS n", "id, 7 AS n, 8 AS m":
        rows = read_sql(database, f"SELECT {columns} FROM s")
        counts.append(job(lambda since, rows=rows: rows, database, lag=9).run().rows)
        fill(database, 2)
    assert counts == [3, 1, 1, 1]


@pytest.mark.parametrize(
    "make",
    [
        lambda *names: make_dataclass("Row", names),
        lambda *names: pydantic.create_model("Row", **dict.fromkeys(names, (int, ...))),
    ],
    ids=["dataclass", "pydantic"],
)
def test_a_record_may_gain_a_field(state, make):
    old, new = make("id")(id=1), make("id", "n")
    nights = [old], [new(id=1, n=5)], [new(id=1, n=5)], [new(id=1, n=6)]
    flows = [job(Extract(rows), state, attrgetter("id")) for rows in nights]
    assert [flow.run().rows for flow in flows] == [1, 0, 0, 1]


def test_all_dicts_may_gain_a_key_but_one_that_does_is_updated(state):
    rows = [{"id": n} for n in range(12)]
    flow = job(lambda since: rows, state, lag=99)
    flow.run()
    rows[3]["refunded"] = True
    assert [flow.run().rows, flow.run().rows] == [1, 0]
    rows[:] = [row | {"tier": 1} for row in [*rows, {"id": 5, "late": True}]]
    assert [flow.run().rows, flow.run().rows] == [1, 0]


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"id": 1, "of": {"a": 1}}, "'n' is gone"),
        ({"id": 1, "n": "5", "of": {"a": 1}}, "'n' has values of another type"),
        ({"id": 1, "n": 5, "of": {"a": 1, "b": 2}}, "'of' has values of another type"),
        ({"id": 1, "n": 5, "of": {"a": 1}, "m": 1}, "'m' is new"),
    ],
)
def test_other_fields_are_refused_where_they_would_double_rows(state, changed, words):
    job(Extract([{"id": 1, "n": 5, "of": {"a": 1}}]), state).run()
    flow = job(Extract([changed]), state)
    new = read_new(
        Extract([changed]), cursor=itemgetter("id"), start=0, lag=2, name="n", state=state
    )
    for refused in flow, (new >> write_jsonl("{batch}.jsonl")).atomic():
        with pytest.raises(DataError, match=f"would be doubled: the field {words}.*to NULL"):
            refused.run()
    execute(state, "UPDATE headrace_positions SET fields = NULL WHERE name = 'n'")
    assert [flow.run().rows, flow.run().rows] == [1, 0]


def test_an_upsert_takes_rows_with_other_fields_again(state):
    for row in {"id": 1, "n": 5}, {"id": 1}:
        assert job(Extract([row]), state, mode="upsert").run().rows == 1


TICKS = count()


class Model(pydantic.BaseModel):
    id: int
    token: pydantic.SecretStr = pydantic.SecretStr("hunter2")
    loaded: int = pydantic.Field(default_factory=lambda: next(TICKS))


@dataclass
class Uncompared:
    id: int
    loaded: int = field(default_factory=lambda: next(TICKS), compare=False)


@dataclass
class Stamped:
    id: int
    loaded: int = field(default_factory=lambda: next(TICKS))


@pytest.mark.parametrize("kind", [Model, Uncompared])
def test_a_field_that_is_made_on_reading_is_not_compared(state, kind):
    flow = job(lambda since: [kind(id=1)], state, attrgetter("id"))
    assert [flow.run().rows, flow.run().rows] == [1, 0]
    assert b"hunter2" not in Path("state.db").read_bytes()


def test_a_dataclass_must_say_so(state):
    (flow := job(lambda since: [Stamped(1)], state, attrgetter("id"))).run()
    with pytest.raises(DataError, match="'loaded' has a default_factory, and not compare=False"):
        flow.run()


def inbox(pattern, state):
    return (read_new(Extract(lambda: list_files(pattern)), name="n", state=state) >> list).atomic()


def test_a_file_that_has_changed_is_refused_but_not_one_that_was_touched(state):
    (file := Path("a.csv")).write_text("1")
    (flow := inbox("*.csv", state)).run()
    os.utime(file, (1, 1))
    assert flow.run() == inbox(Path("*.csv").absolute(), state).run() == []
    file.write_text("2")
    with pytest.raises(StoreError, match=r"a\.csv has changed.*Give it a new name"):
        flow.run()
    file.rename("b.csv")
    assert flow.run() == ["b.csv"]


def test_so_is_an_object_in_s3(bucket, state):
    (write := write_lines(f"{bucket}/in/a")).run(["x"])
    flow = inbox(f"{bucket}/in/*", state)
    assert [len(flow.run()), len(flow.run())] == [1, 0]
    write.run(["y"])
    with pytest.raises(StoreError, match="in/a has changed"):
        flow.run()


def test_the_files_of_another_load_are_not_replaced(database, tmp_path):
    feed, sink = Feed(database, 1), write_jsonl(tmp_path / "{batch}.jsonl")
    (flow := (feed.new() >> sink).atomic()).run()
    with pytest.raises(FileExistsError, match=r"rows of the position 'feed'.*another name"):
        (feed.new(name="other") >> sink).atomic().run()
    flow.run()
    execute(database, "DELETE FROM headrace_positions")
    with pytest.raises(FileExistsError, match="a load that has got further"):
        flow.run()


def test_a_sink_after_the_scope_is_refused(feed):
    with pytest.raises(WiringError, match="before the sink after it has the rows"):
        ((feed.new() >> list).atomic() >> each(same) >> write_sql(feed.state, "t")).run()
    assert feed.waiting() == [1, 2, 3]
    load = (feed.new() >> write_sql(feed.state, "t")).atomic()
    (load >> (lambda written: [written]) >> write_jsonl("report.jsonl")).run()


def test_a_checkpoint_may_follow_but_not_hold_it(feed):
    held = (feed.new() >> list).checkpoint(version="1")
    with pytest.raises(WiringError, match="inside a checkpoint"):
        (held >> write_sql(feed.state, "t")).resumable("journal").run()
    flow = feed.new() >> each(Node(dict).checkpoint()) >> list
    assert (ids(flow.resumable("journal").run()), feed.waiting()) == ([1, 2, 3], [])


def test_the_command_reports_a_numbered_file_once(feed, capsys):
    trace = (feed.new() >> write_jsonl("{batch}.jsonl")).atomic().trace()
    summary([trace["read_new"], trace["write_jsonl"]], trace.result.value)
    assert capsys.readouterr().err.endswith("rejected 0 rows\nwrote 3 rows to 000001.jsonl\n")
