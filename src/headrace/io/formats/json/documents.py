"""JSON documents that hold a list of rows, and the pages of an API that gives them."""

from __future__ import annotations

import json
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any, Literal, TypeVar, Unpack, overload

from headrace import Extract, Load, RetryConfig
from headrace.extend import Reading, RejectsSink, Writing, source
from headrace.io.batching import first_and_all, row_by_row
from headrace.io.errors import DataError, excerpt, is_transient
from headrace.io.formats.json.lines import (
    UNREADABLE,
    decoder_for,
    refuse_non_object,
    unique_keys,
    why_unreadable,
)
from headrace.io.formats.json.paging import NextPage, Paging
from headrace.io.formats.json.rendering import json_renderer
from headrace.io.formats.options import FileOptions
from headrace.io.locations import Sources, Url, Where, locate
from headrace.io.locations.pages import Page
from headrace.io.option_types import checks_options
from headrace.io.output import TextOutput, Written, file_sink
from headrace.io.records.columns import listed
from headrace.io.records.converters import Converters
from headrace.io.records.tabular import Rows
from headrace.io.replacing import json_columns
from headrace.io.text import TextInput
from headrace.io.unpack import Members, has_suffix

T = TypeVar("T")

MAX_SIZE = 64 * 2**20
_PAGE_RETRY = RetryConfig(max_attempts=5, initial_delay=0.5, jitter=0.25, on=is_transient)
_BATCH = 1000
_IF_OMITTED = "; if the list is omitted or null when there are no rows, allow_empty=True"


class _Options(FileOptions, total=False, closed=True):
    at: str | Sequence[str] | None
    next_page: NextPage | Literal[False] | None
    retry: RetryConfig
    encoding: str
    max_size: int


@overload
def read_json(
    location: Sources, into: None = None, **options: Unpack[_Options]
) -> Extract[object, Iterator[dict[str, Any]]]: ...
@overload
def read_json(
    location: Sources, into: type[T], **options: Unpack[_Options]
) -> Extract[object, Iterator[T]]: ...
@checks_options
def read_json(
    location: Sources,
    into: type | None = None,
    *,
    at: str | Sequence[str] | None = None,
    next_page: NextPage | Literal[False] | None = None,
    retry: RetryConfig = _PAGE_RETRY,
    rename: Mapping[str, str] | None = None,
    converters: Converters | None = None,
    file_column: str | None = None,
    encoding: str = "utf-8",
    password: str | None = None,
    members: str | None = None,
    max_size: int = MAX_SIZE,
    allow_empty: bool = False,
    rejects: RejectsSink | None = None,
    max_rejects: float | None = None,
) -> Extract[object, Iterator[Any]]:
    """Stream the objects of a document's list, as dicts or as the record class `into`.

    >>> from io import StringIO
    >>> document = StringIO('{"data": {"items": [{"id": 1}]}}')
    >>> (read_json(document, at="data.items") >> list).run()
    [{'id': 1}]

    `at` is the path to that list; leave it out if the document is the list itself. A document is
    read whole, so one of more than `max_size` bytes is refused.

    An API's pages are all read if a `Link: rel="next"` header leads from one to the next. If the
    body says how to go on instead, pass a function that gives the next page's URL, or what to set
    in its query or POST body: `next_page=lambda body, url: {"cursor": body["next"]}`. With a third
    parameter it gets the reply's headers too. The pages end when it gives None, or a cursor of
    None. A page that fails is tried again as `retry` says.

    A URL's document that holds anything besides its list may be one page of many, and is refused
    until you say: give the function, or `next_page=False` if the body names no further page.
    """
    origin = TextInput(
        locate(location, allow_empty=allow_empty),
        encoding,
        password,
        members=Members(members, (".json",)),
    )
    path = tuple(at.split(".") if isinstance(at, str) else at or ())
    rows = Rows.of(into, file_column, rename=rename, converters=converters)
    paging = Paging(path, next_page, retry, is_typed=into is not None)
    return source(
        _Documents(origin, rows, paging, max_size, allow_empty).read,
        name="read_json",
        place=str(origin.location),
        rejects=rejects,
        max_rejects=max_rejects,
        allow_empty=allow_empty,
    )


@checks_options
def write_json(
    location: Where, *, rejects: RejectsSink | None = None, max_rejects: float | None = None
) -> Load[Iterable[object], Written]:
    """Write the rows as one JSON list, a row to a line, with every digit of their numbers.

    >>> write_json("stock.json").run([{"item": "Tea"}])
    Written(location='stock.json', rows=1)
    """
    output = TextOutput(locate(location))
    return file_sink(partial(_write, output), "write_json", output.location, rejects, max_rejects)


