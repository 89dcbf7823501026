"""Excel's .xlsx workbooks."""

from __future__ import annotations

import itertools
import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, Unpack, overload

from headrace import Extract, Load
from headrace.extend import Block, Reading, RejectsSink, Writing, require, source
from headrace.io.batching import block_by_block, first_and_all
from headrace.io.binary import BinaryInput
from headrace.io.errors import DataError
from headrace.io.formats.excel.cells import Cell, as_cell
from headrace.io.formats.layout import Layout
from headrace.io.formats.options import TableOptions
from headrace.io.locations import Sources, Where, locate
from headrace.io.option_types import checks_options
from headrace.io.output import Written, check_takes_bytes, file_sink
from headrace.io.records.columns import Columns, column_names, fixed_columns, listed
from headrace.io.records.converters import Converters
from headrace.io.records.tabular import Rows
from headrace.io.records.values import Notation
from headrace.io.unpack import Members

if TYPE_CHECKING:
    from headrace.io.formats.excel.writing import SheetOutput

T = TypeVar("T")
_Sheets: TypeAlias = str | int | Sequence[str | int]

MAX_SIZE = 2**30
# Sheets stand in the order in which their sinks were made, not that in which threads finish.
_ORDER = itertools.count()


class _Options(TableOptions, total=False, closed=True):
    sheet: _Sheets | None
    fill_merged: bool
    max_size: int


@overload
def read_excel(
    location: Sources, into: None = None, **options: Unpack[_Options]
) -> Extract[object, Iterator[dict[str, Any]]]: ...
@overload
def read_excel(
    location: Sources,
    into: type[T],
    *,
    decimal: str = ...,
    thousands: str | None = ...,
    date_format: str | Sequence[str] | None = ...,
    **options: Unpack[_Options],
) -> Extract[object, Iterator[T]]: ...
@checks_options
def read_excel(
    location: Sources,
    into: type | None = None,
    *,
    sheet: _Sheets | None = None,
    skip_rows: int = 0,
    header: bool | Sequence[str] | None = None,
    unique_names: bool = False,
    fill_merged: bool = False,
    missing: Sequence[str] | None = None,
    decimal: str = ".",
    thousands: str | None = None,
    date_format: str | Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    converters: Converters | None = None,
    file_column: str | None = None,
    members: str | None = None,
    password: str | None = None,
    max_size: int = MAX_SIZE,
    allow_empty: bool = False,
    rejects: RejectsSink | None = None,
    max_rejects: float | None = None,
) -> Extract[object, Iterator[Any]]:
    """Stream a sheet's rows as dicts, or as the record class `into`.

    >>> _ = write_excel("stock.xlsx").run([{"item": "Tea", "on_hand": 12}])
    >>> (read_excel("stock.xlsx") >> list).run()
    [{'item': 'Tea', 'on_hand': 12}]

    If the workbook has several sheets, say which: `sheet` is a name, a position from 0, or a list
    of them, which are read in turn.

    A cell with no sure value makes its row a bad one: an error such as `#DIV/0!`, a formula that
    was never calculated, or a cell that another is merged over. If a merged value holds for each
    of its cells, pass `fill_merged=True`. A table's total row is skipped and counted. A workbook
    that unpacks to more than `max_size` bytes is refused. `password` opens a zip around the
    workbook, not the workbook itself. The other options are those of `read_csv`.
    """
    _require_excel()
    notation = Notation.of_options(into, decimal, thousands, date_format, missing)
    rows = Rows.of(into, file_column, notation, rename=rename, converters=converters)
    header = rows.header(header)
    layout = Layout(skip_rows=skip_rows, header=header, unique_names=unique_names, missing=missing)
    origin = BinaryInput(
        locate(location, allow_empty=allow_empty),
        Members(members, (".xlsx", ".xlsm")),
        password,
        max_size,
    )
    sheets = [sheet] if isinstance(sheet, str | int | None) else list(sheet)
    return source(
        partial(_read, origin, sheets, layout, rows, fill_merged, max_size, allow_empty),
        name="read_excel",
        place=str(origin.location) + (f", sheet {sheet}" if sheet is not None else ""),
        rejects=rejects,
        max_rejects=max_rejects,
        allow_empty=allow_empty,
    )


