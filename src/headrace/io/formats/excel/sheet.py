"""A sheet's cells as a header and rows that fit it, read the way people lay them out."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from headrace.extend import Reading
from headrace.io.errors import DataError, excerpt, refuse
from headrace.io.formats.excel.workbook import Area, Covered, RowCells, address
from headrace.io.formats.header import looks_like_data, made_unique, repeated
from headrace.io.formats.layout import Layout
from headrace.io.records.build import Batch
from headrace.io.records.columns import listed
from headrace.io.records.origin import ERROR_CELL, Misfit
from headrace.io.records.render import as_text
from headrace.io.records.tabular import BadCell, ColumnWithErrors, Rows

Numbered = tuple[int, RowCells]

_BATCH_CELLS = 8192


@dataclass(frozen=True)
class Sheet:
    file: str
    name: str
    rows: Rows
    reading: Reading
    layout: Layout
    numbered: Callable[[], Generator[Numbered, None, None]]
    totals: list[Area]

    def __str__(self) -> str:
        return f"{self.file}, sheet {self.name}"

    def at(self, row: int) -> str:
        return f"{self}, row {row}"

    def read(self, *, allow_empty: bool) -> Iterator[Any]:
        with closing(self.numbered()) as numbered:
            yield from self._table(self._filled(numbered), allow_empty)

    def _table(self, filled: Iterator[Numbered], allow_empty: bool) -> Iterator[Any]:
        if not (top := list(islice(filled, 21))):
            if allow_empty or not self.layout.has_header_line:
                return iter(())
            past = f" after skip_rows={self.layout.skip_rows}" if self.layout.skip_rows else ""
            problem = f"the sheet is empty{past}, with no header; to allow it, allow_empty=True"
            raise DataError(str(self), problem)
        number = top[0][0]
        if self.layout.has_header_line:
            names = self._names(top.pop(0), top)
        else:
            names = self._given_names(top)
        return self.rows.of_table(
            made_unique(list(names.values())),
            self._batches(names, chain(top, filled)),
            self.file,
            self.at,
            self.reading,
            header_at=self.at(number),
            advice=lambda: self._if_a_title(names, top),
        )

    def _filled(self, numbered: Iterator[Numbered]) -> Iterator[Numbered]:
        """The rows past `skip_rows` that are not blank. The blank ones between are counted."""
        latest = self.layout.skip_rows
        for number, cells in numbered:
            if number > latest and any(type(c) is not str or c.strip() for c in cells.values()):
                for _ in range(number - latest - 1):
                    self.reading.skip("blank")
                latest = number
                for area in self.totals:
                    if area.top <= number <= area.bottom:
                        cells = {n: c for n, c in cells.items() if not area.left <= n <= area.right}
                if cells:
                    yield number, cells
                else:
                    self.reading.skip("total")

    def _used_columns(self) -> set[int]:
        """The columns with any value. This reads the whole sheet, as a late row may add one."""
        past = (cells for number, cells in self.numbered() if number > self.layout.skip_rows)
        return {column for cells in past for column in cells}

    def _given_names(self, top: list[Numbered]) -> dict[int, str]:
        """For a table with no header, which need not begin in column A."""
        used = {n for _, cells in top for n in cells} if self.layout.names else self._used_columns()
        left, width = min(used), max(used) - min(used) + 1
        names = self.layout.names or made_unique([""] * width)
        if left > 1 and width < len(names):
            raise DataError(
                self.at(top[0][0]),
                f"the first rows fill {width} of {len(names)} columns, and not column A, so it is "
                "unclear where the table begins; give it a header",
            )
        return dict(enumerate(names, left))

    def _names(self, first: Numbered, below: list[Numbered]) -> dict[int, str]:
        number, cells = first
        place = self.at(number)
        bad = [cell.problem for cell in cells.values() if type(cell) is BadCell]
        if problems := [problem for problem in bad if not isinstance(problem, Covered)]:
            raise DataError(place, *problems)
        texts = {n: _shown(c).strip() for n, c in sorted(cells.items()) if type(c) is not BadCell}
        names = {n: text for n, text in texts.items() if text}
        if self.layout.header is None and below:
            self._check_is_header(number, cells, names, below)
        if self.layout.unique_names:
            columns = sorted(self._used_columns())
            return dict(zip(columns, made_unique([names.get(n, "") for n in columns]), strict=True))
        if twice := list(filter(self.rows.needs, repeated(list(names.values())))):
            raise DataError(
                place,
                f"the header has more than one column named {listed(twice)}; if this row is a "
                "title, pass skip_rows=, and to number such columns, unique_names=True",
            )
        return names

    def _check_is_header(
        self, number: int, cells: RowCells, names: dict[int, str], below: list[Numbered]
    ) -> None:
        wider = [(n, row) for n, row in below if len(row) > len(names)]
        is_narrow = 2 * len(wider) > len(below) and (
            len(names) == 1 or not self.layout.unique_names
        )
        is_title = is_narrow and (len(names) == 1 or set(map(type, wider[0][1].values())) == {str})
        if self.rows.schema is None and is_title:
            raise DataError(
                self.at(number),
                f"row {wider[0][0]} has more cells than this header; if this is a title, pass "
                f"skip_rows={wider[0][0] - 1}, and if it is the header, header=True and "
                "unique_names=True",
            )
        if any(type(cells[n]) is not str for n in names) and looks_like_data(
            list(names.values()), [[_shown(row.get(n)) for n in names] for _, row in below]
        ):
            raise DataError(
                self.at(number),
                "the header seems to be missing, as this row looks like those below it; pass "
                "header=False, or a list of names; if it is the header, pass header=True",
            )

    def _if_a_title(self, names: dict[int, str], below: list[Numbered]) -> str:
        for number, cells in below:
            found = sum(self.rows.needs(_shown(cell)) for cell in cells.values())
            if found > sum(map(self.rows.needs, names.values())):
                return f"; the header seems to be on row {number}: pass skip_rows={number - 1}"
        return ""

    def _batches(self, names: dict[int, str], numbered: Iterator[Numbered]) -> Iterator[Batch]:
        named = names.keys()
        while batch := list(islice(numbered, _BATCH_CELLS // (len(names) or 1) + 1)):
            start = 0
            for n, (number, cells) in enumerate(batch):
                # With into=, other columns are ignored, as they are in CSV.
                if self.rows.schema is None and (stray := _stray(cells, cells.keys() - named)):
                    yield from self._transposed(names, batch[start:n])
                    start = n + 1
                    values = [_shown(cells.get(column)) for column in [*names, *stray]]
                    refuse(
                        self.reading,
                        Misfit(values, list(names.values())),
                        self.at(number),
                        f"cell {address(stray[0], number)} holds {excerpt(values[len(names)])},"
                        " but its column has no name; give it one in the header"
                        + ("" if self.layout.names else ", or pass unique_names=True"),
                    )
            yield from self._transposed(names, batch[start:])

    def _transposed(self, names: dict[int, str], batch: list[Numbered]) -> Iterator[Batch]:
        if batch:
            columns = [self._column(names[n], [cells.get(n) for _, cells in batch]) for n in names]
            marked = [ColumnWithErrors(c) if BadCell in set(map(type, c)) else c for c in columns]
            yield [number for number, _ in batch], marked

    def _column(self, name: str, cells: list[Any]) -> list[Any]:
        if missing := self.layout.missing:
            cells = [None if _marker(cell) in missing else cell for cell in cells]
        field = self.rows.field_for(name)
        if not field or field.kind is not str or set(map(type, cells)) == {str}:
            return cells
        # Excel makes a number of 1042 as it is typed, also where it is an article's code.
        kept = (BadCell, type(None)) if field.optional else (BadCell,)
        return [cell if type(cell) in kept else as_text(cell) for cell in cells]


def _marker(cell: object) -> str | None:
    """The text by which `missing=` would name the cell."""
    if type(cell) is BadCell and ERROR_CELL in cell.problem:
        return as_text(cell.text)
    return cell.strip() if type(cell) is str else None


def _stray(cells: RowCells, columns: set[int]) -> list[int]:
    return sorted(n for n in columns if _shown(cells[n]).strip())


def _shown(cell: object) -> str:
    if type(cell) is BadCell:
        return "" if isinstance(cell.problem, Covered) else as_text(cell.text)
    return as_text(cell)
