"""A nightly job that loads the new orders into a table and a file, and each file of an inbox once.

Prints:
    night 1: 2 orders, also in out/orders-000001.csv; 0 returns
    night 2: 2 orders, also in out/orders-000002.csv; 1 returns
    night 3: 0 orders, also in out/orders-000003.csv; 0 returns
"""

from collections.abc import Iterator
from contextlib import chdir
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from headrace import Extract, each, flatten, fork
from headrace.io import list_files, read_csv, read_new, read_sql, write_csv, write_sql

SHOP, WAREHOUSE = "sqlite:///shop.db", "sqlite:///warehouse.db"
QUERY = "SELECT * FROM orders WHERE placed_at > :since"


class Order(NamedTuple):
    item: str
    placed_at: datetime


def rows_of(path: str) -> Iterator[dict[str, Any]]:
    return read_csv(path).run()


orders = read_new(
    lambda since: read_sql(SHOP, QUERY, {"since": since}, into=Order),
    cursor=lambda order: order.placed_at,
    key=lambda order: order.item,
    start=datetime(2024, 1, 1),
    lag=timedelta(hours=1),
    name="orders",
    state=WAREHOUSE,
)
inbox = read_new(Extract(lambda: list_files("inbox/*.csv")), name="returns", state=WAREHOUSE)

sinks = fork(write_sql(WAREHOUSE, "orders"), write_csv("out/orders-{batch}.csv", Order))
load_orders = (orders >> sinks).atomic()
load_returns = (inbox >> each(rows_of) >> flatten >> write_sql(WAREHOUSE, "returns")).atomic()


def night(number: int) -> None:
    (table, file), returns = load_orders.run(), load_returns.run()
    print(f"night {number}: {table.rows} orders, also in {file.location}; {returns.rows} returns")


with TemporaryDirectory() as folder, chdir(folder):
    Path("inbox").mkdir()
    sell, five = write_sql(SHOP, "orders"), datetime(2024, 3, 1, 17)
    sell.run([Order("Tea", five - timedelta(hours=6)), Order("Rye", five)])
    night(1)
    # One is the twin of a row that has been loaded, and the other reached the shop late.
    sell.run([Order("Rye", five), Order("Jam", five - timedelta(minutes=20))])
    Path("inbox/monday.csv").write_text("item\nTea\n")
    night(2)
    night(3)
