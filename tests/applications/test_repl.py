import itertools
import traceback
from contextlib import nullcontext
from functools import reduce
from operator import rshift

import pytest

from headrace import (
    Extract,
    Node,
    Reader,
    WiringError,
    combine,
    each,
    fork,
    graph,
    requires,
    stage,
    when,
)
from headrace.testing import MemorySink

parse = Node(int).named("parse")


def test_step_gives_one_step_as_a_node():
    flow = (
        Node(str.split) >> each(parse.with_retry()) >> (list >> Node(sum)).named("add up")
    ).atomic()
    assert (flow.step("parse").run("7"), flow.step("add up").run([1, 2])) == (7, 3)
    assert (Node(abs) >> abs).step("abs").run(-1) == 1
    with pytest.raises(LookupError, match=r"step found no 'prase'.*split, parse"):
        flow.step("prase")
    with pytest.raises(LookupError, match=r"several steps are named 'parse'"):
        (parse >> Node(abs).named("parse")).step("parse")


@graph
def words(text):
    split = text >> str.split
    return combine(split >> max >> parse >> abs, split)


@pytest.mark.parametrize(
    ("flow", "result"),
    [
        (Node(str.strip) >> parse >> str, -7),
        (
            (Node(str.strip) >> parse >> str).with_retry().with_timeout(9).on_failure(str).atomic(),
            -7,
        ),
        (Node(str.strip) >> (Node(len) & (parse >> abs)), -7),
        (Node(len).then(parse).then(len), -7),
        (Node(str.strip).tap(parse >> abs) >> len, "-7"),
        (Node(str.split) >> each(parse >> abs) >> sum, [-7]),
        (Node(str.split) >> fork(list, each(parse) >> sum), [-7]),
        (words >> len, -7),
    ],
)
def test_until_ends_with_the_step(flow, result):
    found = flow.until("parse").run(" -7 ")
    assert (list(found) if isinstance(result, list) else found) == result


def test_until_refuses_what_has_no_one_place():
    with pytest.raises(LookupError, match="several"):
        (parse >> str >> parse).until("parse")
    with pytest.raises(WiringError, match=r"use step\('parse'\)"):
        when(bool, parse).otherwise(len).until("parse")


def test_head_gives_the_first_rows_and_closes_the_source():
    log = []

    def numbers():
        try:
            yield from itertools.count()
        finally:
            log.append("closed")

    assert (Extract(numbers) >> each(str)).head(2) == ["0", "1"]
    assert log == ["closed"]
    assert Node(range).head(5, 3) == [0, 1, 2]


def test_head_publishes_nothing():
    sink, rejects, fates = MemorySink(), MemorySink(), []
    job = (Extract(["x", "1", "2"]) >> each(parse, rejects=rejects) >> sink).atomic()
    with pytest.raises(WiringError, match=r"until\("):
        job.head()
    assert job.until("parse").head(1) == [1]
    assert sink.rows == rejects.rows == []

    def save(row):
        stage(publish=lambda: fates.append("published"), discard=lambda: fates.append("discarded"))

    assert (each(save).head(1, [1]), fates) == ([None], ["discarded"])
    with pytest.raises(WiringError, match="until"):
        Reader(lambda _: job).using(nullcontext).head()
    assert Reader(lambda _: job.until("parse")).using(nullcontext).head(1) == [1]
    assert rejects.rows == []

    @graph
    def saves(given):
        rows = given >> list
        saved = rows >> sink
        return combine(saved, saved, rows)

    assert saves.until("list").head(1, "ab") == ["a"]


@requires
def scale(config, n):
    return n * config


def load(config):
    return Extract(config)


def test_a_reader_prints_as_it_was_written():
    source = Reader(load)
    assert repr(scale) == "Reader(scale)"
    assert repr(source >> scale >> (Node(abs) >> str)) == "Reader(load) >> scale >> abs >> str"
    assert repr(int >> (scale & scale & (scale | abs))) == "int >> (scale & scale & (scale | abs))"
    assert (
        repr((source >> scale).map(Node.atomic).local(len))
        == "(Reader(load) >> scale).map(atomic).local(len)"
    )
    assert repr(source.flat_map(load)) == "Reader(load).flat_map(load)"


@pytest.mark.parametrize("rest", [[], [list], [each(str)]])
def test_head_blames_itself_for_a_step_that_stages(rest):
    fates = []

    def save(rows):
        stage(publish=lambda: fates.append("published"), discard=lambda: fates.append("discarded"))
        return rows

    with pytest.raises(WiringError, match=r"head would run a sink.*until\(") as caught:
        reduce(rshift, [save, *rest], Extract([1])).head(1)
    shown = "".join(traceback.format_exception(caught.value))
    assert ("take(" in shown, "atomic" in shown, fates) == (False, False, ["discarded"])
