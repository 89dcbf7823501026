"""For each type of column, the rule that gives a value as the driver takes it, or refuses it."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable, Collection
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from headrace.io.records.columns import listed
from headrace.io.records.exact import JSON_NULL, SpelledInterval, Verbatim
from headrace.io.records.render import as_json, as_text
from headrace.io.records.values import JSON, Parse
from headrace.io.sql.database import Family
from headrace.io.sql.exact_values import BEYOND_PYTHON, has_a_key_twice, shortest_single
from headrace.io.sql.tables import SqlType
from headrace.io.sql.write.containers import array_text, multirange_text, range_text
from headrace.io.sql.write.new_columns import has_more_places, sqlite_value, survives_float
from headrace.io.sql.write.parsing import TOO_FINE, duration, not_too_fine, parser

_SQLITE_NUMBER = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?\s*", re.IGNORECASE | re.ASCII)
_CONTAINERS = {"array": array_text, "range": range_text, "multirange": multirange_text}


class Rules:
    """Each rule gives a value as the driver takes it, or raises what is wrong with it."""

    def __init__(self, family: Family) -> None:
        self.family = family
        self.doubts: dict[SqlType, dict[str, None]] = {}  # to be put to the database
        self.local_times: list[Collection[Any]] = []  # which the session's zone may not have

    def for_cell(self, kind: SqlType) -> Parse:
        fit = self._for_value(kind, is_inside=False)
        keeps_blanks = kind.holds in ("text", "any", "set") or kind.is_fixed or "" in kind.labels

        def fit_cell(value: Any) -> object:
            if value is JSON_NULL and kind.holds != "json":
                return None
            if type(value) is str and not keeps_blanks and not value.strip():
                return fit(value) if value and kind.holds == "bytes" else None
            return fit(value)

        return fit_cell

    def _for_value(self, kind: SqlType, *, is_inside: bool) -> Parse:
        rule: Callable[[SqlType, Any], object]
        if kind.item is not None:
            return partial(
                _CONTAINERS[kind.holds], kind, self._for_value(kind.item, is_inside=True)
            )
        if self.family == "sqlite" and kind.holds not in ("text", "float"):
            rule = _sqlite
        else:
            rule = getattr(self, f"_{kind.holds}")
        if (parse := parser(kind)) is None:
            return partial(rule, kind)
        is_moment = self.family == "postgresql" and kind.holds in ("date", "datetime", "time")

        def read_and_fit(value: Any) -> object:
            if isinstance(value, str):
                if is_moment and BEYOND_PYTHON.fullmatch(value):
                    return self._other(kind, value)
                if is_inside and value in ("NaN", "Infinity", "-Infinity"):
                    return rule(kind, float(value))
                parsed = parse(value)
                if not (type(value) is Verbatim and rule is _sqlite and kind.holds == "date"):
                    value = parsed
            return rule(kind, value)

        return read_and_fit

    def _unknown(self, kind: SqlType, value: Any) -> object:
        raise ValueError(f"cannot be checked against a column of type {kind.sql}")

    def _other(self, kind: SqlType, value: Any) -> object:
        self.doubts.setdefault(kind, {})[text := _as_text(value)] = None
        return text

    def _literal(self, kind: SqlType, value: Any) -> object:
        if isinstance(value, int | float | Decimal):
            raise ValueError(f"is a number, where {kind.sql} takes text")
        return _as_text(value)

    def _text(self, kind: SqlType, value: Any) -> object:
        text = _as_text(value)
        # The server itself refuses too many bytes, unless it can cut spaces to make them fit.
        may_be_cut = counts_bytes(kind) and text.endswith(" ")
        if kind.size is not None and len(text.encode() if may_be_cut else text) > kind.size:
            raise ValueError(f"is too long for {kind.sql}")
        if kind.is_fixed and text.endswith(" "):
            raise ValueError(f"ends in a space, which {kind.sql} would drop")
        if self.family == "postgresql" and "\0" in text:
            raise ValueError("holds a NUL character, which PostgreSQL cannot store")
        return text

    def _bytes(self, kind: SqlType, value: Any) -> object:
        if isinstance(value, str):
            is_hex = self.family == "postgresql" and re.fullmatch(r"\\x[0-9a-fA-F]*", value)
            value = bytes.fromhex(value[2:]) if is_hex else value.encode()
        if not isinstance(value, bytes):
            raise ValueError("is not bytes")
        if kind.is_fixed and len(value) != kind.size:
            raise ValueError(f"would be padded or cut to the size of {kind.sql}")
        return value

    def _json(self, kind: SqlType, value: Any) -> object:
        if kind.sql == "jsonb" and type(value) in (str, Verbatim) and has_a_key_twice(value):
            raise ValueError("has a key twice, of which jsonb would drop one")
        return _json_text(value)

    def _enum(self, kind: SqlType, value: Any) -> object:
        # MariaDB would take "1" for the first label, and "A" for "a".
        if (text := _as_text(value)) not in kind.labels:
            raise ValueError(f"is not one of {listed(sorted(kind.labels))}")
        return text

    def _set(self, kind: SqlType, value: Any) -> object:
        members = value if isinstance(value, list) else _as_text(value).split(",")
        return ",".join(str(self._enum(kind, each)) for each in members) if value != "" else ""

    def _bool(self, kind: SqlType, value: Any) -> object:
        return JSON.parsers[bool](value)

    def _int(self, kind: SqlType, value: Any) -> object:
        number = _number(value)
        if not number.is_finite() or number.adjusted() > 20:
            raise ValueError(f"is out of the range of {kind.sql}")
        _check_places(number, 0)
        if kind.size and not -(2 ** (kind.size - 1)) <= number < 2 ** (kind.size - 1):
            raise ValueError(f"is out of the range of {kind.sql}")
        return int(number)

    def _year(self, kind: SqlType, value: Any) -> object:
        if (year := self._int(kind, value)) != 0 and year not in range(1901, 2156):
            raise ValueError("is not a year from 1901 to 2155")
        return year

    def _bits(self, kind: SqlType, value: Any) -> object:
        if isinstance(value, bytes):
            value = int.from_bytes(value)
        elif isinstance(value, str):  # PostgreSQL prints every bit
            is_binary = len(value) == kind.size and set(value) <= set("01")
            value = int(value, 2) if is_binary else JSON.parsers[int](value)
        number = _number(value)
        if not (number.is_finite() and 0 <= number < 2 ** (kind.size or 1)):
            raise ValueError(f"is out of the range of {kind.sql}")
        _check_places(number, 0)
        return int(number)

    def _decimal(self, kind: SqlType, value: Any) -> object:
        number = _number(value)
        if not number.is_finite():
            return self._not_finite(number)
        if kind.size is not None and kind.places is not None:
            _check_places(_without_noise(value) if kind.places > 0 else number, kind.places)
            if number and number.adjusted() >= kind.size - kind.places:
                raise ValueError(f"is out of the range of {kind.sql}")
        return number

    def _float(self, kind: SqlType, value: Any) -> object:
        number = _number(value)
        if not number.is_finite():
            return self._not_finite(float(number))
        if kind.places is not None:
            _check_places(_without_noise(value), kind.places)
        stored = printed = float(number)
        if kind.size == 32 and math.isfinite(stored):
            try:
                (stored,) = struct.unpack("<f", struct.pack("<f", stored))
            except OverflowError:
                stored = math.inf
            printed = shortest_single(stored)
        meant = (number, _without_noise(value), Decimal(value))
        if Decimal(repr(printed)) not in meant and Decimal(stored) not in meant:
            advice = "round it" if kind.size == 32 else "convert it to float"
            raise ValueError(f"would be rounded by a floating-point column; {advice} first")
        return stored

    def _not_finite(self, number: float | Decimal) -> object:
        if self.family == "postgresql":  # as text, since psycopg2 sends any such Decimal as NaN
            return "NaN" if Decimal(number).is_nan() else str(number)
        if self.family == "sqlite" and math.isinf(number):
            return number
        raise ValueError(_NO_NAN)

    def _date(self, kind: SqlType, value: Any) -> object:
        if not isinstance(value, date):
            raise ValueError("is not a date")
        if isinstance(value, datetime):
            _check_clock(kind, value)
            if value.time() != time():
                raise ValueError("has a time, which a date column would drop")
            return value.date()
        return value

    def _datetime(self, kind: SqlType, value: Any) -> object:
        if not isinstance(value, date):
            raise ValueError("is not a date and time")
        if isinstance(value, datetime):
            _check_clock(kind, value)
        if kind.has_zone:
            self.local_times.append([value])
        return value

    def _time(self, kind: SqlType, value: Any) -> object:
        if isinstance(value, timedelta) and not value.days:  # as MariaDB's drivers give a TIME
            value = (datetime.min + value).time()
        if not isinstance(value, time):
            raise ValueError("is not a time of day")
        _check_clock(kind, value)
        return value.isoformat()

    def _interval(self, kind: SqlType, value: Any) -> object:
        """PostgreSQL's INTERVAL, and MariaDB's TIME, which may be negative or many hours."""
        if self.family == "postgresql" and isinstance(value, str | SpelledInterval):
            text = not_too_fine(value if isinstance(value, str) else value.text)
        else:
            if isinstance(value, time):
                _check_clock(kind, value)
            if isinstance(value, str | time):
                value = duration(as_text(value))
            if not isinstance(value, timedelta):
                raise ValueError("is not a duration")
            _check_fraction(value.microseconds, kind)
            sign, size = "-" * (value.days < 0), abs(value)
            clock = (datetime.min + (size - timedelta(size.days))).time()
            if self.family == "mysql":
                return f"{sign}{size.days * 24 + clock.hour}{clock.isoformat()[2:]}"
            text = f"{sign}{size.days} days {sign}{clock}"
        return text if kind.sql == "interval" else self._other(kind, text)


_NO_NAN = "cannot be stored; use None for a missing number"


def counts_bytes(kind: SqlType) -> bool:
    """Whether it is one of MariaDB's TEXT types, whose size is not in characters."""
    return "text" in kind.sql


