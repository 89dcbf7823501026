"""Write batches to one table, and find the rows that it refuses.

A batch is written whole, inside a savepoint. If that fails for any row's fault, it is undone and
each half is tried in turn. So the result is that of writing the rows one by one, in order.

No rollback frees an automatic id. So rows that need one are not tried together a second time, nor
even once if the ids that this would use up could be missed.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from headrace.extend import Writing, check_cancelled
from headrace.io.errors import DataError, refused_by_sink
from headrace.io.records.columns import UnparsedColumn, listed
from headrace.io.sql.database import reason
from headrace.io.sql.dialects.base import Dialect, Refusal
from headrace.io.sql.dialects.sqlite_times import TimeKeys
from headrace.io.sql.tables import Column, SqlTable
from headrace.io.sql.write.batches import RowBatch, is_blank
from headrace.io.sql.write.evolving import would_widen
from headrace.io.sql.write.pending_rows import PendingRows
from headrace.io.sql.write.value_checks import fitted


class Inserter:
    def __init__(
        self,
        dialect: Dialect,
        table: SqlTable,
        columns: Mapping[str, Column],
        key: Sequence[str],
        place: str,
        pending: PendingRows,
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
        self._pending, self._numbered = pending, [each for each in table.columns if each.id_bits]
        self._stores = 0  # how often rows have gone to the database
        self._highest: list[tuple[str, int]] = []  # the ids of this attempt, by their sequence
        self._times = None
        if updates and columns and dialect.family == "sqlite":
            self._times = TimeKeys(dialect, table, [columns[name] for name in key])
        self._required = [column for column in table.columns if column.is_required]
        self._quoted = {name: dialect.quote(column.name) for name, column in columns.items()}
        self._insert_into = f"{dialect.verb('INSERT', table)} INTO {dialect.quote(*table.id)}"
        self._update = f"{dialect.verb('UPDATE', table)} {dialect.quote(*table.id)}"

    def write(self, batch: RowBatch, has_lost_ids: bool = False) -> int:
        """Gives the number of rows that were written."""
        check_cancelled()
        if batch.problem is not None:
            return self._refuse(batch, Refusal(batch.problem))
        takes_ids = [column for column in self._numbered if self._takes_id(batch, column)]
        may_go_on = self._updates or self._writing is not None  # after a refusal
        if may_go_on and not self._dialect.can_undo and batch.rows > 1:
            return sum(map(self.write, batch.halves()))
        if takes_ids and batch.rows > 1:
            are_few = any(column.id_bits in (8, 16) for column in takes_ids)
            if has_lost_ids or are_few or batch.first < self._end_of_given_ids:
                return sum(self.write(half, has_lost_ids) for half in batch.halves())
        for column in takes_ids:
            self._dialect.follow(column.sequence or "", may_fail=True)
        stores = self._stores
        spelled = {self._quoted[name]: name for name in batch.names}
        self._key = [spelled.get(self._quoted[name], name) for name in self._given_key]
        row_by_row = self._row_by_row or (self._updates and not self._dialect.can_undo)
        refusal = self._attempt(batch, row_by_row)
        if refusal and self._updates and batch.rows == 1 and not row_by_row:
            # An INSERT that updates is only a shortcut: it fails where the row would be no good
            # as a new one, and on MariaDB it does not say which index was in the way.
            refusal = self._attempt(batch, row_by_row=True)
        if refusal is None:
            highest = self._dialect.highest
            for sequence, number in self._highest:
                highest[sequence] = max(number, highest.get(sequence, number))
            if self._writing:
                self._writing.accept(batch.rows)
            return batch.rows
        if batch.rows > 1:
            has_lost_ids = self._stores > stores
            return sum(self.write(half, has_lost_ids) for half in batch.halves())
        if self._refused is not None:
            self._refused.add(batch.first)
        return self._refuse(batch, refusal)

    def _takes_id(self, batch: RowBatch, column: Column) -> bool:
        cells = zip(batch.names, batch.columns, strict=True)
        return all(each.has_blanks for name, each in cells if self._columns[name] is column)

    @cached_property
    def _end_of_given_ids(self) -> int:
        """The number of the row after the last that brings an id of its own."""
        names = {name for name, column in self._columns.items() if column.id_bits}
        ends = (
            number
            for batch in (self._pending.batches() if names else ())
            for name, cells in zip(batch.names, batch.columns, strict=True)
            if name in names and not batch.problem
            for number, value in enumerate(cells.values, batch.first)
            if not is_blank(value)
        )
        return max(ends, default=-1) + 1

    def _refuse(self, batch: RowBatch, refusal: Refusal) -> int:
        place = f"{self._place}, row {batch.first}"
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
        if self._evolves or row.problem:
            return ""
        cells = zip(row.names, row.columns, strict=True)
        narrow = [
            name
            for name, c in cells
            if would_widen(self._dialect, self._table, self._columns[name], c)
        ]
        return f"; evolve=True would widen {listed(narrow)}" if narrow else ""

    def _attempt(self, batch: RowBatch, row_by_row: bool) -> Refusal | None:
        # Without savepoints, only a single row is ever taken back: its statement fails as a whole.
        run = self._dialect.run if self._dialect.can_undo else lambda statement: None
        run("SAVEPOINT batch")
        refusal, self._highest = None, []
        try:
            self._store(batch, self._fit(batch), row_by_row)
        except Refusal as error:
            is_final = error.__cause__ and batch.rows > 1 and not self._dialect.can_undo
            if is_final or self._dialect.has_rolled_back():
                last = batch.first + batch.rows - 1
                rows = f"row {last}" if batch.rows == 1 else f"one of rows {batch.first} to {last}"
                why = "rejects= finds the row" if is_final else "that undoes the whole write"
                raise DataError(f"{self._place}, {rows}", f"{error}; {why}") from error.__cause__
            refusal = error.with_traceback(None)  # whose frames hold a copy of the rows
            run("ROLLBACK TO SAVEPOINT batch")
        run("RELEASE SAVEPOINT batch")
        return refusal

    def _fit(self, batch: RowBatch) -> list[Collection[Any]]:
        """The columns as the driver takes them, or else what is wrong with each."""
        names, is_alone = batch.names, batch.rows == 1
        if len({self._quoted[name] for name in names}) < len(names):
            raise Refusal(f"two of {listed(names)} are one column")
        found, problems = {}, []
        for name, cells in zip(names, batch.columns, strict=True):
            column = self._columns[name]
            try:
                found[name] = fitted(cells, column.type, self._dialect, is_alone=is_alone)
                if column.lets_null_by and name not in self._key and _has_gaps(found[name]):
                    raise Refusal("the value is missing")
            except Refusal as error:
                problems.append(f"column {name!r}: {error}")
                if error.__cause__ or not is_alone:  # after which PostgreSQL runs no more
                    break
        for name in self._key:  # NULL equals nothing, so such a row would be doubled
            if name not in names or _has_gaps(
                found.get(name) or batch.columns[names.index(name)].values
            ):
                problems.append(f"column {name!r}: the key is missing")
        if problems:
            raise Refusal(*problems)
        return list(found.values())

    def _store(self, batch: RowBatch, cells: list[Collection[Any]], row_by_row: bool) -> None:
        names = batch.names
        self._stores += 1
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
                elif len(numbers) > numbers.count(None):
                    raise Refusal("the sequence must follow each row before the next")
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
