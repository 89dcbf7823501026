"""The records of a delimited text, one at a time or a block of columns at a time."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from headrace.extend import Reading
from headrace.io.errors import DataError
from headrace.io.formats.csv.cutting import cut_into_columns, may_have_blank_rows
from headrace.io.formats.csv.lookalikes import LIKE_JSON, is_surely_a_table, may_be_a_table
from headrace.io.formats.csv.splitting import BadSyntax, QuickSplitter, Splitter, could_be_rows
from headrace.io.formats.layout import (
    DELIMITERS,
    Layout,
    likely_delimiters,
    outside_quotes,
    usual_delimiter,
)
from headrace.io.formats.numbered_lines import NumberedLines
from headrace.io.text import A_PAGE, MARKUP, Text, count_lines

_SPACES = " \t\r\n\xa0"
_PEEK_LINES, _PEEK_LENGTH = 20, 2**20
_SAMPLE_LENGTH = 2**16
_LONGEST_BLOCK = 2**21  # cutting one takes many times its memory


class BadLine(NamedTuple):
    """A line that cannot be cut into cells, though those around it can."""

    text: str
    problem: str


class Records:
    """Settles the delimiter as it is made. `width` is to be set once it is known."""

    width: int | None = None
    # For a dialect to change.
    quoted_empty: str | None = None  # what `""` reads as, if that is not any empty text
    may_be_spaced = may_be_cut_whole = can_vouch = True

    def __init__(self, text: Text, layout: Layout, reading: Reading) -> None:
        self._text, self._layout, self._reading = text, layout, reading
        self.lines = NumberedLines(text.blocks(refuses_pages=False))
        self.delimiter = layout.delimiter or ""
        self.is_spaced = False  # a space follows each delimiter
        self.is_undivided = False  # the header line holds no delimiter to judge by
        self.spanned: list[str] = []  # the latest record: its first line, and pieces of the rest
        if self._ahead(1).lstrip().startswith("<") and MARKUP.match(self._ahead(_SAMPLE_LENGTH)):
            self._refuse_unless_a_table(text.place, A_PAGE)
        for _ in islice(self.lines, layout.skip_rows):
            reading.skip("skip_rows")
        self._judge()
        self._blank = self.delimiter + _SPACES
        self._is_usual = (
            len(self.delimiter) == 1 and self.may_be_cut_whole and not self.is_undivided
        )
        self._plain_length = layout.max_field if self._is_usual and not self.is_spaced else 0
        self._marks = [mark for mark in (layout.quote, layout.escape) if mark is not None]
        self._split = self._splitter(iter(self._next_line, ""))
        self._first = self._length = self._openings = 0

    def _splitter(self, more: Iterator[str]) -> Callable[[str], list[str]]:
        kind = Splitter if self._layout.escape else QuickSplitter
        return kind(more, self._layout, self.delimiter, self.is_spaced)

    def cells(self, number: int, line: str) -> list[str] | BadLine | None:
        """The record that starts with this line; None if the line is skipped."""
        self.spanned, self._first = [line], number
        if self._is_skipped(line, self._blank):
            return None
        if len(line) > _LONGEST_BLOCK:
            self._check_cells(outside_quotes(line, self._layout.quote).count(self.delimiter))
        if self._is_plain(line):
            return line.rstrip("\r\n").split(self.delimiter)
        self._length, self._openings = len(line), 0
        try:
            cells = self._split(line)
        except BadSyntax as error:
            problem = self._explain(error)
            if error.kind in ("after quote", "inside cell") and self._is_one_line():
                return BadLine(line.rstrip("\r\n"), problem)
            raise DataError(self._text.at(number), problem) from None
        if len(self.spanned) > 1 and self._layout.doubts_quotes:
            self._check_joining(number)
        return cells

    def columns(self, block: str) -> Sequence[Sequence[str]] | None:
        """A block's columns, if none of its rows needs a closer look."""
        layout = self._layout
        if not (
            self.width and self._is_usual and len(block) <= min(layout.max_field, _LONGEST_BLOCK)
        ):
            return None
        if layout.escape and layout.escape in block:
            return None
        columns = cut_into_columns(
            block,
            self.width,
            self.delimiter,
            layout.quote,
            spaced=self.is_spaced,
            empty=self.quoted_empty,
        )
        return None if columns is None or may_have_blank_rows(columns) else columns

    def put_back_latest(self) -> None:
        self.lines.put_back(list(enumerate(self._spanned_lines(), self._first)))

    def peek(self) -> list[tuple[int, str, list[str]]]:
        """The next lines, each with its number and its cells, without taking them."""
        taken, length, found = [], 0, []
        split = Splitter(iter(()), self._layout, self.delimiter, spaced=True)
        split.is_liberal = True
        with suppress(BadSyntax):
            for number, line in islice(self.lines, _PEEK_LINES):
                taken.append((number, line))
                if (length := length + len(line)) > _PEEK_LENGTH:
                    break
                if line.strip(self._blank):
                    found.append((number, line, split(line)))
        self.lines.put_back(taken)
        return found

    def _ahead(self, length: int) -> str:
        """The next lines, without taking them: any blank ones, and then `length` characters."""
        taken, seen, blank = [], 0, 0
        for number, line in self.lines:
            taken.append((number, line))
            if seen or not line.isspace():
                seen += len(line)
            if seen >= length or (blank := blank + (not seen)) > _SAMPLE_LENGTH:
                break
        self.lines.put_back(taken)
        return "".join(line for _, line in taken)

    def _refuse_unless_a_table(self, place: str, problem: str) -> None:
        start, delimiter = self._ahead(_SAMPLE_LENGTH), self.delimiter or None
        if is_surely_a_table(start, delimiter):
            return
        if not may_be_a_table(start, delimiter):
            raise DataError(place, problem)
        if not (self.can_vouch and self._layout.header is True):
            can_vouch = self.can_vouch and self._layout.header is None
            advice = f"; if it is a table after all, {self._text.advice('header', True)}"
            raise DataError(place, problem + advice * can_vouch)

    def _is_skipped(self, line: str, blank: str) -> bool:
        if is_blank := not line.strip(blank):
            self._reading.skip("blank")
        return is_blank

    def _is_plain(self, text: str) -> bool:
        """Whether `str.split` will do, which is far quicker than a parser."""
        return len(text) <= self._plain_length and not any(map(text.__contains__, self._marks))

    def _next_line(self) -> str:
        """One more line of the record, or a whole block that lies inside one quoted cell."""
        lines, quote, piece = self.lines, self._layout.quote or "", ""
        if not (lines.waiting or self._layout.escape) and (piece := lines.take()):
            if quote in piece.replace(quote * 2, ""):
                lines.begin(piece)
                piece = ""
            else:
                lines.numbers(count_lines(piece, only_lf=False))
        piece = piece or next(iter(lines), (0, ""))[1]
        self.spanned += [piece] * bool(piece)
        self._length += len(piece)
        if self._length > self._text.max_line:
            raise DataError(
                self._text.at(self._first),
                f"the record that starts here is longer than {self._text.max_line:,} characters; "
                f"if that is expected, {self._text.advice('max_line')}",
            )
        opening = f"{self.delimiter}{quote}"
        self._openings += piece.count(opening) - piece.count(opening + opening[-1])
        self._check_cells(self._openings)
        return piece

    def _check_cells(self, count: int) -> None:
        """Before they are cut apart, which takes many times the memory of their text."""
        if count > 2 * (self.width or 100_000) + 1000:
            raise DataError(
                self._text.at(self._first),
                "the record that starts here has far more cells than there are columns; a line end "
                "may be missing",
            )

    def _spanned_lines(self) -> list[str]:
        return list(io.StringIO("".join(self.spanned), newline=""))

    def _is_one_line(self) -> bool:
        """Whether the bad record surely ends with its first line, so the next can be trusted."""
        first, *others = self.spanned
        opened_last = first.rpartition(f"{self.delimiter}{self._layout.quote}")[2]
        return not others and (self._layout.quote or "") in opened_last

    def _explain(self, error: BadSyntax) -> str:
        advice, layout = self._text.advice, self._layout
        as_text = f"if quotes are ordinary text in this file, {advice('quote', None)}"
        if error.kind == "too long":
            return (
                f"a cell is longer than {layout.max_field:,} characters; look for a quote that is "
                f"never closed, or {advice('max_field')}"
            )
        cause = {
            "unclosed": "a quote is opened and never closed; the file may be cut short",
            "after quote": "text follows a closing quote",
            "inside cell": "a quote stands inside a cell that does not start with one",
        }[error.kind]
        if not layout.escape and any(f"\\{layout.quote}" in line for line in self.spanned):
            return f"{cause}; its quotes seem to be escaped: {advice('escape', chr(92))}"
        return f"{cause}; {self._ways_out(error, as_text)}"

    def _ways_out(self, error: BadSyntax, as_text: str) -> str:
        return as_text

    def _check_joining(self, number: int) -> None:
        count, width = self.lines.next_number - number, self.width or 0
        separators = sum(piece.count(self.delimiter) for piece in self.spanned)
        if separators == count * (width - 1) and could_be_rows(
            self._spanned_lines(), self.delimiter, width
        ):
            advice = self._text.advice
            raise DataError(
                self._text.at(number),
                f"a quote joins {count} lines, each of which is also a whole row. To read {count} "
                f"rows, with the quotes as text, {advice('quote', None)}; to read one row with "
                f"line ends in a cell, {advice('quote', chr(34))}",
            )

    def _judge(self) -> None:
        """Settle the delimiter, and the space after it, by the first line that holds anything."""
        if (first := next(filter(self._is_content, self.lines), None)) is None:
            self.delimiter = self.delimiter or ","
            return
        (number, line), ahead, quote = first, [first], self._layout.quote
        while quote and line.count(quote) % 2 and len(ahead) < 100 and len(line) < _PEEK_LENGTH:
            if (following := next(iter(self.lines), None)) is None:
                break
            ahead.append(following)  # a quoted name may span lines
            line += following[1]
        self.lines.put_back(ahead)
        if self._layout.has_header_line and LIKE_JSON.match(line):
            problem = "this is JSON, not a table"
            self._refuse_unless_a_table(self._text.at(number), problem)
        outside = outside_quotes(line, quote)
        if not self.delimiter:
            if len(likely := likely_delimiters(outside)) > 1:
                advice = self._text.advice
                raise DataError(
                    self._text.at(number),
                    f"the columns may be separated by {likely[0]!r} or by {likely[1]!r}; "
                    f"{advice('delimiter')} or, if this line is a title, {advice('skip_rows')}",
                )
            self.is_undivided = not likely and self._layout.has_header_line
            self.delimiter = likely[0] if likely else usual_delimiter(self._text.place)
        gaps = outside.rstrip().rstrip(self.delimiter).split(self.delimiter)[1:]
        if self._layout.has_header_line and gaps and self.may_be_spaced:
            self.is_spaced = all(gap.startswith(" ") for gap in gaps)

    def _is_content(self, numbered: tuple[int, str]) -> bool:
        if self._is_skipped(numbered[1], f"{self.delimiter or DELIMITERS}{_SPACES}"):
            return False
        if hint := re.fullmatch(r"sep=([^\"\r\n])[\r\n]*", numbered[1]):  # as Excel has it
            self.delimiter = self.delimiter or hint[1]
        return not hint

    def __iter__(self) -> Iterator[tuple[int, str, list[str] | BadLine]]:
        """Each record with the number and the text of its first line."""
        for number, line in self.lines:
            if (cells := self.cells(number, line)) is not None:
                yield number, line, cells
