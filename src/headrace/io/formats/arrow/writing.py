"""Rows as Arrow's batches. All are looked at first, since the last may need a wider type."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from sys import getsizeof
from typing import Any

import pyarrow as pa

from headrace.extend import Block, Writing
from headrace.io.errors import excerpt
from headrace.io.formats.arrow.types import Kind, declared, examined
from headrace.io.output import first_and_all, refuse_to_write
from headrace.io.records.columns import (
    Columns,
    cell_getter,
    column_names,
    columns_of,
    names_of,
    quick_getter,
)
from headrace.io.records.render import as_mapping
from headrace.io.records.schema import is_record

Piece = tuple[int, dict[str, list[Any]]]  # how many rows, and the columns that they have

_MOST_ROWS, _MOST_BYTES = 2048, 4 * 2**20
_SAMPLED = 17


class SchemaInference:
    """The columns of a sink's rows, and the kind of each."""

    def __init__(self, columns: Columns | None, place: object, writing: Writing | None) -> None:
        self._selected = None if columns is None else column_names(columns)
        self._record = columns if isinstance(columns, type) else None
        self._place, self._writing = place, writing
        self._kinds = dict.fromkeys(self._selected or (), Kind())
        self._seen = self.count = 0

    def pieces(self, rows: Iterable[object]) -> Iterator[Piece]:
        """Look at the rows, and give them as columns of plain values."""
        first, items = first_and_all(rows, self._place)
        if first and self._record is None and is_record(type(first[0])):
            self._record = type(first[0])
        for group in _groups(items):
            yield from self._pieces(group)

    @property
    def takes_any_column(self) -> bool:
        """Whether neither `columns` nor a record class says which there are."""
        return self._selected is None and self._record is None

    def kinds(self) -> dict[str, Kind]:
        """Once every row has been seen."""
        hints = declared(self._record).inner
        return {name: kind.or_else(hints.get(name, Kind())) for name, kind in self._kinds.items()}

    def _pieces(self, group: Block | list[Any]) -> Iterator[Piece]:
        try:
            columns = self._examined(self._columns(group))
        except (ValueError, RecursionError) as error:
            if len(rows := list(group)) == 1:
                self._seen += 1
                refuse_to_write(self._writing, rows[0], f"{self._place}, row {self._seen}", error)
            else:
                yield from self._pieces(rows[: len(rows) // 2])
                yield from self._pieces(rows[len(rows) // 2 :])
            return
        self._seen += len(group)
        self.count += len(group)
        if self._writing:
            self._writing.accept(len(group))
        yield len(group), columns

    def _columns(self, group: Block | list[Any]) -> Iterable[tuple[Any, Collection[Any]]]:
        if isinstance(group, Block):
            names = self._selected or group.names
            if found := columns_of(group, names, selected=True):
                return zip(names, found, strict=True)
        rows = list(group)
        get: Callable[[Any], Sequence[Any]] | None
        if self._selected:
            names, get = self._selected, cell_getter(self._selected, selected=True)
        else:
            names = names_of(rows[0])
            is_alike = type(rows[0]) is not dict and len(set(map(type, rows))) == 1
            get = quick_getter(rows[0], names) if is_alike else None
        if get:
            return zip(names, zip(*map(get, rows), strict=True), strict=True)
        mappings: list[Any] = [as_mapping(row) or names_of(row) for row in rows]
        keys = dict.fromkeys(chain.from_iterable(mappings))
        return ((key, [row.get(key) for row in mappings]) for key in keys)

    def _examined(self, columns: Iterable[tuple[Any, Collection[Any]]]) -> dict[str, list[Any]]:
        """Takes note of all the columns or, if one is refused, of none."""
        plain, kinds = {}, {}
        for name, values in columns:
            if not isinstance(name, str):
                raise ValueError(f"a column's name must be text, not {excerpt(name)}")
            try:
                plain[name], kind = examined(values)
                kinds[name] = self._kinds.get(name, Kind()).with_(kind)
            except ValueError as error:
                raise ValueError(f"column {name!r}: {error}") from None
        self._kinds |= kinds
        return plain


def schema_of(kinds: Mapping[str, Kind]) -> Any:
    return pa.schema({name: kind.arrow() for name, kind in kinds.items()})


def as_batch(piece: Piece, schema: Any) -> Any:
    count, columns = piece
    arrays = [pa.array(columns.get(field.name) or [None] * count, field.type) for field in schema]
    return pa.record_batch(arrays, schema=schema)


def _groups(items: Iterator[Any]) -> Iterator[Block | list[Any]]:
    """Blocks whole, and rows in lists, which are shorter where a sample of them is large."""
    rows: list[Any] = []
    size = 0
    for item in items:
        if type(item) is Block:
            yield from filter(None, (rows, item))
            rows, size = [], 0
            continue
        if len(rows) % _SAMPLED == 0:
            fields = as_mapping(item)
            size += _SAMPLED * sum(map(getsizeof, fields.values() if fields else [item]))
        rows.append(item.copy() if type(item) is dict else item)  # A source may reuse it.
        if len(rows) >= _MOST_ROWS or size >= _MOST_BYTES:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows
