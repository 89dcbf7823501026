"""The cells of a workbook.

openpyxl finds the sheets and tells which formats are dates. We read the cells, since it gives None
alike for an empty cell, a merged one and a formula with no value, and garbles escaped text.
"""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from datetime import datetime, time
from functools import cached_property, lru_cache, partial
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser

from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.cell import column_index_from_string, get_column_letter, range_boundaries
from openpyxl.utils.datetime import from_excel, from_ISO8601
from openpyxl.xml.constants import ARC_STYLE, SHARED_STRINGS, SHEET_MAIN_NS

from headrace.extend import check_cancelled
from headrace.io.errors import DataError, translated
from headrace.io.records.origin import ERROR_CELL, UNSAVED_FORMULA
from headrace.io.records.tabular import BadCell

MOST_ROWS = 2**20
_LARGEST_ELEMENT = 64 * 2**20
_LARGEST_TREE = 32 * 2**20  # for the small parts, which openpyxl parses whole
# Sheets pack some 10 to 30 times, since each cell has an address of its own.
_MOST_PACKED, _SMALL = 100, 16 * 2**20

_C, _F, _IS, _R, _T, _V = (f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("c", "f", "is", "r", "t", "v"))
_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref\s*=\s*["']([A-Z]+\d+:[A-Z]+\d+)["']""")
# The formats that Chinese, Japanese, Korean and Thai versions of Excel have built in for dates.
_ASIAN_DATES = dict.fromkeys([*range(27, 37), *range(50, 59), *range(71, 82)], "yyyy-mm-dd")

RowCells = dict[int, Any]  # those of a row that are not empty, by column from 1


class _Merge(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int


def address(column: int, row: int) -> str:
    return f"{get_column_letter(column)}{row}"


class Workbook:
    def __init__(self, file: IO[bytes], place: str, max_size: int) -> None:
        self._place = place
        if file.read(4) == b"\xd0\xcf\x11\xe0":
            raise DataError(
                place,
                "this is an old .xls workbook, or one with a password; save it as plain .xlsx",
            )
        with translated(self._damage):
            self._reader = reader = ExcelReader(file, read_only=True, keep_links=False)
            self._archive: zipfile.ZipFile = reader.archive
            self._check_size(max_size)
            reader.read_manifest()
            reader.read_workbook()
            self.all_names = [sheet.name for sheet in reader.parser.sheets]  # of charts too
            self.sheets: dict[str, str] = {
                sheet.name: part.target
                for sheet, part in reader.parser.find_sheets()
                if part.Type.endswith("/worksheet")
            }
            # A program that cannot calculate saves 0 for each formula, and asks Excel to do it.
            settings = self._archive.read(reader.parser.workbook_part_name)
            self._is_uncalculated = bool(re.search(rb'fullCalcOnLoad="(1|true)"', settings))

    def rows(self, sheet: str, *, fill_merged: bool) -> Generator[tuple[int, RowCells], None, None]:
        """Each row that the file has, after its number."""
        with translated(self._damage):
            rows = self._rows(part := self.sheets[sheet])
            merges = self._merges(part)
            yield from _unmerged(rows, merges, fill_merged) if merges else rows

    def _check_size(self, max_size: int) -> None:
        """By what the archive says of itself, since `zipfile` reads no more than that."""
        parts = self._archive.infolist()
        size, packed = sum(p.file_size for p in parts), sum(p.compress_size for p in parts)
        if size > max_size:
            problem = f"{max_size:,} bytes; if that is expected, pass max_size="
        elif size > max(_SMALL, packed * _MOST_PACKED):
            problem = f"{_MOST_PACKED} times its size, as a zip bomb does"
        elif any(
            part.file_size > _LARGEST_TREE
            for part in parts
            if re.search(r"(\]|workbook[^/]*)\.xml$|\.rels$", part.filename)
        ):
            problem = f"{_LARGEST_TREE:,} bytes in its list of sheets alone"
        else:
            return
        raise DataError(self._place, f"the workbook unpacks to more than {problem}")

    def _damage(self, error: Exception) -> Exception | None:
        if isinstance(error, DataError) or getattr(error, "errno", None):
            return None
        expected = (
            ValueError,
            LookupError,
            TypeError,
            SyntaxError,
            EOFError,
            OSError,
            RuntimeError,
        )
        if not isinstance(error, (*expected, AttributeError, zipfile.BadZipFile, zlib.error)):
            return None
        return DataError(
            self._place,
            f"this is not an .xlsx workbook, or it is damaged or cut short ({error}); "
            "for CSV use read_csv, and save an .ods, .xlsb or strict workbook as plain .xlsx",
        )

    def _children(self, part: str, path: str) -> Iterator[Element]:
        """The children of the element at `path` below a part's root, one after another."""
        builder = _Builder()
        document, parser = builder.start("document", {}), XMLParser(target=builder)
        parent, waiting = None, 0
        with self._archive.open(part) as stream:
            while block := stream.read(2**16):
                check_cancelled()
                parser.feed(block)
                if parent is None:
                    parent = document.find(path, {"x": SHEET_MAIN_NS})
                waiting += len(block)
                if parent is not None and len(parent) > 1:
                    yield from parent[:-1]  # The last may not be whole yet.
                    del parent[:-1]
                    waiting = 0
                if waiting > _LARGEST_ELEMENT:
                    raise ValueError(f"{part} has {_LARGEST_ELEMENT:,} bytes without an end")
        parser.close()
        if (parent := document.find(path, {"x": SHEET_MAIN_NS})) is not None:
            yield from parent
        elif not len(document) or not document[0].tag.startswith(f"{{{SHEET_MAIN_NS}}}"):
            raise ValueError(f"{part} is of another kind")

    @cached_property
    def _strings(self) -> list[str]:
        found = self._reader.package.find(SHARED_STRINGS)
        return list(map(_text, self._children(found.PartName[1:], "x:sst"))) if found else []

    @cached_property
    def _formats(self) -> dict[str, Callable[[float], Any]]:
        """For each style whose numbers stand for something else, the function that gives it."""
        if ARC_STYLE not in self._archive.namelist():
            return {}
        codes = BUILTIN_FORMATS | _ASIAN_DATES
        for each in self._children(ARC_STYLE, "*/x:numFmts"):
            codes[int(each.attrib["numFmtId"])] = each.get("formatCode", "")
        styles = enumerate(self._children(ARC_STYLE, "*/x:cellXfs"))
        return {
            str(number): convert
            for number, style in styles
            if (convert := _meaning(codes.get(int(style.get("numFmtId", 0)), ""), self._epoch))
        }

    @property
    def _epoch(self) -> datetime:
        return self._reader.wb.epoch  # type: ignore[no-any-return]

    def _rows(self, part: str) -> Iterator[tuple[int, RowCells]]:
        strings, formats, number = self._strings, self._formats, 0
        for row in self._children(part, "*/x:sheetData"):
            before, number = number, int(float(row.get("r", number + 1)))
            if not before < number <= MOST_ROWS:
                raise ValueError(f"row {number} follows row {before}")
            cells: RowCells = {}
            column = 0
            for cell in row.findall(_C):
                name = cell.get("r")
                column = _column(name.rstrip("0123456789")) if name else column + 1
                if not len(cell):
                    continue
                kind, text = cell.get("t", "n"), cell.findtext(_V)
                value: Any
                if (formula := cell.findtext(_F)) is not None and self._is_unsaved(kind, text):
                    problem = f"{UNSAVED_FORMULA}; open and save the workbook"
                    value = BadCell(f"={formula}", f"cell {address(column, number)} {problem}")
                elif kind == "inlineStr":
                    value = "".join(map(_text, cell.findall(_IS)))
                elif not text:
                    continue
                elif kind == "s":
                    value = strings[int(text)]
                elif kind == "n":
                    value = int(text) if text.lstrip("-").isdigit() else float(text)
                    if convert := formats.get(cell.get("s", "0")):
                        value = _converted(convert, value, column, number)
                elif kind == "e":
                    value = BadCell(text, f"cell {address(column, number)} {ERROR_CELL} {text}")
                else:
                    value = _OTHER_KINDS[kind](text)
                if value != "":
                    cells[column] = value
            yield number, cells

    def _is_unsaved(self, kind: str, text: str | None) -> bool:
        if kind == "str":  # for which empty text is a result like any other
            return text is None
        return kind != "inlineStr" and (not text or (self._is_uncalculated and text == "0"))

    def _merges(self, part: str) -> list[_Merge]:
        """They are listed after the last row, so this is a pass of its own, over bare bytes."""
        found, tail = set(), b""
        with self._archive.open(part) as stream:
            while block := stream.read(2**20):
                check_cancelled()
                if b"mergeCell" in (block := tail + block):
                    found.update(_MERGE.findall(block))
                tail = block[-100:]
        corners = (range_boundaries(each.decode()) for each in found)
        return [_Merge(top, left, bottom, right) for left, top, right, bottom in corners]


class _Builder(TreeBuilder):
    def doctype(self, *declared: object) -> None:
        raise ValueError("it declares a DTD, which no workbook needs")


_column: Callable[[str], int] = lru_cache(1024)(column_index_from_string)


def _unescaped(text: str) -> str:
    if "_x" not in text:
        return text
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


_OTHER_KINDS: dict[str, Callable[[str], Any]] = {
    "str": _unescaped,
    "b": lambda text: text in ("1", "true"),
    "d": from_ISO8601,
}


def _text(element: Element) -> str:
    """Plain or in runs of several fonts, and without the guides to its pronunciation."""
    runs = (run.findtext(_T, "") for run in element.findall(_R))
    return _unescaped(element.findtext(_T, "")) + "".join(map(_unescaped, runs))


def _meaning(code: str, epoch: datetime) -> Callable[[float], Any] | None:
    # A postcode or the like, whose zeros are part of it.
    if re.fullmatch("0([- ]?0)+", mask := re.sub(r'[\\"]', "", code)):
        return partial(_masked, mask)
    if is_timedelta_format(code):
        return partial(from_excel, epoch=epoch, timedelta=True)
    if not is_date_format(code):
        return None
    shows_time = re.search("[hs]", re.sub(r'"[^"]*"|\[[^]]*]|\\.', "", code), re.IGNORECASE)

    def moment(number: float) -> object:
        found = from_excel(number, epoch)
        is_day = not shows_time and isinstance(found, datetime) and found.time() == time()
        return found.date() if is_day else found

    return moment


def _masked(mask: str, number: float) -> object:
    if type(number) is not int:
        return number
    digits = list(f"{number:0{mask.count('0')}}")
    shown = [digits.pop() if mark == "0" else mark for mark in reversed(mask)]
    return "".join([*digits, *reversed(shown)])


def _converted(convert: Callable[[float], Any], number: float, column: int, row: int) -> object:
    try:
        return convert(number)
    except (OverflowError, ValueError):
        return BadCell(number, f"cell {address(column, row)} is shown as a date, but is {number}")


def _unmerged(
    rows: Iterator[tuple[int, RowCells]], merges: list[_Merge], fill: bool
) -> Iterator[tuple[int, RowCells]]:
    """A merged value is saved in its first cell. It may or may not count for the others."""
    coming = sorted(merges, reverse=True)
    begun: list[tuple[_Merge, Any]] = []
    for number, cells in rows:
        while coming and coming[-1].top <= number:
            merge = coming.pop()
            if merge.top == number and merge.left in cells:
                begun.append((merge, cells[merge.left]))
        begun = [(merge, value) for merge, value in begun if merge.bottom >= number]
        for merge, value in begun if cells else ():
            for column in range(merge.left + (number == merge.top), merge.right + 1):
                cells[column] = value if fill else _covered(merge, value, column, number)
        yield number, cells


class Covered(str):
    """The problem of a cell that another is merged over."""


def _covered(merge: _Merge, value: Any, column: int, row: int) -> BadCell:
    return BadCell(
        value.text if type(value) is BadCell else value,
        Covered(
            f"cell {address(column, row)} is merged with {address(merge.left, merge.top)}; if that "
            "value holds for each of its cells, pass fill_merged=True"
        ),
    )
