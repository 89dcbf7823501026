"""A mapping job that works by column gives what it would row by row."""

from decimal import Decimal
from pathlib import Path
from random import Random

import pytest

from headrace.io import unpack
from headrace.io.formats.csv import records as delimited
from headrace.jobs import mapping
from headrace.jobs.mappings import by_column
from headrace.jobs.mappings.ruby_csv import RubyJoiner
from tests.io.differential import Shortcuts, outcome, random_csv

COLUMNS = {
    "n": ["1", "22", "-3", "0", "", *["7"] * 20, "007", "-0", "+1", "1.0", "٣"],
    "price": [
        "1.50",
        "100.00",
        "0.0001",
        "-0.0",
        "",
        *["12345678901.1234"] * 20,
        "0.00001",
        "5",
        "01.5",
    ],
    "item": ["tea", "", "rye, dark", '12" tin'],
    "day": ["2024-01-31", ""],
}
TRANSFORMS = {
    "n": ["to_integer", "to_integer", "to_float", "to_string", ["to_integer", "to_string"]],
    "price": ["to_float", "to_float", "to_decimal", "round_up", ["to_decimal", "to_float"]],
    "item": ["upcase", "split", "as_json", "to_symbol"],
    "day": ["to_date", "identity"],
}
ROW = [None, {"reject_keys": ["day"]}, {"copy_keys": {"n": "m"}}, {"rename_keys": {"day": "on"}}]
READING = [{}, {}, {}, {"nil_value": "0"}, {"nil_value": ""}, {"liberal_parsing": True}]
WRITING = [{}, {}, {"quote_empty": False}, {"force_quotes": ["item"]}, {"write_nil_value": "-"}]
WRITING += [{"col_sep": "."}, {"quote_char": None}, {"headers": ["day", "item", "price", "n"]}]


def test_random_jobs_on_random_files(monkeypatch):
    random = Random(0)
    shortcuts = Shortcuts(
        (delimited, "cut_into_columns"), (by_column, "block_of"), (RubyJoiner, "_by_column")
    )
    numbers = Shortcuts((by_column, "_numbers"))
    for _ in range(600):
        monkeypatch.setattr(unpack, "_BLOCK", random.randint(30, 200))
        Path("in").write_bytes(random_csv(random, COLUMNS).encode())
        keys = random.sample(["n", "price", "item"], random.randint(0, 3))
        row = random.choice(ROW)
        writing = {"type": "csv", "opts": {"write_headers": True, **random.choice(WRITING)}}
        job = mapping(
            transforms={
                "row": row,
                "values": {
                    key: random.choice(TRANSFORMS[key]) for key in keys + ["day"] * (not row)
                },
            },
            source={
                "path": "in",
                "type": "csv",
                "opts": {"headers": True, **random.choice(READING)},
            },
            destination={"path": "out", **random.choice([writing, writing, {"type": "json"}])},
        )

        def work(job=job):
            Path("out").write_bytes(b"")
            return outcome(job), Path("out").read_bytes()

        shortcuts.both_ways(work)
        numbers.both_ways(work)
    shortcuts.each_was_taken_and_declined(50)
    numbers.each_was_taken_and_declined(200)


def job(values):
    Path("in").write_text("n,price\n" + "7,1.50\n,\t\n8,\n" * 3)
    return mapping(
        transforms={"values": values},
        source={"path": "in", "type": "csv", "opts": {"headers": True}},
        destination={"path": "out", "type": "csv"},
    )


@pytest.mark.parametrize(("convert", "price"), [("to_float", 1.5), ("to_decimal", Decimal("1.5"))])
def test_any_other_sink_is_given_numbers(convert, price):
    rows = job({"n": "to_integer", "price": convert}).replace("write_csv", list).run()
    assert repr(rows) == repr([{"n": 7, "price": price}, {"n": 8, "price": None}] * 3)


def test_a_users_function_is_called_once_for_each_cell():
    seen = []
    job({"n": seen.append, "price": "to_float"}).run()
    assert seen == ["7", "8"] * 3
