import functools
import operator
import pickle

import pytest

from headrace import Node, Reader, WiringError, combine, each, fork, take, when
from tests.support import every_way, run_async

N = 10_000


def inc(n):
    return n + 1


def first(values):
    return next(iter(values))


def alone(value):
    return [value]


@pytest.mark.parametrize(
    ("join", "finish", "expected"),
    [
        (operator.rshift, None, N),
        (lambda a, b: b >> a, None, N),
        (operator.and_, Node.zip, (1,) * N),
        (operator.or_, Node.zip, (1,) * N),
        (Node.then, None, 1),
        (Node.tap, None, 1),
    ],
    ids=[">>", "<<", "&", "|", "then", "tap"],
)
def test_ten_thousand_steps_run_print_and_pickle(join, finish, expected):
    node = functools.reduce(join, [Node(inc)] * N)
    node = finish(node) if finish else node
    assert repr(node).count("inc") == N
    assert pickle.loads(pickle.dumps(node)).run(0) == expected
    assert run_async(node, 0) == expected


def test_ten_thousand_steps_trace_draw_and_replace():
    node = functools.reduce(operator.rshift, [Node(inc)] * N)
    assert len(node.trace(0).steps) == N + 1
    assert node.to_dot().count("inc") == N
    assert node.replace(inc, abs).run(-1) == 1


def test_ten_thousand_readers_join():
    reader = functools.reduce(operator.rshift, [Reader(Node)] * N)
    assert reader.provide(inc).run(0) == pickle.loads(pickle.dumps(reader)).provide(inc).run(0) == N
    assert repr(reader).count(" >> ") == N - 1
    group = functools.reduce(operator.and_, [Reader(Node)] * N)
    assert group.provide(inc).zip().run(0) == (1,) * N


def test_ten_thousand_row_steps_run():
    node = functools.reduce(operator.rshift, [each(inc)] * N)
    assert (node >> take(1) >> list).run([0, 0]) == [N]


@every_way
def test_lazy_steps_work_to_the_limit_and_are_refused_past_it(run):
    node = functools.reduce(operator.rshift, [take(2)] * 100)
    assert run(node >> first, range(9)) == 0
    with pytest.raises(WiringError, match="at most 100 lazy steps"):
        run(node >> take(1) >> list, range(9))


NESTINGS = {
    "retry": lambda node: (node >> abs).with_retry(),
    "fallback": lambda node: (node >> abs).on_failure(str),
    "timeout": lambda node: (node >> abs).with_timeout(60),
    "atomic": lambda node: (node >> abs).atomic(),
    "combine": lambda node: combine(node, abs) >> first,
    "parallel": lambda node: (Node(inc) | node) >> max,
    "when": lambda node: when(bool, abs).otherwise(node),
    "each": lambda node: alone >> each(node) >> first,
    "fork": lambda node: alone >> fork(first >> node) >> first,
}


@every_way
@pytest.mark.parametrize("wrap", NESTINGS.values(), ids=NESTINGS)
def test_nesting_works_to_the_limit_and_is_refused_past_it(run, wrap):
    node = Node(inc)
    for _ in range(100):
        node = wrap(node)
    copy = pickle.loads(pickle.dumps(node))
    assert run(copy, 0) == run(copy, 0) == 1
    assert all("inc" in view for view in (repr(node), node.to_mermaid(), node._repr_html_()))
    with pytest.raises(WiringError, match="at most 100 deep"):
        wrap(node)
