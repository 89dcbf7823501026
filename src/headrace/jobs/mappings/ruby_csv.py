"""CSV as Ruby reads and writes it, where that differs from `read_csv` and `write_csv`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from headrace.extend import Reading
from headrace.io.formats.csv.joining import Joiner
from headrace.io.formats.csv.records import Records
from headrace.io.formats.csv.splitting import BadSyntax, Splitter
from headrace.io.formats.layout import Layout
from headrace.io.records.render import as_text
from headrace.io.text import Text


class _QuotedEmpty(str):
    __slots__ = ()


#: The cell `""`, which Ruby reads as text, whereas a cell with nothing in it is nil.
QUOTED_EMPTY: str = _QuotedEmpty()


@dataclass(frozen=True)
class RubyLayout(Layout):
    strip: str = ""
    skip_lines: str | None = None
    is_liberal: bool = False  # a stray quote is text


class RubyRecords(Records):
    quoted_empty = QUOTED_EMPTY
    can_vouch = False  # A job must say `headers: true` of any file that has a header.
    _layout: RubyLayout

    def __init__(self, text: Text, layout: RubyLayout, reading: Reading) -> None:
        self.may_be_spaced = not layout.strip
        self.may_be_cut_whole = not (layout.strip or layout.skip_lines)
        super().__init__(text, layout, reading)

    def _splitter(self, more: Iterator[str]) -> Callable[[str], list[str]]:
        return _RubySplitter(more, self._layout, self.delimiter, self.is_spaced)

    def _is_skipped(self, line: str, blank: str) -> bool:
        if super()._is_skipped(line, blank):
            return True
        if is_marked := bool(self._layout.skip_lines and self._layout.skip_lines in line):
            self._reading.skip("skip_lines")
        return is_marked

    def _ways_out(self, error: BadSyntax, as_text: str) -> str:
        if error.kind == "unclosed":
            return as_text
        spaces = ", or opts.strip if only spaces come before it" * (error.kind == "inside cell")
        return f"set opts.liberal_parsing to keep it as text{spaces}; or, {as_text}"


class _RubySplitter(Splitter):
    quoted_empty = QUOTED_EMPTY

    def __init__(
        self, more: Iterator[str], layout: RubyLayout, delimiter: str, spaced: bool
    ) -> None:
        self.strip, self.is_liberal = layout.strip, layout.is_liberal
        super().__init__(more, layout, delimiter, spaced)

    def _finished(self, bare_cell: str) -> str:
        if self._layout.quote and self._layout.quote in bare_cell and not self.is_liberal:
            raise BadSyntax("inside cell")
        return super()._finished(bare_cell)


@dataclass(frozen=True)
class RubyJoiner(Joiner):
    """An empty `quote` stands for none."""

    always_quoted: bool | Collection[int] = False  # or the positions of the columns that are
    for_none: object = None

    def _by_column(self, columns: Sequence[Collection[Any]]) -> list[str] | None:
        is_usual = self.quote and not self.always_quoted and self.for_none is None
        return super()._by_column(columns) if is_usual else None

    def line(self, cells: Sequence[Any], to_quote: Collection[int] = ()) -> str:
        if self.for_none is not None:
            cells = [self.for_none if cell is None else cell for cell in cells]
        if self.quote:
            always = range(len(cells)) if self.always_quoted is True else self.always_quoted or ()
            return super().line(cells, [*to_quote, *always])
        if any(map(self._special, texts := list(map(as_text, cells)))):
            raise ValueError("a cell holds a separator or a line end, and needs a quote_char")
        return self.delimiter.join(texts)
