"""Rows by column, as they wait on disk and go to a table."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property
from itertools import chain
from operator import length_hint
from types import NoneType
from typing import Any, NamedTuple

from headrace.io.records.columns import UnparsedColumn
from headrace.io.records.render import as_mapping, is_nested
from headrace.io.sql.write.new_columns import PLAIN, kinds_of, plain

CUT = "\x1f"

# The types that their text gives back whole, and which pickle slowly.
_PARSERS: dict[type, Callable[[str], Any]] = {
    int: int,
    Decimal: Decimal,
    date: date.fromisoformat,
    datetime: datetime.fromisoformat,
}


def each_is(pattern: str, text: str) -> bool:
    """Whether every cell of a joined column is empty or fits the pattern."""
    return re.fullmatch(f"{CUT}*+(?:(?:{pattern}){CUT}++)*+", text + CUT, re.ASCII) is not None


# Texts whose kind shows without reading them.
_USUAL = {
    int: (r"-?+\d{1,15}+", "int"),
    Decimal: (r"[-.\d]{1,15}+", "decimal"),
    date: (r"[-\d]++", "date"),
    datetime: (r"[-\d]{10}[T ][:.\d]++", "datetime"),
}


@dataclass(frozen=True)
class StoredColumn:
    """One column's plain values: a list or, if they are all `of_type`, their texts joined by `CUT`.

    One text is quick to store and to check. Except among `str`, an empty cell in it is None.
    """

    held: list[Any] | str
    kinds: set[str]
    of_type: type | None = None

    @classmethod
    def of(cls, column: Collection[Any], declared: object = None) -> StoredColumn:
        """`declared` is the column's entry in a block's `types`. Raises what `plain` does."""
        if declared is str and (cells := cls._of_strings(column)):
            return cells
        if isinstance(column, UnparsedColumn):
            kind = next((kind for kind in _PARSERS if _PARSERS[kind] == column.parse), None)
            if kind and (cells := cls._of_texts(column.texts, kind)):
                return cells
        values = column if isinstance(column, list) else list(column)
        if not (types := set(map(type, values))) <= PLAIN:
            values = list(map(plain, values))
            types = set(map(type, values))
        if types == {str} and (cells := cls._of_strings(values)):
            return cells
        if len(given := types - {NoneType}) == 1 and given <= {Decimal, date, datetime}:
            texts = ["" if value is None else str(value) for value in values]
            if cells := cls._of_texts(texts, *given):
                return cells
        return cls(values, kinds_of(values, types))

    @classmethod
    def _of_strings(cls, values: Collection[str]) -> StoredColumn | None:
        try:
            text = CUT.join(values)
        except TypeError:
            return None
        return cls(text, {"text"}, str) if text.count(CUT) < len(values) else None

    @classmethod
    def _of_texts(cls, texts: Sequence[str], kind: type) -> StoredColumn | None:
        pattern, name = _USUAL[kind]
        text = CUT.join(texts)
        return cls(text, {name} if any(texts) else set(), kind) if each_is(pattern, text) else None

    @classmethod
    def joined(cls, parts: Sequence[StoredColumn]) -> StoredColumn:
        kinds = set[str]().union(*(part.kinds for part in parts))
        kind, *others = {part.of_type for part in parts}
        if kind and not others:
            return cls(CUT.join(str(part.held) for part in parts), kinds, kind)
        values = list(chain.from_iterable(part.values for part in parts))
        return cls.of(values) if others else cls(values, kinds)

    @property
    def has_blanks(self) -> bool:
        if isinstance(self.held, str):
            return CUT * 2 in f"{CUT}{self.held.replace(' ', '')}{CUT}"
        return any(map(is_blank, self.held)) if "text" in self.kinds else None in self.held

    @cached_property
    def values(self) -> list[Any]:
        if isinstance(self.held, list):
            return self.held
        texts, parse = self.held.split(CUT), _PARSERS.get(self.of_type or str)
        return list(UnparsedColumn(texts, parse)) if parse else texts


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def weight_inside(value: Any, depth: int = 0) -> int:
    """About how many characters a list, a dict or a record holds."""
    if type(value) in PLAIN or depth > 6 or not is_nested(value):  # it may hold itself
        return 0
    items = fields.values() if (fields := as_mapping(value)) else value
    return sum(8 + length_hint(item) + weight_inside(item, depth + 1) for item in items)


class RowBatch(NamedTuple):
    """Consecutive rows that have the same columns, or else one row and its `problem`."""

    first: int  # the number of its first row
    rows: int
    names: Sequence[str]
    columns: list[StoredColumn]
    problem: str | None = None

    @classmethod
    def joined(cls, parts: Sequence[RowBatch]) -> RowBatch:
        if len(parts) == 1:
            return parts[0]
        columns = list(
            map(StoredColumn.joined, zip(*(part.columns for part in parts), strict=True))
        )
        return parts[0]._replace(rows=sum(part.rows for part in parts), columns=columns)

    @property
    def item(self) -> object:
        """Its first row, as a rejects sink gets it."""
        cells = [column.values[0] for column in self.columns]
        return cells[0] if self.problem else dict(zip(self.names, cells, strict=True))

    def halves(self) -> tuple[RowBatch, RowBatch]:
        cut = self.rows // 2
        upper = [StoredColumn.of(column.values[:cut]) for column in self.columns]
        lower = [StoredColumn.of(column.values[cut:]) for column in self.columns]
        return (
            RowBatch(self.first, cut, self.names, upper),
            RowBatch(self.first + cut, self.rows - cut, self.names, lower),
        )
