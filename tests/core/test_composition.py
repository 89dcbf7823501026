import copy
import functools
import os
import pickle
import time
from datetime import date

import cloudpickle
import pytest

from headrace import (
    Extract,
    Failure,
    Load,
    Node,
    Pipeline,
    Reader,
    Success,
    Transform,
    WiringError,
    batch,
    combine,
    each,
    flatten,
    fold,
    fold_by,
    fork,
    join,
    keep,
    parallel,
    requires,
    spread,
    take,
    validate,
    when,
)
from tests.support import every_way, raises, same


def inc(n):
    return n + 1


def pair(n):
    return n, n


@Transform
def double(n):
    """Twice as much."""
    return n * 2


@requires
def scale(config, n):
    return n * config["factor"]


@every_way
def test_operators_take_plain_functions_on_either_side(run):
    assert run(inc >> double >> str, 1) == "4"
    assert run(inc & double & str, 3) == ((4, 6), "3")
    assert run(inc | double | str, 3) == ((4, 6), "3")
    assert run(inc & (double & str), 3) == (4, (6, "3"))


def test_combinators_give_pipelines():
    for node in (double >> inc, double & inc, double | inc, double.map(inc), combine(inc, inc)):
        assert type(node) is Pipeline
    assert type(double.with_retry()) is Transform


def test_combine_runs_in_order_and_stops_at_a_failure():
    seen = []
    result = (Node(seen.append) & raises(KeyError()) & seen.append).safe_run(1)
    assert (seen, type(result.error)) == ([1], KeyError)


@pytest.mark.parametrize(
    ("group", "expected"),
    [
        (double & inc, (6, 4)),
        (double & inc | str, (6, 4, "3")),
        (Node(pair) & inc & str, ((3, 3), 4, "3")),
        (double & (inc & double), (6, (4, 6))),
        ((double & inc).named("x").with_retry().with_timeout(9) & str, (6, 4, "3")),
        (combine(inc, inc) & str, ((4, 4), "3")),
        ((double & inc).zip() & str, ((6, 4), "3")),
        ((double >> (inc & double)) & str, ((7, 12), "3")),
        (double >> (inc & double & str), (7, 12, "6")),
        (combine(pair, inc), ((3, 3), 4)),
    ],
    ids=repr,
)
def test_zip_undoes_only_the_operators_pairs(group, expected):
    assert group.zip().run(3) == expected


def test_zip_with_a_width_unnests_exactly_that_often():
    group = Node(pair) & inc & str
    assert group.zip(3).run(3) == ((3, 3), 4, "3")
    assert group.zip(4).run(3) == (3, 3, 4, "3")
    with pytest.raises(WiringError, match="only 4"):
        group.zip(5).run(3)


@every_way
def test_then_tap_flat_map_and_spread(run):
    seen = []
    assert run(Node(seen.append).then(double).tap(seen.append), 2) == 4
    assert seen == [2, 4]
    assert run(double.flat_map(lambda n: Node(lambda original: (original, n))), 2) == (2, 4)
    assert run(parallel(inc, double) >> spread(pow), 2) == 81


def test_flat_map_can_go_on_without_limit():
    def count_from(n):
        return Extract(n).flat_map(lambda n: count_from(n + 1) if n < 5000 else Extract(n))

    assert count_from(0).run() == count_from(0).trace().result.value == 5000


def test_flat_map_names_a_function_that_gives_no_node():
    with pytest.raises(WiringError, match=r"inc returned a value of type int.*use map"):
        double.flat_map(inc).run(1)


@every_way
def test_when_runs_only_the_first_matching_case(run):
    size = when(lambda n: n < 0, raises(KeyError())).when(lambda n: n < 9, str).otherwise(inc)
    assert [run(size, n) for n in (3, 9)] == ["3", 10]


def test_extract_tells_constants_and_kinds_of_function_apart():
    def page(limit=2):
        return limit

    assert Extract("text").run(1) == "text"
    assert Extract(lambda: 5).run("ignored") == 5
    assert (Extract(page).run(), Extract(page).run(7)) == (2, 7)
    assert Extract(functools.partial(inc, 1)).run("ignored") == 2
    assert Extract(os.getcwd).run("ignored") == os.getcwd()
    assert isinstance(Extract(time.time).run("ignored"), float)
    assert isinstance(Extract(date.today).run("ignored"), date)
    assert Extract(max).run([1, 2]) == 2
    assert Extract.constant(inc).run() is inc
    assert Extract(lambda: 5)() == 5


def test_the_ways_to_run():
    assert (double.run(2), double.unsafe_run(2), double(2)) == (4, 4, 4)
    assert double.safe_run(2) == Success(4)
    error = KeyError()
    assert Load(raises(error)).safe_run() == Failure(error)


def test_a_decorated_function_keeps_its_name_and_docstring():
    assert (double.__name__, double.__doc__) == ("double", "Twice as much.")
    assert Transform[int, int](inc).run(1) == 2


def test_a_subclass_keeps_its_own_run():
    class Loud(Node):
        def run(self, value=None):
            return super().run(value).upper()

    node = Loud(str)
    assert [node.run("a"), node.run("b"), node("c")] == ["A", "B", "C"]


