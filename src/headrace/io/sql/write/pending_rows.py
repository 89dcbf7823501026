"""Rows that wait in a temporary file, so that no transaction is open while a stream runs."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from io import BytesIO
from itertools import chain, groupby
from operator import length_hint
from typing import Any, get_type_hints

from headrace import Rejected
from headrace.extend import Block
from headrace.io.errors import DataError
from headrace.io.records.columns import Getter, cells_of, columns_of, names_of, quick_getter
from headrace.io.records.render import as_mapping, as_text
from headrace.io.records.schema import is_record, plain_type
from headrace.io.sql.write.batches import RowBatch, StoredColumn, weight_inside
from headrace.io.sql.write.new_columns import NewColumn, SourceType, kind_of_hint, plain
from headrace.io.temp_storage import Piece, put_aside

# A batch ends with the row or the piece that takes it to a limit.
_PIECE_ROWS, _MOST_CELLS, _MOST_CHARACTERS = 500, 80_000, 2 * 1024 * 1024
_JSON_KINDS = {"json", "json string", "json null"}


class PendingRows:
    def __init__(
        self,
        columns: Sequence[str] | None,
        record: type | None,
        place: str,
        *,
        keeps_bad_rows: bool,
    ) -> None:
        self.rows = 0
        self._columns = columns
        self._record = record
        self._place = place
        self._keeps_bad_rows = keeps_bad_rows
        self._seen: dict[str, set[str]] = {name: set() for name in columns or ()}
        self._sources: dict[str, SourceType | None] = {}
        self._left_out: set[str] = set()
        self._pieces: list[Piece] = []

    def fill(self, items: Iterable[Any]) -> None:
        """Take blocks as they are, and turn the rows between them into columns."""
        for are_blocks, run in groupby(items, lambda item: type(item) is Block):
            if not are_blocks:
                self._add_rows(run)
                continue
            for block in filter(None, run):
                if self._add_block(block) is None:
                    self._add_rows(block)

    def _add_block(self, block: Block) -> int | None:
        """Gives the number of its rows, or None if they need a closer look."""
        names = self._columns or block.names
        columns = columns_of(block, names, selected=True)
        if columns is None or not all(isinstance(name, str) and name for name in names):
            return None
        self._save_columns(names, columns, dict(zip(block.names, block.types or (), strict=False)))
        return len(block)

    def _add_rows(self, rows: Iterable[Any]) -> None:
        names: Sequence[str] = ()
        get: Getter | None = None
        usual = None  # the type of the rows that `get` takes apart
        keys = None  # how many keys such a row has, if it is a dict with no selection
        cells: list[Any] = []
        most_cells = size = 0
        deep: list[int] = []
        for row in rows:
            values = None
            if type(row) is usual and (keys is None or len(row) == keys):
                try:  # noqa: SIM105  # which is too slow for each row
                    values = get(row)  # type: ignore[misc]
                except KeyError:
                    pass
            if values is None:
                try:
                    present, values = self._take_apart(row)
                except ValueError as error:
                    self._save(names, cells)
                    self._save_bad_row(row, str(error))
                    size = 0
                    continue
                if present != names:
                    self._save(names, cells)
                    names, most_cells, size = present, _PIECE_ROWS * len(present), 0
                    deep = self._may_be_nested(names)
                is_partial = self._columns is not None and names != self._columns
                get = None if is_partial else quick_getter(row, names)
                usual = type(row) if get else None
                keys = len(names) if usual is dict and self._columns is None else None
            cells += values
            size += sum(map(length_hint, values))
            for position in deep:
                size += weight_inside(values[position])
            if size >= _MOST_CHARACTERS or len(cells) >= most_cells:
                self._save(names, cells)
                size, deep = 0, self._may_be_nested(names)
        self._save(names, cells)

    def columns(self) -> dict[str, NewColumn]:
        hints = {}
        if self._record is not None and not all(self._seen.values()):
            with suppress(NameError):
                hints = get_type_hints(self._record)
        found = {}
        for name, kinds in self._seen.items():
            source = self._sources.get(name)
            # SQLite gives a whole number in a column of fractions as an int.
            if (
                source
                and source.kind
                and (not kinds or (source.kind == "decimal" and kinds == {"int"}))
            ):
                kinds = {source.kind}
            elif not kinds and name in hints:
                kinds = kind_of_hint(plain_type(hints[name])[0])
            found[name] = NewColumn(kinds, source)
        return found

    def leave_out(self, names: set[str]) -> None:
        """Forget these columns, unless the table or some row would be left with none."""
        shapes = (batch.names for batch in self.batches() if not batch.problem)
        if names and not any(map(names.issuperset, chain([self._seen], shapes))):
            self._left_out = names
            self._seen = {name: kinds for name, kinds in self._seen.items() if name not in names}

    def sift(self, problem_of: Callable[[RowBatch], str | None]) -> None:
        """Mark the rows that have a problem as bad, and forget what they told of the columns."""

        def save(batch: RowBatch) -> None:
            if not (problem := batch.problem or problem_of(batch)):
                self._save_columns(batch.names, [each.values for each in batch.columns], sources)
            elif batch.rows == 1:
                self._save_bad_row(batch.item, problem)
            else:
                for half in batch.halves():
                    save(half)

        if any(not batch.problem and problem_of(batch) for batch in self.batches()):
            old, sources = copy(self), dict[str, object](self._sources)
            self.rows, self._pieces = 0, []
            self._seen = {name: set() for name in self._columns or ()}
            for batch in old.batches():
                save(batch)

    def batches(self) -> Iterator[RowBatch]:
        """Pieces are small so that they are quick to make, and are joined to save round trips."""
        parts: list[RowBatch] = []
        cells = size = 0
        for piece in self._pieces:
            first, rows, names, columns, problem = pickle.loads(piece.read())
            if self._left_out and not problem:
                kept = [n for n, name in enumerate(names) if name not in self._left_out]
                names, columns = [names[n] for n in kept], [columns[n] for n in kept]
            if parts and (problem or names != parts[0].names):
                yield RowBatch.joined(parts)
                parts, cells, size = [], 0, 0
            parts.append(
                RowBatch(first, rows, names, [StoredColumn(*each) for each in columns], problem)
            )
            cells, size = cells + rows * len(names), size + piece.size
            if problem or cells >= _MOST_CELLS or size >= _MOST_CHARACTERS:
                yield RowBatch.joined(parts)
                parts, cells, size = [], 0, 0
        if parts:
            yield RowBatch.joined(parts)

    def close(self) -> None:
        self._pieces = []

    def _may_be_nested(self, names: Sequence[str]) -> list[int]:
        """The columns whose values may be much larger than their length says."""
        kinds = (self._seen.get(name) or {"json"} for name in names)
        return [n for n, found in enumerate(kinds) if not found.isdisjoint(_JSON_KINDS)]

    def _take_apart(self, row: Any) -> tuple[Sequence[str], Sequence[Any]]:
        """The columns that a row has, and its values. One that it lacks keeps its default."""
        if self._record is None and is_record(type(row)):
            self._record = type(row)
        names = self._columns or names_of(row)
        values = cells_of(row, names, selected=True)
        if not all(isinstance(name, str) and name for name in names):
            advice = "; to number such columns, give read_csv unique_names=True" * ("" in names)
            raise ValueError(f"a column's name must be text that is not empty: {names}{advice}")
        if (fields := as_mapping(row)) is None:
            return names, values
        if isinstance(row, Rejected):  # whose item may be of another type each time
            fields = {**fields, "item": as_text(fields["item"])}
        names = tuple(name for name in names if name in fields)
        return names, [fields[name] for name in names]

    def _save(self, names: Sequence[str], cells: list[Any]) -> None:
        """Move the cells to the file."""
        if cells:
            self._save_columns(names, [cells[n :: len(names)] for n in range(len(names))], {})
            cells.clear()

    def _save_columns(
        self, names: Sequence[str], columns: Sequence[Collection[Any]], types: dict[str, object]
    ) -> None:
        count, found = len(columns[0]), []
        for name, column in zip(names, columns, strict=True):
            try:
                found.append(StoredColumn.of(column, types.get(name)))
            except (ValueError, RecursionError) as error:
                lists = list(map(list, columns))
                if count > 1:
                    for half in slice(count // 2), slice(count // 2, None):
                        self._save_columns(names, [each[half] for each in lists], types)
                    return
                why = error if isinstance(error, ValueError) else "it is nested too deeply"
                row = {key: value for key, [value] in zip(names, lists, strict=True)}
                return self._save_bad_row(row, f"column {name!r}: {why}")
        for name, cells in zip(names, found, strict=True):
            self._seen.setdefault(name, set()).update(cells.kinds)
            source = given if isinstance(given := types.get(name), SourceType) else None
            if self._sources.setdefault(name, source) != source:
                self._sources[name] = None
        self._put(count, names, found)

    def _save_bad_row(self, row: object, problem: str) -> None:
        """It keeps its place among the others, since the limits on rejects count streaks."""
        if not self._keeps_bad_rows:
            raise DataError(f"{self._place}, row {self.rows + 1}", problem) from None
        try:
            row = plain(row)
        except (ValueError, RecursionError):
            row = ascii(row)
        self._put(1, ("row",), [StoredColumn([row], set())], problem)

    def _put(
        self,
        rows: int,
        names: Sequence[str],
        columns: list[StoredColumn],
        problem: str | None = None,
    ) -> None:
        held = [(each.held, each.kinds, each.of_type) for each in columns]
        pickler = pickle.Pickler(data := BytesIO(), pickle.HIGHEST_PROTOCOL)
        pickler.fast = True  # plain values hold no cycles, so there is no need to track them
        pickler.dump((self.rows + 1, rows, tuple(names), held, problem))
        # Not `getbuffer`: a view that a traceback keeps makes closing the BytesIO fail.
        self._pieces.append(put_aside(data.getvalue(), self._place))
        self.rows += rows
