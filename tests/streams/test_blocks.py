"""A source's blocks reach only a reader that asks for them, and count as their rows."""

import pytest

from headrace import TooManyRejects, each, fork, take
from headrace.extend import Block, blocks, empty_source, source
from headrace.testing import no_delays
from tests.support import PATIENCE, every_way

ROWS = [{"n": n} for n in range(6)]


def read(reading):
    yield Block(["n"], [[0, 1, 2]])
    if reading.keeps_rejects:
        reading.reject("bad", "why")
    yield {"n": 3}
    yield Block(["n"], [[4, 5]])


numbers = source(read, name="numbers")


def sizes(rows):
    return [len(item) if isinstance(item, Block) else "row" for item in blocks(rows)]


@every_way
def test_only_the_next_step_can_ask_for_blocks(run):
    assert run(numbers >> list) == ROWS
    assert run(numbers >> sizes) == [3, "row", 2]
    assert run((numbers >> sizes).with_timeout(PATIENCE).atomic()) == [3, "row", 2]
    assert run(numbers >> each(dict) >> sizes) == ["row"] * 6
    assert run(numbers >> take(2) >> sizes) == ["row"] * 2
    assert run(numbers >> fork(sizes, list)) == (["row"] * 6, ROWS)


@every_way
def test_a_source_that_is_retried_loses_no_row(run):
    def rows_of(items):
        return [row for item in blocks(items) for row in (item if type(item) is Block else [item])]

    faults = [OSError("busy")]

    def flaky(reading):
        if faults:
            raise faults.pop()
        yield from read(reading)

    with no_delays():
        assert run(source(flaky, name="flaky").with_retry() >> rows_of) == ROWS


@pytest.mark.parametrize("reader", [sizes, list])
def test_traces_and_rejects_count_rows(reader):
    kept = []
    trace = (source(read, name="numbers", rejects=kept.extend) >> reader).trace()
    assert (trace["numbers"].rows_out, trace[reader.__name__].rows_in) == (6, 6)
    assert [row.position for row in kept] == [3]
    with pytest.raises(TooManyRejects, match="1 of 7 rows"):
        (source(read, name="numbers", rejects=list, max_rejects=0.1) >> reader).run()


@pytest.mark.parametrize("reader", [sizes, list])
def test_a_block_of_no_rows_leaves_a_source_empty(reader):
    empty = source(lambda reading: [Block(["n"], [[]])], name="empty", allow_empty=False)
    assert (empty >> reader >> (lambda _: empty_source())).run() == "empty"


@pytest.mark.parametrize(("names", "columns"), [("ab", [[1], []]), ("a", [[1], [2]]), ("", [])])
def test_a_ragged_block_is_refused(names, columns):
    with pytest.raises(ValueError, match="equal lengths"):
        Block(names, columns)
