"""Copies of rows, since a step may change one, and a source may reuse the one that it gave."""

from __future__ import annotations

from copy import copy
from datetime import date, datetime
from decimal import Decimal
from typing import Any

# Only to be quick: a row that holds nothing else needs no closer look.
FIXED = frozenset({str, int, float, bool, type(None), bytes, Decimal, date, datetime})
_CONTAINERS = dict, list, tuple, set, bytearray


def snapshot(value: Any) -> Any:
    """`value` with its own dicts, lists, sets and bytearrays, at any depth, also within tuples."""
    kind = type(value)
    if kind in FIXED or (kind is tuple and FIXED.issuperset(map(type, value))):
        return value
    if kind is dict and FIXED.issuperset(map(type, value.values())):
        return value.copy()
    return _copied(value, {}) if isinstance(value, _CONTAINERS) else value


def _copied(value: Any, copies: dict[int, Any]) -> Any:
    if id(value) in copies:
        return copies[id(value)]
    if isinstance(value, dict | list):
        copies[id(value)] = made = copy(value)
        # The base class's methods, since a subclass may be read-only.
        base: Any = dict if isinstance(value, dict) else list
        for place, part in value.items() if isinstance(value, dict) else enumerate(value):
            if type(part) not in FIXED:
                base.__setitem__(made, place, _copied(part, copies))
        return made
    if type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_fields")):
        parts = [_copied(part, copies) for part in value]
        is_same = all(new is old for new, old in zip(parts, value, strict=True))
        return value if is_same else tuple.__new__(type(value), parts)
    return copy(value) if isinstance(value, set | bytearray) else value


def own_copy(row: Any) -> Any:
    """A shallow copy of a dict or list row, which a step may change or a source reuse."""
    if type(row) is dict:
        return row.copy()
    return copy(row) if isinstance(row, dict | list) else row
