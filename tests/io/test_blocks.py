"""Files that are read and written a block at a time give what they would row by row."""

import json
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import IntEnum
from random import Random
from typing import Any, NamedTuple, NotRequired, TypedDict

import pytest

from headrace import Rejected
from headrace.extend import Block, blocks, source
from headrace.io import read_csv, read_jsonl, unpack, write_csv
from headrace.io.formats.csv import records as delimited
from headrace.io.formats.csv.joining import Joiner
from headrace.io.formats.json import lines as jsonl
from headrace.io.formats.json import rendering as shapes
from headrace.io.records import build
from headrace.io.records.render import as_json
from headrace.io.records.values import json_float
from tests.io.differential import ODD_TEXT, Shortcuts, outcome, random_csv
from tests.io.helpers import Sale, Status

COLUMNS = {
    "n": ["1", "22", "-3", ""],
    "item": ["tea", "", "rye, dark", '12" tin'],
    "note": ["x", ""],
}


class Stock(NamedTuple):
    n: int | None
    item: str


def with_rejects(random, read, *args, **options):
    kept = []
    if random.random() < 0.7:
        options |= {"rejects": lambda rows: kept.extend(list(rows)), "max_rejects": 1.0}
    return read(*args, **options), kept


def test_csv_is_read_and_copied_the_same(save, tmp_path, monkeypatch):
    random, out = Random(0), tmp_path / "out.csv"
    shortcuts = Shortcuts((delimited, "cut_into_columns"), (Joiner, "_by_column"))
    for _ in range(700):
        monkeypatch.setattr(unpack, "_BLOCK", random.randint(10, 120))
        path = save(random_csv(random, COLUMNS, random.choice(",;\t")))
        options = random.choice(
            [{}, {}, {"into": Stock}, {"quote": None}, {"escape": "\\"}, {"missing": ["x"]}]
        )
        reader, kept = with_rejects(random, read_csv, path, **options)
        names = random.choice([None, None, ["item", "n"], ["n"], ["n", "absent"]])

        def work(reader=reader, kept=kept, names=names):
            kept.clear()
            out.write_bytes(b"")
            copy = reader >> write_csv(out, names)
            return outcome(reader >> list), outcome(copy), out.read_bytes(), repr(kept)

        shortcuts.both_ways(work)
    shortcuts.each_was_taken_and_declined(200)


class Level(IntEnum):
    LOW = 1


VALUES = [
    [1, -20, 10**30],
    [1.5, 1e22, -0.0, float("nan"), float("inf")],
    [Decimal("1.10"), Decimal("1E+2"), Decimal("1E-50"), Decimal("NaN")],
    [True, False],
    [date(2024, 1, 31), datetime(2024, 1, 31, 9, tzinfo=UTC)],
    [Status.PENDING, Level.LOW, [1, "a"], {"a": None}, Stock(1, "%s {}")],
    ["tea", "1,2\n3,4", *ODD_TEXT],
    ["tea"] * 20 + [b"bytes"],
]


def random_column(random, size):
    pool = random.choice(VALUES) + random.choice([[], [None], random.choice(VALUES)])
    return random.choices(pool, k=size)


def test_blocks_of_any_values_are_written_as_their_rows_are(tmp_path):
    random, out, shortcuts = Random(0), tmp_path / "out.csv", Shortcuts((Joiner, "_by_column"))
    for _ in range(500):
        items = []
        for _ in range(random.randint(1, 3)):
            names, size = random.choice(["ab", "ab", "ab", "ba", "abc", "a"]), random.randint(0, 4)
            block = Block(names, [random_column(random, size) for _ in names])
            items += random.choice([[block], [block], list(block)])
        copy = source(lambda reading, items=items: items, name="items") >> write_csv(out)

        def work(copy=copy):
            out.write_bytes(b"")
            return outcome(copy), out.read_bytes()

        shortcuts.both_ways(work)
    shortcuts.each_was_taken_and_declined(100)


@dataclass
class Event:
    id: int
    price: Decimal
    rate: float | None
    at: datetime | None = None
    status: Status = Status.PENDING
    tags: list[str] = field(default_factory=list)
    is_new: bool | None = True
    extra: Any = None

    def __post_init__(self):
        if self.id == 13:
            raise ValueError("unlucky")


class Sparse(TypedDict):
    id: int
    status: NotRequired[str]


