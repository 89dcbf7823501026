"""The sources of mapping jobs. They map as they read, so that an error knows its line."""

import json
import math
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

from headrace import Extract
from headrace.extend import Reading, source
from headrace.io import DataError
from headrace.io.errors import Terms, excerpt
from headrace.io.formats.csv.table import Table
from headrace.io.formats.json.lines import JSONL_SUFFIXES, json_values, unique_keys
from headrace.io.formats.layout import CSV_SUFFIXES, DELIMITERS, USUAL_QUOTE, Layout
from headrace.io.locations import locate
from headrace.io.records.values import json_float
from headrace.io.replacing import Headers
from headrace.io.text import Text, TextInput
from headrace.io.unpack import Members
from headrace.jobs.mappings.options import CsvOptions, JsonOptions, TextOptions
from headrace.jobs.mappings.resolving import Transforms, symbol
from headrace.jobs.mappings.ruby_csv import QUOTED_EMPTY, RubyLayout, RubyRecords
from headrace.jobs.transforms.scalars import to_float
from headrace.jobs.transforms.times import to_date, to_datetime

T = TypeVar("T")


def read(
    location: str, options: TextOptions, password: str | None, transforms: Transforms
) -> Extract[object, Iterator[Any]]:
    name, records, suffixes = _FORMATS[type(options)]
    origin = TextInput(
        found := locate(location),
        options.encoding,
        password,
        options.max_line,
        Members(options.members, suffixes),
        _JobTerms(),
        takes_html=records is _lines,
    )
    opener = partial(_read, origin, partial(records, options, transforms))
    name += " and map" if transforms != Transforms() else ""
    return source(opener, name=name, place=str(found), allow_empty=options.allow_empty)


def _read(
    origin: TextInput, records: Callable[[Text, Reading], Iterator[Any]], reading: Reading
) -> Generator[Any, None, None]:
    with origin.open(reading) as texts:
        for text in texts:
            yield from records(text, reading)


class _JobTerms(Terms):
    def advice(self, option: str, *value: object) -> str:
        names = {"delimiter": "col_sep", "quote": "quote_char", "header": "headers"}
        key = "source.password" if option == "password" else f"opts.{names.get(option, option)}"
        return f"set {key}" + "".join(f" to {json.dumps(each)}" for each in value)


def _layout(options: CsvOptions) -> Layout:
    # Only a header line can be trusted to show the separator.
    is_judged = options.headers is True and not (options.strip or options.skip_lines)
    return RubyLayout(
        options.col_sep or (None if is_judged else ","),
        options.skip_rows,
        options.headers,
        options.quote_char if "quote_char" in options.model_fields_set else USUAL_QUOTE,
        options.escape,
        options.pad,
        options.unique_names,
        options.missing,
        options.max_field,
        strip=" \t\f\v" if options.strip is True else options.strip or "",
        skip_lines=options.skip_lines,
        is_liberal=options.liberal_parsing,
    )


def _lines(
    options: TextOptions, transforms: Transforms, text: Text, reading: Reading
) -> Iterator[Any]:
    lines = (line.rstrip("\r\n") for line in text.lines())
    return transforms.resolve(text.place, None)(enumerate(lines, 1))


def _json(
    options: JsonOptions, transforms: Transforms, text: Text, reading: Reading
) -> Iterator[Any]:
    def constant(name: str) -> float:
        if not options.allow_nan:
            raise ValueError(f"not JSON: {name} is not a number; set opts.allow_nan to read it")
        return float(name)

    decoder = json.JSONDecoder(
        parse_float=_FRACTIONS[options.decimal_class],
        parse_constant=constant,
        object_pairs_hook=unique_keys,
    )
    limit = options.max_nesting or math.inf

    def decode(line: str) -> Any:
        value = decoder.decode(line)
        if line.count("{") + line.count("[") > limit and _depth(value) > limit:
            raise ValueError(f"the value is nested more than {limit} deep; raise opts.max_nesting")
        return value

    lines = enumerate(text.lines(only_lf=True), 1)
    return transforms.resolve(text.place, None)(json_values(text, decode, reading, lines))


