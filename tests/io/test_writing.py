import csv
import json
from collections import deque
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID

import pydantic
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from headrace import Rejected
from headrace.io import (
    DataError,
    Written,
    read_csv,
    read_jsonl,
    read_lines,
    write_csv,
    write_jsonl,
    write_lines,
)
from tests.io.helpers import Sale, Status, failure, quick, rows

ZONE = timezone(timedelta(hours=5, minutes=30))
SALE = Sale(
    10**30, Decimal("0.1000000000000000000001"), datetime(2024, 1, 31, tzinfo=ZONE), Status.SHIPPED
)
texts = st.text(' ,;|\t"\r\n\\=xé\ufeff\u2028\xa0\x00', max_size=4) | st.text(max_size=8)


@dataclass
class Everything:
    whole: int
    real: float
    exact: Decimal
    truth: bool
    text: str
    day: date
    moment: datetime
    status: Status
    uuid: UUID
    maybe: int | None
    tags: list[str]


everything = st.builds(
    Everything,
    real=st.floats(allow_nan=False, allow_infinity=False),
    exact=st.decimals(allow_nan=False, allow_infinity=False),
    text=texts,
    moment=st.datetimes(timezones=st.sampled_from([None, ZONE])),
)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize(("write", "read"), [(write_csv, read_csv), (write_jsonl, read_jsonl)])
@quick
@given(records=st.lists(everything, min_size=1, max_size=3))
def test_records_come_back_the_same(out, write, read, records):
    assert write(out).run(records) == Written(str(out), len(records))
    assert rows(read(out, into=Everything)) == records


@quick
@given(st.data(), st.sampled_from(",;\t|"))
def test_csv_text_comes_back_the_same(out, data, delimiter):
    names = data.draw(st.lists(texts.filter(bool), min_size=1, max_size=3, unique=True))
    table = data.draw(st.lists(st.fixed_dictionaries(dict.fromkeys(names, texts)), max_size=4))
    write_csv(out, names, delimiter=delimiter).run(table)
    assert rows(read_csv(out)) == table
    with out.open(newline="", encoding="utf-8") as file:
        assert list(csv.DictReader(file, delimiter=delimiter, strict=True)) == table


scalars = st.none() | st.booleans() | st.integers() | texts | st.floats(-1e300, 1e300)
values = st.recursive(scalars, lambda v: st.lists(v) | st.dictionaries(texts, v), max_leaves=4)


@quick
@given(st.lists(st.dictionaries(texts, values, max_size=3), max_size=3))
def test_json_comes_back_the_same(out, objects):
    write_jsonl(out).run(objects)
    assert rows(read_jsonl(out)) == objects
    assert [json.loads(line) for line in out.read_bytes().splitlines()] == objects


@quick
@given(st.lists(texts.filter(lambda text: not {"\r", "\n"} & set(text))))
def test_lines_come_back_the_same(tmp_path, lines):
    assume(not lines or not lines[0].startswith("\ufeff"))  # which is a BOM, by definition
    write_lines(tmp_path / "out.GZ").run(lines)
    assert rows(read_lines(tmp_path / "out.GZ")) == lines


def test_values_are_written_in_full(out):
    write_csv(out).run([SALE])
    assert out.read_bytes().decode() == (
        "sale_id,price,sold_at,status\n"
        f"{10**30},0.1000000000000000000001,2024-01-31T00:00:00+05:30,shipped\n"
    )
    write_jsonl(out).run([SALE])
    assert out.read_text() == (
        f'{{"sale_id":{10**30},"price":0.1000000000000000000001,'
        '"sold_at":"2024-01-31T00:00:00+05:30","status":"shipped"}\n'
    )
    assert rows(read_jsonl(out))[0]["price"] == SALE.price


@pytest.mark.parametrize(
    ("columns", "table", "expected"),
    [
        (None, [], ""),
        (["a", "b"], [], "a,b\n"),
        (Sale, [], "sale_id,price,sold_at,status\n"),
        (["status"], [SALE, SALE], "status\nshipped\nshipped\n"),
        (["b", "a"], [{"a": 1, "b": 2, "c": 3}, {"a": 4}], "b,a\n2,1\n,4\n"),
        (["a", "b"], [(1, 2), [3, None]], "a,b\n1,2\n3,\n"),
        (None, [{"a": 1, "b": 2}, {"b": 3, "a": 4}, {"b": 5}], "a,b\n1,2\n4,3\n,5\n"),
        (None, [{"a": None, "b": ""}], 'a,b\n"",""\n'),
        (None, [{"a": "=1+1", "b": "x\ry"}], 'a,b\n=1+1,"x\ry"\n'),
        (None, [{"a": Decimal("1E+2"), "b": {"k": [True]}}], 'a,b\n100,"{""k"":[true]}"\n'),
    ],
)
def test_csv_columns(out, columns, table, expected):
    assert write_csv(out, columns).run(table).rows == len(table)
    assert out.read_bytes().decode() == expected


