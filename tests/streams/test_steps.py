import asyncio
import itertools
import operator
import threading
from contextlib import nullcontext

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace import (
    Extract,
    InvalidRow,
    Node,
    Validated,
    WiringError,
    batch,
    each,
    flatten,
    fold,
    fold_by,
    fork,
    join,
    keep,
    take,
    validate,
)
from tests.support import (
    Source,
    every_way,
    notes,
    raises,
    run_async,
    run_sync,
    run_traced,
    same,
    same_later,
)


def by_three(n):
    return Validated.valid(n + 1) if n % 3 else Validated.invalid("three")


def tripled(n):
    return n * 3 + 1


def drain(rows):
    return list(rows)


def chunks(rows, size):
    return [rows[at : at + size] for at in range(0, len(rows), size)]


STEPS = [
    (each(tripled), lambda rows: [tripled(n) for n in rows]),
    (each(tripled, workers=3), lambda rows: [tripled(n) for n in rows]),
    (each(Node(tripled).with_retry() >> abs), lambda rows: [abs(tripled(n)) for n in rows]),
    (each(same_later, workers=2), same),
    (keep(lambda n: n % 2), lambda rows: [n for n in rows if n % 2]),
    (take(0), lambda rows: []),
    (take(5), lambda rows: rows[:5]),
    (batch(3) >> each(sum), lambda rows: [sum(chunk) for chunk in chunks(rows, 3)]),
    (
        each(lambda n: [n] * (n % 3)) >> flatten,
        lambda rows: [n for n in rows for _ in range(n % 3)],
    ),
    (validate(Validated.valid), same),
    (fork(list, take(2) >> list) >> flatten, lambda rows: rows + rows[:2]),
    (
        (Node(same) & Extract([0, 0, 1])) >> join(lambda n: n % 4, same) >> each(sum),
        lambda rows: [n + m for n in rows for m in (0, 0, 1) if n % 4 == m],
    ),
]
ENDS = [
    (Node(list), same),
    (fold(0, operator.sub), lambda rows: -sum(rows)),
    (
        fold_by(bool, [], lambda seen, n: [*seen, n]),
        lambda rows: {bool(k): [n for n in rows if bool(n) == bool(k)] for k in rows},
    ),
]


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from(STEPS), max_size=5),
    st.sampled_from(ENDS),
    st.lists(st.integers(-9, 9), max_size=30),
)
def test_random_chains_agree_with_plain_list_code(steps, end, rows):
    node, expected = each(same), rows
    for step, plain in [*steps, end]:
        node, expected = node >> step, plain(expected)
    for run in (run_sync, run_async, run_traced):
        assert run(node, source := Source(rows)) == expected
        assert source.closed


def test_streams_are_lazy():
    source = Source(itertools.count())
    stream = (each(str) >> keep(bool) >> batch(2) >> flatten).run(source)
    assert source.pulled == 0
    assert (next(stream), source.pulled) == ("0", 2)


def test_take_reads_no_further_and_closes_its_source():
    source = Source(itertools.count())
    assert (each(str) >> take(2) >> list).run(source) == ["0", "1"]
    assert (source.pulled, source.closed) == (2, True)


LAZY = [each(same), each(same, workers=2), keep(bool), take(9), batch(1), each(range) >> flatten]


@pytest.mark.parametrize("step", LAZY, ids=repr)
@pytest.mark.parametrize("read", [0, 1])
def test_an_abandoned_stream_closes_its_source(step, read):
    for abandon in (lambda held: held[0].close(), list.clear):
        held = [step.run(source := Source(range(1, 99)))]
        for _ in range(read):
            next(held[0])
        is_neglected = abandon is list.clear and not read
        with pytest.warns(RuntimeWarning, match="never read") if is_neglected else nullcontext():
            abandon(held)
        assert source.closed


def test_the_generator_of_an_iterable_is_closed_too():
    class Table:
        closed = False

        def __iter__(self):
            try:
                yield from range(9)
            finally:
                self.closed = True

    failure = (each(lambda n: 1 / n) >> list).safe_run(table := Table())
    assert (type(failure.error), table.closed) == (ZeroDivisionError, True)


def test_the_methods_match_the_functions():
    node = Extract(range(5)).keep(lambda n: n % 2).each(lambda n: n * 10, workers=2)
    assert node.fold(0, lambda total, n: total + n).run() == 40


def test_a_folds_start_is_never_shared():
    def push(seen, n):
        seen["all"].append(n)
        return seen

    start = {"all": []}
    whole, keyed = fold(start, push), fold_by(bool, start, push)
    start["all"].append("changed later")
    for _ in range(2):
        assert whole.run([1]) == {"all": [1]}
        assert keyed.run([0, 1, 2]) == {False: {"all": [0]}, True: {"all": [1, 2]}}
    locked = fold(lambda lock, n: lock, factory=threading.Lock)
    assert locked.run([1]) is not locked.run([1])
    assert fold_by(bool, lambda seen, n: [*seen, n], factory=list).run([1, 2]) == {True: [1, 2]}


