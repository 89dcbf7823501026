"""psycopg 3, whose loaders and cursors can be replaced."""

from __future__ import annotations

import selectors
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing, suppress
from datetime import date, datetime
from decimal import Decimal
from functools import cache
from typing import Any

from headrace.io.records.columns import UnparsedColumn
from headrace.io.records.exact import Verbatim
from headrace.io.sql.exact_values import read_interval
from headrace.io.sql.write.batches import CUT, each_is

_FETCH, _TEXT = 10_000, 25

# By OID, the types that are parsed only on use: the parser, and the pattern that texts must fit.
_SPELLED: dict[int, tuple[Callable[[str], Any], str | None]] = {
    **dict.fromkeys((20, 21, 23), (int, None)),
    1700: (Decimal, r"[-.\d]{1,39}+"),
    1082: (date.fromisoformat, r"[-\d]{10}"),
    1114: (datetime.fromisoformat, r"[-\d]{10} [:\d]{8}(?:\.\d++)?+"),
}


def adapt(connection: Any, *, is_direct: bool) -> None:
    """Have it read every value exactly. If `is_direct`, rows are left for `columns` to fetch."""
    from psycopg.pq import Format

    adapters = connection.adapters
    loads = dict.fromkeys(("date", "time", "timetz", "timestamp"), _moment)
    loads |= {"timestamptz": _instant, "interval": _interval}
    for kind in list(adapters.types):
        array = _json_array if kind.name in ("json", "jsonb") else _array
        for oid, load in ((kind.oid, loads.get(kind.name)), (kind.array_oid, array)):
            if load and oid and (usual := adapters.get_loader(oid, Format.TEXT)):
                adapters.register_loader(oid, _loader(usual, load))
    # Type 0 stands for all those that the driver gives as text.
    adapters.register_loader(0, _loader(adapters.get_loader(0, Format.TEXT), _text))
    connection.server_cursor_factory = _streaming_cursor(is_direct)


def _moment(usual: Callable[[Any], Any], data: Any) -> object:
    return usual(data)


def _instant(usual: Callable[[Any], Any], data: Any) -> object:
    """With a fixed offset, since Python compares two times of one `ZoneInfo` by the wall clock."""
    try:
        return datetime.fromisoformat(str(data, "ascii"))
    except ValueError:  # Such as infinity.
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
def _streaming_cursor(is_direct: bool) -> type:
    from psycopg import ServerCursor

    class StreamingCursor(ServerCursor[Any]):
        """The driver's own would hold all the rows of a FETCH, however large they are."""

        _arrivals: Generator[list[Any], None, None] | None = None

        def fetchmany(self, size: int = 0) -> list[Any]:
            if is_direct:  # SQLAlchemy reads a row ahead
                return []
            self._arrivals = self._arrivals or _arrivals(self, _types(self))
            return next(self._arrivals, [])

        def close(self) -> None:
            if self._arrivals:
                self._arrivals.close()
            super().close()

    return StreamingCursor


def columns(cursor: Any) -> Generator[Sequence[Collection[Any]], None, None]:
    """The rest of the cursor's rows, by column, some at a time."""
    from psycopg.adapt import Transformer
    from psycopg.pq import Format

    types, transformer = _types(cursor), Transformer(cursor)
    loads = {
        n: transformer.get_loader(oid, Format.TEXT).load
        for n, oid in enumerate(types)
        if oid in _SPELLED and cursor.connection.info.encoding != "ascii"  # where text is bytes
    }
    with closing(
        _arrivals(cursor, [_TEXT if n in loads else t for n, t in enumerate(types)])
    ) as parts:
        for rows in parts:
            found: list[Collection[Any]] = list(zip(*rows, strict=True))
            for n, load in loads.items():
                found[n] = spelled(found[n], types[n]) or [t and load(t.encode()) for t in found[n]]
            yield found


def spelled(column: Collection[Any], oid: int) -> UnparsedColumn | None:
    """The server's texts, if they are how we write their values."""
    parse, pattern = _SPELLED[oid]
    texts = [text or "" for text in column]
    if pattern and not each_is(pattern, whole := CUT.join(texts)):
        return None
    if parse == datetime.fromisoformat:
        texts = whole.replace(" ", "T").split(CUT)
        if "." in whole:
            texts = [text.ljust(26, "0") if "." in text else text for text in texts]
    return UnparsedColumn(texts, parse)


def is_stuck(connection: Any) -> bool:
    """Whether the connection is lost, or in the middle of an answer."""
    return connection.info.transaction_status.name in ("ACTIVE", "UNKNOWN")


def _types(cursor: Any) -> list[int]:
    return [column.type_code for column in cursor.description or ()]


def _arrivals(cursor: Any, types: list[int]) -> Generator[list[Any], None, None]:
    """The rows that each read from the socket completes, which bounds their size in bytes.

    `Cursor.stream` does the same a row at a time, and takes several times as long.
    """
    from psycopg import errors, pq, sql
    from psycopg.adapt import Transformer

    connection, transformer = cursor.connection, Transformer(cursor)
    link, a_row = connection.pgconn, int(pq.ExecStatus.SINGLE_TUPLE)
    transformer.set_loader_types(types, pq.Format.TEXT)
    is_busy, get_result = link.is_busy, link.get_result
    look_at, load_row = transformer.set_pgresult, transformer.load_row
    name, wanted = sql.Identifier(cursor.name), 100  # few, for a reader that stops early
    try:
        while True:
            link.send_query(sql.SQL("FETCH {} FROM {}").format(wanted, name).as_bytes(connection))
            link.set_single_row_mode()
            count, is_over = 0, False
            for _ in _reads(link):
                rows = []
                while not is_busy():
                    if (result := get_result()) is None:
                        is_over = True
                        break
                    if result.status == a_row:
                        look_at(result, set_loaders=False)
                        rows.append(load_row(0, tuple))
                    elif result.status != pq.ExecStatus.TUPLES_OK:
                        raise errors.error_from_result(result, connection.info.encoding)
                if rows:
                    count += len(rows)
                    yield rows
                if is_over:
                    break
            if count < wanted:
                return
            wanted = min(wanted * 4, _FETCH)
    finally:
        if link.transaction_status == pq.TransactionStatus.ACTIVE:
            with suppress(errors.Error):
                connection.cancel()


def _reads(link: Any) -> Iterator[None]:
    """Read what the server has sent, again and again."""
    with selectors.DefaultSelector() as selector:
        selector.register(link.socket, selectors.EVENT_READ)
        while True:
            link.flush()
            link.consume_input()
            if link.is_busy():
                selector.select(0.1)  # not for ever, as TLS may hold bytes that it does not see
            else:
                yield
