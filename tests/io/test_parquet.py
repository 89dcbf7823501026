from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import duckdb
import pandas
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace import each, split_by
from headrace.io import (
    DataError,
    Glob,
    from_arrow,
    read_csv,
    read_parquet,
    read_sql,
    to_arrow,
    write_parquet,
    write_sql,
)
from headrace.io.formats.arrow import reading as arrow_reading
from headrace.io.records.build import UniformColumn
from tests.io.helpers import Sale, Status, failure, quick, rows

OSLO = ZoneInfo("Europe/Oslo")
KINDS = [
    st.booleans(),
    st.integers(-(10**30), 10**30),
    st.floats(allow_nan=False) | st.integers(-(10**14), 10**14),
    st.decimals(-(10**20), 10**20, places=20) | st.integers(-9, 9),
    st.text(),
    st.binary(),
    st.dates(),
    st.times(),
    st.datetimes(),
    st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=st.just(UTC)),
    st.timedeltas(timedelta(-(10**6)), timedelta(10**6)),
    st.lists(st.fixed_dictionaries({"a": st.none() | st.dates(), "b": st.lists(st.integers())})),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.parquet"


@pytest.mark.parametrize("kind", KINDS, ids=range(len(KINDS)))
@quick
@given(data=st.data())
def test_values_survive(kind, data):
    given_rows = [{"v": value} for value in data.draw(st.lists(st.none() | kind, max_size=5))]
    assert rows(from_arrow(to_arrow().run(given_rows))) == given_rows


def test_the_last_row_may_widen_a_type_or_add_a_column(path):
    early = [{"n": 1, "price": Decimal("1.5"), "note": None}] * 5000
    late = {"n": 2.5, "price": Decimal("123456.789"), "note": "x", "new": [Status.PENDING]}
    write_parquet(path).run([*early, late])
    found = pq.read_table(path).to_pylist()
    assert (found[0], found[-1]) == ({**early[0], "new": None}, {**late, "new": ["pending"]})


def test_the_files_of_one_split_share_their_types(tmp_path):
    given_rows = [
        {"k": 1, "n": 1, "price": Decimal(1), "note": None, "own": 1},
        {"k": 2, "n": 2.5, "price": Decimal("1.55"), "note": "x", "own": "a"},
    ]
    split_by(lambda row: row["k"], lambda k: write_parquet(tmp_path / f"{k}.parquet")).run(
        given_rows
    )
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        found = database.sql(f"SELECT n, price, note FROM '{tmp_path}/*.parquet' ORDER BY k")
        assert found.fetchall() == [(1, 1, None), (2.5, Decimal("1.55"), "x")]
    assert rows(read_parquet(Glob(tmp_path / "*"))) == given_rows


def test_zones_are_kept_or_else_the_moments_are(path):
    noon, east = datetime(2024, 7, 1, 12, tzinfo=OSLO), timezone(timedelta(hours=5))
    given_rows = [{"one": noon, "two": noon}, {"one": noon, "two": noon.replace(tzinfo=east)}]
    write_parquet(path).run(given_rows)
    assert (found := rows(read_parquet(path))) == given_rows
    assert (found[0]["one"].hour, found[0]["two"].hour) == (12, 10)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (1, "a", "both int and str"),
        (True, 2, "both bool and int"),
        (2**53 + 1, 0.5, "both int and float"),
        (date(2024, 1, 1), datetime(2024, 1, 1, 9), "both date and datetime"),
        (datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC), "with and without a zone"),
        (None, time(9, tzinfo=UTC), "lose its zone"),
        (None, Decimal("NaN"), "NaN"),
        (None, 10**80, "76 digits"),
        ([1], [{"a": 1}], "both int and dict"),
        (None, pandas.Timestamp(1), "finer fraction"),
    ],
)
def test_what_would_be_changed_is_refused(path, first, second, message):
    with pytest.raises(DataError, match=f"row 2: column 'v': .*{message}"):
        write_parquet(path).run([{"v": first}, {"v": second}])


