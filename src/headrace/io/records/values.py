"""Strict conversion of one value, which is a cell's text or comes from JSON or a database."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property
from typing import Any, TypeAlias
from uuid import UUID

from headrace.io.records.render import as_text

# Raises a ValueError whose message follows the value: "'x'" + " is not a whole number".
Parse: TypeAlias = Callable[[Any], Any]

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,9})?", re.IGNORECASE)
_WHOLE = re.compile(r"([+-]?\d{1,4300})(\.00?|\.0{4,})?")  # "1.000" may be a thousand
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d($|[Tt ])|\d{8}($|T)")
# Python reads the ".30" of "10.30" and "9:10.30" as a fraction of a second.
_FALSE_FRACTION = re.compile(r"(^|[Tt ])\d\d(:?\d\d)?[.,]")

_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0"), False
)


@dataclass(frozen=True)
class Notation:
    """How a source writes numbers and dates."""

    decimal: str = "."
    date_format: str | None = None
    has_options: bool = True  # whether the source takes decimal= and date_format=

    def __post_init__(self) -> None:
        if self.decimal not in (".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}")
        if self.date_format is not None and not _is_date_format(self.date_format):
            raise ValueError(
                "date_format must be a strptime format with a year, such as '%d/%m/%Y %H:%M' "
                f"(%m is the month, %M the minute), not {self.date_format!r}"
            )

    @cached_property
    def parsers(self) -> dict[object, Parse]:
        """The parser for each plain type that we know."""
        return {
            str: _text,
            bytes: _bytes,
            bool: _truth,
            int: self._whole,
            float: self._float,
            Decimal: self._exact,
            date: self._date,
            datetime: self._datetime,
            time: _time,
            UUID: _uuid,
        }

    def _exact(self, value: object) -> Decimal:
        if isinstance(value, str):
            if not _NUMBER.fullmatch(text := self._with_point(value)):
                raise ValueError(f"is not a number{self._number_hint(value)}")
            return Decimal(text)
        if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
            number = Decimal(repr(value) if isinstance(value, float) else value)
            if number.is_finite():
                return number
        raise ValueError("is not a number")

    def _float(self, value: object) -> float:
        if not math.isfinite(number := float(self._exact(value))):
            raise ValueError("is too large for a float")
        return number

    def _whole(self, value: object) -> int:
        if isinstance(value, str):
            if match := _WHOLE.fullmatch(self._with_point(value)):
                return int(match[1])
            raise ValueError(f"is not a whole number{self._number_hint(value)}")
        if type(value) is int:
            return value
        number = self._exact(value)
        if number != number.to_integral_value() or number.adjusted() > 4300:
            raise ValueError("is not a whole number")
        return int(number)

    def _with_point(self, text: str) -> str:
        # Swapped, so that the other mark is refused whichever it is.
        return (text if self.decimal == "." else text.translate({44: 46, 46: 44})).strip()

    def _number_hint(self, text: str) -> str:
        grouped = "; remove the thousands separators"
        if self.decimal == "." and re.fullmatch(r"\s*[+-]?\d*,\d+\s*", text) and self.has_options:
            may_group = re.search(r"\d,\d{3}\b", text)
            return "; for a decimal comma pass decimal=','" + (
                ", or else remove the thousands separators" if may_group else ""
            )
        if re.fullmatch(r"\s*[+-]?\d{1,3}([,.'_\s]\d{2,3})*[,.'_\s]\d{3}([.,]\d+)?\s*", text):
            return grouped
        return " with a decimal comma" if self.decimal == "," and "." in text else ""

    def _datetime(self, value: object) -> datetime:
        if isinstance(value, datetime):
            return value
        if isinstance(value, date):
            return datetime.combine(value, time())
        if isinstance(value, str):
            text = value.strip()
            if self.date_format:
                try:
                    return datetime.strptime(text, self.date_format)
                except ValueError:
                    # A file may mix the two, unless the format could be taken for ISO.
                    if self.date_format.startswith("%Y"):
                        text = ""
            # The pattern keeps fromisoformat from reading a timestamp as a date.
            if _ISO_DATE.match(text) and not _FALSE_FRACTION.search(text):
                try:
                    return datetime.fromisoformat(text)
                except ValueError:
                    raise ValueError("is not a valid date or time") from None
        if self.date_format:
            raise ValueError(f"is not a date in the format {self.date_format!r}")
        hint = "; say how it is written with date_format=, such as '%d/%m/%Y'"
        raise ValueError(f"is not an ISO date (2024-01-31){hint if self.has_options else ''}")

    def _date(self, value: object) -> date:
        moment = self._datetime(value)
        if moment.time() != time() or moment.tzinfo:
            raise ValueError("has a time, which a date would lose; use a datetime")
        return moment.date()


def _is_date_format(pattern: str) -> bool:
    """Whether a date comes back from it. With %M for %m, every date would be in January."""
    if not re.search("%[YyGcx]", pattern):
        return False
    try:
        found = datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(pattern), pattern)
    except (ValueError, re.error):
        return False
    return found.month == 2 or not re.search("%[dM]", pattern)


JSON = Notation(has_options=False)


class JsonNumber(Decimal):
    """A JSON fraction, kept exact until a field's type says what it should be."""


