"""Strict conversion of one value, which is a cell's text or comes from JSON or a database."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, Self, TypeAlias
from uuid import UUID

from headrace.io.records.columns import listed
from headrace.io.records.render import as_text

# Raises a ValueError whose message follows the value: "'x'" + " is not a whole number".
Parse: TypeAlias = Callable[[Any], Any]

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,9})?", re.IGNORECASE)
_WORD = re.compile("[a-df-z]", re.IGNORECASE)
_WHOLE = re.compile(r"([+-]?\d{1,4300})(\.00?|\.0{4,})?")  # "1.000" may be a thousand
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d($|[Tt ])|\d{8}($|T)")
# Python reads the ".30" of "10.30" and "9:10.30" as a fraction of a second.
_FALSE_FRACTION = re.compile(r"(^|[Tt ])\d\d(:?\d\d)?[.,]")

CURRENCY = re.compile(r"\s*[$\xa2-\xa5\u20a0-\u20c0]\s*")
MARKERS = frozenset({"NA", "NULL", "\\N"})
_GROUPING = {",": ",", ".": r"\.", " ": r"[ \xa0\u202f]", "'": r"['\u2019]", "_": "_"}

_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0"), False
)


@dataclass(frozen=True)
class Notation:
    """How a source writes numbers and dates."""

    decimal: str = "."
    thousands: str | None = None
    date_formats: tuple[str, ...] = ()
    has_options: bool = True  # whether the source takes decimal= and the like
    knows_markers: bool = False  # whether NA and its kin stand for None where text cannot

    def __post_init__(self) -> None:
        if self.decimal not in (".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}")
        if self.thousands not in (None, *_GROUPING) or self.thousands == self.decimal:
            raise ValueError(
                f"thousands must be ',', '.', ' ', '_' or \"'\", and not the decimal mark; "
                f"it is {self.thousands!r}, with decimal={self.decimal!r}"
            )
        for pattern in self.date_formats:
            if not _is_date_format(pattern):
                raise ValueError(
                    "date_format must be a strptime format with a year, such as '%d/%m/%Y %H:%M' "
                    f"(%m is the month, %M the minute), not {pattern!r}"
                )

    @classmethod
    def of_options(
        cls,
        into: type | None,
        decimal: str,
        thousands: str | None,
        date_format: str | Sequence[str] | None,
        missing: Sequence[str] | None,
    ) -> Self:
        """The one that a reader's options describe."""
        formats = (date_format,) if isinstance(date_format, str) else tuple(date_format or ())
        notation = cls(decimal, thousands, formats, knows_markers=missing is None)
        if into is None and (decimal != "." or thousands or formats):
            raise TypeError(
                "decimal=, thousands= and date_format= need into=: else text stays text"
            )
        return notation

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
            Path: _path,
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
        if self.thousands is not None:
            text = self._ungrouped(text, _GROUPING[self.thousands])
        # Swapped, so that the other mark is refused whichever it is.
        return (text if self.decimal == "." else text.translate({44: 46, 46: 44})).strip()

    def _ungrouped(self, text: str, mark: str) -> str:
        if not re.search(rf"[\d.,]{CURRENCY.pattern}[\d.,]", text):
            text = CURRENCY.sub("", text, count=1)
        # In threes, or as in India; anything else may be a decimal mark, and is left to be refused.
        groups = rf"[1-9]\d{{0,2}}({mark}\d{{3}})+|[1-9]\d?({mark}\d\d)+{mark}\d{{3}}"
        is_grouped = re.fullmatch(rf"\s*[+-]?({groups})(\{self.decimal}\d*)?\s*", text)
        return re.sub(mark, "", text) if is_grouped else text

    def _number_hint(self, text: str) -> str:
        if self.thousands is None and self.decimal == "." and _WORD.search(text):
            return ""  # No option would make a number of it.
        if not self.has_options:
            is_grouped = re.fullmatch(
                r"\s*[+-]?\d{1,3}([,.'_\s]\d{2,3})*[,.'_\s]\d{3}([.,]\d+)?\s*", text
            )
            return "; remove the thousands separators" if is_grouped else ""
        if self.thousands is not None:
            return f" with thousands={self.thousands!r} and decimal={self.decimal!r}"
        bare, hints = CURRENCY.sub("", text, count=1), []
        if self.decimal == "." and re.fullmatch(r"\s*[+-]?\d*,\d+\s*", bare):
            hints.append("for a decimal comma pass decimal=','")
        for mark, decimal in product(_GROUPING, self.decimal + ".,"):
            other = Notation(decimal, mark) if mark != decimal else None
            is_marked = bare != text or re.search(_GROUPING[mark], bare.strip())
            if other and is_marked and _NUMBER.fullmatch(other._with_point(text)):
                also = f", decimal={decimal!r}" * (decimal != self.decimal)
                hints.append(f"for separators or a currency sign pass thousands={mark!r}{also}")
                break
        if not hints and self.decimal == "," and "." in text:
            return " with a decimal comma"
        return "".join(f"; {hint}" for hint in hints)

    def _datetime(self, value: object) -> datetime:
        if isinstance(value, datetime):
            return value
        if isinstance(value, date):
            return datetime.combine(value, time())
        if isinstance(value, str):
            text = value.strip()
            if self.date_formats and (moment := self._by_format(text)):
                return moment
            # A file may mix a format with ISO, unless the format could be taken for that.
            is_excluded = any(pattern.startswith("%Y") for pattern in self.date_formats)
            # The pattern keeps fromisoformat from reading a timestamp as a date.
            if not is_excluded and _ISO_DATE.match(text) and not _FALSE_FRACTION.search(text):
                text = _whole_time(text)
                try:
                    return datetime.fromisoformat(text)
                except ValueError:
                    raise ValueError("is not a valid date or time") from None
        if type(value) in (int, float):
            raise ValueError("is a number, not a date; in a workbook, format the cell as a date")
        if self.date_formats:
            known = " or ".join(map(repr, self.date_formats))
            raise ValueError(f"is not a date in the format {known}; date_format= takes a list too")
        hint = "; say how it is written with date_format=, such as '%d/%m/%Y'"
        raise ValueError(f"is not an ISO date (2024-01-31){hint if self.has_options else ''}")

    def _by_format(self, text: str) -> datetime | None:
        found = {}
        for pattern in self.date_formats:
            with suppress(ValueError):
                found[_strptime(text, pattern)] = pattern
        if len(found) > 1:
            first, second, *_ = found.values()
            raise ValueError(f"is one date in the format {first!r}, and another in {second!r}")
        return next(iter(found), None)

    def _date(self, value: object) -> date:
        moment = self._datetime(value)
        if moment.time() != time() or moment.tzinfo:
            raise ValueError("has a time, which a date would lose; use a datetime")
        return moment.date()


