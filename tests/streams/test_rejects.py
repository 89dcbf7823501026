import itertools
import traceback

import pytest

from headrace import (
    Extract,
    Node,
    Rejected,
    StreamAborted,
    TooManyRejects,
    Validated,
    WiringError,
    each,
    flatten,
    fork,
    keep,
    take,
    validate,
)
from headrace.extend import source
from headrace.testing import MemorySink, Spy, fail_at_row, fail_first
from tests.support import Source, every_way, no_thread_is_left_working, notes, raises, same


def digit(text):
    return Validated.valid(int(text)) if text.isdigit() else Validated.invalid("no digit", "at all")


def parse(text):
    return int(text)


def reading(**options):
    def from_text(text):
        def read(reading):
            for letter in text:
                if letter.isdigit():
                    yield int(letter)
                else:
                    reading.reject(letter, "no digit")

        return source(read, name="read", **options)

    return Node(same).flat_map(from_text)


steps = pytest.mark.parametrize(
    "step",
    [
        lambda **options: validate(digit, **options),
        lambda **options: each(parse, **options),
        lambda **options: each(parse, workers=3, **options),
        lambda **options: each(Node(parse).with_retry(initial_delay=0), **options),
        reading,
    ],
    ids=["validate", "each", "workers", "pipeline", "source"],
)


def items(sink):
    return [(row.item, row.position) for row in sink.rows]


@every_way
@steps
def test_bad_rows_are_set_aside_and_good_ones_go_on(run, step):
    bad = MemorySink()
    assert run(step(rejects=bad) >> list, "1x2y") == [1, 2]
    assert items(bad) == [("x", 1), ("y", 3)]
    assert run(step(rejects=bad) >> list, "1") == [1]
    assert bad.rows == []
    assert run(step(rejects=bad) >> list, "") == []


def test_a_reject_names_its_step_and_holds_every_reason():
    bad = []
    node = keep(str.strip) >> validate(digit, rejects=bad.extend) >> list
    node.run(" 1x")
    assert bad == [Rejected("x", 2, "digit", ("no digit", "at all"))]
    (each(parse, rejects=bad.extend).named("parsing") >> list).run("1x")
    assert (bad[1].step, type(bad[1].errors[0])) == ("parsing", ValueError)


@every_way
@steps
@pytest.mark.parametrize("scoped", [same, Node.atomic])
@pytest.mark.parametrize(
    ("limit", "text", "kept"),
    [
        (1, "1x2y3z", 2),
        (0, "1x", 1),
        (0.25, "1x2y3", 2),
        (None, "xyz", 3),
        (0.99, "x", 1),
    ],
)
def test_too_many_rejects_fail_before_the_end_of_the_data_and_are_kept(
    run, step, scoped, limit, text, kept
):
    bad, good, ended = MemorySink(), MemorySink(), []

    def watch_for_the_end(rows):
        yield from rows
        ended.append(True)

    with pytest.raises(TooManyRejects, match=rf"rejected {kept} of .* The first was item"):
        run(scoped(step(rejects=bad, max_rejects=limit) >> watch_for_the_end >> good), text)
    assert (len(bad.rows), good.rows, ended) == (kept, [], [])


@steps
@pytest.mark.parametrize("limit", [2, 0.5])
def test_the_limit_itself_is_allowed(step, limit):
    assert (step(rejects=list, max_rejects=limit) >> list).run("1x2y") == [1, 2]


def test_a_share_is_of_the_rows_that_reach_the_step():
    node = keep(str.strip) >> each(parse, rejects=list, max_rejects=0.4) >> list
    assert "1 of 2 rows" in str(node.safe_run("     1x").error)


@steps
@pytest.mark.parametrize("stop", [take(2) >> list, lambda rows: [next(rows), next(rows)]])
@pytest.mark.parametrize("scoped", [same, Node.atomic])
def test_stopping_early_keeps_the_rejects_and_still_checks_the_share(step, stop, scoped):
    bad = MemorySink()
    assert scoped(step(rejects=bad) >> stop).run("1x23y") == [1, 2]
    assert items(bad) == [("x", 1)]
    with pytest.raises(TooManyRejects):
        scoped(step(rejects=bad, max_rejects=0.1) >> stop).run("1yz23")
    assert items(bad) == [("y", 1), ("z", 2)]


def test_every_steps_rejects_are_kept_when_one_has_too_many():
    early, beside, late = MemorySink(), MemorySink(), MemorySink()
    inverse = each(lambda n: 1 / n, rejects=late, max_rejects=0)
    node = each(parse, rejects=early) >> fork(each(same, rejects=beside) >> list, inverse >> list)
    beside.rows.append("stale")
    assert isinstance(node.safe_run("1x0").error, TooManyRejects)
    assert (items(early), beside.rows, items(late)) == ([("x", 1)], [], [(0, 1)])


