"""Stream a table, or the result of a query."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

from headrace import Extract
from headrace.extend import Reading, RejectsSink, source
from headrace.io.errors import DataError
from headrace.io.records.build import Batch
from headrace.io.records.columns import listed
from headrace.io.records.tabular import Rows
from headrace.io.sql.database import Database, DatabaseUrl
from headrace.io.sql.read.limits import Tally, for_any_zone
from headrace.io.sql.read.queries import OTHER_STATEMENT, is_table, streaming

if TYPE_CHECKING:
    from sqlalchemy import Executable

T = TypeVar("T")


@overload
def read_sql(
    url: DatabaseUrl,
    query_or_table: str | Executable,
    params: Mapping[str, object] | None = None,
    into: None = None,
) -> Extract[object, Iterator[dict[str, Any]]]: ...
@overload
def read_sql(
    url: DatabaseUrl,
    query_or_table: str | Executable,
    params: Mapping[str, object] | None = None,
    *,
    into: type[T],
    rejects: RejectsSink | None = None,
    max_rejects: float | None = None,
) -> Extract[object, Iterator[T]]: ...
@overload
def read_sql(
    url: DatabaseUrl,
    query_or_table: str | Executable,
    params: Mapping[str, object] | None,
    into: type[T],
    *,
    rejects: RejectsSink | None = None,
    max_rejects: float | None = None,
) -> Extract[object, Iterator[T]]: ...
def read_sql(
    url: DatabaseUrl,
    query_or_table: str | Executable,
    params: Mapping[str, object] | None = None,
    into: type | None = None,
    *,
    rejects: RejectsSink | None = None,
    max_rejects: float | None = None,
) -> Extract[object, Iterator[Any]]:
    """Stream the rows of a table or a query as dicts, or as the record class `into`.

    >>> from headrace.io import write_sql
    >>> _ = write_sql("sqlite:///shop.db", "stock").run([{"item": "Tea", "on_hand": 12}])
    >>> low = read_sql("sqlite:///shop.db", "SELECT * FROM stock WHERE on_hand < :n", {"n": 20})
    >>> (low >> list).run()
    [{'item': 'Tea', 'on_hand': 12}]

    `params` are bound to the query's `:names`; a list or a tuple serves `IN :names`.
    """
    database = Database(url)
    place = str(database)  # a query may hold secrets, so it is never shown
    if isinstance(query_or_table, str):
        query_or_table = query_or_table.removeprefix("\ufeff")  # as read from a .sql file
    if is_table(query_or_table):
        if OTHER_STATEMENT.match(str(query_or_table)):
            raise ValueError("read_sql takes a table's name or one query, such as a SELECT")
        if params:
            raise TypeError(f"params need a query, but {query_or_table!r} is a table's name")
        place += f", table {query_or_table}"
    if params is not None and not isinstance(params, Mapping):
        raise TypeError("params must be a mapping: write :name in the query, and {'name': value}")
    return source(
        partial(_read, database, query_or_table, dict(params or {}), Rows.of(into), place),
        name="read_sql",
        place=place,
        rejects=rejects,
        max_rejects=max_rejects,
    )


def _read(
    database: Database,
    query: Any,
    params: dict[str, object],
    rows: Rows,
    place: str,
    reading: Reading,
) -> Generator[Any, None, None]:
    tally = None
    if request := reading.request:
        tally = Tally(request, query, params, database.family)
        params = for_any_zone(query, params, request.since, database.family)
    with (
        closing(tally) if tally else nullcontext(),
        database.connect(to_write=False) as connection,
        database.errors(place),
        streaming(connection, database.family, query, params, is_raw=bool(rows.schema)) as answer,
    ):
        names, types, parts = answer
        parts = tally.counted(parts) if tally else parts
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise DataError(place, f"more than one column is named {listed(twice)}; use AS")
        batches = _numbered(parts)
        yield from rows.of_table(
            names, batches, place, lambda n: f"{place}, row {n}", reading, types=types
        )


def _numbered(parts: Iterator[Sequence[Any]]) -> Iterator[Batch]:
    first = 1
    for columns in parts:
        yield range(first, first := first + len(columns[0])), columns
