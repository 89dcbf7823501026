"""A digest of a whole row that is the same in every process. It is part of the stored format.

The order of a row's fields, its class, and fields that are None make no difference. So a source
may reorder its keys or gain an empty column, and no row seems new.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from hashlib import blake2s
from itertools import repeat
from json.encoder import encode_basestring_ascii as quoted
from operator import getitem, itemgetter
from types import NoneType
from typing import Any

from headrace.extend import Block
from headrace.io.records.render import as_mapping, as_text, field_names, from_numpy, is_missing

_KEPT = slice(32)  # of the hex digits


def digest(row: object) -> str:
    return blake2s(_text(row).encode()).hexdigest()[_KEPT]


def digests(block: Block) -> Iterator[str]:
    """The `digest` of each row as it is now. The work is put off where no value can change."""
    by_name = dict(zip(block.names, block.columns, strict=True))
    pieces = [piece for label, name in _labels(*by_name) for piece in _pieces(label, by_name[name])]
    texts = map("".join, zip(repeat("{"), *pieces, repeat("}"), strict=False))
    return map(itemgetter(_KEPT), map(blake2s.hexdigest, map(blake2s, map(str.encode, texts))))


def _pieces(label: str, values: Collection[Any]) -> list[Iterable[str]]:
    """Columns of text that, side by side, give a column's members."""
    kinds = set(map(type, values))
    has_gaps = NoneType in kinds
    kinds.discard(NoneType)
    text = _PLAIN.get(next(iter(kinds)), _text) if len(kinds) == 1 else _text
    if kinds == {int} or kinds == {float}:
        text = repr  # the same, with less to call
    if not has_gaps and text is not _text:
        return [repeat(label), map(text, values)]
    members = ("" if each is None else label + text(each) for each in values)
    return [members if kinds <= _PLAIN.keys() else list(members)]


def _text(value: Any) -> str:
    kind: type = type(value)
    return (_PLAIN.get(kind) or _text_for(kind))(value)


@lru_cache(maxsize=256)
def _text_for(kind: type) -> Callable[[Any], str]:
    if issubclass(kind, Enum):
        return lambda member: _text(member.value)
    if issubclass(kind, Mapping):
        return lambda fields: _record(_labels(*fields), fields, getitem)
    if (names := field_names(kind)) is not None:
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
    if (fields := as_mapping(value)) is not None:
        return _text(fields)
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
