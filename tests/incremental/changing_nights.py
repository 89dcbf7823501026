"""Simulated nights of an upsert and an append, from a source that keeps changing its ways.

    python -m tests.incremental.changing_nights 100 sqlite postgresql mariadb

The model is a dict of the shop's rows. After each night the upserted table equals it, and the
appended one holds each pair of id and time once. A run that is refused has changed nothing.
"""

import itertools
import random
import re
import sys
import tempfile
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch

import sqlalchemy

from headrace import WiringError, each
from headrace.io import read_new, read_sql, write_sql
from headrace.io.incremental import new_rows
from tests.servers import execute, new_database

START, LAG, STEP = datetime(2020, 1, 1), timedelta(hours=1), timedelta(minutes=10)
WAYS = ["plain", "newest first", "limit", "limit out of order", "slow", "widened", "new column"]


class Shop:
    """Its times are UTC. In PostgreSQL they are in a column with a zone, or in one without."""

    def __init__(self, kind, url, chance, has_zone):
        self.kind, self.url, self.chance, self.has_zone = kind, url, chance, has_zone
        self.rows: dict[int, tuple[str, datetime]] = {}
        self.now, self.changes = START + STEP, itertools.count(1)
        at = {"postgresql": "TIMESTAMPTZ" if has_zone else "TIMESTAMP"}.get(kind, "DATETIME")
        columns = f"id INTEGER PRIMARY KEY, status TEXT, amount NUMERIC(6, 2), at {at}"
        execute(url, f"CREATE TABLE orders ({columns})")

    def put(self, number, status, at):
        self.rows[number], text = (status, at), str(at)
        if self.has_zone:
            zone = timezone(timedelta(hours=self.chance.randint(-11, 13)))
            text = str(at.replace(tzinfo=UTC).astimezone(zone))
        execute(
            self.url,
            f"DELETE FROM orders WHERE id = {number}",
            f"INSERT INTO orders (id, status, amount, at) "
            f"VALUES ({number}, '{status}', 1.5, '{text}')",
        )

    def trade(self):
        for _ in range(self.chance.randint(2, 6)):
            self.now += STEP * self.chance.randint(0, 2)
            late = max(START + STEP, self.now - STEP * self.chance.randint(0, 4))
            self.put(len(self.rows), "open", late)
        self.put(self.chance.randrange(len(self.rows)), "moved", self.now)
        for number, (status, at) in list(self.rows.items()):  # These change, and change back.
            if at > self.now - LAG + STEP and self.chance.random() < 0.5:
                self.put(number, "closed" if status == "open" else "open", at)

    def widen(self):
        places = min(2 + next(self.changes), 20)
        change = {"postgresql": "ALTER amount TYPE", "mariadb": "MODIFY amount"}.get(self.kind)
        if change:
            execute(self.url, f"ALTER TABLE orders {change} NUMERIC(30, {places})")

    def add_column(self):
        execute(self.url, f"ALTER TABLE orders ADD c{next(self.changes)} INTEGER DEFAULT 7")

    def session(self):
        """A URL whose session is in another time zone each time."""
        url = sqlalchemy.make_url(self.url)
        zones = "UTC", "Europe/Berlin", "America/Los_Angeles", "Pacific/Auckland"
        setting = {
            "postgresql": {"options": f"-c timezone={self.chance.choice(zones)}"},
            "mariadb": {"init_command": f"SET time_zone = '{self.chance.randint(-9, 9):+03}:00'"},
        }
        return url.update_query_dict(setting.get(self.kind, {}))


def in_utc(moment):
    moment = datetime.fromisoformat(str(moment))
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


