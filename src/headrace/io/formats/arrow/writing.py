"""Rows as Arrow's batches. All are looked at first, since the last may need a wider type."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from headrace.extend import Block, Writing
from headrace.io.batching import block_by_block, first_and_all
from headrace.io.errors import excerpt
from headrace.io.formats.arrow.types import examined, to_arrow_type
from headrace.io.records.columns import Columns, cells_of, column_names, names_of
from headrace.io.records.schema import is_record
from headrace.io.records.types import MOST_KEYS, ColumnType, expected_types

ExaminedBlock = tuple[int, dict[str, list[Any]]]  # how many rows, and the columns that they have


class SchemaInference:
    """The columns of a sink's rows, and the type of each."""

    def __init__(self, columns: Columns | None, place: object, writing: Writing | None) -> None:
        self._selected = None if columns is None else column_names(columns)
        self._record = columns if isinstance(columns, type) else None
        self._place, self._writing = place, writing
        self._types = dict.fromkeys(self._selected or (), ColumnType())
        self._names: dict[Any, None] = {}  # All that any row has had.
        self.count = self._most_names = 0

    def blocks(self, rows: Iterable[object]) -> Iterator[ExaminedBlock]:
        """Look at the rows, and give them as columns of values that Arrow takes."""
        first, items = first_and_all(rows, self._place)
        if first and self._record is None and is_record(type(first[0])):
            self._record = type(first[0])
        if not (first or self._selected):  # A source with no rows may still give its columns.
            names = chain.from_iterable(block.names for block in items if type(block) is Block)
            self._types = dict.fromkeys(names, ColumnType())
        self._expected = expected_types(self._record)
        return block_by_block(items, self._take_apart, self._examined, self._place, self._writing)

    @property
    def takes_any_column(self) -> bool:
        """Whether neither `columns` nor a record class says which there are."""
        return self._selected is None and self._record is None

    def types(self) -> dict[str, ColumnType]:
        """Call this once every row has been seen."""
        expected = self._expected
        return {n: t.or_else(expected.get(n, ColumnType())) for n, t in self._types.items()}

    def _take_apart(self, row: object) -> tuple[Sequence[Any], Sequence[Any]]:
        """A row gets every column so far, so that rows with gaps share a block."""
        if self._selected:
            return self._selected, cells_of(row, self._selected, selected=True)
        for name in (own := names_of(row)):
            if not isinstance(name, str):
                raise ValueError(f"a column's name must be text, not {excerpt(name)}")
        self._most_names = self._most_names or len(own) + MOST_KEYS
        if len(names := self._names | dict.fromkeys(own)) > self._most_names:
            raise ValueError(
                f"the rows have over {MOST_KEYS:,} keys that the first lacks, and each would be a "
                "column; put such keys in a value, or name the columns= to write"
            )
        self._names = names
        return tuple(names), cells_of(row, tuple(names), selected=False)

    def _examined(self, block: Block) -> ExaminedBlock:
        """Takes note of all the columns or, if one is refused, of none."""
        taken, types = {}, {}
        for name, values in zip(block.names, block.columns, strict=True):
            try:
                taken[name], found = examined(values, self._expected.get(name, ColumnType()))
                types[name] = self._types.get(name, ColumnType()).with_(found)
            except ValueError as error:
                raise ValueError(f"column {name!r}: {error}") from None
        self._types |= types
        self.count += len(block)
        return len(block), taken


def schema_of(types: Mapping[str, ColumnType]) -> Any:
    return pa.schema({name: to_arrow_type(each) for name, each in types.items()})


def as_batch(block: ExaminedBlock, schema: Any) -> Any:
    count, columns = block
    arrays = [pa.array(columns.get(field.name) or [None] * count, field.type) for field in schema]
    return pa.record_batch(arrays, schema=schema)
