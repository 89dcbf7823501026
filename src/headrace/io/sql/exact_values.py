"""Read from a server what Python's own types would lose.

A value comes as the usual Python value wherever that says it all, and otherwise as the
database's own text, which `write_sql` stores unchanged.
"""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from datetime import timedelta
from functools import cache
from typing import Any

from headrace.io.records.render import JSON_NULL, JsonString, SpelledFloat
from headrace.io.records.values import Parse, json_float

_FETCH = 2000
_FLOAT = 4, 31  # MariaDB's code for the type, and for places that are not fixed
_HAS_LIMIT = re.compile(r"\b(limit\s+[\d%]|fetch\s+(first|next))(%?\(\w+\)s|[^()])*$", re.I)


class SpelledInterval(timedelta):
    """An interval such as 36 hours, which to PostgreSQL is not a day and 12 hours."""

    text: str

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.days, self.seconds, self.microseconds), vars(self)

    def __repr__(self) -> str:
        return repr(self + timedelta())


class Verbatim(str):
    """The database's text for a value, where a plain `str` would be NULL or a JSON string."""


def shortest_single(number: float) -> float:
    """A single-precision number with the fewest digits that tell it from its neighbours."""
    for digits in (6, 7, 8):
        short = float(f"{number:.{digits}g}")
        with suppress(OverflowError):
            if struct.pack("<f", short) == struct.pack("<f", number):
                return short
    return float(f"{number:.9g}")


def widen_floats(connection: Any, restorers: dict[str, Parse]) -> None:
    """MariaDB prints only six digits of a FLOAT, so have it send such columns as DOUBLE."""
    from sqlalchemy import event

    def rewrite(_: object, cursor: Any, query: str, values: Any, *more: object) -> tuple[str, Any]:
        inner = query.rstrip("; \t\r\n") + "\n"
        if re.search(r"\b(order|group)\s+by\b", inner, re.I) and not _HAS_LIMIT.search(inner):
            inner += f"LIMIT {2**64 - 1}"  # without which a subquery loses its order
        try:
            cursor.execute(f"SELECT * FROM ({inner}) AS q LIMIT 0", values)
            is_float = {c[0]: (c[1], c[5]) == _FLOAT for c in cursor.description}
            cursor.fetchall()
        except connection.dialect.loaded_dbapi.Error:  # such as CALL, or a mistake of the user's
            return query, values
        if not any(is_float.values()):
            return query, values
        restorers.update({name: shortest_single for name in is_float if is_float[name]})
        quoted = {
            name: connection.dialect.identifier_preparer.quote_identifier(name) for name in is_float
        }
        columns = (f"{q}{' * 1e0' * is_float[name]} AS {q}" for name, q in quoted.items())
        return f"SELECT {', '.join(columns)} FROM ({inner}) AS q", values

    event.listen(connection, "before_cursor_execute", rewrite, retval=True)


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


_DECODER = json.JSONDecoder(parse_float=_number, object_pairs_hook=_members)


def adapt_psycopg(connection: Any) -> None:
    """Have the driver's connection read every value exactly, and hold one row at a time."""
    from psycopg.pq import Format

    adapters = connection.adapters
    loads = dict.fromkeys(("date", "time", "timetz", "timestamp", "timestamptz"), _moment)
    loads["interval"] = _interval
    for kind in list(adapters.types):
        array = _json_array if kind.name in ("json", "jsonb") else _array
        for oid, load in ((kind.oid, loads.get(kind.name)), (kind.array_oid, array)):
            if load and oid and (usual := adapters.get_loader(oid, Format.TEXT)):
                adapters.register_loader(oid, _loader(usual, load))
    # Type 0 stands for all those that the driver gives as text.
    adapters.register_loader(0, _loader(adapters.get_loader(0, Format.TEXT), _text))
    connection.server_cursor_factory = _streaming_cursor()


def _moment(usual: Callable[[Any], Any], data: Any) -> object:
    return usual(data)


def _text(usual: Callable[[Any], Any], data: Any) -> object:
    return usual(data) if bytes(data[:1]).strip() else Verbatim(usual(data))


def _interval(usual: Callable[[Any], Any], data: Any) -> object:
    text = str(data, "ascii")
    if "mon" in text or "year" in text:  # which have no fixed number of days
        return text
    value = usual(data)
    days = re.match(r"(-?\d+) day", text)
    if abs(value).days * (-1 if value.days < 0 else 1) != (int(days[1]) if days else 0):
        value = SpelledInterval(value.days, value.seconds, value.microseconds)
        value.text = text
    return value


def _array(usual: Callable[[Any], Any], data: Any) -> object:
    """A list does not know that it starts elsewhere than at 1."""
    return None if data[:1] == b"[" else usual(data)


def _json_array(usual: Callable[[Any], Any], data: Any) -> object:
    """A list in the list would be taken for one JSON value."""
    return None if data[:2] == b"{{" else _array(usual, data)


@cache
def _loader(usual: Any, load: Callable[[Any, Any], object]) -> type:
    from psycopg import DataError
    from psycopg.adapt import Loader

    class Exact(Loader):
        def __init__(self, oid: int, context: Any = None) -> None:
            super().__init__(oid, context)
            self._usual = usual(oid, context).load
            self._encoding = self.connection.info.encoding if self.connection else "utf-8"

        def load(self, data: Any) -> object:
            try:
                value = load(self._usual, data)
            except (DataError, OverflowError):  # infinity, 24:00, a year BC or past 9999
                value = None
            return str(data, self._encoding) if value is None else value

    return Exact


@cache
def _streaming_cursor() -> type:
    from psycopg import ServerCursor, sql

    class StreamingCursor(ServerCursor[Any]):
        """The driver's own would hold all the rows of a FETCH, however large they are."""

        _rows: Generator[Any, None, None] | None = None

        def fetchmany(self, size: int = 0) -> list[Any]:
            self._rows = self._rows or self._stream()
            return [] if (row := next(self._rows, None)) is None else [row]

        def _stream(self) -> Generator[Any, None, None]:
            fetch = sql.SQL("FETCH {} FROM {}").format(_FETCH, sql.Identifier(self.name))
            count = _FETCH
            cursor: Any
            with self.connection.cursor() as cursor:
                while count == _FETCH:
                    count = 0
                    with closing(cursor.stream(fetch)) as rows:
                        for row in rows:
                            count += 1
                            yield row

        def close(self) -> None:
            if self._rows:
                self._rows.close()
            super().close()

    return StreamingCursor