def is_too_fine(text: str) -> bool:
    """Whether a time has digits past the microsecond, which Python would drop."""
    return bool(re.search(r"[.,]\d{6}0*[1-9]", text))


def _whole_time(text: str) -> str:
    """The text for `fromisoformat`, with Z for UTC. Digits that it would drop are refused."""
    if is_too_fine(text):
        raise ValueError("has a finer fraction of a second than a datetime keeps; use str")
    return re.sub(r"(?<=:\d\d)([.,]\d+)? ?(UTC|GMT)$", r"\1Z", text)


def _strptime(text: str, pattern: str) -> datetime:
    """`strptime`, but a `%Z` of UTC gives a zone. By itself, `%Z` would be read and dropped."""
    if "%Z" in pattern and "%z" not in pattern:
        text = re.sub(r"(?<![a-z])(UTC|GMT)(?![a-z])", "+0000", text, flags=re.IGNORECASE)
        pattern = pattern.replace("%Z", "%z")
    return datetime.strptime(text, pattern)


def _is_date_format(pattern: str) -> bool:
    """Whether a date survives being written and read in it. With %M for %m, none would."""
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

    __slots__ = ()


def json_float(text: str) -> float | Decimal:
    """A JSON fraction as a float, unless that would lose digits."""
    number = float(text)
    if len(text) <= 16 and "e" not in text and "E" not in text:  # so 15 digits at most
        return number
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
    expected = listed(list(exact))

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


def _path(value: object) -> Path:
    if not isinstance(value, Path) and not _text(value):
        raise ValueError("is not a path")  # Path would take it for the working folder.
    return Path(str(value))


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
    text = _whole_time(str(value).strip())
    try:
        if ":" in text and not _FALSE_FRACTION.search(text):
            return time.fromisoformat(text)
    except ValueError:
        pass
    raise ValueError("is not an ISO time (09:30:00)")


def _uuid(value: object) -> UUID:
    try:
        return UUID(str(value).strip())
    except ValueError:
        raise ValueError("is not a UUID") from None
