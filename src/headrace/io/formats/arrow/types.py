"""The Arrow type that holds every value of a column exactly.

Left to itself, `pyarrow.array` turns 2.5 into 2, and drops zones and times of day, in silence.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from itertools import chain, islice
from operator import attrgetter
from types import NoneType
from typing import Any
from uuid import UUID

import pyarrow as pa

from headrace.io.records import exact
from headrace.io.records.plain import plain
from headrace.io.records.types import ColumnType

_DEEPEST = 30  # Parquet takes up to three levels for each, and its readers stop at a hundred.
_SIMPLE = {
    NoneType: pa.null(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    date: pa.date32(),
    time: pa.time64("us"),
    timedelta: pa.duration("us"),
    UUID: pa.string(),
}
_TAKEN = {*_SIMPLE, Decimal, datetime, list, dict} - {UUID}
# The class of the values of each of Arrow's types, by the test for it.
_CLASSES = {
    "boolean": bool,
    "integer": int,
    "floating": float,
    "date": date,
    "time": time,
    "duration": timedelta,
    **dict.fromkeys(("string", "large_string", "string_view"), str),
    **dict.fromkeys(("binary", "large_binary", "binary_view", "fixed_size_binary"), bytes),
}


def to_arrow_type(kind: ColumnType) -> Any:
    inner = {name: to_arrow_type(each) for name, each in kind.inner.items()}
    if kind.of is Decimal:
        is_narrow = kind.digits + kind.scale <= 38
        return pa.decimal128(38, kind.scale) if is_narrow else pa.decimal256(76, kind.scale)
    if kind.of is datetime:
        return pa.timestamp("us", kind.zone)
    if kind.of is list:
        return pa.list_(inner["item"])
    if kind.of is Mapping:
        return pa.map_(inner["key"], inner["value"])
    if kind.of is dict:  # Parquet has no struct without members.
        return pa.struct(inner) if inner else pa.map_(pa.string(), pa.string())
    return _SIMPLE[kind.of]


def from_arrow_type(kind: Any) -> ColumnType:
    if pa.types.is_dictionary(kind):
        return from_arrow_type(kind.value_type)
    if pa.types.is_decimal(kind):
        return ColumnType(Decimal, scale=max(0, kind.scale))
    if pa.types.is_timestamp(kind):
        return ColumnType(datetime, zone=kind.tz)
    if pa.types.is_map(kind):
        key, value = map(from_arrow_type, (kind.key_type, kind.item_type))
        return ColumnType(Mapping, inner={"key": key, "value": value})
    if pa.types.is_struct(kind):
        return ColumnType(dict, inner={field.name: from_arrow_type(field.type) for field in kind})
    if hasattr(kind, "value_field"):
        return ColumnType(list, inner={"item": from_arrow_type(kind.value_type)})
    classes = (of for name, of in _CLASSES.items() if getattr(pa.types, f"is_{name}")(kind))
    return ColumnType(next(classes, NoneType))


def examined(
    values: Collection[Any], expected: ColumnType, depth: int = 0
) -> tuple[list[Any], ColumnType]:
    """The values as ones that Arrow takes, and their type. `expected` tells maps from records."""
    if depth > _DEEPEST:
        raise ValueError(f"it is nested more than {_DEEPEST} deep; make it JSON text")
    taken = list(values)
    if not (types := set(map(type, taken))) <= _TAKEN:
        types = set(map(type, taken := list(map(_for_arrow, taken))))
    kind = ColumnType()
    for of in sorted(types - {NoneType}, key=str):
        alike = taken if len(types) == 1 else [value for value in taken if type(value) is of]
        if of in (list, dict):
            alike, found = (_lists if of is list else _dicts)(alike, expected, depth + 1)
            rest = iter(alike)
            taken = [next(rest) if type(value) is of else value for value in taken]
        else:
            found = _type_of(of, alike)
        kind = kind.with_(found.checked())
    return taken, kind


def _for_arrow(value: Any) -> object:
    if type(value := plain(value)) in _TAKEN:
        return value
    if type(value) is exact.TooFine:
        raise ValueError(f"{value} has a finer fraction of a second than a microsecond")
    if isinstance(value, datetime):
        return datetime.combine(value.date(), value.timetz())
    if isinstance(value, timedelta):
        return value + timedelta()
    if isinstance(value, float):
        return float(value)
    return None if value is exact.JSON_NULL else str.__str__(str(value))


def _type_of(of: type, values: list[Any]) -> ColumnType:
    if of is int:
        least, most = min(values), max(values)
        digits = Decimal(max(-least, most)).adjusted() + 1
        return ColumnType(int if least >= -(2**63) and most < 2**63 else Decimal, digits)
    if of is Decimal:
        if not all(map(Decimal.is_finite, values)):
            raise ValueError("a Decimal that is NaN or infinite has no Arrow type; use None")
        scale = -min(value.as_tuple().exponent for value in values)
        return ColumnType(Decimal, max(0, max(map(Decimal.adjusted, values)) + 1), max(0, scale))
    if of is datetime:
        zones = {id(zone): zone for zone in map(attrgetter("tzinfo"), values)}.values()
        return reduce(
            ColumnType.with_, (ColumnType(datetime, zone=_zone_name(zone)) for zone in zones)
        )
    if of is time and any(value.tzinfo for value in values):
        raise ValueError("a time of day would lose its zone; make it text")
    if of is timedelta and max(map(abs, values)) >= timedelta(microseconds=2**63):
        raise ValueError("a duration is too long")
    if of is str:
        "".join(values).encode()  # refuses half of a surrogate pair
    return ColumnType(of)


def _zone_name(zone: Any) -> str | None:
    if zone is None or zone is UTC:
        return zone and "UTC"
    try:
        return str(pa.lib.tzinfo_to_string(zone))
    except (ValueError, TypeError):  # It has no name that others would know; its moments stay.
        return "UTC"


def _lists(lists: list[Any], expected: ColumnType, depth: int) -> tuple[list[Any], ColumnType]:
    items, kind = _inside(chain.from_iterable(lists), expected, "item", depth)
    rest = iter(items)
    return [list(islice(rest, len(each))) for each in lists], ColumnType(list, inner={"item": kind})


def _dicts(dicts: list[Any], expected: ColumnType, depth: int) -> tuple[list[Any], ColumnType]:
    inner = dict.fromkeys(chain.from_iterable(dicts), ColumnType())
    if inner and (expected.of is Mapping or not all(isinstance(key, str) for key in inner)):
        return _maps(dicts, expected, depth)
    ColumnType(dict, inner=inner).checked()
    taken: list[dict[str, Any]] = [{} for _ in dicts]
    for key in inner:
        members, inner[key] = _inside((each.get(key) for each in dicts), expected, key, depth)
        for each, member in zip(taken, members, strict=True):
            each[key] = member
    return taken, ColumnType(dict, inner=inner)


def _maps(dicts: list[Any], expected: ColumnType, depth: int) -> tuple[list[Any], ColumnType]:
    keys, key = _inside(chain.from_iterable(dicts), expected, "key", depth)
    values, value = _inside(chain.from_iterable(map(dict.values, dicts)), expected, "value", depth)
    if None in keys:
        raise ValueError("the key of a dict cannot be None")
    pairs = zip(keys, values, strict=True)
    kind = ColumnType(Mapping, inner={"key": key, "value": value})
    return [list(islice(pairs, len(each))) for each in dicts], kind


def _inside(values: Any, outer: ColumnType, name: str, depth: int) -> tuple[list[Any], ColumnType]:
    return examined(list(values), outer.inner.get(name, ColumnType()), depth)
