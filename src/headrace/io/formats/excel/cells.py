"""Values as a workbook's cells. One that a cell's own types would change is written as text."""

import math
import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeAlias

from headrace.io.records.plain import plain
from headrace.io.records.render import as_text

Cell: TypeAlias = str | bool | tuple[float, str] | None  # a number goes with its format

_LONGEST_TEXT = 32_767
_DIGITS = 15  # that Excel keeps of what is typed
_DAY, _EPOCH = timedelta(days=1), datetime(1899, 12, 30)
_FIRST_TRUE_DAY = datetime(1900, 3, 1)  # Excel counts a 29 February before it.
# XlsxWriter escapes these so that they read back as other characters.
_BADLY_ESCAPED = re.compile(r"_x[0-9A-Fa-f]{4}(_x[0-9A-Fa-f]{4}_|[\0-\x08\x0b-\x1f\ufffe\uffff])")


def as_cell(value: Any) -> Cell:
    if type(value) is str:
        return _text(value)
    if (value := plain(value)) is None or isinstance(value, bool):
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"a workbook has no way to write {value}; use None for no number")
        return float(value), ""
    if isinstance(value, int) and abs(value) < 10**_DIGITS:
        return int(value), "" if abs(value) < 10**11 else "0"  # or else shown as 1E+11
    if isinstance(value, Decimal) and value.is_finite():
        _, digits, exponent = value.as_tuple()
        if len(digits) <= _DIGITS and value.adjusted() < _DIGITS and int(exponent) >= -30:
            return float(value), f"0.{'0' * -int(exponent)}".rstrip(".")
    if isinstance(value, date | time | timedelta) and (moment := _moment(value)):
        return moment
    return _text(as_text(value))


def _text(text: str) -> str:
    if (len(text) if text.isascii() else len(text.encode("utf-16-le")) // 2) > _LONGEST_TEXT:
        raise ValueError(f"the text is longer than the {_LONGEST_TEXT:,} characters of a cell")
    if "_x" in text and (found := _BADLY_ESCAPED.search(text)):
        raise ValueError(f"the text holds {found[0]!r}, which a workbook would change")
    return text


def _moment(value: date | time | timedelta) -> tuple[float, str] | None:
    if getattr(value, "tzinfo", None):
        return None
    if isinstance(value, timedelta):
        since, shown = value, "[h]:mm:ss"
    elif isinstance(value, time):
        since, shown = datetime.combine(_EPOCH, value) - _EPOCH, "hh:mm:ss"
    else:
        has_time = isinstance(value, datetime)
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        if moment < _FIRST_TRUE_DAY:
            return None
        since, shown = moment - _EPOCH, "yyyy-mm-dd" + " hh:mm:ss" * has_time
    if since.microseconds % 1000 or since.days < 0:
        return None
    return since / _DAY, shown + ".000" * bool(since.microseconds)
