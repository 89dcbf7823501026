"""A table as its database's catalogue describes it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from headrace.io.records.schema import spelling

# Only the database can tell whether an "other" type keeps a value. A "literal" type reads its
# text exactly or refuses it, and an "unknown" one is never written.
TypeFamily: TypeAlias = Literal[
    "text", "bytes", "bool", "int", "decimal", "float", "date", "datetime", "time", "interval",
    "json", "enum", "set", "bits", "year", "array", "range", "multirange", "any", "literal",
    "other", "unknown",
]  # fmt: skip

TableId: TypeAlias = tuple[str, str]  # its schema and name, however a sink spelled them


def holds_of(name: str, patterns: Mapping[str, TypeFamily], otherwise: TypeFamily) -> TypeFamily:
    return next((patterns[each] for each in patterns if re.fullmatch(each, name)), otherwise)


@dataclass(frozen=True)
class SqlType:
    holds: TypeFamily
    sql: str
    size: int | None = None  # the most characters, bytes, bits or digits
    places: int | None = None  # of a number, or of a second
    is_fixed: bool = False  # whether it pads a value to its size
    has_zone: bool = False
    labels: frozenset[str] = frozenset()
    item: SqlType | None = None  # of an array, a range or a multirange
    delimiter: str = ","  # between values of this type in an array


@dataclass(frozen=True)
class Column:
    name: str
    type: SqlType
    is_required: bool  # NOT NULL, with no default
    lets_null_by: bool = False  # NOT NULL, yet the database would take a NULL or make a value up
    sequence: str | None = None
    domain: str | None = None
    is_generated: bool = False  # so that it takes no value of ours
    is_numbered: bool = False  # whether the database gives it ids


def matching(names: Iterable[str], columns: Sequence[Column]) -> dict[str, Column]:
    """The column for each name that has one, whatever its case or spacing."""
    exact = {column.name: column for column in columns}
    loose: dict[str, Column | None] = {}
    for name, column in exact.items():  # a name that fits two columns fits neither
        loose[spelling(name)] = None if spelling(name) in loose else column
    found = {name: exact.get(name) or loose.get(spelling(name)) for name in names}
    return {name: column for name, column in found.items() if column}


class Reference(NamedTuple):
    """A foreign key."""

    child: TableId
    columns: list[str]
    parent: TableId
    parent_columns: list[str]


@dataclass(frozen=True)
class SqlTable:
    id: TableId
    columns: list[Column]
    stores: frozenset[TableId]  # itself and the tables that hold its rows, as those under a view
