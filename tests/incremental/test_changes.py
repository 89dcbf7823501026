"""No row is lost or doubled in silence when a source has a limit, or when something changes."""

import os
from datetime import UTC, date, datetime, timedelta, timezone
from operator import itemgetter
from pathlib import Path

import pytest
import sqlalchemy

from headrace import Extract, Load, Node, WiringError, each, keep, take
from headrace.io import (
    StoreError,
    list_files,
    read_new,
    read_sql,
    write_jsonl,
    write_lines,
    write_sql,
)
from headrace.jobs.cli.report import summary
from tests.incremental.helpers import ID, Feed, ids, stored
from tests.servers import execute
from tests.support import every_way, same

SINCE = "SELECT * FROM s WHERE id > :since"


def job(source, state, cursor=ID, **options):
    options = {"key": cursor, "start": 0, "lag": 2} | options
    new = read_new(source, cursor=cursor, name="n", state=state, **options)
    return (new >> each(lambda row: {"id": cursor(row)}) >> write_sql(state, "t")).atomic()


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
    with pytest.raises(WiringError, match=r"without getting past the rows.*Raise the limit"):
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
        key=itemgetter("at"),
        start=start,
        lag=timedelta(minutes=5),
        name="n",
        state=state,
    )
    for n in (1, 2):
        write_sql(state, "s").run([{"at": (start + timedelta(hours=n)).astimezone(zone)}])
        assert len((new >> Load(list)).atomic().run()) == 1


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


def inbox(pattern, state):
    return (
        read_new(Extract(lambda: list_files(pattern)), name="n", state=state) >> Load(list)
    ).atomic()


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


def test_a_checkpoint_may_follow_but_not_hold_it(feed):
    held = (feed.new() >> list).checkpoint(version="1")
    with pytest.raises(WiringError, match="inside a checkpoint"):
        (held >> write_sql(feed.state, "t")).resumable("journal").run()
    flow = feed.new() >> each(Node(dict).checkpoint()) >> Load(list)
    assert (ids(flow.resumable("journal").run()), feed.waiting()) == ([1, 2, 3], [])


def test_the_command_reports_a_numbered_file_once(feed, capsys):
    trace = (feed.new() >> write_jsonl("{batch}.jsonl")).atomic().trace()
    summary([trace["read_new"], trace["write_jsonl"]], trace.result.value)
    assert capsys.readouterr().err.endswith("rejected 0 rows\nwrote 3 rows to 000001.jsonl\n")
