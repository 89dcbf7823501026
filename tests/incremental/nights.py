"""Simulated nights of an incremental load, with real kills and overlapping runs.

    python -m tests.incremental.nights 100 sqlite postgresql mariadb

The model knows nothing of cursors or digests. Each version of a row has a serial number, and is
owed to the sinks, once, if it was in the shop when a run that went on to commit read from there.
"""

import itertools
import json
import multiprocessing
import random
import signal
import sys
import tempfile
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

import sqlalchemy

from tests.incremental import nightly_job
from tests.incremental.nightly_job import LAG, OVERTAKEN, STAGES, START, Order
from tests.servers import execute, new_database

STEP = timedelta(minutes=10)  # so coarse that rows often tie, and often lie at `highest - lag`

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(  # what each run would otherwise import for itself
    [
        nightly_job.__name__,
        "headrace._core.runner",
        "headrace._publishing.uninterrupted",
        *(f"sqlalchemy.dialects.{name}" for name in ("sqlite", "postgresql", "mysql")),
        *("sqlite3", "psycopg", "pymysql", "tests.servers"),
    ]
)


class Shop:
    def __init__(self, url, chance, events):
        self.url, self.chance, self.events = url, chance, events
        self.rows: dict[int, Order] = {}  # by serial number
        self.now, self.serials = START + STEP, itertools.count()
        moment = "TIMESTAMP" if url.startswith("postgresql") else "DATETIME"
        execute(url, f"CREATE TABLE orders (id INTEGER, note TEXT, updated_at {moment})")

    def trade(self):
        statements = []
        for _ in range(self.chance.randint(3, 12)):
            event = self.chance.choice(["new", "new", "tie", "late", "twin", "update"])
            statements += self._happen(event if self.rows else "new")
        if statements:
            execute(self.url, *statements)

    def _happen(self, event):
        serial, statements = next(self.serials), []
        if event in ("new", "update"):
            self.now += STEP * self.chance.randint(1, 4)
        row = Order(serial, f"n{serial}", self.now)
        if event == "late":
            row = row._replace(updated_at=max(START + STEP, self.now - STEP * (serial % 5 + 1)))
        elif event == "twin":
            recent = [each for each in self.rows.values() if each.updated_at > self.now - LAG]
            row = self.chance.choice(recent)
        elif event == "update":
            copies = Counter(each.id for each in self.rows.values())
            if not (single := [n for n, each in self.rows.items() if copies[each.id] == 1]):
                return []
            row = row._replace(id=self.rows.pop(self.chance.choice(single[-8:])).id)
            statements.append(f"DELETE FROM orders WHERE id = {row.id}")
        self.rows[serial] = row
        self.events[event] += 1
        values = f"{row.id}, '{row.note}', '{row.updated_at}'"
        return [*statements, f"INSERT INTO orders VALUES ({values})"]


class Nights:
    def __init__(self, shop, warehouse, folder, seed):
        self.chance, self.events = random.Random(seed), Counter()
        self.shop = Shop(shop, self.chance, self.events)
        self.warehouse, self.folder = warehouse, folder
        self.typed = seed % 2 == 0
        self.night_of_overlaps = 0 if self.typed else 3  # The first night creates the tables.
        self.owed: dict[int, Order] = {}
        self.stages = itertools.cycle(STAGES)

    def live(self, count):
        """Of every five nights one is empty, one has two overlaps, and three have two kills."""
        for night in range(count):
            if night % 5 == 4:
                self.events["empty night"] += 1
            elif night % 5 == self.night_of_overlaps:
                self.race()
                self.overtake()
            else:
                self.kill()
                self.kill()
                self.shop.trade()
            assert self.exit_of(self.start()) == 0
            self.owed |= self.shop.rows
            self.check_table()
            self.check_files()
        return {**self.events, "rows": len(self.owed)}

    def kill(self):
        self.shop.trade()
        stage = next(self.stages)
        assert self.exit_of(self.start(stage, self.chance.random())) == -signal.SIGKILL, stage
        self.events[f"killed {stage}"] += 1
        if stage == "during the commit":  # Either outcome is right, and a rerun settles it.
            assert self.exit_of(self.start()) in (0, OVERTAKEN)
        if stage in ("during the commit", "after the commit"):
            self.owed |= self.shop.rows
        self.check_table()

    def race(self):
        """Two runs read the same rows, and publish at the same moment."""
        self.shop.trade()
        meetings = [processes.Barrier(2)]
        runs = [self.start(meetings=meetings) for _ in range(2)]
        assert sorted(map(self.exit_of, runs)) == [0, OVERTAKEN]
        self.owed |= self.shop.rows
        self.events["overlap"] += 1

    def overtake(self):
        """A slow run must not put its older file in place of a later run's."""
        self.shop.trade()
        has_read, may_go_on = meetings = [processes.Barrier(2), processes.Barrier(2)]
        slow = self.start(meetings=meetings)
        has_read.wait(60)
        self.shop.trade()
        assert self.exit_of(self.start()) == 0
        may_go_on.wait(60)
        assert self.exit_of(slow) == OVERTAKEN
        self.owed |= self.shop.rows
        self.events["overlap"] += 1

    def start(self, stage=None, chance=0.0, meetings=()):
        test = self.chance.choice([">", ">="])
        job = self.shop.url, self.warehouse, self.folder, test, self.typed, stage, chance, meetings
        process = processes.Process(target=nightly_job.run, args=job, daemon=True)
        process.start()
        return process

    def exit_of(self, process):
        process.join(90)
        return process.exitcode

    def check_table(self):
        try:
            rows = execute(self.warehouse, "SELECT id, note, updated_at FROM loaded")
        except sqlalchemy.exc.DBAPIError:
            if self.owed:
                raise
            return  # No run has committed the table yet.
        self.compare(rows)

    def check_files(self):
        for prefix in "ab":
            files = Path(self.folder).glob(f"{prefix}-*.jsonl")
            lines = [line for file in files for line in file.read_text().splitlines()]
            self.compare(json.loads(line).values() for line in lines)

    def compare(self, rows):
        got = Counter(Order(n, note, datetime.fromisoformat(str(at))) for n, note, at in rows)
        owed = Counter(self.owed.values())
        assert got == owed, f"missed {owed - got}, doubled {got - owed}"


def live(kind, folder, count, seed):
    """What happened in so many nights, none of which missed or doubled a row."""
    (folder / "shop").mkdir()
    with new_database(kind, folder / "shop") as shop, new_database(kind, folder) as warehouse:
        return Nights(shop, warehouse, str(folder / "out"), seed).live(count)


if __name__ == "__main__":
    count, *kinds = sys.argv[1:]
    for kind, seed in itertools.product(kinds, (0, 1)):
        with tempfile.TemporaryDirectory() as folder:
            events = live(kind, Path(folder), int(count), seed)
        print(f"{kind}, seed {seed}: no row missed or doubled", dict(sorted(events.items())))
