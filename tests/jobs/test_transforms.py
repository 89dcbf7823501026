import copy
import json
import pickle
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from headrace.jobs import JobError, transform
from headrace.jobs.transforms.registry import TRANSFORMS

CASES = json.loads((Path(__file__).parent / "data/transforms.json").read_text(encoding="utf-8"))


def as_text(value):
    if isinstance(value, date):
        return value.isoformat()
    return str(value) if isinstance(value, Decimal) else value


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["transform"])
def test_recorded_results(case):
    step = pickle.loads(pickle.dumps(transform(case["transform"], *case["args"])))
    given = copy.deepcopy(case["input"])
    if case.get("refused"):
        with pytest.raises(ValueError, match=r" not | more than one "):
            step(given)
    else:
        # Compared as JSON, so that the order of keys and 1 against 1.0 both count.
        assert json.dumps(as_text(step(given))) == json.dumps(case["output"])
    assert given == case["input"]


def test_every_transform_has_a_case():
    untested = set(TRANSFORMS) - {case["transform"] for case in CASES}
    assert untested == {"map_keys", "map_values", "map_value", "map_array"}


@pytest.mark.parametrize(
    ("name", "args", "given", "expected"),
    [
        ("map_keys", ["upcase"], {"a": "x"}, {"A": "x"}),
        ("map_values", ["to_integer"], {"a": "1", "b": None}, {"a": 1, "b": None}),
        ("map_value", ["a", "to_float"], {"a": "1", "b": "2"}, {"a": 1.0, "b": "2"}),
        ("map_array", [["split", "upcase"]], ["a b", "c"], ["A", "C"]),
        ("map_array", [{"accept_keys": ["a"]}], [{"a": 1, "b": 2}], [{"a": 1}]),
        ("map_values", ["string.capwords"], {"a": "green tea"}, {"a": "Green Tea"}),
        ("map_values", [str.strip], {"a": " x "}, {"a": "x"}),
        ("builtins.round", [1], 1.26, 1.3),
        ("builtins.str.lower", [], "A", "a"),
        ("nest", ["n", ["a"]], {"a": 1}, {"n": {"a": 1}}),
        ("accept_keys", ["ab"], {"a": 1, "ab": 2}, {"ab": 2}),
        ("accept_keys", [[2031]], {"2031": 1, "b": 2}, {"2031": 1}),
        ("to_integer", [], "12345678901234567890.0", 12345678901234567890),
        (
            "to_decimal",
            [],
            "0.1234567890123456789012345678901",
            Decimal("0.1234567890123456789012345678901"),
        ),
        ("to_decimal", [], 0.1, Decimal("0.1")),
        ("to_string", [], Decimal("1E-7"), "0.0000001"),
        ("to_date", ["%d/%m/%Y"], "04/05/2031", date(2031, 5, 4)),
        ("to_date", [], "2031/4/5", date(2031, 4, 5)),
        ("to_date", [], "29 Feb 2032", date(2032, 2, 29)),
        ("to_date", [], "Sat, 05 Apr 2031 06:07:08 GMT", date(2031, 4, 5)),
        ("to_time", [], date(2031, 4, 5), datetime(2031, 4, 5)),
        ("to_time", [], "5 Apr 2031 6:07 GMT+3", datetime.fromisoformat("2031-04-05T06:07+03:00")),
        ("to_time", [], "5 Apr 2031 6:07 -0500", datetime.fromisoformat("2031-04-05T06:07-05:00")),
        ("military_to_iso", [], "75:10", "PT0H75M10S"),
        ("seconds_to_iso", [], "-61", "-PT1M1S"),
    ],
)
def test_results(name, args, given, expected):
    result = transform(name, *args)(given)
    assert (result, type(result)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("to_decimal", "1,234.50", "thousands separator"),
        ("to_float", "inf", "not a number"),
        ("to_float", "1e999", "too large"),
        ("to_integer", "1e999999999", "digits"),
        ("to_integer", True, "not a number"),
        ("to_date", "April 2031", "lacks"),
        ("to_date", "5 April", "lacks"),
        ("to_date", "Monday April 2031", "lacks"),
        ("to_date", "5 Apr 31", "more than one date"),
        ("to_date", "13/05/2031", "more than one date"),
        ("to_date", "2031-13-05", "date"),
        ("to_date", "310405", "needs a format"),
        ("to_time", "5 Apr 2031 06:07 CST", "time zone 'CST'"),
        ("military_to_iso", "1:75:00", "not a duration"),
    ],
)
def test_nothing_is_guessed(name, given, message):
    with pytest.raises(ValueError, match=message):
        transform(name)(given)


