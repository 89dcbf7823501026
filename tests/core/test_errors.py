import functools
import inspect
import operator
import pickle
import re
import traceback
from dataclasses import dataclass
from datetime import timedelta

import pytest

import headrace
from headrace import Extract, Node, RetryConfig, combine, each, parallel, requires
from headrace.testing import fail_first, no_delays
from tests.support import every_way, notes, raises, run_async, same, same_later


@dataclass(frozen=True)
class FrozenError(Exception):
    code: int


class Falsy(Exception):
    def __len__(self):
        return 0


WRAPPERS = {
    "chain": lambda step: Node(same) >> step >> same,
    "long chain": lambda step: Node(same) >> combine(same, step),
    "parallel": lambda step: parallel(step, same),
    "async parallel": lambda step: parallel(step, same_later),
    "retry": lambda step: Node(step).with_retry(initial_delay=0),
    "timeout": lambda step: Node(step).with_timeout(30),
    "atomic": lambda step: Node(step).atomic(),
    "unmatched fallback": lambda step: Node(step).on_failure(str, on=ZeroDivisionError),
    "stream": lambda step: each(step) >> list,
    "workers": lambda step: each(step, workers=2) >> list,
    "fork": lambda step: headrace.fork(list, step),
}


@every_way
@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize("make", [KeyError, TimeoutError, Falsy, lambda: FrozenError(1)])
def test_an_error_reaches_the_caller_as_itself_with_a_note(run, wrap, make):
    error = make()
    try:
        run(wrap(Node(raises(error)).named("culprit")), "x")
    except Exception as caught:
        raised = caught
    assert raised is error
    assert notes(error).count("raised in step") == 1
    assert "raised in step 'culprit'" in notes(error)


@every_way
def test_the_note_gives_the_place(run):
    inner = (Node(same) >> int).named("parse")
    with pytest.raises(ValueError, match="invalid literal") as caught:
        run(Node(same) >> (Node(len) | inner), "x")
    place = "step 2 of 2 > branch 2 of 2 > 'parse' > step 2 of 2"
    assert notes(caught.value) == f"headrace: raised in step 'int' ({place})"


@pytest.mark.parametrize("position", range(4))
def test_the_note_is_right_wherever_the_step_stands_among_inlined_ones(position):
    steps = [Node(same), Node(same).with_retry(), Extract(1), Node(same).on_failure(str)]
    steps.insert(position, Node(raises(KeyError())))
    error = functools.reduce(operator.rshift, steps).safe_run().error
    assert notes(error) == f"headrace: raised in step 'fail' (step {position + 1} of 5)"


def test_notes_hold_no_input_constant_or_configuration():
    @requires
    def query(config, text):
        raise KeyError

    pipeline = (Extract("hunter2") >> (query | int)).provide({"password": "hunter2"})
    error = pipeline.with_retry(initial_delay=0).safe_run("hunter2").error
    assert "ValueError" in notes(error)
    assert "hunter2" not in notes(error) + repr(pipeline) + pipeline.to_mermaid()


def test_an_error_raised_again_and_again_stays_small():
    error = KeyError()
    stream = each(lambda n: n or raises(error)(n)) >> list
    for n in range(50):
        parallel(raises(error), int).safe_run("x")
        assert len(error.also_failed) == 1
        stream.safe_run([1] * n + [0])
    assert len(error.__notes__) <= 8
    assert notes(error).endswith("at item 49")


def test_an_errors_own_notes_are_kept():
    error = KeyError()
    error.add_note("mine")
    Node(raises(error)).safe_run()
    assert error.__notes__ == ["mine", "headrace: raised in step 'fail'"]


def test_a_run_inside_a_step_names_both_steps():
    error = Node(lambda text: Node(int).run(text)).named("outer").safe_run("x").error
    assert error.__notes__ == ["headrace: raised in step 'int'", "headrace: raised in step 'outer'"]


def test_a_run_inside_a_step_is_not_blamed_for_the_stream_that_it_reads():
    error = (each(int) >> (lambda rows: Node(list).run(rows))).safe_run("x").error
    assert notes(error) == "headrace: raised in step 'int' (step 1 of 2), at item 0"


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_the_traceback_shows_the_users_frames_and_few_of_ours(wrap):
    def broken(value):
        raise KeyError

    with pytest.raises(KeyError) as caught:
        wrap(broken).run("x")
    frames = traceback.extract_tb(caught.tb)
    assert frames[-1].name == "broken"
    assert len(frames) <= 4
    assert all(frame.line for frame in frames)


def test_generated_code_can_be_read_and_holds_no_users_text():
    node = Node(same).named("os.system('x')") >> same
    assert node.run() is node.run()
    source = inspect.getsource(node._run)
    assert re.search(r"= bound\d+\(value\)", source)
    assert "system" not in source


@every_way
@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_only_exceptions_are_caught(run, stop):
    calls = []
    node = (Node(calls.append) >> raises(stop())).with_retry(initial_delay=0).on_failure(str)
    with pytest.raises(stop):
        run(node, 1)
    with pytest.raises(stop):
        Node(raises(stop())).with_retry().safe_run()
    assert calls == [1]


