"""`each(key=)` and `each_batch`."""

import asyncio
import threading
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from random import Random

import pytest

from headrace import Node, TooManyRejects, WiringError, each, each_batch, prefetch
from headrace.testing import MemorySink, fail_first
from tests.support import PATIENCE, Source, eventually, every_way, run_async, same


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("seed", range(60))
def test_every_row_comes_out_once_and_a_key_keeps_its_order(seed):
    random, busy, called, bad = Random(seed), set(), [], []
    rows = [(random.choice("aaabcd"), n) for n in range(random.randint(0, 60))]
    size, workers, ordered = random.choice([None, 1, 4]), random.randint(1, 4), seed % 3 == 0
    failing = set(random.sample(rows, len(rows) // 10))

    async def call(some):
        keys = {key for key, _ in some}
        assert busy.isdisjoint(keys)
        assert len(some) <= (size or 1)
        busy.update(keys)
        called.extend(some)
        for _ in range(random.randint(0, 5)):
            await asyncio.sleep(0)
        busy.difference_update(keys)
        if not failing.isdisjoint(some):
            raise KeyError
        return some

    async def call_one(row):
        return (await call([row]))[0]

    options = {"workers": workers, "key": lambda row: row[0], "ordered": ordered}
    options["window"] = random.choice([None, workers])
    if seed % 2:
        options |= {"rejects": bad.extend, "max_rejects": 1.0, "reject_on": KeyError}
    else:
        failing.clear()
    within = random.choice([None, 0.001])
    step = each_batch(call, size, within=within, **options) if size else each(call_one, **options)
    flow = random.choice([step, prefetch(5) >> step]) >> list
    results = run_async(flow.on_loop(), rows) if seed % 5 == 0 else flow.run(rows)
    assert Counter(results + [row.item for row in bad]) == Counter(rows) == Counter(called)
    assert all(rows[row.position] == row.item for row in bad)
    for key in "abcd":
        for seen in called, results:
            numbers = [n for other, n in seen if other == key or (ordered and seen is results)]
            assert numbers == sorted(numbers)


def test_other_keys_overtake_a_slow_one():
    others_came = threading.Event()
    step = each(lambda w: (w != "a1" or others_came.wait(PATIENCE)) and w, workers=2, key=max)
    rows = step.run(["a1", "a2", "a3", "b1", "b2"])
    assert [next(rows), next(rows)] == ["b1", "b2"]
    others_came.set()
    assert list(rows) == ["a1", "a2", "a3"]


@pytest.mark.parametrize("options", [{}, {"rejects": list, "reject_on": OSError}])
def test_a_failure_that_ends_the_stream_lets_no_later_row_of_its_key_run(options):
    called = []
    step = each(lambda n: called.append(n) or 1 / n, workers=4, key=type, **options)
    assert (type((step >> list).safe_run(range(9)).error), called) == (ZeroDivisionError, [0])


def test_a_row_without_a_key_is_a_bad_row():
    step = each(
        same, workers=2, key=lambda row: row["k"], rejects=(bad := []).extend, max_rejects=2
    )
    assert (step >> list).run([{}, {"k": []}, {"k": 1}]) == [{"k": 1}]
    assert [type(row.errors[0]) for row in bad] == [KeyError, TypeError]


def test_the_window_stays_small_while_it_is_the_reader_that_is_slow():
    done, source = [], Source(range(999))
    for n, _ in enumerate(each(done.append, workers=4).run(source)):
        eventually(lambda: len(done) == source.pulled)
        if n > 900:
            assert source.pulled - n <= 8


def doubled(numbers):
    if 13 in numbers and Path("unlucky").exists():
        raise ValueError("unlucky")
    with Path("bill").open("a") as bill:
        bill.write(f"{len(numbers)} ")
    return [2 * n for n in numbers]


def billed():
    sizes = list(map(int, Path("bill").read_text().split()))
    Path("bill").unlink()
    return sizes


@every_way
@pytest.mark.parametrize("workers", [1, 3])
def test_rows_go_in_and_come_out_singly(run, workers):
    assert run(each_batch(doubled, 4, workers=workers) >> list, range(10)) == [*range(0, 20, 2)]
    assert sorted(billed()) == [2, 4, 4]


def test_one_worker_is_the_readers_thread_and_makes_no_call_ahead():
    rows = each_batch(lambda some: [threading.get_ident()] * len(doubled(some)), 2).run(range(9))
    assert ({next(rows), next(rows)}, billed()) == ({threading.get_ident()}, [2])
    rows.close()
    assert (each_batch(doubled, 64, workers=8).head(3, range(999)), billed()) == ([0, 2, 4], [3])


@pytest.mark.parametrize(
    ("step", "kind", "message"),
    [
        (lambda some: some[1:], ValueError, "gave 1 for 2"),
        (set, WiringError, "gave a set, and not a list"),
        (each(abs), WiringError, "End it with `>> list`"),
    ],
)
def test_any_other_number_of_results_is_an_error(step, kind, message):
    with pytest.raises(kind, match=message):
        (each_batch(step, 2) >> list).run([1, 2])


def test_a_failed_call_rejects_each_of_its_rows_but_counts_once_towards_a_streak():
    bad = []
    step = each_batch(fail_first(1, list), 150, rejects=bad.extend)
    assert (step >> list).run(range(3000)) == list(range(150, 3000))
    assert [(row.item, row.position) for row in bad] == [(n, n) for n in range(150)]
    outage = each_batch(fail_first(999, list), 2, rejects=list) >> list
    with pytest.raises(TooManyRejects, match="rejected 199 of 199 rows, the last 100 in a row"):
        outage.run(range(3000))


def test_what_a_call_has_staged_is_discarded_with_its_rows():
    out = MemorySink(append=True)

    def save(some):
        out.run(some)
        return some[: 2 if 0 in some else 1]

    (each_batch(save, 2, rejects=list, max_rejects=2) >> list).atomic().run(range(4))
    assert out.rows == [0, 1]


@pytest.mark.parametrize("pool", [None, ThreadPoolExecutor, ProcessPoolExecutor])
@pytest.mark.parametrize("key", [None, bool])
def test_a_checkpoint_records_each_row_however_they_are_grouped(pool, key):
    paid = Node(doubled).checkpoint(version="1").with_retry(max_attempts=1).with_rate(1e9, cost=len)
    with (pool or ThreadPoolExecutor)(1) as executor:
        options = {"executor": executor, "workers": 1} if pool else {"workers": 1}
        paid = Node(doubled).checkpoint(version="1") if pool is ProcessPoolExecutor else paid
        job = (each_batch(paid, 4, key=key, **options) >> list).resumable("journal")
        Path("unlucky").touch()
        assert str(job.safe_run(range(20)).error) == "unlucky"
        assert billed() == [4, 4, 4]
        Path("unlucky").unlink()
        numbers = [*range(1, 5), 99, *range(6, 20)]
        trace = job.trace(numbers)
    assert trace.result.value == [2 * n for n in numbers]
    assert sum(sizes := billed()) == 9
    assert key or sizes == [4, 4, 1]
    assert sum(step.reused for step in trace.steps) == 10


def test_saved_rows_that_fill_the_window_do_not_hold_up_a_short_batch():
    job = (each_batch(Node(doubled).checkpoint(version="1"), 4, window=1) >> list).resumable(
        "journal", keep=True
    )
    job.run(range(20))
    billed()
    assert (job.run([99, *range(20)]), billed()) == ([198, *range(0, 40, 2)], [1])
