"""CSV, and its cousins that are separated by semicolons, tabs or bars."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, TypedDict, TypeVar, Unpack, overload

from headrace import Extract, Load
from headrace.extend import Block, Reading, RejectsSink, source
from headrace.io.errors import DataError, refuse
from headrace.io.formats.header import made_unique
from headrace.io.formats.joining import Joiner
from headrace.io.formats.layout import (
    CSV_SUFFIXES,
    MAX_FIELD,
    USUAL_QUOTE,
    Layout,
    check_delimiter,
    usual_delimiter,
)
from headrace.io.formats.table import Table
from headrace.io.locations import Where, locate
from headrace.io.output import TextOutput, Written, first_and_all, rendered
from headrace.io.records.build import records
from headrace.io.records.columns import Columns, cell_getter, column_names, columns_of, names_of
from headrace.io.records.render import as_text
from headrace.io.records.schema import Problems, Schema
from headrace.io.records.values import Notation
from headrace.io.text import MAX_LINE, Text, TextInput
from headrace.io.unpack import Members

T = TypeVar("T")


class _Options(TypedDict, total=False):
    delimiter: str | None
    skip_rows: int
    header: bool | Sequence[str] | None
    quote: str | None
    escape: str | None
    pad: bool
    unique_names: bool
    missing: Sequence[str] | None
    members: str | None
    encoding: str
    password: str | None
    allow_empty: bool
    rejects: RejectsSink | None
    max_rejects: float | None
    max_field: int
    max_line: int


@overload
def read_csv(
    location: Where, into: None = None, **options: Unpack[_Options]
) -> Extract[object, Iterator[dict[str, str]]]: ...
@overload
def read_csv(
    location: Where,
    into: type[T],
    *,
    decimal: str = ...,
    thousands: str | None = ...,
    date_format: str | Sequence[str] | None = ...,
    **options: Unpack[_Options],
) -> Extract[object, Iterator[T]]: ...
def read_csv(
    location: Where,
    into: type | None = None,
    *,
    delimiter: str | None = None,
    skip_rows: int = 0,
    header: bool | Sequence[str] | None = None,
    quote: str | None = USUAL_QUOTE,
    escape: str | None = None,
    pad: bool = False,
    unique_names: bool = False,
    missing: Sequence[str] | None = None,
    decimal: str = ".",
    thousands: str | None = None,
    date_format: str | Sequence[str] | None = None,
    members: str | None = None,
    encoding: str = "utf-8",
    password: str | None = None,
    allow_empty: bool = False,
    rejects: RejectsSink | None = None,
    max_rejects: float | None = None,
    max_field: int = MAX_FIELD,
    max_line: int = MAX_LINE,
) -> Extract[object, Iterator[Any]]:
    """Stream a file's rows as dicts of text, or as the record class `into`.

    >>> from pathlib import Path
    >>> from typing import NamedTuple
    >>> class Stock(NamedTuple):
    ...     item: str
    ...     on_hand: int
    >>> _ = Path("stock.csv").write_text("Item;On hand\\nTea;12\\n")
    >>> (read_csv("stock.csv", into=Stock) >> list).run()
    [Stock(item='Tea', on_hand=12)]

    The header line decides the `delimiter`. A bad row stops the run with all of its problems,
    or goes to the sink `rejects`. Where a file needs one of the other options, the error names it.
    """
    chosen = Members(members, CSV_SUFFIXES)
    origin = TextInput(locate(location), encoding, password, max_line, chosen)
    formats = (date_format,) if isinstance(date_format, str) else tuple(date_format or ())
    notation = Notation(decimal, thousands, formats, knows_markers=missing is None)
    if into is None and (decimal != "." or thousands or formats):
        raise TypeError("decimal=, thousands= and date_format= need into=: else every cell is text")
    schema = None if into is None else Schema(into, notation, from_text=True)
    if delimiter is not None:
        check_delimiter(delimiter)
    if header is False and schema is not None:
        header = [field.name for field in schema.fields]
    layout = Layout(
        delimiter, skip_rows, header, quote, escape, pad, unique_names, missing, max_field
    )
    return source(
        partial(_read, origin, layout, schema, allow_empty),
        name="read_csv",
        place=str(origin.location),
        rejects=rejects,
        max_rejects=max_rejects,
        allow_empty=allow_empty,
    )


def write_csv(
    location: Where,
    columns: Columns | None = None,
    *,
    delimiter: str | None = None,
    encoding: str | None = None,
    spreadsheet: bool = False,
) -> Load[Iterable[object], Written]:
    """Write dicts or records under a header.

    >>> write_csv("stock.csv").run([{"item": "Tea", "on_hand": 12}])
    Written(location='stock.csv', rows=1)

    The first row names the columns, unless `columns` (names, or a record class) selects them;
    then rows may be tuples too, and the header is written even if there are no rows.
    `spreadsheet=True` is for Excel: it adds a BOM, and keeps text from running as a formula.
    """
    output = TextOutput(locate(location), encoding or ("utf-8-sig" if spreadsheet else "utf-8"))
    delimiter = usual_delimiter(output.location) if delimiter is None else delimiter
    check_delimiter(delimiter)
    names = None if columns is None else column_names(columns)
    write = partial(_write, output, names, Joiner(delimiter), spreadsheet)
    return output.sink(write, "write_csv")


def _read(
    origin: TextInput, layout: Layout, schema: Schema | None, allow_empty: bool, reading: Reading
) -> Generator[Any, None, None]:
    with origin.open(reading) as texts:
        for text in texts:
            table = Table(text, layout, reading)
            if layout.header is False:
                table.number_columns()
            if table.header is not None:
                yield from _rows(text, table, table.header, schema, reading)
            elif layout.has_header_line and not allow_empty:
                past = f" after skip_rows={layout.skip_rows}" if layout.skip_rows else ""
                problem = f"the file is empty{past}, with no header; to allow it, allow_empty=True"
                raise DataError(text.place, problem)


def _rows(
    text: Text, table: Table, header: list[str], schema: Schema | None, reading: Reading
) -> Iterator[Any]:
    if schema is None:
        table.check_names()
        return (Block(header, columns) for _, columns in table.batches())
    unique = made_unique(header) if len(set(header)) < len(header) else header

    def refuse_row(line: int, cells: Sequence[str], problems: Sequence[str]) -> None:
        refuse(reading, dict(zip(unique, cells, strict=True)), text.at(line), *problems)

    table.check_names(lambda name: schema.knows_any([name]))
    table.ignores_unnamed = True
    try:
        positions = schema.match(header)
    except Problems as error:
        *others, last = error.args
        hint = "" if schema.knows_any(header) else f"; {table.if_a_title(schema.knows_any)}"
        raise DataError(text.at(table.header_line or 1), *others, last + hint) from None
    return records(schema, header, positions, table.batches(), refuse_row)


def _write(
    output: TextOutput,
    columns: Sequence[str] | None,
    joiner: Joiner,
    spreadsheet: bool,
    rows: Iterable[object],
) -> Written:
    first, items = first_and_all(rows, output.location)
    try:
        names = columns or (names_of(first[0]) if first else ())
        header = (
            [joiner.header(list(map(_defuse, names)) if spreadsheet else names)] if names else []
        )
    except ValueError as error:
        raise DataError(f"{output.location}, row 1", str(error)) from None
    selected, line = columns is not None, joiner.liner()
    cells = cell_getter(names, selected=selected)
    if spreadsheet:
        lines = rendered(items, lambda row: line(list(map(_defuse, cells(row)))), output.location)
    else:
        lines = rendered(
            items,
            lambda row: line(cells(row)),
            output.location,
            lambda block: joiner.lines(columns_of(block, names, selected=selected)),
        )
    return output.write(chain(header, lines), end="\r\n" if spreadsheet else "\n", header_lines=1)


_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")


def _defuse(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run."""
    try:
        text = as_text(value)
    except ValueError:
        return value  # to be refused along with its row's number
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