@steps
@pytest.mark.parametrize("after", [fail_at_row(1) >> list, (Node(list) >> raises(KeyError()))])
def test_another_failure_publishes_no_rejects_from_a_scope(step, after):
    bad = MemorySink()
    assert (step(rejects=bad) >> after).atomic().safe_run("1x2").error
    assert bad.rows == []
    no_thread_is_left_working()


@steps
def test_a_failure_part_way_leaves_the_earlier_rejects_file(step):
    bad = MemorySink()
    bad.rows.append("earlier")
    assert (step(rejects=bad) >> fail_at_row(1) >> list).safe_run("1x23").error
    assert bad.rows == ["earlier"]


@steps
@pytest.mark.parametrize("sink", [fail_at_row(0) >> list, Node(list) >> raises(OSError())])
def test_a_failing_rejects_sink_fails_the_run(step, sink):
    good = MemorySink()
    error = (step(rejects=sink) >> good).safe_run("1x" * 99).error
    assert "rejects" in notes(error)
    assert not isinstance(error, TooManyRejects)
    assert good.rows == []


def test_a_rejects_sink_that_reads_nothing_is_a_mistake():
    with pytest.raises(WiringError, match="`extend`, not its `append`"):
        (each(parse, rejects=[].append) >> list).run("1x")


def test_rejects_are_streamed_not_held():
    text = Source("x" * 20_000 + "1")
    lags = [0]

    def sink(rows):
        lags.extend(text.pulled - row.position for row in rows)

    assert (each(parse, rejects=sink, max_rejects=1.0) >> list).run(text) == [1]
    assert (len(lags), max(lags) <= 3 * 1024 + 1) == (20_001, True)


def test_a_wiring_mistake_is_not_a_bad_row():
    node = Extract([1]) >> each(range >> Node(iter) >> (Node(sum) & sum), rejects=list) >> list
    assert isinstance(node.safe_run().error, WiringError)


def test_a_users_own_early_stop_fails_the_share_before_the_sink_publishes():
    def first_only(rows):
        yield next(rows)

    for stop in (lambda rows: itertools.islice(rows, 1), first_only):
        good = MemorySink()
        error = (each(parse, rejects=list, max_rejects=0.1) >> stop >> good).safe_run("x12").error
        assert (type(error), good.rows) == (TooManyRejects, [])


@pytest.mark.parametrize("scoped", [same, Node.atomic])
def test_rejects_are_settled_even_if_a_step_keeps_the_half_read_stream(scoped):
    bad, spy = MemorySink(), Spy(next)
    assert scoped(each(parse, rejects=bad) >> spy).run("x12") == 1
    assert items(bad) == [("x", 0)]
    with pytest.raises(StreamAborted, match="return the stream"):
        next(spy.calls[0])
    with pytest.raises(TooManyRejects):
        scoped(each(parse, rejects=bad, max_rejects=0.1) >> spy).run("x12")


def test_a_reused_exception_does_not_grow_with_each_reject():
    error = KeyError()
    (each(lambda n: n or raises(error)(n), rejects=list, max_rejects=1.0) >> list).run(
        [0] * 500 + [1]
    )
    assert len(traceback.extract_tb(error.__traceback__)) <= 50


@pytest.mark.parametrize("workers", [1, 2])
def test_a_reject_holds_the_row_as_it_came(workers):
    def convert(row):
        return {"a": int(row.pop("a"))}

    bad = MemorySink()
    (each(convert, workers=workers, rejects=bad) >> list).run([{"a": "x"}, {"a": "1"}])
    assert items(bad) == [({"a": "x"}, 0)]


@pytest.mark.parametrize(
    "twice",
    [
        lambda step: step >> each(str) >> step,
        lambda step: Node(str.split) >> each(lambda text: step.run(text)) >> flatten,
    ],
)
def test_rejects_never_replace_those_of_the_same_run(twice):
    bad, table = MemorySink(), MemorySink(append=True)
    with pytest.raises(WiringError, match="already holds rejects of this run"):
        (twice(each(parse, rejects=bad)) >> list).run("1x 2")
    assert ("x", 1) in items(bad)
    assert (twice(each(parse, rejects=table)) >> list).run("1x 2") == [1, 2]
    assert ("x", 1) in items(table)


def test_a_retried_flow_writes_its_rejects_again():
    bad = MemorySink()
    flow = each(parse, rejects=bad) >> list >> fail_first(1, len)
    assert (flow.with_retry(initial_delay=0).run("1x"), items(bad)) == (1, [("x", 1)])