@every_way
@pytest.mark.parametrize("grow", [same, lambda node: node >> same])
def test_exhausted_retries_raise_the_last_error(run, grow):
    errors = [KeyError(n) for n in range(5)]
    node = grow(Node(lambda _: raises(errors.pop(0))(_))).with_retry(max_attempts=4)
    with no_delays() as waits, pytest.raises(KeyError, match="3") as caught:
        run(node)
    assert waits == [0.1, 0.2, 0.4]
    assert "gave up after 4 attempts" in notes(caught.value)
    assert caught.value.__context__ is None


@pytest.mark.parametrize("on", [OSError, (KeyError, OSError), lambda e: e.args == ("again",)])
def test_retry_filters(on):
    with no_delays():
        assert fail_first(2, len, error=OSError("again")).with_retry(on=on).run("ab") == 2
        assert fail_first(1, len, error=ValueError()).with_retry(on=on).safe_run("ab").error


def test_an_async_filter_is_refused():
    error = Node(int).with_retry(on=same_later).safe_run("x").error
    assert "plain predicate" in str(error)


def test_backoff_never_overflows():
    assert RetryConfig(backoff_factor=10).delay(10**6) == 86_400
    assert RetryConfig(initial_delay=0).delay(10**6) == 0
    assert RetryConfig(max_delay=timedelta(minutes=1)).delay(10**6) == 60
    with no_delays() as waits:
        assert fail_first(2000, len).with_retry(max_attempts=2001).run("") == 0
    assert max(waits) == 86_400


def test_jitter_takes_off_at_most_its_share():
    delays = {RetryConfig(initial_delay=1, jitter=0.25).delay(1) for _ in range(50)}
    assert len(delays) > 1
    assert all(0.75 <= delay <= 1 for delay in delays)


@every_way
def test_on_failure_supplies_the_result_and_lets_its_own_errors_out(run):
    assert run(Node(int).on_failure(type) >> same, "x") is ValueError
    assert run(Node(int).on_failure(same_later), "x").args
    with pytest.raises(KeyError) as caught:
        run(Node(int).on_failure(raises(KeyError())), "x")
    assert isinstance(caught.value.__context__, ValueError)
    assert "(fallback)" in notes(caught.value)


def test_a_step_is_called_once_when_the_fast_path_hands_over():
    calls = []

    def step(value):
        calls.append(value)
        return {1: (same_later, 2), 2: (iter, [3]), 3: (int, "x")}[value]

    def apply(chosen):
        calls.append("apply")
        return chosen[0](chosen[1])

    node = Node(step) >> Node(apply).on_failure(lambda error: "fallback") >> same
    assert (node.run(1), list(node.run(2)), node.run(3)) == (2, [3], "fallback")
    assert calls == [1, "apply", 2, "apply", 3, "apply"]


def test_stop_iteration_is_itself_only_where_nothing_can_mistake_it():
    for node in (Node(iter) >> next, Node(iter) >> combine(next)):
        error = node.safe_run([]).error
        assert type(error) is StopIteration
        assert "'next'" in notes(error)
        assert node.on_failure(type, on=StopIteration).run([]) is StopIteration
        with pytest.raises(RuntimeError) as caught:
            run_async(node, [])
        assert type(caught.value.__cause__) is StopIteration


@pytest.mark.parametrize(
    "name",
    ["InvalidRow", "RemoteError", "StepTimeout", "StreamAborted", "TooManyRejects", "WiringError"],
)
def test_our_errors_pickle_with_their_message(name):
    error = pickle.loads(pickle.dumps(getattr(headrace, name)("why")))
    assert (type(error).__name__, str(error)) == (name, "why")


@every_way
@pytest.mark.parametrize("wrap", [same, lambda node: Extract(1) >> node.tap(id)])
def test_an_error_that_is_raised_again_leaves_behind_what_once_failed_beside_it(run, wrap):
    down = ConnectionError()
    parallel(raises(down), raises(KeyError())).safe_run()
    assert run(wrap(Node(raises(down))).on_failure(str, on=ConnectionError)) == ""
    assert "also failed" not in notes(down)


@every_way
def test_so_it_does_within_one_run(run):
    down, bad = ConnectionError(), []
    step = parallel(raises(down), lambda n: 1 / n).on_failure(type, on=ConnectionError)
    node = each(step, rejects=bad.extend) >> list
    assert (run(node, [0, 1]), len(bad)) == ([ConnectionError], 1)


@every_way
def test_an_error_that_passes_up_from_an_inner_run_keeps_them(run):
    def rethrow(value):
        raise parallel(raises(OSError()), raises(KeyError())).safe_run().error

    with pytest.raises(OSError) as caught:  # noqa: PT011
        run(Node(rethrow).on_failure(str, on=OSError))
    assert len(pickle.loads(pickle.dumps(caught.value)).also_failed) == 1
