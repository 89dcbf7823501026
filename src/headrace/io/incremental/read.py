"""Read the rows, or the files, that no earlier run has loaded."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, nullcontext, suppress
from datetime import date, datetime, timedelta
from functools import partial
from itertools import chain, compress, islice
from math import inf
from types import GeneratorType
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeVar, overload

from headrace import Extract, Node, WiringError
from headrace.extend import Block, Bookmark, Reading, Request, blocks, bookmarked_source
from headrace.io.errors import DataError, excerpt
from headrace.io.incremental.cursors import Scale
from headrace.io.incremental.digests import digest, digests, fields_of
from headrace.io.incremental.inbox_files import Inbox
from headrace.io.incremental.positions import LONGEST_NAME, TABLE, Position, Seen, State
from headrace.io.incremental.shapes import Shape
from headrace.io.incremental.window import Window
from headrace.io.locations.inbox import listing_an_inbox
from headrace.io.sql.database import Database, DatabaseUrl
from headrace.io.sql.transaction import Transaction

T = TypeVar("T")
Rows: TypeAlias = Node[None, Iterable[T]] | Iterable[T]

_OLD = "old"  # what a trace calls the rows that are not passed on
_NOT_COMPARABLE = "cannot be compared with the next run's rows"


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


class _WithGains(NamedTuple):
    """A row that was loaded but for some fields. Only all the rows tell if that is an update."""

    at: int
    old_digest: str
    new_digest: str
    row: Any
    gains: frozenset[str]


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
        self._source, self._cursor, self._scale, self.position = source, cursor, scale, position
        self._open: Transaction | None = None
        self._rows, self._latest = 0, scale.latest()
        kind = scale.kind if cursor else "none"
        self._old = position.load()
        nothing = Seen(kind, scale.start, scale.start - 1, [], [], {})
        last = self._old or State(0, None, None, [], nothing)
        if last.seen.kind != kind:
            raise ValueError(
                f"{position} was kept for a cursor of kind {last.seen.kind!r}, and this one is "
                f"{kind!r}; change it back or, {position.how_to_reset}"
            )
        if not last.seen.cursors and scale.start < last.seen.start:
            last = last._replace(seen=nothing)  # No row has been loaded, so none can be doubled.
        self.batch, self.outputs = last.batch + 1, set(last.outputs)
        self._window, self._shape = Window(last.seen, scale.lag), Shape(last.fields)
        self._inbox = Inbox(last.seen.files)
        since = max(last.seen.floor, last.seen.start)
        self._request = Request(scale.cursor(since) if cursor else None)
        self._previous: float = -inf
        self._is_ascending = True
        self._with_gains: list[_WithGains] = []

    def read(self, reading: Reading) -> Iterator[Any]:
        cursor, floor, gains_of = self._cursor, self._window.floor, self._shape.gains_of
        with ExitStack() as stack:
            for row in self._opened(stack):
                if type(row) is Block:
                    if len(row):
                        yield from self._new_in(row, reading)
                    continue
                at = self._number(cursor(row) if cursor else 0)
                if at < self._previous:
                    self._is_ascending = False
                self._previous = at
                try:
                    is_new = at > floor and self._admits(at, digest(row), row, gains_of(row))
                except ValueError as error:
                    self._refuse(f"it {_NOT_COMPARABLE}: {error}")
                if is_new:
                    yield row
                else:
                    reading.skip(_OLD)
        for at, old, new, row, gains in self._with_gains:
            if self._shape.all_have_gained(gains):
                self._window.relist(old, new)
            else:
                self._window.unmatch(old)
                self._window.add(at, new)
                reading.skip(_OLD, -1)
                yield row
        self._check_limit()

    def _opened(self, stack: ExitStack) -> Iterator[Any]:
        with self._request.open(), nullcontext() if self._cursor else listing_an_inbox():
            rows = self._source(self._request.since)
            rows = rows.run() if isinstance(rows, Node) else rows
            if not isinstance(rows, Iterable) or isinstance(rows, str | bytes | Mapping):
                raise TypeError(
                    f"the source of read_new gave a {type(rows).__name__}; it must give an "
                    "iterable of rows, or a node for one, such as read_sql(...)"
                )
            if isinstance(rows, Iterator) and hasattr(rows, "close"):
                stack.callback(rows.close)
            if isinstance(rows, GeneratorType):  # which makes its streams at its first row
                return chain(list(islice(rows, 1)), rows)
        return blocks(rows)

    def _admits(self, at: int, row_digest: str, row: Any, gains: frozenset[str]) -> bool:
        """Whether a row above the floor is new for certain, in which case it is now listed."""
        window = self._window
        is_known = not self._cursor and self._inbox.has_had(row, row_digest)
        if window.matches(row_digest) or is_known:
            return False
        if gains and at <= window.old_highest and (fields := fields_of(row)):
            old = digest({name: value for name, value in fields.items() if str(name) not in gains})
            if window.matches(old):
                self._with_gains.append(_WithGains(at, old, row_digest, row, gains))
                return False
        window.add(at, row_digest)
        return True

    def _new_in(self, block: Block, reading: Reading) -> Iterator[Block]:
        """The same for a whole block, which keeps the source's types and the sink's quick path."""
        window, cursors = self._window, self._numbers(block)
        in_order = sorted(cursors)
        self._is_ascending &= self._previous <= cursors[0] and cursors == in_order
        self._previous = cursors[-1]
        if in_order[-1] <= window.floor:
            reading.skip(_OLD, len(block))
            return
        gains = self._shape.gains_of(block)
        try:
            found = digests(block)
        except ValueError as error:
            self._refuse(f"it, or one shortly before it, {_NOT_COMPARABLE}: {error}")
        if in_order[0] > window.old_highest:
            window.add_later_rows(in_order[-1], cursors, found)
            yield block
        elif window.matches_all(listed := list(found)):
            reading.skip(_OLD, len(block))
        else:
            rows = zip(cursors, listed, block if gains else cursors, strict=True)
            is_new = [at > window.floor and self._admits(at, d, row, gains) for at, d, row in rows]
            reading.skip(_OLD, old := is_new.count(False))
            if old < len(block):
                columns = [list(compress(column, is_new)) for column in block.columns]
                yield Block(block.names, columns, block.types)

    def _numbers(self, block: Block) -> list[int]:
        values = list(map(self._cursor, block)) if self._cursor else [0] * len(block)
        with suppress(TypeError):
            if max(numbers := self._scale.numbers(values)) <= self._latest:
                self._rows += len(block)
                return numbers
        return list(map(self._number, values))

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
        raise DataError(f"read_new {self.position.name!r}, row {self._rows}", problem) from None

    def _check_limit(self) -> None:
        if not (limit := self._request.limit):
            return
        source = f"the source of read_new {self.position.name!r} stopped at its {limit}"
        if self._cursor and (self._request.is_unordered or not self._is_ascending):
            raise WiringError(
                f"{source}, and its rows are not in rising order of the cursor, so the position "
                "would move past some that it left out. ORDER BY the cursor, or drop the limit."
            )
        if not self._window.has_new:
            raise WiringError(
                f"{source} before it came to a new row, and would do so on every run. Raise the "
                "limit well above the number of rows that it gives again, or drop it."
            )

    def _check_shape(self) -> None:
        # With no cursor, nothing ties a new dict to one that is gone.
        if self.may_repeat or not (self._cursor or self._shape.is_fixed):
            return
        change = self._shape.change(has_matches=self._window.matched > 0)
        if change and self._window.has_changed_rows():
            raise DataError(
                f"read_new {self.position.name!r}",
                f"rows that were loaded seem new, and would be doubled: {change}. Have the source "
                "give them as before, and reshape them in a step after read_new. Or, to load "
                f"them again, set fields to NULL for this name in {TABLE}",
            )

    def prepare(self, shared: dict[Any, Any]) -> None:
        self._check_shape()
        seen = self._window.seen()._replace(files=self._inbox.files)
        is_known = self._cursor and seen.cursors
        highest = str(self._scale.cursor(self._window.highest)) if is_known else None
        state = State(self.batch, highest, self._shape.fields(), sorted(self.outputs), seen)
        with self.position.table.errors():
            self._open = Transaction.of(self.position.database, shared)
            self.position.store(self._open, state, self._old)

    def publish(self) -> None:
        assert self._open is not None
        with self.position.table.errors():
            self._open.commit()

    def discard(self) -> None:
        if self._open is not None:
            self._open.roll_back()
