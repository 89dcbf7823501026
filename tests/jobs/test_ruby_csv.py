"""CSV options against what Ruby does, which is recorded in the data file."""

import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.io import DataError
from headrace.jobs import JobError, mapping
from headrace.jobs.mappings.options import CsvOptions
from headrace.jobs.mappings.writing import write

DATA = Path(__file__).parent / "data/ruby_csv_behaviour.json"
CASES = json.loads(DATA.read_text(encoding="utf-8"))
quick = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def read(text, **opts):
    Path("in").write_bytes(text if isinstance(text, bytes) else text.encode())
    source = {"path": "in", "type": "csv", "opts": opts}
    mapping(source=source, destination={"path": "out", "type": "json"}).run()
    return [json.loads(line) for line in Path("out").read_bytes().splitlines()]


def written(rows, **opts):
    Path("in").write_text("".join(json.dumps(row) + "\n" for row in rows))
    destination = {"path": "out", "type": "csv", "opts": opts}
    mapping(source={"path": "in", "type": "json"}, destination=destination).run()
    return Path("out").read_bytes().decode()


class Refused(str):
    """Part of the message."""


def numbers(*cells, rest=("12abc", 3, None, "2031-04-05", 4)):
    return [[*cells, *rest]]


MIXED = '12,1.5,007,010,089,0x1A,1_000,1e3,12abc,"3",,2031-04-05, 4\n'
SWAPPED = [{"a": "1", "b": "x"}, {"b": "y", "a": "2"}]
NUMERIC = 12, 1.5, 7, 10, 89, 26, 1000, 1000.0
PARTS = {"headers": ["Part No", "qty"]}
HEADED = {"headers": ["b", "a"], "write_headers": True}
UNHEADED = {"headers": ["b", "a"], "write_headers": False}

# Where we differ on purpose: the options, the input, and our result.
DIFFERENCES = [
    # Blank lines are skipped and counted, and any line end ends a line.
    ({}, "a\n\nb\n", [["a"], ["b"]]),
    ({"headers": True}, "a,b\n\n1,2\n", [{"a": "1", "b": "2"}]),
    ({"skip_blanks": True}, "a,b\n,\n", [["a", "b"]]),
    ({"skip_blanks": True}, "a\n \nb\n", [["a"], ["b"]]),
    ({}, "a\r\nb\n", [["a"], ["b"]]),
    ({}, "a\nb\r\n", [["a"], ["b"]]),
    ({"row_sep": "\r\n"}, "a,b\nc,d\n", [["a", "b"], ["c", "d"]]),
    ({"strip": True, "col_sep": "\t"}, " a \t\tb\n", [["a", None, "b"]]),
    # Nothing is lost or made up.
    ({}, "", Refused("is empty")),
    ({"nil_value": 0}, ",\n", Refused("is empty")),
    ({"headers": True}, "a,b\n1\n", Refused("line 2: the row has 1 cell")),
    ({"headers": True}, "a,b\n1,2,3,4\n", Refused("line 2: the row has 4 cells")),
    ({"headers": True, "nil_value": ""}, "a,b\n1\n1,\n", Refused("has 1 cell")),
    (PARTS, "1\n", Refused("has 1 cell")),
    (PARTS, "1,2,3\n", Refused("has 3 cells")),
    ({"headers": True}, "a,a\n1,2\n", Refused("more than one column named 'a'")),
    ({"headers": True}, "Größe,café\n1,2\n", [{"größe": "1", "café": "2"}]),
    ({"headers": True}, "名前,価格\n1,2\n", [{"名前": "1", "価格": "2"}]),
    ({"converters": "integer"}, MIXED, numbers(12, "1.5", 7, 10, 89, 26, 1000, "1e3")),
    ({"converters": "numeric"}, MIXED, numbers(*NUMERIC)),
    (
        {"converters": "all"},
        MIXED,
        numbers(*NUMERIC, rest=("12abc", 3, None, "2031-04-05T00:00:00", 4)),
    ),
    ({}, [{"a": None}], '""\n'),
    # Cells go to their columns by name, and a header that is asked for is written.
    *((opts, SWAPPED, "1,x\n2,y\n") for opts in ({}, {"write_headers": False}, {"headers": True})),
    ({"write_headers": True}, SWAPPED, "a,b\n1,x\n2,y\n"),
    ({"write_headers": True, "headers": True}, SWAPPED, "a,b\n1,x\n2,y\n"),
    (HEADED, SWAPPED, "b,a\nx,1\ny,2\n"),
    (UNHEADED, SWAPPED, "x,1\ny,2\n"),
    *((opts, [{"a": 1, "z": 2, "b": 3}], Refused("lacks")) for opts in (HEADED, UNHEADED)),
    ({"force_quotes": True}, SWAPPED, '"1","x"\n"2","y"\n'),
    ({"force_quotes": [0]}, SWAPPED, '"1",x\n"2",y\n'),
    (
        {"force_quotes": ["b"], "headers": ["a", "b"], "write_headers": True},
        SWAPPED,
        'a,"b"\n1,"x"\n2,"y"\n',
    ),
    (
        {"force_quotes": True, "headers": ["a", "b"], "write_headers": True},
        SWAPPED,
        '"a","b"\n"1","x"\n"2","y"\n',
    ),
    ({"row_sep": "\r\n"}, SWAPPED, "1,x\r\n2,y\r\n"),
]
UNSUPPORTED = [
    {"headers": "x,y"},
    {"row_sep": "|"},
    {"empty_value": "E"},
    {"write_empty_value": "E"},
    {"headers": True, "return_headers": True},
]


