"""Sheets that wait on disk, and become one workbook when their commit scope ends."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from itertools import chain, islice
from typing import IO, Any

from xlsxwriter import Workbook as XlsxWorkbook
from xlsxwriter.exceptions import FileCreateError

from headrace.extend import SharedTargetError, discard_on_failure, stage
from headrace.io.binary import BinaryInput
from headrace.io.errors import DataError
from headrace.io.formats.excel.cells import Cell, as_cell
from headrace.io.formats.excel.workbook import MOST_ROWS, Workbook
from headrace.io.locations import Location
from headrace.io.output import LateDraft, Written
from headrace.io.records.columns import listed
from headrace.io.records.render import as_text
from headrace.io.replacing import refuse_emptying_file, refuse_unrelated

_MOST_COLUMNS = 16_384
_BATCH_ROWS = 100


@dataclass(frozen=True)
class SheetOutput:
    location: Location
    sheet: str | None
    order: int  # among the sheets of its workbook
    drop_other_sheets: bool

    def __str__(self) -> str:
        return f"{self.location}, sheet {self.sheet}" if self.sheet else str(self.location)

    @property
    def title(self) -> str:
        return self.sheet or "Sheet1"

    def write(self, names: Sequence[Any], rows: Iterable[Sequence[Cell]]) -> Written:
        if len(names) > _MOST_COLUMNS:
            raise DataError(str(self), f"a sheet has at most {_MOST_COLUMNS:,} columns")
        sheet = _Sheet(self, [as_text(name) for name in names])
        with discard_on_failure(sheet.draft.discard):
            sheet.draft.stored.fill(sheet.batches(rows))
            if not sheet.count:
                refuse_emptying_file(self.location)
            else:
                refuse_unrelated(self.location, sheet.header, self._old_header)
        stage(
            prepare=sheet.prepare,
            publish=sheet.draft.publish,
            discard=sheet.draft.discard,
            name=str(self),
            appends=self.location.appends,
            transaction=("workbook", self.location.identity),
        )
        return Written(str(self), sheet.count)

    def _old_header(self) -> list[str]:
        with BinaryInput(self.location).open() as files:
            place, content = next(files)
            book = Workbook(content, place, max_size=2**63)
            if self.title not in book.sheets:
                return []
            with closing(book.rows(self.title, fill_merged=False)) as rows:
                top = list(islice(rows, 2))
        return list(map(str, top[0][1].values())) if len(top) > 1 else []


class _Sheet:
    """The first of a workbook's sheets to be prepared builds it, and holds its draft."""

    def __init__(self, output: SheetOutput, header: list[str]) -> None:
        self.output, self.header, self.count = output, header, 0
        self.widths = [len(name) for name in header]
        self.draft = LateDraft(output.location)

    def batches(self, rows: Iterable[Sequence[Cell]]) -> Iterator[list[Sequence[Cell]]]:
        batch = []
        for self.count, row in enumerate(rows, 1):
            if self.count >= MOST_ROWS:
                raise DataError(
                    str(self.output),
                    f"a sheet has at most {MOST_ROWS - 1:,} rows under its header; use split_by "
                    "for several sheets, or another format",
                )
            if self.count <= _BATCH_ROWS:
                self.widths = list(map(max, self.widths, map(_width, row)))
            batch.append(row)
            if len(batch) == _BATCH_ROWS:
                yield batch
                batch = []
        yield batch

    def prepare(self, shared: dict[Any, Any]) -> Callable[[], None] | None:
        key = "workbook", self.output.location.identity
        sheets = shared.setdefault(key, {})
        if sheets.setdefault(self.output.title.casefold(), self) is not self:
            raise SharedTargetError(f"two sinks write {self.output}; give each a sheet= of its own")
        # Taken out, so that a sheet which comes too late is refused as a second writer.
        return None if len(sheets) > 1 else lambda: self._build(shared.pop(key).values(), shared)

    def _build(self, given: Iterable[_Sheet], shared: dict[Any, Any]) -> None:
        sheets, location = sorted(given, key=lambda s: s.output.order), self.output.location
        _keep_other_sheets(location, [sheet.output for sheet in sheets])
        self.draft.prepare(partial(_store, sheets), shared)
        for sheet in sheets:
            sheet.draft.stored.discard()


def _keep_other_sheets(location: Location, outputs: list[SheetOutput]) -> None:
    """Refuse to replace a workbook that has sheets which none of `outputs` writes."""
    if location.is_device or any(output.drop_other_sheets for output in outputs):
        return
    old: list[str] = []
    with (
        suppress(FileNotFoundError, PermissionError, DataError),
        BinaryInput(location).open() as files,
    ):
        for place, content in files:
            old += Workbook(content, place, max_size=2**63).all_names
    if len(old) == 1 and [output.sheet for output in outputs] == [None]:
        return
    titles = {output.title.casefold() for output in outputs}
    if others := [name for name in old if name.casefold() not in titles]:
        raise DataError(
            str(location),
            f"replacing this workbook would lose its sheet {listed(others)}; write all of its "
            "sheets in one fork or .atomic(), or pass drop_other_sheets=True",
        )


class _InFull(float):
    """XlsxWriter formats a number to 16 digits, and a float may need 17."""

    def __format__(self, spec: str) -> str:
        return float.__repr__(self)


def _store(sheets: list[_Sheet], file: IO[bytes]) -> None:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="headrace-"))
        book = XlsxWorkbook(file, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
        book.set_properties({"created": datetime(2000, 1, 1)})  # Same rows, same bytes.
        style = cache(lambda code: book.add_format({"num_format": code}) if code else None)
        bold = book.add_format({"bold": True})
        for sheet in sheets:
            page = book.add_worksheet(sheet.output.title)
            stack.callback(page._opt_close)  # its own temporary file, which a failure leaves open
            page.freeze_panes(1, 0)
            for column, (name, width) in enumerate(zip(sheet.header, sheet.widths, strict=True)):
                page.set_column(column, column, min(max(width, 8), 60) + 2)
                page.write_string(0, column, as_cell(name), bold)
            for number, row in enumerate(chain.from_iterable(sheet.draft.stored), 1):
                for column, cell in enumerate(row):
                    if isinstance(cell, tuple):
                        value = _InFull(cell[0]) if type(cell[0]) is float else cell[0]
                        page.write_number(number, column, value, style(cell[1]))
                    elif isinstance(cell, str):  # Not write(), which makes formulas and links.
                        page.write_string(number, column, cell, style("@"))
                    elif cell is not None:
                        page.write_boolean(number, column, cell)
            page._opt_close()
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None


def _width(cell: Cell) -> int:
    """Where a column is too narrow for a number or a date, Excel shows ####."""
    if isinstance(cell, tuple):
        return len(cell[1]) + (0 if ":" in cell[1] or "y" in cell[1] else len(f"{cell[0]:.0f}"))
    return len(str(cell))
