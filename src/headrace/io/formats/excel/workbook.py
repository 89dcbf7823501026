"""The cells of a workbook.

openpyxl tells which formats are dates. We read the cells, since it gives None alike for an empty
cell, a merged one and a formula with no value, and garbles escaped text. Tags are matched in any
namespace, because a strict workbook has its own.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterator
from datetime import datetime, time
from functools import cached_property, lru_cache, partial
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import Element

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.cell import column_index_from_string, get_column_letter, range_boundaries
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601

from headrace.extend import check_cancelled
from headrace.io.errors import DataError, translated
from headrace.io.formats.excel.package import Package
from headrace.io.records.origin import ERROR_CELL, UNSAVED_FORMULA
from headrace.io.records.tabular import BadCell

MOST_ROWS = 2**20

_TRUE = "1", "true"
_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref\s*=\s*["']([A-Z]+\d+:[A-Z]+\d+)["']""")
# The formats that Chinese, Japanese, Korean and Thai versions of Excel have built in for dates.
_ASIAN_DATES = dict.fromkeys([*range(27, 37), *range(50, 59), *range(71, 82)], "yyyy-mm-dd")

RowCells = dict[int, Any]  # those of a row that are not empty, by column from 1


class Area(NamedTuple):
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
            self._package = package = Package(file, place, max_size)
            if not (main := [*package.related("", "officeDocument").values()]):
                raise ValueError("it names no workbook")
            self._main, root = main[0], package.root(main[0])
            parts = package.related(self._main, "worksheet")
            ids = {
                _unescaped(sheet.attrib["name"]): sheet.get(key)
                for sheet in root.findall("{*}sheets/{*}sheet")
                for key in sheet.attrib
                if key.endswith("}id")
            }
            if not ids:
                raise ValueError("it lists no sheet")
            self.all_names = list(ids)  # of charts too
            self.sheets = {name: parts[id] for name, id in ids.items() if id in parts}
            settings = {key: value for each in root for key, value in each.attrib.items()}
            self._epoch = MAC_EPOCH if settings.get("date1904") in _TRUE else WINDOWS_EPOCH
            # A program that cannot calculate saves 0 for each formula, and asks Excel to do it.
            self._is_uncalculated = settings.get("fullCalcOnLoad") in _TRUE

    def rows(self, sheet: str, *, fill_merged: bool) -> Generator[tuple[int, RowCells], None, None]:
        """Each row that the file has, after its number."""
        with translated(self._damage):
            rows = self._rows(part := self.sheets[sheet])
            merges = self._merges(part)
            yield from _unmerged(rows, merges, fill_merged) if merges else rows

    def totals(self, sheet: str) -> list[Area]:
        """The cells that a sheet's tables declare to be their totals."""
        found = []
        with translated(self._damage):
            for part in self._package.related(self.sheets[sheet], "table").values():
                table = self._package.root(part)
                if count := int(table.get("totalsRowCount", 0)):
                    area = _area(table.attrib["ref"])
                    found.append(area._replace(top=area.bottom - count + 1))
        return found

    def _damage(self, error: Exception) -> Exception | None:
        """Take any error but the system's for damage, as a broken part may raise any kind."""
        if isinstance(error, DataError | MemoryError) or getattr(error, "errno", None):
            return None
        return DataError(
            self._place,
            f"this is not an .xlsx workbook, or it is damaged or cut short ({error}); "
            "for CSV use read_csv, and save an .ods or .xlsb workbook as .xlsx",
        )

    def _children(self, kind: str, path: str) -> Iterator[Element]:
        for part in self._package.related(self._main, kind).values():
            yield from self._package.children(part, path)

    @cached_property
    def _strings(self) -> list[str]:
        return list(map(_text, self._children("sharedStrings", "{*}sst")))

    @cached_property
    def _formats(self) -> dict[str, Callable[[float], Any]]:
        """For each style whose numbers stand for something else, the function that gives it."""
        codes = BUILTIN_FORMATS | _ASIAN_DATES
        for each in self._children("styles", "{*}styleSheet/{*}numFmts"):
            codes[int(each.attrib["numFmtId"])] = each.get("formatCode", "")
        styles = enumerate(self._children("styles", "{*}styleSheet/{*}cellXfs"))
        return {
            str(number): convert
            for number, style in styles
            if (convert := _meaning(codes.get(int(style.get("numFmtId", 0)), ""), self._epoch))
        }

    def _rows(self, part: str) -> Iterator[tuple[int, RowCells]]:
        strings, formats, number = self._strings, self._formats, 0
        for row in self._package.children(part, "{*}worksheet/{*}sheetData"):
            tags = _tags(row.tag)
            before, number = number, int(float(row.get("r", number + 1)))
            if not before < number <= MOST_ROWS:
                raise ValueError(f"row {number} follows row {before}")
            cells: RowCells = {}
            column = 0
            for cell in row.findall(tags.cell):
                name = cell.get("r")
                column = _column(name.rstrip("0123456789")) if name else column + 1
                if not len(cell):
                    continue
                kind, text = cell.get("t", "n"), cell.findtext(tags.value)
                value: Any
                if (formula := cell.findtext(tags.formula)) is not None and self._is_unsaved(
                    kind, text
                ):
                    problem = f"{UNSAVED_FORMULA}; open and save the workbook"
                    value = BadCell(f"={formula}", f"cell {address(column, number)} {problem}")
                elif kind == "inlineStr":
                    value = "".join(map(_text, cell.findall(tags.inline)))
                elif not text:
                    continue
                elif kind == "s":
                    value = strings[int(text)]
                elif kind == "n":
                    value = int(text) if text.lstrip("-").isdigit() else _number(text)
                    if convert := formats.get(cell.get("s", "0")):
                        value = _converted(convert, value, column, number)
                elif kind == "e":
                    problem = f"{ERROR_CELL} {text}; mend it, or pass missing=[{text!r}]"
                    value = BadCell(text, f"cell {address(column, number)} {problem}")
                else:
                    value = _OTHER_KINDS[kind](text)
                if value != "":
                    cells[column] = value
            yield number, cells

    def _is_unsaved(self, kind: str, text: str | None) -> bool:
        if kind == "str":  # for which empty text is a result like any other
            return text is None
        return kind != "inlineStr" and (not text or (self._is_uncalculated and text == "0"))

    def _merges(self, part: str) -> list[Area]:
        """The merged areas. They come after the last row, so they take a pass of their own."""
        found, tail = set(), b""
        with self._package.open(part) as stream:
            while block := stream.read(2**20):
                check_cancelled()
                if b"mergeCell" in (block := tail + block):
                    found.update(_MERGE.findall(block))
                tail = block[-100:]
        return [_area(each.decode()) for each in found]