def expectation(case):
    if case["opts"] in UNSUPPORTED:
        return Refused(f"opts.{list(case['opts'])[-1]}")
    for opts, given_input, ours in DIFFERENCES:
        if (opts, given_input) == (case["opts"], case["input"]):
            return ours
    return Refused("line 1|opts") if case.get("error") else case["output"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['mode']} {case['opts']}")
def test_recorded_behaviour(case):
    run, expected = read if case["mode"] == "read" else written, expectation(case)
    if isinstance(expected, Refused):
        with pytest.raises((DataError, JobError), match=expected):
            run(case["input"], **case["opts"])
    else:
        assert json.dumps(run(case["input"], **case["opts"])) == json.dumps(expected)


def test_every_listed_difference_is_one():
    for opts, given_input, ours in DIFFERENCES:
        case, *_ = (case for case in CASES if (case["opts"], case["input"]) == (opts, given_input))
        assert case.get("output") != ours


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffid,name\r\n1,Tea\r\n",
        "id,name\r1,Tea",
        "id;name\n1;Tea\n",
        "ID, Name\n1, Tea\n",
        'id, name\n"1", "Tea"\n',
        "id,name,\n1,Tea,\n,,\n\n",
        '"id","name"\n"1","Tea"\n',
    ],
)
def test_files_as_people_save_them(text):
    assert read(text, headers=True) == [{"id": "1", "name": "Tea"}]


def test_a_row_of_data_does_not_decide_the_separator():
    assert read("a\tb;c;d,e\n") == [["a\tb;c;d", "e"]]


def test_a_file_with_another_separator_is_not_taken_for_one_column():
    with pytest.raises(DataError, match=r"line 1: the header has ';' but no '\\t'"):
        read("id;name\n1;Tea\n", headers=True, col_sep="\t")


def test_headers_keep_their_vowel_signs_and_never_collide():
    assert read("कीमत,cafe\u0301\n1,2\n", headers=True) == [{"कीमत": "1", "café": "2"}]
    with pytest.raises(DataError, match=r"line 1: .*'Unit Price' and 'unit_price' both become"):
        read("Unit Price,unit_price\n1,2\n", headers=True)


def test_advice_names_the_options_of_a_job():
    with pytest.raises(DataError, match=r"set opts\.skip_rows"):
        read("Sales\nid,name\n1,Tea\n", headers=True)
    assert read("Sales\nid,name\n1,Tea\n", headers=True, skip_rows=1) == [
        {"id": "1", "name": "Tea"}
    ]
    with pytest.raises(DataError, match=r"line 1: .*set opts\.encoding"):
        read(b"caf\xe9\n")
    assert read(b"caf\xe9\n", encoding="ISO-8859-1:UTF-8") == [["café"]]
    assert read("", allow_empty=True) == []


def test_a_quote_that_never_closes_is_refused_at_the_limit():
    with pytest.raises(DataError, match="line 2: a cell is longer than 50"):
        read('a\n"b\n' + "c\n" * 100, max_field=50)


def test_an_odd_quote_swallows_no_line_when_parsing_liberally():
    assert read('"5" disk",x\ny,z\n', liberal_parsing=True) == [['"5" disk"', "x"], ["y", "z"]]


def test_converters_leave_what_only_looks_like_a_number_or_a_date():
    cells = ["NaN", "inf", "2031-02-30", "04/05/2031"]
    assert read(",".join(cells), converters=["date", "numeric"]) == [cells]
    assert read("a,b\n0,\n", headers=True, converters="integer") == [{"a": 0, "b": None}]


def test_rows_that_do_not_fit_the_columns():
    assert written([{"a": 1, "b": 2}, {"b": 3}]) == "1,2\n,3\n"
    assert written([{"b": 3}, {"a": 1, "b": 2}], headers=["a", "b"]) == ",3\n1,2\n"
    with pytest.raises(DataError, match=r"row 301: there is no column for \['c'\]"):
        written([*[{"a": 1, "b": 2}] * 300, {"a": 1, "c": 2}])
    with pytest.raises(DataError, match="needs a quote_char"):
        written([{"a": "x,y"}], quote_char=None)
    with pytest.raises(DataError, match="no columns left"):
        written([{}])


texts = st.text(' ,;"\r\nab', max_size=4)
kinds = st.sampled_from(
    [texts, st.text(" ,a"), st.integers() | st.floats(), texts | st.none() | st.booleans()]
)
tables = st.lists(kinds, min_size=1, max_size=3).flatmap(
    lambda row: st.lists(st.tuples(*row), min_size=1)
)


@quick
@given(tables, st.sampled_from([None, "NA"]), st.booleans(), st.sampled_from([",", ".", "; "]))
def test_named_rows_are_written_as_plain_ones_are(rows, nil, quote_empty, separator):
    """Only named rows are written a column at a time."""
    options = CsvOptions(write_nil_value=nil, quote_empty=quote_empty, col_sep=separator)
    write("plain", options).run(rows)
    write("named", options).run([dict(zip("abc", row, strict=False)) for row in rows])
    assert Path("named").read_bytes() == Path("plain").read_bytes()


@quick
@given(st.lists(st.lists(st.text(' ,"\r\nab', max_size=5), min_size=2, max_size=2), min_size=1))
def test_cells_are_read_and_written_as_the_csv_module_does(rows):
    rows = [["x", *row] for row in rows]
    csv.writer(buffer := io.StringIO()).writerows(rows)
    assert read(buffer.getvalue(), nil_value="") == rows
    assert list(csv.reader(io.StringIO(written(rows), newline=""), strict=True)) == rows
