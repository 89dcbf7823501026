"""Delimited text as a header and lists of cells, read the way people save it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter
from typing import Any

from headrace.extend import Reading
from headrace.io.errors import DataError, excerpt, refuse
from headrace.io.formats.numbered import NumberedLines
from headrace.io.formats.quoting import CsvSplitter
from headrace.io.formats.quoting import Splitter as Splitter
from headrace.io.records.build import Batch
from headrace.io.text import Text
from headrace.io.unpack import has_suffix

MAX_FIELD = 16 * 2**20
DELIMITERS = ",;\t|"
_SPACES = " \t\r\n\xa0"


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
        self._lines = NumberedLines(text.blocks())
        self.delimiter = layout.delimiter
        self.spaced = False  # a space follows each delimiter
        self._undivided = False  # the first line holds no delimiter to judge by
        self.header_line = 0
        self.header: list[str] | None = None
        self._widths: set[int] = set()  # that the first row may have, given trailing separators
        self._width: int | None = None  # of a row that can be passed on as it is

        for _ in islice(self._lines, layout.skip_rows):
            reading.skip("skip_rows")
        if layout.splitter is None:
            self._judge()
        self._blank = f"{self.delimiter or DELIMITERS}{_SPACES}"
        needs_parser = layout.splitter or self.spaced or self._undivided
        self._plain_length = 0 if needs_parser else layout.max_field
        self._more = map(itemgetter(1), self._lines)
        self._split = layout.splitter or self.splitter()
        if layout.header is True:
            self._read_header()
        elif layout.header is not False:
            self._set_header(list(layout.header), len(layout.header))

    def __iter__(self) -> Iterator[tuple[int, Sequence[Any]]]:
        if self.header is None:
            rows = ((number, self._cells(number, line)) for number, line in self._lines)
            return ((number, cells) for number, cells in rows if cells is not None)
        return chain.from_iterable(
            zip(numbers, zip(*columns, strict=True), strict=True)
            for numbers, columns in self.batches()
        )

    def batches(self) -> Iterator[Batch]:
        """The rows under the header, a block at a time."""
        lines = self._lines
        while lines.waiting or (block := next(lines.blocks, "")):
            if lines.waiting:
                yield from self._line_by_line()
            elif columns := self._whole_block(block):
                yield lines.numbers(len(columns[0])), columns
            else:
                lines.begin(block)

    def _is_plain(self, text: str) -> bool:
        """Whether `str.split` will do, which is far quicker than a parser."""
        return '"' not in text and len(text) <= self._plain_length

    def _whole_block(self, block: str) -> Sequence[Sequence[str]] | None:
        """A block's columns, if none of its rows needs a closer look."""
        columns: Sequence[Sequence[str]] | None = None
        if self._width and self._is_plain(block):
            columns = self._plain_columns(block, self._width)
        elif self._width and isinstance(self._split, CsvSplitter) and not self._undivided:
            columns = self._split.columns(block)
        # A row whose first cell is empty may be blank.
        fits = columns and len(columns) == self._width and all(map(str.strip, columns[0]))
        return columns if fits else None

    def _plain_columns(self, block: str, width: int) -> list[list[str]] | None:
        if "\r" in block:
            block = block.replace("\r\n", "\n").replace("\r", "\n")
        # One split for the whole block. Each line's end becomes a cell, to check the widths by.
        cells = block.replace("\n", f"{self.delimiter}\n{self.delimiter}").split(self.delimiter)
        step, count = width + 1, block.count("\n")
        if cells.pop() or len(cells) != step * count:
            return None
        *columns, ends = (cells[n::step] for n in range(step))
        return columns if ends.count("\n") == count else None

    def _line_by_line(self) -> Iterator[Batch]:
        """One batch. It ends at a bad row, so that problems come in order."""
        numbers: list[int] = []
        rows: list[list[Any]] = []
        waiting, misfit = self._lines.waiting, None
        for _ in range(len(waiting)):
            if not waiting or misfit:
                break
            number, line = waiting.popleft()
            if (cells := self._cells(number, line)) is None:
                continue
            if len(cells) == self._width or self._trim(cells):
                numbers.append(number)
                rows.append(cells)
            else:
                misfit = cells, self._text.at(number), self._misfit(cells)
        if rows:
            yield numbers, list(zip(*rows, strict=True))
        if misfit:
            refuse(self._reading, *misfit)

    def _trim(self, cells: list[Any]) -> bool:
        """Take off a row's trailing separators, and tell whether it then fits the header."""
        width = len(self.header or ())
        if len(cells) not in self._widths or "".join(filter(None, cells[width:])).strip():
            return False
        # All rows must end as the first does, or a stray separator could shift cells.
        self._widths = {len(cells)}
        self._width = width if len(cells) == width else None
        del cells[width:]
        return True

    def _cells(self, number: int, line: str) -> list[Any] | None:
        if not line.strip(self._blank):
            self._reading.skip("blank")
            return None
        if self._is_plain(line):
            return line.rstrip("\r\n").split(self.delimiter)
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

    def _judge(self) -> None:
        """Settle the delimiter, and the space after it, by the first line that holds anything."""
        if (first := next(filter(self._is_content, self._lines), None)) is None:
            self.delimiter = self.delimiter or ","
            return
        number, line = first
        ahead = [first]
        while (
            line.count('"') % 2
            and len(ahead) < 100
            and (following := next(iter(self._lines), None))
        ):
            ahead.append(following)  # a quoted name may span lines
            line += following[1]
        self._lines.put_back(ahead)
        outside = re.sub(rf'(?:^|(?<=[{DELIMITERS} ]))"(?:[^"]+|"")*+"?', "_", line)
        outside = re.split("[\r\n]", outside)[0]
        if self.delimiter is None:
            self.delimiter = self._most_used(outside, number)
        gaps = outside.rstrip().rstrip(self.delimiter).split(self.delimiter)[1:]
        if self._layout.header is True and gaps:
            self.spaced = all(gap.startswith(" ") for gap in gaps)

    def _is_content(self, numbered: tuple[int, str]) -> bool:
        if not numbered[1].strip(f"{self.delimiter or DELIMITERS}{_SPACES}"):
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
                f"the columns may be separated by {first!r} or by {second!r}; "
                "if this line is a title, pass skip_rows=, or else delimiter=",
            )
        return first

    def splitter(self) -> Splitter:
        """The parser for lines that hold a quote. A dialect may override it."""
        return CsvSplitter(
            self._more, self.delimiter or ",", self._layout.max_field, spaced=self.spaced
        )

    def _read_header(self) -> None:
        for number, line in self._lines:
            if (cells := self._cells(number, line)) is None:
                continue
            if "\0" in line and '"' not in line:
                problem = "the header holds NUL characters; for UTF-16, pass encoding='utf-16-le'"
                raise DataError(self._text.at(number), problem)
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
