import asyncio
import copy
import json
import pickle
import traceback
from functools import partial

import pytest

from headrace import Node, Validated, each, ensure, failed_input, fold, parallel, spread, validate
from tests.support import time_out_now

SECRET = "s3cret"


def parse(text):
    if not text.isdigit():
        raise ValueError("not a number")
    return int(text)


async def parse_later(text):
    return parse(text)


def check(text):
    return Validated.valid(text) if text.isdigit() else Validated.invalid("not a number")


def lazily(text):
    yield parse(text)


def stops(text):
    raise StopIteration


def among_others(text):
    return ["1", text, "2"]


def error_of(node, value, way):
    if way == "async":
        return asyncio.run(node.safe_run_async(value)).error
    if way == "trace":
        return node.trace(value).result.error
    return [node.safe_run(value).error for _ in range(3)][-1]


@pytest.mark.parametrize("way", ["sync", "async", "trace"])
@pytest.mark.parametrize(
    ("rest", "step"),
    [
        (Node(parse) >> str, parse),
        (Node(parse), Node(parse).named("other").with_retry() >> str),
        (Node(parse_later), parse_later),
        (Node(partial(parse)), parse),
        (Node(parse).with_retry(initial_delay=0).with_timeout(60).atomic(), parse),
        (parallel(lambda text: 1 / 0, parse), parse),
        (ensure(check), check),
        (Node(lazily) >> list, lazily),
        (Node(stops), stops),
        (Node(lambda text: Node(parse).run(text)), parse),
        (Node(among_others) >> each(parse) >> list, parse),
        (Node(among_others) >> each(Node(str.strip) >> parse) >> list, parse),
        (Node(among_others) >> each(parse_later, workers=3) >> list, parse_later),
        (Node(among_others) >> validate(check) >> list, check),
    ],
)
def test_it_is_what_the_step_was_given(rest, step, way):
    assert failed_input(error_of(Node(str.strip) >> rest, f" {SECRET} ", way), step) == SECRET


@pytest.mark.parametrize("way", ["sync", "async", "trace"])
def test_a_step_of_several_arguments_gives_them_as_a_tuple(way):
    divide = spread(divmod)
    assert failed_input(error_of(divide, (1, 0), way), divide) == (1, 0)
    assert failed_input(error_of(fold(6, divmod), [0], way), divide) == (6, 0)


def test_a_step_that_timed_out_has_its_input_too():
    def slow(text):
        time_out_now()

    assert failed_input(Node(slow).with_timeout(60).safe_run(SECRET).error, slow) == SECRET


def test_each_rejected_row_has_its_own():
    aside = []
    (each(Node(str.strip) >> parse, rejects=aside.extend) >> list).run([" a", "1", " b", "2", "3"])
    assert [failed_input(row.errors[0], parse) for row in aside] == ["a", "b"]


def test_it_shows_nowhere():
    trace = Node(parse).trace(SECRET)
    error = trace.result.error
    shown = [*traceback.format_exception(error), repr(error), json.dumps(vars(error)), str(trace)]
    assert SECRET not in "".join(shown)
    assert SECRET.encode() not in pickle.dumps(error)
    for copied in pickle.loads(pickle.dumps(error)), copy.deepcopy(error):
        assert copied.__notes__ == error.__notes__
        with pytest.raises(LookupError, match="no step raised it in this process"):
            failed_input(copied, parse)


def test_an_error_object_that_is_raised_again_gives_the_latest():
    error = ValueError()

    def fails(value):
        raise error

    for value in range(20):
        Node(fails).safe_run(value)
    assert failed_input(error, fails) == 19


def test_another_step_and_an_iterator_are_refused():
    with pytest.raises(LookupError, match="raised in 'parse', and not in 'strip'"):
        failed_input((Node(str.strip) >> parse).safe_run("x").error, str.strip)
    with pytest.raises(LookupError, match="it was an iterator"):
        failed_input(Node(sum).safe_run(iter("x")).error, sum)
