"""Rows that wait in a temporary file, so that no transaction is open while a stream runs."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from io import BytesIO
from itertools import chain, starmap
from typing import Any

from headrace import Rejected
from headrace.extend import Block
from headrace.io.batching import converted, first_and_all
from headrace.io.errors import DataError, excerpt
from headrace.io.records.columns import cells_of, names_of
from headrace.io.records.plain import plain
from headrace.io.records.render import as_mapping, as_text
from headrace.io.records.schema import is_record, spelling
from headrace.io.records.types import ColumnType, expected_types
from headrace.io.sql.dialects.base import Dialect
from headrace.io.sql.tables import Column
from headrace.io.sql.write.batches import DELETE, RowBatch, StoredColumn
from headrace.io.sql.write.new_columns import NewColumn, kinds_of_type
from headrace.io.sql.write.value_checks import is_of_type
from headrace.io.temp_storage import Piece, put_aside

_MOST_CELLS, _MOST_CHARACTERS = 80_000, 2 * 2**20  # in a batch
_MOST_PADDED = 100  # columns of one row
_PATIENCE = 200  # rows, after which a column that none of them had is padded no more


class _Absent(Enum):
    CELL = "left out"


class PendingRows:
    def __init__(
        self,
        columns: Sequence[str] | None,
        record: type | None,
        place: str,
        *,
        keeps_bad_rows: bool,
        may_pad: Callable[[str], bool] = lambda name: False,
        remembers_absent: bool = False,
    ) -> None:
        """With `remembers_absent`, a column that a row leaves out is not simply taken for NULL."""
        self._may_pad = may_pad
        self._gap = _Absent.CELL if remembers_absent else None
        self._has_padded = False
        self._widest: tuple[str, ...] = ()
        self._recent: list[tuple[str, ...]] = []
        self.rows = 0
        self.named = columns
        self._record = record
        self._place = place
        self._keeps_bad_rows = keeps_bad_rows
        self._seen: dict[str, set[str]] = {name: set() for name in columns or ()}
        self._sources: dict[str, ColumnType | None] = {}  # If all values came straight from one.
        self._definitions: dict[str, str] = {}
        self._left_out: set[str] = set()
        self._pieces: list[Piece] = []

    def fill(
        self,
        rows: Iterable[object],
        key: Sequence[str] = (),
        delete_when: Callable[[Any], object] | None = None,
    ) -> None:
        first, items = first_and_all(rows, self._place)
        if first and self._record is None and is_record(type(first[0])):
            self._record = type(first[0])
        if delete_when:
            items = _with_deletions(items, key, delete_when)
        for _ in converted(items, self._take_apart, self._save, self._save_bad_row):
            pass
        self._expected = expected_types(self._record)

    def columns(self) -> dict[str, NewColumn]:
        found = {}
        for name, kinds in self._seen.items():
            known = self._sources.get(name) or self._expected.get(name, ColumnType())
            # SQLite gives a whole number in a column of fractions as an int.
            if not kinds or (self._sources.get(name) and (known.of, kinds) == (Decimal, {"int"})):
                kinds = kinds_of_type(known)
            found[name] = NewColumn(kinds, self._definitions.get(name))
        return found

    def adopt_source_types(self, dialect: Dialect, names: Iterable[str]) -> None:
        """Let these new columns have the types that they had in a source, where those suit."""
        to_check = {}
        for name in names:
            known = self._sources.get(name) or self._expected.get(name, ColumnType())
            family, definition = known.definition or (None, None)
            if family == dialect.family and (kind := dialect.defined_type(definition)):
                self._definitions[name] = kind.sql
                if not self._sources.get(name):  # A step has had its values.
                    to_check[name] = kind
        for batch in self.batches() if to_check else ():
            for name, column in zip(batch.names, batch.columns, strict=True):
                kind = None if batch.problem else to_check.get(name)
                if kind and not is_of_type(column, kind, dialect.family):
                    del to_check[name], self._definitions[name]

    def leave_out(self, names: set[str]) -> None:
        """Forget these columns, unless the table or some row would be left with none."""
        shapes = (batch.names for batch in self._even_batches() if not batch.problem)
        if names and not any(map(names.issuperset, chain([self._seen], shapes))):
            self._left_out = names
            self._seen = {name: kinds for name, kinds in self._seen.items() if name not in names}

    def sift(self, problem_of: Callable[[RowBatch], str | None]) -> None:
        """Mark the rows that have a problem as bad, and forget what they told of the columns."""

        def save(batch: RowBatch) -> None:
            if not (problem := batch.problem or problem_of(batch)):
                columns = [each.values for each in batch.columns]
                self._save(Block(batch.names, columns, list(map(sources.get, batch.names))))
            elif batch.rows == 1:
                self._save_bad_row(batch.item, batch.first, problem)
            else:
                for half in batch.halves():
                    save(half)

        if any(not batch.problem and problem_of(batch) for batch in self._even_batches()):
            old, sources = copy(self), dict(self._sources)
            self.rows, self._pieces = 0, []
            self._seen = {name: set() for name in self.named or ()}
            for batch in old._even_batches():
                save(batch)

    def batches(self, padded_to: Sequence[Column] = ()) -> Iterator[RowBatch]:
        """Pieces are small so that they are quick to make, and are joined to save round trips."""
        parts: list[RowBatch] = []
        cells = size = 0
        for piece in self._pieces:
            first, rows, names, columns, problem, absent = pickle.loads(piece.read())
            if self._left_out and not problem:
                kept = [n for n, name in enumerate(names) if name not in self._left_out]
                names, columns = [names[n] for n in kept], [columns[n] for n in kept]
            columns = [StoredColumn(*each) for each in columns]
            batch = RowBatch(first, rows, tuple(names), columns, problem, absent)
            batch = batch.padded(padded_to) if padded_to else batch
            if parts and (problem or batch.names != parts[0].names):
                yield RowBatch.joined(parts)
                parts, cells, size = [], 0, 0
            parts.append(batch)
            cells, size = cells + rows * len(batch.names), size + piece.size
            if problem or cells >= _MOST_CELLS or size >= _MOST_CHARACTERS:
                yield RowBatch.joined(parts)
                parts, cells, size = [], 0, 0
        if parts:
            yield RowBatch.joined(parts)

    def _even_batches(self) -> Iterator[RowBatch]:
        """Batches whose names are just the columns that each of their rows gave."""
        for batch in self.batches():
            yield from starmap(batch.part, batch.even_stretches()) if batch.absent else [batch]

    def close(self) -> None:
        self._pieces = []

    def _take_apart(self, row: Any) -> tuple[Sequence[str], Sequence[Any]]:
        if type(row) is _Deletion:
            given = {spelling(name): value for name, value in self._given(row.row).items()}
            return (*row.key, DELETE), [*(given.get(spelling(name)) for name in row.key), True]
        names = self._widened(tuple(given := self._given(row)))
        self._has_padded |= self._gap is not None and len(names) > len(given)
        return names, [given.get(name, self._gap) for name in names]

    def _given(self, row: Any) -> dict[str, Any]:
        """The columns that a row has, and its values. One that it lacks keeps its default."""
        names = self.named or names_of(row)
        values = cells_of(row, names, selected=True)
        if not all(isinstance(name, str) and name for name in names):
            advice = "; to number such columns, give read_csv unique_names=True" * ("" in names)
            raise ValueError(f"a column's name must be text that is not empty: {names}{advice}")
        if (fields := as_mapping(row)) is None:
            return dict(zip(names, values, strict=True))
        if isinstance(row, Rejected):  # whose item may be of another type each time
            fields = {**fields, "item": as_text(fields["item"])}
        return {name: fields[name] for name in names if name in fields}

    def _widened(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Add earlier rows' columns where we may, since a change of columns ends a batch."""
        self._recent.append(names)
        if len(self._recent) == _PATIENCE:
            had, self._recent = set[str]().union(*self._recent), []
            self._widest = tuple(name for name in self._widest if name in had)
        lacking = [name for name in self._widest if name not in names]
        is_respelt = not {*map(spelling, lacking)}.isdisjoint(map(spelling, names))
        if len(lacking) < _MOST_PADDED and not is_respelt and all(map(self._may_pad, lacking)):
            names = tuple(dict.fromkeys([*self._widest, *names]))
        self._widest = names
        return names

    def _save(self, block: Block) -> None:
        block, absent = _without_gaps(block) if self._has_padded else (block, ())
        found, types = [], block.types or [None] * len(block.names)
        for name, column, known in zip(block.names, block.columns, types, strict=True):
            try:
                found.append(StoredColumn.of(column, known))
            except ValueError as error:
                raise ValueError(f"column {name!r}: {error}") from None
        for name, stored, known in zip(block.names, found, types, strict=True):
            if block.names[-1] == DELETE:  # Such rows make and change no column.
                break
            self._seen.setdefault(name, set()).update(stored.kinds)
            source = known if isinstance(known, ColumnType) else None
            if self._sources.setdefault(name, source) != source:
                self._sources[name] = None
        self._put(len(block), block.names, found, absent=absent)

    def _save_bad_row(self, row: object, number: int, problem: str) -> None:
        """Store a bad row in order among the others, since the limits on rejects count streaks."""
        if not self._keeps_bad_rows:
            raise DataError(f"{self._place}, row {number}", problem) from None
        if type(row) is dict:
            row = {name: value for name, value in row.items() if value is not _Absent.CELL}
        try:
            row = plain(row.row if type(row) is _Deletion else row)
        except (ValueError, RecursionError):
            row = ascii(row)
        self._put(1, ("row",), [StoredColumn([row], set())], problem)

    def _put(
        self,
        rows: int,
        names: Sequence[str],
        columns: list[StoredColumn],
        problem: str | None = None,
        absent: Sequence[tuple[str, ...]] = (),
    ) -> None:
        held = [(each.held, each.kinds, each.of_type) for each in columns]
        pickler = pickle.Pickler(data := BytesIO(), pickle.HIGHEST_PROTOCOL)
        pickler.fast = True  # plain values hold no cycles, so there is no need to track them
        pickler.dump((self.rows + 1, rows, tuple(names), held, problem, absent))
        # Not `getbuffer`: a view that a traceback keeps makes closing the BytesIO fail.
        self._pieces.append(put_aside(data.getvalue(), self._place))
        self.rows += rows


