"""SQLite compares times as text, so an upsert must look for each way to write its key."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from headrace.io.sql.dialects.base import Dialect, Refusal, mentions
from headrace.io.sql.tables import Column, SqlTable

# Whether a time is written otherwise than `sqlite_value` would.
_IS_UNUSUAL = {
    "date": "length({0}) <> 10",
    "datetime": "(substr({0}, 11, 1) <> ' ' OR length({0}) NOT IN (19, 25, 26, 32) "
    "OR length({0}) > 19 AND ({0} GLOB '*Z' OR {0} GLOB '*.000000*' "
    "OR length({0}) < 32 AND {0} GLOB '*.*[+-]*' OR length({0}) = 25 AND {0} GLOB '*.*'))",
}


class TimeKeys:
    def __init__(self, dialect: Dialect, table: SqlTable, key: Sequence[Column]) -> None:
        self._dialect, self._table = dialect, dialect.quote(*table.id)
        self._names = [dialect.quote(column.name) for column in key]
        tests = [_IS_UNUSUAL.get(column.type.holds) for column in key]
        self._times = {n: test.format(self._names[n]) for n, test in enumerate(tests) if test}
        query = f"SELECT 1 FROM {self._table} WHERE {' OR '.join(self._times.values())} LIMIT 1"
        self._vary = bool(self._times and dialect.run(query).first())

    def vary(self, key: Sequence[Collection[Any]]) -> bool:
        """Whether the table, or these columns of its key, have times in an unusual spelling."""
        # A time in an unusual spelling comes as `Verbatim`, and any other as a plain `str`.
        self._vary = self._vary or any(set(map(type, key[n])) - {str} for n in self._times)
        return self._vary

    def stored(self, key: Sequence[Any]) -> Sequence[Any]:
        """The key as the table spells it."""
        options = [spellings(each) if n in self._times else [each] for n, each in enumerate(key)]
        where = " AND ".join(
            f"{name} IN ({', '.join('?' * len(each))})"
            for name, each in zip(self._names, options, strict=True)
        )
        query = f"SELECT {', '.join(self._names)} FROM {self._table} WHERE {where}"
        found = self._dialect.run(query, tuple(value for each in options for value in each)).all()
        return key if not found or tuple(key) in found else tuple(found[0])


def check_comparable(
    dialect: Dialect, table: SqlTable, condition: str, params: Mapping[str, object]
) -> None:
    """Refuse a condition on times whose texts are not in the order of the times."""
    if re.search(r"(?i)\b(date|datetime|julianday|strftime|unixepoch)\s*\(", condition):
        return
    times = [
        c for c in table.columns if c.type.holds in _IS_UNUSUAL and mentions(condition, c.name)
    ]
    moments = [each for each in params.values() if isinstance(each, datetime)]
    for column in times:
        name = dialect.quote(column.name)
        test = _IS_UNUSUAL[column.type.holds] + " OR {0} GLOB '*:*[+-]*' AND {0} NOT GLOB '*+00:00'"
        query = f"SELECT 1 FROM {dialect.quote(*table.id)} WHERE {test.format(name)} LIMIT 1"
        is_mixed = any(each.utcoffset() or column.type.holds == "date" for each in moments)
        if is_mixed or dialect.run(query).first():
            raise Refusal(
                f"SQLite compares times as text, and those in {column.name!r} and params= are not "
                "all of one kind, form and zone; in where=, put datetime(...) around both sides"
            )


def spellings(value: Any) -> list[Any]:
    try:
        full = datetime.fromisoformat(value).isoformat(" ", "microseconds")
    except (TypeError, ValueError):
        return [value]
    day, clock, zone = full[:10], full[11:26] + "000", full[26:]
    ends = [n for n in (5, 8, *range(10, 19)) if not re.search("[1-9]", clock[n:])]
    zones = [zone, "Z"] if zone == "+00:00" else [zone]
    texts = [f"{day}{mark}{clock[:n]}{z}" for mark in " T" for n in ends for z in zones]
    return [value, *texts, *[day] * (not zone and not clock.strip("0:."))]