@checks_options
def write_excel(
    location: Where,
    columns: Columns | None = None,
    *,
    sheet: str | None = None,
    drop_other_sheets: bool = False,
    rejects: RejectsSink | None = None,
    max_rejects: float | None = None,
) -> Load[Iterable[object], Written]:
    """Write dicts or records under a header, as one sheet of a workbook.

    >>> write_excel("report.xlsx", sheet="Stock").run([{"item": "=Tea", "on_hand": 12}])
    Written(location='report.xlsx, sheet Stock', rows=1)

    Text never becomes a formula, and a value that Excel would round is written as text. `columns`
    is as for `write_csv`.

    The whole workbook is replaced, not only this sheet. To write several sheets, put a sink for
    each in one `fork` or `.atomic()`. If the old workbook has a sheet that would be lost, the run
    fails, unless you pass `drop_other_sheets=True`.
    """
    output = sheet_output(location, sheet, drop_other_sheets)
    write = partial(_write, output, None if columns is None else column_names(columns))
    return file_sink(write, "write_excel", output.location, rejects, max_rejects, str(output))


def sheet_output(location: Where, sheet: str | None, drop_other_sheets: bool) -> SheetOutput:
    _require_excel()
    from headrace.io.formats.excel.writing import SheetOutput

    check_takes_bytes(found := locate(location), "an .xlsx workbook")
    is_name = isinstance(sheet, str) and re.fullmatch(r"(?!')[^][:*?/\\\0-\x1f]{1,31}(?<!')", sheet)
    if sheet is not None and not is_name:
        raise ValueError(
            "a sheet's name is text of 1 to 31 characters, with none of [ ] : * ? / \\ and no "
            f"apostrophe at either end, not {sheet!r}"
        )
    return SheetOutput(found, sheet, next(_ORDER), drop_other_sheets)


def _require_excel() -> None:
    for module in ("openpyxl", "xlsxwriter"):
        require(module, "excel")


def _read(
    origin: BinaryInput,
    sheets: Sequence[str | int | None],
    layout: Layout,
    rows: Rows,
    fill_merged: bool,
    max_size: int,
    allow_empty: bool,
    reading: Reading,
) -> Generator[Any, None, None]:
    from headrace.io.formats.excel.sheet import Sheet
    from headrace.io.formats.excel.workbook import Workbook

    with origin.open(reading) as files:
        for place, content in files:
            book = Workbook(content, place, max_size)
            for name in dict.fromkeys(_chosen(list(book.sheets), each, place) for each in sheets):
                numbered = partial(book.rows, name, fill_merged=fill_merged)
                table = Sheet(place, name, rows, reading, layout, numbered, book.totals(name))
                yield from table.read(allow_empty=allow_empty)


def _chosen(names: list[str], sheet: str | int | None, place: str) -> str:
    if sheet is None:
        found = names
    elif isinstance(sheet, int):
        found = names[sheet:][:1] if sheet >= -len(names) else []
    else:
        alike = [name for name in names if name.strip().casefold() == sheet.strip().casefold()]
        found = [sheet] if sheet in names else alike
    if len(found) == 1:
        return found[0]
    problem = "say which sheet= to read" if sheet is None else f"there is no sheet {sheet!r}"
    raise DataError(place, f"{problem}; the workbook has {listed(names)}")


def _write(
    output: SheetOutput,
    columns: Sequence[str] | None,
    rows: Iterable[object],
    writing: Writing | None = None,
) -> Written:
    first, items = first_and_all(rows, output)
    names, take_apart = fixed_columns(columns, first, output)

    def cells() -> Generator[Sequence[Cell], None, None]:
        with writing or nullcontext():
            for rows_of_cells in block_by_block(items, take_apart, _cells, output, writing):
                yield from rows_of_cells

    with closing(cells()) as rows_of_cells:
        return output.write(names, rows_of_cells)


def _cells(block: Block) -> Iterator[Sequence[Cell]]:
    columns = []
    for name, column in zip(block.names, block.columns, strict=True):
        try:
            columns.append(list(map(as_cell, column)))
        except ValueError as error:
            raise ValueError(f"column {name!r}: {error}") from None
    return zip(*columns, strict=True)
