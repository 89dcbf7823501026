"""The one transaction that all sinks on a database share."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from typing import Any

from headrace.io.sql.column_types import column_type
from headrace.io.sql.database import Database, quote, split_table


class Transaction:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.connection = database.connect(to_write=True)
        self._outside: list[str] = []  # tables that a rollback would not remove

    def begin(self) -> None:
        if self.database.family == "sqlite":
            # EXCLUSIVE, so that a reader cannot make the commit fail after files were published.
            self.connection.exec_driver_sql("BEGIN EXCLUSIVE")
        elif self.database.family == "mysql":  # which would otherwise cut a value to fit
            self.run("SET SESSION sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES')")

    def run(self, statement: str, parameters: Any = ()) -> Any:
        return self.connection.exec_driver_sql(statement, parameters)

    def name(self, table: str) -> str:
        return quote(self.connection, *split_table(table))

    def has_table(self, table: str) -> bool:
        from sqlalchemy import inspect

        schema, name = split_table(table)
        return inspect(self.connection).has_table(name, schema)

    def lock(self, table: str) -> None:
        """Wait for other runs that are creating or replacing the table.

        Otherwise PostgreSQL would keep the rows of both, and MariaDB would deadlock.
        """
        number = zlib.crc32(split_table(table)[1].encode())
        if self.database.family == "postgresql":
            self.run(f"SELECT pg_advisory_xact_lock({number})")
        elif self.database.family == "mysql":
            self.run(f"SELECT GET_LOCK(MD5(CONCAT_WS('.', DATABASE(), {number})), 86400)")

    def create(self, table: str, columns: Mapping[str, Set[str]], key: Sequence[str]) -> None:
        family = self.database.family
        parts = [
            f"{quote(self.connection, name)} {column_type(kinds, family, is_key=name in key)}"
            for name, kinds in columns.items()
        ]
        if key:
            parts.append(f"PRIMARY KEY ({', '.join(quote(self.connection, k) for k in key)})")
        statement = f"CREATE TABLE IF NOT EXISTS {self.name(table)} ({', '.join(parts)})"
        if family != "mysql":
            self.run(statement)
            return
        # There CREATE commits all before it, so it gets a connection of its own. The collation
        # keeps "a", "A" and "a " apart as keys.
        is_mariadb = getattr(self.connection.dialect, "is_mariadb", False)
        collation = "utf8mb4_nopad_bin" if is_mariadb else "utf8mb4_0900_bin"
        with self.database.connect(to_write=True) as other:
            other.exec_driver_sql(f"{statement} ENGINE=InnoDB COLLATE={collation}", ())
        self._outside.append(self.name(table))

    def commit(self) -> None:
        if not self.connection.closed:
            self.connection.commit()
            self._outside.clear()
            self.connection.close()

    def roll_back(self) -> None:
        from sqlalchemy.exc import SQLAlchemyError

        # Ctrl-C may have left the driver in mid-statement. Hanging up rolls back in any state.
        if not self.connection.closed:
            self.connection.invalidate()
            self.connection.close()
        while self._outside:
            table = self._outside.pop()
            with suppress(OSError, SQLAlchemyError), self.database.connect(to_write=True) as other:
                other.exec_driver_sql(f"LOCK TABLES {table} WRITE", ())
                # Another run may have found the table and filled it in the meantime.
                if not other.exec_driver_sql(f"SELECT 1 FROM {table} LIMIT 1", ()).first():
                    other.exec_driver_sql(f"DROP TABLE {table}", ())