def json_float(text: str) -> float | Decimal:
    """A JSON fraction as a float, unless that would lose digits."""
    number = float(text)
    if repr(number) == text or Decimal(text) in (Decimal(repr(number)), Decimal(f"{number:.17g}")):
        return number
    return Decimal(text)


def untyped(value: object) -> object:
    """A value for a field that names no type: what it would be in a dict row."""
    if isinstance(value, JsonNumber):
        return json_float(str(value))
    if isinstance(value, list):
        return list(map(untyped, value))
    if isinstance(value, dict):
        return {key: untyped(item) for key, item in value.items()}
    return value


def choice(options: Iterable[object]) -> Parse:
    """A parser for an Enum's members or a Literal's values, in any letter case."""
    exact = {as_text(option): option for option in options}
    by_name = {option.name: option for option in exact.values() if isinstance(option, Enum)}
    loose = _unambiguous(by_name) | _unambiguous(exact)
    expected = ", ".join(map(repr, list(exact)[:20])) + (", ..." if len(exact) > 20 else "")

    def parse(value: object) -> object:
        if value is None:
            raise ValueError("is missing")
        text = as_text(value)
        found = exact.get(text, exact.get(text.strip(), loose.get(text.strip().casefold())))
        if found is None:
            raise ValueError(f"is not one of {expected}")
        return found

    return parse


def _unambiguous(options: dict[str, Any]) -> dict[str, object]:
    folded: dict[str, object] = {}
    for text, option in options.items():
        key = text.casefold()
        folded[key] = None if key in folded else option
    return folded


def _text(value: object) -> str:
    if isinstance(value, UUID):  # which PostgreSQL gives where the others give text
        return str(value)
    if not isinstance(value, str):
        raise ValueError("is not text")
    return value


def _bytes(value: object) -> bytes:
    if not isinstance(value, bytes | memoryview):
        raise ValueError("is not bytes")
    return bytes(value)


def _truth(value: object) -> bool:
    if (truth := _TRUTHS.get(str(value).strip().lower())) is None:
        raise ValueError("is not true or false")
    return truth


def _time(value: object) -> time:
    if isinstance(value, timedelta) and not value.days:  # as MariaDB's drivers give a TIME
        return (datetime.min + value).time()
    try:
        if ":" in (text := str(value).strip()) and not _FALSE_FRACTION.search(text):
            return time.fromisoformat(text)
    except ValueError:
        pass
    raise ValueError("is not an ISO time (09:30:00)")


def _uuid(value: object) -> UUID:
    try:
        return UUID(str(value).strip())
    except ValueError:
        raise ValueError("is not a UUID") from None
