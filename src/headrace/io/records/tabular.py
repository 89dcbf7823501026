"""From the named columns of any table to the rows that its reader was asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from typing import Any, NamedTuple

from headrace.extend import Block, Reading
from headrace.io.errors import DataError, refuse
from headrace.io.records import origin
from headrace.io.records.build import Batch, records, records_from_dicts
from headrace.io.records.schema import Problems, Schema
from headrace.io.records.types import ColumnType, note_types
from headrace.io.records.values import JSON, Notation, untyped
from headrace.io.replacing import FileColumn, Headers


class BadCell(NamedTuple):
    """Stands in a column for a cell that has no value to give. `text` is for the rejects sink."""

    text: object
    problem: str


class ColumnWithErrors(list[Any]):
    """A column that may hold a `BadCell`. No other is searched for one."""


@dataclass(frozen=True)
class Rows:
    """Dicts or, with a `schema`, records. `file_column` is added to each."""

    schema: Schema | None = None
    file_column: str | None = None

    def __post_init__(self) -> None:
        if self.file_column is None:
            return
        if not isinstance(self.file_column, str) or not self.file_column:
            raise TypeError(f"file_column= takes a column's name, not {self.file_column!r}")
        if self.schema and not self.schema.knows_any([self.file_column]):
            raise TypeError(
                f"{self.schema.into.__name__} has no field for file_column={self.file_column!r}"
            )

    @classmethod
    def of(
        cls, into: type | None, file_column: str | None = None, text: Notation | None = None
    ) -> Rows:
        """For a reader's options. A format whose cells may be `text` says how that is written."""
        return cls(
            None if into is None else Schema(into, text or JSON, from_text=bool(text)), file_column
        )

    def header(self, given: bool | Sequence[str] | None) -> bool | Sequence[str] | None:
        """With `header=False`, a record's fields name the columns."""
        if given is False and self.schema:
            return [field.name for field in self.schema.fields if field.name != self.file_column]
        return given

    def needs(self, name: str) -> bool:
        return self.schema is None or self.schema.knows_any([name])

    def knows_any(self, names: Sequence[str]) -> bool:
        return any(map(self.needs, names))

    def of_table(
        self,
        header: Sequence[str],
        batches: Iterable[Batch],
        file: str,
        at: Callable[[int], str],
        reading: Reading,
        *,
        is_text: bool = False,
        types: Sequence[ColumnType] = (),
        header_at: str | None = None,
        advice: Callable[[], str] = str,
    ) -> Iterator[Any]:
        """The rows under a header of unique names.

        If that does not fit the record, the error is placed `header_at`, and ends with `advice`.
        """

        def match(schema: Schema, names: Sequence[str]) -> list[int | None]:
            try:
                return schema.match(names)
            except Problems as error:
                *others, last = error.args
                raise DataError(header_at or file, *others, last + advice()) from None

        def refuse_row(line: int, cells: Sequence[Any], problems: Sequence[str]) -> None:
            texts = (cell.text if type(cell) is BadCell else cell for cell in cells)
            # Not strict: the file's own cells are rejected, without the `file_column` after them.
            refuse(reading, dict(zip(header, texts, strict=False)), at(line), *problems)

        if tuple(header) == origin.REJECT_COLUMNS:  # as when there was nothing to reject
            batches = iter(batches)
            if (first := next(batches, None)) is None:
                return iter(())
            batches = chain([first], batches)
        Headers.of(reading).begin(file, header)
        if types:
            note_types(reading, header, types)
        names = list(header)
        needed = [n for n, name in enumerate(header) if self.needs(name)]
        if origin.UNPARSED in header and origin.holds_rejects(header):
            needed = sorted({*needed, position := names.index(origin.UNPARSED)})
            batches = _marking_unparsed(batches, position)
        if self.schema and origin.holds_rejects(header):  # A dict still has its `_errors`.
            batches = _marking_unmended(batches, names)
        batches = _without_bad_cells(batches, needed, refuse_row)
        if self.file_column is not None:
            origin.refuse_overwriting(self.file_column, header, file)
            if self.schema and not self.schema.knows_any(header):
                match(self.schema, header)  # The file's name alone does not make a record.
            names.append(self.file_column)
            reading.note(FileColumn(self.file_column))
            batches = ((lines, [*columns, [file] * len(lines)]) for lines, columns in batches)
        if self.schema is None:
            known = (
                [str] * len(names) if is_text else [*types, str][: len(names)] if types else None
            )
            blocks = (Block(names, columns, known) for _, columns in batches)
            # With no rows, an empty block still tells a sink the columns.
            return chain([Block(names, [()] * len(names), known)] if types else (), blocks)
        positions = match(self.schema, names)
        return records(self.schema, names, positions, batches, refuse_row, is_text=is_text)

    def of_objects(
        self,
        objects: Sequence[dict[str, Any]],
        file: str,
        at: Callable[[int], str],
        reading: Reading,
    ) -> Iterator[Any]:
        """The rows for JSON's objects. `at` gives the place of each, by its position among them."""

        def refuse_row(n: int, problems: Sequence[str]) -> None:
            refuse(reading, untyped(objects[n]), at(n), *problems)

        rows = objects
        if (column := self.file_column) is not None:
            origin.refuse_overwriting(column, set().union(*objects), file)
            rows = [{**row, column: file} for row in objects]
            reading.note(FileColumn(column))
        return records_from_dicts(self.schema, rows, refuse_row) if self.schema else iter(rows)


def _marking_unparsed(batches: Iterable[Batch], position: int) -> Iterator[Batch]:
    for lines, columns in batches:
        marked = ColumnWithErrors(
            BadCell(c, origin.STILL_UNPARSED) if c else c for c in columns[position]
        )
        yield lines, [*columns[:position], marked, *columns[position + 1 :]]


def _marking_unmended(batches: Iterable[Batch], names: Sequence[str]) -> Iterator[Batch]:
    """A workbook's bad cell is plain text in a file of rejects, which a `str` field would take."""

    def marked(name: str, cell: object, errors: object) -> object:
        if name not in origin.REJECT_COLUMNS and (problem := origin.unmended(cell, errors)):
            return BadCell(cell, f"column {name!r} still {problem}")
        return cell

    position, header = names.index("_errors"), tuple(names)
    return (
        (
            lines,
            [
                ColumnWithErrors(map(partial(marked, name), column, columns[position]))
                for name, column in zip(header, columns, strict=True)
            ],
        )
        for lines, columns in batches
    )


def _without_bad_cells(
    batches: Iterable[Batch],
    needed: Sequence[int],
    refuse_row: Callable[[int, Sequence[Any], Sequence[str]], None],
) -> Iterator[Batch]:
    for lines, columns in batches:
        if not (doubtful := [columns[n] for n in needed if type(columns[n]) is ColumnWithErrors]):
            yield lines, columns
            continue
        problems = [
            [cell.problem for cell in cells if type(cell) is BadCell]
            for cells in zip(*doubtful, strict=True)
        ]
        # In runs of good and bad rows, so that problems come in order.
        for is_bad, run in groupby(range(len(lines)), [bool(p) for p in problems].__getitem__):
            if is_bad:
                for n in run:
                    refuse_row(lines[n], [column[n] for column in columns], problems[n])
            else:
                part = slice((places := list(run))[0], places[-1] + 1)
                yield lines[part], [column[part] for column in columns]
