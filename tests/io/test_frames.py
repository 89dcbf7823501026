"""Frames as rows, and Parquet as the tools for frames write it."""

import asyncio
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from operator import itemgetter
from pathlib import Path

import pandas
import polars
import pyarrow as pa
import pytest
from pyarrow import parquet

from headrace import Node, batch, distinct, each, fork, keep, sort, split_by, take
from headrace.io import (
    DataError,
    Glob,
    from_arrow,
    read_parquet,
    to_arrow,
    write_csv,
    write_jsonl,
    write_lines,
    write_parquet,
)
from headrace.testing import MemorySink
from tests.io.helpers import failure, rows

ROWS = [{"item": "Tea", "kg": 2}, {"item": "Rye", "kg": 1}]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def same(row):
    return row


@pytest.mark.parametrize("make", [pandas.DataFrame, polars.DataFrame, pa.Table.from_pylist])
def test_every_stream_step_takes_a_frame_as_its_rows(make):
    frame = make(ROWS)
    for step in (
        each(dict),
        each(dict, workers=2),
        each(same, workers=2),
        keep(bool),
        take(5),
        distinct(itemgetter("item")),
        sort(lambda row: -row["kg"]),
        batch(1) >> each(itemgetter(0)),
    ):
        flow = step >> list
        assert flow.run(frame) == flow.run(frame) == asyncio.run(flow.run_async(frame)) == ROWS
    assert fork(list, list).run(frame) == (ROWS, ROWS)
    assert (sink := MemorySink()).run(frame) == 2
    assert sink.rows == ROWS
    split_by(itemgetter("item"), lambda item: write_csv(f"{item}.csv")).run(frame)
    assert Path("Rye.csv").read_text() == "item,kg\nRye,1\n"


@pytest.mark.parametrize("write", [write_csv, write_jsonl, write_lines, write_parquet])
@pytest.mark.parametrize("given", ["text", {"item": "Tea"}])
def test_a_sink_refuses_one_value_in_place_of_rows(write, given):
    with pytest.raises(TypeError, match=r"takes an iterable of rows, not a \w+: pass \["):
        write("out").run(given)
    assert not Path("out").exists()


def test_pandas_row_numbers_are_no_column_but_a_named_index_is():
    frame = pandas.DataFrame({"v": [1, 5, 1, 6, 7]}).query("v > 1")
    assert from_arrow(frame).head(1) == [{"v": 5}]
    assert from_arrow(frame.rename_axis("at")).head(1) == [{"v": 5, "at": 1}]


def test_a_period_is_refused_by_name_and_a_categorical_is_read():
    pandas.DataFrame({"month": pandas.period_range("2024-01", periods=1, freq="M")}).to_parquet("a")
    assert "column 'month' holds pandas' periods" in str(failure(read_parquet("a"), DataError))
    frame = polars.DataFrame({"v": ["a", None]}, {"v": polars.Categorical})
    assert rows(from_arrow(frame)) == [{"v": "a"}, {"v": None}]


def test_a_folder_reads_as_in_pyarrow():
    table = pa.table({"kg": [1, 2, 3], "year": [2023, 2024, 2024], "farm": ["a b", "c/d", None]})
    parquet.write_to_dataset(table, "harvest", partition_cols=["year", "farm"])
    Path("harvest/_temporary").mkdir()
    parquet.write_table(pa.table({"kg": [99]}), "harvest/_temporary/part.parquet")
    Path("harvest/_SUCCESS").touch()
    for where in "harvest", Glob("harvest/**/*.parquet"):
        assert sorted(rows(read_parquet(where)), key=itemgetter("kg")) == table.to_pylist()
    assert rows(read_parquet("harvest/year=2023")) == [{"kg": 1, "farm": "a b"}]


def test_a_partition_with_a_leading_zero_stays_text():
    table = pa.table({"kg": [1, 2], "code": ["007", "12"]})
    parquet.write_to_dataset(table, "harvest", partition_cols=["code"])
    assert rows(read_parquet("harvest")) == table.to_pylist()


@dataclass
class Bin:
    kg: dict[str, int]


def test_a_declared_dict_is_a_map():
    bins = [Bin({"rye": 1}), Bin({}), Bin({"oats": 2})]
    write_parquet("a").run(bins)
    assert pa.types.is_map(parquet.read_schema("a").field("kg").type)
    assert rows(read_parquet("a", Bin)) == bins


@pytest.mark.parametrize("count", [0, 1])
@pytest.mark.parametrize("between", [Node(lambda rows: rows), each(dict)])
def test_a_copy_keeps_types_that_no_value_shows(between, count):
    types = {"s": pa.string(), "d": pa.date32(), "m": pa.map_(pa.int64(), pa.string())}
    table = pa.table({"s": [None], "d": [None], "m": [[(1, "a")]]}, pa.schema(types))[:count]
    parquet.write_table(table, "a")
    copy = (read_parquet("a", allow_empty=True) >> between >> to_arrow(list(types))).run()
    assert copy.equals(table)


def test_a_steps_values_outrank_the_sources_type():
    parquet.write_table(pa.table({"n": [123], "d": [date(2024, 1, 1)]}), "a")
    changed = each(lambda row: {"n": f"{row['n']:05}", "d": Decimal("1.5")})
    table = (read_parquet("a") >> changed >> to_arrow()).run()
    assert table.to_pylist() == [{"n": "00123", "d": Decimal("1.5")}]


def test_no_rows_give_the_known_columns_or_no_file():
    assert (write_parquet("a").run([]).rows, Path("a").exists()) == (0, False)
    write_parquet("a").run(ROWS)
    write_parquet("a").run([])
    assert parquet.read_table("a").equals(pa.Table.from_pylist(ROWS)[:0])


def test_an_int96_time_is_whole_or_a_bad_cell():
    times = pa.array([10**9, 10**9 + 1], pa.timestamp("ns"))
    parquet.write_table(pa.table({"at": times}), "a", use_deprecated_int96_timestamps=True)
    found = rows(read_parquet("a", rejects=(bad := []).extend, max_rejects=1))
    assert found == [{"at": datetime(1970, 1, 1, 0, 0, 1)}]
    assert "finer fraction of a second" in str(bad[0].errors[0])


def test_shapes_past_the_limits_are_refused():
    with pytest.raises(DataError, match=r"row 1002: the rows have over 1,000 keys"):
        to_arrow().run({f"k{n}": n} for n in range(20_000))
    with pytest.raises(DataError, match=r"column 'v': its dicts have more than 1,000 keys"):
        to_arrow().run({"v": {f"k{n}": n}} for n in range(20_000))
    nested = 1
    for _ in range(800):
        nested = [nested]
    with pytest.raises(DataError, match=r"row 1: .*nested"):
        to_arrow().run([{"v": nested}])


def test_a_large_text_that_every_row_repeats_is_read_a_few_at_a_time():
    texts = pa.DictionaryArray.from_arrays([0] * 100, ["x" * 2**20])
    parquet.write_table(pa.table({"s": texts}), "a", store_schema=False)
    before, most = pa.total_allocated_bytes(), 0
    for _ in read_parquet("a").run():
        most = max(most, pa.total_allocated_bytes() - before)
    assert 0 < most < 20 * 2**20
