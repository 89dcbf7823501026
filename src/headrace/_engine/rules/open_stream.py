"""The life of a stream: it starts on its first pull, and always closes what it holds."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from operator import length_hint
from types import GeneratorType
from typing import Any, Self

from headrace._engine.rules import notes
from headrace._engine.rules.bookmarks import Bookmarks, kept_in
from headrace._engine.rules.cleanup import Cleanup
from headrace._engine.rules.stream import Demand, Stop, Stream, stop, wrapped_by
from headrace._engine.runtime import blocking
from headrace._engine.runtime.calls import count_as_in
from headrace._engine.runtime.cancel import Cancelled, Token
from headrace._engine.runtime.effects import Job, off_loop
from headrace._engine.runtime.keeper import Keeper
from headrace._engine.runtime.region import (
    OUTSIDE,
    Region,
    Run,
    Within,
    current,
    outlast_collection,
)
from headrace._plan import one_shot, text
from headrace._plan.records import MAX_DEPTH
from headrace._values.errors import StreamAborted, WiringError

ABANDONED = "this stream was being read by work that timed out or was cancelled"


class OpenStream:
    """What one stream step holds open. Each is told, in order, why the stream ended.

    `home` is the region that made the stream, and `region` the one that first read it.
    """

    reads_ahead = keeps_rejects = keeps_resource = has_begun = has_ended = False
    is_on_loop = False  # It is read there, with no thread.
    aborted: str | None = None  # Why reading on must not look like the end of the data.
    keeper: Keeper | None = None  # The thread that a resource before it is bound to.
    close_on_its_thread: Callable[[], Any] | None = None  # Gives a function, while that lasts.
    takes_blocks = False  # Its reader has asked for them.
    body_async: Callable[[OpenStream], AsyncIterator[Any]] | None = None
    # Ended from outside, not by an error or the end of its rows; and by mere neglect, at that.
    is_cut_short = is_dropped = False
    bookmarks: Bookmarks | None = None  # They wait for its end, as its rows may be theirs.

    def __init__(self, site: notes.Located, region: Region, sources: Sequence[object] = ()) -> None:
        self.site = site
        self.home = self.region = region
        if region.run.outer is not None:
            region.run.outer.inner_streams += 1
        self.sources = list(sources)
        self._first_endings: list[Callable[[BaseException | None], object]] = []
        self._endings: list[Callable[[BaseException | None], object]] = []

    def begin(self) -> None:
        """Its first row is being asked for."""
        self.has_begun, run = True, self.home.run
        if (reader := current()) is not OUTSIDE:
            self.region = count_as_in(self.home, Region(reader, run))
        elif run.returned:
            self.region = Region(self.home, token=run.token)

    def hold_up(self, bookmarks: Bookmarks) -> None:
        self.bookmarks = bookmarks
        bookmarks.await_end(self, text.name(self.site.plan), self.home)

    def note_last_row(self) -> None:
        """Its reader has had all of its rows. An input that is a stream answers for itself."""
        if self.bookmarks and not any(map(_has_rows_left, self.sources)):
            self.bookmarks.note_end(self)

    def at_end(
        self, ending: Callable[[BaseException | None], object], *, first: bool = False
    ) -> None:
        """Endings come after the sources are closed, unless they are `first`."""
        (self._first_endings if first else self._endings).append(ending)

    def iterate(self, source: Any) -> Iterator[Any]:
        """An iterator over the step's input, which is closed with the stream."""
        self.region.token.check()
        rows = iterate(source, self.region)
        if rows is not source and not isinstance(source, Stream):
            self.sources.insert(0, rows)
        return rows

    def stoppable(self, rows: Iterator[Any]) -> Iterator[Any]:
        token = self.region.token
        return token.until_cancelled(rows) if token.shared else rows

    def item_region(self, token: Token | None = None) -> Region:
        """An item's work belongs to whoever is pulling: that one's timeout and scope hold."""
        reader = current()
        region = Region(self.region if reader is OUTSIDE else reader, self.home.run, token)
        return count_as_in(self.home, region)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.is_cut_short = isinstance(error, GeneratorExit | Stop)
        self.is_dropped = isinstance(error, GeneratorExit)
        if self.is_dropped:  # Perhaps by a step's own generator, which a failure has closed.
            outlast_collection()
            demand = current().find(Demand)
            self.end(demand.failure if demand else None)
        else:
            self.end(error.reason if isinstance(error, Stop) else error)

    def end(self, cause: BaseException | None) -> None:
        reason, self.has_ended = cause, True
        endings = self._first_endings
        endings += [partial(self._close, source) for source in self.sources]
        endings += self._endings
        self._first_endings, self.sources, self._endings = [], [], []
        self.body_async = None  # It holds the source.
        for ending in endings:
            try:
                ending(reason)
            except BaseException as problem:
                if reason is None or not isinstance(problem, Exception | Cancelled):
                    reason = problem
                elif not isinstance(problem, Cancelled):
                    notes.also_failed(reason, [problem])
        if reason is not None and reason is not cause:
            raise reason

    def _close(self, source: Any, reason: BaseException | None) -> None:
        if reason is None and not self.reads_ahead:
            return close(source, reason)
        (demand := Demand(reason)).unwanted.cancel()
        with Within(self.item_region().provide(demand)):
            close(source, reason)


