"""The destinations of mapping jobs."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

from headrace import Load
from headrace.extend import generate, sink
from headrace.io import DataError, Written, write_lines
from headrace.io.errors import excerpt
from headrace.io.formats.table import DELIMITERS
from headrace.io.locations import locate
from headrace.io.output import TextOutput, rendered
from headrace.io.records.render import as_json, as_text
from headrace.jobs.mappings.options import CsvOptions, JsonOptions, TextOptions


def write(location: str, options: TextOptions) -> Load[Iterable[Any], Written]:
    output = TextOutput(locate(location), options.encoding)
    place = str(output.location)
    if isinstance(options, CsvOptions):
        return sink(partial(_write_csv, output, options), name="write_csv", place=place)
    if isinstance(options, JsonOptions):
        return sink(partial(_write_json, output, options), name="write_jsonl", place=place)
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
    lines = table.lines(chain(first, rows), str(output.location))
    end = "\n" if options.row_sep == "auto" else options.row_sep
    return output.write(chain(header, lines), end=end, header_lines=len(header))


class _Table:
    """The columns of one output, settled by `headers` and the first row, and their quoting."""

    def __init__(self, options: CsvOptions, first: object) -> None:
        self.options = options
        self.separator = options.col_sep or ","
        self.special = re.compile(f"[\r\n{re.escape(self.separator + (options.quote_char or ''))}]")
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

    def lines(self, rows: Iterator[Any], place: str) -> Iterator[str]:
        """Usual rows go through a loop with a statement for each column, and others `exact`."""

        def exact(number: int, row: object) -> str:
            try:
                return self.line(self.cells(row))
            except ValueError as error:
                raise DataError(f"{place}, row {number}", str(error)) from None

        usual = self.separator in set(DELIMITERS) and self.options.quote_char == '"'
        if not (usual and self.keys) or self.options.force_quotes:
            return (exact(*numbered) for numbered in enumerate(rows, 1))
        columns = range(len(self.keys))
        source = _LOOP.format(
            width=len(columns),
            cells="".join(_CELL.format(n=n) for n in columns),
            line="{separator}".join(f"{{cell{n}}}" for n in columns),
        )
        names = {f"key{n}": key for n, key in enumerate(self.keys)}
        helpers = {"exact": exact, "text": self.text, "separator": self.separator}
        lines: Iterator[str] = generate("write_csv", source, names | helpers)(rows)
        return lines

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
        if line.replace(self.separator, "").strip():
            return line
        # A reader would skip a line of nothing but separators.
        return self.separator.join(self.text(cell, forced=True) for cell in cells)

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


_CELL = r"""
            if type(cell{n} := row[key{n}]) is str:
                if (not cell{n} or separator in cell{n} or '"' in cell{n}
                        or "\n" in cell{n} or "\r" in cell{n}):
                    cell{n} = text(cell{n})
            elif type(cell{n}) is float or type(cell{n}) is int:
                cell{n} = f"{{cell{n}!r}}"
            else:
                cell{n} = text(cell{n})"""
_LOOP = """\
def lines(rows):
    for number, row in enumerate(rows, 1):
        try:{cells}
            line = f"{line}"
            usual = len(row) == {width} and (cell0.strip() or line.replace(separator, "").strip())
        except (LookupError, TypeError, ValueError):
            usual = False
        yield line if usual else exact(number, row)
"""
