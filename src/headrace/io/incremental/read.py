"""Read the rows, or the files, that no earlier run has loaded."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime, timedelta
from functools import partial
from typing import Any, TypeAlias, TypeVar, overload

from headrace import Extract, Node
from headrace.extend import bookmarked_source
from headrace.io.errors import excerpt
from headrace.io.incremental.cursors import Scale
from headrace.io.incremental.new_rows import NewRows, Settings
from headrace.io.incremental.positions import LONGEST_NAME, Position
from headrace.io.sql.database import Database, DatabaseUrl

T = TypeVar("T")
Rows: TypeAlias = Node[None, Iterable[T]] | Iterable[T]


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
    key: Callable[[T], object] | None = None,
    accept: str | None = None,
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
    key: Callable[[T], object] | None = None,
    accept: str | None = None,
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
    key: Callable[[T], object] | None = None,
    accept: str | None = None,
) -> Extract[object, Iterator[T]]: ...
@overload
def read_new(
    source: Node[None, Iterable[T]],
    /,
    *,
    name: str,
    state: DatabaseUrl,
    key: Callable[[T], object] | None = None,
    accept: str | None = None,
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
    key: Callable[[Any], object] | None = None,
    accept: str | None = None,
) -> Extract[object, Iterator[Any]]:
    """Stream the rows of `source(since)` that are new since the last run, in the cursor's order.

    >>> from headrace.io import read_sql, write_sql
    >>> db, query = "sqlite:///shop.db", "SELECT * FROM sales WHERE id > :since"
    >>> new = read_new(
    ...     lambda since: read_sql(db, query, {"since": since}),
    ...     cursor=lambda sale: sale["id"], key=lambda sale: sale["id"],
    ...     start=0, lag=100, name="sales", state=db,
    ... )
    >>> load = (new >> write_sql(db, "archive")).atomic()
    >>> for ids in ([1, 3], [2]):
    ...     _ = write_sql(db, "sales").run({"id": n} for n in ids)
    ...     print(load.run().rows)
    2
    1

    `cursor(row)` is a datetime, a date or an integer. `since` is at first `start`, and then `lag`
    before the highest cursor so far. A row that turns up later than that is never seen.

    With `key`, each pair of key and cursor is given once, which suits an append, a file with
    `{batch}` in its name, and a sink of your own. Without it, the rows within `lag` are given
    again, which suits an upsert, since they may have changed.

    The position is kept under `name` in the database `state`, and moves only when the `.atomic()`
    around this and its sinks publishes. `accept` takes the token that a refusal gave.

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
    if key is not None and not callable(key):
        raise TypeError(f"key is a function of a row: lambda row: row[{excerpt(key)}]")
    scale = Scale(0, 1) if cursor is None else Scale(start, lag)
    settings = Settings(source, cursor, key, scale, Position(database, name), accept)
    return bookmarked_source(partial(NewRows, settings), name="read_new", place=name)
