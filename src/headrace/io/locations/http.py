"""Files behind http:// and https://, which can only be read."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from headrace.extend import require
from headrace.io.errors import StoreError, is_transient, status_error, translated
from headrace.io.locations.base import Content, Location, download, is_gzipped

if TYPE_CHECKING:
    from requests import Response, Session


class Url(Location):
    """An HTTP location that needs headers or a timeout; for any other, pass the URL as a string.

    >>> Url("https://example.com/orders.csv?key=1", headers={"Authorization": "Bearer 2"})
    Url('https://example.com/orders.csv')

    As the example shows, neither headers nor the query are ever printed. The headers do not follow
    a redirect to another origin. `timeout` is how many seconds the server may stay silent, not a
    limit on the whole download.
    """

    def __init__(
        self, url: str, *, headers: Mapping[str, str] | None = None, timeout: float = 60
    ) -> None:
        require("requests", "http")
        with translated(lambda _: ValueError(_MALFORMED)):
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
            if _may_be_cut_credentials(url.partition(parts.netloc)[2], parts.netloc):
                raise ValueError
        self._shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._url = url
        self._headers = dict(headers or {})
        self._timeout = timeout

    def __str__(self) -> str:
        return self._shown

    @property
    def identity(self) -> tuple[object, ...]:
        return self._url, *sorted(self._headers.items())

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

    @contextmanager
    def _get(self) -> Iterator[Response]:
        with self._session() as session:
            with translated(self._translate):
                response = session.get(self._url, timeout=self._timeout, stream=True)
            with response:
                status = response.status_code
                if status not in (200, 203, 204):  # 202 and 206 do not carry the whole file
                    wait = response.headers.get("Retry-After")
                    raise status_error(self, status, _PHRASES.get(status, ""), wait)
                yield response

    def _session(self) -> Session:
        import requests

        session = requests.Session()
        session.headers.update({"Accept-Encoding": "gzip", **self._headers})
        # With no `auth`, requests lets ~/.netrc override what the caller has said.
        if any(name.lower() == "authorization" for name in self._headers):
            session.auth = lambda request: request
        elif any(credentials := requests.utils.get_auth_from_url(self._url)):
            session.auth = credentials
        by_default: Any = session.rebuild_auth

        def on_redirect(request: Any, response: Response) -> None:
            if session.should_strip_auth(response.request.url, request.url):  # type: ignore[no-untyped-call]
                for name in self._headers:
                    request.headers.pop(name, None)
                request.headers.setdefault("Accept-Encoding", "gzip")
            elif "Authorization" in request.headers:
                return
            by_default(request, response)

        session.rebuild_auth = on_redirect  # type: ignore[method-assign]
        return session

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
            return StoreError(
                f"{self}: the request failed ({detail})", transient=is_transient(error)
            )
        return StoreError(f"{self}: {problem}", transient=True)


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
