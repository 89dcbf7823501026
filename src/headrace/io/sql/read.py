"""Stream a table, or the result of a query."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

from headrace import Extract
from headrace.extend import Reading, RejectsSink, source
from headrace.io.errors import DataError, refuse
from headrace.io.records.build import dicts
from headrace.io.records.columns import listed
from headrace.io.records.schema import Problems, Schema, reasons
from headrace.io.sql.column_types import plain, sqlite_value
from headrace.io.sql.database import Database, DatabaseUrl, Family, quote, split_table

if TYPE_CHECKING:
    from sqlalchemy import Connection, CursorResult, Executable

T = TypeVar("T")

_QUERY = re.compile(
    r"""\s*(\(|--|/\*|\#\s|(select|with|values|table|show|pragma|explain|call)[\s(*'"`])""",
    re.IGNORECASE,
)
# Taken for a table's name, such a statement would be shown in messages, with all that it holds.
_OTHER_STATEMENT = re.compile(
    r"\s*(insert\s+into|delete\s+from|update\s.*\sset|(create|alter|drop)\s+\w+)\s|.*;\s*select\s",
    re.IGNORECASE | re.DOTALL,
)
# A quoted text or name, a comment, a cast, a parameter (the one group), or any other colon.
_COLONS = re.compile(
    r"""'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?\*/|::|(?<![\w:])(:[^\W\d]\w*)|:""", re.DOTALL
)


@overload
def read_sql(
    url: DatabaseUrl,
    query_or_table: str | Executable,
    params: Mapping[str, object] | None = None,
    into: None = None,
) -> Extract[object, Iterator[dict[str, Any]]]: ...
@overload
def read_sql(
    url: DatabaseUrl,
    query_or_table: str | Executable,
    params: Mapping[str, object] | None = None,
    *,
    into: type[T],
    rejects: RejectsSink | None = None,
    max_rejects: float | None = None,
) -> Extract[object, Iterator[T]]: ...
@overload
def read_sql(
    url: DatabaseUrl,
    query_or_table: str | Executable,
    params: Mapping[str, object] | None,
    into: type[T],
    *,
    rejects: RejectsSink | None = None,
    max_rejects: float | None = None,
) -> Extract[object, Iterator[T]]: ...
def read_sql(
    url: DatabaseUrl,
    query_or_table: str | Executable,
    params: Mapping[str, object] | None = None,
    into: type | None = None,
    *,
    rejects: RejectsSink | None = None,
    max_rejects: float | None = None,
) -> Extract[object, Iterator[Any]]:
    """Stream the rows of a table or a query as dicts, or as the record class `into`.

    >>> from headrace.io import write_sql
    >>> _ = write_sql("sqlite:///shop.db", "stock").run([{"item": "Tea", "on_hand": 12}])
    >>> low = read_sql("sqlite:///shop.db", "SELECT * FROM stock WHERE on_hand < :n", {"n": 20})
    >>> (low >> list).run()
    [{'item': 'Tea', 'on_hand': 12}]

    `params` are bound to the query's `:names`; a list or a tuple serves `IN :names`.
    """
    database = Database(url)
    place = str(database)  # a query may hold secrets, so it is never shown
    if isinstance(query_or_table, str):
        query_or_table = query_or_table.removeprefix("\ufeff")  # as read from a .sql file
    if _is_table(query_or_table):
        if _OTHER_STATEMENT.match(str(query_or_table)):
            raise ValueError("read_sql takes a table's name or one query, such as a SELECT")
        if params:
            raise TypeError(f"params need a query, but {query_or_table!r} is a table's name")
        place += f", table {query_or_table}"
    if params is not None and not isinstance(params, Mapping):
        raise TypeError("params must be a mapping: write :name in the query, and {'name': value}")
    schema = None if into is None else Schema(into)
    return source(
        partial(_read, database, query_or_table, dict(params or {}), schema, place),
        name="read_sql",
        place=place,
        rejects=rejects,
        max_rejects=max_rejects,
    )


def _is_table(query: object) -> bool:
    return isinstance(query, str) and not _QUERY.match(query)


def _read(
    database: Database,
    query: Any,
    params: dict[str, object],
    schema: Schema | None,
    place: str,
    reading: Reading,
) -> Generator[Any, None, None]:
    with database.connect(to_write=False) as connection, database.errors(place):
        declared = {}
        if database.family == "sqlite":
            connection.exec_driver_sql("PRAGMA query_only = ON")
            if _is_table(query) and schema is None:
                declared = _declared_types(connection, split_table(query)[1])
        params = {name: _as_stored(value, database.family) for name, value in params.items()}
        with _execute(connection, query, params) as result:
            names = list(result.keys())
            if twice := [name for name, count in Counter(names).items() if count > 1]:
                raise DataError(place, f"more than one column is named {listed(twice)}; use AS")
            rows = enumerate(result.yield_per(1000), 1)
            if schema is not None:
                yield from _records(schema, names, rows, place, reading)
                return
            for row in dicts(names, rows):
                for name, restore in declared.items():
                    if row[name] is not None:
                        with suppress(ValueError, ArithmeticError, LookupError, TypeError):
                            row[name] = restore(row[name])  # any column can hold anything
                yield row


def _execute(connection: Connection, query: Any, params: dict[str, object]) -> CursorResult[Any]:
    from sqlalchemy import bindparam, text

    # PostgreSQL streams through a cursor, which SHOW and the like cannot open.
    is_command = isinstance(query, str) and re.match(r"\s*(show|explain|call)\s", query, re.I)
    connection.execution_options(stream_results=not is_command)
    if _is_table(query):
        return connection.exec_driver_sql(f"SELECT * FROM {quote(connection, *split_table(query))}")
    if not isinstance(query, str):
        return connection.execute(query, params)
    # SQLAlchemy would see a parameter in ' :x', and none in :day::date.
    query = _COLONS.sub(lambda found: found[1] or found[0].replace(":", r"\:"), query)
    lists = [name for name, value in params.items() if isinstance(value, list | tuple)]
    listed_in = [name for name in lists if re.search(rf"\bin\s+:{re.escape(name)}\b", query, re.I)]
    statement = text(query).bindparams(*(bindparam(name, expanding=True) for name in listed_in))
    return connection.execute(statement, params)


def _records(
    schema: Schema,
    names: list[str],
    rows: Iterator[tuple[int, Sequence[Any]]],
    place: str,
    reading: Reading,
) -> Iterator[Any]:
    try:
        positions = schema.match(names)
    except Problems as error:
        raise DataError(place, *error.args) from None
    for number, cells in rows:
        try:
            record = schema.make(*schema.values(names, positions, cells))
        except ValueError as error:
            item = dict(zip(names, cells, strict=True))
            refuse(reading, item, f"{place}, row {number}", *reasons(error))
        else:
            yield record


def _as_stored(value: Any, family: Family) -> object:
    """A parameter in the form in which `write_sql` stores it."""
    if isinstance(value, list | tuple):
        return [_as_stored(item, family) for item in value]
    if family == "sqlite":
        return sqlite_value(plain(value))
    return value.value if isinstance(value, Enum) else value


# SQLite keeps only numbers, text and bytes, but a column's declared type says what they mean.
_RESTORE: dict[str, Callable[[Any], object]] = {
    "BOOLEAN": {0: False, 1: True}.__getitem__,
    "DATE": date.fromisoformat,
    "DATETIME": datetime.fromisoformat,
    "TIMESTAMP": datetime.fromisoformat,
    "DECIMAL": lambda value: Decimal(str(value)),
    "DECIMAL_TEXT": Decimal,
}


def _declared_types(connection: Connection, table: str) -> dict[str, Callable[[Any], object]]:
    columns = connection.exec_driver_sql("SELECT name, type FROM pragma_table_info(?)", (table,))
    kinds = {name: kind.partition("(")[0].strip().upper() for name, kind in columns}
    return {name: _RESTORE[kind] for name, kind in kinds.items() if kind in _RESTORE}
