"""pydantic's models and attrs' classes as records."""

import pickle
from datetime import date
from decimal import Decimal
from io import StringIO

import attrs
import pydantic
import pytest
from pydantic import BaseModel, Field

from headrace import distinct, io
from headrace.io import (
    DataError,
    read_csv,
    read_jsonl,
    write_csv,
    write_excel,
    write_json,
    write_parquet,
)
from tests.io.helpers import failure, rows


class Model(BaseModel):
    day: pydantic.PastDate
    price: Decimal = Field(gt=0, alias="Amount")
    tags: list[str] = []

    @pydantic.field_validator("tags")
    @classmethod
    def upper(cls, tags):
        return [tag.upper() for tag in tags]


@attrs.define
class Attrs:
    day: date
    price: Decimal = attrs.field(validator=attrs.validators.gt(0), alias="amount")
    tags: list[str] = attrs.field(factory=list, converter=lambda tags: [t.upper() for t in tags])


@pytest.mark.parametrize("into", [Model, Attrs])
def test_our_converters_run_and_then_their_validators(into):
    bad, text = [], 'Day;amount;tags\n20240131;1,50;["a"]\n20240131;-1;\nsoon;1;\n20240201;2;\n'
    found = rows(read_csv(StringIO(text), into, decimal=",", rejects=bad.extend))
    assert [(type(row), row.day, row.price, row.tags) for row in found] == [
        (into, date(2024, 1, 31), Decimal("1.50"), ["A"]),
        (into, date(2024, 2, 1), 2, []),
    ]
    negative, soon = (str(each.errors[0]) for each in bad)
    assert negative.endswith(("'Amount': Input should be greater than 0", "must be > 0: -1"))
    assert "line 4: column 'Day': 'soon' is not an ISO date" in soon


@pytest.mark.parametrize("into", [Model, Attrs])
@pytest.mark.parametrize("kind", ["csv", "jsonl", "json", "parquet", "excel", "sql"])
def test_every_sink_takes_them_and_every_source_gives_them(into, kind, tmp_path):
    records = rows(read_csv(StringIO('day,price,tags\n2024-01-31,1.5,"[""a""]"\n'), into))
    place = (f"sqlite:///{tmp_path}/a.db", "t") if kind == "sql" else (tmp_path / "a",)
    (distinct() >> getattr(io, f"write_{kind}")(*place)).run(records * 2)
    source = getattr(io, f"read_{kind}")(*place, into=into)
    assert rows(pickle.loads(pickle.dumps(source))) == records


def test_a_model_reads_the_types_that_we_do_not_and_hides_what_it_excludes():
    class Site(BaseModel):
        url: pydantic.HttpUrl
        owner: Model | None = None
        token: str = Field("opensesame", exclude=True)

    line = '{"url": "http://a.example", "owner": {"day": "2024-01-31", "Amount": 1}}'
    [site] = rows(read_jsonl(StringIO(line), Site))
    assert (site.url.host, site.owner.price) == ("a.example", 1)
    assert "column 'url'" in str(failure(read_jsonl(StringIO('{"url": "a"}'), Site), DataError))
    assert io.to_arrow().run([site]).to_pylist()[0]["url"] == "http://a.example/"
    write_csv(file := StringIO(), Site).run([Site(url="http://a.example")])
    assert file.getvalue() == "url,owner\nhttp://a.example/,\n"


def test_attrs_own_validators_make_a_bad_row_but_a_bug_does_not():
    @attrs.define
    class Sack:
        _grain: str = attrs.field(validator=attrs.validators.in_(["rye"]))
        label: str = attrs.field(default=attrs.Factory(lambda s: s._grain + 1, takes_self=True))

    error = failure(read_csv(StringIO("grain,label\noats,a\n"), Sack), DataError)
    assert error.problems == ("'_grain' must be in ['rye'] (got 'oats')",)
    failure(read_csv(StringIO("grain\nrye\n"), Sack, rejects=list), TypeError)


@pytest.mark.parametrize("write", [write_csv, write_json, write_excel, write_parquet])
def test_a_secret_is_neither_shown_nor_replaced_by_stars(tmp_path, write):
    class Account(pydantic.BaseModel):
        key: pydantic.SecretStr

    with pytest.raises(DataError, match="get_secret_value") as caught:
        write(tmp_path / "out").run([Account(key="opensesame")])
    assert "opensesame" not in str(caught.value)


def test_a_validator_that_runs_before_gets_the_cell_itself(save):
    class Payment(pydantic.BaseModel):
        n: int
        amount: Decimal

        @pydantic.field_validator("amount", mode="before")
        @classmethod
        def in_brackets(cls, cell):
            return cell.replace("(", "-").rstrip(")")

    (payment,) = rows(read_csv(save("n,amount\n1,(12.50)\n"), Payment))
    assert (payment.n, payment.amount) == (1, Decimal("-12.50"))
