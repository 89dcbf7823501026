"""The orders job as a pipeline, given its settings."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

import accounts
from accounts import Item, MonthlyAverage, Order, OrderTotal, Origin, Report, Status, Sums

from headrace import Node, Reader, Rejected, RetryConfig, Wire, fold_by, graph, spread
from headrace.io import DataError, is_transient, read_csv, write_csv, write_sql

T = TypeVar("T")

RETRY = RetryConfig(max_attempts=4, initial_delay=0.2, on=is_transient)


@dataclass(frozen=True)
class Input:
    """A CSV file, and how it was saved."""

    location: str
    skip_rows: int = 0
    decimal: str = "."
    date_format: str | None = None
    encoding: str = "utf-8"

    def read(self, record: type[T]) -> Node[object, Iterator[T]]:
        return read_csv(
            self.location,
            into=record,
            skip_rows=self.skip_rows,
            decimal=self.decimal,
            date_format=self.date_format,
            encoding=self.encoding,
            rejects=refuse_all,
        )


@dataclass(frozen=True)
class Settings:
    orders: Input
    items: Input
    out: Path
    statuses: Sequence[Status] = ()
    origins: Sequence[Origin] = ()


@Reader
def read_orders(settings: Settings) -> Node[object, Sequence[Order]]:
    return (settings.orders.read(Order) >> unique_orders).with_retry(RETRY).named("read_orders")


@Reader
def sum_items(settings: Settings) -> Node[object, dict[int, Sums]]:
    # The items stream past, and only each order's sums are kept. A retry starts them afresh.
    by_order = fold_by(accounts.order_of, Sums(), accounts.add_item)
    return (settings.items.read(Item) >> by_order).with_retry(RETRY).named("sum_items")


@Reader
def report(settings: Settings) -> Node[tuple[Sequence[Order], dict[int, Sums]], Report]:
    make = partial(accounts.make_report, statuses=settings.statuses, origins=settings.origins)
    return spread(make).named("report")


@Reader
def publish(settings: Settings) -> Node[Report, Report]:
    def save(name: str, record: type) -> Node[Iterable[object], object]:
        table = write_sql(settings.out / "orders.sqlite", name, mode="replace", columns=record)
        return write_csv(settings.out / f"{name}.csv", columns=record) & table

    @graph
    def publish(report: Wire[Report]) -> Wire[Report]:
        totals = report.map(lambda r: r.totals) >> save("order_totals", OrderTotal)
        averages = report.map(lambda r: r.averages) >> save("monthly_averages", MonthlyAverage)
        return (totals & averages).atomic().then(report)

    return publish


job = (read_orders | sum_items) >> report >> publish


def unique_orders(orders: Iterable[Order]) -> Sequence[Order]:
    listed = list(orders)
    if errors := accounts.check_ids(listed).errors:
        raise DataError("the orders file", *first_few(errors))
    return listed


def refuse_all(rejected: Iterable[Rejected]) -> None:
    """A rejects sink that fails the run, but only once it has seen every bad row."""
    if problems := first_few(str(error) for row in rejected for error in row.errors):
        raise DataError("bad rows", *problems)


def first_few(problems: Iterable[str]) -> list[str]:
    rest = iter(problems)
    shown = list(islice(rest, 50))
    more = sum(1 for _ in rest)
    return [*shown, f"and {more:,} more"] if more else shown
