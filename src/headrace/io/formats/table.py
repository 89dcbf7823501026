"""Delimited text as a header and lists of cells, read the way people save it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec, module_from_spec
from itertools import chain, islice
from types import ModuleType
from typing import Any, TypeAlias

from headrace.extend import Reading
from headrace.io.errors import DataError, excerpt, refuse
from headrace.io.text import Text
from headrace.io.unpack import has_suffix

MAX_FIELD = 16 * 2**20
DELIMITERS = ",;\t|"

# Given a record's first line and the lines after it, from which it takes what it needs, a
# splitter gives the record's cells, or None to drop it. It raises ValueError for bad syntax.
Splitter: TypeAlias = Callable[[str, Iterator[str]], list[Any] | None]


@dataclass(frozen=True)
class Layout:
    """How a file is laid out. With no `delimiter`, its first line decides."""

    delimiter: str | None = None
    skip_rows: int = 0
    max_field: int = MAX_FIELD
    header: bool | Sequence[str] = True  # or the names, for a file that has no header line
    splitter: Splitter | None = None  # for a dialect that the csv module cannot read

    def __post_init__(self) -> None:
        if self.delimiter is not None and self.splitter is None:
            check_delimiter(self.delimiter)
        if self.skip_rows < 0:
            raise ValueError(f"skip_rows cannot be negative, as {self.skip_rows} is")
        if self.max_field < 1:
            raise ValueError(f"max_field must be at least 1, not {self.max_field}")


def check_delimiter(delimiter: str) -> None:
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError(f"delimiter must be one character, such as ';', not {delimiter!r}")


def usual_delimiter(name: object) -> str:
    return "\t" if has_suffix(name, ".tsv") or has_suffix(name, ".tsv.gz") else ","


class Table:
    """One open file. Iterating gives each row's line number and its cells, one per column.

    `header` is None if the file is empty, or if its layout has none; rows then have any length.
    """

    def __init__(self, text: Text, layout: Layout, reading: Reading) -> None:
        self._text = text
        self._layout = layout
        self._reading = reading
        self._lines: Iterator[tuple[int, str]] = enumerate(text.lines(), 1)
        self.delimiter = layout.delimiter
        self.spaced = False  # a space follows each delimiter
        self._undivided = False  # the first line holds no delimiter to judge by
        self.header_line = 0
        self.header: list[str] | None = None
        self._widths: set[int] = set()  # that the first row may have, given trailing separators

        for _ in islice(self._lines, layout.skip_rows):
            reading.skip("skip_rows")
        if layout.splitter is None:
            self._judge()
        self._more = (line for _, line in self._lines)
        self._split = layout.splitter or self.splitter()
        if layout.header is True:
            self._read_header()
        elif layout.header is not False:
            self._set_header(list(layout.header), len(layout.header))

    def __iter__(self) -> Iterator[tuple[int, list[Any]]]:
        delimiter, max_field = self.delimiter, self._layout.max_field
        # Most lines hold no quote, and str.split is far quicker than a parser. As "" is in
        # every line, that marker sends them all to the parser.
        marker = "" if self._layout.splitter or self.spaced or self._undivided else '"'
        width = len(self.header or ())
        ready = -1  # the number of cells in a row that needs no further look
        for number, line in self._lines:
            if marker not in line and len(line) <= max_field:
                plain = line.rstrip("\r\n").split(delimiter)
                if len(plain) == ready and plain[0].strip():
                    yield number, plain
                    continue
            cells = self._cells(number, line)
            if cells is None:
                continue
            if len(cells) == ready or self.header is None:
                yield number, cells
            elif len(cells) in self._widths and not "".join(filter(None, cells[width:])).strip():
                # All rows must end as the first does, or a stray separator could shift cells.
                self._widths = {len(cells)}
                ready = width if len(cells) == width else -1
                yield number, cells[:width]
            else:
                refuse(self._reading, cells, self._text.at(number), self._misfit(cells))

    def _cells(self, number: int, line: str) -> list[Any] | None:
        if self._is_blank(line):
            self._reading.skip("blank")
            return None
        if self._undivided and not line.startswith('"') and re.search(r"[;\t|]", line):
            raise DataError(
                self._text.at(number),
                f"this line has separators, but the header on line {self.header_line} has none; "
                "if that is a title, pass skip_rows=, and if the file has one column, delimiter=",
            )
        try:
            return self._split(line, self._more)
        except DataError:
            raise
        except ValueError as error:
            raise DataError(self._text.at(number), str(error)) from None

    def _is_blank(self, line: str) -> bool:
        return not line.strip(f"{self.delimiter or DELIMITERS} \t\r\n\xa0")

    def _judge(self) -> None:
        """Settle the delimiter, and the space after it, by the first line that holds anything."""
        if (first := next(filter(self._is_content, self._lines), None)) is None:
            self.delimiter = self.delimiter or ","
            return
        number, line = first
        ahead = [first]
        while line.count('"') % 2 and len(ahead) < 100 and (following := next(self._lines, None)):
            ahead.append(following)  # a quoted name may span lines
            line += following[1]
        self._lines = chain(ahead, self._lines)
        outside = re.sub(rf'(?:^|(?<=[{DELIMITERS} ]))"(?:[^"]+|"")*+"?', "_", line)
        outside = re.split("[\r\n]", outside)[0]
        if self.delimiter is None:
            self.delimiter = self._most_used(outside, number)
        gaps = outside.rstrip().rstrip(self.delimiter).split(self.delimiter)[1:]
        if self._layout.header is True and gaps:
            self.spaced = all(gap.startswith(" ") for gap in gaps)

    def _is_content(self, numbered: tuple[int, str]) -> bool:
        if self._is_blank(numbered[1]):
            self._reading.skip("blank")
        elif hint := re.fullmatch(r"sep=([^\"\r\n])[\r\n]*", numbered[1]):  # as Excel has it
            self.delimiter = self.delimiter or hint[1]
        else:
            return True
        return False

    def _most_used(self, line: str, number: int) -> str:
        if "\t" in line.strip():  # names hold commas far more often than tabs
            return "\t"
        (first, most), (second, fewer), _ = Counter({d: line.count(d) for d in ",;|"}).most_common()
        if not most:
            self._undivided = self._layout.header is True
            return "\t" if "\t" in line else usual_delimiter(self._text.place)
        if most == fewer:
            raise DataError(
                self._text.at(number),
                f"the columns may be separated by {first!r} or by {second!r}; pass delimiter=",
            )
        return first

    def splitter(self) -> Splitter:
        """The parser for lines that hold a quote. A dialect may override it."""
        limit = self._layout.max_field
        csv = _csv_with_limit(limit)
        first: list[str] = []
        more = self._more
        reader = csv.reader(
            iter(lambda: first.pop() if first else next(more, None), None),
            delimiter=self.delimiter,
            skipinitialspace=self.spaced,
            strict=True,
        )

        def split(line: str, _: object) -> list[str]:
            first.append(line)
            try:
                return next(reader)  # type: ignore[no-any-return]
            except csv.Error as error:
                raise ValueError(_explain(str(error), limit)) from None

        return split

    def _read_header(self) -> None:
        for number, line in self._lines:
            if (cells := self._cells(number, line)) is None:
                continue
            self.header_line = number
            names = [(cell or "") if '"' in line else (cell or "").strip() for cell in cells]
            while len(names) > 1 and not names[-1]:
                names.pop()
            self._set_header(names, len(cells))
            return

    def _set_header(self, names: list[str], cells: int) -> None:
        if twice := [name for name, count in Counter(names).items() if name and count > 1]:
            raise DataError(
                self._text.at(self.header_line),
                *(f"the header has more than one column named {excerpt(name)}" for name in twice),
            )
        self.header = names
        self._widths = {len(names), len(names) + 1, cells}

    def _misfit(self, cells: list[Any]) -> str:
        width = len(self.header or ())
        is_first = len(self._widths) > 1
        problem = f"the row has {_count(len(cells), 'cell')}, but "
        if not is_first and width not in self._widths and len(cells) not in self._widths:
            return f"{problem}the rows above have {max(self._widths)}, with a trailing separator"
        problem += f"the header has {_count(width, 'column')}"
        if len(cells) > width:
            problem += f"; a cell that holds {self.delimiter!r}, as in a number, needs quotes"
        if (is_first or width == 1) and self.header_line:
            problem += f"; if line {self.header_line} is a title, pass skip_rows="
        return problem


def _count(number: int, thing: str) -> str:
    return f"{number} {thing}{'' if number == 1 else 's'}"


def _explain(complaint: str, limit: int) -> str:
    if "field limit" in complaint:
        return (
            f"a cell is longer than {limit:,} characters; "
            "look for a quote that is never closed, or raise max_field="
        )
    if "end of data" in complaint:
        return "a quote is opened and never closed; the file may be cut short"
    if "expected after" in complaint:
        return 'text follows a closing quote; a quote inside a quoted cell is written twice ("")'
    return complaint


@cache
def _csv_with_limit(limit: int) -> ModuleType:
    """A private instance of the parser, as `csv.field_size_limit` would affect everyone."""
    spec = find_spec("_csv")
    assert spec is not None
    assert spec.loader is not None
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(limit)
    return module
