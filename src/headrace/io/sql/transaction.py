"""The one transaction that all sinks on a database share."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence, Set
from functools import cached_property

from headrace.io.sql.column_types import column_type
from headrace.io.sql.database import Database, split_table
from headrace.io.sql.dialects import DIALECTS
from headrace.io.sql.tables import Reference, Table, TableId


class Transaction:
    def __init__(self, database: Database) -> None:
        self.dialect = DIALECTS[database.family](database, database.connect(to_write=True))
        self.modes: dict[TableId, str] = {}  # of the tables that have been written
        self._tables: dict[str, Table | None] = {}
        self._is_open = True

    @cached_property
    def references(self) -> list[Reference]:
        return self.dialect.references()

    def table(self, name: str) -> Table | None:
        if self._tables.get(name) is None:
            self._tables[name] = self.dialect.describe(*split_table(name))
        return self._tables[name]

    def lock(self, name: str) -> None:
        """Wait for other runs that are creating or replacing the table.

        Otherwise PostgreSQL would keep the rows of both, and MariaDB would deadlock.
        """
        self.dialect.lock_name(zlib.crc32(split_table(name)[1].encode()))

    def create(self, name: str, columns: Mapping[str, Set[str]], key: Sequence[str]) -> None:
        quote, family = self.dialect.quote, self.dialect.family
        parts = [
            f"{quote(column)} {column_type(kinds, family, is_key=column in key)}"
            for column, kinds in columns.items()
        ]
        if key:
            parts.append(f"PRIMARY KEY ({', '.join(map(quote, key))})")
        self.dialect.create(quote(*split_table(name)), ", ".join(parts), list(columns))

    def commit(self) -> None:
        if self._is_open:
            self.dialect.connection.commit()
            self._is_open = False
            self.dialect.connection.close()

    def roll_back(self) -> None:
        if self._is_open:
            self._is_open = False
            # Ctrl-C may have left the driver in mid-statement. Hanging up rolls back in any state.
            self.dialect.connection.invalidate()
            self.dialect.connection.close()
            self.dialect.undo()
