# pyright: reportUnnecessaryTypeIgnoreComment=true, reportUnusedExpression=false
"""Typing cases for `read_new`. Never executed."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any, assert_type

from headrace import Extract, each
from headrace.io import Written, list_files, read_json, read_new, read_sql, write_sql

DB, QUERY, T0, HOUR = "sqlite:///shop.db", "SELECT 1", datetime(2024, 1, 1), timedelta(hours=1)


@dataclass
class Order:
    id: int
    item: str
    day: date
    updated_at: datetime


def after_time(since: datetime) -> Extract[object, Iterator[Order]]:
    return read_sql(DB, QUERY, {"since": since}, into=Order)


def after_id(since: int) -> list[Order]:
    return []


def time_of(order: Order) -> datetime:
    return order.updated_at


def item_of(order: Order) -> str:
    return order.item


def time_or_none(order: Order) -> datetime | None:
    return None


new = read_new(
    lambda since: read_sql(DB, QUERY, {"since": since}, into=Order),
    cursor=lambda order: order.updated_at,
    key=lambda order: order.id,
    start=T0,
    lag=HOUR,
    name="orders",
    state=DB,
)
assert_type(new, Extract[object, Iterator[Order]])
assert_type((new >> each(item_of) >> write_sql(DB, "items")).atomic().run(), Written)
assert_type(new.head(), list[Order])

by_day = read_new(
    lambda since: read_sql(DB, QUERY, {"since": since}, into=Order),
    cursor=lambda order: order.day,
    start=date(2024, 1, 1),
    lag=timedelta(days=1),
    name="orders",
    state=DB,
)
assert_type(by_day, Extract[object, Iterator[Order]])

by_id = read_new(after_id, cursor=lambda order: order.id, start=0, lag=9, name="orders", state=DB)
assert_type(by_id, Extract[object, Iterator[Order]])

pages = read_new(
    lambda since: read_json(f"https://shop.example/orders?since={since.isoformat()}"),
    cursor=lambda row: datetime.fromisoformat(row["updated_at"]),
    start=T0,
    lag=HOUR,
    name="orders",
    state=DB,
)
assert_type(pages, Extract[object, Iterator[dict[str, Any]]])

inbox = read_new(Extract(lambda: list_files("inbox/*.csv")), name="inbox", state=DB)
assert_type(inbox, Extract[object, Iterator[str]])

inbox >> each(item_of)  # type: ignore[arg-type]  # a path is no order
read_new(after_time, cursor=time_of, start=T0, name="n", state=DB)  # type: ignore[call-overload]
read_new(after_time, cursor=time_of, start=T0, lag=60, name="n", state=DB)  # type: ignore
read_new(after_time, cursor=item_of, start=T0, lag=HOUR, name="n", state=DB)  # type: ignore
read_new(after_time, cursor=time_or_none, start=T0, lag=HOUR, name="n", state=DB)  # type: ignore
read_new(after_id, cursor=time_of, start=T0, lag=HOUR, name="n", state=DB)  # type: ignore
read_new(after_id, cursor=id, key=abs, start=0, lag=9, name="n", state=DB)  # type: ignore
read_new(after_time, name="n", state=DB)  # type: ignore
# gap in pyrefly, ty: A lambda that follows a lambda
read_new(
    lambda since: read_sql(DB, QUERY, {"since": since}, into=Order),
    cursor=lambda order: order.changed_at,  # type: ignore[attr-defined]
    start=T0,
    lag=HOUR,
    name="orders",
    state=DB,
)
