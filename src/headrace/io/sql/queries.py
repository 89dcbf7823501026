"""Run a query so that its rows come exactly, one at a time, for as long as the reader takes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from headrace.io.records.values import Parse
from headrace.io.sql.database import Family, quote, split_table
from headrace.io.sql.dialects.postgresql import EXACT_OUTPUT
from headrace.io.sql.drivers import mysql, psycopg, psycopg2
from headrace.io.sql.parameters import bound
from headrace.io.sql.parsing import is_too_fine

if TYPE_CHECKING:
    from sqlalchemy import Connection, CursorResult

_QUERY = re.compile(
    r"""\s*(\(|--|/\*|\#\s|(select|with|values|table|show|pragma|explain|call)[\s(*'"`])""",
    re.IGNORECASE,
)
# Taken for a table's name, such a statement would be shown in messages, with all that it holds.
OTHER_STATEMENT = re.compile(
    r"\s*(insert\s+into|delete\s+from|update\s.*\sset|(create|alter|drop)\s+\w+)\s|.*;\s*select\s",
    re.IGNORECASE | re.DOTALL,
)


def is_table(query: object) -> bool:
    return isinstance(query, str) and not _QUERY.match(query)


def declared_types(connection: Connection, table: str) -> dict[str, Parse]:
    """What restores the values of a SQLite table's columns."""
    query = "SELECT name, type FROM pragma_table_info(?)"
    columns = connection.exec_driver_sql(query, split_table(table)[1:])
    kinds = {name: kind.partition("(")[0].strip().upper() for name, kind in columns}
    return {name: _RESTORE[kind] for name, kind in kinds.items() if kind in _RESTORE}


def _whole_datetime(text: str) -> object:
    return text if is_too_fine(text) else datetime.fromisoformat(text)


# SQLite keeps only numbers, text and bytes, but a column's declared type says what they mean.
_RESTORE: dict[str, Parse] = {
    "BOOLEAN": {0: False, 1: True}.__getitem__,
    "DATE": date.fromisoformat,
    "DATETIME": _whole_datetime,
    "TIMESTAMP": _whole_datetime,
    "DECIMAL": lambda value: Decimal(str(value)),
    "DECIMAL_TEXT": Decimal,
}


@contextmanager
def streaming(
    connection: Connection, family: Family, query: Any, params: dict[str, object]
) -> Iterator[tuple[CursorResult[Any], dict[str, Parse]]]:
    """The result, and what restores the values of some of its columns."""
    restorers: dict[str, Parse] = {}
    driver: Any = connection.connection.driver_connection
    if family == "sqlite":
        connection.exec_driver_sql("PRAGMA query_only = ON")
    elif family == "postgresql":
        connection.exec_driver_sql(EXACT_OUTPUT)
        if connection.dialect.driver == "psycopg":
            psycopg.adapt(driver)
        elif connection.dialect.driver == "psycopg2":
            psycopg2.adapt(driver)
    elif family == "mysql":
        mysql.adapt(connection, restorers)
    # PostgreSQL streams through a cursor, which SHOW and the like cannot open.
    is_command = isinstance(query, str) and re.match(r"\s*(show|explain|call)\s", query, re.I)
    connection.execution_options(stream_results=not is_command)
    if connection.dialect.driver != "psycopg2":  # where each row would be a round trip
        connection.execution_options(max_row_buffer=1)
    with _execute(connection, family, query, params) as result:
        if connection.dialect.driver == "psycopg2":
            restorers |= psycopg2.restorers(result.cursor)
        try:
            yield result, restorers
        finally:
            # PyMySQL would read all the rows that are left before it let go.
            if getattr(unread := getattr(driver, "_result", None), "unbuffered_active", False):
                unread.unbuffered_active = unread.has_next = False  # type: ignore[union-attr]
                result.close()
                connection.invalidate()


def _execute(
    connection: Connection, family: Family, query: Any, params: dict[str, object]
) -> CursorResult[Any]:
    if is_table(query):
        return connection.exec_driver_sql(f"SELECT * FROM {quote(connection, *split_table(query))}")
    return connection.execute(*bound(query, params, family))
