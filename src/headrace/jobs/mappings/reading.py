"""The sources of mapping jobs. They map as they read, so that an error knows its line."""

import json
import math
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from itertools import chain, islice
from typing import Any

from headrace import Extract
from headrace.extend import Reading, source
from headrace.io import DataError
from headrace.io.errors import excerpt
from headrace.io.formats.jsonl import json_values, unique_keys
from headrace.io.formats.table import DELIMITERS
from headrace.io.locations import locate
from headrace.io.records.values import json_float
from headrace.io.text import Text, TextInput
from headrace.jobs.mappings.csv_splitting import QUOTED_EMPTY, RubyTable
from headrace.jobs.mappings.options import CsvOptions, JsonOptions, TextOptions
from headrace.jobs.mappings.resolving import Transforms, symbol
from headrace.jobs.transforms.scalars import to_float
from headrace.jobs.transforms.times import to_date, to_datetime


def read(
    location: str, options: TextOptions, password: str | None, transforms: Transforms
) -> Extract[object, Iterator[Any]]:
    origin = TextInput(locate(location), options.encoding, password, options.max_line)
    name, records = _FORMATS[type(options)]
    opener = partial(_read, origin, partial(records, options, transforms))
    name += " and map" if transforms != Transforms() else ""
    return source(opener, name=name, place=str(origin.location))


def _read(
    origin: TextInput, records: Callable[[Text, Reading], Iterator[Any]], reading: Reading
) -> Generator[Any, None, None]:
    try:
        with origin.open(reading) as texts:
            for text in texts:
                yield from records(text, reading)
    except DataError as error:
        raise DataError(error.place, *map(_in_job_terms, error.problems)) from None


def _in_job_terms(problem: str) -> str:
    """`headrace.io` gives advice in terms of its keyword arguments."""
    problem = problem.replace("delimiter=", "opts.col_sep").replace("password=", "source.password")
    problem = re.sub(r"\b(skip_rows|encoding|max_line|max_field)=", r"opts.\1", problem)
    return problem.replace("pass the file's ", "set ").replace("pass opts", "set opts")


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

    return transforms.resolve(text.place, None)(json_values(text, decode, reading))


def _depth(value: object) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _csv(
    options: CsvOptions, transforms: Transforms, text: Text, reading: Reading
) -> Iterator[Any]:
    table = RubyTable(text, options, reading)
    if table.header and table.header_line and not table.is_judged:
        _check_separator(table.header, options.col_sep or ",", text.at(table.header_line))
    header = table.header and _names(table.header, options, text.at(table.header_line or 1))
    records = iter(table)
    first = list(islice(records, 0 if table.header_line else 1))
    if not (first or table.header_line or options.allow_empty):
        raise DataError(text.place, "the file is empty; to allow that, set opts.allow_empty")
    records = chain(first, records) if first else records
    if converters := [each for name in options.converters for each in _CONVERTERS[name]]:
        records = (
            (line, [cell and _converted(cell, converters) for cell in cells])
            for line, cells in records
        )
    blank = partial(_blank, options.nil_value)
    if header is None:
        records = ((line, [cell or blank(cell) for cell in cells]) for line, cells in records)
    return transforms.resolve(text.place, header, blank)(records)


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
            advice = "set opts.header_converters to null" if name else "is this line a title?"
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
_FORMATS: dict[type, tuple[str, Callable[..., Iterator[Any]]]] = {
    CsvOptions: ("read_csv", _csv),
    JsonOptions: ("read_jsonl", _json),
    TextOptions: ("read_lines", _lines),
}
