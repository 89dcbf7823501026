import pickle
from dataclasses import InitVar, dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum, IntEnum
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, NewType, NotRequired, TypedDict
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace import TooManyRejects
from headrace.io import DataError, read_csv, read_jsonl, write_csv, write_jsonl, write_lines
from headrace.io.records.schema import Problems, Schema
from tests.io.helpers import Sale, Status, failure, quick, quoted, rows

SALE = Sale(1, Decimal("9.90"), datetime(2024, 1, 31), Status.PENDING)
HEADER = "sale_id,price,sold_at,status\n"


class Level(IntEnum):
    LOW = 1


class Unit(Enum):
    MILLI = "m"
    MEGA = "M"


def holder(kind):
    return make_dataclass("Holder", [("value", kind)])


@pytest.fixture
def cell(save):
    def source(kind, text, **options):
        return read_csv(save(f"value\n{quoted(text)}\n"), into=holder(kind), **options)

    return source


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (int, " -010 ", -10),
        (int, "12.0", 12),
        (int, "12.0000", 12),
        (datetime, "2024-01-31 10:30:00.5", datetime(2024, 1, 31, 10, 30, 0, 500_000)),
        (int, "9" * 30, int("9" * 30)),
        (float, "1e-3", 0.001),
        (Decimal, "0.10", Decimal("0.10")),
        (bool, "false", False),
        (bool, " YES ", True),
        (str, " a ", " a "),
        (str, "", ""),
        (date, "2024-01-31", date(2024, 1, 31)),
        (date, "20240131", date(2024, 1, 31)),
        (date, "2024-01-31 00:00:00", date(2024, 1, 31)),
        (datetime, "2024-01-31T09:30:00Z", datetime(2024, 1, 31, 9, 30, tzinfo=UTC)),
        (time, "09:30", time(9, 30)),
        (Status, " PenDing ", Status.PENDING),
        (Level, "1", Level.LOW),
        (Level, "low", Level.LOW),
        (Unit, "M", Unit.MEGA),
        (Literal["a", 2], "A", "a"),
        (Literal["a", 2], "2", 2),
        (Literal["a", None], "", None),
        (UUID, str(UUID(int=5)), UUID(int=5)),
        (int | None, "", None),
        (int | None, " ", None),
        (str | None, "", None),
        (Annotated[NewType("Id", int), "note"], "3", 3),
        (list[int], "[1, 2]", [1, 2]),
        (dict[str, Decimal], '{"a": 1.10}', {"a": Decimal("1.10")}),
        (Any, "007", "007"),
    ],
)
def test_conversion(cell, kind, text, expected):
    [record] = rows(cell(kind, text))
    assert repr(record.value) == repr(expected)


@pytest.mark.parametrize(
    ("kind", "text", "words"),
    [
        (int, "1_000", "not a whole number"),
        (int, "1.5", "not a whole number"),
        (int, "1.000", "thousands"),
        (int, "", "missing"),
        *((kind, text, "not a number") for kind in (float, Decimal) for text in ("NaN", "-inf")),
        (float, "1e999", "too large"),
        (Decimal, "n/a", "not a number"),
        (Decimal, "1_0", "not a number"),
        (Decimal, "9,90", "decimal=','"),
        (Decimal, "1,234.50", "thousands"),
        (bool, "maybe", "not true or false"),
        (date, "01/02/2024", "date_format="),
        (date, "2024-02-30", "not a valid date"),
        (date, "2024-01-31T10:00", "would lose"),
        (datetime, "1701011200000", "not an ISO date"),
        (datetime, "2024-01-31 10.30", "date_format="),
        (datetime, "2024-01-31T10:30,5", "date_format="),
        (time, "10:30.5", "not an ISO time"),
        (Status, "lost", "not one of 'pending', 'shipped'"),
        (UUID, "12", "not a UUID"),
        (list[int], '[1, "x"]', "'x' is not a whole number"),
    ],
)
def test_conversion_is_strict(cell, kind, text, words):
    error = failure(cell(kind, text), DataError)
    assert "line 2: column 'value'" in str(error)
    assert words in str(error)