@pytest.mark.parametrize(
    ("node", "written"),
    [
        (double, "Transform(double)"),
        (Extract("secret") >> inc, "Extract(<str>) >> inc"),
        (inc >> double & str | abs, "((inc >> double) & str) | abs"),
        (inc & (double & str), "inc & (double & str)"),
        ((double | inc) >> spread(pow), "(double | inc) >> spread(pow)"),
        ((double >> inc).with_retry(), "(double >> inc).with_retry(max_attempts=3)"),
        (double.on_failure(str).with_timeout(2), "double.on_failure(str).with_timeout(2)"),
        ((double >> inc).named("prep") >> str, "(double >> inc).named('prep') >> str"),
        (double.named("twice").tap(print).then(inc), "(twice.tap(print)).then(inc)"),
        (when(bool, inc).otherwise(str), "when(bool, inc).otherwise(str)"),
        (parallel(inc, str).flat_map(same), "parallel(inc, str).flat_map(same)"),
        (scale.provide({"password": "secret"}) >> inc, "scale >> inc"),
        (
            each(inc, workers=2, rejects=list) >> take(3),
            "each(inc, rejects=list, workers=2) >> take(3)",
        ),
        (
            fold(0, pow) & fork(sum, batch(2) >> flatten >> list),
            "fold(pow) & fork(sum, batch(2) >> flatten >> list)",
        ),
        (join(inc, abs, how="left").atomic(), "join(inc, abs, how='left').atomic()"),
    ],
)
def test_repr_reads_like_the_expression(node, written):
    assert repr(node) == written


def test_building_and_printing_run_nothing():
    calls = []
    repr((Extract(lambda: calls.append(1)) | calls.append).with_retry().flat_map(calls.append))
    assert calls == []


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
def test_pipelines_pickle_before_and_after_a_run(pickler):
    stream = each(double) >> keep(bool) >> fold_by(bool, 0, max)
    step = (inc >> (double | scale.provide({"factor": 3}))).with_retry().on_failure(str) >> stream
    for _ in range(2):
        clone = pickler.loads(pickler.dumps(step))
        assert (repr(clone), clone.run(1), step.run(1)) == (repr(step), {True: 12}, {True: 12})
    reader = pickler.loads(pickler.dumps(inc >> scale))
    assert reader.provide({"factor": 2}).run(1) == 4
    assert copy.deepcopy(step).run(1) == {True: 12}


def test_plain_pickle_names_the_step_that_it_cannot_carry():
    node = double >> Node(lambda n: n).named("shortcut")
    with pytest.raises(pickle.PicklingError, match=r"'shortcut'.*top level.*cloudpickle"):
        pickle.dumps(node)
    assert pickle.loads(cloudpickle.dumps(node)).run(2) == 4


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: double >> 5, "try `load`"),
        (lambda: "text" >> double, r"Extract\(value\)"),
        (lambda: double & None, "NoneType"),
        (lambda: Transform(5), "needs a node or a function"),
        (lambda: double >> (lambda a, b: a), r"spread\(<lambda>\)"),
        (lambda: double.then(lambda: 1), r"Extract\(<lambda>\)"),
        (lambda: double.with_retry(max_attempts=0), "at least 1"),
        (lambda: double.with_retry(5), "max_attempts=5"),
        (lambda: double.with_retry(attempts=5), "with_retry.*'attempts'"),
        (lambda: double.with_retry(initial_delay=float("nan")), "finite"),
        (lambda: double.with_retry(on=KeyboardInterrupt), "subclass of Exception"),
        (lambda: double.with_retry(jitter=2), "from 0 to 1"),
        (lambda: double.on_failure(0), "on_failure needs"),
        (lambda: double.on_failure(str, on=[KeyError]), "a tuple of them"),
        (lambda: double.with_timeout(0), "above 0"),
        (lambda: double and inc, "a & b"),
        (lambda: scale or inc, "& or |"),
        (lambda: double >> when(bool, inc), "otherwise"),
        (lambda: when(bool, inc) >> double, "otherwise"),
        (lambda: when(bool, inc).run(1), "otherwise"),
        (lambda: Extract(iter([1])), "only once"),
        (lambda: Extract.constant(n for n in [1]), "function that makes it"),
        (lambda: Extract(([], iter([1]))), "only once"),
        (lambda: Extract(scale), "provide"),
        (lambda: double.zip(), "not one"),
        (lambda: double.named(""), "non-empty"),
        (lambda: combine(), "at least one"),
        (lambda: parallel([inc, inc]), r"parallel\(\*steps\)"),
        (lambda: parallel(inc, executor=2), "Executor"),
        (lambda: double.or_else(scale), "provide"),
        (lambda: spread(double), "whole tuple"),
        (lambda: requires(inc), "two parameters"),
        (lambda: Reader(5), "function"),
        (lambda: each(inc, workers=0), "at least 1"),
        (lambda: each(inc, workers=2.5), "must be an int"),
        (lambda: each(inc, rate=0), "above 0"),
        (lambda: each(inc, chunk_size=5), "executor"),
        (lambda: each(inc, max_rejects=1), "rejects="),
        (lambda: validate(inc, rejects=list, max_rejects=1.5), "share"),
        (lambda: validate(inc, rejects=[]), "rejects= needs"),
        (lambda: each(inc, reject_on=KeyError), "rejects="),
        (lambda: each(inc, rejects=list, reject_on="KeyError"), "reject_on= takes"),
        (lambda: batch(0), "at least 1"),
        (lambda: take(-1), "at least 0"),
        (lambda: fold(max), "start value"),
        (lambda: fold((n for n in [1]), max), "factory="),
        (lambda: join(inc, inc, how="outer"), "'left' or 'full'"),
        (lambda: double.observed(print), "Observer"),
    ],
)
def test_mistakes_fail_while_building_with_the_likely_fix(mistake, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        mistake()


def test_flat_map_that_nests_without_end_is_refused():
    def deeper(n):
        return Node(inc) >> double.flat_map(deeper)

    with pytest.raises(WiringError, match="more than 100 deep") as caught:
        deeper(0).run(0)
    assert "raised in step 'deeper'" in caught.value.__notes__[0]
