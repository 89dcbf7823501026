"""CSV, and its cousins that are separated by semicolons, tabs or bars."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar, Unpack, overload

from headrace import Extract, Load
from headrace.extend import Block, Reading, RejectsSink, source
from headrace.io.batching import block_by_block, first_and_all
from headrace.io.errors import DataError
from headrace.io.formats.csv.formulas import defused, restored
from headrace.io.formats.csv.joining import Joiner
from headrace.io.formats.csv.table import Table
from headrace.io.formats.header import made_unique
from headrace.io.formats.layout import (
    CSV_SUFFIXES,
    MAX_FIELD,
    USUAL_QUOTE,
    Layout,
    check_delimiter,
    usual_delimiter,
)
from headrace.io.formats.options import TableOptions
from headrace.io.locations import Sources, Where, locate
from headrace.io.option_types import checks_options
from headrace.io.output import TextOutput, Written
from headrace.io.records.columns import Columns, column_names, fixed_columns
from headrace.io.records.converters import Converters
from headrace.io.records.origin import holds_rejects
from headrace.io.records.tabular import Rows
from headrace.io.records.values import Notation
from headrace.io.replacing import csv_columns
from headrace.io.text import MAX_LINE, Text, TextInput
from headrace.io.unpack import Members

T = TypeVar("T")


class _Options(TableOptions, total=False, closed=True):
    delimiter: str | None
    quote: str | None
    escape: str | None
    pad: bool
    encoding: str
    max_field: int
    max_line: int


@overload
def read_csv(
    location: Sources, into: None = None, **options: Unpack[_Options]
) -> Extract[object, Iterator[dict[str, str]]]: ...
@overload
def read_csv(
    location: Sources,
    into: type[T],
    *,
    decimal: str = ...,
    thousands: str | None = ...,
    date_format: str | Sequence[str] | None = ...,
    **options: Unpack[_Options],
) -> Extract[object, Iterator[T]]: ...
@checks_options
def read_csv(
    location: Sources,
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
    rename: Mapping[str, str] | None = None,
    converters: Converters | None = None,
    file_column: str | None = None,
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

    The `delimiter` is found from the header line, and columns match fields whatever their case or
    spacing. A bad row stops the run, with an error that lists all of its problems; to go on, give
    `rejects` a sink for such rows. Start with no other option: if the file needs one, the error
    names it.
    """
    chosen = Members(members, CSV_SUFFIXES)
    origin = TextInput(
        locate(location, allow_empty=allow_empty), encoding, password, max_line, chosen
    )
    rows = Rows.of(
        into,
        file_column,
        Notation.of_options(into, decimal, thousands, date_format, missing),
        rename=rename,
        converters=converters,
    )
    if delimiter is not None:
        check_delimiter(delimiter)
    layout = Layout(
        delimiter,
        skip_rows,
        rows.header(header),
        quote,
        escape,
        pad,
        unique_names,
        missing,
        max_field,
    )
    return source(
        partial(_read, origin, layout, rows, allow_empty),
        name="read_csv",
        place=str(origin.location),
        rejects=rejects,
        max_rejects=max_rejects,
        allow_empty=allow_empty,
    )


@checks_options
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

    The first row's keys are the header, and a later row with a new key is an error. To choose the
    columns yourself, pass `columns`, a list of names or a record class. Rows may then be tuples
    too, and the header is written even if there are none.

    For a file that people will open in Excel, `spreadsheet=True` adds a BOM, and keeps text from
    running as a formula.
    """
    output = TextOutput(locate(location), encoding or ("utf-8-sig" if spreadsheet else "utf-8"))
    delimiter = usual_delimiter(output.location) if delimiter is None else delimiter
    check_delimiter(delimiter)
    names = None if columns is None else column_names(columns)
    write = partial(_write, output, names, Joiner(delimiter), spreadsheet)
    return output.sink(write, "write_csv")


def _read(
    origin: TextInput, layout: Layout, rows: Rows, allow_empty: bool, reading: Reading
) -> Generator[Any, None, None]:
    with origin.open(reading) as texts:
        for text in texts:
            table = Table(text, layout, reading)
            if layout.header is False:
                table.number_columns()
            if table.header is not None:
                yield from _rows(text, table, table.header, rows, reading)
            elif layout.has_header_line and not allow_empty:
                past = f" after skip_rows={layout.skip_rows}" if layout.skip_rows else ""
                problem = f"the file is empty{past}, with no header; to allow it, allow_empty=True"
                raise DataError(text.place, problem)


def _rows(
    text: Text, table: Table, header: list[str], rows: Rows, reading: Reading
) -> Iterator[Any]:
    table.check_names(rows.needs)
    table.ignores_unnamed = rows.schema is not None
    batches = table.batches()
    if holds_rejects(header):
        header = list(map(restored, header))
        batches = ((lines, [list(map(restored, c)) for c in columns]) for lines, columns in batches)
    return rows.of_table(
        made_unique(header) if len(set(header)) < len(header) else header,
        batches,
        text.place,
        text.at,
        reading,
        is_text=True,
        header_at=text.at(table.header_line or 1),
        advice=lambda: "" if rows.knows_any(header) else f"; {table.if_a_title(rows.knows_any)}",
    )


def _write(
    output: TextOutput,
    columns: Sequence[str] | None,
    joiner: Joiner,
    spreadsheet: bool,
    rows: Iterable[object],
) -> Written:
    def lines_of(block: Block) -> list[str]:
        columns = block.columns
        return joiner.lines([[*map(defused, each)] for each in columns] if spreadsheet else columns)

    def lines() -> Iterator[str | list[str]]:
        first, items = first_and_all(rows, output.location)
        names, take_apart = fixed_columns(columns, first, output.location)
        if names:
            yield joiner.header([*map(defused, names)] if spreadsheet else names)
        yield from block_by_block(items, take_apart, lines_of, output.location)

    end, find_columns = "\r\n" if spreadsheet else "\n", partial(csv_columns, joiner.delimiter)
    return output.write(lines(), end=end, header_lines=1, columns=find_columns)
