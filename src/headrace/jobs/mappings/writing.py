"""The destinations of mapping jobs."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

from headrace import Load
from headrace.io import DataError, Written, write_lines
from headrace.io.errors import excerpt
from headrace.io.locations import locate
from headrace.io.output import TextOutput, rendered
from headrace.io.records.render import as_json, as_text
from headrace.jobs.mappings.options import CsvOptions, JsonOptions, TextOptions

_BATCH = 256


def write(location: str, options: TextOptions) -> Load[Iterable[Any], Written]:
    output = TextOutput(locate(location), options.encoding)
    if isinstance(options, CsvOptions):
        return output.sink(partial(_write_csv, output, options), "write_csv")
    if isinstance(options, JsonOptions):
        return output.sink(partial(_write_json, output, options), "write_jsonl")
    return write_lines(location, encoding=options.encoding)


def _write_json(output: TextOutput, options: JsonOptions, rows: Iterable[Any]) -> Written:
    encode = partial(as_json, allow_nan=options.allow_nan)
    return output.write(rendered(rows, encode, output.location))


def _write_csv(output: TextOutput, options: CsvOptions, rows: Iterable[Any]) -> Written:
    rows = iter(rows)
    first = list(islice(rows, 1))
    try:
        table = _Table(options, first[0] if first else [])
        header = [table.line(table.labels)] if options.write_headers and table.labels else []
    except ValueError as error:
        raise DataError(str(output.location), str(error)) from None
    lines = chain.from_iterable(table.batches(chain(first, rows), str(output.location)))
    end = "\n" if options.row_sep == "auto" else options.row_sep
    return output.write(chain(header, lines), end=end, header_lines=len(header))


class _Table:
    """The columns of one output, settled by `headers` and the first row, and their quoting."""

    def __init__(self, options: CsvOptions, first: object) -> None:
        self.options = options
        self.separator = options.col_sep or ","
        self.marks = f"\r\n{self.separator}{options.quote_char or ''}"  # that call for quotes
        self.special = re.compile(f"[{re.escape(self.marks)}]")
        keys = list(first) if isinstance(first, dict) else []
        self.labels = options.headers if isinstance(options.headers, list) else keys
        self.keys = self.labels if set(keys) <= set(self.labels) else keys
        if len(self.keys) != len(self.labels):
            unplaced = [key for key in keys if key not in self.labels]
            raise ValueError(
                f"opts.headers lacks {excerpt(unplaced)}, and its {len(self.labels)} names "
                f"cannot label the row's {len(keys)} columns in order"
            )
        forced = options.force_quotes if isinstance(options.force_quotes, list) else []
        unknown = [name for name in forced if isinstance(name, str) and name not in self.labels]
        if unknown and first:
            raise ValueError(f"opts.force_quotes names {excerpt(unknown)}, which are not columns")
        self.forced = {*forced, *(i for i, label in enumerate(self.labels) if label in forced)}

    def batches(self, rows: Iterator[Any], place: str) -> Iterator[list[str]]:
        """The rows as lines, a few at a time."""
        done = 0
        while batch := list(islice(rows, _BATCH)):
            lines = self.by_column(batch)
            for row in batch[len(lines) :]:
                try:
                    lines.append(self.line(self.cells(row)))
                except ValueError as error:
                    raise DataError(f"{place}, row {done + len(lines) + 1}", str(error)) from None
            done += len(batch)
            yield lines

    def by_column(self, rows: list[Any]) -> list[str]:
        """The lines, made a column at a time, which is quicker; none if any row is unusual."""
        usual = set(map(type, rows)) == {dict} and set(map(len, rows)) == {len(self.keys)}
        if not usual or self.options.force_quotes:
            return []
        try:
            columns = [self.texts([row[key] for row in rows]) for key in self.keys]
        except (KeyError, ValueError):
            return []
        lines = list(map(self.separator.join, zip(*columns, strict=True)))
        has_text = any(all(map(str.strip, column)) for column in columns)
        return lines if has_text or not any(map(self.is_blank, lines)) else []

    def texts(self, cells: list[Any]) -> list[str]:
        """`text` of each cell, without calling it for those that stand as they are."""
        try:
            texts, joined = cells, "".join(cells)
        except TypeError:
            if not set(map(type, cells)) <= {int, float}:
                return list(map(self.text, cells))
            texts = list(map(repr, cells))
            joined = "".join(texts)
        marks = [mark for mark in self.marks if mark in joined]
        if len(marks) > 1:
            return list(map(self.text, cells))
        if not marks and all(texts):
            return texts
        mark = marks[0] if marks else "\n"
        return [text if text and mark not in text else self.text(text) for text in texts]

    def is_blank(self, line: str) -> bool:
        """Whether a reader would skip it."""
        return not line.replace(self.separator, "").strip()

    def cells(self, row: object) -> list[Any]:
        if isinstance(row, dict):
            if unplaced := [key for key in row if key not in self.keys]:
                raise ValueError(
                    f"there is no column for {excerpt(unplaced)}; list every column in opts.headers"
                )
            return [row.get(key) for key in self.keys]
        if not isinstance(row, list | tuple):
            raise ValueError(f"{excerpt(row)} is not a row; write it as type json or io")
        if self.labels and len(row) != len(self.labels):
            raise ValueError(f"the row has {len(row)} cells, for {len(self.labels)} columns")
        return list(row)

    def line(self, cells: list[Any]) -> str:
        if not cells:
            raise ValueError("the row has no columns left, and would be a blank line")
        line = self.separator.join(
            self.text(cell, self.options.force_quotes is True or index in self.forced)
            for index, cell in enumerate(cells)
        )
        if self.is_blank(line):
            return self.separator.join(self.text(cell, forced=True) for cell in cells)
        return line

    def text(self, cell: object, forced: bool = False) -> str:
        options, quote = self.options, self.options.quote_char
        value = options.write_nil_value if cell is None else cell
        text = as_text(value)
        needs_quotes = self.special.search(text)
        if quote and (forced or needs_quotes or (value == "" and options.quote_empty)):
            return quote + text.replace(quote, quote * 2) + quote
        if needs_quotes:
            raise ValueError("a cell holds a separator or a line end, and needs a quote_char")
        return text
