"""The types of the columns that are read, for a sink that creates a table or a file."""

from __future__ import annotations

import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType
from typing import TYPE_CHECKING, Any
from uuid import UUID

from headrace.io.records.types import ColumnType
from headrace.io.sql.database import Family, split_table

if TYPE_CHECKING:
    from sqlalchemy import Connection

_FIRST_OWN_TYPE = 10_000
_ZONED, _LONG = ColumnType(datetime, zone="UTC"), ColumnType(Decimal, digits=20)
# What a column holds, by the numbers or the names that its database gives such types.
_TYPES: dict[Family, list[tuple[Any, ...]]] = {
    "postgresql": [
        (bool, 16),
        (bytes, 17),
        (int, 20, 21, 23),
        (str, 25, 1042, 1043),
        (float, 700, 701),
        (Decimal, 1700),
        (date, 1082),
        (time, 1083),
        (datetime, 1114),
        (_ZONED, 1184),
        (timedelta, 1186),
        (UUID, 2950),
        (object, 114, 3802),
    ],
    "mysql": [
        (int, 1, 2, 3, 8, 9, 13),
        (float, 4, 5),
        (Decimal, 0, 246),
        (date, 10),
        (datetime, 7, 12),
        (timedelta, 11),
    ],
    "sqlite": [
        (bool, "BOOLEAN"),
        (bytes, "BLOB"),
        (int, "INT", "INTEGER", "SMALLINT", "BIGINT"),
        (str, "TEXT", "VARCHAR", "CHAR"),
        (float, "REAL", "FLOAT", "DOUBLE", "DOUBLE PRECISION"),
        (Decimal, "DECIMAL", "NUMERIC"),
        (_LONG, "DECIMAL_TEXT"),
        (date, "DATE"),
        (datetime, "DATETIME", "TIMESTAMP"),
    ],
}
# MariaDB's text needs its character set, and a TIMESTAMP may bring a default with it.
_SELF_CONTAINED = re.compile(r"\w*int|decimal|float|double|date|datetime|time|year|bit|\w*blob")


def source_type(family: Family, code: object, definition: object) -> ColumnType:
    """`definition` is what `Dialect.defined_type` takes, if any database of the family has it."""
    of = next((of for of, *codes in _TYPES.get(family, ()) if code in codes), NoneType)
    found = of if isinstance(of, ColumnType) else ColumnType(of)
    return found._replace(definition=(family, definition) if definition else None)


def sqlite_types(connection: Connection, table: str) -> dict[str, str]:
    """The name of each column's type. It binds no value, so it is no more than a hint."""
    query = "SELECT name, type FROM pragma_table_info(?)"
    columns = connection.exec_driver_sql(query, split_table(table)[1:])
    return {name: kind.partition("(")[0].strip().upper() for name, kind in columns}


def mariadb_definitions(connection: Connection, table: str) -> dict[str, object]:
    columns = connection.exec_driver_sql(
        "SELECT column_name, data_type, column_type, numeric_precision, "
        "COALESCE(numeric_scale, datetime_precision) FROM information_schema.columns "
        "WHERE table_schema = COALESCE(%s, DATABASE()) AND table_name = %s",
        split_table(table),
    )
    return {name: tuple(rest) for name, *rest in columns if _SELF_CONTAINED.fullmatch(rest[0])}


def postgresql_definitions(cursor: Any) -> dict[str, object]:
    """For a cursor that is open. Another database may lack a type that is not built in."""
    columns = cursor.description
    if described := getattr(cursor, "pgresult", None):
        modifiers = list(map(described.fmod, range(len(columns))))
    else:  # psycopg2 tells only a number's digits, with 65535 for any
        modifiers = [
            (c.precision << 16 | c.scale) + 4 if c[1] == 1700 and c.precision < 65535 else -1
            for c in columns
        ]
    pairs = zip(columns, modifiers, strict=True)
    return {c[0]: (c[1], modifier) for c, modifier in pairs if c[1] < _FIRST_OWN_TYPE}
