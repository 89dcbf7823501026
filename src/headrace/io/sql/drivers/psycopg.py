"""psycopg 3, whose loaders and cursors can be replaced."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import closing
from functools import cache
from typing import Any

from headrace.io.sql.exact_values import Verbatim, read_interval

_FETCH = 2000


def adapt(connection: Any) -> None:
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
    return read_interval(str(data, "ascii"), lambda: usual(data))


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
