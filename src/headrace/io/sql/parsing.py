"""Read text, such as a CSV cell, for a column of another type, by the rules of `into=`.

Left to itself, PostgreSQL would guess between day and month, and SQLite would store "n/a" and ""
among the numbers.
"""

import re
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from headrace.io.records.values import JSON, Parse
from headrace.io.sql.database import Family
from headrace.io.sql.value_checks import TOO_FINE, Fit


def reading_text(column: Any, family: Family, fit: Fit | None) -> Fit | None:
    """`fit`, preceded by reading any text as the column's type. Empty text is then NULL."""
    if (parse := _parser(column, family)) is None:
        return fit

    def read_and_fit(value: Any) -> object:
        if type(value) is str:
            if not value.strip():
                return None
            value = parse(value)
        return fit(value) if fit else value

    return read_and_fit


def _parser(column: Any, family: Family) -> Parse | None:
    """None for a column that holds text, and `str` where only the database knows the forms."""
    from sqlalchemy import types

    if isinstance(column, types.Enum):
        return None if "" in column.enums else str
    if isinstance(column, types.String):
        return None
    if family == "sqlite":
        if isinstance(column, types.NullType | types.LargeBinary):
            return None
        # Any unknown type, such as UUID or STRING, is reflected as this too.
        if type(column) is types.NUMERIC and column.precision is None:
            return str
    if getattr(column, "display_width", None) == 1:
        return _flag
    parsers: dict[Any, Parse] = {
        types.Boolean: JSON.parsers[bool],
        types.Integer: JSON.parsers[int],
        types.Float: _approximate,
        types.Numeric: JSON.parsers[Decimal],
        types.Date: JSON.parsers[date],
        types.DateTime: _datetime,
    }
    return next((parse for kind, parse in parsers.items() if isinstance(column, kind)), str)


def _flag(text: str) -> object:
    """MariaDB's BOOLEAN is a TINYINT(1), which holds small numbers too."""
    return int(text) if re.fullmatch(r"-?\d+", text) else JSON.parsers[bool](text)


def _approximate(text: str) -> object:
    """Text may be a float printed in full, which is no more exact than that float."""
    number = JSON.parsers[Decimal](text)
    is_printed = len(number.as_tuple().digits) > 15 and Decimal(f"{float(number):.17g}") == number
    return float(number) if is_printed else number


def _datetime(text: str) -> object:
    if re.search(r"[.,]\d{6}0*[1-9]", text):  # which Python would cut short
        raise ValueError(TOO_FINE)
    return JSON.parsers[datetime](text)
