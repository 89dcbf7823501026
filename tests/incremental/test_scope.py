"""The position moves only with its sinks, whatever else the pipeline holds."""

import asyncio
import io
import os
import threading
from pathlib import Path

import pytest

from headrace import (
    Extract,
    Load,
    Node,
    StepTimeout,
    TooManyRejects,
    WiringError,
    batch,
    each,
    flatten,
    fork,
    keep,
    split_by,
    stage,
    take,
)
from headrace.io import (
    StoreError,
    is_transient,
    read_jsonl,
    write_csv,
    write_excel,
    write_json,
    write_jsonl,
    write_lines,
    write_parquet,
    write_rejects,
    write_sql,
)
from headrace.testing import fail_first
from tests.incremental.helpers import Feed, ids, stored
from tests.servers import execute
from tests.support import PATIENCE, every_way, notes, raises, same, same_later, time_out_now


def files():
    return sorted(str(path) for path in Path().rglob("*.*") if path.suffix != ".db")


def assert_refused(feed, flow, words, run=Node.run):
    with pytest.raises(WiringError, match=words):
        run(flow)
    assert (feed.waiting(), files()) == ([1, 2, 3], [])


def one_by_one(rows):
    yield from list(rows)


async def all_later(rows):
    return [row async for row in rows]