def _area(reference: str) -> Area:
    left, top, right, bottom = range_boundaries(reference)
    return Area(top, left, bottom, right)


class _Tags(NamedTuple):
    cell: str = "c"
    formula: str = "f"
    inline: str = "is"
    run: str = "r"
    text: str = "t"
    value: str = "v"


@lru_cache(16)
def _tags(beside: str) -> _Tags:
    """The tags in the namespace of `beside`. Matching with `{*}` is several times slower."""
    namespace = beside[: beside.find("}") + 1]
    return _Tags(*(namespace + tag for tag in _Tags()))


def _number(text: str) -> float:
    """Excel has one kind of number, and some programs store 1042 as `1042.0`."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


_column: Callable[[str], int] = lru_cache(1024)(column_index_from_string)


def _unescaped(text: str) -> str:
    if "_x" not in text:
        return text
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


_OTHER_KINDS: dict[str, Callable[[str], Any]] = {
    "str": _unescaped,
    "b": lambda text: text in _TRUE,
    "d": from_ISO8601,
}


def _text(element: Element) -> str:
    """Plain or in runs of several fonts, and without the guides to its pronunciation."""
    tags = _tags(element.tag)
    runs = (run.findtext(tags.text, "") for run in element.findall(tags.run))
    return _unescaped(element.findtext(tags.text, "")) + "".join(map(_unescaped, runs))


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
        problem = f"is shown as a date, but is {number}; format it as a number"
        return BadCell(number, f"cell {address(column, row)} {problem}")


def _unmerged(
    rows: Iterator[tuple[int, RowCells]], merges: list[Area], fill: bool
) -> Iterator[tuple[int, RowCells]]:
    """A merged value is saved in its first cell. It may or may not count for the others."""
    coming = sorted(merges, reverse=True)
    begun: list[tuple[Area, Any]] = []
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


def _covered(merge: Area, value: Any, column: int, row: int) -> BadCell:
    return BadCell(
        value.text if type(value) is BadCell else value,
        Covered(
            f"cell {address(column, row)} is merged with {address(merge.left, merge.top)}; if that "
            "value holds for each of its cells, pass fill_merged=True"
        ),
    )
