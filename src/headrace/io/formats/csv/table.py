"""Delimited text as a header and rows that fit it, read the way people save it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

from headrace.extend import Reading
from headrace.io.errors import DataError, excerpt, refuse
from headrace.io.formats import header as headers
from headrace.io.formats.csv.records import BadLine, Records
from headrace.io.formats.layout import DELIMITERS, Layout, outside_quotes
from headrace.io.records.build import Batch
from headrace.io.records.origin import Misfit
from headrace.io.text import Text

_BATCH_LENGTH = 2**20


class Table:
    """One open file. Iterating gives each row's line number and its cells, one per column.

    `header` is None if the file is empty, or if its layout has none; rows then have any length.
    A name in it may be empty or stand twice: whoever needs such a column must refuse it.
    """

    #: Whether the reader has no use for values in the unnamed columns at the end of the header.
    ignores_unnamed = False

    def __init__(
        self, text: Text, layout: Layout, reading: Reading, dialect: type[Records] = Records
    ) -> None:
        self._text, self._layout, self._reading = text, layout, reading
        self._records = dialect(text, layout, reading)
        self._missing = frozenset(layout.missing or ())
        self.header_line = 0
        self.header: list[str] | None = None
        self._header_cells = 0  # with those after its last name
        self._first_cells: int | None = None  # of the first row
        if layout.has_header_line:
            self._read_header()
        elif layout.names is not None:
            self._set_header(list(layout.names))

    def number_columns(self) -> None:
        """Name the columns of a file that has no header by their places in its first row."""
        for number, _, cells in self._records:
            if isinstance(cells, BadLine):
                raise DataError(self._text.at(number), cells.problem)
            self._set_header(headers.made_unique([""] * len(cells)))
            self._records.put_back_latest()
            return

    def __iter__(self) -> Iterator[tuple[int, Sequence[Any]]]:
        if self.header is None:
            return self._of_any_length()
        return chain.from_iterable(
            zip(numbers, zip(*columns, strict=True), strict=True)
            for numbers, columns in self.batches()
        )

    def batches(self) -> Iterator[Batch]:
        """The rows under the header, a block at a time."""
        for numbers, columns in self._batches():
            yield numbers, list(map(self._emptied, columns)) if self._missing else columns

    def check_names(self, needs: Callable[[str], bool] = lambda name: True) -> None:
        """Refuse a name that the reader `needs`, and that does not stand for just one column."""
        if twice := [name for name in headers.repeated(self.header or ()) if needs(name)]:
            problems = (
                f"more than one column {f'named {excerpt(name)}' if name else 'with no name'}"
                for name in twice[:20]
            )
            raise DataError(
                self._text.at(self.header_line),
                f"the header has {', and '.join(problems)}; {self._if_unnamed()}",
            )

    def if_a_title(self, is_header: Callable[[Sequence[str]], bool]) -> str:
        """Advice for a header that fits nothing, as exact as the lines below it allow."""
        found = next((n for n, _, cells in self._records.peek() if is_header(cells)), None)
        if found is not None:
            skip = self._text.advice("skip_rows", found - 1)
            return f"the header seems to be on line {found}: {skip}"
        return (
            f"if this line is a title, {self._text.advice('skip_rows')}, and if the file has no "
            f"header, {self._text.advice('header', False)}"
        )

    def _batches(self) -> Iterator[Batch]:
        records, lines = self._records, self._records.lines
        # Some work is done once for each column of a block, so a wide one needs its share of rows.
        width = records.width or 0
        length = min(width * 128, _BATCH_LENGTH) if width > 128 else 1
        while lines.waiting or (block := lines.take(length)):
            if lines.waiting:
                yield from self._line_by_line()
            elif self._first_cells == records.width and (columns := records.columns(block)):
                yield lines.numbers(len(columns[0])), columns
            elif not lines.divide(block):
                lines.begin(block)

    def _line_by_line(self) -> Iterator[Batch]:
        """One batch. It ends at a bad row, so that problems come in order."""
        numbers: list[int] = []
        rows: list[list[Any]] = []
        records, waiting, length = self._records, self._records.lines.waiting, 0
        misfit: tuple[object, str, str] | None = None
        while waiting and not misfit and length < _BATCH_LENGTH:
            number, line = waiting.popleft()
            if (cells := records.cells(number, line)) is None:
                continue
            length += sum(map(len, records.spanned))
            if records.is_undivided:
                self._check_undivided(number, line)
            if isinstance(cells, BadLine):
                misfit = cells.text, self._text.at(number), cells.problem
            elif len(cells) != records.width and (problem := self._fit(cells, number)):
                misfit = Misfit(cells, self.header or ()), self._text.at(number), problem
            else:
                self._first_cells = self._first_cells or len(cells)
                numbers.append(number)
                rows.append(cells)
        if rows:
            yield numbers, list(zip(*rows, strict=True))
        if misfit:
            refuse(self._reading, *misfit)

    def _of_any_length(self) -> Iterator[tuple[int, Sequence[Any]]]:
        for number, _, cells in self._records:
            if isinstance(cells, BadLine):
                refuse(self._reading, cells.text, self._text.at(number), cells.problem)
            else:
                self._records.width = self._records.width or len(cells)
                yield number, self._emptied(cells) if self._missing else cells

    def _emptied(self, cells: Sequence[str]) -> list[str]:
        missing = self._missing
        return ["" if cell.strip() in missing else cell for cell in cells]

    def _fit(self, cells: list[str], number: int) -> str | None:
        """Bring a row to the header's width, or say why that would lose or invent a value."""
        width, count = len(self.header or ()), len(cells)
        advice, delimiter = self._text.advice, self._records.delimiter
        problem = (
            f"the row has {_count(count, 'cell')}, but the header has {_count(width, 'column')}"
        )
        needs_quotes = f"{problem}; a cell that holds {delimiter!r}, as in a number, needs quotes"
        is_extra_empty = count > width and not "".join(cells[width:]).strip()
        if count < width and self._layout.pad:
            cells += [""] * (width - count)
        elif is_extra_empty:
            if not self._layout.pad and self._is_one_too_long(cells) and _seems_cut_in_two(cells):
                return f"{needs_quotes}; if the extra cell is merely empty, {advice('pad', True)}"
        elif cause := self._fault_of_the_header(cells, number):
            raise DataError(self._text.at(number), f"{problem}; {cause}")
        elif count < width:
            return f"{problem}; if it only leaves out empty cells, {advice('pad', True)}"
        elif count > self._header_cells:
            return needs_quotes
        elif not self.ignores_unnamed:
            return f"a column that has no name holds a value; {self._if_unnamed()}"
        elif _seems_cut_in_two([*cells[width - 1 : width + 1], ""]):
            return (
                f"{needs_quotes}; if the last cell is a column with no name, {self._if_unnamed()}"
            )
        self._first_cells = self._first_cells or count
        del cells[width:]
        return None

    def _is_one_too_long(self, cells: Sequence[str]) -> bool:
        """Whether it has one more cell than the header and the other rows."""
        usual = self._first_cells or min(
            (len(row) for _, _, row in self._records.peek()), default=0
        )
        return len(cells) == max(usual, self._header_cells) + 1

    def _fault_of_the_header(self, cells: Sequence[str], number: int) -> str | None:
        """Near the top, a row that does not fit may show that the header is not what it seems."""
        advice, width = self._text.advice, len(self.header or ())
        is_first = self._first_cells is None
        if not (is_first or (width == 1 and number < self.header_line + 10)):
            return None
        title = f"if a title comes before line {number}, {advice('skip_rows', number - 1)}"
        others = [
            mark for mark in DELIMITERS if mark in cells[0] and mark != self._records.delimiter
        ]
        below = [len(row) for _, _, row in self._records.peek()]
        if len(cells) == 1 < width and others and set(below) <= {1}:
            separator = f"if {others[0]!r} separates the columns, {advice('delimiter', others[0])}"
            return f"{title}; {separator}" if self.header_line else separator
        if len(cells) <= width or set(below) - {len(cells)}:
            return None
        if not self.header_line:
            return (
                f"if every row is like that, {advice('header')} with a name for each column"
                if below
                else None
            )
        is_lone = width == 1 or len(cells) > self._header_cells + 1
        return title if is_lone and headers.kind_of(cells[0]) in ("text", None) else None

    def _if_unnamed(self) -> str:
        return f"to number such columns, {self._text.advice('unique_names', True)}"

    def _check_undivided(self, number: int, line: str) -> None:
        if not line.startswith('"') and re.search(r"[;\t|]", line):
            advice = self._text.advice
            raise DataError(
                self._text.at(number),
                f"this line has separators, but the header on line {self.header_line} has none; if "
                f"that is a title, {advice('skip_rows', number - 1)}, and if the file has one "
                f"column, {advice('delimiter', self._records.delimiter)}",
            )

    def _read_header(self) -> None:
        for number, line, cells in self._records:
            place, is_quoted = self._text.at(number), (self._layout.quote or "\0") in line
            if isinstance(cells, BadLine):
                raise DataError(place, cells.problem)
            if "\0" in line and '"' not in line:
                advice = self._text.advice(
                    "encoding", "utf-16-be" if line[0] == "\0" else "utf-16-le"
                )
                raise DataError(place, f"the header holds NUL characters; for UTF-16, {advice}")
            names = [str(cell) if is_quoted else cell.strip() for cell in cells]
            self.header_line = number
            if self._layout.header is None:
                self._check_is_header(names, line)
            if self._layout.unique_names:
                names = headers.made_unique(names)
            while len(names) > 1 and not names[-1]:
                names.pop()
            self._set_header(names)
            self._header_cells = len(cells)
            return

    def _check_is_header(self, names: Sequence[str], line: str) -> None:
        values = [name for name in names if headers.kind_of(name) in ("number", "date")]
        below = self._records.peek() if values else []
        if below and self._are_quoted_as_names(names, line, below[0][1]):
            return
        if headers.looks_like_data(names, [cells for _, _, cells in below]):
            advice = self._text.advice
            raise DataError(
                self._text.at(self.header_line),
                "the header seems to be missing, as this line looks like the rows below it; "
                f"{advice('header', False)}, or a list of names; if it is the header, "
                f"{advice('header', True)}",
            )

    def _are_quoted_as_names(self, names: Sequence[str], line: str, next_line: str) -> bool:
        """Whether a number has quotes that it does not need, and that the one below it lacks."""
        delimiter = self._records.delimiter
        marks = (
            outside_quotes(text, self._layout.quote).split(delimiter) for text in (line, next_line)
        )
        return any(
            headers.kind_of(name) != "text"
            and delimiter not in name
            and above == "_" != below
            and below
            for name, above, below in zip(names, *marks, strict=False)
        )

    def _set_header(self, names: list[str]) -> None:
        self.header = names
        self._records.width = self._header_cells = len(names)


def _seems_cut_in_two(cells: Sequence[str]) -> bool:
    """As `Lee, Al`, `$1,200` or `19,90` would be without quotes, before an empty last cell."""
    return bool(
        re.search(r"\S\0 \S|(^|\0)\W{0,2}\d+\0\d{2,3}(\.\d+)?[^\0\w]{0,2}\0", "\0".join(cells))
    )


def _count(number: int, thing: str) -> str:
    return f"{number} {thing}{'' if number == 1 else 's'}"
