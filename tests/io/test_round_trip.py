"""Every sink stores rows of any form so that they read back equal, or names the fault."""

from dataclasses import dataclass, make_dataclass, replace
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from random import Random
from uuid import UUID

import pandas
import polars
import pyarrow
import pydantic
import pytest

from headrace import each
from headrace import io as hio
from headrace.io import DataError
from tests.io.helpers import Status, rows
from tests.servers import execute


@dataclass
class Place:
    town: str
    floor: int | None


INDIA = timezone(timedelta(hours=5, minutes=30))
# A hint, and its values. Frames hold the first few types as they are.
FRAME_TYPES = [
    (int, [0, -7, 2**40]),
    (float, [0.1, -2.5, 1e22, 3.0]),
    (bool, [True, False]),
    (str, ["tea", "00123", 'a,"b"\nc', "=1+1", "é😀", "NULL"]),
    (date, [date(2024, 2, 29), date(1850, 1, 1)]),
    (datetime, [datetime(2024, 1, 31, 9, 30), datetime(2024, 1, 31, 9, 30, 0, 123456)]),
]
OTHER_TYPES = [
    (int, [2**63, -(10**25), 5]),
    (Decimal, [Decimal("1.10"), Decimal("-0.000001"), Decimal("12345678901234567890.5")]),
    (datetime, [datetime(2024, 1, 31, 9, tzinfo=UTC), datetime(2024, 7, 1, tzinfo=INDIA)]),
    (time, [time(9, 30), time(0, 0, 1, 500)]),
    (UUID, [UUID(int=1), UUID(int=2**127)]),
    (Status, list(Status)),
    (bytes, [b"tea", b"\0\xff"]),
    (list[int], [[1, 2], [], [3]]),
    (dict[str, int], [{"a": 1, "b": 0}, {"a": 2, "b": 3}]),
    (Place, [Place("Ely", 2), Place("Hull", None)]),
]
FRAMES = {
    "pandas": lambda dicts: pandas.DataFrame(dicts, dtype=object),
    "polars": lambda dicts: polars.DataFrame(dicts, infer_schema_length=None),
    "arrow": pyarrow.Table.from_pylist,
}
FORMS = ["dict", "dataclass", "pydantic", "reused dict", "reused dataclass", *FRAMES]
NO_BYTES = {"csv", "jsonl", "json", "excel"}  # Text formats refuse them.


def random_records(random, types):
    fields = {f"c{n}": random.choice(types) for n in range(random.randint(1, 4))}
    hints = {"id": int, **{name: hint | None for name, (hint, _) in fields.items()}}
    record = make_dataclass("Record", hints.items())
    pools = [[*pool, *[None] * random.randint(0, 1)] for _, pool in fields.values()]
    count = random.choice([1, 3, 8, 600 if random.random() < 0.2 else 20])
    return record, hints, [record(n, *map(random.choice, pools)) for n in range(count)]


def reusing(row, fields, records):
    """One row for all, whose lists are also changed in place."""
    lists = {name: [] for name in fields}
    for record in records:
        for name, value in vars(record).items():
            if isinstance(value, list):
                lists[name][:] = value
            fields[name] = lists[name] if isinstance(value, list) else value
        yield row


def in_form(form, records, hints):
    dicts = [dict(vars(record)) for record in records]
    if form == "pydantic":
        model = pydantic.create_model("Model", **{name: (h, ...) for name, h in hints.items()})
        return [model.model_construct(**fields) for fields in dicts]
    if form == "reused dict":
        return reusing(dicts[0], dicts[0], records)
    if form == "reused dataclass":
        return reusing(row := replace(records[0]), vars(row), records)
    return records if form == "dataclass" else FRAMES.get(form, list)(dicts)


def with_bad_rows(random, given, positions):
    """Text is no row of a table, and NaN no value of JSON."""
    for n, row in enumerate(given):
        yield row
        if random.random() < 0.1:
            positions.append(n + len(positions) + 1)
            yield float("nan")


def check(name, round_trip, takes_rejects, seeds):
    seen = set()
    for seed in range(seeds):
        random = Random(seed)
        form = FORMS[seed % len(FORMS)]
        record, hints, records = random_records(
            random, FRAME_TYPES + OTHER_TYPES * (form not in FRAMES)
        )
        given, expected_bad, bad = in_form(form, records, hints), [], []
        options = {"rejects": bad.extend, "max_rejects": 1.0} if takes_rejects else {}
        if name in NO_BYTES and any(bytes in map(type, vars(r).values()) for r in records):
            with pytest.raises(DataError, match=r"row \d+: .*bytes"):
                round_trip(given, record)
            continue
        if takes_rejects and form not in FRAMES:
            given = with_bad_rows(random, given, expected_bad)
        if random.random() < 0.5:
            given = each(lambda row: row).run(given)
        assert round_trip(given, record, **options) == records, (seed, form)
        assert [each.position for each in bad] == expected_bad, (seed, form)
        seen.add((form, bool(bad)))
    assert {form for form, _ in seen} == set(FORMS)
    assert any(had_bad for _, had_bad in seen) == takes_rejects


@pytest.mark.parametrize("name", ["csv", "jsonl", "json", "parquet", "excel"])
def test_files(name, tmp_path):
    path = tmp_path / f"rows.{name.replace('excel', 'xlsx')}"

    def round_trip(given, record, **options):
        getattr(hio, f"write_{name}")(path, **options).run(given)
        return rows(getattr(hio, f"read_{name}")(path, record))

    check(name, round_trip, name not in ("csv", "jsonl"), 120)


def test_arrow():
    def round_trip(given, record, **options):
        return rows(hio.from_arrow(hio.to_arrow(**options).run(given), record))

    check("arrow", round_trip, True, 120)


def test_tables(database):
    def round_trip(given, record, **options):
        execute(database, "DROP TABLE IF EXISTS t")
        hio.write_sql(database, "t", **options).run(given)
        return rows(hio.read_sql(database, "SELECT * FROM t ORDER BY id", into=record))

    check("sql", round_trip, True, 64)
