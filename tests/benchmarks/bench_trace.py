"""What it costs to watch a run."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from headrace import each, fold, keep
from headrace.io import read_csv, write_csv
from tests.benchmarks.bench_streams import add, double, inc, is_odd
from tests.benchmarks.harness import Figure, best


@dataclass
class Sale:
    id: int
    product: str
    quantity: int
    price: Decimal


def is_bulk(sale):
    return sale.quantity > 1


def revenue(sale):
    return {"id": sale.id, "product": sale.product.upper(), "revenue": sale.price * sale.quantity}


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        sales = Path(folder, "sales.csv")
        lines = (f"{n},product {n % 97},{n % 9},{n % 500}.25\n" for n in range(200_000))
        sales.write_text("id,product,quantity,price\n" + "".join(lines))
        job = (
            read_csv(sales, into=Sale)
            >> keep(is_bulk)
            >> each(revenue)
            >> write_csv(f"{folder}/out.csv")
        )
        assert job.trace().result.value == job.run()
        plain, traced = best(job.run, job.trace, rounds=7)
    yield Figure("trace / run of a row job: CSV, keep, each, CSV", traced / plain)

    trivial, items = each(inc) >> keep(is_odd) >> each(double) >> fold(0, add), range(300_000)
    plain, traced = best(lambda: trivial.run(items), lambda: trivial.trace(items))
    extra = (traced - plain) / len(items) * 1e9
    yield Figure(
        "the same for four steps that do nothing", traced / plain, "", f"{extra:.0f} ns a row"
    )
