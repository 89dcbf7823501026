"""concat, distinct, sort and split_by."""

import asyncio
import pickle
import threading
from collections import OrderedDict
from contextlib import closing
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace import (
    Extract,
    StepTimeout,
    WiringError,
    concat,
    distinct,
    each,
    failed_input,
    fork,
    sort,
    split_by,
    take,
)
from headrace._streams import spill
from headrace.extend import Sorter
from headrace.io import read_csv, write_csv
from tests.io.helpers import quick, then_raise
from tests.support import output_of

first = itemgetter(0)
pairs = st.lists(st.integers(0, 5)).map(lambda keys: [(k, n) for n, k in enumerate(keys)])


@pytest.fixture
def runs(monkeypatch):
    """Makes a sort spill every few rows, and lists the sizes of the runs that it writes."""
    sizes, put = [], spill._Spill.put
    monkeypatch.setattr(spill, "RUN_BYTES", 2000)
    monkeypatch.setattr(spill, "_PIECE_BYTES", 500)

    def counting(self, pieces):
        sizes.append(sum(map(len, pieces := list(pieces))))
        return put(self, pieces)

    monkeypatch.setattr(spill._Spill, "put", counting)
    return sizes


async def slowly(rows):
    for row in rows:
        await asyncio.sleep(0)
        yield row


def test_concat_reads_each_in_turn_and_closes_all_when_cut_short():
    events = []

    def rows(name):
        try:
            events.append(f"open {name}")
            yield from name
        finally:
            events.append(f"close {name}")

    nodes = [Extract(lambda n=n: rows(n)) >> each(str.upper) for n in ("ab", "cd", "ef")]
    assert (concat(*nodes) >> take(3) >> list).run() == ["A", "B", "C"]
    assert events == ["open ab", "close ab", "open cd", "close cd"]
    assert (concat(*nodes) >> (lambda rows: next(rows))).run() == "A"


def test_concat_shares_its_input_but_never_an_iterator():
    assert (concat(str.upper, str.lower) >> "".join).run("Ab") == "ABab"
    with pytest.raises(WiringError, match="read only once"):
        (concat(each(abs), each(abs)) >> list).run(iter([1]))
    with pytest.raises(WiringError, match="at least one"):
        concat()


@quick
@given(pairs)
def test_distinct_keeps_the_first_or_last_of_each_key_in_order(rows):
    firsts = [row for n, row in enumerate(rows) if row[0] not in map(first, rows[:n])]
    lasts = [row for n, row in enumerate(rows) if row[0] not in map(first, rows[n + 1 :])]
    for keep, expected in (("first", firsts), ("last", lasts)):
        trace = (distinct(first, keep=keep).named("d") >> list).trace(rows)
        assert (trace.result.value, trace["d"].filtered) == (expected, len(rows) - len(expected))


def test_distinct_compares_whole_rows_that_cannot_be_hashed():
    @dataclass
    class Sack:
        grain: list[str]
        note: str = field(default="", compare=False)

    kept = [{"a": [1], "b": 2}, {"a": (1,), "b": 2}, [1], (1,), Sack(["rye"]), Sack(["oats"])]
    twins = [{"b": 2, "a": [1]}, [1], Sack(["rye"], "again")]
    assert (distinct() >> list).run(kept + twins) == kept
    with pytest.raises(TypeError, match="give distinct a key="):
        (distinct() >> list).run([bytearray()])
    with pytest.raises(ValueError, match="'first' or 'last'"):
        distinct(keep="all")


@quick
@given(pairs, st.booleans())
def test_sort_is_stable_in_memory_and_on_disk(runs, rows, reverse):
    runs.clear()
    expected = sorted(rows, key=first, reverse=reverse)
    assert (sort(first, reverse=reverse) >> list).run(rows) == expected
    assert runs or len(rows) < 30


@pytest.mark.parametrize("step", [sort, distinct])
def test_a_name_is_no_key(step):
    with pytest.raises(TypeError, match="itemgetter"):
        step("id")


def test_a_rare_large_row_is_always_weighed(runs, monkeypatch):
    monkeypatch.setattr(spill, "RUN_BYTES", 10**6)
    monkeypatch.setattr(spill, "_PIECE_BYTES", 10**5)
    rows = [(n, "x" * (10**6 if n % 100 == 99 else 1)) for n in range(500)]
    assert (sort(first) >> list).run(rows) == rows
    assert runs == [100] * 5