def _as_text(value: Any) -> str:
    try:
        return as_text(value)
    except ValueError as error:
        raise ValueError(f"cannot be stored as text: {error}") from None


def _json_text(value: Any) -> str:
    try:
        return value if type(value) in (str, Verbatim) else as_json(value)
    except ValueError as error:
        raise ValueError(f"cannot be stored as JSON: {error}") from None


def _number(value: Any) -> Decimal:
    """A float is the number that it prints as."""
    if not isinstance(value, int | float | Decimal):
        raise ValueError("is not a number")
    return Decimal(float.__repr__(value) if isinstance(value, float) else value)


def _without_noise(value: Any) -> Decimal:
    """Past 15 digits a float holds only noise, so 0.1 + 0.2 fits two places, and 2.555 does not."""
    return Decimal(f"{value:.15g}" if isinstance(value, float) else value)


def _check_places(number: Decimal, places: int) -> None:
    if has_more_places(number, places):
        raise ValueError(f"would be rounded to {places} decimal places; round it first")


def _check_clock(kind: SqlType, moment: datetime | time) -> None:
    if moment.utcoffset() is not None and not kind.has_zone:
        raise ValueError("has a time zone, which the column would drop; convert it first")
    _check_fraction(moment.microsecond, kind)


def _check_fraction(microseconds: int, kind: SqlType) -> None:
    if microseconds % 10 ** (6 - (kind.places or 0)):
        raise ValueError(TOO_FINE)


def _sqlite(kind: SqlType, value: Any) -> object:
    """Any column holds any value, but most turn text that looks like a number into a number."""
    if isinstance(value, float) and math.isnan(value):
        raise ValueError(_NO_NAN)
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        value = Decimal(value)
    is_json = kind.holds == "json" and not isinstance(value, bytes)
    stored = _json_text(value) if is_json else sqlite_value(value)
    if kind.holds == "any" or not (isinstance(stored, str) and _SQLITE_NUMBER.fullmatch(stored)):
        return stored
    number = Decimal(stored) if len(stored.lower().partition("e")[2]) < 9 else Decimal("NaN")
    is_whole = re.fullmatch(r"\s*[+-]?\d+\s*", stored) and -(2**63) <= number < 2**63
    if not is_whole and not survives_float(number):
        raise ValueError(
            "has more digits than a numeric column of SQLite keeps; "
            "round it first, or make the column TEXT"
        )
    if isinstance(value, str) and not is_json and as_text(kept := sqlite_value(number)) != stored:
        raise ValueError(f"would be stored as the number {kept}; make the column TEXT")
    return stored
