"""The life of a stream: it starts on its first pull, and always closes what it holds."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from types import GeneratorType
from typing import TYPE_CHECKING, Any, Self

from headrace._engine import notes, oneshot
from headrace._engine.runtime import blocking
from headrace._engine.runtime.effects import Job, off_loop
from headrace._engine.runtime.region import OUTSIDE, Region, current
from headrace._engine.streams.stream import Stop, Stream, stop, wrapped_by
from headrace._plan.records import MAX_DEPTH
from headrace._values.errors import StreamAborted, WiringError

if TYPE_CHECKING:
    from headrace._engine.site import Site


class Flow:
    """What one stream step holds open. Each is told, in order, why the stream ended."""

    def __init__(self, site: Site, region: Region, sources: Sequence[object] = ()) -> None:
        self.site = site
        self.region = region
        self.dropped = False
        self._endings: list[Callable[[BaseException | None], object]] = [
            partial(close, source) for source in sources
        ]

    def at_end(self, ending: Callable[[BaseException | None], object]) -> None:
        self._endings.append(ending)

    def open(self, source: Any) -> Iterator[Any]:
        """An iterator over the step's input."""
        rows = iterate(source, self.region)
        if rows is not source and not isinstance(source, Stream):
            self._endings.insert(0, partial(close, rows))
        watch = self.site.watch
        return rows if watch is None else watch.count_input(source, rows, self.site)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.dropped = isinstance(error, GeneratorExit)
        self.end(None if self.dropped else error.reason if isinstance(error, Stop) else error)

    def end(self, cause: BaseException | None) -> None:
        reason = cause
        for ending in self._endings:
            try:
                ending(reason)
            except BaseException as problem:
                if reason is None or not isinstance(problem, Exception):
                    reason = problem
                else:
                    notes.also_failed(reason, [problem])
        self._endings.clear()
        if reason is not None and reason is not cause:
            raise reason


def close(source: Any, reason: BaseException | None) -> None:
    if isinstance(source, Stream):
        stop(source.guard, reason)
    elif hasattr(source, "__next__") and hasattr(source, "close"):
        if type(source) is GeneratorType and (wrapped := wrapped_by.get(source)):
            close(wrapped(), reason)
        source.close()


def iterate(source: Any, region: Region) -> Iterator[Any]:
    if hasattr(source, "__aiter__") and not isinstance(source, Iterable):
        from headrace._engine.streams.async_source import pull

        return pull(aiter(source), region)
    rows: Iterator[Any] = iter(source)
    return rows


def stream(
    site: Site,
    region: Region,
    body: Callable[[Flow], Iterable[Any]],
    *sources: object,
    chunked: bool = False,
) -> Stream:
    """A stream of what `body` gives, or with `chunked` of the rows in the lists that it gives."""
    depth = 1 + max((each.depth for each in sources if isinstance(each, Stream)), default=0)
    if depth > MAX_DEPTH:
        with notes.Blaming(site, region.run):
            raise WiringError(
                f"a row can pass through at most {MAX_DEPTH} lazy stages: put `>> list` between "
                "them. Adjacent each, keep and validate steps are one stage, except in a trace."
            )
    key = object()
    guard = _guard(Flow(site, region, sources), body, key)
    region.run.streams[key] = weakref.ref(guard), region
    next(guard)  # Now even a stream that is never read cleans up after itself.
    return Stream(site.plan, depth, guard, chain.from_iterable(guard) if chunked else guard)


def _guard(
    flow: Flow, body: Callable[[Flow], Iterable[Any]], key: object
) -> Generator[Any, None, None]:
    run, why = flow.region.run, None
    try:
        with flow:
            yield None
            # The reader's timeout and commit scope are the ones that hold while it pulls.
            reader = current()
            if reader.run is not OUTSIDE.run:
                flow.region = Region(reader, run, reader.token, reader.scope)
            elif run.returned:
                flow.region = flow.region.child(token=run.token)
            if run.is_async:
                blocking.refuse_on_loop(flow.region)
            yield from body(flow)
    except Stop as request:
        why = request.why
    except Exception as error:
        notes.blame(error, flow.site, run, reading=flow.site.plan.takes_input)
        if flow.dropped and not run.returned:
            run.late_errors.append(error)
        else:
            if run.returned:
                notes.hide_engine(error)
            raise
    finally:
        del run.streams[key]
        run.release()
    # Abandoned work may read on, and must not take this for the end of the data.
    while why is not None:
        with suppress(Stop):
            yield None
            raise StreamAborted(f"this stream was closed {why}")


def _open_within(region: Region) -> Iterator[Generator[Any, None, None]]:
    """The latest first, so that each closes its own source in its own time."""
    for reference, made_in in reversed(list(region.run.streams.copy().values())):
        if region in made_in.lineage() and (guard := reference()) is not None:
            yield guard


def stop_within(region: Region, error: BaseException) -> None:
    """Close the streams made inside `region`, which the traceback would keep open."""
    for guard in _open_within(region):
        try:
            stop(guard, error)
        except Exception as problem:
            notes.also_failed(error, [problem])


def settle_rejects(region: Region, result: Any) -> Job:
    """At the successful end of `region`, let no rejects wait on a stream that is half-read.

    Such a stream ends by itself once it is dropped, but a step may have kept hold of it.
    """
    if region.run.rejects_open and not oneshot.iterators(result):
        yield from off_loop(region)
        for guard in _open_within(region):
            stop(guard, None, "with its run. To read on later, return the stream, or a tuple of it")
    region.run.raise_late_error()
