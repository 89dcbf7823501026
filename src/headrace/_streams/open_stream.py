"""What a stream holds open, and how that is closed: at its end, at a failure, or with its run."""

from __future__ import annotations

import sys
import warnings
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextvars import copy_context
from functools import partial
from operator import length_hint
from types import GeneratorType
from typing import Any, NamedTuple, Self
from weakref import WeakSet

from headrace._core.iterators.stopping import Demand, Stop, close, stop, wrapped_by
from headrace._core.plan import one_shot, text
from headrace._core.rules import notes
from headrace._core.rules.undo import Cleanup
from headrace._core.runtime.calls import count_as_in
from headrace._core.runtime.cancel import Cancelled, CancelToken
from headrace._core.runtime.dedicated_thread import DedicatedThread
from headrace._core.runtime.effects import Job, off_loop
from headrace._core.runtime.region import OUTSIDE, Region, Run, RunState, Within, current
from headrace._publishing.bookmarks import Bookmarks
from headrace._streams.frames import as_rows


class StreamBase(one_shot.Lazy):
    """What the code that a `Stream` is built on must know of one."""

    __slots__ = ("opened",)
    opened: OpenStream

    def note_wrapped(self, result: object) -> None:
        if self.opened.is_live and type(result) is GeneratorType:
            _live_generators.add(result)


_live_generators: WeakSet[Any] = WeakSet()
IN_MEMORY = (list, tuple, range, dict, set, frozenset, str)


def is_live(source: Any) -> bool:
    """Whether its rows come from an async or prefetched source, and so from no one thread."""
    if isinstance(source, StreamBase):
        return source.opened.is_live
    if type(source) is GeneratorType:
        inner = wrapped_by.get(source)
        return source in _live_generators or (inner is not None and is_live(inner()))
    return hasattr(source, "__aiter__") and not isinstance(source, Iterable)


def is_async_only(source: Any) -> bool:
    """Whether it can be read on the loop without calling any plain function."""
    if not isinstance(source, StreamBase):
        return isinstance(source, IN_MEMORY) or (is_live(source) and hasattr(source, "__aiter__"))
    opened = source.opened
    is_free = opened.body_async is not None and not opened.has_begun and opened.thread is None
    return is_free and opened.is_async_only and all(map(is_async_only, opened.sources))


class Wanted(NamedTuple):
    """How many rows a reader expects to ask for. It may ask for more."""

    rows: int
    any_will_do: bool  # It is only a look, and no race for the first to finish.


class OpenStream:
    """What one stream step holds open: its sources, and the callbacks of `at_end`.

    `home` is the region that made the stream, and `region` the one that first read it.
    """

    reads_ahead = keeps_rejects = keeps_resource = has_begun = has_ended = False
    is_on_loop = False  # It is read there, with no thread.
    is_async_only = False  # Its own step calls no plain function.
    calls_on_threads = False  # Its own step calls a plain function, and not on the loop.
    prefetches = False  # It is going to have a feed.
    has_feed = False  # Its input is being read by a task or thread of its own.
    wanted: Wanted | None = None
    listed_in: list[Any] | None = None  # On the loop, its rows go straight into this.
    aborted: str | None = None  # Why reading on must not look like the end of the data.
    thread: DedicatedThread | None = None  # The thread that a resource before it is bound to.
    close_on_its_thread: Callable[[], Any] | None = None  # Gives a function, while that lasts.
    takes_blocks = False  # Its reader has asked for them.
    body_async: Callable[[OpenStream], AsyncIterator[Any]] | None = None
    is_cut_short = False  # It was ended from outside, and not by an error or its last row.
    is_dropped = False  # It was cut short by `GeneratorExit`, as when it is garbage collected.
    bookmarks: Bookmarks | None = None  # They wait for its end, as its rows may be theirs.

    def __init__(self, site: notes.Located, region: Region, sources: Sequence[object] = ()) -> None:
        self.site = site
        self.home = self.region = region
        self.sources = list(sources)
        self.is_live = any(map(is_live, sources))
        self._first_endings: list[Callable[[BaseException | None], object]] = []
        self._endings: list[Callable[[BaseException | None], object]] = []

    def begin(self) -> None:
        """Note who is reading, as the first row is asked for."""
        self.has_begun, run = True, self.home.run
        if not (reader := current()).is_outside:
            self.region = count_as_in(self.home, Region(reader, run))
        elif run.returned:
            self.region = Region(self.home, token=run.token)

    def hold_up(self, bookmarks: Bookmarks) -> None:
        """Keep the bookmarks from moving unless this stream is read to its end."""
        self.bookmarks = bookmarks
        bookmarks.await_end(self, text.name(self.site.plan), self.home)

    def end_with_its_region(self) -> None:
        """Have it closed when a region around it succeeds, if it is only half read by then."""
        for region in self.home.lineage():
            region.run.state(Streams)

    def note_last_row(self) -> None:
        """Tell the bookmarks that all of its rows were read, unless its input has some left."""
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
        self.pass_on_wanted(source)
        rows = iterate(source, self.region)
        if rows is not source and not isinstance(source, StreamBase):
            self.sources.insert(0, rows)
        return rows

    def pass_on_wanted(self, source: Any) -> None:
        if isinstance(source, StreamBase):
            source.opened.wanted = self.wanted

    def stoppable(self, rows: Iterator[Any]) -> Iterator[Any]:
        token = self.region.token
        return token.until_cancelled(rows) if token.shared else rows

    def reader(self) -> Region:
        """An item's work belongs to whoever is pulling: that one's timeout and scope hold."""
        return self.region if (reader := current()).is_outside else reader

    def item_region(self, token: CancelToken | None = None) -> Region:
        return count_as_in(self.home, Region(self.reader(), self.home.run, token))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.is_cut_short = isinstance(error, GeneratorExit | Stop)
        self.is_dropped = isinstance(error, GeneratorExit)
        if self.is_dropped:  # Perhaps by a step's own generator, which a failure has closed.
            _outlast_collection()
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
        self.body_async = self.listed_in = None  # They hold the source and the rows.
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
        (demand := Demand(reason)).unwanted.set()
        with Within(self.item_region().provide(demand)):
            close(source, reason)


