"""The one transaction that all sinks on a database share."""

from __future__ import annotations

import zlib
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from headrace.io.records.schema import spelling
from headrace.io.sql.database import Database, split_table
from headrace.io.sql.dialects import DIALECTS
from headrace.io.sql.dialects.base import Refusal
from headrace.io.sql.tables import Reference, SqlTable, TableId
from headrace.io.sql.write.new_columns import NewColumn, column_type, merged

# For each table of a commit scope, the transactions that write it, and whether each needs it alone.
Claims: TypeAlias = dict[tuple[str, TableId], dict["Transaction", bool]]


class Transaction:
    def __init__(self, database: Database, claims: Claims) -> None:
        self._claims = claims
        self.dialect = DIALECTS[database.family](database, database.connect(to_write=True))
        self.modes: dict[TableId, str] = {}  # of the tables that have been written
        self._tables: dict[str, SqlTable | None] = {}
        self._is_open = True

    @staticmethod
    def key(database: Database) -> Hashable:
        """Equal for the outputs that one commit publishes."""
        return Transaction, database.identity()

    @staticmethod
    def of(database: Database, shared: dict[Any, Any]) -> Transaction:
        """The one for this database in a publication. Whoever gets it must commit or roll back."""
        if (key := Transaction.key(database)) not in shared:
            transaction = Transaction(database, shared.setdefault(Transaction, {}))
            try:
                transaction.dialect.begin()
            except BaseException:
                transaction.roll_back()
                raise
            shared[key] = transaction
        found: Transaction = shared[key]
        return found

    @cached_property
    def references(self) -> list[Reference]:
        return self.dialect.references()

    def table(self, name: str) -> SqlTable | None:
        if self._tables.get(name) is None:
            self._tables[name] = self.dialect.describe(*split_table(name))
        return self._tables[name]

    def forget_tables(self) -> None:
        self._tables.clear()

    def claim(self, name: str, *, is_exclusive: bool) -> None:
        """To create, replace or alter a table, wait for other runs that are doing so.

        Otherwise PostgreSQL would keep the rows of both, and MariaDB would deadlock.
        """
        server, usual_schema = self._home
        schema, own_name = split_table(name)
        place = table.id if (table := self.table(name)) else (schema or usual_schema, own_name)
        writers = self._claims.setdefault((server, place), {})
        is_new = not writers.get(self)
        writers[self] = is_exclusive or writers.get(self, False)
        if len(writers) > 1 and any(writers.values()):  # one would wait for the other for ever
            raise Refusal("two sinks write this table through different URLs; give both the same")
        if is_exclusive:
            self.dialect.lock_name(zlib.crc32(".".join(place).encode()))
            if is_new:  # the run that we waited for may have altered it
                self._tables.pop(name, None)

    @cached_property
    def _home(self) -> tuple[str, str]:
        return self.dialect.home()

    def create(self, name: str, columns: Mapping[str, NewColumn], key: Sequence[str]) -> None:
        quote, family = self.dialect.quote, self.dialect.family
        columns = merged(columns)
        names = {spelling(column): column for column in columns}
        key = [names.get(spelling(column), column) for column in key]
        parts = [
            f"{quote(column)} {column_type(known, family, is_key=column in key)}"
            for column, known in columns.items()
        ]
        if key:
            parts.append(f"PRIMARY KEY ({', '.join(map(quote, key))})")
        self.dialect.create(quote(*split_table(name)), ", ".join(parts), list(columns))

    def commit(self) -> None:
        if self._is_open:
            for sequence in list(self.dialect.highest):
                self.dialect.follow(sequence, may_fail=False)
            self.dialect.connection.commit()
            self._is_open = False
            self.dialect.connection.close()
            self.dialect.undo(has_committed=True)

    def roll_back(self) -> None:
        if self._is_open:
            self._is_open = False
            # Ctrl-C may have left the driver in mid-statement. Hanging up rolls back in any state.
            self.dialect.connection.invalidate()
            self.dialect.connection.close()
            self.dialect.undo(has_committed=False)
