"""Cut a record into cells, where quotes make that more than a `split` and let it span lines."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache, partial
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Literal

from headrace.io.formats.header import kind_of
from headrace.io.formats.layout import Layout


class BadSyntax(Exception):
    def __init__(self, kind: Literal["unclosed", "after quote", "inside cell", "too long"]) -> None:
        self.kind = kind


class Splitter:
    """Reads any layout. Given a record's first line, it takes the others from `more`."""

    quoted_empty = ""  # what `""` reads as
    strip = ""  # the characters to drop around a cell
    is_liberal = False  # whether text after a closing quote is kept, rather than refused

    def __init__(self, more: Iterator[str], layout: Layout, delimiter: str, spaced: bool) -> None:
        self._more, self._layout, self._delimiter = more, layout, delimiter
        quote, escape = (re.escape(mark or "") for mark in (layout.quote, layout.escape))
        ends = f"{re.escape(delimiter)}|[\r\n]"
        pair = f"{escape}(?:\r\n|.)|" if escape else ""
        leading = re.escape(" " if spaced else self.strip)
        self._leading = re.compile(f"(?:(?!{ends})[{leading}])*" if leading else "")
        first = re.escape(delimiter[0])
        self._bare = re.compile(f"(?s:[^\r\n{first}{escape}]++|{pair}(?!{ends}).)*+")
        inside = f"(?s:[^{quote}{escape}]++|{pair}{quote * 2}|[^{quote}])*+"
        self._quoted = re.compile(inside if quote else "")
        # Before any other character an escape is text, as in `\N` or a Windows path.
        escaped = f"{escape}([{quote}{escape}{first}\r\n])" if escape else "(?!)()"
        self._unescape = partial(re.compile(escaped).sub, r"\1")
        self._unquote = partial(re.compile(f"{escaped}|{quote}({quote})").sub, r"\1\2")

    def __call__(self, line: str) -> list[str]:
        quote, cells, at = self._layout.quote, [], 0
        while True:
            at = _end(self._leading, line, at)
            if quote is not None and line.startswith(quote, at):
                cell, line, at = self._quoted_cell(line, at + 1, quote)
            else:
                cell, line, at = self._bare_cell(line, at)
                cell = self._finished(cell)
            self._check_length(len(cell))
            cells.append(cell)
            if not line.startswith(self._delimiter, at):
                return cells
            at += len(self._delimiter)

    def _finished(self, bare_cell: str) -> str:
        return self._unescape(bare_cell) if self._layout.escape else bare_cell

    def _bare_cell(self, line: str, start: int) -> tuple[str, str, int]:
        parts = [line[start : (end := _end(self._bare, line, start))]]
        # Only an escaped line end is taken as a part of the cell.
        while end == len(line) and parts[-1].endswith(("\r", "\n")):
            line = next(self._more, "")
            parts.append(line[: (end := _end(self._bare, line, 0))])
        return "".join(parts).rstrip(self.strip), line, end

    def _quoted_cell(self, line: str, start: int, quote: str) -> tuple[str, str, int]:
        parts, length = [], 0
        while (end := _end(self._quoted, line, start)) == len(line):
            parts.append(line[start:])
            # Each character may be written as two.
            self._check_length((length := length + len(parts[-1])) // 2)
            if not (line := next(self._more, "")):
                raise BadSyntax("unclosed")
            start = 0
        text = "".join([*parts, line[start:end]])
        after, line, end = self._bare_cell(line, end + 1)
        if after:
            if not self.is_liberal:
                raise BadSyntax("after quote")
            return f"{quote}{text}{quote}{after}", line, end
        text = self._unquote(text) if self._layout.escape else text.replace(quote * 2, quote)
        return text or self.quoted_empty, line, end

    def _check_length(self, length: int) -> None:
        if length > self._layout.max_field:
            raise BadSyntax("too long")


def _end(pattern: re.Pattern[str], line: str, start: int) -> int:
    match = pattern.match(line, start)
    assert match is not None  # Each of ours matches the empty text.
    return match.end()


class QuickSplitter:
    """A quicker `Splitter` that uses the `csv` module, for layouts with no escape."""

    def __init__(self, more: Iterator[str], layout: Layout, delimiter: str, spaced: bool) -> None:
        self._csv = csv = _csv_with_limit(layout.max_field)
        first: list[str] = []
        self._first = first
        self._reader = csv.reader(
            iter(lambda: first.pop() if first else next(more, None), None),
            delimiter=delimiter,
            quotechar=layout.quote,
            quoting=csv.QUOTE_NONE if layout.quote is None else csv.QUOTE_MINIMAL,
            skipinitialspace=spaced,
            strict=True,
        )

    def __call__(self, line: str) -> list[str]:
        self._first.append(line)
        try:
            return next(self._reader)  # type: ignore[no-any-return]
        except self._csv.Error as error:
            if "field limit" in str(error):
                raise BadSyntax("too long") from None
            raise BadSyntax("unclosed" if "end of data" in str(error) else "after quote") from None


def could_be_rows(lines: Sequence[str], delimiter: str, width: int) -> bool:
    """Whether lines that one quote joins may as well be whole rows, and that quote mere text."""
    if width < 2 or len(lines) < 2 or any(line.count(delimiter) != width - 1 for line in lines):
        return False
    text = "".join(lines)
    # A second quoted cell, or a doubled quote, shows that the writer did mean to quote.
    if '""' in text or len(re.findall(rf'(?:^|{re.escape(delimiter)})"(?![\r\n]*$)', text)) > 1:
        return False
    # Commas and semicolons are common in prose, so there the lines must also begin alike.
    kinds = {kind_of(line.partition(delimiter)[0]) for line in lines}
    return delimiter in "\t|" or kinds in ({"number"}, {"date"})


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
