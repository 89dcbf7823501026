"""Transforms of dates, periods and durations. Nothing is guessed, and nothing comes from today."""

import calendar
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import ROUND_HALF_UP
from typing import Annotated, Literal, NotRequired

from dateutil import parser
from pydantic import AfterValidator
from typing_extensions import TypedDict

from headrace.io.errors import excerpt
from headrace.io.records.values import is_too_fine
from headrace.jobs.errors import Unfit
from headrace.jobs.transforms.scalars import is_empty, number_of, text_of

# Parsing against two defaults shows which parts were filled in. The days are weeks apart, since a
# lone weekday moves the default forward.
_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 20)
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]|$)|\d{8}(T|$)")
_YEAR_FIRST = re.compile(r"(?:[^\W\d]+,?\s+)?\d{4}(?:[-/. ](\d\d?)[-/. ]\d|(\d\d)\d\d)")
_MONTH_NAME = re.compile("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d)")
_NEEDS_FORMAT = "needs a format, as in to_date: '%d/%m/%Y'"
_RUBY_DIRECTIVES = {
    "%F": "%Y-%m-%d", "%D": "%m/%d/%y", "%T": "%H:%M:%S", "%R": "%H:%M", "%h": "%b",
    "%e": "%d", "%-d": "%d", "%-m": "%m", "%k": "%H", "%l": "%I", "%L": "%f", "%:z": "%z",
}  # fmt: skip


def _python_format(text: str) -> str:
    """`strptime` would put a missing year in 1900, and drop the zone that `%Z` reads."""
    text = re.sub("%[-:]?.", lambda found: _RUBY_DIRECTIVES.get(found[0], found[0]), text)
    letters = set(re.findall("%(.)", text))
    if not letters & set("YyGcx"):
        raise ValueError("the format has no year; add %Y")
    if "Z" in letters:
        raise ValueError("a zone's name (%Z) is not read; use %z for an offset, or the text itself")
    try:
        datetime.strptime(datetime(2031, 4, 5, tzinfo=UTC).strftime(text), text)
    except (ValueError, re.error):
        raise ValueError(f"{text!r} is not a format that Python's strptime reads") from None
    return text


Format = Annotated[str, AfterValidator(_python_format)]


class Period(TypedDict):
    type: Literal["start", "end"]
    date_format: Format
    quarter_type: NotRequired[Literal["ordinal", "numeric"] | None]


def to_datetime(value: object, date_format: Format | None = None) -> datetime | None:
    if is_empty(value):
        return None
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime.combine(value, time())
    text = str(value).strip()
    if is_too_fine(text):
        raise Unfit(f"{excerpt(text)} has a finer fraction of a second than a time keeps")
    return _parsed(text, date_format)


def _parsed(text: str, date_format: str | None) -> datetime:
    if date_format is not None:
        return _formatted(text, date_format)
    if _ISO.match(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    return _spelled(text)


def to_date(value: object, date_format: Format | None = None) -> date | None:
    is_text = isinstance(value, str) and value.strip()
    moment = (
        _parsed(str(value).strip(), date_format) if is_text else to_datetime(value, date_format)
    )
    return moment and moment.date()


def _formatted(text: str, date_format: str) -> datetime:
    try:
        return datetime.strptime(text, date_format)
    except ValueError:
        raise Unfit(f"{excerpt(text)} is not a date in the format {date_format!r}") from None


def _spelled(text: str) -> datetime:
    try:
        first, second = (parser.parse(text, default=day, tzinfos=_zone) for day in _DEFAULTS)
    except Unfit:
        raise
    except (ValueError, ArithmeticError):
        raise Unfit(f"{excerpt(text)} is not a date, or {_NEEDS_FORMAT}") from None
    if first != second:
        raise Unfit(f"{excerpt(text)} lacks a year, a month or a day")
    year_first = _YEAR_FIRST.match(text)
    in_order = year_first and int(year_first[1] or year_first[2]) == first.month
    if not in_order and not (_MONTH_NAME.search(text) and f"{first.year:04}" in text):
        raise Unfit(f"{excerpt(text)} can be read as more than one date, and {_NEEDS_FORMAT}")
    if re.search(r"(?:UTC|GMT)[-+]", text):  # dateutil reads this sign backwards, as POSIX does
        return first.replace(tzinfo=timezone(-(first.utcoffset() or timedelta())))
    return first


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    """Left alone, dateutil drops a zone that it doesn't know, or takes this machine's."""
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    if name is not None:
        raise Unfit(f"the time zone {name!r} is ambiguous; it needs an offset such as -05:00")
    return None


def parse_period(value: object, period: Period) -> str | None:
    """The first or last day of the month or quarter that `value` names."""
    if is_empty(value):
        return None
    parsed = _formatted(str(value).strip(), period["date_format"])
    first = last = parsed.month
    if quarter_type := period.get("quarter_type"):
        last = parsed.month * 3 if quarter_type == "ordinal" else parsed.month
        first = last - 2
        if first < 1 or last > 12:
            raise Unfit(f"{excerpt(value)} does not name a quarter")
    if period["type"] == "start":
        return date(parsed.year, first, 1).isoformat()
    return date(parsed.year, last, calendar.monthrange(parsed.year, last)[1]).isoformat()


def seconds_to_iso(value: object) -> str | None:
    if is_empty(value):
        return None
    total = int(number_of(value).to_integral_value(ROUND_HALF_UP))
    minutes, seconds = divmod(abs(total), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = (hours, "H"), (minutes, "M"), (seconds, "S")
    clock = "".join(f"{count}{unit}" for count, unit in parts if count)
    text = (f"{days}D" if days else "") + (f"T{clock}" if clock else "")
    return f"{'-' if total < 0 else ''}P{text or 'T0S'}"


def military_to_iso(value: object) -> str | None:
    if is_empty(value):
        return None
    clock = _CLOCK.fullmatch(text_of(value).strip())
    if clock is None:
        raise Unfit(f"{excerpt(value)} is not a duration such as 1:02:03 or 4:05")
    hours, minutes, seconds = map(int, clock.groups("0"))
    return f"PT{hours}H{minutes}M{seconds}S"
