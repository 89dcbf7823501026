"""Read the rows, or the files, that no earlier run has loaded."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, datetime, timedelta
from functools import partial
from itertools import compress
from typing import Any, NoReturn, TypeAlias, TypeVar, overload

from headrace import Extract, Node
from headrace.extend import Block, Bookmark, Reading, blocks, bookmarked_source
from headrace.io.errors import DataError, excerpt
from headrace.io.incremental.cursors import Scale
from headrace.io.incremental.digests import digest, digests
from headrace.io.incremental.positions import LONGEST_NAME, Position, Seen
from headrace.io.incremental.window import Window
from headrace.io.locations.inbox import listing_an_inbox
from headrace.io.sql.database import Database, DatabaseUrl
from headrace.io.sql.transaction import Transaction

T = TypeVar("T")
Rows: TypeAlias = Node[None, Iterable[T]] | Iterable[T]

_OLD = "old"  # what a trace calls the rows that are not passed on


@overload
def read_new(
    source: Callable[[datetime], Rows[T]],
    /,
    *,
    cursor: Callable[[T], datetime],
    start: datetime,
    lag: timedelta,
    name: str,
    state: DatabaseUrl,
) -> Extract[object, Iterator[T]]: ...
@overload
def read_new(
    source: Callable[[date], Rows[T]],
    /,
    *,
    cursor: Callable[[T], date],
    start: date,
    lag: timedelta,
    name: str,
    state: DatabaseUrl,
) -> Extract[object, Iterator[T]]: ...
@overload
def read_new(
    source: Callable[[int], Rows[T]],
    /,
    *,
    cursor: Callable[[T], int],
    start: int,
    lag: int,
    name: str,
    state: DatabaseUrl,
) -> Extract[object, Iterator[T]]: ...
@overload
def read_new(
    source: Node[None, Iterable[T]], /, *, name: str, state: DatabaseUrl
) -> Extract[object, Iterator[T]]: ...
def read_new(
    source: Callable[..., Any],
    /,
    *,
    cursor: Callable[[Any], Any] | None = None,
    start: date | int | None = None,
    lag: timedelta | int | None = None,
    name: str,
    state: DatabaseUrl,
) -> Extract[object, Iterator[Any]]:
    """Stream the rows of `source(since)` that no earlier run has loaded.

    >>> from headrace.io import read_sql, write_sql
    >>> db, query = "sqlite:///shop.db", "SELECT * FROM sales WHERE id > :since"
    >>> new = read_new(
    ...     lambda since: read_sql(db, query, {"since": since}),
    ...     cursor=lambda sale: sale["id"], start=0, lag=100, name="sales", state=db,
    ... )
    >>> load = (new >> write_sql(db, "archive")).atomic()
    >>> for ids in ([1, 3], [2]):
    ...     _ = write_sql(db, "sales").run({"id": n} for n in ids)
    ...     print(load.run().rows)
    2
    1

    `cursor(row)` is a datetime, a date or an integer. `since` is at first `start`, and then `lag`
    before the highest cursor so far. A row that turns up later than that is never seen.

    The position is kept under `name` in the database `state`, and moves only when the `.atomic()`
    around this and its sinks publishes. Tables in `state` get each row exactly once. A file needs
    `{batch}` in its name.

    With no `cursor`, `source` is a node, and its items are passed on unless they have been before:
    `read_new(Extract(lambda: list_files("inbox/*.csv")), name="inbox", state=db)`.
    """
    if not isinstance(name, str) or not (0 < len(name) <= LONGEST_NAME and name.isprintable()):
        raise ValueError(f"name is text of 1 to {LONGEST_NAME} characters, not {excerpt(name)}")
    if (database := Database(state)).family == "other":
        raise ValueError(f"state is a SQLite, PostgreSQL or MariaDB database, not {database}")
    if cursor is None:
        if start is not None or lag is not None or not isinstance(source, Node):
            raise TypeError(
                "read_new takes a function of `since` with cursor=, start= and lag=, or a node "
                "with none of them, such as Extract(lambda: list_files(pattern))"
            )
    elif not callable(cursor):
        raise TypeError(f"cursor is a function of a row: lambda row: row[{excerpt(cursor)}]")
    elif not callable(source):
        raise TypeError(
            "with a cursor, read_new needs a function that gives the source for the rows since "
            "then: lambda since: read_sql(url, query, {'since': since})"
        )
    scale = Scale(0, 1) if cursor is None else Scale(start, lag)
    begin = partial(_Batch, source, cursor, scale, Position(database, name))
    return bookmarked_source(begin, name="read_new", place=name)


class _Batch(Bookmark[Any]):
    """One run. With no cursor every row is at 0, and so stays in the window for ever."""

    def __init__(
        self,
        source: Callable[..., Any],
        cursor: Callable[[Any], Any] | None,
        scale: Scale,
        position: Position,
    ) -> None:
        self.name, self.transaction = str(position), Transaction.key(position.database)
        self._source, self._cursor, self._scale, self._position = source, cursor, scale, position
        self._open: Transaction | None = None
        self._rows, self._latest = 0, scale.latest()
        kind = scale.kind if cursor else "none"
        last, seen = position.load()
        if seen and seen.kind != kind:
            raise ValueError(
                f"{position} was kept for a cursor of kind {seen.kind!r}, and this one is "
                f"{kind!r}; change it back or, {position.how_to_reset}"
            )
        self.batch = last + 1
        self._window = Window(seen or Seen(kind, scale.start - 1, [], []), scale.start, scale.lag)

    def read(self, reading: Reading) -> Iterator[Any]:
        rows = self._opened()
        window, cursor = self._window, self._cursor
        try:
            for row in blocks(rows):
                if type(row) is Block:
                    yield from self._new_in(row, reading)
                    continue
                at = self._number(cursor(row) if cursor else 0)
                try:
                    is_new = at > window.floor and window.admits(at, digest(row))
                except ValueError as error:
                    self._refuse(f"it cannot be compared with the next run's rows: {error}")
                if is_new:
                    yield row
                else:
                    reading.skip(_OLD)
        finally:
            if isinstance(rows, Iterator) and hasattr(rows, "close"):
                rows.close()

    def _opened(self) -> Iterable[Any]:
        if self._cursor is None:
            with listing_an_inbox():
                rows = self._source(None)
        else:
            rows = self._source(self._scale.cursor(max(self._window.floor, self._scale.start)))
            rows = rows.run() if isinstance(rows, Node) else rows
        if not isinstance(rows, Iterable) or isinstance(rows, str | bytes | Mapping):
            raise TypeError(
                f"the source of read_new gave a {type(rows).__name__}; it must give an iterable "
                "of rows, or a node for one, such as read_sql(...)"
            )
        return rows

    def _new_in(self, block: Block, reading: Reading) -> Iterator[Block]:
        """The same for a whole block, which keeps the source's types and the sink's quick path."""
        window = self._window
        values = list(map(self._cursor, block)) if self._cursor else [0] * len(block)
        try:
            cursors = self._scale.numbers(values)
        except TypeError:
            cursors = []
        if (top := max(cursors, default=None)) is not None and top <= self._latest:
            self._rows += len(block)
        else:
            cursors = list(map(self._number, values))
            top = max(cursors, default=window.floor)
        if top <= window.floor:
            reading.skip(_OLD, len(block))
        elif top > (known := max(window.old_highest, window.floor)) and min(cursors) > known:
            window.add(cursors, digests(block))
            yield block
        else:
            is_new = list(map(window.admits, cursors, digests(block)))
            reading.skip(_OLD, old := is_new.count(False))
            if old < len(block):
                columns = [list(compress(column, is_new)) for column in block.columns]
                yield Block(block.names, columns, block.types)

    def _number(self, cursor: object) -> int:
        """That of the next row's cursor."""
        self._rows += 1
        try:
            number = self._scale.number(cursor)
        except TypeError:
            self._refuse(self._scale.why_not(cursor))
        if number > self._latest:
            self._latest = self._scale.latest()
        if number > self._latest:
            self._refuse(
                f"the cursor {cursor} is in the future, and would hide every row until then; "
                "correct the row or leave it out in the source or, if it is a time in another "
                "zone, give the cursor and start that zone"
            )
        return number

    def _refuse(self, problem: str) -> NoReturn:
        raise DataError(f"read_new {self._position.name!r}, row {self._rows}", problem) from None

    def prepare(self, shared: dict[Any, Any]) -> None:
        seen = self._window.seen()
        is_known = self._cursor and seen.cursors
        highest = str(self._scale.cursor(self._window.highest)) if is_known else None
        with self._position.table.errors():
            self._open = Transaction.of(self._position.database, shared)
            self._position.store(self._open, self.batch, highest, seen)

    def publish(self) -> None:
        assert self._open is not None
        with self._position.table.errors():
            self._open.commit()

    def discard(self) -> None:
        if self._open is not None:
            self._open.roll_back()
