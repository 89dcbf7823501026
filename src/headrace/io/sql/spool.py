"""Rows that wait in a temporary file, so that no transaction is open while a stream runs."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from io import BytesIO
from operator import length_hint
from typing import Any, NamedTuple, get_type_hints

from headrace import Rejected
from headrace.io.errors import DataError, naming, temporary_file_for
from headrace.io.records.columns import Getter, cells_of, names_of, quick_getter
from headrace.io.records.render import as_mapping, as_text, is_nested
from headrace.io.records.schema import is_record, plain_type
from headrace.io.sql.column_types import PLAIN, kind_of_hint, kinds_of, plain
from headrace.io.sql.scratch import Piece, put_aside

# A batch ends with the row that takes it to either limit.
_MOST_ROWS, _MOST_CHARACTERS = 500, 2 * 1024 * 1024
_JSON_KINDS = {"json", "json string", "json null"}


class Batch(NamedTuple):
    """Consecutive rows that have the same columns, or else one row and its `problem`."""

    first: int  # the number of its first row
    names: Sequence[str]
    kinds: list[set[str]]  # for each column
    cells: list[Any]  # row after row
    problem: str | None = None

    @property
    def rows(self) -> int:
        return len(self.cells) // len(self.names)

    def halves(self) -> tuple[Batch, Batch]:
        rows = self.rows // 2
        cut = rows * len(self.names)
        second = self._replace(first=self.first + rows, cells=self.cells[cut:])
        return self._replace(cells=self.cells[:cut]), second


class Spool:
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
        self._pieces: list[Piece] = []

    def fill(self, rows: Iterable[Any]) -> None:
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
                    names, most_cells, size = present, _MOST_ROWS * len(present), 0
                    deep = self._may_be_nested(names)
                is_partial = self._columns is not None and names != self._columns
                get = None if is_partial else quick_getter(row, names)
                usual = type(row) if get else None
                keys = len(names) if usual is dict and self._columns is None else None
            cells += values
            size += sum(map(length_hint, values))
            for position in deep:
                size += _weight_inside(values[position])
            if size >= _MOST_CHARACTERS or len(cells) >= most_cells:
                self._save(names, cells)
                size, deep = 0, self._may_be_nested(names)
        self._save(names, cells)

    def columns(self) -> dict[str, set[str]]:
        """Every column, with the kinds of its values."""
        hints = {}
        if self._record is not None and not all(self._seen.values()):
            with suppress(NameError):
                hints = get_type_hints(self._record)
        return {
            name: kinds or kind_of_hint(plain_type(hints.get(name, str))[0])
            for name, kinds in self._seen.items()
        }

    def batches(self) -> Iterator[Batch]:
        return (Batch(*pickle.loads(piece.read())) for piece in self._pieces)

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
            self._save_batch(Batch(self.rows + 1, names, [], cells))
            cells.clear()

    def _save_batch(self, batch: Batch) -> None:
        names, cells, width, kinds = batch.names, batch.cells, len(batch.names), []
        for position, name in enumerate(names):
            values = cells[position::width]
            if not (types := set(map(type, values))) <= PLAIN:
                try:
                    cells[position::width] = values = list(map(plain, values))
                except (ValueError, RecursionError) as error:
                    if batch.rows > 1:
                        for half in batch.halves():
                            self._save_batch(half)
                        return
                    why = error if isinstance(error, ValueError) else "it is nested too deeply"
                    problem = f"column {name!r}: {why}"
                    return self._save_bad_row(dict(zip(names, cells, strict=True)), problem)
                types = set(map(type, values))
            kinds.append(kinds_of(values, types))
        for name, found in zip(names, kinds, strict=True):
            self._seen.setdefault(name, set()).update(found)
        self._put(batch._replace(kinds=kinds))

    def _save_bad_row(self, row: object, problem: str) -> None:
        """It keeps its place among the others, since the limits on rejects count streaks."""
        if not self._keeps_bad_rows:
            raise DataError(f"{self._place}, row {self.rows + 1}", problem) from None
        try:
            row = plain(row)
        except (ValueError, RecursionError):
            row = ascii(row)
        self._put(Batch(self.rows + 1, ("row",), [], [row], problem))

    def _put(self, batch: Batch) -> None:
        pickler = pickle.Pickler(data := BytesIO(), pickle.HIGHEST_PROTOCOL)
        pickler.fast = True  # plain values hold no cycles, so there is no need to track them
        pickler.dump(tuple(batch))
        with naming(temporary_file_for(self._place)):
            self._pieces.append(put_aside(data.getbuffer()))
        self.rows += batch.rows


def _weight_inside(value: Any, depth: int = 0) -> int:
    """About how many characters a list, a dict or a record holds."""
    if type(value) in PLAIN or depth > 6 or not is_nested(value):  # it may hold itself
        return 0
    items = fields.values() if (fields := as_mapping(value)) else value
    return sum(8 + length_hint(item) + _weight_inside(item, depth + 1) for item in items)
