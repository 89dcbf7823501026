"""Lists of cells as lines of delimited text, quoted so that they read back as they are."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from headrace.io.formats.csv.cutting import may_have_blank_rows
from headrace.io.formats.csv.lookalikes import LIKE_JSON
from headrace.io.formats.csv.splitting import could_be_rows
from headrace.io.formats.header import kind_of
from headrace.io.formats.layout import DELIMITERS
from headrace.io.records.columns import UnparsedColumn
from headrace.io.records.render import as_text, as_texts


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
        line = self._carefully(texts, quoted)
        return self._carefully(texts, [0, *quoted]) if LIKE_JSON.match(line) else line

    def liner(self) -> Callable[[Sequence[Any]], str]:
        """The function that gives a row as a line without its end. It quotes only where it must."""
        delimiter, quote, join = self.delimiter, self.quote or "\n", self.delimiter.join
        blank, quotes_empty, carefully = f"{delimiter} \t\xa0", self.quotes_empty, self._carefully

        def line(cells: Sequence[Any]) -> str:
            text = join([cell if type(cell) is str else as_text(cell) for cell in cells])
            if (
                text.count(delimiter) == len(cells) - 1 > 0
                and text.strip(blank)
                and not (quote in text or "\n" in text or "\r" in text)
                and not (quotes_empty and "" in cells)
            ):
                return text
            return carefully(cells)

        return line if self._is_usual else carefully

    def lines(self, columns: Sequence[Collection[Any]] | None) -> list[str] | None:
        """The same for all the rows of a block; None if one of them needs a closer look."""
        if not (columns and len(columns) > 1 and self._is_usual and self.quote):
            return None
        try:
            texts, breaks = zip(*(self._column(each, self.quote) for each in columns), strict=True)
        except ValueError:
            return None
        if may_have_blank_rows(texts):
            return None
        lines = list(map(self.delimiter.join, zip(*texts, strict=True)))
        if any(breaks):
            for n, cells in enumerate(zip(*columns, strict=True)):
                if "\n" in lines[n] or "\r" in lines[n]:
                    lines[n] = self._carefully(cells)
        return lines

    def _column(self, column: Collection[Any], quote: str) -> tuple[Sequence[str], bool]:
        """Its cells as they are written, and whether any holds a line end."""
        texts = column.texts if isinstance(column, UnparsedColumn) else as_texts(column)
        text, delimiter = "".join(texts), self.delimiter
        if quote in text:
            texts = [
                f"{quote}{t.replace(quote, quote * 2)}{quote}"
                if delimiter in t or quote in t
                else t
                for t in texts
            ]
        elif delimiter in text:
            texts = [f"{quote}{t}{quote}" if delimiter in t else t for t in texts]
        if self.quotes_empty and not isinstance(column, UnparsedColumn) and not all(texts):
            texts = [t or quote * 2 * (cell == "") for t, cell in zip(texts, column, strict=True)]
        return texts, "\n" in text or "\r" in text

    @property
    def _is_usual(self) -> bool:
        return len(self.delimiter) == 1 and not self.always_quoted and self.for_none is None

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
            or not (wanted or line.strip(f"{self.delimiter} \t\xa0"))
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
