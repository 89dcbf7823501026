"""Fit values to a column: each is stored so that it reads back the same, or is refused.

Nothing is let through for want of a rule. Where we have none for a type, the database is asked
what it would make of the value.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from functools import cache
from types import NoneType
from typing import Any

from headrace.io.errors import excerpt
from headrace.io.records.values import MARKERS
from headrace.io.sql.database import Family, may_pass, reason
from headrace.io.sql.dialects.base import Dialect, Refusal
from headrace.io.sql.tables import SqlType
from headrace.io.sql.write import column_checks
from headrace.io.sql.write.batches import StoredColumn
from headrace.io.sql.write.value_rules import Rules

_KINDS_HELD = {
    "int": {"int", "wide"},
    "decimal": {"decimal", "long", "huge"},
    "float": {"float", "not finite"},
    "json": {"json", "json string", "json null"},
}


def ask_about_doubts(dialect: Dialect, rules: Rules, name: str) -> None:
    """Have the database judge the values of a column that our rules could not."""
    try:
        for doubtful, texts in rules.doubts.items():
            _ask(dialect, doubtful, list(texts))
        if rules.local_times and (skipped := dialect.skipped_time(rules.local_times)):
            raise Refusal(f"{skipped!r} does not exist in the session's time zone; give its offset")
    except Refusal as refusal:
        raise Refusal(f"column {name!r}: {refusal}") from refusal.__cause__


def locally_fitted(
    cells: StoredColumn, kind: SqlType, rules: Rules, *, is_alone: bool
) -> Collection[Any]:
    """A column as the driver takes it. A row that `is_alone` skips the shortcuts."""
    for shortcut in () if is_alone else (column_checks.from_texts, column_checks.as_they_are):
        if (quick := shortcut(cells, kind, rules.family)) is not None:
            if kind.has_zone and cells.kinds - {"zoned"}:
                rules.local_times.append(quick)
            return quick
    fit, found = rules.for_cell(kind), []
    if cells.of_type is str and not is_alone:  # labels and flags repeat
        fit = cache(fit)
    for value in cells.values:
        try:
            found.append(None if value is None else fit(value))
        except ValueError as error:
            is_marker = isinstance(value, str) and value.strip() in MARKERS
            advice = (
                f"; if that means no value, give read_csv missing={[value]}" if is_marker else ""
            )
            raise Refusal(f"{excerpt(value)} {error}{advice}") from None
    return found


def misfits(cells: StoredColumn, kind: SqlType, family: Family) -> Iterator[int]:
    """The places of values that the rules refuse, found quickly. There may be others."""
    for shortcut in column_checks.from_texts, column_checks.as_they_are:
        if shortcut(cells, kind, family) is not None:
            return
    fit = Rules(family).for_cell(kind)
    for n in column_checks.unusual(cells, kind, family):
        try:
            if (value := cells.between(n, n + 1)[0]) is not None:
                fit(value)
        except ValueError:
            yield n


def fits(cells: StoredColumn, kind: SqlType, family: Family) -> bool:
    try:
        locally_fitted(cells, kind, Rules(family), is_alone=False)
    except Refusal:
        return False
    return True


def is_of_type(cells: StoredColumn, kind: SqlType, family: Family) -> bool:
    """Whether the values are of the Python type that such a column gives, and it takes them all."""
    if (
        kind.holds == "array"
        and kind.item
        and all(type(v) in (list, NoneType) for v in cells.values)
    ):
        items = [item for value in cells.values for item in value or ()]
        return not items or is_of_type(StoredColumn.of(items), kind.item, family)
    name = "zoned" if kind.has_zone else "uuid" if kind.sql == "uuid" else kind.holds
    is_alike = cells.kinds <= _KINDS_HELD.get(name, {name})
    return is_alike and fits(cells, kind, family)


def _ask(dialect: Dialect, kind: SqlType, texts: list[str]) -> None:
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