MEMBERS = {
    "id": ["1", "13", "7", "70"],
    "price": ["1.10", "2", '"3.5"', "0.12345678901234567890"],
    "rate": ["0.5", "null", "3", "1e-3"],
    "at": ['"2024-01-31T09:30:00"', "null", '"2024-01-31"'],
    "status": ['"pending"', '"SHIPPED"'],
    "tags": ['["a"]', "[]"],
    "is_new": ["true", "null"],
    "extra": ["1.5", '"text"', '""'],
}
ODD_JSON = ['""', '" "', "null", "true", "NaN", "1e999", "1.0", '"1_0"', '"\\":"', "9" * 400, "{"]
ODD_JSON += ['{"a":1}', '{"a":1,"a":2}', '"{"', "[1,\n2]", '"x"']
ODD_LINES = [
    "",
    " ",
    "[]",
    "1",
    "{}",
    "{},{}",
    ' {"id":1}',
    '{"id":1} ',
    '{"id":1}x',
    '{"id"\r:1,"id":2}',
]


def random_line(random, oddness):
    if random.random() < oddness:
        return random.choice(ODD_LINES)
    members = []
    for key, values in MEMBERS.items():
        for _ in range(random.choice([0, 2]) if random.random() < oddness else 1):
            is_odd = [random.random() < oddness for _ in range(3)]
            value = random.choice(ODD_JSON if is_odd[0] else values)
            members.append(f'"{key.upper() if is_odd[1] else key}"{" " * is_odd[2]}:{value}')
    return "{" + ",".join(members) + "}"


def test_json_lines_are_read_the_same(save, monkeypatch):
    random, shortcuts = Random(0), Shortcuts((jsonl, "_objects"), (build, "_by_column"))
    for _ in range(1000):
        monkeypatch.setattr(unpack, "_BLOCK", random.randint(100, 450))
        oddness, end = random.choice([0, 0.01, 0.03]), random.choice(["\n", "\r\n"])
        lines = [random_line(random, oddness) for _ in range(random.randint(1, 12))]
        path = save(end.join(lines) + random.choice([end, ""]))
        reader, kept = with_rejects(
            random, read_jsonl, path, random.choice([None, Event, Event, Sparse])
        )

        def work(reader=reader, kept=kept):
            kept.clear()
            return outcome(reader >> list), repr(kept)

        shortcuts.both_ways(work)
    shortcuts.each_was_taken_and_declined(50)


def test_a_short_fraction_loses_no_digit_as_a_float():
    random = Random(0)
    for _ in range(5000):
        digits = str(random.randrange(10**14, 10**17))
        point = random.randint(1, len(digits) - 1)
        text = random.choice(
            [f"{digits[:point]}.{digits[point:]}", f"0.{digits[point:]}", "9e-400"]
        )
        number = json_float(text)
        assert Decimal(text) in (Decimal(str(number)), Decimal(f"{number:.17g}"))


def test_rows_are_written_as_the_same_json(monkeypatch):
    random, generated = Random(0), []
    real = shapes.generate
    monkeypatch.setattr(shapes, "generate", lambda *args: generated.append(1) or real(*args))
    shapes_of_rows = [
        lambda a, b: {"a": a, 'b"{}\\': b},
        lambda a, b: {'b"{}\\': a, "a": b},
        lambda a, b: {1: a, "b": b},
        lambda a, b: {True: a, "b": b},
        lambda a, b: {f"k{random.randrange(99)}": a, "b": b},
        lambda a, b: Sale(a, b, a, b),
        lambda a, b: Rejected(a, 1, "step", (b,)),
        lambda a, b: [a, b],
        lambda a, b: a,
        Stock,
    ]

    def attempt(render, row):
        try:
            return render(row)
        except ValueError as error:
            return error.args

    render = shapes.json_renderer()
    for _ in range(3000):
        row = random.choice(shapes_of_rows)(*random_column(random, 2))
        assert attempt(render, row) == attempt(as_json, row)
    assert 10 < len(generated) <= 64
    assert json.loads(render({"a": None, 'b"{}\\': 1.5})) == {"a": None, 'b"{}\\': 1.5}

    for _ in range(200):
        generated.clear()
        render = shapes.json_renderer(shapes_of_rows[0](*random_column(random, 2)))
        like_the_first = shapes_of_rows[0](1, "tea")
        assert (render(like_the_first), len(generated)) == (as_json(like_the_first), 1)
        for shape in [shapes_of_rows[0]] * 5 + shapes_of_rows:
            row = shape(*random_column(random, 2))
            assert attempt(render, row) == attempt(as_json, row)


@pytest.mark.parametrize("width", [3, 2000])
def test_a_block_has_many_rows_however_wide_they_are(save, width):
    line = ",".join(f"c{n}" for n in range(width)) + "\n"
    sizes = []
    (
        read_csv(save(line * 200), header=True)
        >> (lambda rows: sizes.extend(map(len, blocks(rows))))
    ).run()
    assert sum(sizes) == 199
    assert len(sizes) < 15
