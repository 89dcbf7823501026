"""The destinations of mapping jobs."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

from headrace import Load
from headrace.extend import generate, sink
from headrace.io import DataError, Written, write_lines
from headrace.io.errors import excerpt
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
        def exact(number: int, row: object) -> str:
            try:
                return self.line(self.cells(row))
            except ValueError as error:
                raise DataError(f"{place}, row {number}", str(error)) from None

        options = self.options
        if options.force_quotes or options.write_nil_value is not None or self.separator[1:]:
            return (exact(*numbered) for numbered in enumerate(rows, 1))
        return self.quick_lines(exact)(rows)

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
        options, quote = self.options, self.options.quote_char
        if not cells:
            raise ValueError("the row has no columns left, and would be a blank line")
        values = [options.write_nil_value if cell is None else cell for cell in cells]
        texts = [as_text(value) for value in values]
        if quote is None:
            if any(map(self.special.search, texts)):
                raise ValueError("a cell holds a separator or a line end, and needs a quote_char")
            return self.separator.join(texts)
        # A reader would skip a line of nothing but separators.
        quote_all = options.force_quotes is True or not "".join(texts).strip()
        return self.separator.join(
            quote + text.replace(quote, quote * 2) + quote
            if quote_all
            or index in self.forced
            or self.special.search(text)
            or (values[index] == "" and options.quote_empty)
            else text
            for index, text in enumerate(texts)
        )

    def quick_lines(self, exact: Callable[[int, object], str]) -> Callable[..., Iterator[str]]:
        """A loop that formats plain rows in one expression, and hands the rest to `exact`."""
        cells = [f"cell{index}" for index in range(len(self.keys))]
        source = _QUICK.format(
            width=len(cells),
            fetch="; ".join(f"{cell} = row[key_{cell}]" for cell in cells) or "pass",
            line="{separator}".join(_QUICK_CELL.replace("cell", cell) for cell in cells),
        )
        names = {f"key_{cell}": key for cell, key in zip(cells, self.keys, strict=True)}
        quote = self.options.quote_char or "\n"
        settings = {"separator": self.separator, "quote": quote, "blank": self.separator + " "}
        helpers = {"exact": exact, "as_text": as_text, "numbers": {int, float}}
        function: Callable[..., Iterator[str]] = generate(
            "write_csv", source, {**names, **settings, **helpers}
        )
        return function


# Empty text becomes a quote, which sends the whole row the exact way.
_QUICK_CELL = (
    "{cell or quote if cell.__class__ is str "
    "else repr(cell) if cell.__class__ in numbers else as_text(cell)}"
)
_QUICK = """\
def lines(rows):
    for number, row in enumerate(rows, 1):
        if row.__class__ is dict and len(row) == {width}:
            try:
                {fetch}
                line = f"{line}"
            except (KeyError, ValueError):
                pass
            else:
                if line.count(separator) < {width} and line.strip(blank) and not (
                    quote in line or "\\n" in line or "\\r" in line
                ):
                    yield line
                    continue
        yield exact(number, row)
"""
