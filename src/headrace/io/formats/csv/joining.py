"""Lists of cells as lines of delimited text, quoted so that they read back as they are."""

from __future__ import annotations

import io
import re
from collections.abc import Collection, Sequence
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
    quote: str = '"'
    quotes_empty: bool = False  # to tell empty text from None

    def header(self, names: Sequence[Any]) -> str:
        """The names, quoted wherever a reader that judges the layout by them could be misled."""
        awkward = re.compile(rf"^[\s\ufeff<]|\s$|^$|^sep=|[\0{DELIMITERS}]").search
        texts = list(map(as_text, names))
        # A bare number or date may be taken for a sign that the line is no header.
        quoted = [n for n, text in enumerate(texts) if awkward(text) or kind_of(text) != "text"]
        line = self.line(texts, quoted)
        return self.line(texts, [0, *quoted]) if LIKE_JSON.match(line) else line

    def lines(self, columns: Sequence[Collection[Any]]) -> list[str]:
        """The rows of a block as lines without their ends. They are quoted only where need be."""
        return self._by_column(columns) or list(map(self.line, zip(*columns, strict=True)))

    def _by_column(self, columns: Sequence[Collection[Any]]) -> list[str] | None:
        """None if a row needs a closer look."""
        if len(columns) == 1 or len(self.delimiter) > 1:
            return None
        texts, breaks = zip(*map(self._column, columns), strict=True)
        if may_have_blank_rows(texts):
            return None
        lines = list(map(self.delimiter.join, zip(*texts, strict=True)))
        if any(breaks):
            for n, cells in enumerate(zip(*columns, strict=True)):
                if "\n" in lines[n] or "\r" in lines[n]:
                    lines[n] = self.line(cells)
        return lines

    def _column(self, column: Collection[Any]) -> tuple[Sequence[str], bool]:
        """Its cells as they are written, and whether any holds a line end."""
        texts = column.texts if isinstance(column, UnparsedColumn) else as_texts(column)
        text, delimiter, quote = "".join(texts), self.delimiter, self.quote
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

    def line(self, cells: Sequence[Any], to_quote: Collection[int] = ()) -> str:
        """One row. The cells at the positions `to_quote` are quoted in any case."""
        texts, quote = [cell if type(cell) is str else as_text(cell) for cell in cells], self.quote
        # In a file of one column, any separator would make a reader doubt the header.
        special = self._special if len(texts) > 1 else self._special_alone
        written = [
            f"{quote}{t.replace(quote, quote * 2)}{quote}" if special(t) else t for t in texts
        ]
        wanted = set(to_quote)
        if self.quotes_empty and "" in cells:
            wanted.update(n for n, cell in enumerate(cells) if cell == "")
        line = self.delimiter.join(written)
        if not (wanted or line.strip(f"{self.delimiter} \t\xa0")) or self._reads_as_rows(
            line, len(texts)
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
        return re.compile(f"[\r\n{re.escape(self.delimiter + self.quote)}]").search

    @cached_property
    def _special_alone(self) -> Any:
        return re.compile(f"[\r\n{re.escape(DELIMITERS + self.delimiter + self.quote)}]").search
