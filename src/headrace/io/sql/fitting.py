"""Fit values to a column, and refuse those that the database would quietly round or cut."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Set
from contextlib import suppress
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, TypeAlias

from headrace.io.records.render import as_json, as_text
from headrace.io.records.values import json_float
from headrace.io.sql.database import Family
from headrace.io.sql.kinds import Json, has_more_places, sqlite_value, survives_float

Fit: TypeAlias = Callable[[Any], object]


def fitter(column: Any, family: Family, kinds: Set[str]) -> Fit | None:
    """The function for values of these `kinds`, or None if they can go in as they are.

    `column` is the type that SQLAlchemy reflected. The function is not given None.
    """
    from sqlalchemy import types

    fit: Fit
    ready: set[str] = set()
    if isinstance(column, types.String):
        fit, ready = _text, {"text"}
    elif isinstance(column, types.Float):
        name = type(column).__name__
        is_single = (family, name) in (("postgresql", "REAL"), ("mysql", "FLOAT"))
        scale = getattr(column, "scale", None)
        fit, ready = partial(_float, is_single, scale), {"float"} if is_single else {"float", "int"}
    elif family == "sqlite":
        converts = not isinstance(column, types.NullType | types.LargeBinary)
        fit, ready = partial(_sqlite, converts), {"int", "wide", "float", "bool", "bytes"}
    elif isinstance(column, types.Integer):
        fit, ready = partial(_scaled, 0), {"int", "wide", "bool"}
    elif isinstance(column, types.Numeric):
        scale = column.scale if column.precision is None else column.scale or 0
        fit, ready = partial(_scaled, scale), {"int", "wide"}
    elif isinstance(column, types.DateTime | types.Date | types.Time):
        fit, ready = partial(_moment, _resolution(column, family), _keeps_zone(column)), {"date"}
    elif isinstance(column, types.JSON):
        fit = _json
    elif isinstance(column, types.ARRAY):
        fit = _array
    else:
        fit, ready = _other, {"text", "bool", "int", "bytes", "interval"}
    if "nan" in kinds and family != "postgresql" and fit is not _text:
        return partial(_not_nan, fit)
    return None if kinds <= ready else fit


def _text(value: Any) -> object:
    return as_text(value)


def _other(value: Any) -> object:
    return value if isinstance(value, int | bytes | timedelta) else as_text(value)


def _json(value: Any) -> object:
    return as_text(value) if isinstance(value, str) else as_json(value)


def _array(value: Any) -> object:
    return json.loads(value, parse_float=json_float) if isinstance(value, Json) else value


def _not_nan(fit: Fit, value: Any) -> object:
    if value != value:
        raise ValueError("cannot be stored; use None for a missing number")
    return fit(value)


def _number(value: Any) -> Decimal | None:
    """The exact number that the database will see in a value, text included."""
    if isinstance(value, int | Decimal | str):
        with suppress(ArithmeticError):
            if (number := Decimal(value)).is_finite():
                return number
    return None


def _scaled(places: int | None, value: Any) -> object:
    # A float is an approximation already, so only a whole-number column refuses to round it.
    number = Decimal(value) if isinstance(value, float) and places == 0 else _number(value)
    if number is not None and places is not None and has_more_places(number, places):
        raise ValueError(f"would be rounded to {places} decimal places; round it first")
    if isinstance(value, float):
        return Decimal(repr(value))  # PostgreSQL would keep only 15 digits of a float
    return value if isinstance(value, int | Decimal) else as_text(value)


def _float(is_single: bool, places: int | None, value: Any) -> object:
    if (number := _number(value)) is None:
        return value if isinstance(value, float) else as_text(value)
    kept = f"{float(number):.6g}" if is_single else repr(float(number))
    # Text may be a float printed in full, which is no more exact than that float.
    is_printed = isinstance(value, str) and Decimal(f"{float(number):.17g}") == number
    if Decimal(kept) != number and Decimal(float(number)) != number and not is_printed:
        raise ValueError("would be rounded by a floating-point column; convert it to float first")
    _scaled(places, number)
    return float(number)


def _sqlite(converts: bool, value: Any) -> object:
    """If it `converts`, the column turns text that looks like a number into a float."""
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        value = Decimal(value)
    stored = sqlite_value(value)
    if converts and isinstance(stored, str) and (number := _number(stored)) is not None:
        is_whole = re.fullmatch(r"\s*[+-]?\d+\s*", stored) and -(2**63) <= number < 2**63
        if not is_whole and not survives_float(number):
            raise ValueError(
                "has more digits than a numeric column of SQLite keeps; "
                "round it first, or make the column TEXT"
            )
    return stored


def _keeps_zone(column: Any) -> bool:
    # MariaDB's TIMESTAMP follows the session's zone, and its drivers drop the offset.
    return bool(getattr(column, "timezone", False))


def _resolution(column: Any, family: Family) -> int | None:
    """How many digits of a second the column keeps; None if it keeps no time at all."""
    from sqlalchemy import types

    if isinstance(column, types.Date):
        return None
    if family == "mysql":
        return getattr(column, "fsp", None) or 0
    precision: int | None = getattr(column, "precision", None)
    return 6 if precision is None else precision


def _moment(digits: int | None, keeps_zone: bool, value: Any) -> object:
    moment = value
    if isinstance(value, str):
        with suppress(ValueError):
            moment = (time if value[2:3] == ":" else datetime).fromisoformat(value.strip())
    if not isinstance(moment, datetime | time):
        return value
    if moment.utcoffset() is not None and not keeps_zone:
        raise ValueError("has a time zone, which the column would drop; convert it first")
    if digits is None and isinstance(moment, datetime) and moment.time() != time():
        raise ValueError("has a time, which a date column would drop")
    if moment.microsecond % 10 ** (6 - (digits or 0)):
        raise ValueError("has a finer fraction of a second than the column keeps; round it first")
    return moment
