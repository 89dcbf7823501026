import csv
import re
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from datetime import datetime
from decimal import Decimal
from importlib import import_module
from pathlib import Path

import pytest

from headrace.testing import MemorySink, fail_first, no_delays
from tests.servers import cut

FOLDER = Path(__file__).parents[1] / "examples" / "orders"
ORDERS = (FOLDER / "sample" / "orders.csv").read_text()
ITEMS = (FOLDER / "sample" / "order_items.csv").read_text()

# Other examples have a main.py too, so these names must not stay in sys.modules.
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(FOLDER)
    accounts, job, main = map(import_module, ("accounts", "job", "main"))
    del sys.modules["main"], sys.modules["job"]

TOTALS = """\
order_id,total_amount,total_taxes
101,44.05,4.41
102,37.80,1.89
103,262.60,50.63
104,480.00,96.00
105,77.20,7.72
106,312.00,56.16
107,1162.50,226.98
"""
AVERAGES = """\
year,month,average_amount,average_taxes
2025,1,114.82,18.98
2025,2,289.73,53.29
2025,3,1162.50,226.98
"""
SUMMARY = """\
Orders: 8 read, 0 filtered out, 1 with no items, 7 totalled
Items:  12 read, 1 with no order
Amount: 2,376.15, with 443.79 in taxes
Months: 3
"""


def order(id_, month=1, status="complete", origin="O", year=2025):
    return accounts.Order(
        id_, 1, datetime(year, month, 1), accounts.Status(status), accounts.Origin(origin)
    )


def sums(amount, taxes="0"):
    return accounts.Sums(Decimal(amount), Decimal(taxes), 1)


def test_an_items_tax_is_a_share_of_its_revenue():
    item = accounts.Item(1, 9, 3, Decimal("0.35"), Decimal("0.1"))
    twice = accounts.add_item(accounts.add_item(accounts.Sums(), item), item)
    assert twice == (Decimal("2.10"), Decimal("0.21"), 2)


def test_every_rule_that_an_item_breaks_is_reported():
    with pytest.raises(ValueError, match=r"'quantity': -1 .*'price': 1E\+30 .*'tax': 12 "):
        accounts.Item(1, 9, -1, Decimal("1e30"), Decimal(12))


def test_every_duplicate_id_is_reported():
    assert accounts.check_ids([order(1), order(2)]).is_valid
    assert list(accounts.check_ids([order(n) for n in (1, 2, 1, 3, 2, 1)]).errors) == [
        "duplicate order id 1, on 3 rows",
        "duplicate order id 2, on 2 rows",
    ]


def test_totals_are_sorted_and_rounded_half_up():
    totals = accounts.order_totals([(order(10), sums("0.125")), (order(9), sums("1", "0.005"))])
    assert totals == [(9, 1, Decimal("0.01")), (10, Decimal("0.13"), 0)]


def test_averages_are_per_order_and_rounded_only_at_the_end():
    joined = [
        (order(1), sums("0.005")),
        (order(2), sums("0.004")),
        (order(3, year=2024), sums("7")),
    ]
    assert accounts.monthly_averages(joined) == [(2024, 1, 7, 0), (2025, 1, 0, 0)]


def test_a_report_accounts_for_all_that_it_leaves_out():
    orders = [order(1), order(2), order(3, status="pending"), order(4, origin="P")]
    report = accounts.make_report(
        orders,
        {1: sums("5"), 3: sums("6"), 4: sums("7"), 9: sums("8")},
        statuses=[accounts.Status.COMPLETE],
        origins=[accounts.Origin.ONLINE],
    )
    assert report == ([(1, 5, 0)], [(2025, 1, 5, 0)], 4, 2, 1, 4, 1)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(tmp_path, out, capsys):
    """Run the command on these texts or URLs. Gives its messages, having checked its status."""

    def run(*options, orders=ORDERS, items=ITEMS, status=0):
        arguments = ["--out", str(out), *options]
        for name, text in (("orders", orders), ("items", items)):
            if not text.startswith("http"):
                (tmp_path / f"{name}.csv").write_bytes(text.encode())
                text = str(tmp_path / f"{name}.csv")
            arguments += [f"--{name}", text]
        found = main.main(arguments)
        messages = capsys.readouterr().err
        assert found == status, messages
        return messages

    return run


def outputs(out):
    """Both CSV files, having checked that the tables hold the same."""
    texts = []
    with closing(sqlite3.connect(out / "orders.sqlite")) as database:
        for name in ("order_totals", "monthly_averages"):
            texts.append((out / f"{name}.csv").read_text())
            header, *lines = csv.reader(texts[-1].splitlines())
            table = database.execute(f"SELECT {', '.join(header)} FROM {name}").fetchall()
            assert table == [tuple(map(float, cells)) for cells in lines]
    return tuple(texts)


