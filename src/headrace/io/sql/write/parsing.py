"""Read text, such as a CSV cell, for a column of another type, by the rules of `into=`.

Left to itself, PostgreSQL would guess between day and month, and SQLite would store "n/a" and ""
among the numbers.
"""

import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal

from headrace.io.records.values import JSON, Parse, is_too_fine
from headrace.io.sql.tables import SqlType

TOO_FINE = "has a finer fraction of a second than the column keeps; round it first"

# As Python, MariaDB and PostgreSQL print one.
_DURATION = re.compile(r"(?:(-?\d{1,9}) days?,? )?(-?)(\d{1,9}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")


def parser(kind: SqlType) -> Parse | None:
    """None for a column that takes text as it is."""
    if kind.sql.startswith("tinyint(1)"):
        return _flag
    return _PARSERS.get(kind.holds)


def not_too_fine(text: str) -> str:
    if is_too_fine(text):
        raise ValueError(TOO_FINE)
    return text


def duration(text: str) -> timedelta:
    if not (found := _DURATION.fullmatch(not_too_fine(text).strip())):
        raise ValueError("is not a time or a duration (09:30:00)")
    days, minus, hours, minutes, seconds = found.groups("0")
    clock = timedelta(hours=int(hours), minutes=int(minutes), seconds=float(seconds))
    return timedelta(int(days)) + (-clock if minus else clock)


def _flag(text: str) -> object:
    """MariaDB's BOOLEAN is a TINYINT(1), which holds small numbers too."""
    return int(text) if re.fullmatch(r"-?\d+", text) else JSON.parsers[bool](text)


def _approximate(text: str) -> object:
    """Text may be a float printed in full, which is no more exact than that float."""
    number = JSON.parsers[Decimal](text)
    is_printed = len(number.as_tuple().digits) > 15 and Decimal(f"{float(number):.17g}") == number
    return float(number) if is_printed else number


def _time(text: str) -> object:
    if found := re.fullmatch(r"\s*(\d\d?)(:[\d:.]+?)\s*([AaPp])[Mm]\s*", not_too_fine(text)):
        hour = int(found[1])
        text = f"{hour % 12 + 12 * (found[3] in 'Pp')}{found[2]}" if hour <= 12 else text
    return JSON.parsers[time](re.sub(r"^\s*(?=\d:)", "0", text))


_PARSERS: dict[str, Parse] = {
    "bool": JSON.parsers[bool],
    "int": JSON.parsers[int],
    "year": JSON.parsers[int],
    "float": _approximate,
    "decimal": JSON.parsers[Decimal],
    "date": JSON.parsers[date],
    "datetime": lambda text: JSON.parsers[datetime](not_too_fine(text)),
    "time": _time,
}
