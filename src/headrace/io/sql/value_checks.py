"""Fit values to a column: each is stored so that it reads back the same, or is refused.

Nothing is let through for want of a rule. Where we have none for a type, the database is asked
what it would make of the value.
"""

from __future__ import annotations

import re
from collections.abc import Set
from typing import Any

from headrace.io.errors import excerpt
from headrace.io.sql.database import Family, may_pass, reason
from headrace.io.sql.dialects.base import Dialect, Refusal
from headrace.io.sql.tables import ColumnType
from headrace.io.sql.value_rules import Rules, counts_bytes


def fitted(values: list[Any], kinds: Set[str], kind: ColumnType, dialect: Dialect) -> list[Any]:
    """A column's plain values, which are of these `kinds`, as the driver takes them."""
    if _are_ready(values, kinds, kind, dialect.family):
        return values
    rules = Rules(dialect.family)
    fit, found = rules.for_cell(kind), []
    for value in values:
        try:
            found.append(None if value is None else fit(value))
        except ValueError as error:
            raise Refusal(f"{excerpt(value)} {error}") from None
    for doubtful, texts in rules.doubts.items():
        _ask(dialect, doubtful, list(texts))
    return found


def _are_ready(values: list[Any], kinds: Set[str], kind: ColumnType, family: Family) -> bool:
    """A shortcut, for a whole column of values that the rules would leave as they are."""
    if family == "sqlite" and kind.holds not in ("text", "float", "json"):
        return kinds <= {"int", "wide", "float", "bool", "bytes"}
    match kind.holds:
        case "text" if kinds <= {"text"} and not kind.is_fixed:
            longest = max(map(len, filter(None, values)), default=0) if kind.size else 0
            if kind.size is not None and longest * (4 if counts_bytes(kind) else 1) > kind.size:
                return False
            return family != "postgresql" or not any(value and "\0" in value for value in values)
        case "int" if kinds <= {"int", "wide"}:
            largest = max(map(abs, filter(None, values)), default=0)
            return kind.size is None or largest < 2 ** (kind.size - 1)
        case "float" if kind.size != 32 and kind.places is None:
            return kinds <= {"float"}
        case "bool" | "date":
            return kinds <= {kind.holds}
    return not kinds


def _ask(dialect: Dialect, kind: ColumnType, texts: list[str]) -> None:
    from sqlalchemy.exc import DBAPIError

    try:
        forms = dialect.stored_forms(kind, texts)
    except UnicodeEncodeError as error:
        raise Refusal(f"{excerpt(texts[0])} cannot be written as {error.encoding}") from error
    except DBAPIError as error:
        if error.connection_invalidated or may_pass(error.orig):
            raise
        raise Refusal(reason(error.orig)) from error.orig
    is_strict = kind.is_fixed or kind.holds == "interval"
    for text, (meant, stored) in zip(texts, forms, strict=True):
        if meant != stored and (is_strict or _gist(meant) != _gist(stored)):
            raise Refusal(f"{excerpt(text)} would be stored as {excerpt(stored)} by {kind.sql}")


def _gist(text: str) -> str:
    """Text without its layout, so that 2.5 is $2.50, and "1.0, 2" is the point (1,2)."""
    text = re.sub(r"(?<=\d)\.0*(?!\d)|(\.\d*[1-9])0+(?!\d)", r"\1", text)
    return re.sub(r"[^\w.-]", "", text).casefold()
