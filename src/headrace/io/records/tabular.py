"""From the named columns of any table to the rows that its reader was asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby
from typing import Any, NamedTuple

from headrace.extend import Block, Reading
from headrace.io.errors import DataError, refuse
from headrace.io.records import origin
from headrace.io.records.build import Batch, records, records_from_dicts
from headrace.io.records.columns import listed
from headrace.io.records.converters import Converters, convert
from headrace.io.records.schema import Field, Problems, Schema, parsed, spelling
from headrace.io.records.types import ColumnType, note_types
from headrace.io.records.values import JSON, Notation, Parse, untyped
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
    rename: Mapping[str, str] = field(default_factory=dict)  # by the spelling of the file's name
    converters: Converters = field(default_factory=dict)  # likewise; a schema has its own

    def __post_init__(self) -> None:
        schema, column = self.schema, self.file_column
        if schema and column is not None and not schema.knows_any([column]):
            raise TypeError(f"{schema.into.__name__} has no field for file_column={column!r}")

    @classmethod
    def of(
        cls,
        into: type | None,
        file_column: str | None = None,
        text: Notation | None = None,
        *,
        rename: Mapping[str, str] | None = None,
        converters: Converters | None = None,
    ) -> Rows:
        """For a reader's options. A format whose cells may be `text` says how that is written."""
        rename = {spelling(old): new for old, new in (rename or {}).items()}
        if into is None:
            return cls(
                None, file_column, rename, {spelling(k): v for k, v in (converters or {}).items()}
            )
        schema = Schema(into, text or JSON, from_text=bool(text), converters=converters)
        if unknown := [new for new in rename.values() if not schema.knows_any([new])]:
            raise TypeError(f"{into.__name__} has no field {listed(unknown)}, for rename=")
        return cls(schema, file_column, rename)

    def renamed(self, name: str) -> str:
        is_ours = name in origin.REJECT_COLUMNS  # `_line` is spelt as a vendor's `Line` is.
        return self.rename.get(spelling(name), name) if self.rename and not is_ours else name

    def field_for(self, name: str) -> Field | None:
        return self.schema.field_for(self.renamed(name)) if self.schema else None

    def header(self, given: bool | Sequence[str] | None) -> bool | Sequence[str] | None:
        """With `header=False`, a record's fields name the columns."""
        if given is False and self.schema:
            added = self.file_column and self.schema.field_for(self.file_column)
            return [each.name for each in self.schema.fields if each is not added]
        return given

    def needs(self, name: str) -> bool:
        return self.schema is None or self.schema.knows_any([self.renamed(name)])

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
        names = list(map(self.renamed, header))
        if clash := self._clash(header, names):
            raise DataError(header_at or file, clash)
        if lacking := [
            new for new in self.rename.values() if spelling(new) not in map(spelling, names)
        ]:
            problem = f"rename= finds no column for {lacking[0]!r} among {listed(header)}"
            raise DataError(header_at or file, problem + advice())
        Headers.of(reading).begin(file, names)
        converters = self._converters_for(names, header_at or file)
        if types:
            types = [ColumnType() if n in converters else each for n, each in enumerate(types)]
            note_types(reading, names, types)
        needed = [n for n, name in enumerate(header) if self.needs(name)]
        if origin.holds_rejects(header):
            needed = [n for n, name in enumerate(header) if n in needed or name == origin.UNPARSED]
            batches = _marking_unmended(batches, header, is_typed=self.schema is not None)
        batches = _without_bad_cells(batches, needed, refuse_row)
        if converters:
            batches = _converted(batches, header, converters, refuse_row)
        if self.file_column is not None:
            origin.refuse_overwriting(self.file_column, names, file)
            if self.schema and not self.schema.knows_any(names):
                match(self.schema, names)  # The file's name alone does not make a record.
            names.append(self.file_column)
            reading.note(FileColumn(self.file_column))
            batches = ((lines, [*columns, [file] * len(lines)]) for lines, columns in batches)
        if self.schema is None:
            known: Any = [*types, str][: len(names)] if types else None
            if is_text:
                known = [None if n in converters else str for n in range(len(names))]
            blocks = (Block(names, columns, known) for _, columns in batches)
            # With no rows, an empty block still tells a sink the columns.
            return chain([Block(names, [()] * len(names), known)] if types else (), blocks)
        positions = match(self.schema, names)
        shown = [*header, *names[len(header) :]]  # A problem names a column as the file does.
        return records(self.schema, shown, positions, batches, refuse_row, is_text=is_text)

    def _clash(self, old: Iterable[str], new: Sequence[str]) -> str | None:
        twice = [name for name in self.rename.values() if new.count(name) > 1]
        both = [name for name in old if twice and self.renamed(name) == twice[0]]
        return f"with rename=, {listed(both)} would all be {twice[0]!r}" if twice else None

    def _converters_for(self, names: Sequence[str], place: str) -> dict[int, Parse]:
        """The converters, by the positions of their columns."""
        wanted, given = self.converters, list(map(spelling, names))
        if missing := [name for name in wanted if name not in given]:
            problem = f"converters= names {listed(missing)}, which is not among {listed(names)}"
            raise DataError(place, problem)
        return {n: partial(convert, wanted[name]) for n, name in enumerate(given) if name in wanted}

    def of_objects(
        self,
        objects: Sequence[dict[str, Any]],
        file: str,
        at: Callable[[int], str],
        reading: Reading,
    ) -> Iterator[Any]:
        """The rows for JSON's objects. `at` gives the place of each, by its position among them."""

        def refuse_row(start: int, n: int, problems: Sequence[str]) -> None:
            refuse(reading, untyped(objects[start + n]), at(start + n), *problems)

        if not (self.rename or self.converters):
            return self._made(objects, file, reading, partial(refuse_row, 0))

        def in_runs() -> Iterator[Any]:
            rows, start = list[dict[str, Any]](), 0
            for row in objects:
                try:
                    rows.append(self._adapted(row))
                except Problems as error:
                    yield from self._made(rows, file, reading, partial(refuse_row, start))
                    refuse_row(start, len(rows), error.args)
                    rows, start = [], start + len(rows) + 1
            yield from self._made(rows, file, reading, partial(refuse_row, start))

        return in_runs()

    def _adapted(self, row: dict[str, Any]) -> dict[str, Any]:
        names, cells = list(map(self.renamed, row)), list(row.values())
        for n, key in enumerate(row) if self.converters else ():
            if converter := self.converters.get(spelling(names[n])):
                cells[n] = _cell(key, partial(convert, converter), cells[n])
        if problems := [cell.problem for cell in cells if type(cell) is BadCell]:
            raise Problems(*problems)
        if len(new := dict(zip(names, cells, strict=True))) < len(row):
            raise Problems(self._clash(row, names))
        return new

    def _made(
        self,
        rows: Sequence[dict[str, Any]],
        file: str,
        reading: Reading,
        refuse_row: Callable[[int, Sequence[str]], None],
    ) -> Iterator[Any]:
        if (column := self.file_column) is not None:
            origin.refuse_overwriting(column, set().union(*rows), file)
            rows = [{**row, column: file} for row in rows]
            reading.note(FileColumn(column))
        return (
            records_from_dicts(self.schema, rows, refuse_row)
            if self.schema and rows
            else iter(rows)
        )