def test_with_no_arguments_it_runs_on_the_sample(tmp_path, out):
    command = [sys.executable, FOLDER / "main.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.startswith(SUMMARY)
    assert SUMMARY in (FOLDER.parents[1] / "docs" / "orders.md").read_text()
    assert outputs(out) == (TOTALS, AVERAGES)


@pytest.mark.reference
def test_the_published_totals(reference, run, out):
    folder = reference / "data" / "orders"
    run(orders=(folder / "orders.csv").read_text(), items=(folder / "order_items.csv").read_text())
    published = (folder / "published_order_totals.csv").read_text().splitlines()[1:]
    assert len(published) == 19
    published[0] = published[0].replace("224.57", "224.58")  # exactly 224.575
    assert outputs(out)[0].splitlines()[1:] == published


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ("--status COMPLETE --origin o", [101, 105, 107]),
        ("--status pending --status Cancelled --origin Online", [104, 106]),
        ("--status cancelled --origin paraphysical", []),
    ],
)
def test_filters_and_running_again(run, out, options, ids):
    run()
    run(*options.split())
    assert [int(line.split(",")[0]) for line in outputs(out)[0].splitlines()[1:]] == ids


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["--status", "done"], "not one of pending"), (["--orders", "a.csv"], "give both")],
)
def test_bad_usage(capsys, arguments, words):
    with pytest.raises(SystemExit, match="2"):
        main.main(arguments)
    assert words in capsys.readouterr().err


def by_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines())


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\n\n,,,,\n"),
        by_line(lambda line: ",".join(reversed(line.split(",")))),
        by_line(lambda line: f"note,{line}"),
        str.upper,
        lambda text: text.replace("pending", " PENDING "),
    ],
)
def test_files_as_people_save_them(run, out, resave):
    run(orders=resave(ORDERS), items=resave(ITEMS))
    assert outputs(out) == (TOTALS, AVERAGES)


DAY_FIRST = by_line(lambda line: re.sub(r"(\d{4})-(\d\d)-(\d\d)T[\d:]+", r"\3/\2/\1", line))


@pytest.mark.parametrize(
    ("files", "option"),
    [
        ({"orders": f"Orders, 2025\n{ORDERS}"}, "--skip-rows 1 0"),
        ({"items": ITEMS.replace(",", ";").replace(".", ",")}, "--decimal ,"),
        ({"orders": DAY_FIRST(ORDERS)}, "--date-format %d/%m/%Y"),
    ],
)
def test_a_message_names_the_option_that_helps(run, out, files, option):
    assert option.split()[0] in run(**files, status=1)
    assert not out.exists()
    run(*option.split(), **files)
    assert outputs(out) == (TOTALS, AVERAGES)


def test_every_bad_cell_of_both_files_is_reported_at_once(run, out):
    orders = ORDERS.replace("cancelled,O", "lost,X")
    items = ITEMS.replace("250.00,0.20", "n/a,NaN").replace("0.18", "18") + "Total,,43,,\n"
    messages = run(orders=orders, items=items, status=1)
    for words in (
        "orders.csv, line 5: column 'status': 'lost'",
        "orders.csv, line 5: column 'origin': 'X'",
        "items.csv, line 3: column 'price': 'n/a' is not a number",
        "items.csv, line 3: column 'tax': 'NaN' is not a number",
        "items.csv, line 9: column 'tax': 18 is not between 0 and 1",
        "items.csv, line 14: column 'order_id': 'Total'",
    ):
        assert words in messages
    assert not out.exists()


def test_a_duplicate_order_id_is_an_error(run):
    assert "duplicate order id 101" in run(orders=ORDERS.replace("102,", "101,"), status=1)


def test_the_outputs_are_published_together_or_not_at_all(run, out):
    run()
    with closing(sqlite3.connect(out / "orders.sqlite")) as database:
        database.execute(
            "CREATE TRIGGER no BEFORE INSERT ON monthly_averages "
            "BEGIN SELECT RAISE(ABORT, 'closed for audit'); END"
        )
    assert "closed for audit" in run("--status", "pending", status=1)
    assert outputs(out) == (TOTALS, AVERAGES)
    assert len(list(out.iterdir())) == 3


def test_both_files_are_read_at_the_same_time(run, out, web):
    barrier = threading.Barrier(2, timeout=30)

    def once_both_are_asked_for(text):
        return lambda handler: (barrier.wait(), handler.reply(text.encode()))

    run(
        orders=web.serve("/orders.csv", once_both_are_asked_for(ORDERS)),
        items=web.serve("/items.csv", once_both_are_asked_for(ITEMS)),
    )
    assert len(web.requests) == 2
    assert outputs(out) == (TOTALS, AVERAGES)


def test_a_flaky_server_is_tried_again_and_no_item_counts_twice(run, out, web):
    items = web.serve("/items.csv", 503, cut(ITEMS.encode(), 150), ITEMS)
    with no_delays() as waits:
        run(orders=web.serve("/orders.csv", 429, ORDERS), items=items)
    assert sorted(waits) == [0.2, 0.2, 0.4]
    assert outputs(out) == (TOTALS, AVERAGES)


def test_the_pipeline_runs_on_fakes(out):
    settings = job.Settings(job.Input("unread"), job.Input("unread"), out)
    items = [accounts.Item(1, 9, 2, Decimal("1.50"), Decimal("0.1"))]
    published = MemorySink()
    pipeline = (
        job.job.provide(settings)
        .replace("read_orders", lambda: [order(1)])
        .replace("read_csv", fail_first(1, lambda _: items, error=ConnectionResetError()))
        .replace("publish", lambda report: published(report.totals))
    )
    with no_delays():
        pipeline.run()
    assert published.rows == [(1, 3, Decimal("0.30"))]
    assert not out.exists()


def test_a_missing_url_is_not_tried_again(run, web):
    assert "404" in run(orders=f"{web.url}/orders.csv", status=1)
    assert len(web.requests) == 1
