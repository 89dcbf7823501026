"""The records and sums of the orders job. Every function here is pure."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal
from enum import Enum
from typing import NamedTuple

from headrace import Validated

# Keeps every sum within the 28 digits in which Decimal is exact.
LARGEST = 10**9


class Status(Enum):
    PENDING = "pending"
    COMPLETE = "complete"
    CANCELLED = "cancelled"


class Origin(Enum):
    ONLINE = "O"
    PARAPHYSICAL = "P"


@dataclass(frozen=True)
class Order:
    id: int
    client_id: int
    order_date: datetime
    status: Status
    origin: Origin


@dataclass(frozen=True)
class Item:
    order_id: int
    product_id: int
    quantity: int
    price: Decimal
    tax: Decimal

    def __post_init__(self) -> None:
        if errors := check_item(self).errors:
            raise ValueError("; ".join(errors))


class Sums(NamedTuple):
    """What an order's items add up to, before any rounding."""

    amount: Decimal = Decimal(0)
    taxes: Decimal = Decimal(0)
    items: int = 0


class OrderTotal(NamedTuple):
    order_id: int
    total_amount: Decimal
    total_taxes: Decimal


class MonthlyAverage(NamedTuple):
    year: int
    month: int
    average_amount: Decimal
    average_taxes: Decimal


class Report(NamedTuple):
    totals: list[OrderTotal]
    averages: list[MonthlyAverage]
    orders_read: int
    orders_filtered: int
    orders_without_items: int
    items_read: int
    items_without_order: int


def within(column: str, value: Decimal | int, most: int, why: str = "") -> Validated[str, None]:
    if 0 <= value <= most:
        return Validated.valid(None)
    return Validated.invalid(f"column {column!r}: {value} is not between 0 and {most:,}{why}")


def check_item(item: Item) -> Validated[str, Item]:
    """The item, or every rule that it breaks."""
    return Validated.map_n(
        within("quantity", item.quantity, LARGEST),
        within("price", item.price, LARGEST),
        within("tax", item.tax, 1, " (a tax of 12% is written 0.12)"),
        lambda *_: item,
    )


def check_ids(orders: Sequence[Order]) -> Validated[str, Sequence[Order]]:
    """The orders, or every id that more than one of them has."""
    counts = Counter(order.id for order in orders)
    errors = [f"duplicate order id {id_}, on {n} rows" for id_, n in counts.items() if n > 1]
    return Validated.invalid(*errors) if errors else Validated.valid(orders)


def order_of(item: Item) -> int:
    return item.order_id


def add_item(sums: Sums, item: Item) -> Sums:
    revenue = item.price * item.quantity
    return Sums(sums.amount + revenue, sums.taxes + revenue * item.tax, sums.items + 1)


def is_wanted(order: Order, statuses: Collection[Status], origins: Collection[Origin]) -> bool:
    """An empty collection stands for all."""
    return (not statuses or order.status in statuses) and (not origins or order.origin in origins)


def cents(amount: Decimal) -> Decimal:
    return amount.quantize(Decimal("0.01"), ROUND_HALF_UP)


def order_totals(joined: Iterable[tuple[Order, Sums]]) -> list[OrderTotal]:
    return sorted(OrderTotal(order.id, cents(s.amount), cents(s.taxes)) for order, s in joined)


def monthly_averages(joined: Iterable[tuple[Order, Sums]]) -> list[MonthlyAverage]:
    months: dict[tuple[int, int], list[Sums]] = defaultdict(list)
    for order, sums in joined:
        months[order.order_date.year, order.order_date.month].append(sums)
    return sorted(
        MonthlyAverage(year, month, mean([s.amount for s in sums]), mean([s.taxes for s in sums]))
        for (year, month), sums in months.items()
    )


def mean(amounts: Sequence[Decimal]) -> Decimal:
    return cents(sum(amounts, Decimal(0)) / len(amounts))


def make_report(
    orders: Sequence[Order],
    sums: Mapping[int, Sums],
    *,
    statuses: Collection[Status] = (),
    origins: Collection[Origin] = (),
) -> Report:
    """Join the wanted orders to their items' sums, and count all that the join leaves out."""
    wanted = [order for order in orders if is_wanted(order, statuses, origins)]
    joined = [(order, sums[order.id]) for order in wanted if order.id in sums]
    known = {order.id for order in orders}
    return Report(
        totals=order_totals(joined),
        averages=monthly_averages(joined),
        orders_read=len(orders),
        orders_filtered=len(orders) - len(wanted),
        orders_without_items=len(wanted) - len(joined),
        items_read=sum(each.items for each in sums.values()),
        items_without_order=sum(each.items for id_, each in sums.items() if id_ not in known),
    )


def summary(report: Report) -> str:
    amount = sum((total.total_amount for total in report.totals), Decimal(0))
    taxes = sum((total.total_taxes for total in report.totals), Decimal(0))
    return (
        f"Orders: {report.orders_read} read, {report.orders_filtered} filtered out, "
        f"{report.orders_without_items} with no items, {len(report.totals)} totalled\n"
        f"Items:  {report.items_read} read, {report.items_without_order} with no order\n"
        f"Amount: {amount:,.2f}, with {taxes:,.2f} in taxes\n"
        f"Months: {len(report.averages)}"
    )
