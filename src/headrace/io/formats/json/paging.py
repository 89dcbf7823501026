"""Following an API from page to page, and noticing pages that would lose rows or never end."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Literal, TypeAlias

from headrace import Extract, RetryConfig
from headrace.io.errors import DataError, StoreError
from headrace.io.locations.http import Sessions, Url
from headrace.io.locations.pages import Page
from headrace.io.records.columns import listed
from headrace.io.records.values import untyped

_Target: TypeAlias = str | Mapping[str, object] | None
NextPage: TypeAlias = (
    Callable[[Any, str], _Target] | Callable[[Any, str, Mapping[str, str]], _Target]
)

_MOST_EMPTY_PAGES = 1000


@dataclass(frozen=True)
class Paging:
    path: tuple[str, ...]  # to the list of rows
    next_page: Callable[..., _Target] | Literal[False] | None
    retry: RetryConfig
    is_typed: bool  # whether a body's fractions wait for the fields of a record

    def pages(
        self, url: Url, read: Callable[[Page], str], parse: Callable[[str, str], tuple[Any, Any]]
    ) -> Iterator[tuple[str, list[Any]]]:
        """Each page's place and items. `parse` gives a text's body, and the list in it."""

        def fetch_page(page: Page) -> str:
            try:
                return read(page)
            except StoreError as error:
                page.has_lost_a_reply |= error.status != 429
                raise

        fetch, progress = Extract(fetch_page).with_retry(self.retry), _Progress()
        first: list[Any] = []
        with closing(Sessions()) as sessions:
            page, count = Page(url, sessions), 0
            while True:
                body, items = parse(place := str(page), fetch.run(page))
                if body is None and page.number > 1 and page.status != 204:
                    raise DataError(place, "the page is empty, although the one before leads to it")
                if page.has_restarted(items, first):
                    break
                following = self._following(page, body)
                if following or page.number > 1:
                    following = progress.check(page, body, items, following)
                first, count = deepcopy(items) if page.number == 1 else first, count + len(items)
                yield place, items
                if following is None:
                    break
                page = following
        page.check_total(count)

    def _following(self, page: Page, body: Any) -> Page | None:
        target: object = page.link
        if self.next_page and body is not None:
            headers = [page.reply_headers] if _needs_headers(self.next_page) else []
            target = self.next_page(untyped(body) if self.is_typed else body, page.url, *headers)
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


def _needs_headers(next_page: Callable[..., object]) -> bool:
    third = list(inspect.signature(next_page).parameters.values())[2:3]
    positional = (each for each in third if each.kind <= each.POSITIONAL_OR_KEYWORD)
    return any(each.default is each.empty or each.name == "headers" for each in positional)


class _Progress:
    """Notices pages that would never end.

    A scroll cursor is one request that gives the next page each time, and at last an empty one.
    """

    def __init__(self) -> None:
        self._requests: set[bytes] = set()
        self._latest = b""
        self._empty = 0

    def check(
        self, page: Page, body: object, items: list[Any], following: Page | None
    ) -> Page | None:
        """Gives the page to read next."""
        goes_on_scrolling = following is not None and following.request == page.request
        if page.has_lost_a_reply and (goes_on_scrolling or self._scrolls(page, body, following)):
            raise StoreError(
                f"{page}: a reply was lost, and the same request gives the page after it, so the "
                "pages must be read again from the start",
                transient=True,
            )
        self._requests.add(_digest(page.request))
        self._empty = 0 if items else self._empty + 1
        before, self._latest = self._latest, _digest(ascii(items))
        if items and before == self._latest:
            problem = "it has the same rows as the page before, so the server is not moving on"
        elif goes_on_scrolling:
            return following if items else None
        elif following and _digest(following.request) in self._requests:
            problem = "it leads to a page that has been read already, so the pages form a loop"
        elif following and self._empty >= _MOST_EMPTY_PAGES:
            problem = f"it is the last of {self._empty:,} empty pages, and still leads to another"
        else:
            return following
        raise DataError(str(page), problem)

    def _scrolls(self, page: Page, body: object, following: Page | None) -> bool:
        """Whether the request is a scroll. On a last page 2, the sign is an echoed cursor."""
        if page.number == 2 and following is None:
            return any(repr(cursor) in repr(body) for cursor in page.cursors)
        return _digest(page.request) in self._requests


def _digest(text: str) -> bytes:
    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=16).digest()


def _is_url(target: str, page: Page) -> bool:
    """Whether it is a link, and not a bare cursor, which `urljoin` would take for one."""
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