def not_two(row):
    return {"id": row["id"] + 0 // (row["id"] - 2)}


@every_way
@pytest.mark.parametrize(
    "step",
    [
        each(same),
        each(same_later, workers=3),
        each(same, workers=2, ordered=False),
        take(4),
        batch(2) >> flatten,
        Node(list) >> take(3),
        Node(list) >> each(same).on_loop() >> all_later,
        Node(all_later),
        Node(one_by_one),
        each(Extract(lambda row: [row, row]) >> take(1) >> list) >> flatten,
        each(lambda row: next(each(same).run([row, row]))),
        each(Node(not_two).on_failure(lambda error: {"id": 2})),
    ],
    ids=repr,
)
def test_steps_that_see_every_row_through(feed, step, run):
    flow = (feed.new() >> step >> write_sql(feed.state, "t")).atomic()
    assert (run(flow).rows, run(flow).rows, stored(feed.state)) == (3, 0, [1, 2, 3])


@every_way
@pytest.mark.parametrize(
    "step",
    [
        take(0),
        take(2),
        each(same, workers=20) >> take(2),
        each(same_later, workers=20) >> take(2) >> all_later,
        batch(9) >> flatten >> take(2),
        Node(list) >> take(2),
        Node(one_by_one) >> take(2),
        Node(lambda rows: [next(rows)]),
        each(same, workers=20) >> (lambda rows: [next(rows)]),
    ],
    ids=repr,
)
def test_a_stream_that_stops_early_is_refused(feed, step, run):
    flow = (feed.new() >> step >> write_jsonl("{batch}.jsonl")).atomic()
    assert_refused(feed, flow, "not read to its end.*use head", run)


def test_a_branch_that_stops_early_is_refused(feed):
    flow = feed.new() >> fork(take(1) >> write_jsonl("{batch}.jsonl"), list)
    assert_refused(feed, flow.atomic(), "not read to its end")


def test_another_source_may_stop_early(feed):
    write_jsonl("other.jsonl").run([{"id": 8}, {"id": 9}])
    other = read_jsonl("other.jsonl") >> take(1) >> list
    ((feed.new() >> fork(Load(list), Extract(1))) & other).atomic().run()
    assert feed.waiting() == []


def test_it_needs_a_scope_around_it(feed):
    for sink in (write_sql(feed.state, "t"), fork(list, list)):
        assert_refused(feed, feed.new() >> sink, r"commit scope.*\.atomic\(\)")


def test_one_name_twice_is_refused(feed):
    flow = (feed.new() >> list) & (feed.new() >> list)
    assert_refused(feed, flow.atomic(), "read twice.*a name of its own")


def marker(rows):
    stage(publish=list(rows).clear, discard=list, name="marker", last=True)


@pytest.mark.parametrize("is_late", [False, True], ids=["begun", "begins later"])
@pytest.mark.parametrize(
    ("sink", "words"),
    [
        (write_sql("sqlite:///other.db", "t"), "would double its rows.*same URL as state="),
        (write_jsonl(io.StringIO()), "would double its rows"),
        (write_sql("sqlite:///state.db", "t", "replace"), "Use mode='append' or 'upsert'"),
        (write_jsonl("t.jsonl"), "Put {batch} in its name"),
        (each(not_two, rejects=write_rejects("bad.csv")) >> list, "Put {batch} in its name"),
        (marker, "cannot be published last"),
    ],
    ids=["append", "open file", "replace", "file", "rejects", "last"],
)
def test_a_sink_that_would_lose_or_double_rows_is_refused(feed, sink, words, is_late):
    def lazily():
        yield from feed.new().run()

    assert_refused(feed, ((Extract(lazily) if is_late else feed.new()) >> sink).atomic(), words)


def test_batch_needs_one_number(feed):
    assert_refused(feed, Extract([1]) >> write_lines("{batch}.txt"), "no read_new has begun")
    a, b = (feed.new(name=n) >> write_jsonl(f"{n}{{batch}}.jsonl") for n in "ab")
    (a | b).atomic().run()
    a.atomic().run()
    with pytest.raises(WiringError, match="do not move in step"):
        (a & b).atomic().run()
    assert files() == ["a000001.jsonl", "a000002.jsonl", "b000001.jsonl"]


@pytest.mark.parametrize(
    ("write", "suffix"),
    [
        (write_csv, "csv.gz"),
        (write_json, "json"),
        (write_lines, "txt"),
        (write_parquet, "parquet"),
        (write_excel, "xlsx"),
    ],
)
def test_each_format_numbers_its_files(feed, write, suffix):
    flow = (feed.new() >> write(f"out/{{batch}}.{suffix}")).atomic()
    names = [f"out/00000{n}.{suffix}" for n in (1, 2)]
    assert [(each.location, each.rows) for each in (flow.run(), flow.run())] == [
        (names[0], 3),
        (names[1], 0),
    ]
    # With no columns to give it, an empty Parquet file would spoil the folder for DuckDB.
    assert files() == (names[:1] if suffix == "parquet" else names)


def test_split_by(feed):
    split = split_by(lambda row: row["id"] % 2, lambda k: write_jsonl(f"{k}/{{batch}}.jsonl"))
    flow = (feed.new() >> split).atomic()
    flow.run()
    feed.add(4)
    flow.run()
    assert files() == ["0/000001.jsonl", "0/000002.jsonl", "1/000001.jsonl"]


def test_an_upsert_may_go_to_another_database(feed):
    (feed.new(key=None) >> write_sql("sqlite:///other.db", "t", "upsert", "id")).atomic().run()
    assert (stored("sqlite:///other.db"), feed.waiting(key=None)) == ([1, 2, 3], [1, 2, 3])
    assert execute(feed.state, "SELECT highest FROM headrace_positions") == [("3",)]


def test_a_file_that_cannot_be_published_holds_back_the_table(database, tmp_path, monkeypatch):
    feed = Feed(database, 1, 2)
    execute(database, "CREATE TABLE t (id INTEGER)")
    sinks = fork(write_sql(database, "t"), write_jsonl(tmp_path / "{batch}.jsonl"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", lambda old, new: raises(PermissionError("read-only"))(old))
        assert isinstance((feed.new() >> sinks).atomic().safe_run().error, PermissionError)
    assert (stored(database), feed.waiting()) == ([], [1, 2])


def test_the_error_tells_what_was_published(feed):
    def broken(rows):
        stage(publish=lambda: 1 / 0, discard=list(rows).clear, name="broken")

    sinks = Node(list) >> (write_jsonl("{batch}.jsonl") & broken)
    error = (feed.new() >> sinks).atomic().safe_run().error
    assert "published: 000001.jsonl; not published: broken, the position 'feed'" in notes(error)


def test_rejects_go_to_a_batch_or_a_table(database, tmp_path):
    execute(database, "CREATE TABLE t (id INTEGER CHECK (id <> 3))")
    feed = Feed(database, 1, 2, 3)
    late = fork(write_rejects(tmp_path / "{batch}.csv"), write_sql(database, "refused"))
    check = each(not_two, rejects=write_sql(database, "bad"))
    flow = (feed.new() >> check >> write_sql(database, "t", rejects=late)).atomic()
    assert (flow.run().rows, flow.run().rows) == (1, 0)
    assert len(execute(database, "SELECT 1 FROM bad UNION ALL SELECT 1 FROM refused")) == 2
    assert "\n3," in (tmp_path / "000001.csv").read_text()


def test_too_many_rejects_keep_their_file_and_the_position(feed):
    check = each(not_two, rejects=write_rejects("{batch}.csv"), max_rejects=0)
    with pytest.raises(TooManyRejects):
        (feed.new() >> check >> write_sql(feed.state, "t")).atomic().run()
    assert (files(), feed.waiting()) == (["000001.csv"], [1, 2, 3])


def test_a_rejected_item_may_lose_its_sink(feed):
    bad, save = [], Node(lambda row: [row]) >> each(not_two) >> write_sql(feed.state, "t")
    (feed.new() >> each(save, rejects=bad.extend) >> list).atomic().run()
    assert (stored(feed.state), len(bad), feed.waiting()) == ([1, 3], 1, [])


@every_way
@pytest.mark.parametrize("where", ["around", "inside", "source", "sink"])
def test_a_retry_loads_each_row_once(feed, where, run):
    def retried(node):
        return node.with_retry(initial_delay=0)

    new, flaky = feed.new(), each(fail_first(1, same, error=ConnectionError()))
    sink = write_sql(feed.state, "t")
    flows = {
        "around": retried((new >> flaky >> sink).atomic()),
        "inside": retried(new >> flaky >> sink).atomic(),
        "source": (retried(new >> flaky) >> sink).atomic(),
        "sink": (new >> list >> retried(flaky >> sink)).atomic(),
    }
    run(flows[where])
    assert (stored(feed.state), feed.waiting()) == ([1, 2, 3], [])


@pytest.mark.parametrize(
    "recovered",
    [
        lambda sink: (sink & raises(OSError())).on_failure(repr),
        lambda sink: (each(not_two) >> sink).on_failure(repr),
        lambda sink: (Node(raises(OSError())) >> sink).or_else(len),
        lambda sink: lambda rows: (sink & raises(OSError())).safe_run(rows),
        lambda sink: lambda rows: sink.safe_run([object()]),
    ],
    ids=["staged", "begun", "not reached", "staged in a step", "begun in a step"],
)
def test_a_recovered_failure_that_cost_a_sink_is_refused(feed, recovered):
    flow = feed.new() >> list >> recovered(write_jsonl("{batch}.jsonl"))
    assert_refused(feed, flow.atomic(), r"a failure was recovered.*around the \.atomic\(\)")


def test_a_recovered_failure_that_cost_rows_is_refused(feed):
    some = (each(same, workers=20) >> each(not_two) >> list).on_failure(lambda error: [])
    flow = feed.new() >> some >> write_jsonl("{batch}.jsonl")
    assert_refused(feed, flow.atomic(), "not read to its end")


def test_a_failure_that_takes_the_position_along_may_be_recovered(feed):
    sink = write_sql(feed.state, "t")
    broken = feed.new() >> each(not_two) >> sink
    broken.on_failure(repr).atomic().run()
    assert feed.waiting() == [1, 2, 3]
    broken.or_else(feed.new() >> sink).atomic().run()
    assert (stored(feed.state), feed.waiting()) == ([1, 2, 3], [])


def test_a_sink_that_failed_has_no_say_in_a_later_position(feed):
    sink = write_jsonl("{batch}.jsonl")
    (feed.new(name="other") >> sink).atomic().run()
    Path("000001.jsonl").unlink()
    broken = feed.new() >> each(not_two) >> sink
    assert broken.or_else(feed.new(name="other") >> sink).atomic().run().location == "000002.jsonl"


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_timeout_moves_nothing(feed, is_inside):
    flow = feed.new() >> list >> Node(same).tap(lambda _: time_out_now()) >> write_csv("{batch}")
    with pytest.raises(StepTimeout):
        (flow.with_timeout(99).atomic() if is_inside else flow.atomic().with_timeout(99)).run()
    assert feed.waiting() == [1, 2, 3]
    (feed.new() >> keep(bool) >> Load(list)).with_timeout(99).atomic().run()
    assert feed.waiting() == []


@pytest.mark.parametrize("earlier_runs", [0, 1])
def test_the_loser_of_an_overlap_can_be_retried(database, earlier_runs):
    feed, errors = Feed(database), []
    for _ in range(earlier_runs):
        (feed.new() >> write_sql(database, "t")).atomic().run()
    feed.add(1, 2)
    both_have_read = threading.Barrier(2)

    def meet(rows):
        if rows:
            both_have_read.wait(PATIENCE)
        return rows

    def is_passing(error):
        errors.append(error)
        return is_transient(error)

    flow = (feed.new() >> list >> meet >> write_sql(database, "t")).atomic()
    flow = flow.with_retry(on=is_passing, initial_delay=0)

    async def both():
        return await asyncio.gather(flow.run_async(), flow.run_async())

    assert sorted(each.rows for each in asyncio.run(both())) == [0, 2]
    assert [(type(e), "another run has moved" in str(e)) for e in errors] == [(StoreError, True)]
    assert stored(database) == [1, 2]


def test_head_moves_nothing_and_a_step_may_follow(feed):
    assert ids(feed.new().head(2)) == [1, 2]
    assert not Path("state.db").exists()
    assert (feed.new() >> Load(list) >> len).atomic().run() == 3