def _cell(name: str, parse: Parse, cell: object) -> object:
    try:
        return None if cell is None else parsed(parse, cell)
    except ValueError as error:
        return BadCell(cell, f"column {name!r}: {error}")


def _converted(
    batches: Iterable[Batch],
    header: Sequence[str],
    converters: Mapping[int, Parse],
    refuse_row: Callable[[int, Sequence[Any], Sequence[str]], None],
) -> Iterator[Batch]:
    """Apply the converters. A row that one refuses is rejected with its original cells."""
    places = {n: len(header) + turn for turn, n in enumerate(converters)}
    for lines, columns in batches:
        new = (
            ColumnWithErrors(map(partial(_cell, header[n], parse), columns[n]))
            for n, parse in converters.items()
        )
        both = lines, [*columns, *new]
        for numbers, good in _without_bad_cells([both], list(places.values()), refuse_row):
            yield numbers, [good[places.get(n, n)] for n in range(len(header))]


def _marking_unmended(
    batches: Iterable[Batch], header: Sequence[str], *, is_typed: bool
) -> Iterator[Batch]:
    """In a file of rejects, mark the cells that nobody has put right yet.

    A workbook's bad cell is plain text there, which a `str` field would take. That matters only
    for records, since a dict still has its `_errors`.
    """

    def marked(name: str, cell: object, errors: object) -> object:
        if name == origin.UNPARSED and cell:
            return BadCell(cell, origin.STILL_UNPARSED)
        is_checked = is_typed and name not in origin.REJECT_COLUMNS
        if is_checked and (problem := origin.unmended(cell, errors)):
            return BadCell(cell, f"column {name!r} still {problem}")
        return cell

    for lines, columns in batches:
        errors = columns[header.index("_errors")]
        pairs = zip(header, columns, strict=True)
        yield lines, [ColumnWithErrors(map(partial(marked, n), c, errors)) for n, c in pairs]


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
