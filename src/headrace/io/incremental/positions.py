"""The table in which `read_new` keeps its positions. docs/incremental.md gives the format."""

from __future__ import annotations

import json
from collections.abc import Iterable
from itertools import compress
from typing import Any, NamedTuple

from headrace.io.errors import StoreError
from headrace.io.incremental.job import Job
from headrace.io.sql.database import Database
from headrace.io.sql.write.load_tables import Target
from headrace.io.sql.write.transaction import Transaction

TABLE = "headrace_positions"
LONGEST_NAME = 200

_VERSION = 2
_PART = 1_000_000  # characters, so that a statement fits MariaDB's max_allowed_packet
_COLUMNS = (
    "name VARCHAR({0}) NOT NULL, part INTEGER NOT NULL, version INTEGER NOT NULL, "
    "batch BIGINT NOT NULL, highest TEXT, outputs {1}, seen {1} NOT NULL, "
    "PRIMARY KEY (name, part)"
)


class Listed(NamedTuple):
    """Loaded rows, with an entry in both lists for each. Twins stand twice."""

    cursors: list[int]
    digests: list[str]

    @classmethod
    def of(cls, pairs: Iterable[tuple[int, str]]) -> Listed:
        listed = list(pairs)
        return cls([cursor for cursor, _ in listed], [digest for _, digest in listed])

    def above(self, floor: int) -> Listed:
        if all(kept := list(map(floor.__lt__, self.cursors))):
            return self
        return Listed(list(compress(self.cursors, kept)), list(compress(self.digests, kept)))


class Seen(NamedTuple):
    """All rows up to `floor` are done with. If it `lists_rows`, each loaded one above is listed."""

    kind: str
    start: int
    floor: int
    highest: int | None = None
    lists_rows: bool = False
    by_key: Listed = Listed([], [])
    by_row: Listed = Listed([], [])
    files: dict[str, list[str]] = {}  # noqa: RUF012  # Never changed in place.
    job: Job = Job()

    def as_json(self) -> str:
        return json.dumps(self._asdict() | {"job": self.job._asdict()}, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str, version: int) -> Seen:
        found: dict[str, Any] = json.loads(text)
        if version == 1:
            by_row = found.pop("cursors"), found.pop("digests")
            found |= {"by_key": ([], []), "by_row": by_row, "job": {}, "lists_rows": True}
            found["highest"] = max(by_row[0], default=None)
        for name in ("by_key", "by_row"):
            found[name] = listed = Listed(*found[name])
            if len(listed.cursors) != len(listed.digests):
                raise ValueError
        found["job"] = Job(**found["job"])
        return cls(**found)


class State(NamedTuple):
    """What the run of number `batch` left. `outputs` stand for the names of its files."""

    batch: int
    highest: str | None
    outputs: list[str]
    seen: Seen


class Position:
    """The rows of the table that have one name."""

    def __init__(self, database: Database, name: str) -> None:
        self.database, self.name = database, name
        self.table = Target(database, TABLE, "append", (), False)

    def __str__(self) -> str:
        return f"the position {self.name!r} in {self.database}"

    @property
    def how_to_reset(self) -> str:
        return f"to load every row again, use another name=, or delete its rows from {TABLE}"

    def load(self) -> State | None:
        # Every column, since another version may have other ones.
        if not (parts := self.table.select("*", "WHERE name = ?", self.name)):
            return None
        if (version := parts[0].get("version")) not in (1, _VERSION):
            raise StoreError(
                f"{self} is in version {version} of its format, and this headrace knows only "
                f"those up to {_VERSION}; upgrade headrace"
            )
        try:
            in_order = sorted(parts, key=lambda part: part["part"])
            seen = Seen.from_json("".join(part["seen"] for part in in_order), version)
            first = in_order[0]
            return State(first["batch"], first["highest"], json.loads(first["outputs"]), seen)
        except (ValueError, TypeError, KeyError):
            raise StoreError(f"{self} is damaged; restore it or, {self.how_to_reset}") from None

    def other_writer(self, output: str, batch: int) -> str | None:
        """The name of another position that has written the file of this number."""
        clauses = "WHERE name <> ? AND part = 0 AND batch >= ?"
        others = self.table.select("name, outputs", clauses, self.name, batch)
        return next((other["name"] for other in others if output in other["outputs"]), None)

    def store(self, transaction: Transaction, state: State, old: State | None) -> None:
        """Put a batch in place of the one before it. Until the commit, other runs wait here."""
        from sqlalchemy.exc import IntegrityError

        dialect, mark = transaction.dialect, transaction.dialect.mark
        if not transaction.table(TABLE):
            transaction.claim(TABLE, is_exclusive=True)
            long_text = "LONGTEXT" if dialect.family == "mysql" else "TEXT"
            dialect.create(TABLE, _COLUMNS.format(LONGEST_NAME, long_text), [])
        if old:
            is_same = state[1:] == old[1:]
            verb = f"UPDATE {TABLE} SET batch = batch + 1" if is_same else f"DELETE FROM {TABLE}"
            where = f"WHERE name = {mark} AND batch = {mark}"
            if not dialect.change(f"{verb} {where}", (self.name, old.batch)):
                raise self._overtaken()
            if is_same:
                return
        columns = "name, part, version, batch, highest, outputs, seen"
        insert = f"INSERT INTO {TABLE} ({columns}) VALUES ({', '.join([mark] * 7)})"
        text = state.seen.as_json()
        about = state.highest, json.dumps(state.outputs)
        try:
            for part, at in enumerate(range(0, len(text), _PART)):
                key = self.name, part, _VERSION, state.batch
                once = (None, None) if part else about
                dialect.change(insert, (*key, *once, text[at : at + _PART]))
        except IntegrityError:
            raise self._overtaken() from None

    def _overtaken(self) -> StoreError:
        return StoreError(
            f"another run has moved {self} since this one began, so this one publishes nothing; "
            "run it again to load whatever is still new",
            transient=True,
        )
