"""The types of the columns that are read, which blocks carry to a sink that creates a table."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from headrace.io.sql.database import Family, split_table
from headrace.io.sql.write.new_columns import SourceType

if TYPE_CHECKING:
    from sqlalchemy import Connection

# The kind of value for each type, by the number or the name that its database gives it.
_KINDS: dict[Family, dict[str, tuple[object, ...]]] = {
    "postgresql": {
        "bool": (16,),
        "bytes": (17,),
        "int": (20, 21, 23),
        "text": (25, 1042, 1043),
        "float": (700, 701),
        "decimal": (1700,),
        "date": (1082,),
        "time": (1083,),
        "datetime": (1114,),
        "zoned": (1184,),
        "interval": (1186,),
        "uuid": (2950,),
        "json": (114, 3802),
    },
    "mysql": {
        "int": (1, 2, 3, 8, 9, 13),
        "float": (4, 5),
        "decimal": (0, 246),
        "date": (10,),
        "datetime": (7, 12),
        "interval": (11,),
    },
    "sqlite": {
        "bool": ("BOOLEAN",),
        "bytes": ("BLOB",),
        "int": ("INT", "INTEGER", "SMALLINT", "BIGINT"),
        "text": ("TEXT", "VARCHAR", "CHAR"),
        "float": ("REAL", "FLOAT", "DOUBLE", "DOUBLE PRECISION"),
        "decimal": ("DECIMAL", "NUMERIC"),
        "long": ("DECIMAL_TEXT",),
        "date": ("DATE",),
        "datetime": ("DATETIME", "TIMESTAMP"),
    },
}
# Another database may lack a type that is not built in.
_BUILT_IN = """
SELECT CASE WHEN id < 10000 AND typtype <> 'p' THEN format_type(id, modifier) END
FROM unnest(%s::oid[], %s::int[]) WITH ORDINALITY AS given(id, modifier, place)
LEFT JOIN pg_type t ON t.oid = id ORDER BY place
"""
# MariaDB's text needs its character set, and a TIMESTAMP may bring a default with it.
_SELF_CONTAINED = re.compile(r"\w*int|decimal|float|double|date|datetime|time|year|bit|\w*blob")


def source_type(family: Family, code: object, sql: str | None = None) -> SourceType:
    kind = next((kind for kind, codes in _KINDS.get(family, {}).items() if code in codes), None)
    return SourceType(family, kind, sql)


def sqlite_types(connection: Connection, table: str) -> dict[str, str]:
    """The name of each column's type. It binds no value, so it is no more than a hint."""
    query = "SELECT name, type FROM pragma_table_info(?)"
    columns = connection.exec_driver_sql(query, split_table(table)[1:])
    return {name: kind.partition("(")[0].strip().upper() for name, kind in columns}


def mariadb_definitions(connection: Connection, table: str) -> dict[str, str]:
    columns = connection.exec_driver_sql(
        "SELECT column_name, data_type, column_type FROM information_schema.columns "
        "WHERE table_schema = COALESCE(%s, DATABASE()) AND table_name = %s",
        split_table(table),
    )
    return {name: sql for name, base, sql in columns if _SELF_CONTAINED.fullmatch(base)}


def postgresql_definitions(connection: Connection, cursor: Any) -> dict[str, str]:
    """For a cursor that is open, and not in the middle of a fetch."""
    columns = cursor.description
    if described := getattr(cursor, "pgresult", None):
        modifiers = list(map(described.fmod, range(len(columns))))
    else:  # psycopg2 tells only a number's digits, with 65535 for any
        modifiers = [
            (c.precision << 16 | c.scale) + 4 if c[1] == 1700 and c.precision < 65535 else -1
            for c in columns
        ]
    oids = [column[1] for column in columns]
    options = {"stream_results": False}
    found = connection.exec_driver_sql(_BUILT_IN, (oids, modifiers), execution_options=options)
    return {column[0]: sql for column, (sql,) in zip(columns, found, strict=True) if sql}
