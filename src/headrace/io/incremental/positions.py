"""The table in which `read_new` keeps its positions. docs/incremental.md gives the format."""

from __future__ import annotations

import json
from typing import NamedTuple

from headrace.io.errors import StoreError
from headrace.io.sql.database import Database
from headrace.io.sql.filling import Target
from headrace.io.sql.transaction import Transaction

TABLE = "headrace_positions"
LONGEST_NAME = 200

_VERSION = 1
_PART = 1_000_000  # characters, so that a statement fits MariaDB's max_allowed_packet
_COLUMNS = (
    "name VARCHAR({0}) NOT NULL, part INTEGER NOT NULL, version INTEGER NOT NULL, "
    "batch BIGINT NOT NULL, highest TEXT, fields {1}, outputs {1}, seen {1} NOT NULL, "
    "PRIMARY KEY (name, part)"
)


class Seen(NamedTuple):
    """All rows up to `floor` are done with. Each loaded row above it is listed, twins twice."""

    kind: str
    start: int
    floor: int
    cursors: list[int]
    digests: list[str]
    files: dict[str, list[str]]

    def as_json(self) -> str:
        """Hex digits need no escaping, and `json` would look at each of millions."""
        rest = {key: value for key, value in self._asdict().items() if key != "digests"}
        listed = '"{}"'.format('","'.join(self.digests)) if self.digests else ""
        return f'{json.dumps(rest, separators=(",", ":"))[:-1]},"digests":[{listed}]}}'


class State(NamedTuple):
    """What the run of number `batch` left. `outputs` stand for the names of its files."""

    batch: int
    highest: str | None
    fields: dict[str, list[str]] | None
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
        if (version := parts[0].get("version")) != _VERSION:
            raise StoreError(
                f"{self} is in version {version} of its format, and this headrace knows only "
                f"version {_VERSION}; upgrade headrace"
            )
        try:
            in_order = sorted(parts, key=lambda part: part["part"])
            seen = Seen(**json.loads("".join(part["seen"] for part in in_order)))
            if len(seen.cursors) != len(seen.digests):
                raise ValueError
            first = in_order[0]
            fields, outputs = json.loads(first["fields"] or "null"), json.loads(first["outputs"])
            return State(first["batch"], first["highest"], fields, outputs, seen)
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
        columns = "name, part, version, batch, highest, fields, outputs, seen"
        insert = f"INSERT INTO {TABLE} ({columns}) VALUES ({', '.join([mark] * 8)})"
        text = state.seen.as_json()
        about = state.highest, json.dumps(state.fields), json.dumps(state.outputs)
        try:
            for part, at in enumerate(range(0, len(text), _PART)):
                key = self.name, part, _VERSION, state.batch
                once = (None, None, None) if part else about
                dialect.change(insert, (*key, *once, text[at : at + _PART]))
        except IntegrityError:
            raise self._overtaken() from None

    def _overtaken(self) -> StoreError:
        return StoreError(
            f"another run has moved {self} since this one began, so this one publishes nothing; "
            "run it again to load whatever is still new",
            transient=True,
        )
