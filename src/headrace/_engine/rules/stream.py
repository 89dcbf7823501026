"""The iterator that stream steps give."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Generator, Iterator
from contextlib import suppress
from copy import copy
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, ref

from headrace._engine.runtime.cancel import Token
from headrace._plan import text
from headrace._plan.one_shot import Lazy
from headrace._values.errors import WiringError

if TYPE_CHECKING:
    from headrace._engine.rules.async_reading import Reader
    from headrace._engine.rules.open_stream import Closer, OpenStream

END: Any = object()

# A trace puts a generator around a step's own. Closing that must reach the one inside, but merely
# dropping it must not, since the step may hand out the same generator again.
wrapped_by: WeakKeyDictionary[Any, ref[Any]] = WeakKeyDictionary()


class Demand:
    """Tells the streams before a reader, through any code between, why it has stopped reading."""

    def __init__(self, failure: BaseException | None = None) -> None:
        self.failure = failure
        self.unwanted = Token()  # Cancelled by one that reads ahead, once nobody wants more.


class Stop(BaseException):
    """Thrown into a stream to end it: for the failure `reason`, or else because enough was read.

    With `why`, reading on raises, instead of looking like the end of the data.
    """

    def __init__(self, reason: BaseException | None, why: str | None) -> None:
        self.reason = reason
        self.why = why if reason is None else f"by a failure elsewhere ({type(reason).__name__})"


def stop(guard: Any, reason: BaseException | None, why: str | None = None) -> None:
    # Abandoned work may be inside it on another thread. That work stops at its next item.
    if guard is not None and not guard.gi_running and guard.gi_frame is not None:
        try:
            with suppress(StopIteration):
                guard.throw(Stop(reason, why))
        except ValueError as error:
            if error.args != ("generator already executing",):
                raise


def own_copy(row: Any) -> Any:
    """A shallow copy of a dict or list row, which a step may change or a source reuse."""
    if type(row) is dict:
        return row.copy()
    return copy(row) if isinstance(row, dict | list) else row


class Stream(Lazy, Iterator[Any]):
    """Lazy rows that refuse a second reading, which would otherwise find nothing."""

    __slots__ = ("__weakref__", "_taken", "closer", "depth", "guard", "opened", "reader", "rows")

    def __init__(
        self, closer: Closer, depth: int, guard: Generator[Any, None, None], rows: Iterator[Any]
    ) -> None:
        self._taken = False
        self.closer = closer
        self.opened: OpenStream = closer.opened
        self.depth = depth
        self.guard = guard
        self.rows = rows
        self.reader: Reader | None = None

    def _take(self) -> None:
        if self._taken:
            raise WiringError(
                f"the stream from {text.name(self.opened.site.plan)!r} is being iterated a second "
                "time, but can be read only once. Use fork(a, b) to read it twice in one pass, "
                "`>> list` to keep its rows, or `rows = iter(rows)` to read on after a loop."
            )
        self._taken = True

    def __iter__(self) -> Iterator[Any]:
        self._take()
        return self.rows

    def __next__(self) -> Any:
        return next(self.rows)

    def __aiter__(self) -> AsyncIterator[Any]:
        self._take()
        return _AsyncRows(self)

    def __anext__(self) -> Awaitable[Any]:
        if self.reader is None:
            from headrace._engine.rules.async_reading import Reader

            self.reader = Reader(self)
        return self.reader.next_row(self)

    def close(self) -> None:
        """Stop reading, and close the source."""
        stop(self.guard, None)

    def __repr__(self) -> str:
        return f"<lazy stream from {text.name(self.opened.site.plan)}>"


class _AsyncRows(AsyncIterator[Any]):
    """It keeps its stream alive, and may itself be iterated again to read on."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def __anext__(self) -> Awaitable[Any]:
        stream = self._stream
        return stream.__anext__() if stream.reader is None else stream.reader.next_row(stream)
