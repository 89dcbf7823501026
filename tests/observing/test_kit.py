import threading

import pytest

from headrace import Extract, Node, each, fold, fork, keep, requires, spread, when
from headrace.testing import InjectedFault, MemorySink, Spy, fail_at_row, fail_first, no_delays
from tests.support import Source, every_way, same_later


def real(value):
    raise AssertionError("the real step ran")


REAL = Node(real)


@pytest.mark.parametrize("target", [real, REAL, "real"], ids=["function", "node", "name"])
@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (REAL >> REAL, 1),
        ((REAL | real).with_retry().with_timeout(30), (1, 1)),
        (Extract([-1]) >> each(REAL, workers=2) >> keep(real) >> fork(sum >> REAL, list), (1, [1])),
        (when(real, real).otherwise(str).tap(real), 1),
    ],
    ids=repr,
)
def test_replace_reaches_everywhere_and_leaves_the_original(target, node, expected):
    assert node.replace(target, abs).run(-1) == expected
    assert isinstance(node.safe_run(-1).error, AssertionError)


def test_replace_takes_whole_pipelines_and_keeps_their_names():
    inner = REAL >> real
    assert (abs >> inner >> str).replace(inner, hex).run(-1) == "0x1"
    named = abs >> inner.named("middle")
    for target in (inner, "middle"):
        assert repr(named.replace(target, hex)) == "abs >> middle"


def test_a_fake_is_called_as_the_real_function_was():
    @requires
    def query(config, value):
        raise AssertionError

    assert spread(pow).replace(pow, max).run((2, 3)) == 3
    assert fold(0, pow).replace(pow, max).run([2, 3]) == 3
    assert fold(0, pow).replace(pow, Node(sum)).run([2, 3]) == 5
    assert (Extract(dict) >> len).replace(dict, lambda: "ab").run() == 2
    assert (Extract(lambda: 1).named("rows") >> len).replace("rows", [1, 2, 3]).run() == 3
    assert (query >> str).provide({}).replace(query, abs).run(-1) == "1"


def test_replace_lists_the_steps_when_nothing_matches():
    with pytest.raises(LookupError, match=r"no 'reel'.*steps are real, str"):
        (REAL >> str).replace("reel", abs)


def test_no_delays_holds_on_any_thread_and_ends_with_its_block():
    node = fail_first(1, abs).with_retry(initial_delay=3600) | abs
    with no_delays() as outer:
        with no_delays() as inner:
            thread = threading.Thread(target=node.run, args=(1,))
            thread.start()
            thread.join()
        fail_first(1, abs).with_retry(initial_delay=7).run(1)
    fail_first(1, abs).with_retry(initial_delay=0.001).run(1)
    assert (inner, outer) == ([3600], [3600, 7])


@every_way
def test_a_spy_records_calls_and_passes_them_on(run):
    plain, wrapping = Spy(), Spy(same_later)
    assert run(each(plain >> wrapping.with_retry()) >> list, "ab") == ["a", "b"]
    assert plain.calls == wrapping.calls == ["a", "b"]
    assert (Spy(lambda: 5).run(), Spy(str).run(None)) == (5, "None")
    adding = Spy(lambda total, n: total + n)
    assert (fold(0, max).replace(max, adding).run([1, 2]), adding.calls) == (3, [(0, 1), (1, 2)])


def test_faults_raise_the_error_given():
    flaky = fail_first(2, abs, error=OSError())
    assert [type(getattr(flaky.safe_run(1), "error", None)) for _ in range(3)] == [
        OSError,
        OSError,
        type(None),
    ]
    seen = Spy()
    result = (fail_at_row(5) >> each(seen) >> list).safe_run(rows := Source(range(9)))
    assert (type(result.error), seen.calls, rows.closed) == (InjectedFault, [0, 1, 2, 3, 4], True)


def test_a_memory_sink_replaces_or_appends():
    replacing, appending = MemorySink(), MemorySink(append=True)
    for rows in ("ab", "c"):
        fork(replacing.named("x"), appending).run(rows)
    assert (replacing.rows, appending.rows) == (["c"], ["a", "b", "c"])


def test_an_injected_fault_is_noted_under_its_public_name():
    [note] = (fail_at_row(0) >> list).safe_run([1]).error.__notes__
    assert note.startswith("headrace: raised in step 'fail_at_row'")
