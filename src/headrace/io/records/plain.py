"""Any value as one of a few plain types, which are all that a sink has to know."""

from __future__ import annotations

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from types import NoneType
from typing import Any
from uuid import UUID

from headrace.io.records import exact
from headrace.io.records.render import as_mapping, as_text, from_numpy, is_missing, is_nested

_NUMBERS_AND_BYTES: tuple[type, ...] = int, float, Decimal, bytes
#: No value of these can change.
PLAIN: set[type] = {
    *_NUMBERS_AND_BYTES,
    *(NoneType, bool, str, date, datetime, time, timedelta, UUID),
    *(exact.JsonNull, exact.JsonString, exact.TooFine, exact.Verbatim),
    *(exact.SpelledDatetime, exact.SpelledFloat, exact.SpelledInterval),
}


def plain(value: Any) -> Any:
    """The value as one of the types in `PLAIN`, or as a new list or dict of such values."""
    if type(value) in PLAIN:
        return value
    if isinstance(value, Enum):
        return plain(value.value)
    if is_missing(value):
        return None
    if (fields := as_mapping(value)) is not None:
        return {_key(key): plain(item) for key, item in fields.items()}
    if is_nested(value):
        return list(map(plain, value))
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):
        return exact.TooFine(as_text(value))
    if isinstance(value, datetime):
        return datetime.combine(value.date(), value.timetz())
    if isinstance(value, timedelta):
        return timedelta(value.days, value.seconds, value.microseconds)
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return plain(from_numpy(value))
    for kind in _NUMBERS_AND_BYTES:
        if isinstance(value, kind):
            return kind(value)
    return as_text(value)


def _key(key: object) -> object:
    return as_text(key) if is_nested(key) else plain(key)
