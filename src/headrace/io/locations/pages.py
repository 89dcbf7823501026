"""The pages of an HTTP answer, each of which leads to the next."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from decimal import Decimal
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote_plus, urlencode, urljoin, urlsplit

from headrace.extend import Reading
from headrace.io.errors import DataError
from headrace.io.locations.base import Location
from headrace.io.locations.http import Sessions, Url
from headrace.io.records.render import as_json

if TYPE_CHECKING:
    from requests import Response

# Not `Response.links`, which cuts a URL at a semicolon, and misses rel="next last".
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_LINK = re.compile(rf'<([^<>]*)>((?:[^,"<]|{_QUOTED})*)')
_PARAMETER = re.compile(rf";\s*([^\s;=]+)\s*=\s*({_QUOTED}|[^\s;]*)")
# With no unit, or one such as `items`. A range of bytes says nothing of rows.
_RANGE = re.compile(r"(?!bytes\b)[^/]*/\s*(\d+)", re.IGNORECASE)
_UNSET = None, ""


class Page(Url):
    """One page of one run. Once it has been opened, `link` is its `Link` header's next page."""

    link: str | None = None
    status: int | None = None
    reply_headers: Mapping[str, str] = {}
    has_lost_a_reply = False  # to an attempt that the server may have acted on
    cursors: Sequence[str] = ()  # The texts that `next_page` has set for it.
    _has_unset = False  # `next_page` gave None for a parameter.
    _has_lost_one = False  # It did so for one that the page before had.
    total: tuple[str, int] | None = None  # The header that counts all pages' rows, and its count.

    def __init__(self, url: Url, sessions: Sessions, number: int = 1) -> None:
        vars(self).update(vars(url))
        self._sessions, self.number = sessions, number
        self.url = self._answered_at = url._url
        self._first_body = json.loads(self._body or "{}")
        self.request = f"{self.url} {self._body}"

    def __str__(self) -> str:
        return super().__str__() + (f", page {self.number}" if self.number > 1 else "")

    def is_last_by(self, parameters: Mapping[str, object]) -> bool:
        """Whether the next page's parameters lack a cursor, and hold nothing else that is new."""
        has_unset = any(value in _UNSET for _, value in _leaves(parameters))
        is_empty = all(value in _UNSET for _, value in _leaves(parameters))
        asked = self._parameters()
        return is_empty or (has_unset and self._with(parameters)._parameters() <= asked)

    def has_restarted(self, items: list[object], first: list[object]) -> bool:
        """Whether the cursor was None, so that the server has given the `first` rows again."""
        if not (items and first):
            return False
        if self._has_lost_one:
            return first[0] in items
        # Before the second page, a cursor that is None looks like a filter that is not in use.
        return self._has_unset and self.number == 2 and items[: len(first)] == first[: len(items)]

    def followed_by(self, target: str | Mapping[str, object]) -> Page:
        """The page at a link, or at this one's URL with some parameters set."""
        if isinstance(target, str):
            url = self.leading_to(urljoin(self._answered_at, target))
            page = Page(url, self._sessions, self.number + 1)
        else:
            page = self._with(target)
            unset = {path for path, value in _leaves(target) if value in _UNSET}
            page._has_unset = bool(unset)
            page.cursors = [text for _, text in _leaves(target) if text and isinstance(text, str)]
            page._has_lost_one = any(path in unset for path, _ in self._parameters())
        page._first_body = self._first_body
        page.total = self.total  # Some servers count only for the first page.
        return page

    def _with(self, parameters: Mapping[str, object]) -> Page:
        """The next page, with these parameters in the body of a POST, or else in the query."""
        if self._body is None:
            parts = urlsplit(self.url)
            pairs = filter(None, parts.query.split("&"))
            kept = [
                each for each in pairs if unquote_plus(each.partition("=")[0]) not in parameters
            ]
            given = {name: value for name, value in parameters.items() if value not in _UNSET}
            query = "&".join([*kept, urlencode(given, doseq=True)])
            url = self.leading_to(parts._replace(query=query).geturl())
        else:
            url = self.leading_to(self.url)
            url._body = as_json(
                _merged(json.loads(self._body, parse_float=Decimal), parameters, self._first_body)
            )
        return Page(url, self._sessions, self.number + 1)

    def _parameters(self) -> set[tuple[tuple[str, ...], str]]:
        if self._body is None:
            return {((name,), value) for name, value in parse_qsl(urlsplit(self.url).query)}
        leaves = _leaves(json.loads(self._body))
        return {(path, repr(value)) for path, value in leaves if value not in _UNSET}

    @contextmanager
    def _get(self) -> Iterator[Response]:
        with self._answer(self._sessions) as response:
            self._answered_at, self.status = response.url, response.status_code
            self.reply_headers = response.headers
            tried = getattr(getattr(response.raw, "retries", None), "history", ())  # by a session
            self.has_lost_a_reply |= any(each.status != 429 for each in tried)
            self.link = _next_link(response.headers.get("Link", ""))
            self.total = _total(response.headers) or self.total
            yield response

    def check_total(self, rows: int) -> None:
        """Call this on the last page, with the number of rows on all of them."""
        if self.total is not None and self.total[1] > rows:
            raise DataError(
                str(self),
                f"its {self.total[0]} header says that there are {self.total[1]:,} rows, but the "
                f"pages ended after {rows:,}; read_json's next_page= can ask for the rest",
            )


def linked(location: Location, reading: Reading) -> Iterator[Location]:
    """The location and, once each has been read, the page that its `Link` header gives."""
    if type(location) is not Url:
        yield location
        return
    with closing(Sessions()) as sessions:
        page, seen, rows_before = Page(location, sessions), set(), reading.rows
        while page.url not in seen:
            seen.add(page.url)
            yield page
            if page.link is None:
                page.check_total(reading.rows - rows_before)
                return
            page = page.followed_by(page.link)
    raise DataError(str(page), "its Link header leads back to a page that has been read")


def _next_link(header: str) -> str | None:
    for url, parameters in _LINK.findall(header):
        found = _PARAMETER.findall(parameters)
        rel = next((value for name, value in found if name.lower() == "rel"), "")
        if "next" in rel.strip('"').lower().split():
            return str(url)
    return None


def _total(headers: Mapping[str, str]) -> tuple[str, int] | None:
    if found := _RANGE.fullmatch(headers.get("Content-Range", "")):
        return "Content-Range", int(found[1])
    count = headers.get("X-Total-Count", "")
    return ("X-Total-Count", int(count)) if count.isdecimal() else None


def _leaves(body: Mapping[str, object]) -> Iterator[tuple[tuple[str, ...], object]]:
    for name, value in body.items():
        inside = _leaves(value) if isinstance(value, Mapping) else [((), value)]
        yield from (((name, *path), leaf) for path, leaf in inside)


def _merged(
    body: Mapping[str, Any], changes: Mapping[str, object], first: Mapping[str, Any]
) -> dict[str, Any]:
    """The body with `changes`. Objects that `first` has, such as GraphQL's variables, merge."""
    merged = dict(body)
    for name, value in changes.items():
        if isinstance(value, Mapping) and isinstance(first.get(name), dict):
            merged[name] = _merged(body.get(name, {}), value, first[name])
        elif value in _UNSET:
            merged.pop(name, None)
        else:
            merged[name] = value
    return merged