def test_rows_of_uneven_depth_are_all_weighed_once_a_large_one_is_met(runs, monkeypatch):
    monkeypatch.setattr(spill, "RUN_BYTES", 10**6)
    monkeypatch.setattr(spill, "_PIECE_BYTES", 10**5)
    rows = [{"n": n, "notes": ["x" * (10**6 if n % 10 == 9 else 1)]} for n in range(5000)]
    assert (sort(itemgetter("n")) >> list).run(rows) == rows
    assert runs[-100:] == [10] * 100


def test_a_small_first_row_does_not_answer_for_many(runs, monkeypatch):
    monkeypatch.setattr(spill, "RUN_BYTES", 10**6)
    monkeypatch.setattr(spill, "_PIECE_BYTES", 10**5)
    rows = [{"n": n, "notes": ["x" * (10**6 if n else 1)]} for n in range(100)]
    assert (sort(itemgetter("n")) >> list).run(rows) == rows
    assert max(runs) <= 3


@quick
@given(st.lists(st.tuples(st.booleans(), pairs), max_size=6))
def test_what_goes_beside_a_row_stays_with_it(runs, parts):
    sorter, entries = Sorter(), []
    for is_copied, rows in parts:
        keys, numbers = [*map(first, rows)], range(len(entries), len(entries) + len(rows))
        entries += zip(keys, rows, numbers, strict=True)
        if is_copied:
            sorter.add(zip(keys, rows, strict=True), numbers)
        else:
            sorter.extend(keys, rows, numbers)
    with closing(sorter):
        assert list(sorter) == sorted(entries, key=first)


def test_rows_of_a_local_class_spill_and_others_say_why_they_cannot(runs):
    @dataclass
    class Sack:
        weight: int

    sacks = [Sack(n % 7) for n in range(100)]
    assert (sort(lambda s: [s.weight]) >> list).run(sacks) == sorted(sacks, key=lambda s: s.weight)
    assert len(runs) > 2
    with pytest.raises(TypeError, match=r"cannot go to disk: .*lock"):
        (sort(first) >> list).run([(n, threading.Lock()) for n in range(100)])


@pytest.mark.parametrize("key", [float("nan"), (1, float("nan")), None])
def test_sort_refuses_a_key_that_has_no_order(key):
    with pytest.raises(ValueError, match=r"the key is (NaN|None)") as caught:
        (sort() >> list).run([key])
    assert "item 0" in "".join(caught.value.__notes__)


@pytest.mark.parametrize("step", [sort(itemgetter("n")), distinct(itemgetter("n"), keep="last")])
def test_a_source_may_reuse_its_row(step):
    def reusing(row):
        for row["n"] in (1, 2):
            yield row

    assert (step >> list).run(reusing({})) == [{"n": 1}, {"n": 2}]


class Tagged(NamedTuple):
    n: int
    tags: list[int]


@pytest.mark.parametrize(
    "shape",
    [
        lambda n, tags: {"n": n, "tags": tags},
        lambda n, tags: OrderedDict(n=n, inner={"deeper": [tags]}),
        lambda n, tags: (n, tags),
        Tagged,
    ],
)
@pytest.mark.parametrize(
    "step",
    [sort(str) >> list, distinct(str, keep="last") >> list, split_by(bool, lambda key: list)],
    ids=["sort", "distinct", "split_by"],
)
def test_a_source_may_reuse_a_list_inside_its_rows(step, shape):
    def reusing(tags):
        for n in (1, 2):
            tags[:] = [n]
            yield shape(n, tags)

    rows = step.run(reusing([]))
    rows = rows[True] if isinstance(rows, dict) else rows
    assert rows == [shape(1, [1]), shape(2, [2])]
    assert {type(row) for row in rows} == {type(shape(1, []))}


@pytest.mark.parametrize("buffer", [list, bytearray])
def test_a_source_may_reuse_what_the_rows_are_sorted_by(buffer):
    def reusing(row):
        for row[0] in (2, 3, 1):
            yield row

    assert (sort() >> list).run(reusing(buffer([0]))) == [buffer([n]) for n in (1, 2, 3)]


def test_a_row_that_holds_itself_is_sorted():
    row = {"n": 1}
    row["self"] = row
    [found] = sort(itemgetter("n")).run([row])
    assert found["self"] is found


