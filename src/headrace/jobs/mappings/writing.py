"""The destinations of mapping jobs."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

from headrace import Load
from headrace.io import DataError, Written, write_lines
from headrace.io.batching import block_by_block, first_and_all, row_by_row
from headrace.io.errors import excerpt
from headrace.io.formats.json import lines as jsonl
from headrace.io.locations import locate
from headrace.io.output import TextOutput
from headrace.io.records.render import as_json
from headrace.io.replacing import csv_columns, json_columns
from headrace.jobs.mappings.options import CsvOptions, JsonOptions, TextOptions
from headrace.jobs.mappings.ruby_csv import RubyJoiner


def write(location: str, options: TextOptions) -> Load[Iterable[Any], Written]:
    output = TextOutput(locate(location), options.encoding)
    if isinstance(options, CsvOptions):
        return output.sink(partial(_write_csv, output, options), "write_csv")
    if isinstance(options, JsonOptions):
        write_rows = _write_with_nan if options.allow_nan else jsonl.write_rows
        return output.sink(partial(write_rows, output), "write_jsonl")
    return write_lines(location, encoding=options.encoding)


def _write_with_nan(output: TextOutput, rows: Iterable[Any]) -> Written:
    return output.write(
        row_by_row(
            first_and_all(rows, output.location)[1],
            partial(as_json, allow_nan=True),
            output.location,
        ),
        columns=json_columns,
    )


def _write_csv(output: TextOutput, options: CsvOptions, rows: Iterable[Any]) -> Written:
    first, items = first_and_all(rows, output.location)
    try:
        labels, keys = _columns(options, first[0] if first else [])
        joiner = _joiner(options, labels, has_rows=bool(first))
        header = [joiner.header(labels)] if options.write_headers and labels else []
    except ValueError as error:
        raise DataError(str(output.location), str(error)) from None
    take_apart = partial(_take_apart, keys)
    lines = block_by_block(items, take_apart, lambda b: joiner.lines(b.columns), output.location)
    end = "\n" if options.row_sep == "auto" else options.row_sep
    columns = partial(csv_columns, joiner.delimiter) if header else None
    return output.write(chain(header, lines), end=end, header_lines=len(header), columns=columns)


def _columns(options: CsvOptions, first: object) -> tuple[list[str], list[str]]:
    """The header's labels, and the keys that they stand for, from `headers` and the first row."""
    keys = list(first) if isinstance(first, dict) else []
    labels = options.headers if isinstance(options.headers, list) else keys
    if set(keys) <= set(labels):
        return labels, labels
    if len(keys) != len(labels):
        unplaced = [key for key in keys if key not in labels]
        raise ValueError(
            f"opts.headers lacks {excerpt(unplaced)}, and its {len(labels)} names "
            f"cannot label the row's {len(keys)} columns in order"
        )
    return labels, keys


def _joiner(options: CsvOptions, labels: list[str], *, has_rows: bool) -> RubyJoiner:
    forced: bool | set[Any] = options.force_quotes is True
    if isinstance(options.force_quotes, list):
        forced = set(options.force_quotes)
        unknown = [n for n in options.force_quotes if isinstance(n, str) and n not in labels]
        if unknown and has_rows:
            raise ValueError(f"opts.force_quotes names {excerpt(unknown)}, which are not columns")
        forced |= {position for position, label in enumerate(labels) if label in forced}
    separator, quote = options.col_sep or ",", options.quote_char or ""
    return RubyJoiner(separator, quote, options.quote_empty, forced, options.write_nil_value)


def _take_apart(keys: list[str], row: Any) -> tuple[Sequence[Any], Sequence[Any]]:
    if isinstance(row, dict):
        known = set(keys)
        if unplaced := [key for key in row if key not in known]:
            raise ValueError(
                f"there is no column for {excerpt(unplaced)}; list every column in opts.headers"
            )
        row = [row.get(key) for key in keys]
    if not isinstance(row, list | tuple):
        raise ValueError(f"{excerpt(row)} is not a row; write it as type json or io")
    if keys and len(row) != len(keys):
        raise ValueError(f"the row has {len(row)} cells, for {len(keys)} columns")
    if not row:
        raise ValueError("the row has no columns left, and would be a blank line")
    return keys or range(len(row)), row
