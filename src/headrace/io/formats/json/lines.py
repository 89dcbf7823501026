"""JSON Lines: one JSON object to a line."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from secrets import token_hex
from typing import Any, NoReturn, TypeVar, Unpack, overload

from headrace import Extract, Load
from headrace.extend import Reading, RejectsSink, source
from headrace.io.batching import first_and_all, row_by_row
from headrace.io.errors import excerpt, refuse
from headrace.io.formats.json.rendering import json_renderer
from headrace.io.formats.numbered_lines import NumberedLines
from headrace.io.formats.options import FileOptions
from headrace.io.locations import Sources, Where, locate
from headrace.io.option_types import checks_options
from headrace.io.output import TextOutput, Written
from headrace.io.records.converters import Converters
from headrace.io.records.tabular import Rows
from headrace.io.records.values import JsonNumber, json_float, untyped
from headrace.io.replacing import json_columns
from headrace.io.text import MAX_LINE, Text, TextInput
from headrace.io.unpack import Members

T = TypeVar("T")

JSONL_SUFFIXES = ".jsonl", ".ndjson"
UNREADABLE = ValueError, ArithmeticError, RecursionError  # what decoding may raise


class _Options(FileOptions, total=False, closed=True):
    encoding: str
    max_line: int


@overload
def read_jsonl(
    location: Sources, into: None = None, **options: Unpack[_Options]
) -> Extract[object, Iterator[dict[str, Any]]]: ...
@overload
def read_jsonl(
    location: Sources, into: type[T], **options: Unpack[_Options]
) -> Extract[object, Iterator[T]]: ...
@checks_options
def read_jsonl(
    location: Sources,
    into: type | None = None,
    *,
    encoding: str = "utf-8",
    password: str | None = None,
    members: str | None = None,
    rename: Mapping[str, str] | None = None,
    converters: Converters | None = None,
    file_column: str | None = None,
    max_line: int = MAX_LINE,
    allow_empty: bool = False,
    rejects: RejectsSink | None = None,
    max_rejects: float | None = None,
) -> Extract[object, Iterator[Any]]:
    """Stream each line's object as a dict, or as the record class `into`.

    >>> _ = write_jsonl("events.jsonl").run([{"id": 1, "tags": ["new"]}])
    >>> (read_jsonl("events.jsonl") >> list).run()
    [{'id': 1, 'tags': ['new']}]

    In a dict, a fraction is a `float` unless that would lose digits; then it is a `Decimal`.
    """
    chosen = Members(members, JSONL_SUFFIXES)
    origin = TextInput(
        locate(location, allow_empty=allow_empty),
        encoding,
        password,
        max_line,
        chosen,
        block_scale=2,
    )
    return source(
        partial(_read, origin, Rows.of(into, file_column, rename=rename, converters=converters)),
        name="read_jsonl",
        place=str(origin.location),
        rejects=rejects,
        max_rejects=max_rejects,
        allow_empty=allow_empty,
    )


def write_jsonl(location: Where) -> Load[Iterable[object], Written]:
    """Write each row as one line of JSON, with every digit of its numbers.

    >>> from decimal import Decimal
    >>> write_jsonl("prices.jsonl").run([{"price": Decimal("1.10")}])
    Written(location='prices.jsonl', rows=1)
    """
    output = TextOutput(locate(location))
    return output.sink(partial(write_rows, output), "write_jsonl")


def json_values(
    text: Text, decode: Callable[[str], Any], reading: Reading, lines: Iterable[tuple[int, str]]
) -> Iterator[tuple[int, Any]]:
    """Each line's number and value. Blank lines are counted, and bad ones refused."""
    for number, line in lines:
        if line.isspace():
            reading.skip("blank")
            continue
        try:
            value = decode(line)
        except json.JSONDecodeError as error:
            problem = f"not JSON: {error.msg} (character {error.pos + 1})"
            if line.strip() in ("[", "{"):
                problem += "; JSON Lines has one whole object on each line, unlike read_json"
        except UNREADABLE as error:
            problem = why_unreadable(error)
        else:
            yield number, value
            continue
        refuse(reading, line.rstrip("\r\n"), text.at(number), problem)


def why_unreadable(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "the value is nested too deeply"
    return "a number is out of range" if isinstance(error, ArithmeticError) else str(error)


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook`: by itself, `json` keeps only the last value of a repeated key."""
    if len(found := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {excerpt(key)} appears more than once")
    return found


def decoder_for(rows: Rows) -> Callable[..., json.JSONDecoder]:
    parse_float = JsonNumber if rows.schema else json_float
    return partial(json.JSONDecoder, parse_float=parse_float, parse_constant=_no_constant)


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"not JSON: {name} is not a number; a missing one is written null")


def _read(origin: TextInput, rows: Rows, reading: Reading) -> Generator[Any, None, None]:
    decoder = decoder_for(rows)
    decode = decoder(object_pairs_hook=unique_keys).decode
    with origin.open(reading) as texts:
        for text in texts:
            lines = NumberedLines(text.blocks(only_lf=True), newline="\n")
            while block := lines.take():
                if (objects := _objects(block, decoder)) is not None:
                    yield from _rows(text, rows, reading, lines.numbers(len(objects))[0], objects)
                elif not lines.divide(block):
                    lines.begin(block)
                    for number, value in json_values(text, decode, reading, lines.waiting):
                        yield from _rows(text, rows, reading, number, [value])
                    lines.waiting.clear()


def _objects(block: str, decoder: Callable[..., json.JSONDecoder]) -> list[dict[str, Any]] | None:
    """The object on each line of a block, if none needs a closer look."""
    # Keys are counted by their `":`. On 3.11, `in` would take three times as long as `rfind`.
    if any(space in block and block.rfind(f"{space}:") >= 0 for space in " \t\r"):
        return None
    keys = 0

    def count_keys(found: dict[str, Any]) -> dict[str, Any]:
        nonlocal keys
        keys += len(found)
        return found

    # One array, with a value between the lines that no line can forge or swallow unnoticed.
    mark, lines = token_hex(8), block.removesuffix("\n")
    joint = f',"{mark}",'
    joined = lines.replace("\n", joint)
    joints = (len(joined) - len(lines)) // (len(joint) - 1)
    is_flat = block.count("{") == joints + 1  # and then a call for each object is spared
    try:
        values = decoder(object_hook=None if is_flat else count_keys).decode(f"[{joined}]")
    except UNREADABLE:
        return None
    objects: list[Any] = values[::2]
    if len(objects) != joints + 1 or values[1::2] != [mark] * joints:
        return None
    if set(map(type, objects)) != {dict}:
        return None
    # With a repeated key, fewer are left than were written.
    return objects if (sum(map(len, objects)) if is_flat else keys) == block.count('":') else None


def _rows(
    text: Text, rows: Rows, reading: Reading, first: int, values: Sequence[Any]
) -> Iterator[Any]:
    """The rows for the values of successive lines."""
    if type(values[0]) is not dict:
        refuse_non_object(reading, values[0], text.at(first))
        return iter(())
    return rows.of_objects(values, text.place, lambda n: text.at(first + n), reading)


def refuse_non_object(reading: Reading, value: object, place: str) -> None:
    refuse(reading, untyped(value), place, f"expected one JSON object, not {excerpt(value)}")


def write_rows(output: TextOutput, rows: Iterable[object]) -> Written:
    def lines() -> Iterator[str]:
        first, items = first_and_all(rows, output.location)
        yield from row_by_row(items, json_renderer(*first), output.location)

    return output.write(lines(), columns=json_columns)