def test_they_take_async_sources_and_keys_and_can_be_pickled():
    async def negated(n):
        return -n

    source = Extract(lambda: slowly([1, 3, 1]))
    flow = concat(source, Extract([2])) >> distinct(negated) >> sort(negated) >> list
    assert flow.run() == asyncio.run(flow.run_async()) == [3, 2, 1]
    plain = concat(list, list) >> sort(reverse=True) >> distinct() >> split_by(bool, _summing)
    assert pickle.loads(pickle.dumps(plain)).run([0, 1, 2]) == {True: 3, False: 0}
    assert asyncio.run(plain.run_async([1])) == {True: 1}


def test_they_can_be_read_with_async_for():
    async def read():
        flow = concat(Extract(lambda: slowly([3, 1])), Extract([1])) >> distinct() >> sort()
        async with flow.stream() as rows:
            return [row async for row in rows]

    assert asyncio.run(read()) == [1, 3]


def _summing(key):
    return sum


@quick
@given(pairs)
def test_split_by_gives_each_sink_its_rows_in_order(runs, rows):
    found = split_by(lambda row: row[0] or None, lambda key: list).run(rows)
    expected = {key or None: [row for row in rows if row[0] == key] for key, _ in rows}
    assert list(found.items()) == list(expected.items())


ROWS = [{"k": "a", "v": 1}, {"k": "b", "v": 2}, {"k": "a", "v": 3}]


def by_k(folder):
    return split_by(itemgetter("k"), lambda k: write_csv(folder / f"{k}.csv"))


def test_split_by_publishes_all_or_nothing(tmp_path):
    failures = [
        lambda: by_k(tmp_path).run([*ROWS, {"k": "c", "v": b"no text"}]),
        lambda: by_k(tmp_path).run(then_raise(ROWS, ValueError())),
        lambda: fork(by_k(tmp_path), lambda rows: int("x")).run(ROWS),
        lambda: split_by(itemgetter("k"), lambda k: write_csv(tmp_path / "one.csv")).run(ROWS),
    ]
    for fail in failures:
        with pytest.raises(ValueError):  # noqa: PT011
            fail()
        assert list(tmp_path.iterdir()) == []
    assert {k: written.rows for k, written in by_k(tmp_path).run(ROWS).items()} == {"a": 2, "b": 1}
    assert (tmp_path / "a.csv").read_text() == "k,v\na,1\na,3\n"


def test_split_by_can_be_retried_and_followed(tmp_path):
    attempts = iter([then_raise(ROWS, OSError()), ROWS])
    flow = (Extract(lambda: next(attempts)) >> by_k(tmp_path)).with_retry(initial_delay=0)
    read_back = flow >> (lambda written: (read_csv(written["a"].location) >> list).run())
    assert [row["v"] for row in read_back.run()] == ["1", "3"]


def test_split_by_publishes_nothing_after_a_timeout(tmp_path):
    release, reached = threading.Event(), threading.Event()

    def sink_for(key):
        if key == "b":
            reached.set()
            release.wait(5)
        return write_csv(tmp_path / f"{key}.csv")

    with pytest.raises(StepTimeout):
        split_by(itemgetter("k"), sink_for).with_timeout(1).run(ROWS)
    assert reached.is_set()
    assert list(tmp_path.iterdir()) == []
    release.set()


def test_split_by_refuses_mistakes():
    with pytest.raises(TypeError, match="gives the sink for a key, not a sink"):
        split_by(len, write_csv("a.csv"))
    with pytest.raises(WiringError, match="`>> list` or a sink"):
        split_by(len, lambda key: each(str)).run(["a"])


def test_split_by_holds_no_file_open_for_each_key(tmp_path):
    code = f"""
        import resource
        from headrace import split_by
        from headrace.io import write_csv, write_excel
        resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))
        for sink_for in (
            lambda k: write_csv(f"{tmp_path}/{{k}}.csv"),
            lambda k: write_excel("{tmp_path}/all.xlsx", sheet=str(k)),
        ):
            print(len(split_by(lambda row: row["k"], sink_for).run({{"k": k}} for k in range(40))))
    """
    assert output_of(code).split() == ["40", "40"]


def test_sort_blames_the_row_whose_key_does_not_compare():
    key = itemgetter("at")
    flow = sort(key) >> list
    error = flow.safe_run([{"at": 2}, {"at": 1}, {"at": "noon"}]).error
    assert isinstance(error, TypeError)
    assert error.__notes__[0].endswith("at item 2")
    assert failed_input(error, key) == {"at": "noon"}
    assert repr(flow.until("sort(itemgetter)")) == "sort(itemgetter)"