def test_a_record_class_gives_the_types_that_values_do_not(path):
    @dataclass
    class Sack:
        id: UUID | None
        weight: float
        status: Status | None
        days: list[date]

    write_parquet(path).run([Sack(None, 1, None, [])])
    types = pq.read_schema(path).types
    write_parquet(path, Sack).run([])
    assert types == pq.read_schema(path).types
    assert types == [pa.string(), pa.float64(), pa.string(), pa.list_(pa.date32())]


def test_types_that_other_writers_use(path):
    table = pa.table(
        {
            "ns": pa.array([1000], pa.timestamp("ns")),
            "inner": pa.array([[{"at": 1000}]], pa.list_(pa.struct({"at": pa.timestamp("ns")}))),
            "map": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
            "coded": pa.array(["a"]).dictionary_encode(),
        }
    )
    pq.write_table(table, path)
    moment = datetime(1970, 1, 1, microsecond=1)
    [row] = rows(read_parquet(path))
    assert row == {"ns": moment, "inner": [{"at": moment}], "map": {"a": 1}, "coded": "a"}
    assert type(row["ns"]) is type(row["inner"][0]["at"]) is datetime
    far = [{"until": datetime(9999, 12, 31)}]
    pq.write_table(pa.Table.from_pylist(far), path, use_deprecated_int96_timestamps=True)
    assert rows(read_parquet(path)) == far


def test_a_time_that_python_cannot_hold_is_a_bad_row_only_if_it_is_needed(path):
    @dataclass
    class Number:
        n: int

    pq.write_table(pa.table({"n": [1, 2], "at": pa.array([0, 1], pa.timestamp("ns"))}), path)
    error = str(failure(read_parquet(path), DataError))
    assert "row 2: column 'at': 1970-01-01 00:00:00.000000001" in error
    for options in ({}, {"rejects": list}):
        assert rows(read_parquet(path, Number, **options)) == [Number(1), Number(2)]
    assert "no column for 'sale_id'" in str(failure(read_parquet(path, Sale), DataError))


def test_damage_and_rewriting_are_noticed(path):
    write_parquet(path).run({"n": n * 7919 % 10007} for n in range(5000))
    data = path.read_bytes()
    assert "rewritten" in str(
        failure(read_parquet(path) >> each(lambda row: path.touch()), DataError)
    )
    path.write_bytes(data[:999] + bytes([data[999] ^ 1]) + data[1000:])
    assert "checksum" in str(failure(read_parquet(path), DataError))


def test_blocks_pass_from_csv_and_on_to_sql(path, save):
    (read_csv(save("a,b\n1,2\n3,4\n")) >> write_parquet(path, ["b"])).run()
    url = f"sqlite:///{path}.db"
    (read_parquet(path) >> write_sql(url, "t")).run()
    assert rows(read_sql(url, "t")) == [{"b": "2"}, {"b": "4"}]


def test_tables_go_to_other_libraries_and_come_back():
    sales = [Sale(n, Decimal("1.10"), datetime(2024, 1, n), Status.PENDING) for n in (1, 2)]
    table = to_arrow().run(sales)
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        for other in (polars.from_arrow(table), table.to_pandas(), database.from_arrow(table)):
            source = from_arrow(other, Sale)
            assert rows(source) == rows(source) == sales
    assert rows(from_arrow(table.to_reader, Sale)) == sales


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="read only once"):
        from_arrow(pa.table({"a": [1]}).to_reader())
    with pytest.raises(TypeError, match=r"collect\(\) it first"):
        from_arrow(polars.LazyFrame({"a": [1]}))
    with pytest.raises(TypeError, match="with brackets"):
        (each(dict) >> to_arrow).run([])
    with pytest.raises(ValueError, match=r"not a \.csv file"):
        write_parquet("a.csv")
    with pytest.raises(ValueError, match="use read_parquet"):
        read_csv("a.parquet")


def test_a_named_index_of_pandas_is_a_column(path):
    frame = pandas.DataFrame({"n": range(3000)}, pandas.RangeIndex(10, 6010, 2, name="id"))
    frame.to_parquet(path, row_group_size=2500)
    expected = [{"id": 10 + 2 * n, "n": n} for n in range(3000)]
    assert rows(read_parquet(path)) == rows(from_arrow(frame)) == expected
    assert rows(from_arrow(pandas.DataFrame({"n": [1]}))) == [{"n": 1}]