def _without_gaps(block: Block) -> tuple[Block, Sequence[tuple[str, ...]]]:
    """With None in the cells that were left out, and for each row the names of those."""
    columns, absent = {}, list[tuple[str, ...]]([()] * len(block))
    for name, column in zip(block.names, block.columns, strict=True):
        gaps = [n for n, value in enumerate(column) if value is _Absent.CELL]
        if not gaps:
            columns[name] = column
        elif len(gaps) < len(block):  # Otherwise only a bad row may have had it.
            columns[name] = cells = list(column)
            for n in gaps:
                cells[n], absent[n] = None, (*absent[n], name)
    if len(columns) == len(block.names) and not any(absent):
        return block, ()
    return Block(list(columns), list(columns.values())), absent if any(absent) else ()


@dataclass
class _Deletion:
    row: object
    key: Sequence[str]


def _with_deletions(
    items: Iterable[Any], key: Sequence[str], delete_when: Callable[[Any], object]
) -> Iterator[Any]:
    for item in items:
        for row in item if type(item) is Block else (item,):
            # The text "false" is true, and so is a coroutine.
            if (verdict := delete_when(row)) not in (True, False, None):
                raise TypeError(f"delete_when= must give True or False, not {excerpt(verdict)}")
            yield _Deletion(row, key) if verdict else row