def _has_rows_left(source: Any) -> bool:
    if hasattr(source, "__next__") and length_hint(source):
        return True
    return getattr(source, "gi_frame", getattr(source, "ag_frame", None)) is not None


def _may_carry_new_rows(opened: OpenStream, bookmarks: Bookmarks) -> bool:
    """Past a list or a fork nobody knows where rows are from, so they count, except an item's."""
    streams = [each for each in opened.sources if isinstance(each, Stream)]
    if any(each.opened.bookmarks for each in streams):
        return True
    if streams and len(streams) == len(opened.sources):
        return False
    is_beside = opened.home.run in bookmarks.runs
    return is_beside and opened.site.plan.takes_input and not opened.site.repeats


def close(source: Any, reason: BaseException | None) -> None:
    if isinstance(source, Stream):
        stop(source.guard, reason)
    elif hasattr(source, "__next__") and hasattr(source, "close"):
        if type(source) is GeneratorType and (wrapped := wrapped_by.get(source)):
            close(wrapped(), reason)
        source.close()


def iterate(source: Any, region: Region) -> Iterator[Any]:
    if hasattr(source, "__aiter__") and not isinstance(source, Iterable):
        from headrace._engine.rules.async_source import pull

        return pull(aiter(source), region)
    try:
        rows: Iterator[Any] = iter(source)
    except TypeError as error:
        notes.advise(error, source, region.run)
        raise
    return rows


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
        if isinstance(each, Stream) and each.opened.keeper is not None:
            opened.keeper = each.opened.keeper
    if (marks := kept_in(region)) and marks.begun and _may_carry_new_rows(opened, marks):
        opened.hold_up(marks)
    closer = Closer(opened)
    guard = _guard(opened, body, closer, has_work=bool(sources))
    next(guard)  # Now even a stream that is never read cleans up after itself.
    closer.guard = weakref.ref(guard)
    rows = chain.from_iterable(guard) if chunked else guard
    return Stream(closer, depth, guard, rows)


class Closer(Cleanup):
    """Closes a stream when a region around it fails, since the traceback would keep it open."""

    __slots__ = ("guard", "opened")

    def __init__(self, opened: OpenStream) -> None:
        self.opened = opened
        self.guard: Callable[[], Any] = lambda: None
        # Early, since the rejects sink that it ends decides for itself what becomes of its output.
        super().__init__(opened.home, bool, early=True)

    def close(self, reason: BaseException | None, why: str | None = None) -> None:
        handle = self.opened.close_on_its_thread
        if (close_there := handle and handle()) is not None:
            close_there(reason, why)
        else:
            stop(self.guard(), reason, why)

    def __call__(self, error: BaseException | None) -> None:
        # Withdrawn only by the stream: while abandoned work is inside it, it cannot be closed.
        if error is not None:
            self.close(error)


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
    except Stop as request:
        why = opened.aborted = request.why
    except GeneratorExit:
        if has_work and not opened.has_begun:
            _note_unread(opened)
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


def _note_unread(opened: OpenStream) -> None:
    """Whether that was meant is known only when the outermost run ends."""
    run = opened.home.run
    while run.outer is not None and run.outer is not OUTSIDE.run:
        run = run.outer
    run.unread[text.name(opened.site.plan)] = opened.home
    if run.returned:
        warn_of_unread(run)


def warn_of_unread(run: Run) -> None:
    if run.has_stopped_short:
        run.unread.clear()
    while run.unread:
        name, home = run.unread.popitem()
        if not any(region.failed or region.token.cancelled for region in home.lineage()):
            warnings.warn(
                f"the stream from {name!r} was never read, so none of its work was done. End the "
                "pipeline with `>> list` or a sink, or close() the stream.",
                RuntimeWarning,
                stacklevel=notes.depth_of_users_code(),
            )


def still_open(region: Region) -> list[Closer]:
    """The latest first, so that each closes its own source in its own time."""
    return [each for each in reversed(region.exits.copy()) if isinstance(each, Closer)]


def settle(region: Region, result: Any) -> Job:
    """At the successful end of `region`, let no rejects or resource wait on a half-read stream.

    Such a stream ends by itself once it is dropped, but a step may have kept hold of it.
    """
    closers = still_open(region)
    if any(
        each.opened.keeps_rejects or each.opened.keeps_resource for each in closers
    ) and not one_shot.iterators(result):
        why = "with its run. To read on later, return the stream, or a tuple of it"
        yield from close_all(closers, region, None, why)


def close_all(closers: list[Closer], region: Region, reason: BaseException | None, why: str) -> Job:
    """Close the streams that hold anything open."""
    for closer in closers:
        if (opened := closer.opened).has_ended:
            continue
        if opened.has_begun and not opened.is_on_loop:
            yield from off_loop(region)
        if opened.has_begun or opened.keeps_resource:
            closer.close(reason, why)