def test_two_columns_never_become_one():
    with pytest.raises(ValueError, match="both be named 'c'"):
        transform("rename_keys", {"a": "c", "b": "c"})({"a": 1, "b": 2})
    with pytest.raises(ValueError, match="both be named 'A'"):
        transform("map_keys", "upcase")({"a": 1, "A": 2})


@pytest.mark.parametrize("name", ["set_default", "deep_merge"])
def test_rows_share_no_constant(name):
    step = transform(name, {"tags": []})
    step({})["tags"].append(1)
    assert step({}) == {"tags": []}


def test_combine_joins_children_to_their_own_children():
    step = transform("combine", [["lines", {"id": "order"}, [["notes", {"n": "line"}]]]])
    notes = [{"line": 7}]
    assert step([[{"id": 1}], [[[{"order": 1, "n": 7}], [notes]]]]) == [
        {"id": 1, "lines": [{"order": 1, "n": 7, "notes": notes}]}
    ]


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("to_flaot", [], "did you mean 'to_float'"),
        ("eval_values", [], "needs Ruby objects"),
        ("constructor_inject", [], "needs Ruby objects"),
        ("upcase", [1], "takes no arguments"),
        ("fold", ["tags"], "takes root, key, but was given 1"),
        ("rename_keys", [["a"]], "names: expected a valid dictionary"),
        ("parse_period", [{"type": "strat", "date_format": "%Y"}], "did you mean 'start'"),
        ("parse_period", [{"type": "end"}], "date_format: missing"),
        ("unwrap", ["a", {"prefx": True}], "prefx: unknown key"),
        ("combine", [["lines"]], "combine: joins"),
        ("map_values", ["upcaes"], "did you mean 'upcase'"),
        ("string.capword", [], "did you mean 'capwords'"),
        ("no_such.module.f", [], "no module 'no_such'"),
        ("string.digits", [], "type str"),
    ],
)
def test_mistakes_are_refused_when_the_transform_is_made(name, args, message):
    with pytest.raises(JobError, match=message):
        transform(name, *args)


@pytest.mark.parametrize(
    ("date_format", "message"),
    [
        ("%d/%m", "no year"),
        ("%H:%M", "no year"),
        ("%F %Z", "zone's name"),
        ("%Y %Q", "not a format"),
    ],
)
def test_a_format_that_would_invent_or_drop_a_part_is_refused(date_format, message):
    with pytest.raises(JobError, match=message):
        transform("to_datetime", date_format)
    with pytest.raises(JobError, match=message):
        transform("parse_period", {"type": "start", "date_format": date_format})


def test_rubys_directives():
    moment = transform("to_time", "%FT%T.%L%:z")("2031-04-05T06:07:08.250+02:00")
    assert moment.isoformat() == "2031-04-05T06:07:08.250000+02:00"
    assert transform("to_date", "%-d.%-m.%Y %%F")("5.4.2031 %F") == date(2031, 4, 5)
    assert (
        transform("parse_period", {"type": "end", "date_format": "%F"})("2031-04-05")
        == "2031-04-30"
    )


def test_a_time_is_not_cut_short():
    fine = "2024-01-01T10:00:00.123456789"
    with pytest.raises(ValueError, match="finer fraction"):
        transform("to_datetime")(fine)
    assert str(transform("to_date")(fine)) == "2024-01-01"