def test_join_follows_sql():
    left = [(1, "a"), (None, "b"), (2, "c"), (1, "d"), ((1, None), "e")]
    right = [(1, "x"), (None, "y"), (1, "z"), (3, "w"), ((1, None), "v")]
    key = operator.itemgetter(0)

    def letters(how):
        pairs = join(key, key, how=how).run((iter(left), iter(right)))
        return [(a[1] if a else "-") + (b[1] if b else "-") for a, b in pairs]

    assert letters("inner") == ["ax", "az", "dx", "dz"]
    assert letters("left") == ["ax", "az", "b-", "c-", "dx", "dz", "e-"]
    assert letters("full") == [*letters("left"), "-y", "-v", "-w"]
    flows = [join(key, key, how=how) >> list for how in ("inner", "left", "full")]
    assert [sum(s.filtered for s in f.trace((left, right)).steps) for f in flows] == [6, 3, 0]


def test_join_streams_its_left_side():
    left, right = Source(itertools.count()), Source([1])
    assert (join(same, same) >> take(1) >> list).run((left, right)) == [(1, 1)]
    assert (left.pulled, left.closed, right.closed) == (2, True, True)


def test_join_refuses_what_it_cannot_pair():
    with pytest.raises(WiringError, match="pair of iterables"):
        join(same, same).run([1, 2, 3])
    with pytest.raises(WiringError, match="same iterator"):
        join(same, same).run((rows := iter([1]), rows))
    error = (join(same, Node(same).named("key")) >> list).safe_run(([1], [1, []])).error
    assert notes(error) == "headrace: raised in step 'key' (step 1 of 2), at item 1"


@every_way
@pytest.mark.parametrize(
    "before", [keep(bool), keep(bool) >> each(same, workers=2) >> take(9)], ids=repr
)
@pytest.mark.parametrize(
    "step",
    [
        each(int),
        each(int, workers=2),
        each(Node(same) >> int),
        each(int, rate=1e6),
        keep(int),
        fold_by(int, 0, lambda a, b: a),
        fold("", lambda _, n: int(n)),
    ],
    ids=repr,
)
def test_an_error_gives_the_position_at_the_start_of_the_row_steps(run, before, step):
    with pytest.raises(ValueError, match="invalid literal") as caught:
        run(before >> step >> drain, ["", "1", "", "x"])
    (note,) = caught.value.__notes__
    assert "'int'" in note or "'<lambda>'" in note
    assert note.endswith(", at item 3")


def test_an_error_read_after_the_run_still_names_its_step():
    with pytest.raises(ValueError, match="invalid literal") as caught:
        list((each(int) >> batch(1)).run("1x"))
    assert notes(caught.value) == "headrace: raised in step 'int' (step 1 of 2), at item 1"


def test_an_error_of_the_input_is_not_blamed_on_the_reader():
    error = (each(same) >> list).safe_run(1 // n for n in [0]).error
    assert "raised by the input of step 'each(same)'" in notes(error)


def test_flatten_names_the_step_whose_generator_failed():
    def inverses(n):
        yield 1 / n

    for workers in (1, 3):
        error = (each(inverses, workers=workers) >> flatten >> list).safe_run([1, 0, 1]).error
        assert notes(error) == "headrace: raised in step 'inverses' (step 1 of 3), at item 1"
    assert "'flatten' (step 1 of 2), at item 1" in notes((flatten >> list).safe_run([[], 5]).error)


async def stops_later(value):
    raise StopIteration


@every_way
@pytest.mark.parametrize(
    "make",
    [
        each,
        keep,
        validate,
        lambda f: each(f, workers=2),
        lambda f: each(Node(f).with_timeout(30)),
        lambda f: each(stops_later, workers=2),
        lambda f: fold_by(f, 0, max),
        lambda f: fold(0, lambda a, b: f(b)),
        lambda f: (Node(same) & same) >> join(f, f),
    ],
)
def test_stop_iteration_never_ends_a_stream_quietly(run, make):
    with pytest.raises(RuntimeError, match="StopIteration"):
        run(make(raises(StopIteration())) >> list, [1, 2])


@every_way
def test_a_bad_row_stops_the_run_with_its_position_and_every_reason(run):
    def check(n):
        return Validated.valid(n) if n else Validated.invalid("no name", "no age")

    with pytest.raises(InvalidRow, match=r"^no name; no age") as caught:
        run(validate(check) >> list, [1, 0])
    assert caught.value.errors == ("no name", "no age")
    assert "'check' (step 1 of 2), at item 1" in notes(caught.value)


def test_validate_passes_on_the_valid_value_and_wants_a_validated():
    assert list(validate(by_three).run([1, 2])) == [2, 3]
    with pytest.raises(WiringError, match="use keep"):
        list(validate(bool, rejects=list).run([1]))


@every_way
@pytest.mark.parametrize(
    "step",
    [each(abs), each(same_later, workers=4), take(3), batch(1) >> flatten, fork(list, list) >> max],
    ids=repr,
)
def test_async_iterables_are_sources_and_get_closed(run, step):
    closed = []

    async def arrive():
        try:
            for n in range(50):
                await asyncio.sleep(0)
                yield n
        finally:
            closed.append(True)

    assert run(Extract(arrive) >> step >> take(3) >> list) == [0, 1, 2]
    assert closed == [True]


def test_a_fold_may_give_the_rows_of_further_steps():
    assert (each(abs) >> fold([], lambda rows, n: [n, *rows]) >> each(str) >> list).run(
        [1, -2]
    ) == ["2", "1"]


def test_join_takes_keys_of_several_parts_and_only_pairs():
    assert list(join(same, same).run(([(1, 2)], [(1, 2)]))) == [((1, 2), (1, 2))]
    with pytest.raises(WiringError, match="pair of iterables"):
        join(same, same).run(([], [], []))
