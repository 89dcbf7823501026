"""Lines into cells, by the rules of Ruby's CSV, several of which the `csv` module lacks."""

from collections import deque
from collections.abc import Iterator

from headrace.extend import Reading
from headrace.io.formats.table import Layout, Splitter, Table
from headrace.io.text import Text
from headrace.jobs.mappings.options import CsvOptions


class _QuotedEmpty(str):
    __slots__ = ()


#: The cell `""`, which Ruby reads as text, whereas a cell with nothing in it is nil.
QUOTED_EMPTY = _QuotedEmpty()


class RubyTable(Table):
    def __init__(self, text: Text, options: CsvOptions, reading: Reading) -> None:
        self._options = options
        # Only a header line can be trusted to show the separator.
        separator = options.col_sep or (None if options.headers is True else ",")
        splitter = None
        # In the usual dialect, `Table` judges the separator and splits unquoted lines by itself.
        usual = options.quote_char == '"' and not (options.strip or options.skip_lines)
        if not usual or len(separator or "") > 1:
            separator = separator or ","
            splitter = _Splitter(options, separator, reading)
        self.is_judged = separator is None
        layout = Layout(separator, options.skip_rows, options.max_field, options.headers, splitter)
        super().__init__(text, layout, reading)

    def splitter(self) -> Splitter:
        return _Splitter(self._options, self.delimiter or ",", self._reading, spaced=self.spaced)


class _Splitter:
    def __init__(
        self, options: CsvOptions, separator: str, reading: Reading, *, spaced: bool = False
    ) -> None:
        self.options = options
        self.separator = separator
        self.reading = reading
        self.trailing = " \t\f\v" if options.strip is True else options.strip or ""
        self.leading = " " if spaced else self.trailing

    def __call__(self, line: str, more: Iterator[str]) -> list[str] | None:
        options = self.options
        if options.skip_lines and options.skip_lines in line:
            self.reading.skip("skip_lines")
            return None
        quote, leading, trailing = options.quote_char, self.leading, self.trailing
        cells = []
        pieces = deque(line.split(self.separator))
        while pieces:
            piece = pieces.popleft().lstrip(leading)
            if quote and piece.startswith(quote):
                cells.append(self._quoted(piece[1:], quote, pieces, more))
            elif quote and quote in piece and not options.liberal_parsing:
                raise ValueError(
                    "a quote stands inside a cell that does not start with one; set "
                    "liberal_parsing to keep it as text, or strip if only spaces come before it"
                )
            else:
                cells.append(piece.rstrip("\r\n").rstrip(trailing))
        if len(line) > options.max_field:
            self._check_length(max(map(len, cells)))
        return cells

    def _quoted(self, piece: str, quote: str, pieces: deque[str], more: Iterator[str]) -> str:
        """The cell that starts with `piece`, taking further pieces and lines until it closes."""
        doubled = quote * 2
        parts = [piece]
        length = len(piece)
        while quote not in piece.replace(doubled, ""):
            if pieces:
                parts.append(self.separator)
                length += len(self.separator)
            elif line := next(more, None):
                pieces.extend(line.split(self.separator))
            else:
                raise ValueError("a quote is opened and never closed; the file may be cut short")
            parts.append(piece := pieces.popleft())
            length += len(piece)
            self._check_length(length - len('"\r\n'))
        text = "".join(parts).rstrip("\r\n").rstrip(self.trailing)
        if quote not in text[:-1].replace(doubled, ""):
            return text[:-1].replace(doubled, quote) or QUOTED_EMPTY
        if self.options.liberal_parsing:
            return quote + text
        raise ValueError("text follows a closing quote; set liberal_parsing to keep it as it is")

    def _check_length(self, length: int) -> None:
        if length > self.options.max_field:
            raise ValueError(
                f"a cell is longer than {self.options.max_field:,} characters; "
                "look for a quote that is never closed, or raise max_field"
            )