@pytest.mark.parametrize(
    ("columns", "expected"), [(None, [(1, None), (2, 5)]), (["k"], [(1,), (2,)])]
)
def test_the_files_of_one_split_share_a_late_key(tmp_path, columns, expected):
    split = split_by(
        lambda row: row["k"], lambda k: write_parquet(tmp_path / f"{k}.parquet", columns)
    )
    split.run([{"k": 1}, {"late": 5, "k": 2}])
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        assert database.sql(f"FROM '{tmp_path}/*.parquet' ORDER BY k").fetchall() == expected


@dataclass
class Fee:
    amount: Decimal


@dataclass
class Priced:
    price: Decimal | None
    rate: float
    steps: list[Decimal]
    fee: Fee
    by_day: dict[str, Decimal]


def test_a_float32_is_the_decimal_that_it_prints_as(path):
    single = pa.float32()
    columns = {
        "price": pa.array([19.99, None], single),
        "rate": pa.array([0.1] * 2, single),
        "steps": pa.array([[0.1]] * 2, pa.list_(single)),
        "fee": pa.array([{"amount": 0.3}] * 2, pa.struct({"amount": single})),
        "by_day": pa.array([{"mon": 0.7}] * 2, pa.map_(pa.string(), single)),
    }
    pq.write_table(table := pa.table(columns), path)
    rest = 0.10000000149011612, [Decimal("0.1")], Fee(Decimal("0.3")), {"mon": Decimal("0.7")}
    expected = [Priced(Decimal("19.99"), *rest), Priced(None, *rest)]
    assert rows(read_parquet(path, Priced)) == rows(from_arrow(table, Priced)) == expected


def test_an_interval_is_a_timedelta_or_else_is_refused_by_name(path):
    def exported(query):
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.sql(f"COPY ({query}) TO '{path}'")
        return read_parquet(path)

    waits = exported("SELECT unnest([INTERVAL '2 days 3.5 seconds', NULL]) AS wait")
    assert rows(waits) == [{"wait": timedelta(2, 3.5)}, {"wait": None}]
    months = exported("SELECT unnest([INTERVAL 1 DAY, INTERVAL 1 MONTH]) AS wait")
    assert "row 2: column 'wait'" in (message := str(failure(months, DataError)))
    assert "INTERVAL of months" in message
    nested = exported("SELECT [INTERVAL 1 DAY] AS waits, 1 AS amount")
    assert "INTERVAL inside a list" in str(failure(nested, DataError))
    assert rows(read_parquet(path, Fee, rejects=list)) == [Fee(Decimal(1))]


NANO, NOON = pa.timestamp("ns"), datetime(2024, 7, 1, 12)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pa.list_(NANO, 1), [NOON]),
        (pa.map_(pa.string(), NANO), {"a": NOON}),
        (pa.struct({"a": pa.list_(pa.duration("ns"))}), {"a": [timedelta(1)]}),
        (pa.list_(pa.dictionary(pa.int8(), pa.string())), ["a"]),
    ],
)
def test_nested_values_have_the_types_of_python_and_not_of_pandas(kind, value):
    table = pa.table({"v": pa.array([value], kind)})
    assert repr(rows(from_arrow(table))) == repr([{"v": value}])


@pytest.mark.parametrize("kind", KINDS[:9], ids=range(9))
@quick
@given(data=st.data())
def test_a_plain_column_knows_the_classes_of_its_values(kind, data):
    values = data.draw(st.lists(st.none() | kind, min_size=1, max_size=4))
    column = to_arrow().run([{"a": value} for value in values]).column("a").combine_chunks()
    cells = arrow_reading._marked(arrow_reading._values, column)
    assert type(cells) is UniformColumn or pa.types.is_binary(column.type) or not any(values)
    assert getattr(cells, "kinds", set(map(type, cells))) == set(map(type, cells))
