"""What is known of a column: from its values, a record class, or the source that read it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import reduce
from types import NoneType
from typing import Any, Literal, NamedTuple, get_args, get_origin, get_type_hints
from uuid import UUID

from headrace.extend import Reading, all_noted
from headrace.io.records.plain import plain
from headrace.io.records.schema import is_record, plain_type

_MOST_DIGITS, MOST_KEYS = 76, 1000
_SCALARS = bool, int, float, Decimal, str, bytes, date, datetime, time, timedelta, UUID


class ColumnType(NamedTuple):
    """`of` is a plain type, `dict` for a record, `Mapping` for any keys, or `object` for JSON."""

    of: Any = NoneType
    digits: int = 0  # before the point
    scale: int = 0  # and after it
    zone: str | None = None
    inner: Mapping[str, ColumnType] = {}  # a record's members, a list's "item", a "key" and "value"
    definition: tuple[str, Any] | None = None  # a family of databases, and its own type

    def with_(self, other: ColumnType) -> ColumnType:
        """The type that holds the values of both."""
        if self.of is NoneType or (self == ColumnType(dict) and other.of is Mapping):
            return other
        if other.of is NoneType or (other == ColumnType(dict) and self.of is Mapping):
            return self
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
            inner[name] = inner.get(name, ColumnType()).with_(kind)
        zone = self.zone if self.zone == other.zone else "UTC"
        return ColumnType(both.pop(), digits, max(self.scale, other.scale), zone, inner).checked()

    def checked(self) -> ColumnType:
        if self.digits + self.scale > _MOST_DIGITS:
            raise ValueError(f"its numbers need more than {_MOST_DIGITS} digits")
        if len(self.inner) > MOST_KEYS:
            raise ValueError(f"its dicts have more than {MOST_KEYS:,} keys; make them JSON text")
        return self

    def or_else(self, expected: ColumnType) -> ColumnType:
        """This type, with `expected` filling in what the values did not show."""
        is_wider = expected.of in (float, Decimal) and self.of in (int, expected.of)
        is_empty = self == ColumnType(dict) and expected.of is Mapping
        if is_wider or is_empty or (self.of is NoneType and expected.of is not object):
            with suppress(ValueError):
                return self.with_(expected)
        inner = {n: t.or_else(expected.inner.get(n, ColumnType())) for n, t in self.inner.items()}
        return self._replace(inner=inner)


def declared(hint: Any, around: tuple[type, ...] = ()) -> ColumnType:
    """What a type hint promises, as far as it tells."""
    hint, _ = plain_type(hint)
    origin, args = get_origin(hint) or hint, get_args(hint)
    with suppress(ValueError, NameError):
        if origin is Literal or (isinstance(origin, type) and issubclass(origin, Enum)):
            options = (declared(type(plain(option))) for option in args or hint)
            return reduce(ColumnType.with_, options, ColumnType())
        if is_record(hint) and hint not in around:
            fields = getattr(hint, "model_fields", None)
            hints = {n: f.annotation for n, f in fields.items()} if fields else get_type_hints(hint)
            inner = {name: declared(each, (*around, hint)) for name, each in hints.items()}
            return ColumnType(dict, inner=inner)
    parts = [declared(arg, around) for arg in args]
    if origin in (list, tuple, set, frozenset, Sequence):
        return ColumnType(list, inner={"item": parts[0] if parts else ColumnType()})
    if origin in (dict, Mapping):
        is_typed = len(parts) == 2 and all(part.of is not NoneType for part in parts)
        inner = dict(zip(("key", "value"), parts, strict=False))
        return ColumnType(Mapping, inner=inner) if is_typed else ColumnType(dict)
    return ColumnType(origin) if origin in _SCALARS else ColumnType()


class _Noted(dict[str, ColumnType]):
    pass


def note_types(reading: Reading, names: Sequence[str], types: Sequence[ColumnType]) -> None:
    """Let the run's sinks know the source's types, whatever steps lie between."""
    reading.note(_Noted(zip(names, types, strict=True)))


def expected_types(record: type | None) -> dict[str, ColumnType]:
    """For a sink's columns: a source's type, unless another source or the record disagrees."""
    found: dict[str, ColumnType] = {}
    for noted in all_noted(_Noted):
        for name, each in noted.items():
            found[name] = each if found.get(name, each) == each else ColumnType()
    for name, each in declared(record).inner.items():
        if each.of is not NoneType and each.of is not found.get(name, ColumnType()).of:
            found[name] = each
        found.setdefault(name, each)
    return found
