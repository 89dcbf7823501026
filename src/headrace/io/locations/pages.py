"""The pages of an HTTP answer, each of which leads to the next."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, unquote_plus, urlencode, urljoin, urlsplit

from headrace.extend import Reading
from headrace.io.errors import DataError
from headrace.io.locations.base import Location
from headrace.io.locations.http import Url

if TYPE_CHECKING:
    from requests import Response

# Not `Response.links`, which cuts a URL at a semicolon, and misses rel="next last".
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_LINK = re.compile(rf'<([^<>]*)>((?:[^,"<]|{_QUOTED})*)')
_PARAMETER = re.compile(rf";\s*([^\s;=]+)\s*=\s*({_QUOTED}|[^\s;]*)")
# With no unit, or one such as `items`. A range of bytes says nothing of rows.
_RANGE = re.compile(r"(?!bytes\b)[^/]*/\s*(\d+)", re.IGNORECASE)


class Page(Url):
    """One page of one run. Once it has been opened, `link` is its `Link` header's next page."""

    link: str | None = None
    status: int | None = None
    _has_unset = _has_lost_one = False  # A parameter is None; one that the page before had is.
    total: tuple[str, int] | None = None  # The header that counts all pages' rows, and its count.

    def __init__(self, url: Url, number: int = 1) -> None:
        super().__init__(url._url, headers=url._headers, timeout=url._timeout)
        self.number = number
        self.url = self._answered_at = url._url

    def __str__(self) -> str:
        return super().__str__() + (f", page {self.number}" if self.number > 1 else "")

    def is_last_by(self, parameters: Mapping[str, object]) -> bool:
        """Whether they have no cursor, and nothing else but what this page was asked with."""
        given = {name: value for name, value in parameters.items() if value not in (None, "")}
        asked = parse_qsl(urlsplit(self.url).query)
        is_same = set(parse_qsl(urlencode(given, doseq=True))) <= set(asked)
        return not given or (len(given) < len(parameters) and is_same)

    def has_restarted(self, items: list[object], first: list[object]) -> bool:
        """Whether the cursor was None, so that the server has given the `first` rows again."""
        if not (items and first):
            return False
        if self._has_lost_one:
            return first[0] in items
        # Before the second page, a cursor that is None looks like a filter that is not in use.
        return self._has_unset and self.number == 2 and items[: len(first)] == first[: len(items)]

    def followed_by(self, target: str | Mapping[str, object]) -> Page:
        """The page at a link, or at this one's URL with some query parameters set."""
        if isinstance(target, str):
            parts = urlsplit(urljoin(self._answered_at, target))
        else:
            parts = urlsplit(self.url)
            pairs = filter(None, parts.query.split("&"))
            kept = [pair for pair in pairs if unquote_plus(pair.partition("=")[0]) not in target]
            given = {name: value for name, value in target.items() if value not in (None, "")}
            parts = parts._replace(query="&".join([*kept, urlencode(given, doseq=True)]))
        is_home = _origin(parts.geturl()) == _origin(self.url)
        if is_home:  # with the user and password, which a server leaves out of its links
            parts = parts._replace(netloc=urlsplit(self.url).netloc)
        headers = self._headers if is_home else None
        page = Page(Url(parts.geturl(), headers=headers, timeout=self._timeout), self.number + 1)
        if not isinstance(target, str) and (unset := target.keys() - given.keys()):
            asked = dict(parse_qsl(urlsplit(self.url).query))
            page._has_unset, page._has_lost_one = True, not unset.isdisjoint(asked)
        page.total = self.total  # Some servers count only for the first page.
        return page

    @contextmanager
    def _get(self) -> Iterator[Response]:
        with super()._get() as response:
            self._answered_at, self.status = response.url, response.status_code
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
    page, seen, rows_before = Page(location), set(), reading.rows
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


def _origin(url: str) -> tuple[object, ...]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)