@dataclass(frozen=True)
class _Documents:
    origin: TextInput
    rows: Rows
    paging: Paging
    max_size: int
    allow_empty: bool

    def read(self, reading: Reading) -> Generator[Any, None, None]:
        for file in self.origin.location.files():
            if isinstance(file, Url) and not has_suffix(file, ".zip"):
                read = partial(self._read_page, reading)
                for place, items in self.paging.pages(file, read, self._parsed):
                    yield from self._rows(place, items, reading)
                continue
            if self.paging.next_page:
                raise ValueError(f"next_page= is for the pages of a URL, which {file} is not")
            with replace(self.origin, location=file).open(reading) as texts:
                for text in texts:
                    _, items = self._parsed(text.place, text.whole(self.max_size))
                    yield from self._rows(text.place, items, reading)

    def _read_page(self, reading: Reading, page: Page) -> str:
        with replace(self.origin, location=page).open(reading) as texts:
            return next(texts).whole(self.max_size)

    def _parsed(self, place: str, text: str) -> tuple[Any, list[Any]]:
        """A document's body, and the list in it."""
        if not text.strip():
            if self.allow_empty:
                return None, []
            raise DataError(place, "the document is empty; to allow it, allow_empty=True")
        try:
            body = decoder_for(self.rows)(object_pairs_hook=unique_keys).decode(text)
        except json.JSONDecodeError as error:
            hint = "; for one object on each line, use read_jsonl" * (error.msg == "Extra data")
            problem = f"not JSON: {error.msg} (character {error.colno}){hint}"
            raise DataError(f"{place}, line {error.lineno}", problem) from None
        except UNREADABLE as error:
            raise DataError(place, why_unreadable(error)) from None
        return body, _list_at(self.paging.path, body, place, may_be_absent=self.allow_empty)

    def _rows(self, place: str, items: list[Any], reading: Reading) -> Iterator[Any]:
        def at(first: int, n: int) -> str:
            return f"{place}, item {first + n + 1}"

        for start in range(0, len(items), _BATCH):
            for kind, group in groupby(items[start : start + _BATCH], type):
                run = list(group)
                if kind is dict:
                    yield from self.rows.of_objects(run, place, partial(at, start), reading)
                else:
                    for n, value in enumerate(run):
                        refuse_non_object(reading, value, at(start, n))
                start += len(run)


def _list_at(path: Sequence[str], body: Any, place: str, *, may_be_absent: bool) -> list[Any]:
    found = body
    for key in path:
        if isinstance(found, list) and key.isdecimal() and int(key) < len(found):
            found = found[int(key)]
        elif isinstance(found, dict) and key in found:
            found = found[key]
        elif may_be_absent and isinstance(found, dict | None):
            return []
        else:
            raise DataError(place, f"there is no {key!r} in {_described(found)}{_advice(body)}")
    if found is None and may_be_absent:
        return []
    if not isinstance(found, list):
        where = f" at {'.'.join(path)!r}" if path else ""
        problem = f"expected a list of rows{where}, not {_described(found)}{_advice(body)}"
        raise DataError(place, problem)
    return found


def _described(value: object) -> str:
    """Without its values: a body may hold a token."""
    if isinstance(value, dict):
        return f"an object that has {listed(list(value))}"
    return {list: "a list", str: "text", type(None): "null"}.get(type(value), "a single value")


def _advice(body: object) -> str:
    def paths(value: object, depth: int) -> Iterator[str]:
        for key, inner in value.items() if isinstance(value, dict) and depth else ():
            if isinstance(inner, list):
                yield key
            yield from (f"{key}.{rest}" for rest in paths(inner, depth - 1))

    found = [f"at={excerpt(path)}" for path in paths(body, 4)][:5]
    return f"; for a list that it has, pass {' or '.join(found)}" if found else _IF_OMITTED


def _write(output: TextOutput, rows: Iterable[object], writing: Writing | None = None) -> Written:
    def lines() -> Generator[str, None, None]:
        with writing or nullcontext():
            first, items = first_and_all(rows, output.location)
            texts = row_by_row(items, json_renderer(*first), output.location, writing)
            if (held := next(texts, None)) is None:
                yield "[]"
                return
            yield "["
            for text in texts:
                yield f"{held},"
                held = text
            yield held
        yield "]"

    with closing(lines()) as document:
        return output.write(document, header_lines=2, columns=json_columns)
