"""Shortcuts that fit a whole column at once, if all its values have their usual form.

They give what the rules would, or None.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable
from datetime import date, datetime
from decimal import Decimal
from itertools import compress, count
from operator import not_
from typing import Any

from headrace.io.records.columns import UnparsedColumn
from headrace.io.sql.database import Family
from headrace.io.sql.tables import SqlType
from headrace.io.sql.write.batches import CUT, StoredColumn, each_is
from headrace.io.sql.write.value_rules import counts_bytes

_DATE = r"\d\d\d\d-\d\d-\d\d"
_CLOCK = r"[T ](?!24)\d\d:\d\d:\d\d"
_NUMBER = r"-?+\d++(?:\.\d++)?+"
_FLOAT_DIGITS = 15


def as_they_are(cells: StoredColumn, kind: SqlType, family: Family) -> list[Any] | None:
    """For values that the rules would not touch."""
    kinds = cells.kinds
    if family == "sqlite" and kind.holds not in ("text", "float", "json"):
        is_ready = kinds <= {"int", "wide", "float", "bool", "bytes"}
    elif kind.holds == "text" and kinds <= {"text"}:
        is_ready = not kind.is_fixed and _is_sound_text(cells, kind, family)
    elif kind.holds == "int" and kinds <= {"int", "wide"}:
        largest = max(map(abs, filter(None, cells.values)), default=0)
        is_ready = kind.size is None or largest < 2 ** (kind.size - 1)
    elif kind.holds == "float" and kind.size != 32 and kind.places is None:
        is_ready = kinds <= {"float"}
    elif kind.holds == "datetime" and kind.places == 6:
        is_ready = kinds <= ({"datetime", "zoned"} if kind.has_zone else {"datetime"})
    else:
        is_ready = kinds <= {kind.holds} & {"bool", "date"}
    return cells.values if is_ready else None


def _is_sound_text(cells: StoredColumn, kind: SqlType, family: Family) -> bool:
    text = cells.held if isinstance(cells.held, str) else "".join(filter(None, cells.held))
    if kind.size is not None:
        room = kind.size // 4 if counts_bytes(kind) else kind.size
        if len(text) > room and max(map(len, filter(None, cells.values)), default=0) > room:
            return False
    return family != "postgresql" or "\0" not in text


def from_texts(cells: StoredColumn, kind: SqlType, family: Family) -> Collection[Any] | None:
    """For numbers and dates whose text every database reads as we do. It needs no escaping."""
    if kind.holds not in _FORMS or (text := _joined(cells)) is None:
        return None
    is_sqlite = family == "sqlite"
    pattern_for, parse = _FORMS[kind.holds]
    pattern = pattern_for(kind, is_sqlite)
    if not pattern or not each_is(pattern.replace(r"\d", "[0-9]"), text):  # which is quicker
        return None
    texts = (text.replace("T", " ") if kind.holds == "datetime" else text).split(CUT)
    if kind.holds in ("date", "datetime"):
        try:
            list(map(parse, filter(None, texts)))
        except ValueError:
            return None
        if is_sqlite:
            return texts if all(texts) else [each or None for each in texts]
        return UnparsedColumn(texts, parse)
    if kind.holds == "int" and not _is_in_range(texts, kind.size):
        return None
    is_inexact = kind.holds == "float" or (is_sqlite and kind.holds == "decimal")
    if is_inexact and not _are_floats(texts):
        return None
    if not is_sqlite:
        return UnparsedColumn(texts, parse)
    if kind.holds == "decimal":  # which SQLite holds as an int if it is whole
        return [
            int(n) if n is not None and n.is_integer() else n for n in UnparsedColumn(texts, float)
        ]
    return list(UnparsedColumn(texts, parse))


def unusual(cells: StoredColumn, kind: SqlType, family: Family) -> Iterable[int]:
    """The places of the cells that may be why `from_texts` gave None. It is only a hint."""
    pattern = kind.holds in _FORMS and _FORMS[kind.holds][0](kind, family == "sqlite")
    if not (pattern and isinstance(cells.held, str)):
        return range(len(cells.values))
    is_usual = re.compile(pattern).fullmatch
    odd = list(compress(count(), map(not_, map(is_usual, cells.texts))))
    return odd if any(cells.texts[n] for n in odd) else range(len(cells.texts))


def _joined(cells: StoredColumn) -> str | None:
    if isinstance(cells.held, str):
        return cells.held
    if cells.kinds != {"text"} or not set(map(type, cells.held)) <= {str, type(None)}:
        return None
    text = CUT.join([each or "" for each in cells.held])
    return text if text.count(CUT) < len(cells.held) else None


def _are_floats(texts: list[str]) -> bool:
    """Whether each is short enough to survive as a float, or is how a float prints."""
    return max(map(len, texts)) <= _FLOAT_DIGITS or all(
        len(each) <= _FLOAT_DIGITS or repr(float(each)) == each for each in texts
    )


def _is_in_range(texts: list[str], bits: int | None) -> bool:
    if bits is None or bits >= 64 or max(map(len, texts)) < len(str(2 ** (bits - 1))):
        return True
    return max(map(abs, map(int, filter(None, texts)))) < 1 << bits - 1


def _decimal(kind: SqlType, is_sqlite: bool) -> str | None:
    if is_sqlite:
        return r"-?+\d{1,15}+(?:\.\d++)?+"
    if kind.size is None or kind.places is None:
        return _NUMBER
    fraction = rf"(?:\.\d{{1,{kind.places}}}+)?+" if kind.places else ""
    whole = kind.size - kind.places
    return rf"-?+\d{{1,{whole}}}+{fraction}" if 0 < whole <= kind.size else None


def _datetime(kind: SqlType, is_sqlite: bool) -> str:
    if is_sqlite:  # which keeps the text, so it must be what `isoformat` gives
        return rf"{_DATE}{_CLOCK}(?:\.(?!000000)\d{{6}})?+"
    fraction = rf"(?:\.\d{{1,{kind.places}}}+)?+" if kind.places else ""
    return _DATE + _CLOCK + fraction + r"(?:Z|[+-]\d\d:[0-5]\d)?+" * kind.has_zone


_FORMS: dict[str, tuple[Callable[[SqlType, bool], str | None], Callable[[str], Any]]] = {
    "int": (lambda kind, _: r"-?+\d{1,18}+", int),
    "float": (lambda kind, _: _NUMBER if kind.size != 32 and kind.places is None else None, float),
    "decimal": (_decimal, Decimal),
    "date": (lambda kind, _: _DATE, date.fromisoformat),
    "datetime": (_datetime, datetime.fromisoformat),
}
