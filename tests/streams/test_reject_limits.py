"""`rejects=` is for bad rows, and by default hides no bug and no outage."""

import itertools
import threading
from xml.etree import ElementTree

import pytest

from headrace import Node, TooManyRejects, each, fork, parallel, take, validate
from headrace.io import read_jsonl
from headrace.testing import MemorySink
from tests.streams.test_rejects import digit, parse, steps
from tests.support import PATIENCE, every_way, raises, same


@pytest.mark.parametrize(
    "error",
    [NameError(), UnboundLocalError(), ModuleNotFoundError(), SyntaxError(), MemoryError()],
    ids=repr,
)
@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"reject_on": Exception}], ids=repr)
@pytest.mark.parametrize("wrap", [same, lambda step: parallel(raises(KeyError()), step)])
def test_some_errors_are_never_a_rows_fault(error, options, wrap):
    node = each(wrap(raises(error)), rejects=list, max_rejects=1.0, **options) >> list
    failure = node.safe_run([1]).error
    assert error in (failure, *getattr(failure, "also_failed", ()))


def test_bad_xml_is_a_bad_row_although_its_error_is_a_syntax_error():
    assert len((each(ElementTree.fromstring, rejects=list) >> list).run(["<a/>", "<"])) == 1


@every_way
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("on", [ValueError, (OSError, ValueError), lambda error: "x" in str(error)])
def test_reject_on_narrows_the_rest(run, workers, on):
    node = each(int, rejects=(bad := MemorySink()), reject_on=on, workers=workers) >> list
    assert (run(node, ["1", "x"]), len(bad.rows)) == ([1], 1)
    with pytest.raises(TypeError):
        run(node, ["1", None])


@steps
@pytest.mark.parametrize(
    ("text", "limit", "complaint"),
    [
        ("1" + "x" * 10, None, None),
        ("1" * 99 + "x" * 11, None, None),
        ("1" * 98 + "x" * 11, None, "more than a tenth.*max_rejects"),
        (("1" * 900 + "x" * 99) * 2, None, None),
        ("1" * 2000 + "x" * 100, None, "100 in a row.*max_rejects"),
        ("1" + "x" * 200, 200, None),
        ("1" + "x" * 200, 0.999, None),
        ("xx", None, "every row.*max_rejects to 1.0"),
        ("xx", 200, None),
        ("x" * 200, 1.0, None),
        ("1xx", 1, "max_rejects=1"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_the_limits(step, text, limit, complaint):
    good, bad = MemorySink(), MemorySink()
    node = step(rejects=bad, max_rejects=limit) >> good
    if complaint:
        with pytest.raises(TooManyRejects, match=complaint):
            node.run(text)
    else:
        node.run(text)
    assert len(good.rows) == (0 if complaint else text.count("1"))
    assert len(bad.rows) == text.count("x")


def test_an_outage_stops_an_endless_stream():
    node = each(lambda n: n < 5 or raises(ConnectionError())(n), rejects=list) >> list
    assert "100 of 105 rows" in str(node.safe_run(itertools.count()).error)


def test_the_limits_hold_for_a_file(tmp_path):
    (path := tmp_path / "a.jsonl").write_text("{}\n" * 20 + "oops\n" * 11)
    assert isinstance((read_jsonl(path, rejects=list) >> list).safe_run().error, TooManyRejects)
    assert len((read_jsonl(path, rejects=list, max_rejects=11) >> list).run()) == 20


@pytest.mark.parametrize("between", [same, lambda rows: (row for row in rows)])
def test_a_share_is_not_judged_on_rows_that_were_only_read_ahead(between, unannounced_stop):
    ahead = threading.Event()

    def rows():
        yield from "12xxxx"
        ahead.set()
        yield from itertools.cycle("1x")

    def wait(value):
        assert ahead.wait(PATIENCE)
        return value

    parsing = each(parse, rejects=list, max_rejects=0.1) >> between
    assert (parsing >> fork(take(2) >> each(wait) >> list)).run(rows()) == ([1, 2],)
    ahead.clear()
    assert (parsing >> each(wait, workers=4) >> take(2) >> list).run(rows()) == [1, 2]


def test_a_failure_after_your_own_generator_publishes_no_rejects():
    node = each(parse, rejects=(bad := MemorySink())) >> (lambda rows: (row for row in rows))
    assert isinstance((node >> each(len) >> list).safe_run("x12").error, TypeError)
    assert bad.rows == []


@every_way
@pytest.mark.parametrize("options", [{}, {"workers": 2}], ids=repr)
@pytest.mark.parametrize("wrap", [same, lambda save: Node(same) >> save])
def test_a_rejected_row_publishes_nothing_that_it_staged(run, options, wrap):
    out = MemorySink(append=True)

    def save(text):
        out.run([text])
        return int(text)

    assert run((each(wrap(save), rejects=list, **options) >> list).atomic(), "1x2") == [1, 2]
    assert sorted(out.rows) == ["1", "2"]


@every_way
def test_nor_does_one_that_a_check_finds_invalid(run):
    out = MemorySink(append=True)
    checking = validate(lambda text: out.run([text]) and digit(text), rejects=list)
    assert (run((checking >> list).atomic(), "1x2"), out.rows) == ([1, 2], ["1", "2"])
