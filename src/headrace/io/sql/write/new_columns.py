"""The kinds of value that a database takes, and the column type that loses nothing of each."""

import math
from collections.abc import Iterable, Mapping, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple, get_args, get_origin
from uuid import UUID

from headrace.io.records.render import (
    JsonNull,
    JsonString,
    SpelledFloat,
    as_mapping,
    as_text,
    from_numpy,
    is_missing,
    is_nested,
)
from headrace.io.records.schema import spelling
from headrace.io.sql.database import Family
from headrace.io.sql.exact_values import SpelledDatetime, SpelledInterval, Verbatim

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
    JsonString: "json string",
    JsonNull: "json null",
    SpelledFloat: "float",
    SpelledInterval: "interval",
    SpelledDatetime: "datetime",
}
PLAIN = {*_KINDS, type(None)} - {list, dict}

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


class SourceType(NamedTuple):
    """What `read_sql` knows of a column, as one of a block's `types`."""

    family: Family
    kind: str | None
    sql: str | None = None  # a definition that any database of that family takes


class NewColumn(NamedTuple):
    """What is known of a column of the rows. With no `kinds`, that is only its name."""

    kinds: Set[str]
    source: SourceType | None = None


def merged(columns: Mapping[str, NewColumn]) -> dict[str, NewColumn]:
    """One column for all the spellings of a name, under the first of them."""
    names: dict[str, str] = {}
    found: dict[str, NewColumn] = {}
    for name, column in columns.items():
        first = names.setdefault(spelling(name), name)
        kinds, source = found.get(first, column)
        found[first] = NewColumn(kinds | column.kinds, source if source == column.source else None)
    return found


def column_type(column: NewColumn, family: Family, *, is_key: bool) -> str:
    """The type for a new column. Values of kinds that do not mix are kept as text."""
    kinds, source = column
    can_be_key = source and source.kind not in (None, "json", "bytes")
    if source and source.sql and source.family == family and (can_be_key or not is_key):
        return source.sql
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


def plain(value: Any) -> object:
    """The value as one of the types in `PLAIN`, or as a new list or dict of such values."""
    if type(value) in PLAIN:
        return value
    if isinstance(value, Enum):
        return plain(value.value)
    if is_missing(value):
        return None
    if (fields := as_mapping(value)) is not None:
        if len(members := {as_text(key): plain(item) for key, item in fields.items()}) < len(
            fields
        ):
            raise ValueError("has two keys that are the same as text")
        return members
    if is_nested(value):
        return list(map(plain, value))
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):  # pandas' times
        return as_text(value)
    if isinstance(value, datetime):
        return datetime.combine(value.date(), value.timetz())
    if isinstance(value, timedelta):
        return timedelta(value.days, value.seconds, value.microseconds)
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return plain(from_numpy(value))
    bases: tuple[type, ...] = (int, float, Decimal, bytes)
    for kind in bases:
        if isinstance(value, kind):
            return kind(value)
    return as_text(value)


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


def kind_of_hint(hint: Any) -> set[str]:
    """What a field's type tells, for a column that has no value to go by."""
    if isinstance(hint, type) and issubclass(hint, Enum):
        options: Iterable[object] = [member.value for member in hint]
    elif str(get_origin(hint)).endswith("Literal"):
        options = get_args(hint)
    elif get_origin(hint) in (list, dict, tuple):
        return {"json"}
    else:
        return {_KINDS.get(hint, "text")}
    return {_KINDS.get(type(option), "text") for option in options if option is not None}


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