@pytest.mark.parametrize(
    ("columns", "second", "words"),
    [
        (None, {"a": 1, "b": 2}, "no column for 'b'"),
        (None, {"b": 2}, "no column for 'b'"),
        (None, (1,), "expected a dict or a record"),
        (None, {"a": b"x"}, "bytes"),
        (None, {"a": iter([])}, "no text form"),
        (["a"], (1, 2), "2 values, but there are 1"),
        (["a"], SALE, "columns names 'a'"),
    ],
)
def test_a_row_that_would_lose_something_is_an_error(out, columns, second, words):
    with pytest.raises(DataError, match=f"row 2: .*{words}"):
        write_csv(out, columns).run([{"a": 0}, second])
    assert not out.exists()


@pytest.mark.parametrize("write", [write_csv, write_jsonl, write_lines])
@pytest.mark.parametrize("value", ["text", {"a": 1}])
def test_a_single_row_is_not_taken_for_many(out, write, value):
    with pytest.raises(TypeError, match="iterable of rows"):
        write(out).run(value)


def test_a_row_object_may_be_reused(out):
    def reused(row):
        for row["n"] in range(3):
            yield row

    write_csv(out).run(reused({}))
    assert out.read_text() == "n\n0\n1\n2\n"


def test_a_spreadsheet_gets_text_as_text(out):
    cells = ["=1+1", " @x", "+a", "-2+3", "\tx", "-5", -5, "é"]
    write_csv(out, spreadsheet=True).run({"=name": cell, "n": 1} for cell in cells)
    lines = ["\ufeff'=name,n", "'=1+1,1", "' @x,1", "'+a,1", "'-2+3,1", "'\tx,1", "-5,1", "-5,1"]
    assert out.read_bytes().decode() == "\r\n".join([*lines, "é,1", ""])


def test_a_tsv_gets_tabs(tmp_path):
    write_csv(tmp_path / "out.tsv").run([{"a": "1,5", "b": 2}])
    assert (tmp_path / "out.tsv").read_text() == "a\tb\n1,5\t2\n"


def test_a_character_outside_the_encoding_is_an_error(out):
    with pytest.raises(DataError, match="line 2: '水' cannot be written as cp1252"):
        write_lines(out, encoding="cp1252").run(["é", "水"])


def test_json_has_no_nan(out):
    with pytest.raises(DataError, match="row 1: JSON has no way to write nan"):
        write_jsonl(out).run([{"a": float("nan")}])


def test_a_rejected_item_is_written_whatever_it_holds(out):
    write_jsonl(out).run([Rejected({"a": b"x"}, 3, "parse", (KeyError("k"), "too big"))])
    assert rows(read_jsonl(out)) == [
        {
            "item": "{'a': b'x'}",
            "position": 3,
            "step": "parse",
            "errors": ["KeyError: 'k'", "too big"],
        }
    ]


def test_only_a_line_feed_ends_a_json_record(save):
    path = save('\ufeff{"a": "x\u2028y",\r"b": 1}\r\n\n{}')
    assert rows(read_jsonl(path)) == [{"a": "x\u2028y", "b": 1}, {}]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"a": 1', "not JSON"),
        ('{"a": NaN}', "NaN is not a number"),
        ('{"a": 1, "a": 2}', "'a' appears more than once"),
        ("[1]", "expected one JSON object"),
        ("[", "one whole object on each line"),
        pytest.param("[" * 200_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_json_line_is_an_error_or_a_reject(save, line, words):
    path = save(f"{{}}\n{line}\n")
    error = failure(read_jsonl(path), DataError)
    assert error.place.endswith("line 2")
    assert words in str(error)
    bad = []
    assert rows(read_jsonl(path, rejects=bad.extend)) == [{}]
    assert len(bad) == 1


class Abridged(deque):
    def __str__(self):
        return "[0 ... 9]"


@pytest.mark.parametrize("write", [write_csv, write_jsonl, write_lines])
@pytest.mark.parametrize("value", [SimpleNamespace(a=1), range(3), Abridged(range(10)), len])
def test_a_repr_is_never_written_for_a_value(out, write, value):
    with pytest.raises(DataError, match=r"row 1: .* has no text form"):
        write(out).run([{"a": value}])


def test_a_pydantic_model_is_written_by_its_fields(out):
    model = pydantic.create_model("Model", price=(Decimal, ...))(price="1.10")
    write_jsonl(out).run([model])
    assert out.read_text() == '{"price":1.10}\n'
    write_csv(out).run([model, {"price": model}])
    assert out.read_text() == 'price\n1.10\n"{""price"":1.10}"\n'
