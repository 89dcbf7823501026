"""The iterator that stream steps give. It starts at its first pull, and closes its sources."""

from __future__ import annotations

import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from headrace._core.iterators.stopping import Stop, Unwind, stop
from headrace._core.plan import text
from headrace._core.plan.one_shot import END
from headrace._core.plan.record import MAX_DEPTH
from headrace._core.plan.records import Call
from headrace._core.rules import notes
from headrace._core.rules.on_loop import stays_on_loop
from headrace._core.runtime import blocking
from headrace._core.runtime.cancel import Cancelled, ChildToken
from headrace._core.runtime.effects import Await, Job
from headrace._core.runtime.region import Region, Within
from headrace._publishing.bookmarks import Bookmarks, kept_in
from headrace._streams.open_stream import Closer, OpenStream, StreamBase, is_async_only, note_unread
from headrace._values.errors import StreamAborted, WiringError

if TYPE_CHECKING:
    from headrace._streams.async_reading import StreamReader


class Stream(StreamBase, Iterator[Any]):
    """Lazy rows that refuse a second reading, which would otherwise find nothing."""

    __slots__ = ("__weakref__", "_taken", "closer", "depth", "guard", "reader", "rows")

    def __init__(
        self, closer: Closer, depth: int, guard: Generator[Any, None, None], rows: Iterator[Any]
    ) -> None:
        self._taken = False
        self.closer = closer
        self.opened = closer.opened
        self.depth = depth
        self.guard = guard
        self.rows = rows
        self.reader: StreamReader | None = None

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
        return self.async_reader().next_row(self)

    def async_reader(self) -> StreamReader:
        if self.reader is None:
            from headrace._streams.async_reading import StreamReader  # It imports asyncio.

            self.reader = StreamReader(self.opened, self.rows, self.guard)
        return self.reader

    def close(self) -> None:
        """Stop reading, and close the source."""
        stop(self.guard, None)

    def has_ended(self) -> bool:
        return getattr(self.guard, "gi_frame", None) is None

    def stop(self, reason: BaseException | None) -> None:
        stop(self.guard, reason)

    def intercept(self, wrap: Callable[[Iterator[Any]], Iterator[Any]]) -> bool:
        self.rows = wrap(self.rows)
        return True

    def as_input_of(self, call: Call, region: Region) -> Job:
        """Lets `each(step) >> list` do without a thread."""
        if call.keeps_rows and (
            stays_on_loop(region) or (is_awaited(self) and is_async_only(self))
        ):
            from headrace._streams.async_reading import listed, needs_no_thread

            if needs_no_thread(self, region) and not region.run.blocks_a_loop:
                return (yield Await(listed(self), region))
        return self

    def read_async(self) -> AsyncIterator[Any]:
        """As `async for`, for a reader of our own, which keeps track of who is waiting."""
        rows = aiter(self)
        is_new = self.reader is None and self.opened.aborted is None
        return self.async_reader().rows if is_new else rows

    def started(self, site: notes.Located, region: Region) -> Stream:
        # A stream obeys the token of its first reader, so this one must follow the real reader's.
        token = ChildToken(region.token)
        try:
            with Within(Region(region, token=token)):
                first = next(self, END)
        finally:
            token.detach()
        head = () if first is END else (first,)
        return stream(site, region, partial(_resumed, head, self, token), self)

    def __repr__(self) -> str:
        return f"<lazy stream from {text.name(self.opened.site.plan)}>"


def is_awaited(source: Any) -> bool:
    """Whether it is async, or has an async step or source before it."""
    if not isinstance(source, Stream):
        return hasattr(source, "__aiter__")
    return source.opened.site.plan.awaits or any(map(is_awaited, source.opened.sources))


class _AsyncRows(AsyncIterator[Any]):
    """What `async for` reads. It keeps its stream alive, and can be iterated again to read on."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def __anext__(self) -> Awaitable[Any]:
        stream = self._stream
        return (
            stream.__anext__()
            if stream.reader is None
            else stream.reader.next_row(stream, is_iterated=True)
        )


def _resumed(
    head: tuple[Any, ...], rest: Stream, token: ChildToken, opened: OpenStream
) -> Iterator[Any]:
    token.follow(opened.region.token)
    opened.at_end(lambda reason: token.detach())
    return token.until_cancelled(chain(head, rest))


def stream(
    site: notes.Located,
    region: Region,
    body: Callable[[OpenStream], Iterable[Any]],
    *sources: object,
    chunked: bool = False,
    body_async: Callable[[OpenStream], AsyncIterator[Any]] | None = None,
) -> Stream:
    """A stream of what `body` gives, or with `chunked` of the rows in the lists that it gives.

    `body_async` gives the same rows without a thread, to an `async for` on the run's loop.
    """
    depth = 1 + max((each.depth for each in sources if isinstance(each, Stream)), default=0)
    if depth > MAX_DEPTH:
        with notes.Blaming(site, region.run):
            raise WiringError(
                f"a row can pass through at most {MAX_DEPTH} lazy steps: put `>> list` between "
                "them. Adjacent each, keep and validate steps count as one, except in a trace."
            )
    opened = OpenStream(site, region, sources)
    opened.body_async = body_async
    for each in sources:
        if isinstance(each, Stream) and each.opened.thread is not None:
            opened.thread = each.opened.thread
    if (marks := kept_in(region)) and marks.begun and _may_carry_new_rows(opened, marks):
        opened.hold_up(marks)
    closer = Closer(opened)
    guard = _guard(opened, body, closer, has_work=bool(sources))
    next(guard)  # Now even a stream that is never read cleans up after itself.
    closer.guard = weakref.ref(guard)
    rows = chain.from_iterable(guard) if chunked else guard
    return Stream(closer, depth, guard, rows)


def _may_carry_new_rows(opened: OpenStream, bookmarks: Bookmarks) -> bool:
    """Rows of unknown origin, as after a list or a fork, count as new, except within an item."""
    streams = [each for each in opened.sources if isinstance(each, Stream)]
    if any(each.opened.bookmarks for each in streams):
        return True
    if streams and len(streams) == len(opened.sources):
        return False
    is_beside = opened.home.run in bookmarks.runs
    return is_beside and opened.site.plan.takes_input and not opened.site.repeats


def _guard(
    opened: OpenStream, body: Callable[[OpenStream], Iterable[Any]], closer: Closer, has_work: bool
) -> Generator[Any, None, None]:
    run, why = opened.home.run, None
    try:
        with opened:
            yield None
            if opened.has_begun:
                raise WiringError(
                    "this stream is being read with `async for`, and so not with `for`"
                )
            opened.begin()
            opened.region.token.check()
            if run.is_async:
                blocking.refuse_on_loop(opened.region)
            yield from body(opened)
            opened.note_last_row()
    except Unwind:
        raise
    except Stop as request:
        why = opened.aborted = request.why
    except GeneratorExit:
        if has_work and not opened.has_begun:
            note_unread(opened)
        raise
    except KeyboardInterrupt:
        run.interrupt()
        raise
    except Cancelled:
        if not opened.is_cut_short:
            raise
        why = "when its reader was abandoned"
        if opened.is_dropped:
            return
    except Exception as error:
        notes.blame(error, opened.site, run, reading=opened.site.plan.takes_input)
        if opened.is_dropped and not run.returned:
            run.late_errors.append(error)
        else:
            if run.returned:
                notes.hide_engine(error)
            raise
    finally:
        closer.withdraw()
    # Abandoned work may read on, and must not take this for the end of the data.
    while why is not None:
        with suppress(Stop):
            yield None
            raise StreamAborted(f"this stream was closed {why}")
