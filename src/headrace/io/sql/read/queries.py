"""Run a query so that its rows come exactly, a few at a time, for as long as the reader takes."""

from __future__ import annotations

import re
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import date, datetime
from decimal import Decimal
from operator import length_hint
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace.io.batching import weight_inside
from headrace.io.records.exact import SpelledDatetime, Verbatim
from headrace.io.records.types import ColumnType
from headrace.io.records.values import Parse, is_too_fine
from headrace.io.sql.database import Family, quote, split_table
from headrace.io.sql.dialects.postgresql import EXACT_OUTPUT
from headrace.io.sql.read import mysql, psycopg, psycopg2, source_types
from headrace.io.sql.read.parameters import bound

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


_MOST_ROWS, _MOST_CHARACTERS = 500, 256 * 1024


class Answer(NamedTuple):
    names: list[str]
    types: list[ColumnType]
    parts: Iterator[Sequence[Collection[Any]]]  # the columns of some rows at a time


def is_table(query: object) -> bool:
    return isinstance(query, str) and not _QUERY.match(query)


def _whole_datetime(text: str) -> object:
    if text[10:17:3] == " ::" and len(text) == 19:
        return datetime.fromisoformat(text)
    if is_too_fine(text):
        return text
    is_usual = text[10:20:3] == " ::." and len(text) == 26 and text[20:].isdigit()
    moment = datetime.fromisoformat(text)
    if (is_usual and moment.microsecond) or moment.isoformat(" ") == text:
        return moment
    spelled = SpelledDatetime.fromisoformat(text)
    spelled.text = text
    return spelled


def _whole_date(text: str) -> object:
    is_other_text = isinstance(text, str) and not (len(text) == 10 and text[7] == "-")
    return Verbatim(text) if is_other_text else date.fromisoformat(text)


# SQLite keeps only numbers, text and bytes, but a column's declared type says what they mean.
_RESTORE: dict[str, Parse] = {
    "BOOLEAN": {0: False, 1: True}.__getitem__,
    "DATE": _whole_date,
    "DATETIME": _whole_datetime,
    "TIMESTAMP": _whole_datetime,
    "DECIMAL": lambda value: Decimal(str(value)),
    "DECIMAL_TEXT": Decimal,
}


@contextmanager
def streaming(
    connection: Connection, family: Family, query: Any, params: dict[str, object], *, is_raw: bool
) -> Iterator[Answer]:
    """If `is_raw`, SQLite's values come as it holds them, whatever their columns declare."""
    restorers: dict[str, Parse] = {}
    codes: dict[str, object] = {}
    definitions: dict[str, object] = {}
    driver: Any = connection.connection.driver_connection
    driver_name = connection.dialect.driver
    # PostgreSQL streams through a cursor, which SHOW and the like cannot open.
    is_command = isinstance(query, str) and re.match(r"\s*(show|explain|call)\s", query, re.I)
    is_plain = isinstance(query, str) and not is_command  # so SQLAlchemy converts no value
    if family == "sqlite":
        connection.exec_driver_sql("PRAGMA query_only = ON")
        declared = source_types.sqlite_types(connection, query) if is_table(query) else {}
        codes |= declared
        restorers = {n: _RESTORE[t] for n, t in declared.items() if t in _RESTORE and not is_raw}
    elif family == "postgresql":
        connection.exec_driver_sql(EXACT_OUTPUT)
        if driver_name == "psycopg":
            psycopg.adapt(driver, is_direct=is_plain)
        elif driver_name == "psycopg2":
            psycopg2.adapt(driver)
    elif family == "mysql":
        definitions = source_types.mariadb_definitions(connection, query) if is_table(query) else {}
        mysql.adapt(connection, restorers, codes)
    connection.execution_options(stream_results=not is_command)
    if driver_name != "psycopg2":  # where each row would be a round trip
        connection.execution_options(max_row_buffer=1)
    with _execute(connection, family, query, params) as result:
        names, cursor = list(result.keys()), result.cursor
        if driver_name == "psycopg2":
            restorers |= psycopg2.restorers(cursor)
        if family == "postgresql" and names:
            codes |= {column[0]: column[1] for column in cursor.description}
            if is_plain and driver_name in ("psycopg", "psycopg2"):
                definitions = source_types.postgresql_definitions(cursor)
        types = [source_types.source_type(family, codes.get(n), definitions.get(n)) for n in names]
        is_direct = is_plain and driver_name == "psycopg"
        is_flat = family in ("sqlite", "mysql") and isinstance(query, str)
        parts = psycopg.columns(cursor) if is_direct else _gathered(result, is_flat=is_flat)
        try:
            with closing(parts):
                yield Answer(names, types, (_restored(names, part, restorers) for part in parts))
        finally:
            if psycopg.is_stuck(driver) if driver_name == "psycopg" else mysql.abandon(driver):
                result.close()
                connection.invalidate()  # Hanging up is the one way out of an answer half read.


def _gathered(
    rows: Iterable[Sequence[Any]], *, is_flat: bool
) -> Generator[Sequence[Collection[Any]], None, None]:
    """The parts begin small, so that a reader who wants few rows of a slow query gets them."""
    part: list[Sequence[Any]] = []
    most, size = 1, 0
    try:
        for row in rows:
            part.append(row)
            size += sum(map(length_hint, row)) if is_flat else weight_inside(tuple(row))
            if len(part) >= most or size >= _MOST_CHARACTERS:
                yield list(zip(*part, strict=True))
                part, most, size = [], min(most * 2, _MOST_ROWS), 0
    except Exception:
        if part:  # the rows that came before the error
            yield list(zip(*part, strict=True))
        raise
    if part:
        yield list(zip(*part, strict=True))


def _restored(
    names: list[str], columns: Sequence[Collection[Any]], restorers: dict[str, Parse]
) -> Sequence[Collection[Any]]:
    def restored(restore: Parse, value: object) -> object:
        try:
            return None if value is None else restore(value)
        except (ValueError, ArithmeticError, LookupError, TypeError):
            return value  # in SQLite it may be anything

    return [
        [restored(restorers[name], value) for value in column] if name in restorers else column
        for name, column in zip(names, columns, strict=True)
    ]


def _execute(
    connection: Connection, family: Family, query: Any, params: dict[str, object]
) -> CursorResult[Any]:
    if is_table(query):
        return connection.exec_driver_sql(f"SELECT * FROM {quote(connection, *split_table(query))}")
    return connection.execute(*bound(query, params, family))
