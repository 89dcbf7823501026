"""Typing cases for sources and sinks. Never executed."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, assert_type

import sqlalchemy

from headrace import Extract, Pipeline, each, fork, keep
from headrace.io import (
    Url,
    Written,
    is_transient,
    read_csv,
    read_json,
    read_jsonl,
    read_lines,
    read_sql,
    write_csv,
    write_jsonl,
    write_lines,
    write_sql,
)


@dataclass
class Sale:
    price: int


class Pair(NamedTuple):
    left: int


class Entry(TypedDict):
    name: str


def price(sale: Sale) -> int:
    return sale.price


def is_dear(sale: Sale) -> bool:
    return sale.price > 9


def shout(text: str) -> str:
    return text.upper()


def total(prices: Iterator[int]) -> int:
    return sum(prices)


db = Path("shop.db")
sales = read_csv("a.csv", into=Sale, decimal=",", rejects=write_csv("bad.csv"), max_rejects=0.1)


def sources() -> None:
    assert_type(sales, Extract[object, Iterator[Sale]])
    assert_type(read_csv(Path("a.csv"), delimiter=";"), Extract[object, Iterator[dict[str, str]]])
    assert_type(read_csv(Url("https://example.com/a"), Pair), Extract[object, Iterator[Pair]])
    assert_type(read_csv("a.csv", into=Entry), Extract[object, Iterator[Entry]])
    assert_type(read_jsonl("a.jsonl"), Extract[object, Iterator[dict[str, Any]]])
    assert_type(read_jsonl("a.jsonl", Sale, rejects=print), Extract[object, Iterator[Sale]])
    assert_type(read_lines("a.txt"), Extract[object, Iterator[str]])
    assert_type(read_sql(db, "t"), Extract[object, Iterator[dict[str, Any]]])
    assert_type(read_sql(db, "SELECT :n", {"n": 1}, into=Sale), Extract[object, Iterator[Sale]])
    assert_type(read_sql(db, "SELECT :n", {"n": 1}, Sale), Extract[object, Iterator[Sale]])
    assert_type(read_sql(db, sqlalchemy.select(), into=Pair), Extract[object, Iterator[Pair]])


def pipelines() -> None:
    assert_type((sales >> each(price) >> total).run(), int)
    assert_type(sales >> keep(is_dear) >> write_csv("b.csv", Sale), Pipeline[object, Written])
    assert_type((sales >> write_jsonl("b.jsonl")).with_retry(on=is_transient).run(), Written)
    assert_type((read_lines("a.txt") >> each(shout) >> write_lines("b.txt")).run(), Written)
    assert_type(
        (sales >> fork(write_csv("b.csv"), write_sql(db, "t"))).run(), tuple[Written, Written]
    )
    assert_type(write_sql(db, "t", "upsert", ["a", "b"]).run([Sale(1)]), Written)
    assert_type(write_sql(db, "t", rejects=write_jsonl("b"), max_rejects=3).run([]), Written)


def mistakes() -> None:
    sales >> each(shout)  # type: ignore[arg-type]  # a Sale is not text
    read_csv("a.csv") >> each(price)  # type: ignore[arg-type]  # its rows are dicts
    sales >> each(price) >> total >> write_csv("b.csv")  # type: ignore[operator]
    read_csv("a.csv", decimal=",")  # type: ignore[call-overload]  # needs into=
    read_csv("a.csv", into=Sale(1))  # type: ignore[call-overload]
    read_csv("a.csv", sep=";")  # type: ignore[call-overload]
    read_csv("a.csv", rejects="bad.csv")  # type: ignore[call-overload]
    write_sql(db, "t", rejects="bad.csv")  # type: ignore[arg-type]
    write_sql(db, "t", mode="merge")  # type: ignore[arg-type]


read_json(Url("https://a.example", json={"n": 1}), next_page=lambda body, url: {"n": body["n"]})
read_json("https://a.example", next_page=lambda body, url, headers: headers.get("Next"))
read_csv("a.csv", rename={"Gewicht": "kilos"}, converters={"kilos": int})
read_csv("a.csv", converters={"kilos": "int"})  # type: ignore[dict-item]
write_sql("sqlite:///a.db", "t", "upsert", "id", absent="none")  # type: ignore[arg-type]
