"""A query as the source of `read_new`, which must get every row since a cursor, or know why not."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any

from headrace.extend import Request
from headrace.io.sql.database import Family
from headrace.io.sql.read.parameters import bare

_LIMIT = re.compile(r"\b(?:limit(?:\s+:?\w+\s*,)?|fetch\s+(?:first|next)|top)[\s(]+(:?\w+)", re.I)
_FARTHEST_WEST = timezone(timedelta(hours=-12))


def for_any_zone(
    query: Any, params: dict[str, object], since: object, family: Family
) -> dict[str, object]:
    """The parameters, with a `since` that has a zone written so that no later row is missed.

    SQLite compares times as text, and PostgreSQL drops the offset of a text that it compares with
    a `timestamp`. On a clock at UTC-12, `since` is before every later time, whatever its zone.
    """
    if family not in ("sqlite", "postgresql") or not _is_at(since, since):
        return params
    assert isinstance(since, datetime)
    try:
        west = since.astimezone(_FARTHEST_WEST)
    except OverflowError:
        return params
    given = params if isinstance(query, str) else {**(query.compile().params or {}), **params}
    written = west if family == "sqlite" else west.isoformat(" ")
    return params | {name: written for name, value in given.items() if _is_at(value, since)}


def _is_at(value: object, moment: Any) -> bool:
    # Not ==, which never holds between zones for a time in the hour that clocks repeat.
    return isinstance(value, datetime) and value.utcoffset() is not None and not value - moment


class Tally:
    """Tells the request if a query gave only some of its rows."""

    def __init__(
        self, request: Request, query: Any, params: Mapping[str, object], family: Family
    ) -> None:
        if not isinstance(query, str):
            query = query.compile()
            params = {**(query.params or {}), **params}
        text = bare(str(query), family)
        named = {f":{name}": str(value) for name, value in params.items()}
        self._limits = {named.get(each, each) for each in _LIMIT.findall(text)}
        self._is_ordered = bool(re.search(r"\border\s+by\b", text, re.I))
        self._request, self._rows, self._has_ended = request, 0, False

    def counted(
        self, parts: Iterable[Sequence[Collection[Any]]]
    ) -> Iterator[Sequence[Collection[Any]]]:
        for columns in parts:
            self._rows += len(columns[0])
            yield columns
        self._has_ended = True

    def close(self) -> None:
        is_full = self._has_ended and str(self._rows) in self._limits
        if is_full:
            self._request.note_limit(f"LIMIT {self._rows}", self._rows)
        if (is_full or not self._has_ended) and self._rows > 1 and not self._is_ordered:
            self._request.is_unordered = True
