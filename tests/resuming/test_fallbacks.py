"""The next run tries again for a real answer, on whichever side of the checkpoint a fallback is."""

import pytest

from headrace import Node, each, parallel
from tests.resuming.steps import excuse, fail_after, finish, stamped
from tests.support import PATIENCE, every_way, same

paid = Node(stamped).checkpoint(version=1)


@every_way
@pytest.mark.parametrize(
    "step",
    [
        paid.on_failure(excuse),
        Node(stamped).on_failure(excuse).checkpoint(version=1),
        (same >> Node(stamped).or_else(excuse).with_timeout(PATIENCE)).checkpoint(version=1),
        Node(stamped).on_failure(excuse).checkpoint(version=1).checkpoint(version=1).named("outer"),
    ],
    ids=repr,
)
def test_a_fallbacks_answer_is_not_recorded(step, run):
    flow = each(step, workers=2) >> list
    good, excused = fail_after(flow, ["good", "bad"], run)
    again = finish(flow, ["good", "bad"], run)
    assert (again[0] == good, again[1] == excused) == (True, False)


@pytest.mark.parametrize(
    "build",
    [
        lambda on: each(paid.on_failure(excuse), executor=on, chunk_size=2),
        lambda on: each(Node(stamped).on_failure(excuse).checkpoint(version=1), executor=on),
        lambda on: each(
            parallel(Node(stamped).on_failure(excuse), same, executor=on).checkpoint(version=1)
        ),
    ],
)
def test_a_fallbacks_answer_is_not_recorded_from_an_executor(executor, build):
    flow = build(executor) >> list
    good, excused = fail_after(flow, ["good", "bad"])
    again = finish(flow, ["good", "bad"])
    assert (again[0] == good, again[1] == excused) == (True, False)
