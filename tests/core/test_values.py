import pickle
from functools import reduce

import pytest

from headrace import (
    Extract,
    Failure,
    Invalid,
    Node,
    Reader,
    RetryConfig,
    Success,
    Valid,
    Validated,
    Writer,
    requires,
    writes,
)

good, bad = Validated.valid, Validated.invalid


def test_validated_gathers_every_error_in_order():
    assert good(1).zip(good(2)) == good((1, 2))
    assert bad("a").zip(good(2)).zip(bad("b", "c")).errors == ("a", "b", "c")
    assert Validated.sequence(map(good, "ab")) == good(["a", "b"])
    assert Validated.sequence([bad(1), good(2), bad(3)]) == bad(1, 3)
    assert Validated.map_n(good(2), good(5), pow) == good(32)
    assert Validated.map_n(bad("x"), good(5), bad("y"), pow) == bad("x", "y")
    assert bad("x").map(len).flat_map(good) == bad("x")


def test_a_falsy_value_or_reason_is_still_one():
    assert (good(None).is_valid, good(0).errors, bool(good(0))) == (True, (), True)
    assert (bad("").is_valid, bool(bad(None))) == (False, False)


def test_results_work_with_match():
    def describe(result):
        match result:
            case Valid(value) | Success(value):
                return value
            case Invalid(errors):
                return errors
            case Failure(error):
                return type(error)

    results = good(1).result, bad("x").result, Node(int).safe_run("2"), Node(int).safe_run("x")
    assert [describe(result) for result in results] == [1, ("x",), 2, ValueError]


@pytest.mark.parametrize(
    "value", [Success(1), good(1), bad("x"), Writer(["a"], 1), RetryConfig(5, on=OSError)], ids=repr
)
def test_values_pickle_hash_and_are_immutable(value):
    assert {pickle.loads(pickle.dumps(value))} == {value}
    with pytest.raises(AttributeError):
        value.value = 2


def test_records_refuse_wrong_fields():
    for build in (
        Success,
        lambda: Success(1, 2),
        lambda: Success(1, value=2),
        lambda: Success(v=1),
    ):
        with pytest.raises(TypeError, match=r"Success takes \(value\)"):
            build()


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: good(1).flat_map(str),
        lambda: Writer([], 1).flat_map(str),
        lambda: Reader(abs).flat_map(str).run(1),
    ],
)
def test_flat_map_suggests_map(attempt):
    with pytest.raises(TypeError, match="try map"):
        attempt()


def test_writes_collects_its_own_and_others_entries():
    @writes
    def total(a, b):
        yield "start"
        first = yield from Writer(["read a"], a)
        return first + b

    assert total(1, 2).run() == (["start", "read a"], 3)
    with pytest.raises(TypeError, match="list of entries"):
        Writer("text", 1)
    with pytest.raises(TypeError, match="yields"):
        writes(abs)(1)


def test_readers_join_with_nodes_functions_and_each_other():
    @requires
    def add(config, n):
        return n + config["add"]

    source = Reader(lambda config: Extract(config["start"]))
    config = {"add": 10, "start": 1}
    assert (source >> add >> add >> str).provide(config).run() == "21"
    assert (Node(abs) >> add).run(config).run(-1) == 11
    assert (str & add | Node(abs)).provide(config).run(-1) == (("-1", 9), 1)
    assert (Node(abs) | add & add).provide(config).run(-1) == (1, (9, 9))
    assert add.local(lambda outer: outer["inner"]).provide({"inner": config}).run(1) == 11
    assert Reader.run is Reader.provide


def test_a_reader_points_the_way_to_a_nodes_methods():
    with pytest.raises(AttributeError, match=r"map\(lambda node: node.atomic"):
        Reader(Node).atomic()


def test_long_chains_read_and_pickle_as_short_ones_do():
    writer = reduce(lambda w, n: w.flat_map(lambda v: Writer([n], v)), range(50_000), Writer([], 0))
    checks = reduce(Validated.zip, map(Validated.invalid, range(50_000)))
    for chain, whole in (
        (writer, Writer(range(50_000), 0)),
        (checks, Validated.invalid(*range(50_000))),
    ):
        assert pickle.dumps(chain) == pickle.dumps(whole)
        assert (chain, hash(chain), repr(chain)) == (whole, hash(whole), repr(whole))
    assert writer.map(str).run() == (list(range(50_000)), "0")
