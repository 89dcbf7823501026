"""Write batches to one table, and find the rows that it refuses.

A batch is written whole, inside a savepoint. If that fails for any row's fault, it is undone and
each half is tried in turn. So the result is that of writing the rows one by one, in order.

With `rejects=`, the rows that are sure to be refused are taken out first, so that the rest of their
batch stays on the quick path.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from headrace.extend import Writing, check_cancelled
from headrace.io.errors import DataError, refused_by_sink
from headrace.io.records.columns import UnparsedColumn, listed
from headrace.io.sql.database import reason
from headrace.io.sql.dialects.base import Dialect, Refusal
from headrace.io.sql.dialects.sqlite_times import TimeKeys
from headrace.io.sql.tables import Column, SqlTable
from headrace.io.sql.write.batches import RowBatch
from headrace.io.sql.write.evolving import would_widen
from headrace.io.sql.write.value_checks import ask_about_doubts, locally_fitted, misfits
from headrace.io.sql.write.value_rules import Rules


class Inserter:
    def __init__(
        self,
        dialect: Dialect,
        table: SqlTable,
        columns: Mapping[str, Column],
        key: Sequence[str],
        place: str,
        writing: Writing | None,
        *,
        updates: bool,
        row_by_row: bool,
        evolves: bool,
        refused: set[int] | None,
    ) -> None:
        """The numbers of the rows that the database refuses are added to `refused`."""
        self._refused = refused
        self._dialect, self._table, self._columns = dialect, table, columns
        self._key = self._given_key = key
        self._place, self._writing = place, writing
        self._updates, self._row_by_row, self._evolves = updates, row_by_row, evolves
        self._load = dialect.loader(table)
        self._highest: list[tuple[str, int]] = []  # the ids of this attempt, by their sequence
        self._times = None
        if updates and columns and dialect.family == "sqlite":
            self._times = TimeKeys(dialect, table, [columns[name] for name in key])
        self._required = [column for column in table.columns if column.is_required]
        self._quoted = {name: dialect.quote(column.name) for name, column in columns.items()}
        self._insert_into = f"{dialect.verb('INSERT', table)} INTO {dialect.quote(*table.id)}"
        self._update = f"{dialect.verb('UPDATE', table)} {dialect.quote(*table.id)}"

    def write(self, batch: RowBatch) -> int:
        """Gives the number of rows that were written."""
        check_cancelled()
        if batch.problem is not None:
            return self._refuse(batch, Refusal(batch.problem))
        spelled = {self._quoted.get(name): name for name in batch.names}
        self._key = [spelled.get(self._quoted[name], name) for name in self._given_key]
        refusal = self._attempt(batch, self._row_by_row)
        if refusal and batch.rows > 1:
            written = None
            if self._writing and not batch.deletes:
                written = self._write_around_bad_rows(batch, self._writing)
            return sum(map(self.write, batch.halves())) if written is None else written
        # An INSERT that updates is only a shortcut: it fails where the row would be no good as a
        # new one, and on MariaDB it does not say which index was in the way.
        if refusal and self._updates and not self._row_by_row:
            refusal = self._attempt(batch, row_by_row=True)
        if refusal:
            return self._refuse(batch, refusal)
        if self._writing:
            self._writing.accept(batch.rows)
        return batch.rows

    def write_quietly(self, batch: RowBatch) -> int:
        """As `write`, for rows whose rejects have been reported already."""
        if batch.problem is None and self._attempt(batch, self._row_by_row) is None:
            return batch.rows
        return sum(map(self.write_quietly, batch.halves())) if batch.rows > 1 else 0

    def _write_around_bad_rows(self, batch: RowBatch, writing: Writing) -> int | None:
        """Take out the rows that are sure to be refused. None if the rest is refused too."""
        columns, family = [self._columns[name] for name in batch.names], self._dialect.family
        pairs = zip(batch.columns, columns, strict=True)
        bad = {n for cells, column in pairs for n in misfits(cells, column.type, family)}
        rest, repeated = batch.without(bad), set[int]()
        if not rest.rows or not bad or self._attempt(rest, self._row_by_row):
            if self._updates or not rest.rows or not (found := self._repeats(rest, columns)):
                return None
            places = [n for n in range(batch.rows) if n not in bad]
            repeated = {places[n] for n in found}
            rest = batch.without(bad | repeated)
            if rest.rows and self._attempt(rest, self._row_by_row):
                return None
        done, for_repeats = 0, None
        for n in sorted(bad | repeated):
            writing.accept(n - done)
            row, done = batch.part(n, n + 1), n + 1
            if n in repeated:  # The database's error for the first repeat serves for the rest.
                refusal = for_repeats = for_repeats or self._attempt(row, row_by_row=True)
            else:
                refusal = self._attempt(row, row_by_row=True)
            if refusal is None:  # Another run has deleted the row that it repeated.
                writing.accept()
                rest = rest._replace(rows=rest.rows + 1)
            else:
                self._refuse(row, refusal)
        writing.accept(batch.rows - done)
        return rest.rows

    def _repeats(self, batch: RowBatch, columns: Sequence[Column]) -> list[int]:
        try:
            cells, _ = self._fit(batch)
        except Refusal:
            return []
        return self._dialect.repeats(self._table, columns, cells)

    def _refuse(self, batch: RowBatch, refusal: Refusal) -> int:
        place = f"{self._place}, row {batch.first}"
        if self._refused is not None and batch.problem is None:
            self._refused.add(batch.first)
        *problems, last = refusal.args
        if advice := self._advice(batch):  # "1.555" may be a fraction or over a thousand
            last = last.replace(
                "remove the thousands separators", "remove the point if it marks thousands"
            )
            advice = advice.replace("; ", "; otherwise ", last.endswith("marks thousands"))
        problems.append(last + advice)
        if self._writing is None:
            raise DataError(place, *problems) from refusal.__cause__
        self._writing.reject(batch.item, *(refused_by_sink(place, problem) for problem in problems))
        return 0

    def _advice(self, row: RowBatch) -> str:
        if self._evolves or row.problem or row.deletes:
            return ""
        cells = zip(row.names, row.columns, strict=True)
        narrow = [
            name
            for name, c in cells
            if would_widen(self._dialect, self._table, self._columns[name], c)
        ]
        return f"; evolve=True would widen {listed(narrow)}" if narrow else ""

    def _attempt(self, batch: RowBatch, row_by_row: bool) -> Refusal | None:
        dialect, self._highest = self._dialect, []
        if deletes := batch.deletes:
            batch = batch._replace(names=batch.names[:-1], columns=batch.columns[:-1])
        try:
            cells, rules = self._fit(batch)
        except Refusal as error:
            return error.with_traceback(None)  # whose frames hold a copy of the rows
        given = dict(zip(map(self._columns.get, batch.names), cells, strict=True))
        for column in self._table.columns:
            if column.sequence and (column not in given or _has_gaps(given[column])):
                dialect.follow(column.sequence, may_fail=True)
        dialect.begin_batch()
        try:
            for name, each in zip(batch.names, rules, strict=True):
                ask_about_doubts(dialect, each, name)
            if deletes:
                self._remove(cells)
            elif self._updates and batch.absent:
                self._store_unevenly(batch, cells, row_by_row)
            else:
                self._store(batch.names, cells, row_by_row)
        except Refusal as error:
            if why := dialect.undo_batch():
                last = batch.first + batch.rows - 1
                rows = f"row {last}" if batch.rows == 1 else f"one of rows {batch.first} to {last}"
                raise DataError(f"{self._place}, {rows}", f"{error}; {why}") from error.__cause__
            dialect.end_batch()
            return error.with_traceback(None)
        dialect.end_batch()
        for sequence, number in self._highest:
            dialect.highest[sequence] = max(number, dialect.highest.get(sequence, number))
        return None

    def _fit(self, batch: RowBatch) -> tuple[list[Collection[Any]], list[Rules]]:
        """The columns as the driver takes them, and their rules, whose doubts are still open."""
        names, is_alone = batch.names, batch.rows == 1
        if len({self._quoted[name] for name in names}) < len(names):
            raise Refusal(f"two of {listed(names)} are one column")
        found, problems, rules = {}, [], []
        for name, cells in zip(names, batch.columns, strict=True):
            column = self._columns[name]
            try:
                rules.append(Rules(self._dialect.family))
                found[name] = locally_fitted(cells, column.type, rules[-1], is_alone=is_alone)
                if column.lets_null_by and name not in self._key and _has_gaps(found[name]):
                    raise Refusal("the value is missing")
                asks_for_ids = column.sequence and _has_gaps(found[name])
                if asks_for_ids and 0 < list(found[name]).count(None) < batch.rows:
                    raise Refusal("the sequence must follow each row before the next")
            except Refusal as error:
                problems.append(f"column {name!r}: {error}")
                if not is_alone:
                    break
        for name in self._key:  # NULL equals nothing, so such a row would be doubled
            if name not in names or _has_gaps(
                found.get(name) or batch.columns[names.index(name)].values
            ):
                problems.append(f"column {name!r}: the key is missing")
        if problems:
            raise Refusal(*problems)
        return list(found.values()), rules

    def _store_unevenly(
        self, batch: RowBatch, cells: list[Collection[Any]], row_by_row: bool
    ) -> None:
        """An update must not set a column that its row has left out."""
        columns = list(map(list, cells))
        for start, end in batch.even_stretches():
            given = batch.given_by(batch.absent[start : start + 1])
            names = [batch.names[n] for n in given]
            self._store(names, [columns[n][start:end] for n in given], row_by_row)

    def _store(self, names: Sequence[str], cells: list[Collection[Any]], row_by_row: bool) -> None:
        given = {self._columns[name].name for name in names}
        left_out = [column for column in self._required if column.name not in given]
        times = self._times
        if times and not times.vary([cells[names.index(name)] for name in self._key]):
            times = None
        if not (row_by_row or left_out or times):
            self._insert(names, cells, or_update=self._updates)
            return
        for row in zip(*cells, strict=True):
            check_cancelled()
            if self._updates and self._update_row(names, row, times):
                continue
            if missing := [column.name for column in left_out if column.lets_null_by]:
                raise Refusal(*(f"column {name!r}: the value is missing" for name in missing))
            self._insert(names, [[value] for value in row], or_update=False)

    def _remove(self, keys: list[Collection[Any]]) -> None:
        dialect = self._dialect
        times = self._times if self._times and self._times.vary(keys) else None
        where = " AND ".join(f"{self._quoted[name]} = {dialect.mark}" for name in self._key)
        statement = f"DELETE FROM {dialect.quote(*self._table.id)} WHERE {where}"
        with self._refusing(self._key, keys):
            rows = zip(*keys, strict=True)
            dialect.run(statement, [tuple(times.stored(key)) if times else key for key in rows])

    def _insert(
        self, names: Sequence[str], cells: Sequence[Collection[Any]], *, or_update: bool
    ) -> None:
        dialect, quoted = self._dialect, self._quoted
        columns = [self._columns[name] for name in names]
        marks = [dialect.mark] * len(names)
        for n, column in enumerate(columns):
            if column.sequence and column.type.holds == "int":
                if None not in (numbers := list(cells[n])):
                    self._highest.append((column.sequence, max(numbers)))
                else:  # which the other databases take as a request for a number
                    marks[n] = f"COALESCE(%s, nextval('{column.sequence.replace('%', '%%')}'))"
        key = self._key if or_update else ()
        is_direct = set(marks) == {dialect.mark}
        if not (is_direct and self._load(columns, cells, [self._columns[name] for name in key])):
            others = [quoted[name] for name in names if name not in key]
            tail = dialect.on_conflict([quoted[name] for name in key], others) if key else ""
            head = f"{self._insert_into} ({', '.join(map(quoted.__getitem__, names))})"
            with self._refusing(names, cells):
                dialect.insert(head, marks, tail, cells)

    def _update_row(self, names: Sequence[str], row: Sequence[Any], times: TimeKeys | None) -> bool:
        values, mark = dict(zip(names, row, strict=True)), self._dialect.mark
        others = [name for name in names if name not in self._key]
        first = self._quoted[self._key[0]]
        changes = ", ".join(f"{self._quoted[name]} = {mark}" for name in others)
        where = " AND ".join(f"{self._quoted[name]} = {mark}" for name in self._key)
        statement = f"{self._update} SET {changes or f'{first} = {first}'} WHERE {where}"
        cells = tuple(map(values.get, order := [*others, *self._key]))
        with self._refusing(order, [[value] for value in cells]):
            if times:
                cells = (*cells[: len(others)], *times.stored(cells[len(others) :]))
            return self._dialect.change(statement, cells) > 0

    @contextmanager
    def _refusing(self, names: Sequence[str], cells: Sequence[Collection[Any]]) -> Iterator[None]:
        """Turn the errors that are a row's fault into a `Refusal`."""
        try:
            yield
        except Exception as error:
            cause = getattr(error, "orig", error)
            if isinstance(cause, UnicodeEncodeError):
                character = cause.object[cause.start]
                holds_it = [any(isinstance(v, str) and character in v for v in c) for c in cells]
                at = holds_it.index(True) if any(holds_it) else 0
                problem = f"{character!r} cannot be written as {cause.encoding}"
                raise Refusal(f"column {names[at]!r}: {problem}") from None
            if not self._dialect.is_about_a_row(cause):
                raise
            position = self._dialect.position_at_fault(cause, [self._columns[n] for n in names])
            column = "" if position is None else f"column {names[position]!r}: "
            raise Refusal(column + re.sub(r" at row \d+$", "", reason(cause))) from cause


def _has_gaps(column: Collection[Any]) -> bool:
    return not all(column.texts) if isinstance(column, UnparsedColumn) else None in column
