"""CSV, and its cousins that are separated by semicolons, tabs or bars."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, TypedDict, TypeVar, Unpack, overload

from headrace import Extract, Load
from headrace.extend import Reading, RejectsSink, source
from headrace.io.errors import DataError, refuse
from headrace.io.formats.cells import cell_lines, header_line
from headrace.io.formats.table import MAX_FIELD, Layout, Table, check_delimiter, usual_delimiter
from headrace.io.locations import Where, locate
from headrace.io.output import TextOutput, Written, each_row
from headrace.io.records.build import dicts, records
from headrace.io.records.columns import Columns, cells_of, column_names, names_of, quick_getter
from headrace.io.records.render import as_text
from headrace.io.records.schema import Problems, Schema
from headrace.io.records.values import Notation
from headrace.io.text import MAX_LINE, Text, TextInput

T = TypeVar("T")


class _Options(TypedDict, total=False):
    delimiter: str | None
    skip_rows: int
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
    date_format: str | None = ...,
    **options: Unpack[_Options],
) -> Extract[object, Iterator[T]]: ...
def read_csv(
    location: Where,
    into: type | None = None,
    *,
    delimiter: str | None = None,
    skip_rows: int = 0,
    decimal: str = ".",
    date_format: str | None = None,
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
    or goes to the sink `rejects`. A file with no header is an error unless `allow_empty`.
    """
    origin = TextInput(locate(location), encoding, password, max_line)
    notation = Notation(decimal, date_format)
    if into is None and notation != Notation():
        raise TypeError("decimal= and date_format= need into=, as without it every cell is text")
    schema = None if into is None else Schema(into, notation, from_text=True)
    return source(
        partial(_read, origin, Layout(delimiter, skip_rows, max_field), schema, allow_empty),
        name="read_csv",
        place=str(origin.location),
        rejects=rejects,
        max_rejects=max_rejects,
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
    write = partial(_write, output, names, delimiter, spreadsheet)
    return output.sink(write, "write_csv")


def _read(
    origin: TextInput, layout: Layout, schema: Schema | None, allow_empty: bool, reading: Reading
) -> Generator[Any, None, None]:
    with origin.open(reading) as texts:
        for text in texts:
            table = Table(text, layout, reading)
            if table.header is not None:
                yield from _rows(text, table, table.header, schema, reading)
            elif not allow_empty:
                past = f" after skip_rows={layout.skip_rows}" if layout.skip_rows else ""
                problem = f"the file is empty{past}, with no header; to allow it, allow_empty=True"
                raise DataError(text.place, problem)


def _rows(
    text: Text, table: Table, header: list[str], schema: Schema | None, reading: Reading
) -> Iterator[Any]:
    at_header = text.at(table.header_line)
    title = "if this line is a title, pass skip_rows="
    if schema is None:
        if header.count("") > 1:
            raise DataError(at_header, f"more than one column has no name; {title}")
        return dicts(header, table)

    def refuse_row(line: int, cells: Sequence[str], problems: Sequence[str]) -> None:
        refuse(reading, dict(zip(header, cells, strict=True)), text.at(line), *problems)

    try:
        positions = schema.match(header)
    except Problems as error:
        *others, last = error.args
        hint = "" if schema.knows_any(header) else f"; {title}"
        raise DataError(at_header, *others, last + hint) from None
    return records(schema, header, positions, table.batches(), refuse_row)


def _write(
    output: TextOutput,
    columns: Sequence[str] | None,
    delimiter: str,
    spreadsheet: bool,
    rows: Iterable[object],
) -> Written:
    table = _tabulate(each_row(rows, output.location), columns, output.location)
    if spreadsheet:
        table = (list(map(_defuse, cells)) for cells in table)

    def lines() -> Iterator[Iterable[str]]:
        if header := next(table, None):
            yield [header_line(header, delimiter)]
            yield cell_lines(table, delimiter, output.location)

    end = "\r\n" if spreadsheet else "\n"
    return output.write(chain.from_iterable(lines()), end=end, header_lines=1)


def _tabulate(
    rows: Iterator[Any], columns: Sequence[str] | None, place: object
) -> Iterator[Sequence[Any]]:
    """The header, and then each row's cells."""
    names, selected = columns or (), columns is not None
    if selected:
        yield names
    usual = get = None  # the type of the last row, and the quick way to take one apart
    for number, row in enumerate(rows, 1):
        if get and type(row) is usual and (usual is not dict or selected or len(row) == len(names)):
            try:
                cells = get(row)
            except KeyError:
                pass
            else:
                yield cells
                continue
        try:
            if not names:
                names = names_of(row)
                yield names
            cells = cells_of(row, names, selected=selected)
        except ValueError as error:
            raise DataError(f"{place}, row {number}", str(error)) from None
        if type(row) is not usual:
            usual, get = type(row), quick_getter(row, names)
        yield cells


_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")


def _defuse(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run."""
    try:
        text = as_text(value)
    except ValueError:
        return value  # to be refused along with its row's number
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
