"""Transforms of a list, usually a list of rows."""

from collections.abc import Hashable
from typing import Any

from typing_extensions import TypeAliasType

from headrace.jobs.transforms.rows import Function, Row, list_of, nest, reject_keys, row_of

_Keys = dict[str, str]
Join = TypeAliasType("Join", "tuple[str, _Keys] | tuple[str, _Keys, list[Join]]")


def _rows(value: object) -> list[Row]:
    return [row_of(item) for item in list_of(value)]


def _hashable(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return isinstance(value, bool), value  # True and 1 are different data


def map_array(items: object, function: Function) -> list[Any]:
    return [function(item) for item in list_of(items)]


def to_tuples(items: object) -> list[Row]:
    return [item for item in list_of(items) if isinstance(item, dict)] or [{}]


def extract_key(rows: object, key: str) -> list[Any]:
    return [row.get(key) for row in _rows(rows)]


def insert_key(items: object, key: str) -> list[Row]:
    return [{key: item} for item in list_of(items)]


def add_keys(rows: object, keys: list[str]) -> list[Row]:
    return [dict.fromkeys(keys) | row for row in _rows(rows)]


def wrap(rows: object, root: str, keys: list[str]) -> list[Row]:
    return [nest(row, root, keys) for row in _rows(rows)]


def group(rows: object, root: str, keys: list[str]) -> list[Row]:
    """Merge rows that differ only in `keys`, and list those columns under `root`."""
    groups: dict[Hashable, Row] = {}
    for row in _rows(rows):
        shared = reject_keys(row, [*keys, root])
        own = {key: row.get(key) for key in keys}
        members = groups.setdefault(_hashable(shared), shared | {root: []})[root]
        members.extend(earlier | own for earlier in _rows(row.get(root)) or [{}])
    return list(groups.values())


def ungroup(rows: object, root: str, keys: list[str]) -> list[Row]:
    """Lift `keys` out of the list under `root`, giving a row for each of their values."""
    result = []
    for row in _rows(rows):
        outer = reject_keys(row, [root])
        members = _rows(row.get(root))
        rest = list(dict.fromkeys(key for item in members for key in item if key not in keys))
        if rest:
            members = group(members, root, rest)
        result += [member | outer | member for member in add_keys(members, keys)] or [outer]
    return result


def combine(data: object, joins: list[Join]) -> list[Row]:
    """Give each parent its children, from `[parents, [children, ...]]`.

    A join is `[name, {parent_key: child_key}]`, with the children's own joins as a third item.
    """
    parents, families, *_ = [*list_of(data), None, None]
    result = _rows(parents)
    for (name, keys, *nested), family in zip(joins, list_of(families), strict=False):
        matches: dict[Hashable, list[Row]] = {}
        for child in combine(family, nested[0]) if nested else _rows(family):
            matches.setdefault(_hashable([child.get(k) for k in keys.values()]), []).append(child)
        result = [
            parent | {name: list(matches.get(_hashable([parent.get(k) for k in keys]), ()))}
            for parent in result
        ]
    return result
