"""Files behind http:// and https://, which can only be read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from headrace.extend import require
from headrace.io.errors import StoreError, is_transient, status_error, translated
from headrace.io.locations.base import Content, Location, download

if TYPE_CHECKING:
    from requests import Response


class Url(Location):
    """An HTTP location with headers or a timeout of its own. Otherwise a string will do.

    >>> Url("https://example.com/orders.csv?key=1", headers={"Authorization": "Bearer 2"})
    Url('https://example.com/orders.csv')

    `timeout` is the longest silence, in seconds, while connecting or reading.
    """

    def __init__(
        self, url: str, *, headers: Mapping[str, str] | None = None, timeout: float = 60
    ) -> None:
        require("requests", "http")
        with translated(lambda _: ValueError(_MALFORMED)):
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        self._shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._url = url
        self._headers = {"Accept-Encoding": "gzip", **(headers or {})}
        self._timeout = timeout

    def __str__(self) -> str:
        return self._shown

    @contextmanager
    def open(self) -> Iterator[Content]:
        with self._get() as response:
            coding = response.headers.get("Content-Encoding", "").lower()
            # Not decoded by urllib3, which would not notice that a gzip stream is cut short.
            # read1 hands over what has arrived, so a slow feed's rows are not held back.
            body = download(partial(response.raw.read1, decode_content=False), self._translate)
            yield Content(body, response.raw.length_remaining, gzipped="gzip" in coding)

    def exists(self) -> bool:
        try:
            with self._get():  # not HEAD, which many servers and all signed URLs refuse
                return True
        except FileNotFoundError:
            return False

    @contextmanager
    def _get(self) -> Iterator[Response]:
        import requests

        with requests.Session() as session:
            with translated(self._translate):
                response = session.get(
                    self._url, headers=self._headers, timeout=self._timeout, stream=True
                )
            with response:
                status = response.status_code
                if status not in (200, 203, 204):  # 202 and 206 do not carry the whole file
                    raise status_error(self, status, _PHRASES.get(status, ""))
                yield response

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


# The server's own phrase could echo the URL.
_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_MALFORMED = (
    "expected a URL such as https://host/path; a / ? # or @ in its password must be percent-encoded"
)
