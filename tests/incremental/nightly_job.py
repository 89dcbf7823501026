"""The job that `nights.py` runs, each time in a process of its own, and the places to kill it."""

import itertools
import os
import signal
import sys
import threading
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy

from headrace import each, fork
from headrace.io import StoreError, read_new, read_sql, write_jsonl, write_sql
from headrace.io.incremental.positions import Position
from headrace.io.sql.write import node as write
from headrace.io.sql.write.transaction import Transaction

START, LAG = datetime(2020, 1, 1), timedelta(hours=1)
OVERTAKEN = 3  # an exit code

# In the order in which a run reaches them. A statement is any one that writes or prepares to.
STAGES = [
    "after reading",
    "before the position",
    "at a statement",
    "after the position",
    "after the rows",
    "before the files",
    "between the files",
    "before the commit",
    "during the commit",
    "after the commit",
]


class Order(NamedTuple):
    id: int
    note: str
    updated_at: datetime


def run(shop, warehouse, folder, test, typed, stage=None, chance=0.0, meetings=()):
    """`chance` picks the statement or the instant. It waits at the `meetings` once it has read."""

    def after_reading(rows):
        yield from rows
        for barrier in meetings:
            barrier.wait(60)
        if stage == "after reading":
            die()

    def with_time(row):
        return {**row, "updated_at": datetime.fromisoformat(str(row["updated_at"]))}

    query = f"SELECT * FROM orders WHERE updated_at {test} :since"
    new = read_new(
        lambda since: read_sql(shop, query, {"since": since}, into=Order if typed else None),
        cursor=lambda row: row.updated_at if typed else with_time(row)["updated_at"],
        key=lambda row: row.id if typed else row["id"],
        start=START,
        lag=LAG,
        name="orders",
        state=warehouse,
    )
    sinks = fork(
        write_sql(warehouse, "loaded", columns=Order),
        write_jsonl(f"{folder}/a-{{batch}}.jsonl"),
        write_jsonl(f"{folder}/b-{{batch}}.jsonl"),
    )
    clean = each(lambda row: row if typed else Order(**with_time(row)))
    lay_trap(stage, chance)
    try:
        (new >> after_reading >> clean >> sinks).atomic().run()
    except StoreError as error:
        if "another run has moved" in str(error):
            sys.exit(OVERTAKEN)
        raise
    if stage == "during the commit":
        die()


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def lay_trap(stage, chance):
    statements = itertools.count()

    def at_statement(*arguments):
        if next(statements) == int(chance * 8):
            die()

    def count_statements():
        sqlalchemy.event.listen(sqlalchemy.Engine, "after_cursor_execute", at_statement)

    traps = {
        "before the position": (Position, "store", die, None),
        "at a statement": (Position, "store", count_statements, None),
        "after the position": (Position, "store", None, die),
        "after the rows": (write, "fill_tables", None, die),
        "before the files": (os, "replace", die, None),
        "between the files": (os, "replace", None, die),
        "before the commit": (Transaction, "commit", die, None),
        "during the commit": (
            Transaction,
            "commit",
            threading.Timer(chance / 999, die).start,
            None,
        ),
        "after the commit": (Transaction, "commit", None, die),
    }
    if stage not in traps:
        return
    owner, name, before, after = traps[stage]
    original = getattr(owner, name)

    def trapped(*arguments):
        setattr(owner, name, original)
        if before:
            before()
        original(*arguments)
        if after:
            after()

    setattr(owner, name, trapped)
