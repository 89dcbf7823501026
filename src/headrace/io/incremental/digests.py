"""A digest of a key or a row that is the same in every process. It is part of the stored format.

The order of a record's fields, its class, and fields that are None make no difference.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping, Set
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from hashlib import sha256
from json.encoder import encode_basestring_ascii as quoted
from operator import getitem
from typing import Any

from headrace.io.records.render import as_text, field_names, from_numpy, is_missing


class NoDigest(ValueError):
    """A value has no text that another process would give it too."""


def digest(value: object) -> str:
    try:
        return sha256(_text(value).encode()).hexdigest()[:32]
    except ValueError as error:
        raise NoDigest(str(error)) from None


def _model_fields(row: Any) -> Mapping[Any, Any]:
    """The fields of a pydantic model that are compared."""
    kind = type(row)
    # Not pydantic's dump, which leaves out some fields and adds computed ones. What a
    # default_factory gave, such as the time of loading, is not from the source.
    made = {name for name, field in kind.model_fields.items() if field.default_factory}
    made -= row.model_fields_set
    values = vars(row) | (row.model_extra or {})
    return {
        name: values[name]
        for name in (*kind.model_fields, *(row.model_extra or ()))
        if name in values and name not in made
    }


@lru_cache(maxsize=256)
def _compared_names(kind: type) -> tuple[str, ...] | None:
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind) if field.compare)
    if hasattr(kind, "__attrs_attrs__"):
        return tuple(field.name for field in kind.__attrs_attrs__ if field.eq)
    return field_names(kind)


def _text(value: Any) -> str:
    kind: type = type(value)
    return (_PLAIN.get(kind) or _text_for(kind))(value)


@lru_cache(maxsize=256)
def _text_for(kind: Any) -> Callable[[Any], str]:
    if issubclass(kind, Enum):
        return lambda member: _text(member.value)
    if issubclass(kind, Mapping):
        return lambda fields: _record(_labels(*fields), fields, getitem)
    if (names := _compared_names(kind)) is not None:
        labels = _labels(*names)
        return lambda record: _record(labels, record, getattr)
    return _other


def _record(labels: list[tuple[str, Any]], record: object, get: Callable[..., Any]) -> str:
    members = [
        label + _PLAIN.get(type(value), _text)(value)
        for label, name in labels
        if (value := get(record, name)) is not None
    ]
    return f"{{{''.join(members)}}}"


def _other(value: Any) -> str:
    if value is None or is_missing(value):
        return "null"
    for kind, text in _PLAIN.items():
        if isinstance(value, kind):
            return text(value)
    if isinstance(value, list | tuple | Set):
        items = map(_text, value)
        return f"[{','.join(sorted(items) if isinstance(value, Set) else items)}]"
    if isinstance(value, bytearray | memoryview):
        return _text(bytes(value))
    if hasattr(type(value), "model_dump"):
        return _text(_model_fields(value))
    if hasattr(value, "get_secret_value"):  # pydantic's, whose str is a row of stars
        return _text(value.get_secret_value())
    if hasattr(value, "tolist"):
        return _text(from_numpy(value))
    return _text(os.fspath(value) if isinstance(value, os.PathLike) else as_text(value))


@lru_cache(maxsize=256, typed=True)
def _labels(*keys: object) -> list[tuple[str, Any]]:
    return sorted(((f";{_text(key)}:", key) for key in keys), key=lambda pair: pair[0])


def _moment(value: datetime) -> str:
    """In UTC, since a connection's time zone may change."""
    return (value if value.utcoffset() is None else value.astimezone(UTC)).isoformat()


# A subclass comes before its base.
_PLAIN: dict[type, Callable[[Any], str]] = {
    str: quoted,
    bool: ("false", "true").__getitem__,
    int: int.__repr__,
    float: float.__repr__,
    Decimal: Decimal.__str__,
    datetime: _moment,
    date: date.isoformat,
    time: time.isoformat,
    timedelta: lambda value: f"{value // timedelta(microseconds=1)}us",
    bytes: lambda value: f"x{value.hex()}",
}
