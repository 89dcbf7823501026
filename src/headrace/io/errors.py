"""What can go wrong: the data (`DataError`), or the place that holds it (`OSError`)."""

from __future__ import annotations

import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from headrace.extend import Reading


class DataError(ValueError):
    """Data that cannot be read or written as it is.

    >>> print(DataError("orders.csv, line 3", "column 'id': 'x' is not a whole number"))
    orders.csv, line 3: column 'id': 'x' is not a whole number

    `place` says where, and `problems` lists all that is wrong there.
    """

    in_output = False

    def __init__(self, place: str, *problems: str) -> None:
        super().__init__(place, *problems)
        self.place = place
        self.problems = problems

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return f"{self.place}: {self.problems[0]}"
        return "\n  ".join((f"{self.place}:", *self.problems))


def refused_by_sink(place: str, problem: str) -> DataError:
    """The error for a row that a sink rejects. `place` is in the output, not in the source."""
    error = DataError(place, problem)
    error.in_output = True
    return error


class StoreError(OSError):
    """A server or database failed or refused. If `transient`, trying again may succeed.

    `status` is that of an HTTP answer, and `retry_after` the seconds that it asked us to wait.
    """

    def __init__(
        self,
        message: str,
        *,
        transient: bool = False,
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.transient = transient
        self.status = status
        self.retry_after = retry_after


@dataclass(frozen=True)
class Terms:
    """How advice spells an option. A job file has names of its own for them."""

    def advice(self, option: str, *value: object) -> str:
        return f"pass {option}={''.join(map(repr, value))}"


def is_transient(error: BaseException) -> bool:
    """Tell whether another attempt may succeed. Made for `with_retry(on=is_transient)`.

    >>> is_transient(ConnectionResetError()), is_transient(FileNotFoundError())
    (True, False)

    Resets, cut downloads, timeouts, 408, 429, 5xx, deadlocks and locked databases are transient.
    A missing file, wrong credentials and bad data are not. Errors from your own calls to
    `requests` are judged in the same way.
    """
    if isinstance(error, StoreError):
        return error.transient
    if requests := sys.modules.get("requests.exceptions"):
        if isinstance(error, requests.HTTPError) and error.response is not None:
            return _may_pass(error.response.status_code)
        if isinstance(error, requests.RequestException):
            passing = (requests.ConnectionError, requests.Timeout, requests.ChunkedEncodingError)
            return isinstance(error, passing) and not isinstance(error, requests.SSLError)
    return isinstance(error, ConnectionError | TimeoutError)


def _may_pass(status: int) -> bool:
    return status in (408, 429) or status >= 500


def status_error(place: object, status: int, reason: str, wait: str | None = None) -> OSError:
    """The error for an HTTP status: the one a local file would give, where there is one."""
    message = f"{place}: the server answered {status} {reason}".rstrip()
    if status in (404, 410):
        return FileNotFoundError(message)
    retry_after = _seconds(wait)
    is_rate_limit = status == 403 and retry_after is not None  # as GitHub answers
    if status in (401, 403) and not is_rate_limit:
        return PermissionError(f"{message}; check the credentials")
    transient = is_rate_limit or _may_pass(status)
    return StoreError(message, transient=transient, status=status, retry_after=retry_after)


def _seconds(retry_after: str | None) -> float | None:
    """A `Retry-After` header holds seconds, or a date."""
    from email.utils import parsedate_to_datetime

    if retry_after is not None and re.fullmatch(r"\d+(\.\d*)?", retry_after.strip()):
        return float(retry_after)
    with suppress(ValueError, TypeError):
        moment = parsedate_to_datetime(retry_after or "")
        return max(0.0, (moment - datetime.now(UTC)).total_seconds())
    return None


@contextmanager
def translated(translate: Callable[[Exception], Exception | None]) -> Iterator[None]:
    """Replace a library's exception, which may quote a secret, and keep no link to it."""
    try:
        yield
    except Exception as error:
        if (ours := translate(error)) is None:
            raise
        try:
            raise ours from None
        finally:
            ours.__context__ = None  # `from None` only hides it; error trackers still look


@contextmanager
def naming(file: str) -> Iterator[None]:
    """Name `file` in a system error, which names a hidden one or, for a full disk, none."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, file) from None


def temporary_file_for(place: object) -> str:
    return f"a file in {tempfile.gettempdir()} that holds the rows for {place}"


def refuse(reading: Reading, item: object, place: str, *problems: str) -> None:
    """Send a bad row to the rejects sink or, if there is none, stop the run."""
    if not reading.keeps_rejects:
        raise DataError(place, *problems) from None
    reading.reject(item, *(DataError(place, problem) for problem in problems))


def excerpt(value: object) -> str:
    """A value's `repr`, short enough for a message."""
    shown = repr(value)
    return shown if len(shown) <= 80 else f"{shown[:76]}...{shown[-1]}"
