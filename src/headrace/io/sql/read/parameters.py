"""Bind values to the `:names` of a query."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import datetime
from enum import Enum
from typing import TYPE_CHECKING, Any

from headrace.io.records.plain import plain
from headrace.io.records.render import is_missing
from headrace.io.sql.database import Family
from headrace.io.sql.write.new_columns import sqlite_value

if TYPE_CHECKING:
    from sqlalchemy import Executable

# The texts, names and comments of each database, inside which a colon is only a colon.
_STANDARD = r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/"""
_DOLLAR_QUOTED = r"(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)"
_OPAQUE = {
    "sqlite": rf"{_STANDARD}|`[^`]*`|\[[^\]]*\]",
    "postgresql": rf"(?<![\w$])(?:e'(?:[^'\\]|\\.|'')*'|{_DOLLAR_QUOTED})|{_STANDARD}",
    "mysql": r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|(?:#|--\s)[^\n]*|/\*.*?\*/""",
    "other": rf"{_STANDARD}|`[^`]*`",
}
_PARAMETER = r"::|(?:\b(?P<test>(?:not\s+)?in)\s+)?(?<![\w:]):(?P<name>[^\W\d]\w*)|:"


def parameter_names(query: str, family: Family) -> set[str]:
    return {found["name"] for found in _tokens(family).finditer(query) if found["name"]}


def bare(query: str, family: Family) -> str:
    """A query without its texts, quoted names and comments."""
    return re.sub(_OPAQUE[family], " ", query, flags=re.IGNORECASE | re.DOTALL)


def utc_parameter(moment: datetime, family: Family) -> str:
    """A moment in UTC, as text that compares rightly with dates and with times, zoned or not."""
    text = f"{moment:%Y-%m-%d %H:%M:%S}"
    # PostgreSQL reads it as the column's type. SQLite compares texts, so a day must be bare.
    return f"{text}+00" if family == "postgresql" else text.removesuffix(" 00:00:00")


def bound(
    query: str | Executable, params: Mapping[str, object], family: Family
) -> tuple[Executable, dict[str, object]]:
    """The statement and its values, as SQLAlchemy takes them."""
    from sqlalchemy import bindparam, text

    values = {name: _as_stored(value, family) for name, value in params.items()}
    if not isinstance(query, str):
        return query, values
    lists = set()

    def escaped(found: re.Match[str]) -> str:
        """SQLAlchemy would see a parameter in ' :x', and none in :day::date."""
        if not (name := found["name"]):
            return found[0].replace(":", r"\:")
        if found["test"] and isinstance(values.get(name), list):
            if family == "postgresql" and not values[name]:  # SQLAlchemy's is one of integers
                return "= ANY('{}')" if found["test"].lower() == "in" else "<> ALL('{}')"
            lists.add(name)
        return found[0]

    statement = text(_tokens(family).sub(escaped, query))
    return statement.bindparams(*(bindparam(name, expanding=True) for name in lists)), values


def _tokens(family: Family) -> re.Pattern[str]:
    return re.compile(f"{_OPAQUE[family]}|{_PARAMETER}", re.IGNORECASE | re.DOTALL)


def _as_stored(value: Any, family: Family) -> object:
    """A parameter in the form in which `write_sql` stores it."""
    if isinstance(value, list | tuple):
        return [_as_stored(item, family) for item in value]
    if family == "sqlite":
        return sqlite_value(plain(value))
    if family == "mysql" and isinstance(value, datetime) and value.tzinfo:
        raise ValueError(
            "a parameter has a time zone, which MariaDB would drop; convert it to the column's "
            "zone, and then take the zone off"
        )
    return None if is_missing(value) else value.value if isinstance(value, Enum) else value
