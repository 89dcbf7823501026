"""Lists of cells as lines of delimited text, quoted so that they read back as they are."""

from __future__ import annotations

import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from headrace.io.errors import DataError
from headrace.io.formats.header import kind_of
from headrace.io.formats.layout import DELIMITERS
from headrace.io.formats.splitting import could_be_rows
from headrace.io.records.render import as_text


@dataclass(frozen=True)
class Joiner:
    delimiter: str = ","
    quote: str | None = '"'
    always_quoted: bool | Collection[int] = False  # or the positions of the columns that are
    quotes_empty: bool = False  # to tell empty text from None
    for_none: object = None

    def header(self, names: Sequence[Any]) -> str:
        """The names, quoted wherever a reader that judges the layout by them could be misled."""
        awkward = re.compile(rf"^[\s\ufeff<]|\s$|^$|^sep=|[\0{DELIMITERS}]").search
        texts = list(map(as_text, names))
        # A bare number or date may be taken for a sign that the line is no header.
        quoted = [n for n, text in enumerate(texts) if awkward(text) or kind_of(text) != "text"]
        return self._carefully(texts, quoted)

    def lines(self, rows: Iterable[Sequence[Any]], place: object) -> Iterator[str]:
        """Each row as a line without its end. Cells are quoted only where they must be."""
        delimiter, quote, join = self.delimiter, self.quote or "\n", self.delimiter.join
        blank, quotes_empty = f"{delimiter} \t\xa0", self.quotes_empty
        is_usual = len(delimiter) == 1 and not self.always_quoted and self.for_none is None
        all_text = True
        for number, cells in enumerate(rows, 1):
            try:
                if all_text:
                    try:
                        line = join(cells)
                    except TypeError:
                        all_text = False  # and later rows are likely to be the same
                if not all_text:
                    line = join([cell if type(cell) is str else as_text(cell) for cell in cells])
                if not (
                    is_usual
                    and line.count(delimiter) == len(cells) - 1 > 0
                    and line.strip(blank)
                    and not (quote in line or "\n" in line or "\r" in line)
                    and not (quotes_empty and "" in cells)
                ):
                    line = self._carefully(cells)
            except ValueError as error:
                raise DataError(f"{place}, row {number}", str(error)) from None
            yield line

    def _carefully(self, cells: Sequence[Any], awkward: Collection[int] = ()) -> str:
        if not cells:
            raise ValueError("the row has no columns left, and would be a blank line")
        if self.for_none is not None:
            cells = [self.for_none if cell is None else cell for cell in cells]
        texts = [cell if type(cell) is str else as_text(cell) for cell in cells]
        if self.quote is None:
            if any(map(self._special, texts)):
                raise ValueError("a cell holds a separator or a line end, and needs a quote_char")
            return self.delimiter.join(texts)
        always, quote = self.always_quoted, self.quote
        # In a file of one column, any separator would make a reader doubt the header.
        special = self._special if len(texts) > 1 else self._special_alone
        written = [
            f"{quote}{t.replace(quote, quote * 2)}{quote}" if special(t) else t for t in texts
        ]
        wanted = {*awkward, *(() if isinstance(always, bool) else always)}
        if self.quotes_empty and "" in cells:
            wanted.update(n for n, cell in enumerate(cells) if cell == "")
        line = self.delimiter.join(written)
        if (
            always is True
            or not line.strip(f"{self.delimiter} \t\xa0")
            or self._reads_as_rows(line, len(texts))
        ):
            wanted.update(range(len(texts)))
        if not wanted:
            return line
        return self.delimiter.join(
            f"{quote}{text}{quote}" if n in wanted and text is texts[n] else text
            for n, text in enumerate(written)
        )

    def _reads_as_rows(self, line: str, width: int) -> bool:
        if "\n" not in line and "\r" not in line:
            return False
        return could_be_rows(list(io.StringIO(line + "\n", newline="")), self.delimiter, width)

    @cached_property
    def _special(self) -> Any:
        return re.compile(f"[\r\n{re.escape(self.delimiter + (self.quote or ''))}]").search

    @cached_property
    def _special_alone(self) -> Any:
        return re.compile(
            f"[\r\n{re.escape(DELIMITERS + self.delimiter + (self.quote or ''))}]"
        ).search
