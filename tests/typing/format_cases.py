"""Typing cases for JSON, Parquet, Excel and the steps over a whole stream. Never executed."""

from collections.abc import Iterator
from io import BytesIO, StringIO
from pathlib import Path
from typing import Any, assert_type

import polars
from pydantic import BaseModel

from headrace import Extract, Load, concat, distinct, sort, split_by
from headrace.io import (
    Glob,
    Written,
    from_arrow,
    read_csv,
    read_excel,
    read_json,
    read_parquet,
    write_excel,
    write_json,
    write_parquet,
    write_rejects,
)


class Sale(BaseModel):
    price: int


def price(sale: Sale) -> int:
    return sale.price


def shout(text: str) -> str:
    return text.upper()


def cents(number: int) -> Load[Iterator[Sale], Written]:
    return write_parquet(f"{number}.parquet")


Sales = Extract[object, Iterator[Sale]]
sales = read_parquet([Path("a"), "b", Glob("*")], Sale, rejects=write_rejects("bad.csv"))
assert_type(sales, Sales)
assert_type(read_excel(BytesIO(), Sale, sheet="A", decimal=","), Sales)
assert_type(read_csv(StringIO(), Sale, file_column="file"), Sales)
assert_type(from_arrow(polars.DataFrame(), Sale), Sales)
pages = read_json("a", next_page=lambda body, url: {"cursor": body["next"]})
assert_type(pages, Extract[object, Iterator[dict[str, Any]]])
read_json("a", next_page=shout)  # type: ignore[arg-type]  # it is given the URL too
read_excel("a", decimal=",")  # type: ignore[call-overload]  # that needs into=
write_excel(["a"])  # type: ignore[arg-type]  # a sink has one location

assert_type((concat(sales, sales) >> write_json("a")).run(), Written)
assert_type(concat(sales, sales).run(), Iterator[Sale])
assert_type((sales >> distinct(price) >> sort(price, reverse=True)).run(), Iterator[Sale])
assert_type((sales >> distinct()).run(), Iterator[Sale])
assert_type((Extract([2, 1]) >> sort()).run(), Iterator[int])
assert_type((sales >> split_by(price, cents)).run(), dict[int, Written])
sales >> sort(shout)  # type: ignore[arg-type]  # a Sale is not a str
sales >> distinct(shout)  # type: ignore[arg-type]
distinct(price, keep="all")  # type: ignore[call-overload]
