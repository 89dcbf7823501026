import io
from unittest.mock import MagicMock

import pytest

from headrace import Extract, Node, WiringError, combine, each, fork, parallel, when
from tests.support import every_way, notes, run_async, same, same_later

SHARERS = {
    "&": lambda a, b: a & b,
    "|": lambda a, b: a | b,
    "combine": combine,
    "parallel": parallel,
    "then": Node.then,
    "tap": lambda a, b: Node(same).tap(a) >> b,
    "under a fallback": lambda a, b: (a & b).on_failure(str),
}


def rows(value):
    yield from (1, 2, 3)


@every_way
@pytest.mark.parametrize("share", SHARERS.values(), ids=SHARERS)
@pytest.mark.parametrize(
    "make", [Node(rows), Node(iter), each(same), Node(len) & rows & len], ids=repr
)
def test_two_readers_of_one_iterator_are_refused_before_they_run(run, share, make):
    calls = []
    with pytest.raises(TypeError, match=r"fork\(a, b\).*>> list"):
        run(make >> share(Node(calls.append), Node(calls.append)), [1])
    assert calls == []


def test_flat_map_does_not_read_its_input_twice():
    with pytest.raises(WiringError, match="flat_map"):
        Node(sum).flat_map(lambda total: Node(list)).run(iter([1]))
    assert Node(sum).flat_map(Extract).run(iter([1, 2])) == 3
    assert Extract(5).flat_map(lambda n: Node(list)).run(iter([1])) == [1]


def test_a_test_of_when_is_not_given_an_iterator():
    with pytest.raises(WiringError, match="a test of when"):
        when(any, list).otherwise(list).run(iter([1, 2]))
    assert when(Extract(True), list).otherwise(sum).run(iter([1, 2])) == [1, 2]


def test_mocks_and_buffers_are_not_taken_for_streams():
    mock = MagicMock()
    assert (Node(same) & same).with_retry().with_timeout(30).run(mock) == (mock, mock)
    assert run_async(Node(io.BytesIO).with_timeout(30), b"a").read() == b"a"


def test_members_that_take_no_input_do_not_count():
    assert (rows >> combine(Extract(1), sum, Extract(lambda: 2) >> str)).run() == (1, 6, "2")
    assert (rows >> Node(same).tap(Extract(1)) >> sum).run() == 6
    assert (rows >> (Extract(lambda: 1).with_retry() & sum)).run() == (1, 6)


@every_way
@pytest.mark.parametrize("make", [rows, lambda _: (1, (iter([]), 2))])
def test_a_retried_step_is_not_given_an_iterator(run, make):
    retried = Node(list).with_retry()
    assert run(retried, (1, 2)) == [1, 2]
    with pytest.raises(TypeError, match=r"each\(step.with_retry\(\)\).*source to its sink"):
        run(retried, make(None))


def test_our_streams_refuse_a_second_reading():
    stream = each(same).run([1, 2])
    assert next(stream) == 1
    assert list(stream) == [2]
    with pytest.raises(TypeError, match="second time"):
        list(stream)


def flaky(*failures):
    """A generator function whose nth call fails at the nth of these positions."""
    pending = list(failures)

    def read(value):
        fail_at = pending.pop(0) if pending else None
        for n in range(3):
            if n == fail_at:
                raise OSError
            yield n

    return read


async def flaky_async(rows):
    for row in rows:
        yield await same_later(row)


LAZY = {
    "generator": Node,
    "stream": lambda read: read >> each(same),
    "map": lambda read: Node(lambda value: map(same, read(value))),
    "async generator": lambda read: Node(lambda value: flaky_async(read(value))),
}


@every_way
@pytest.mark.parametrize("lazy", LAZY.values(), ids=LAZY)
def test_retry_and_fallback_cover_a_generator_up_to_its_first_item(run, lazy):
    seen = []
    read = each(Node(same).tap(seen.append)) >> list
    assert run(lazy(flaky(0, 0)).with_retry(initial_delay=0) >> read) == [0, 1, 2]
    assert run(lazy(flaky(0)).on_failure(lambda e: [9]) >> read) == [9]
    for guarded in (
        lazy(flaky(2)).with_retry(initial_delay=0),
        lazy(flaky(2)).on_failure(lambda e: [9]),
    ):
        seen.clear()
        with pytest.raises(OSError):  # noqa: PT011
            run(guarded >> read)
        assert seen == [0, 1]
    assert run((lazy(flaky(2, 1)) >> read).with_retry(initial_delay=0)) == [0, 1, 2]


def test_retry_covers_the_generators_inside_a_group_and_empty_ones():
    group = (Node(flaky()) | flaky(0) | (lambda _: (n for n in ()))).with_retry(initial_delay=0)
    assert [list(each) for each in group.zip().run()] == [[0, 1, 2], [0, 1, 2], []]


def test_retry_leaves_a_file_a_file(tmp_path):
    (path := tmp_path / "a").write_text("one\ntwo\n")
    with Node(open).with_retry().run(path) as file:
        assert file.read() == "one\ntwo\n"


@pytest.mark.parametrize("lazy", [Node(rows), each(same), Node(len) & rows], ids=repr)
def test_wrappers_that_cannot_cover_lazy_work_refuse_it(lazy):
    for attempt in (lazy.with_timeout(30).run, lazy.atomic().run, lambda x: run_async(lazy, x)):
        with pytest.raises(TypeError, match="`>> list` or a sink"):
            attempt([1])
    with pytest.raises(TypeError, match="a branch of fork"):
        fork(list, list >> lazy).run([1])


def test_a_lazy_result_is_not_dropped_with_its_work_undone():
    for node in (each(print).then(len), Node(same).tap(each(print))):
        with pytest.raises(WiringError, match="never be done"):
            node.run([1])


@every_way
@pytest.mark.parametrize(
    "raiser",
    [flaky, lambda n: lambda _: map(int, "12x"), lambda n: lambda _: (int(c) for c in "12x")],
)
@pytest.mark.parametrize("reader", [Node(list), each(same) >> list, fork(list, sum)], ids=repr)
def test_a_lazy_error_names_the_step_that_raised_it(run, raiser, reader):
    def relay(rows):
        yield from rows

    with pytest.raises((OSError, ValueError)) as caught:
        run(Node(raiser(2)).named("raiser") >> relay >> reader)
    assert notes(caught.value).startswith("headrace: raised in step 'raiser' (step 1 of ")
    assert len(caught.value.__notes__) == 1


def test_two_steps_with_the_same_generator_function_are_told_apart():
    def invert(rows):
        for n in rows:
            yield 1 // n

    node = Node(invert) >> invert >> list
    assert "step 1 of 3" in notes(node.safe_run([0]).error)
    assert "step 2 of 3" in notes(node.safe_run([2]).error)