class Nights:
    def __init__(self, kind, shop, warehouse, seed):
        self.chance, self.events = random.Random(seed), Counter()
        self.zone = UTC if kind == "postgresql" or (kind == "sqlite" and seed % 2) else None
        self.shop = Shop(kind, shop, self.chance, has_zone=bool(self.zone and seed % 2))
        self.warehouse, self.versions = warehouse, set()

    def live(self, count):
        for way in itertools.islice(itertools.cycle(WAYS), count):
            self.shop.trade()
            {"widened": self.shop.widen, "new column": self.shop.add_column}.get(way, bool)()
            for mode in ("upsert", "append"):
                self.load(mode, way)
            self.check()
            if way == "slow":
                for mode in ("upsert", "append"):
                    self.run(mode, self.slowly)
                    self.load("upsert", "plain")
                    self.load("append", "plain")
                    self.check()
            self.events[way] += 1
        return self.events

    def load(self, mode, way):
        order = {"newest first": "at DESC", "limit": "at", "limit out of order": "at DESC"}
        clauses = f"ORDER BY {order.get(way, 'id')}"
        if "limit" in way:
            limit = self.chance.choice([3, 8, 12])
            while (given := self.run_or_refuse(mode, f"{clauses} LIMIT {limit}")) == limit:
                self.events["limit reached"] += 1
            if given is not None:
                return
        self.run(mode, lambda since: self.source(since, clauses))

    def run_or_refuse(self, mode, clauses):
        """How many rows the source gave, or None if the run was refused."""
        before, given = self.everything(), []
        try:
            counted = each(lambda row: given.append(row) or row)
            self.run(mode, lambda since: self.source(since, clauses) >> counted)
        except WiringError as refusal:
            # An updated row may lie beyond the limit, and so seem to be missing.
            assert re.search("stopped at its LIMIT|no longer gives", str(refusal))  # noqa: PT017
            assert self.everything() == before
            self.events["refused"] += 1
            return None
        return len(given)

    def source(self, since, clauses):
        query = f"SELECT orders.*, {self.chance.random()} AS noise FROM orders WHERE at > :since"
        return read_sql(self.shop.session(), f"{query} {clauses}", {"since": since})

    def slowly(self, since):
        """A row that has been passed changes, and three lags later one that is still to come."""
        shop, last = self.shop, len(self.shop.rows) - 1
        yield from self.source(since, f"AND id < {last}").run()
        shop.put(0, "passed", shop.now + STEP)
        shop.now += 3 * LAG
        shop.put(last, "awaited", shop.now)
        yield from self.source(since, f"AND id = {last}").run()

    def run(self, mode, source):
        new = read_new(
            source,
            cursor=lambda row: in_utc(row["at"]).replace(tzinfo=self.zone),
            key=(lambda row: row["id"]) if mode == "append" else None,
            start=START.replace(tzinfo=self.zone),
            lag=LAG,
            name=mode,
            state=self.warehouse,
        )
        tidy = each(lambda row: row | {"at": in_utc(row["at"]), "amount": Decimal(row["amount"])})
        key = "id" if mode == "upsert" else None
        sink = write_sql(self.warehouse, f"{mode}ed", mode, key, evolve=True)
        with patch.object(new_rows, "monotonic", lambda: (self.shop.now - START).total_seconds()):
            (new >> tidy >> sink).atomic().run()

    def everything(self):
        tables = "upserted", "appended", "headrace_positions"
        return [Counter(execute(self.warehouse, f"SELECT * FROM {table}")) for table in tables]

    def check(self):
        self.versions |= {(number, at) for number, (_, at) in self.shop.rows.items()}
        rows = execute(self.warehouse, "SELECT id, status, at FROM upserted")
        assert {number: (status, in_utc(at)) for number, status, at in rows} == self.shop.rows
        rows = execute(self.warehouse, "SELECT id, at FROM appended")
        assert Counter((number, in_utc(at)) for number, at in rows) == Counter(self.versions)


def live(kind, folder, count, seed):
    (folder / "shop").mkdir()
    with new_database(kind, folder / "shop") as shop, new_database(kind, folder) as warehouse:
        return Nights(kind, shop, warehouse, seed).live(count)


if __name__ == "__main__":
    count, *kinds = sys.argv[1:]
    for kind, seed in itertools.product(kinds, (0, 1)):
        with tempfile.TemporaryDirectory() as folder:
            events = live(kind, Path(folder), int(count), seed)
        print(f"{kind}, seed {seed}: equal to the model", dict(sorted(events.items())))
