"""Read from a server what Python's own types would lose.

A value comes as the usual Python value wherever that says it all, and otherwise as the
database's own text, which `write_sql` stores unchanged.
"""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from headrace.io.records.exact import JSON_NULL, JsonString, SpelledFloat, SpelledInterval, Verbatim
from headrace.io.records.values import json_float

# PostgreSQL's text for the dates and times that Python's types cannot hold.
BEYOND_PYTHON = re.compile(r"-?infinity|24:00:00.*|\d{4}-\d\d-\d\d.* BC|\d{5,}-\d\d-\d\d.*")


def shortest_single(number: float) -> float:
    """A single-precision number with the fewest digits that tell it from its neighbours."""
    for digits in (6, 7, 8):
        short = float(f"{number:.{digits}g}")
        with suppress(OverflowError):
            if struct.pack("<f", short) == struct.pack("<f", number):
                return short
    return float(f"{number:.9g}")


def read_json(data: str | bytes) -> object:
    text = data if isinstance(data, str) else data.decode()
    try:
        value = _DECODER.decode(text)
    except (ValueError, RecursionError):
        return Verbatim(text)
    return JSON_NULL if value is None else JsonString(value) if type(value) is str else value


def _number(text: str) -> object:
    number = json_float(text)
    if isinstance(number, float) and repr(number) != text:
        number = SpelledFloat(number)
        number.text = text
    return number


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("a dict cannot hold a key twice")
    return members


def has_a_key_twice(text: str) -> bool:
    try:
        if text.count(":") > 1:
            _KEY_CHECKER.decode(text)
    except (ValueError, RecursionError) as error:
        return type(error) is ValueError  # the others are left to the database
    return False


_KEY_CHECKER = json.JSONDecoder(parse_int=len, parse_float=len, object_pairs_hook=_members)
_DECODER = json.JSONDecoder(parse_float=_number, object_pairs_hook=_members)


def read_interval(text: str, load: Callable[[], timedelta]) -> object:
    """From PostgreSQL's text, and what the driver would make of it."""
    if "mon" in text or "year" in text:  # which have no fixed number of days
        return text
    value = load()
    days = re.match(r"(-?\d+) day", text)
    if abs(value).days * (-1 if value.days < 0 else 1) != (int(days[1]) if days else 0):
        value = SpelledInterval(value.days, value.seconds, value.microseconds)
        value.text = text
    return value
