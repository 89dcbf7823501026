"""JSON documents that hold a list of rows, and the pages of an API that gives them."""

from __future__ import annotations

import json
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from hashlib import blake2b
from itertools import groupby
from typing import Any, Literal, TypeAlias, TypeVar, Unpack, overload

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
from headrace.io.formats.json.rendering import json_renderer
from headrace.io.formats.options import FileOptions
from headrace.io.locations import Sources, Url, Where, locate
from headrace.io.locations.pages import Page
from headrace.io.output import TextOutput, Written, file_sink
from headrace.io.records.columns import listed
from headrace.io.records.tabular import Rows
from headrace.io.records.values import untyped
from headrace.io.replacing import json_columns
from headrace.io.text import TextInput
from headrace.io.unpack import Members, has_suffix

T = TypeVar("T")

NextPage: TypeAlias = Callable[[Any, str], str | Mapping[str, object] | None]

MAX_SIZE = 64 * 2**20
_PAGE_RETRY = RetryConfig(max_attempts=5, initial_delay=0.5, jitter=0.25, on=is_transient)
_MOST_EMPTY_PAGES = 1000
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
def read_json(
    location: Sources,
    into: type | None = None,
    *,
    at: str | Sequence[str] | None = None,
    next_page: NextPage | Literal[False] | None = None,
    retry: RetryConfig = _PAGE_RETRY,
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
    body says how to go on instead, pass a function that gives the next page's URL, or the query
    parameters to set for it: `next_page=lambda body, url: {"cursor": body["next"]}`. The pages
    end when it gives None, or a cursor of None. A page that fails is tried again as `retry` says.

    A URL's document that holds anything besides its list may be one page of many, and is refused
    until you say: give the function, or `next_page=False` if the body names no further page.
    """
    if max_size < 1:
        raise ValueError(f"max_size must be at least 1, not {max_size}")
    if not (next_page is None or next_page is False or callable(next_page)):
        raise TypeError("next_page= takes a function of a page's body and its URL, or False")
    origin = TextInput(locate(location), encoding, password, members=Members(members, (".json",)))
    path = tuple(at.split(".") if isinstance(at, str) else at or ())
    rows = Rows.of(into, file_column)
    return source(
        _Documents(origin, rows, path, next_page, retry, max_size, allow_empty).read,
        name="read_json",
        place=str(origin.location),
        rejects=rejects,
        max_rejects=max_rejects,
        allow_empty=allow_empty,
    )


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
    path: tuple[str, ...]
    next_page: NextPage | Literal[False] | None
    retry: RetryConfig
    max_size: int
    allow_empty: bool

    def read(self, reading: Reading) -> Generator[Any, None, None]:
        for file in self.origin.location.files():
            if isinstance(file, Url) and not has_suffix(file, ".zip"):
                yield from self._pages(Page(file), reading)
                continue
            if self.next_page:
                raise ValueError(f"next_page= is for the pages of a URL, which {file} is not")
            with replace(self.origin, location=file).open(reading) as texts:
                for text in texts:
                    _, items = self._parsed(text.place, text.whole(self.max_size))
                    yield from self._rows(text.place, items, reading)

    def _pages(self, page: Page, reading: Reading) -> Iterator[Any]:
        def fetch_page(page: Page) -> str:
            with replace(self.origin, location=page).open(reading) as texts:
                return next(texts).whole(self.max_size)

        fetch, progress = Extract(fetch_page).with_retry(self.retry), _Progress()
        first: list[Any] = []
        count = 0
        while True:
            body, items = self._parsed(place := str(page), fetch.run(page))
            if body is None and page.number > 1 and page.status != 204:
                raise DataError(place, "the page is empty, although the one before leads to it")
            if page.has_restarted(items, first):
                break
            following = self._following(page, body)
            if following or page.number > 1:
                progress.check(page, items, following)
            first, count = deepcopy(items) if page.number == 1 else first, count + len(items)
            yield from self._rows(place, items, reading)
            if following is None:
                break
            page = following
        page.check_total(count)

    def _following(self, page: Page, body: Any) -> Page | None:
        target: object = page.link
        if self.next_page and body is not None:
            target = self.next_page(untyped(body) if self.rows.schema else body, page.url)
        elif self.next_page is None and target is None and page.number == 1:
            _refuse_more_than_a_list(self.path, body, str(page))
        if isinstance(target, Mapping) and page.is_last_by(target):
            return None
        if target is None or target == "":
            return None
        if not isinstance(target, Mapping) and not (
            isinstance(target, str) and _is_url(target, page)
        ):
            raise TypeError(
                "next_page must give a URL, a dict of query parameters such as {'cursor': value}, "
                f"or None; this {type(target).__name__} is none of them"
            )
        try:
            return page.followed_by(target)
        except ValueError:
            raise DataError(str(page), "the link to the next page is not an HTTP URL") from None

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
        return body, _list_at(self.path, body, place, may_be_absent=self.allow_empty)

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


class _Progress:
    """Notices pages that would never end."""

    def __init__(self) -> None:
        self._urls: set[bytes] = set()
        self._latest = b""
        self._empty = 0

    def check(self, page: Page, items: list[Any], following: Page | None) -> None:
        self._urls.add(_digest(page.url))
        self._empty = 0 if items else self._empty + 1
        before, self._latest = self._latest, _digest(ascii(items))
        if items and before == self._latest:
            problem = "it has the same rows as the page before, so the server is not moving on"
        elif following and _digest(following.url) in self._urls:
            problem = "it leads to a page that has been read already, so the pages form a loop"
        elif following and self._empty >= _MOST_EMPTY_PAGES:
            problem = f"it is the last of {self._empty:,} empty pages, and still leads to another"
        else:
            return
        raise DataError(str(page), problem)


def _digest(text: str) -> bytes:
    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=16).digest()


def _is_url(target: str, page: Page) -> bool:
    """A bare cursor would pass for a relative link."""
    return target == page.link or "/" in target or "?" in target


def _refuse_more_than_a_list(path: Sequence[str], found: Any, place: str) -> None:
    """Whatever else a reply holds may be how it says that there are more pages."""
    others: list[str] = []
    for depth, key in enumerate(path):
        pairs = enumerate(found) if isinstance(found, list) else (found or {}).items()
        members = {str(name): value for name, value in pairs}
        found = members.pop(key, None)
        others += (".".join([*path[:depth], name]) for name in members)
    if others:
        raise DataError(
            place,
            f"besides its rows it holds {listed(others)}, and so may be one page of many; pass "
            "next_page=, a function that finds the next page, or next_page=False if there is none",
        )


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