def test_the_options_that_the_messages_name(save, cell):
    path = save("Sales\nsale_id;price;sold_at;status\n1;9,90;31/01/2024;pending\n")
    options = {"skip_rows": 1, "decimal": ",", "date_format": "%d/%m/%Y"}
    assert rows(read_csv(path, into=Sale, **options)) == [SALE]
    assert "'1.234' is not a number" in str(failure(cell(Decimal, "1.234", decimal=","), DataError))


@quick
@given(
    st.sampled_from([int, float, Decimal, date, datetime, bool, Status, Unit, int | None]),
    st.lists(
        st.sampled_from([*"019_.-e+ TmMW:٣", "2024-01-31", "2024", "nan", "inf", "10:00", "true"]),
        max_size=4,
    ).map("".join),
)
def test_the_shortcuts_agree_with_the_schema(cell, kind, text):
    try:
        expected = Schema(holder(kind), from_text=True).values(["value"], [0], [text])
    except Problems:
        expected = None
    try:
        found = [record.value for record in rows(cell(kind, text))]
    except DataError:
        found = None
    assert repr(found) == repr(expected)


def test_rows_keep_their_order_and_line_numbers_across_blocks(save):
    def line(n):
        return {0: "x,1", 1: "1", 2: f'"{n}",', 3: f"{n},1\n"}.get(n % 7001, f"{n},1")

    bad = []
    text = "\r\n".join(["a,b", *map(line, range(30_000))])
    found = rows(read_csv(save(text), into=Pair, rejects=bad.extend))
    assert [pair.a for pair in found] == [n for n in range(30_000) if n % 7001 > 1]
    assert [each.position for each in bad] == [n for n in range(30_000) if n % 7001 <= 1]
    numbers = [n for n, each in enumerate(text.splitlines(), 1) if each in ("x,1", "1")]
    assert [int(each.errors[0].place.split()[-1]) for each in bad] == numbers


def test_gaps_in_an_optional_column_stay_in_their_rows(save):
    found = rows(read_csv(save("n,value\n1,\n2,5\n3,\n4,6\n"), into=holder(int | None)))
    assert [record.value for record in found] == [None, 5, None, 6]


def test_columns_match_in_any_case_spacing_and_order(save):
    path = save("STATUS,note,Sold At,,, Price ,SaleId\npending,x,2024-01-31,,,9.90,1\n")
    assert rows(read_csv(path, into=Sale)) == [SALE]


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("sale_id,price", "no column for 'sold_at', 'status' among 'sale_id', 'price'"),
        ("Sale ID,SALE_ID,price,sold_at,status", "'Sale ID', 'SALE_ID' all match"),
        ("Sales for March", "skip_rows="),
    ],
)
def test_a_header_that_does_not_fit(save, header, words):
    assert words in str(failure(read_csv(save(f"{header}\n"), into=Sale), DataError))


def test_one_error_lists_every_bad_cell(save):
    path = save(f'{HEADER}1,9.90,2024-01-31,"pending\n"\nx,n/a,2024-01-31,lost\n')
    error = failure(read_csv(path, into=Sale), DataError)
    assert str(error) == (
        f"{path}, line 4:\n"
        "  column 'sale_id': 'x' is not a whole number\n"
        "  column 'price': 'n/a' is not a number\n"
        "  column 'status': 'lost' is not one of 'pending', 'shipped'"
    )
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


@dataclass
class WithDefaults:
    kind: ClassVar[str] = "not a column"
    a: int
    scale: InitVar[int] = 1
    b: int = 5
    tags: list[str] = field(default_factory=list, kw_only=True)
    doubled: int = field(init=False)

    def __post_init__(self, scale):
        if self.a < 0:
            raise ValueError("a cannot be negative")
        self.doubled = 2 * self.a * scale


class Pair(NamedTuple):
    a: int
    b: int = 5


class Sparse(TypedDict):
    a: "int"
    b: "NotRequired[int]"