def _depth(value: object) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _csv(
    options: CsvOptions, transforms: Transforms, text: Text, reading: Reading
) -> Iterator[Any]:
    table = Table(text, layout := _layout(options), reading, RubyRecords)
    table.check_names()
    Headers.of(reading).begin(text.place, table.header or ())
    if table.header and table.header_line and layout.delimiter:
        _check_separator(table.header, options.col_sep or ",", text.at(table.header_line))
    header = table.header and _names(table.header, options, text.at(table.header_line or 1))
    blank = partial(_blank, options.nil_value)
    if header is not None and not options.converters:
        batches = table.batches() if table.header_line else _some(table.batches(), options, text)
        return transforms.resolve_blocks(text.place, header, blank)(batches)
    records = iter(table) if table.header_line else _some(iter(table), options, text)
    if converters := [each for name in options.converters for each in _CONVERTERS[name]]:
        records = (
            (line, [cell and _converted(cell, converters) for cell in cells])
            for line, cells in records
        )
    if header is None:
        records = ((line, [cell or blank(cell) for cell in cells]) for line, cells in records)
    return transforms.resolve(text.place, header, blank)(records)


def _some(records: Iterator[T], options: CsvOptions, text: Text) -> Iterator[T]:
    first = list(islice(records, 1))
    if not (first or options.allow_empty):
        raise DataError(text.place, "the file is empty; to allow that, set opts.allow_empty")
    return chain(first, records)


def _blank(nil: object, cell: object) -> object:
    return "" if cell is QUOTED_EMPTY else nil if cell == "" else cell


def _check_separator(header: Sequence[str], separator: str, place: str) -> None:
    others = set(header[0]) & set(DELIMITERS)
    if others and len(header) == 1 and separator not in header[0]:
        raise DataError(
            place,
            f"the header has {min(others)!r} but no {separator!r}; check opts.col_sep or, "
            "if there is one column, skip its header with opts.skip_rows and name it in a list",
        )


def _names(header: Sequence[str], options: CsvOptions, place: str) -> list[str]:
    originals: dict[str, str] = {}
    for original in header:
        name = original
        for converter in options.header_converters:
            name = _HEADER_CONVERTERS[converter](name)
        if name in originals:
            both = f"the headers {excerpt(originals[name])} and {excerpt(original)}"
            advice = "set opts.header_converters to null"
            advice += "" if name else " or, if this line is a title, opts.skip_rows"
            raise DataError(place, f"{both} both become {name!r}; {advice}")
        originals[name] = original
    return list(originals)


def _converted(cell: str, converters: Sequence[Callable[[str], Any]]) -> Any:
    for converter in converters:
        with suppress(ValueError):
            if (value := converter(cell)) is not None:
                return value
    return cell


def _integer(cell: str) -> int:
    return int(cell, 16 if cell.strip().lower().startswith("0x") else 10)


def _float(cell: str) -> float | None:
    return to_float(_integer(cell) if "x" in cell else cell)


# As in Ruby, only text that is plainly a date is tried, so that an id of eight digits stays one.
_DAY = r"(?:(?:\w+,?\s+)?[^\W\d]+\s+\d\d?,?\s+\d{4}|\d{4}-\d\d-\d\d)"


def _date(cell: str) -> object:
    return re.fullmatch(_DAY, cell) and to_date(cell)


def _date_time(cell: str) -> object:
    return re.fullmatch(rf"{_DAY}(?:[T\s]\d\d?:\d\d.*)?", cell) and to_datetime(cell)


_FRACTIONS: dict[str | None, Callable[[str], Any]] = {
    None: json_float,
    "BigDecimal": Decimal,
    "Float": float,
}
_HEADER_CONVERTERS: dict[str, Callable[[str], str]] = {
    "symbol": symbol,
    "symbol_raw": str,
    "downcase": str.lower,
}
_CONVERTERS: dict[str, list[Callable[[str], Any]]] = {
    "integer": [_integer],
    "float": [_float],
    "numeric": [_integer, _float],
    "date": [_date],
    "date_time": [_date_time],
    "all": [_date_time, _integer, _float],
}
_FORMATS: dict[type, tuple[str, Callable[..., Iterator[Any]], tuple[str, ...]]] = {
    CsvOptions: ("read_csv", _csv, CSV_SUFFIXES),
    JsonOptions: ("read_jsonl", _json, JSONL_SUFFIXES),
    TextOptions: ("read_lines", _lines, ()),
}
