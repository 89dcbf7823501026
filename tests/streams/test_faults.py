"""A fault at every position, in every part: each row is accounted for, or an error is raised."""

import pytest

from headrace import Failure, Node, Validated, batch, each, flatten, fork, keep, validate
from headrace.testing import MemorySink
from tests.support import Source, no_thread_is_left_working, same_later

ROWS = 7


class Fault(Exception):
    pass


def faulty(part, broken, position):
    def step(n):
        if part == broken and n == position:
            raise Fault
        return n

    return step


SHAPES = {
    "loop": lambda step, **options: each(step, **options),
    "threads": lambda step, **options: each(step, workers=3, **options),
    "unordered": lambda step, **options: each(step, workers=3, ordered=False, **options),
    "async": lambda step, **options: each(same_later >> Node(step), workers=3, **options),
    "validate": lambda step, **options: validate(lambda n: Validated.valid(step(n)), **options),
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("broken", ["source", "step", "sink"])
@pytest.mark.parametrize("rejecting", [False, True])
@pytest.mark.parametrize("forked", [False, True])
def test_rows_in_equal_rows_out_plus_filtered_plus_rejected(shape, broken, rejecting, forked):
    for position in range(ROWS + 1):
        source = Source(map(faulty("source", broken, position), range(ROWS)))
        out, twin, bad = MemorySink(), MemorySink(), MemorySink()
        sink = Node(lambda rows: out.run(map(faulty("sink", broken, position), rows)))  # noqa: B023
        step = shape(faulty("step", broken, position), rejects=bad if rejecting else None)
        filtering = keep(lambda n: n != 2).named("filter")
        node = step >> filtering >> batch(2) >> flatten >> (fork(twin, sink) if forked else sink)

        trace = node.trace(source)
        fails = position < ROWS and not (broken == "step" and rejecting)
        fails &= (broken, position) != ("sink", 2)
        assert isinstance(trace.result, Failure) == fails
        if fails:
            assert isinstance(trace.result.error, Fault)
            assert out.rows == twin.rows == []
        else:
            assert len(out.rows) + trace["filter"].filtered + len(bad.rows) == ROWS
            assert sorted({*out.rows, 2, *(row.item for row in bad.rows)}) == list(range(ROWS))
            assert twin.rows == (out.rows if forked else [])
        assert source.closed
        assert not [step for step in trace.steps if step.status == "running"]

        # Untraced, adjacent steps are fused, which is other code.
        traced_rows = sorted(out.rows)
        result = node.safe_run(
            source := Source(map(faulty("source", broken, position), range(ROWS)))
        )
        assert (isinstance(result, Failure), sorted(out.rows), source.closed) == (
            fails,
            traced_rows,
            True,
        )
        no_thread_is_left_working()
