"""Files behind http:// and https://, which can only be read."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from headrace.extend import require
from headrace.io.errors import StoreError, is_transient, status_error, translated
from headrace.io.locations.base import Content, Location, download, is_gzipped
from headrace.io.locations.explanation import explanation
from headrace.io.option_types import checks_options
from headrace.io.records.render import as_json

if TYPE_CHECKING:
    from requests import PreparedRequest, Response, Session


_MOST_REDIRECTS = 30


class Url(Location):
    """An HTTP location that needs more than its URL; for any other, pass the URL as a string.

    >>> Url("https://example.com/orders.csv?key=1", headers={"Authorization": "Bearer 2"})
    Url('https://example.com/orders.csv')

    `auth` and `session` are those of `requests`. With `json` the request is a POST of that body.
    None of these, nor the headers or the query, is ever printed or sent to another origin.
    `timeout` is how many seconds the server may stay silent, not a limit on the whole download.
    """

    @checks_options
    def __init__(
        self,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        auth: tuple[str, str] | Callable[[PreparedRequest], PreparedRequest] | None = None,
        session: Session | None = None,
        json: Mapping[str, object] | None = None,
        timeout: float = 60,
    ) -> None:
        if not isinstance(session, require("requests", "http").Session | None):
            raise TypeError(f"session= takes a requests.Session, not a {type(session).__name__}")
        with translated(lambda _: ValueError(_MALFORMED)):
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
            if _may_be_cut_credentials(url.partition(parts.netloc)[2], parts.netloc):
                raise ValueError
        self._shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._url = url
        self._headers = dict(headers or {})
        self._auth, self._session = auth, session
        self._body = None if json is None else as_json(json)
        self._timeout = timeout

    def __str__(self) -> str:
        return self._shown

    @property
    def identity(self) -> tuple[object, ...]:
        sender = id(self._auth), id(self._session)
        return self._url, self._body, sender, *sorted(self._headers.items())

    @contextmanager
    def open(self) -> Iterator[Content]:
        with self._get() as response:
            gzipped = is_gzipped(self, response.headers.get("Content-Encoding", ""))
            # Not decoded by urllib3, which would not notice that a gzip stream is cut short.
            # read1 hands over what has arrived, so a slow feed's rows are not held back.
            read = partial(response.raw.read1, decode_content=False)
            yield Content(download(read, self._translate), response.raw.length_remaining, gzipped)

    def exists(self) -> bool:
        try:
            with self._get():  # not HEAD, which many servers and all signed URLs refuse
                return True
        except FileNotFoundError:
            return False

    def leading_to(self, url: str, *, is_trusted: bool = False) -> Url:
        """Where a link or a redirect leads. Only our own origin gets more than a bare GET."""
        if not (is_trusted or origin(url) == origin(self._url)):
            return Url(url, timeout=self._timeout)
        # A server leaves the user and password out of its links.
        parts, (user, at, _) = urlsplit(url), urlsplit(self._url).netloc.rpartition("@")
        url = parts._replace(netloc=user + at + parts.netloc.rpartition("@")[2]).geturl()
        found = Url(
            url,
            headers=self._headers,
            auth=self._auth,
            session=self._session,
            timeout=self._timeout,
        )
        found._body = self._body
        return found

    @contextmanager
    def _get(self) -> Iterator[Response]:
        with closing(Sessions()) as sessions, self._answer(sessions) as response:
            yield response

    def _answer(self, sessions: Sessions) -> Response:
        """The final response. We follow redirects, as `requests` sends headers to any host."""
        asked, sent = self, list[Any]()
        for _ in range(_MOST_REDIRECTS):
            with translated(self._translate):
                response = asked._send(sessions)
            sent.append(response.request)
            if response.next is None:
                break
            response.close()
            asked = asked._redirected(response, sessions[asked._url])
        if (status := response.status_code) in (200, 203, 204):  # 202 and 206 are not the whole
            return response
        with response:
            reason = _PHRASES.get(status, "") + explanation(response, sent)
            raise status_error(self, status, reason, response.headers.get("Retry-After"))

    def _redirected(self, response: Response, session: Any) -> Url:
        url, status = str(response.next and response.next.url), response.status_code
        is_trusted = not session.should_strip_auth(self._url, url)  # as from http to https
        with translated(lambda _: StoreError(f"{self}: it redirects to what is no HTTP URL")):
            found = self.leading_to(url, is_trusted=is_trusted)
        # Only a 303 asks for a GET. After any other, the body may hold the filter for the rows.
        if status == HTTPStatus.SEE_OTHER:
            found._body = None
        elif found._body != self._body:
            raise StoreError(f"{self}: it redirects to {found}, where json= is not sent")
        return found

    def _send(self, sessions: Sessions) -> Response:
        from requests.utils import get_auth_from_url

        session, auth = self._session or sessions[self._url], self._auth
        headers = {"Accept-Encoding": "gzip"}
        if self._body is not None:
            headers["Content-Type"] = "application/json"
        headers |= self._headers
        # With no `auth`, requests lets ~/.netrc override what the caller has said.
        if auth is None and session.auth is None:
            if any(name.lower() == "authorization" for name in [*headers, *session.headers]):
                auth = _as_it_is
            elif any(credentials := get_auth_from_url(self._url)):
                auth = credentials
        return session.request(
            "GET" if self._body is None else "POST",
            self._url,
            data=self._body and self._body.encode(),
            headers=headers,
            auth=auth,
            timeout=self._timeout,
            stream=True,
            allow_redirects=False,
        )

    def _translate(self, error: Exception) -> Exception:
        """Say what happened in our own words: those of `requests` quote the whole URL."""
        import requests
        from urllib3 import exceptions

        root: BaseException = error
        while cause := root.__cause__ or root.__context__:
            root = cause
        detail = getattr(root, "strerror", None) or type(root).__name__
        if isinstance(error, requests.Timeout | exceptions.TimeoutError):
            problem = f"the server was silent for {self._timeout:g} s"
        elif isinstance(error, exceptions.ProtocolError | exceptions.SSLError):
            problem = f"the download was cut short ({detail})"
        else:
            what = "the request, or its auth=," if callable(self._auth) else "the request"
            return StoreError(f"{self}: {what} failed ({detail})", transient=is_transient(error))
        return StoreError(f"{self}: {problem}", transient=True)


class Sessions:
    """One for each origin, so that its cookies and its connection last from page to page."""

    def __init__(self) -> None:
        self._open: dict[object, Session] = {}

    def __getitem__(self, url: str) -> Session:
        import requests

        if origin(url) not in self._open:
            self._open[origin(url)] = requests.Session()
        return self._open[origin(url)]

    def close(self) -> None:
        for session in self._open.values():
            session.close()


def origin(url: str) -> tuple[object, ...]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)


def _as_it_is(request: PreparedRequest) -> PreparedRequest:
    return request


def _may_be_cut_credentials(rest: str, authority: str) -> bool:
    """In `https://svc:2024/Winter@host/a.csv`, the host is `svc`, and the path holds a password."""
    is_doubtful = ":" in authority or not ("." in authority or authority == "localhost")
    return is_doubtful and bool(re.match(r"[^=]*(?<!/)@[\w.-]+(:\d+)?([/?]|$)|/@[\w-]+\.", rest))


# The server's own phrase could echo the URL.
_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_MALFORMED = (
    "expected a URL such as https://host/path; a / ? # or @ in its password must be "
    "percent-encoded, and so must an @ in its path that could be taken for the end of one"
)
