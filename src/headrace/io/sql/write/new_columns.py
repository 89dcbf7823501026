"""The kinds of value that a database takes, and the column type that loses nothing of each."""

import math
from collections.abc import Mapping, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any, NamedTuple
from uuid import UUID

from headrace.io.records.exact import (
    JsonNull,
    JsonString,
    SpelledDatetime,
    SpelledFloat,
    SpelledInterval,
    TooFine,
    Verbatim,
)
from headrace.io.records.render import as_text
from headrace.io.records.schema import spelling
from headrace.io.records.types import ColumnType
from headrace.io.sql.database import Family

_KINDS: dict[object, str] = {
    str: "text",
    bool: "bool",
    int: "int",
    float: "float",
    Decimal: "decimal",
    bytes: "bytes",
    date: "date",
    datetime: "datetime",
    time: "time",
    timedelta: "interval",
    UUID: "uuid",
    list: "json",
    dict: "json",
    Verbatim: "text",
    TooFine: "text",
    JsonString: "json string",
    JsonNull: "json null",
    SpelledFloat: "float",
    SpelledInterval: "interval",
    SpelledDatetime: "datetime",
}

# "long" numbers have more digits than SQLite keeps, and "huge" ones more than MariaDB does.
_TYPES = {
    #            SQLite, PostgreSQL, MariaDB
    "text": ("TEXT", "TEXT", "LONGTEXT"),
    "bool": ("BOOLEAN", "BOOLEAN", "BOOLEAN"),
    "int": ("INTEGER", "BIGINT", "BIGINT"),
    "float": ("REAL", "DOUBLE PRECISION", "DOUBLE"),
    "decimal": ("DECIMAL", "NUMERIC", "DECIMAL(65, 30)"),
    "long": ("DECIMAL_TEXT", "NUMERIC", "DECIMAL(65, 30)"),
    "huge": ("DECIMAL_TEXT", "NUMERIC", "LONGTEXT"),
    "bytes": ("BLOB", "BYTEA", "LONGBLOB"),
    "date": ("DATE", "DATE", "DATE"),
    "datetime": ("DATETIME", "TIMESTAMP", "DATETIME(6)"),
    "zoned": ("DATETIME", "TIMESTAMPTZ", "VARCHAR(48)"),
    "time": ("TEXT", "TIME", "VARCHAR(32)"),
    "interval": ("TEXT", "INTERVAL", "VARCHAR(48)"),
    "uuid": ("TEXT", "UUID", "CHAR(36)"),
    "json": ("TEXT", "JSONB", "LONGTEXT"),
}


class NewColumn(NamedTuple):
    """What is known of a column of the rows. With no `kinds`, that is only its name."""

    kinds: Set[str]
    sql: str | None = None  # The type that it had in a source, if that suits its values.


def merged(columns: Mapping[str, NewColumn]) -> dict[str, NewColumn]:
    """One column for all the spellings of a name, under the first of them."""
    names: dict[str, str] = {}
    found: dict[str, NewColumn] = {}
    for name, column in columns.items():
        first = names.setdefault(spelling(name), name)
        kinds, sql = found.get(first, column)
        found[first] = NewColumn(kinds | column.kinds, sql if sql == column.sql else None)
    return found


def column_type(column: NewColumn, family: Family, *, is_key: bool) -> str:
    """The type for a new column. Values of kinds that do not mix are kept as text."""
    kinds, sql = column
    if sql and not (is_key and (not kinds or kinds & {"json", "json string", "bytes"})):
        return sql
    kinds = {"text" if k == "json string" else k for k in kinds} - {"not finite", "json null"}
    kind = next(iter(kinds)) if len(kinds) == 1 else "text"
    if kinds and kinds <= {"int", "wide", "float", "decimal", "long", "huge"}:
        kind = next(k for k in ("huge", "long", "decimal", "float", "int") if k in kinds)
        if "float" in kinds and (kind != "float" or "wide" in kinds):
            kind = "huge"
    name = _TYPES[kind][("sqlite", "postgresql", "mysql").index(family)]
    if is_key and family == "mysql":  # which cannot index a text of any length
        return {"LONGTEXT": "VARCHAR(255)", "LONGBLOB": "VARBINARY(255)"}.get(name, name)
    return name


def kinds_of(values: list[Any], types: Set[type]) -> set[str]:
    """The kinds among plain values of these `types`. A kind says more than a type does."""
    kinds = set()
    for kind in types - {type(None)}:
        if kind in (int, float, Decimal, datetime, SpelledDatetime, time):
            same = values if len(types) == 1 else [v for v in values if type(v) is kind]
            kinds |= _closer_look(kind, same)
        else:
            kinds.add(_KINDS[kind])
    return kinds


def _closer_look(kind: type, values: list[Any]) -> set[str]:
    if kind is float:
        return {"float"} if math.isfinite(sum(values)) else {"float", "not finite"}
    if issubclass(kind, datetime):
        return {"datetime" if value.utcoffset() is None else "zoned" for value in values}
    if kind is time:
        return {"time" if value.tzinfo is None else "text" for value in values}
    if kind is int:
        low, high = min(values), max(values)
        if low >= -(2**63) and high < 2**63:
            return {"int", "wide"} if max(-low, high) > 2**53 else {"int"}
        values = [Decimal(low), Decimal(high), Decimal(2**63)]
    return set(map(_size, values))


def _size(number: Decimal) -> str:
    if not number.is_finite() or number.adjusted() >= 35 or has_more_places(number, 30):
        return "huge"
    return "decimal" if abs(number) < 2**53 and survives_float(number) else "long"


def survives_float(number: Decimal) -> bool:
    return Decimal(repr(float(number))) == number


def has_more_places(number: Decimal, places: int) -> bool:
    _, digits, exponent = number.as_tuple()
    return isinstance(exponent, int) and exponent < -places and any(digits[exponent + places :])


def kinds_of_type(known: ColumnType) -> set[str]:
    """For a column that has no value to go by."""
    if known.of is NoneType:
        return set()
    kind = "zoned" if known.zone else "long" if known.digits > 15 else _KINDS.get(known.of, "json")
    return {kind}


def sqlite_value(value: Any) -> object:
    """A plain value as a number, text or bytes."""
    if isinstance(value, Decimal):
        if value.is_finite() and value.adjusted() < 18 and not has_more_places(value, 0):
            return int(value)
        return float(value) if value.is_finite() and survives_float(value) else as_text(value)
    if isinstance(value, datetime):
        if type(value) is SpelledDatetime and value.text:
            return Verbatim(value.text)
        return value.isoformat(" ")  # as SQLite's own functions write it
    if type(value) is Verbatim:
        return value
    return value if value is None or isinstance(value, int | float | bytes) else as_text(value)