def _has_rows_left(source: Any) -> bool:
    if hasattr(source, "__next__") and length_hint(source):
        return True
    return getattr(source, "gi_frame", getattr(source, "ag_frame", None)) is not None


def _outlast_collection() -> None:
    """Call this first in code that the garbage collector may run, and that may enter a region.

    Python 3.11 can collect in the middle of a `ContextVar.set`, and crashes if another `set` then
    frees the context's old values (CPython's gh-148891). A cycle keeps them to the next collection.
    """
    if sys.version_info < (3, 12):
        cycle: list[object] = [copy_context()]
        cycle.append(cycle)


def iterate(source: Any, region: Region) -> Iterator[Any]:
    if hasattr(source, "__aiter__") and not isinstance(source, Iterable):
        from headrace._core.iterators.async_source import pull

        return pull(aiter(source), region)
    try:
        rows: Iterator[Any] = iter(as_rows(source))
    except TypeError as error:
        notes.advise(error, source, region.run)
        raise
    return rows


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


class Streams(RunState):
    """What a run knows of its streams."""

    is_read_by_many_tasks = False
    has_stopped_short = False  # As `take` does, which leaves streams unread on purpose.

    def __init__(self) -> None:
        self.unread: dict[str, Region] = {}  # By name, those dropped with none of their work done.
        self.kept: list[StreamBase] = []  # They keep a resource open, until we know how we end.

    def settle(self, region: Region, result: Any) -> Job:
        """Let no rejects or resource wait on a half-read stream, which a step has kept hold of."""
        closers = still_open(region)
        is_awaited = any(c.opened.keeps_rejects or c.opened.keeps_resource for c in closers)
        if is_awaited and not one_shot.iterators(result):
            why = "with its run. To read on later, return the stream, or a tuple of it"
            yield from close_all(closers, region, None, why)

    def on_success(self, run: Run) -> None:
        if self.has_stopped_short or run.has_failed_part:
            self.unread.clear()
        while self.unread:
            name, home = self.unread.popitem()
            if not any(region.failed or region.token.cancelled for region in home.lineage()):
                warnings.warn(
                    f"the stream from {name!r} was never read, so none of its work was done. End "
                    "the pipeline with `>> list` or a sink, or close() the stream.",
                    RuntimeWarning,
                    stacklevel=_depth_of_users_code(),
                )

    def on_end(self, run: Run) -> None:
        if not run.is_still_read:
            self.kept.clear()


def _depth_of_users_code() -> int:
    """The `stacklevel` for a warning that the caller gives."""
    frame, depth = sys._getframe(1), 1
    while notes.is_ours(frame) and frame.f_back is not None:
        frame, depth = frame.f_back, depth + 1
    return depth


def note_unread(opened: OpenStream) -> None:
    """Warn of it once the outermost run has succeeded, unless that shows it to have been meant."""
    run = opened.home.run
    while run.outer is not None and run.outer is not OUTSIDE.run:
        run = run.outer
    (streams := run.state(Streams)).unread[text.name(opened.site.plan)] = opened.home
    if run.returned:
        streams.on_success(run)


def still_open(region: Region) -> list[Closer]:
    """The latest first, so that each closes its own source in its own time."""
    return [each for each in reversed(region.exits.copy()) if isinstance(each, Closer)]


def close_all(closers: list[Closer], region: Region, reason: BaseException | None, why: str) -> Job:
    """Close the streams that hold anything open."""
    for closer in closers:
        if (opened := closer.opened).has_ended:
            continue
        if opened.has_begun and not opened.is_on_loop:
            yield from off_loop(region)
        if opened.has_begun or opened.keeps_resource:
            closer.close(reason, why)
