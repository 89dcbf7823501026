"""Rows by column, as they wait on disk and go to a table."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence, Set
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property
from itertools import accumulate, chain, compress, groupby, pairwise
from types import NoneType
from typing import Any, NamedTuple

from headrace.io.records.columns import UnparsedColumn
from headrace.io.records.plain import PLAIN, plain
from headrace.io.sql.tables import Column, matching
from headrace.io.sql.write.new_columns import kinds_of

CUT = "\x1f"
DELETE = "(to delete)"  # The last column of rows that hold only the key of a row to delete.

# These types are stored as text, which loses nothing and is quicker than pickling them.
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

    def compressed(self, is_kept: list[bool]) -> StoredColumn:
        if isinstance(self.held, list):
            return StoredColumn.of(list(compress(self.held, is_kept)))
        return StoredColumn(CUT.join(compress(self.texts, is_kept)), self.kinds, self.of_type)

    def between(self, start: int, end: int) -> list[Any]:
        if isinstance(self.held, list):
            return self.held[start:end]
        texts, parse = self.texts[start:end], _PARSERS.get(self.of_type or str)
        return list(UnparsedColumn(texts, parse)) if parse else texts

    @cached_property
    def texts(self) -> list[str]:
        return str(self.held).split(CUT)

    @cached_property
    def values(self) -> list[Any]:
        return self.between(0, sys.maxsize)


class RowBatch(NamedTuple):
    """Consecutive rows, or else one row and its `problem`.

    The rows have the same columns, unless `absent` names those that each has left out. Such a cell
    holds None.
    """

    first: int  # the number of its first row
    rows: int
    names: Sequence[str]
    columns: list[StoredColumn]
    problem: str | None = None
    absent: Sequence[tuple[str, ...]] = ()

    @classmethod
    def joined(cls, parts: Sequence[RowBatch]) -> RowBatch:
        if len(parts) == 1:
            return parts[0]
        columns = list(
            map(StoredColumn.joined, zip(*(part.columns for part in parts), strict=True))
        )
        batch = parts[0]._replace(rows=sum(part.rows for part in parts), columns=columns)
        if not any(part.absent for part in parts):
            return batch
        absent = [names for part in parts for names in part.absent or [()] * part.rows]
        return batch._replace(absent=absent)

    @property
    def item(self) -> object:
        """Its first row, as a rejects sink gets it."""
        cells = [column.values[0] for column in self.columns]
        return cells[0] if self.problem else dict(zip(self.names, cells, strict=True))

    @property
    def deletes(self) -> bool:
        return DELETE in self.names[-1:]

    def padded(self, columns: Sequence[Column]) -> RowBatch:
        """With each of these columns in their order, and NULL in those that it lacks."""
        known = matching(self.names, columns)
        if self.problem or self.deletes or len(set(known.values())) < len(known):
            return self
        given = dict(zip(self.names, self.columns, strict=True))
        nulls = StoredColumn([None] * self.rows, set())
        cells = {each.name: nulls for each in columns}
        cells |= {known[name].name if name in known else name: given[name] for name in given}
        return self._replace(names=tuple(cells), columns=list(cells.values()))

    def halves(self) -> tuple[RowBatch, RowBatch]:
        return self.part(0, self.rows // 2), self.part(self.rows // 2, self.rows)

    def part(self, start: int, end: int) -> RowBatch:
        """These rows, with only the columns that one of them has."""
        absent = self.absent[start:end]
        kept = self.given_by(absent)
        columns = [StoredColumn.of(self.columns[n].between(start, end)) for n in kept]
        names, absent = tuple(self.names[n] for n in kept), absent if len({*absent}) > 1 else ()
        return RowBatch(self.first + start, end - start, names, columns, absent=absent)

    def given_by(self, absent: Sequence[tuple[str, ...]]) -> list[int]:
        """The positions of the columns that not all of these rows have left out."""
        lacking = set(absent[0]).intersection(*absent) if absent else ()
        return [n for n, name in enumerate(self.names) if name not in lacking]

    def even_stretches(self) -> Iterator[tuple[int, int]]:
        """The start and end of each stretch of rows that have left out the same columns."""
        lengths = (len(list(stretch)) for _, stretch in groupby(self.absent))
        return pairwise(accumulate(lengths, initial=0))

    def without(self, places: Set[int]) -> RowBatch:
        is_kept = [n not in places for n in range(self.rows)]
        columns = [column.compressed(is_kept) for column in self.columns]
        absent = list(compress(self.absent, is_kept))
        return RowBatch(self.first, self.rows - len(places), self.names, columns, absent=absent)
