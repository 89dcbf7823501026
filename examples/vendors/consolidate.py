"""Vendors' files in three formats become Parquet by month, and a report.

Run `samples.py`, and then this, in an empty folder. Bad rows go to `rejects/`. Put them right, save
that file in `in/`, and run this again.
"""

from dataclasses import asdict, dataclass
from datetime import date
from decimal import Decimal
from operator import itemgetter
from typing import Any

from headrace import concat, distinct, fork, join, sort, split_by
from headrace.io import (
    Glob,
    read_csv,
    read_excel,
    read_json,
    write_excel,
    write_parquet,
    write_rejects,
)


@dataclass
class Invoice:
    number: str
    vendor: str
    day: date
    amount: Decimal

    def __post_init__(self) -> None:
        if self.amount <= 0:
            raise ValueError("the amount must be above zero")


@dataclass
class Vendor:
    code: str
    name: str


def month_of(row: dict[str, Any]) -> str:
    return f"{row['day']:%Y-%m}"


invoices = concat(
    read_csv(Glob("in/*.csv"), Invoice, rejects=write_rejects("rejects/csv.csv")),
    read_excel(Glob("in/*.xlsx"), Invoice, rejects=write_rejects("rejects/excel.xlsx")),
    read_json(Glob("in/*.json"), Invoice, at="invoices", rejects=write_rejects("rejects/json.csv")),
)
once = invoices.map(distinct(lambda invoice: (invoice.vendor, invoice.number)))
both = once & read_csv("vendors.csv", Vendor)
named = both.map(join(lambda invoice: invoice.vendor, lambda vendor: vendor.code, how="left"))
rows = named.each(lambda pair: asdict(pair[0]) | {"name": pair[1] and pair[1].name})
months = split_by(month_of, lambda month: write_parquet(f"out/{month}.parquet"))
report = sort(itemgetter("day")) >> write_excel("out/report.xlsx", sheet="Invoices")
by_month, sheet = (rows >> fork(months, report)).run()
print({month: written.rows for month, written in by_month.items()}, sheet.rows)