@pytest.mark.parametrize("text", ["a\n1\n", "a,b\n1,\n"])
@pytest.mark.parametrize(
    ("into", "expected"), [(WithDefaults, WithDefaults(1)), (Pair, Pair(1)), (Sparse, {"a": 1})]
)
def test_defaults_fill_absent_columns_and_empty_cells(save, text, into, expected):
    assert rows(read_csv(save(text), into=into)) == [expected]


def test_a_records_own_check_gets_a_line_number(save):
    error = failure(read_csv(save("a\n1\n-1\n"), into=WithDefaults), DataError)
    assert str(error).endswith("line 3: a cannot be negative")


def test_an_unreadable_field_type_fails_while_building():
    with pytest.raises(TypeError, match=r"Holder\.value: cannot read"):
        read_csv("missing.csv", into=holder(int | str))


@pytest.mark.parametrize("write", [write_csv, write_jsonl, write_lines])
def test_bad_rows_go_to_any_sink(save, tmp_path, write):
    path = save(f"{HEADER}x,n/a,2024-01-31,pending\n1,9.90,2024-01-31,pending\n")
    assert rows(read_csv(path, into=Sale, rejects=write(tmp_path / "bad"))) == [SALE]
    kept = (tmp_path / "bad").read_text()
    assert "line 2: column 'sale_id': 'x' is not a whole number" in kept
    assert "line 2: column 'price': 'n/a' is not a number" in kept
    assert "2024-01-31" in kept


def test_too_many_rejects_fail_the_run_and_keep_the_rejects(save, tmp_path):
    source = read_csv(
        save("a\n1\nx\ny\n"), Pair, rejects=write_jsonl(tmp_path / "bad"), max_rejects=1
    )
    with pytest.raises(TooManyRejects):
        (source >> write_csv(tmp_path / "good")).run()
    assert not (tmp_path / "good").exists()
    assert [row["item"] for row in rows(read_jsonl(tmp_path / "bad"))] == [{"a": "x"}, {"a": "y"}]


@dataclass
class Tree:
    size: Decimal
    extra: Any = None
    children: "list[Tree]" = field(default_factory=list)


def test_nested_records_from_json(save):
    path = save('{"Size": 1.10, "extra": [0.5], "children": [{"size": 2}]}\n')
    [tree] = rows(read_jsonl(path, into=Tree))
    assert repr(tree) == repr(Tree(Decimal("1.10"), [0.5], [Tree(Decimal(2))]))


@pytest.mark.parametrize(
    ("kind", "value"), [(int, "true"), (int, "1.5"), (int, "null"), (str, "1"), (date, "20240131")]
)
def test_json_values_are_not_coerced(save, kind, value):
    error = failure(read_jsonl(save(f'{{"value": {value}}}'), into=holder(kind)), DataError)
    assert "line 1: column 'value'" in str(error)


@pytest.mark.parametrize("slip", ["%d/%M/%Y", "%d/%m/%Y %H:%m", "%q/%m/%Y", "DD/MM/YYYY", "%d/%m"])
def test_a_slip_in_a_date_format_fails_while_building(slip):
    with pytest.raises(ValueError, match="%m is the month"):
        read_csv("a.csv", into=Sale, date_format=slip)


@pytest.mark.parametrize("pattern", ["%Y", "%m/%Y", "%d %b %y", "%Y-%j", "%d.%m.%Y %H.%M %z"])
def test_date_formats(cell, pattern):
    moment = datetime(2024, 1, 1, tzinfo=UTC if "%z" in pattern else None)
    [record] = rows(cell(datetime, moment.strftime(pattern), date_format=pattern))
    assert record.value == moment


def test_a_column_of_more_dates_than_are_remembered(save):
    days = [date.fromordinal(700_000 + n % 6000) for n in range(15_000)]
    path = save("value\n" + "".join(f"{day:%d/%m/%Y}\n" for day in days))
    found = rows(read_csv(path, into=holder(date), date_format="%d/%m/%Y"))
    assert [record.value for record in found] == days
