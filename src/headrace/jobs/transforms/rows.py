"""Transforms of a row, a dict. Each returns a new row and leaves its input alone."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any, TypeAlias

from typing_extensions import TypedDict

from headrace.io.errors import excerpt
from headrace.jobs.errors import Unfit

Row: TypeAlias = dict[str, Any]
Function: TypeAlias = Callable[[Any], Any]


class Unwrapping(TypedDict):
    prefix: bool


def row_of(value: object) -> Row:
    if not isinstance(value, dict):
        raise Unfit(f"{excerpt(value)} is not a row with named columns")
    return value


def list_of(value: object) -> list[Any]:
    """Nothing is an empty list, and one value a list of one."""
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]


def _distinct(pairs: Iterable[tuple[str, Any]]) -> Row:
    row: Row = {}
    for key, value in pairs:
        if key in row:
            raise Unfit(f"two columns would both be named {key!r}")
        row[key] = value
    return row


def _fresh(constant: Any) -> Any:
    """Rows must not share a list or dict that a later step may change."""
    return deepcopy(constant) if isinstance(constant, dict | list) else constant


def map_keys(row: Row, function: Function) -> Row:
    return _distinct((function(key), value) for key, value in row_of(row).items())


def map_values(row: Row, function: Function) -> Row:
    return {key: function(value) for key, value in row_of(row).items()}


def map_value(row: Row, key: str, function: Function) -> Row:
    return {**row_of(row), key: function(row.get(key))}


def stringify_keys(row: Row) -> Row:
    return map_keys(row, str)


def deep_stringify_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return map_values(stringify_keys(value), deep_stringify_keys)
    return [deep_stringify_keys(item) for item in value] if isinstance(value, list) else value


def rename_keys(row: Row, names: dict[str, str]) -> Row:
    """Renamed columns move to the end, as in Ruby. All move at once, so a swap works."""
    kept = {key: value for key, value in row_of(row).items() if key not in names}
    return kept | _distinct((new, row[old]) for old, new in names.items() if old in row)


def copy_keys(row: Row, names: dict[str, str | list[str]]) -> Row:
    copies = {new: _fresh(row_of(row).get(old)) for old in names for new in list_of(names[old])}
    return row_of(row) | copies


def accept_keys(row: Row, keys: list[str]) -> Row:
    row_of(row)
    return {key: row[key] for key in keys if key in row}


def reject_keys(row: Row, keys: list[str]) -> Row:
    return {key: value for key, value in row_of(row).items() if key not in keys}


def set_default(row: Row, defaults: Row) -> Row:
    row_of(row)
    return row | {key: _fresh(value) for key, value in defaults.items() if row.get(key) is None}


def deep_merge(row: Row, other: Row) -> Row:
    merged = dict(row_of(row))
    for key, value in other.items():
        both = isinstance(value, dict) and isinstance(row.get(key), dict)
        merged[key] = deep_merge(row[key], value) if both else _fresh(value)
    return merged


def nest(row: Row, root: str, keys: list[str]) -> Row:
    rest = reject_keys(row, keys)
    existing = rest.get(root)
    return rest | {root: (existing if isinstance(existing, dict) else {}) | accept_keys(row, keys)}


def unwrap(
    row: Row,
    root: str,
    keys: list[str] | Unwrapping | None = None,
    options: Unwrapping | None = None,
) -> Row:
    if row_of(row).get(root) is None:
        return dict(row)
    if isinstance(keys, dict):
        keys, options = None, keys
    inner = row_of(row[root])
    lifted = inner if keys is None else accept_keys(inner, keys)
    left = reject_keys(inner, list(lifted))
    prefix = f"{root}_" if options and options["prefix"] else ""
    outer = row | {root: left} if left else reject_keys(row, [root])
    return outer | {f"{prefix}{key}": value for key, value in lifted.items()}


def fold(row: Row, root: str, key: str) -> Row:
    return row_of(row) | {root: [row_of(item).get(key) for item in list_of(row.get(root))]}
