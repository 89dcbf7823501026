"""The part of a table that `mode="replace"` deletes, given `by=` or `where=`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any, NamedTuple

from headrace.io.errors import DataError
from headrace.io.sql.dialects.base import Dialect, Refusal
from headrace.io.sql.dialects.sqlite_times import check_comparable, spellings
from headrace.io.sql.read.parameters import bound
from headrace.io.sql.tables import Column, SqlTable, matching
from headrace.io.sql.write.batches import RowBatch
from headrace.io.sql.write.inserting import Inserter
from headrace.io.sql.write.pending_rows import PendingRows
from headrace.io.sql.write.value_checks import locally_fitted
from headrace.io.sql.write.value_rules import Rules

_MOST_TESTS, _MOST_VALUES = 200, 400  # SQLite limits a statement's depth and its parameters.
_OUTSIDE = (
    "the row lies outside what by= or where= replaces, so the next run would add it again; "
    "nothing was changed"
)


class Slice(NamedTuple):
    """A condition on a table's rows, with its parameters as the driver takes them."""

    condition: str
    parameters: Any


class Replacement:
    """Checks that the new rows fall inside `slices`. Make it before those are deleted."""

    def __init__(
        self, dialect: Dialect, table: SqlTable, slices: list[Slice], by: Sequence[Column] = ()
    ) -> None:
        self._dialect, self._table, self.slices = dialect, table, slices
        self._by = ", ".join(dialect.quote(column.name) for column in by)
        self._old_groups = self._groups()

    def write(self, inserter: Inserter, pending: PendingRows, place: str) -> int:
        """Gives the number of rows that were written."""
        self._dialect.run("SAVEPOINT cleared")
        rows = sum(map(inserter.write, pending.batches()))
        if self._size() < rows:
            self._dialect.run("ROLLBACK TO SAVEPOINT cleared")
            for batch in pending.batches():
                self._find_a_stray(inserter, batch, place)
            raise DataError(place, _OUTSIDE)
        if rows < pending.rows and (lost := self._old_groups - self._groups()):
            shown = ", ".join(map(str, lost.pop()))
            raise DataError(place, f"every new row for {shown} was rejected, so the old ones stay")
        return rows

    def _find_a_stray(self, inserter: Inserter, batch: RowBatch, place: str) -> None:
        before = self._size()
        self._dialect.run("SAVEPOINT part")
        if inserter.write_quietly(batch) > self._size() - before:
            if batch.rows == 1:
                raise DataError(f"{place}, row {batch.first}", _OUTSIDE)
            self._dialect.run("ROLLBACK TO SAVEPOINT part")
            for half in batch.halves():
                self._find_a_stray(inserter, half, place)

    def _size(self) -> int:
        return sum(count for (count,) in self._select("count(*)"))

    def _groups(self) -> set[tuple[Any, ...]]:
        return set(self._select(f"DISTINCT {self._by}") if self._by else ())

    def _select(self, what: str) -> Iterator[tuple[Any, ...]]:
        for condition, parameters in self.slices:
            query = f"SELECT {what} FROM {self._dialect.quote(*self._table.id)} WHERE {condition}"
            yield from map(tuple, self._dialect.run(query, parameters))


def stated(dialect: Dialect, table: SqlTable, where: str, params: Mapping[str, object]) -> Slice:
    if dialect.family != "postgresql":  # The others may read "day" as a text, and delete every row.
        where = re.sub(r"""'(?:[^'\\]|\\.)*'|"([^"`]*)\"""", _in_backticks, where)
    if dialect.family == "sqlite":
        check_comparable(dialect, table, where, params)
    statement: Any
    statement, values = bound(f"({where}\n)", params, dialect.family)  # It may end in a comment.
    expanded = statement.compile(dialect.connection).construct_expanded_state(values)
    is_named = expanded.positiontup is None
    given = dict(expanded.parameters) if is_named else expanded.positional_parameters
    return Slice(expanded.statement, given)


def _in_backticks(found: re.Match[str]) -> str:
    return found[0] if found[1] is None else f"`{found[1]}`"


def of_groups(dialect: Dialect, by: Sequence[Column], batches: Iterator[RowBatch]) -> list[Slice]:
    """The rows that share their values in the columns `by` with one of the new ones."""
    groups = {group: None for batch in batches for group in _groups(dialect, by, batch)}
    lists: dict[tuple[Any, ...], list[Any]] = {}  # One IN has all that differ only in the last.
    for *others, last in groups:
        lists.setdefault((*others, last is None), []).append(last)
    slices, tests, parameters = [], list[str](), list[Any]()
    for (*others, _), lasts in lists.items():
        for start in range(0, len(lasts), _MOST_VALUES):
            values = [*([each] for each in others), lasts[start : start + _MOST_VALUES]]
            pairs = zip(by, values, strict=True)
            tests.append(" AND ".join(_is_among(dialect, *pair, parameters) for pair in pairs))
            if len(tests) >= _MOST_TESTS or len(parameters) >= 10 * _MOST_VALUES:
                slices.append(Slice(f"({' OR '.join(tests)})", tuple(parameters)))
                tests, parameters = [], []
    return slices + [Slice(f"({' OR '.join(tests)})", tuple(parameters))] * bool(tests)


def _groups(dialect: Dialect, by: Sequence[Column], batch: RowBatch) -> Iterator[tuple[Any, ...]]:
    """A row that leaves a column out, or whose value it refuses, is in no group."""
    columns = {column: name for name, column in matching(batch.names, by).items()}
    if batch.problem or len(columns) < len(by):
        return
    with suppress(Refusal):
        cells = [batch.columns[batch.names.index(columns[column])] for column in by]
        fitted = [
            locally_fitted(each, column.type, Rules(dialect.family), is_alone=False)
            for each, column in zip(cells, by, strict=True)
        ]
        for group, absent in zip_longest(zip(*fitted, strict=True), batch.absent, fillvalue=()):
            if not any(name in absent for name in columns.values()):
                yield group
        return
    for half in batch.halves() if batch.rows > 1 else ():
        yield from _groups(dialect, by, half)


def _is_among(dialect: Dialect, column: Column, values: list[Any], parameters: list[Any]) -> str:
    if values[0] is None:
        return f"{dialect.quote(column.name)} IS NULL"
    if dialect.family == "sqlite" and column.type.holds in ("date", "datetime"):
        values = [text for value in values for text in spellings(value)]
    parameters += values
    return f"{dialect.quote(column.name)} IN ({', '.join([dialect.mark] * len(values))})"
