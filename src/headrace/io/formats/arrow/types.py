"""The Arrow type that holds every value of a column exactly.

Left to itself, `pyarrow.array` turns 2.5 into 2, and drops zones and times of day, in silence.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence, Set
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import reduce
from itertools import chain, islice
from operator import attrgetter
from types import NoneType
from typing import Any, Literal, NamedTuple, get_args, get_origin
from uuid import UUID

import pyarrow as pa
from typing_extensions import get_type_hints

from headrace.io.records.render import as_mapping, as_text, from_numpy, is_missing
from headrace.io.records.schema import is_record, plain_type

_MOST_DIGITS, _MOST_KEYS = 76, 1000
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
}
_PLAIN = {*_SIMPLE, Decimal, datetime, list, dict}


class Kind(NamedTuple):
    """What some values need."""

    of: type = NoneType
    digits: int = 0  # before the point
    scale: int = 0  # and after it
    zone: str | None = None
    inner: Mapping[str, Kind] = {}  # a dict's members, or a list's items under ""

    def with_(self, other: Kind) -> Kind:
        """The kind that holds the values of both."""
        if self.of is NoneType or other.of is NoneType:
            return self if other.of is NoneType else other
        both, digits = {self.of, other.of}, max(self.digits, other.digits)
        if both == {int, Decimal} or (both == {int, float} and digits <= 15):
            both.remove(int)
        if len(both) > 1:
            raise ValueError(
                f"it holds both {self.of.__name__} and {other.of.__name__} values, and no type "
                "keeps them all as they are; convert them first, as into= does"
            )
        if (self.zone is None) != (other.zone is None):
            raise ValueError("it holds times both with and without a zone")
        inner = dict(self.inner)
        for name, kind in other.inner.items():
            inner[name] = inner.get(name, Kind()).with_(kind)
        zone = self.zone if self.zone == other.zone else "UTC"
        return Kind(both.pop(), digits, max(self.scale, other.scale), zone, inner).checked()

    def checked(self) -> Kind:
        if self.digits + self.scale > _MOST_DIGITS:
            raise ValueError(f"its numbers need more than {_MOST_DIGITS} digits")
        if len(self.inner) > _MOST_KEYS:
            raise ValueError(f"its dicts have more than {_MOST_KEYS:,} keys; make them JSON text")
        return self

    def or_else(self, declared: Kind) -> Kind:
        """With what a record class declares, where the values do not show it."""
        if self.of is NoneType or (self.of is int and declared.of in (float, Decimal)):
            with suppress(ValueError):
                return self.with_(declared)
        inner = {n: kind.or_else(declared.inner.get(n, Kind())) for n, kind in self.inner.items()}
        return self._replace(inner=inner)

    def arrow(self) -> Any:
        if self.of is Decimal:
            is_narrow = self.digits + self.scale <= 38
            return pa.decimal128(38, self.scale) if is_narrow else pa.decimal256(76, self.scale)
        if self.of is datetime:
            return pa.timestamp("us", self.zone)
        if self.of is list:
            return pa.list_(self.inner[""].arrow())
        if self.of is dict and not self.inner:  # Parquet has no struct without members.
            return pa.map_(pa.string(), pa.string())
        if self.of is dict:
            return pa.struct({name: kind.arrow() for name, kind in self.inner.items()})
        return _SIMPLE[self.of]


def examined(values: Collection[Any]) -> tuple[list[Any], Kind]:
    """The values as plain ones that Arrow takes, and their kind."""
    if (types := set(map(type, values))) <= _PLAIN:
        plain = list(values)
    else:
        types = set(map(type, plain := list(map(_plain, values))))
    kind = Kind()
    for of in sorted(types - {NoneType}, key=str):
        alike = plain if len(types) == 1 else [value for value in plain if type(value) is of]
        if of in (list, dict):
            alike, found = _lists(alike) if of is list else _dicts(alike)
            rest = iter(alike)
            plain = [next(rest) if type(value) is of else value for value in plain]
        else:
            found = _kind_of(of, alike)
        kind = kind.with_(found.checked())
    return plain, kind


def _plain(value: Any) -> object:
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Enum):
        return _plain(value.value)
    if is_missing(value):
        return None
    if isinstance(value, datetime):
        if getattr(value, "nanosecond", 0):
            raise ValueError(f"{value} has a finer fraction of a second than a microsecond")
        return datetime.combine(value.date(), value.timetz())
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if (fields := as_mapping(value)) is not None:
        return dict(fields)
    if isinstance(value, list | tuple | Set):
        return list(value)
    if hasattr(value, "tolist"):
        return _plain(from_numpy(value))
    for base in (int, float, Decimal):
        if isinstance(value, base):
            return base(value)
    return as_text(value)


def _kind_of(of: type, values: list[Any]) -> Kind:
    if of is int:
        least, most = min(values), max(values)
        digits = Decimal(max(-least, most)).adjusted() + 1
        return Kind(int if least >= -(2**63) and most < 2**63 else Decimal, digits)
    if of is Decimal:
        if not all(map(Decimal.is_finite, values)):
            raise ValueError("a Decimal that is NaN or infinite has no Arrow type; use None")
        scale = -min(value.as_tuple().exponent for value in values)
        return Kind(Decimal, max(0, max(map(Decimal.adjusted, values)) + 1), max(0, scale))
    if of is datetime:
        zones = {id(zone): zone for zone in map(attrgetter("tzinfo"), values)}.values()
        return reduce(Kind.with_, (Kind(datetime, zone=_zone_name(zone)) for zone in zones))
    if of is time and any(value.tzinfo for value in values):
        raise ValueError("a time of day would lose its zone; make it text")
    if of is timedelta and max(map(abs, values)) >= timedelta(microseconds=2**63):
        raise ValueError("a duration is too long")
    if of is str:
        "".join(values).encode()  # refuses half of a surrogate pair
    return Kind(of)


def _zone_name(zone: Any) -> str | None:
    if zone is None or zone is UTC:
        return zone and "UTC"
    try:
        return str(pa.lib.tzinfo_to_string(zone))
    except (ValueError, TypeError):  # It has no name that others would know; its moments stay.
        return "UTC"


def _lists(lists: list[Any]) -> tuple[list[Any], Kind]:
    items, kind = examined(list(chain.from_iterable(lists)))
    rest = iter(items)
    return [list(islice(rest, len(each))) for each in lists], Kind(list, inner={"": kind})


def _dicts(dicts: list[Any]) -> tuple[list[Any], Kind]:
    inner = dict.fromkeys(chain.from_iterable(dicts), Kind())
    if not all(isinstance(key, str) for key in inner):
        raise ValueError("the keys of a dict must be text")
    Kind(dict, inner=inner).checked()
    plain: list[dict[str, Any]] = [{} for _ in dicts]
    for key in inner:
        members, inner[key] = examined([each.get(key) for each in dicts])
        for each, member in zip(plain, members, strict=True):
            each[key] = member
    return plain, Kind(dict, inner=inner)


def declared(hint: Any, around: tuple[type, ...] = ()) -> Kind:
    """The kind that a type hint promises, as far as it tells."""
    hint, _ = plain_type(hint)
    origin, args = get_origin(hint) or hint, get_args(hint)
    with suppress(ValueError, NameError):
        if origin is Literal or (isinstance(origin, type) and issubclass(origin, Enum)):
            return examined(args or list(hint))[1]
        if is_record(hint) and hint not in around:
            fields = getattr(hint, "model_fields", None)
            hints = {n: f.annotation for n, f in fields.items()} if fields else get_type_hints(hint)
            return Kind(dict, inner={n: declared(h, (*around, hint)) for n, h in hints.items()})
    if origin in (list, tuple, set, frozenset, Sequence):
        return Kind(list, inner={"": declared(args[0], around) if args else Kind()})
    if origin is UUID:
        return Kind(str)
    return Kind(origin) if origin in _PLAIN else Kind()
