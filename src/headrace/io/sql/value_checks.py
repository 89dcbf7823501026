"""Fit values to a column, and refuse those that the database would quietly round or cut."""

from __future__ import annotations

import json
import re
from array import array
from collections.abc import Callable, Set
from contextlib import suppress
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, TypeAlias

from headrace.io.records.render import as_json, as_text
from headrace.io.records.values import JSON, json_float
from headrace.io.sql.column_types import Json, has_more_places, sqlite_value, survives_float
from headrace.io.sql.database import Family

Fit: TypeAlias = Callable[[Any], object]

TOO_FINE = "has a finer fraction of a second than the column keeps; round it first"


def fitter(column: Any, family: Family, kinds: Set[str]) -> Fit | None:
    """The function for values of these `kinds`, or None if they can go in as they are.

    `column` is the type that SQLAlchemy reflected. The function is not given None.
    """
    from sqlalchemy import types

    fit: Fit
    ready: set[str] = set()
    if isinstance(column, types.String):
        fit, ready = as_text, {"text"}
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
    elif isinstance(column, types.Boolean):
        fit, ready = JSON.parsers[bool], {"bool"}
    elif isinstance(column, types.JSON):
        fit = _json
    elif isinstance(column, types.ARRAY):
        fit = _array
    else:
        fit, ready = _other, {"text", "bool", "int", "bytes", "interval"}
    if "nan" in kinds and family != "postgresql" and fit is not as_text:
        return partial(_not_nan, fit)
    return None if kinds <= ready else fit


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
    if isinstance(value, int | float | Decimal | str):
        with suppress(ArithmeticError):
            if (number := Decimal(value)).is_finite():
                return number
    return None


def _scaled(places: int | None, value: Any) -> object:
    # Past 15 digits a float holds only noise, so 0.1 + 0.2 fits two places, and 2.555 does not.
    number = _number(f"{value:.15g}" if isinstance(value, float) and places else value)
    if number is not None and places is not None and has_more_places(number, places):
        raise ValueError(f"would be rounded to {places} decimal places; round it first")
    if isinstance(value, float):
        return Decimal(repr(value))  # PostgreSQL would keep only 15 digits of a float
    return value if isinstance(value, int | Decimal) else as_text(value)


def _float(is_single: bool, places: int | None, value: Any) -> object:
    if isinstance(value, float):
        return value
    if (number := _number(value)) is None:
        return as_text(value)
    kept = f"{float(number):.6g}" if is_single else repr(float(number))
    if Decimal(kept) != number and _exactly_stored(float(number), is_single) != number:
        raise ValueError("would be rounded by a floating-point column; convert it to float first")
    _scaled(places, number)
    return float(number)


def _exactly_stored(number: float, is_single: bool) -> Decimal:
    return Decimal(array("f" if is_single else "d", [number])[0])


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
    if isinstance(value, str):  # for a TIME column, which on MariaDB holds durations too
        with suppress(ValueError):
            moment = (time if value[2:3] == ":" else datetime).fromisoformat(value.strip())
    if not isinstance(moment, datetime | time):
        return value
    if moment.utcoffset() is not None and not keeps_zone:
        raise ValueError("has a time zone, which the column would drop; convert it first")
    if digits is None and isinstance(moment, datetime) and moment.time() != time():
        raise ValueError("has a time, which a date column would drop")
    if moment.microsecond % 10 ** (6 - (digits or 0)):
        raise ValueError(TOO_FINE)
    return moment
