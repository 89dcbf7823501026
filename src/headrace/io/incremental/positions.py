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
    "name VARCHAR({}) NOT NULL, part INTEGER NOT NULL, version INTEGER NOT NULL, "
    "batch BIGINT NOT NULL, highest TEXT, seen {} NOT NULL, PRIMARY KEY (name, part)"
)


class Seen(NamedTuple):
    """All rows up to `floor` are done with. Each loaded row above it is listed, twins twice."""

    kind: str
    floor: int
    cursors: list[int]
    digests: list[str]

    def as_json(self) -> str:
        """Hex digits need no escaping, and `json` would look at each of millions."""
        rest = {"kind": self.kind, "floor": self.floor, "cursors": self.cursors}
        listed = '"{}"'.format('","'.join(self.digests)) if self.digests else ""
        return f'{json.dumps(rest, separators=(",", ":"))[:-1]},"digests":[{listed}]}}'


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

    def load(self) -> tuple[int, Seen | None]:
        """The number of the last batch, and what had been seen by then."""
        # Every column, since another version may have other ones.
        if not (parts := self.table.select("*", "WHERE name = ?", self.name)):
            return 0, None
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
            return parts[0]["batch"], seen
        except (ValueError, TypeError, KeyError):
            raise StoreError(f"{self} is damaged; restore it or, {self.how_to_reset}") from None

    def store(self, transaction: Transaction, batch: int, highest: str | None, seen: Seen) -> None:
        """Put `batch` in place of the one before it. Until the commit, other runs wait here."""
        from sqlalchemy.exc import IntegrityError

        dialect, mark = transaction.dialect, transaction.dialect.mark
        if not transaction.table(TABLE):
            transaction.claim(TABLE, is_exclusive=True)
            long_text = "LONGTEXT" if dialect.family == "mysql" else "TEXT"
            dialect.create(TABLE, _COLUMNS.format(LONGEST_NAME, long_text), [])
        delete = f"DELETE FROM {TABLE} WHERE name = {mark} AND batch = {mark}"
        if batch > 1 and not dialect.change(delete, (self.name, batch - 1)):
            raise self._overtaken()
        columns = "name, part, version, batch, highest, seen"
        insert = f"INSERT INTO {TABLE} ({columns}) VALUES ({', '.join([mark] * 6)})"
        text = seen.as_json()
        try:
            for part, at in enumerate(range(0, len(text), _PART)):
                values = self.name, part, _VERSION, batch, highest, text[at : at + _PART]
                dialect.change(insert, values)
        except IntegrityError:
            raise self._overtaken() from None

    def _overtaken(self) -> StoreError:
        return StoreError(
            f"another run has moved {self} since this one began, so this one publishes nothing; "
            "run it again to load whatever is still new",
            transient=True,
        )
